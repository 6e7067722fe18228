"""What a source can't tell comes from options, and a default is never taken in silence."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from tests.commands import refusal
from tests.importing.foreign import (
    Network,
    PaperTrunk,
    assert_same_answers,
    export,
    last_step,
    mean,
)


def test_each_default_is_stated_with_its_option(imported, source):
    said = imported(export(Network(PaperTrunk(), mean), source, "script")).said
    assert said["classes"] == "0, 1, 2, 3 (--classes)"
    assert said["window"].startswith("29 steps")
    for fact, option in {
        "outputs": "--multi-label",
        "scaling": "--std",
        "window": "--window",
    }.items():
        assert option in said[fact]


def test_names_scaling_and_the_window_go_into_the_file(imported, source):
    network = Network(PaperTrunk(), mean)
    model = imported(
        export(network, source, "script"),
        *("--classes", "rest, tap,wave,é", "--channels", "x,y,z", "--window", 50),
        *("--mean", "1000,-2,0.001", "--std", "50,1,0.0001"),
    ).model
    assert (model.classes, model.spec.channels) == (("rest", "tap", "wave", "é"), ("x", "y", "z"))
    scaled = torch.randn(1, 3, 30, generator=torch.Generator().manual_seed(0))
    steps = scaled[0].T.numpy() * [50, 1, 0.0001] + [1000, -2, 0.001]
    expected = network(scaled)[0].softmax(dim=0).detach()
    assert_allclose(model.predict([steps])[0].values, expected, atol=1e-4)
    assert_allclose(model.stream().push(steps).values, expected, atol=1e-4)
    assert model.stream().push(np.tile(steps, (2, 1))).start == 10


@pytest.mark.parametrize(
    ("options", "thresholds"),
    [(["--multi-label"], (0.5,) * 4), (["--thresholds", ".1,.2,.3,.4"], (0.1, 0.2, 0.3, 0.4))],
)
def test_logits_for_several_labels_get_a_sigmoid(imported, source, options, thresholds):
    network = Network(PaperTrunk(), last_step)
    model = imported(export(network, source, "script"), *options).model
    assert model.spec.thresholds == thresholds
    assert_same_answers(model, network, torch.sigmoid)


def test_one_of_several_outputs_must_be_chosen(imported, refused, source):
    network = Network(PaperTrunk(), lambda net, x: (mean(net, x).argmax(dim=1), mean(net, x)))
    export(network, source, "script", output_names=["label", "logits"])
    assert "--source-output" in refused(source)
    network.compose = mean
    assert_same_answers(imported(source, "--source-output", "logits").model, network)


def test_axes_are_asked_for_when_either_order_works(imported, refused, source):
    network = Network(nn.Identity(), lambda net, x: net.linear(x.mean(dim=(1, 2))[:, None]), 1)
    export(network, source, "script", free=())
    assert "--axes" in refused(source)
    assert_same_answers(imported(source, "--axes", "channels-time").model, network)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--classes a,b", "--classes: expected 4 for this network, got 2"),
        ("--classes a,b,c,a", "named twice"),
        ("--classes a,,b,c", "--classes: expected entries with commas between"),
        ("--channels x", "--channels: expected 3 for this network, got 1"),
        ("--mean 1,2", "--mean: expected 3 for this network, got 2"),
        ("--mean nan", "--mean[0]: Input should be a finite number"),
        ("--std 1,0,1", "--std[1]: Input should be greater than"),
        ("--mean 1e60", "--mean[0]: Input should be less than"),
        ("--window 0", "--window: Input should be greater than 0"),
        ("--window 50", "--window: expected 29, the receptive field, got 50"),
        ("--readout mean", "--readout: its graph's own is last, got mean"),
        ("--multi-label", "it gives probabilities, for one label"),
        ("--axes time-channels", "expected an input of [batch, time, channels]"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(refused, source, options, message):
    network = Network(PaperTrunk(), lambda net, x: last_step(net, x).softmax(dim=1))
    assert message in refused(export(network, source, "script"), *options.split())


def test_the_source_is_never_overwritten(source):
    content = export(Network(PaperTrunk(), mean), source, "script").read_bytes()
    assert "is the source" in refusal("import", source, "-o", source)
    assert source.read_bytes() == content
