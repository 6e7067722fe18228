"""Exports from other libraries answer, once imported, as those libraries do."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

from tcn_model.graph.model_file import cut
from tests.importing.foreign import (
    CHANNELS,
    CLASSES,
    LENGTH,
    Network,
    PaperTrunk,
    assert_same_answers,
    each_step,
    export,
    last_step,
    mean,
    package_trunk,
    softmax,
)
from tests.processes import run

KERAS = Path(__file__).with_name("keras_tcn")
both_exporters = pytest.mark.parametrize("exporter", ["script", "dynamo"])


@both_exporters
@pytest.mark.parametrize(
    ("options", "compose", "readout"),
    [
        ({}, last_step, "last"),
        (
            {"use_norm": "batch_norm", "activation": "gelu", "use_skip_connections": True},
            mean,
            "mean",
        ),
        ({"use_norm": "layer_norm", "use_gate": True, "activation": "elu"}, each_step, "per-step"),
    ],
)
def test_pytorch_tcn(imported, source, exporter, options, compose, readout):
    network = Network(package_trunk(**options), compose)
    result = imported(export(network, source, exporter))
    assert (result.said["input"], result.said["readout"]) == ("[batch, channel = 3, time]", readout)
    assert result.model.spec.receptive_field == 29
    assert_same_answers(result.model, network)


@pytest.mark.parametrize(
    "activation", ["tanh", "leaky_relu", "sigmoid", "selu", nn.SiLU, nn.PReLU, nn.ReLU6]
)
def test_pytorch_tcn_with_other_activations(imported, source, activation):
    trunk = package_trunk((6, 6), activation=activation, use_norm=None, dilations=[3, 1])
    network = Network(trunk, each_step)
    assert_same_answers(imported(export(network, source, "script")).model, network)


def test_pytorch_tcn_alone_matches_that_packages_own_stream(imported, source):
    options = {"use_gate": True, "use_skip_connections": True, "input_shape": "NLC"}
    tcn = Network(package_trunk(output_projection=CLASSES, **options), None).tcn
    stream = imported(export(tcn, source, "script", time_axis=1)).model.stream()
    for step in torch.randn(40, 1, 1, CHANNELS, generator=torch.Generator().manual_seed(0)):
        with torch.no_grad():
            expected = tcn(step, inference=True)[0, 0].softmax(dim=0)
        assert_allclose(stream.push(step[0].numpy()).values, expected, atol=1e-4)


@both_exporters
def test_the_papers_network_at_a_fixed_size(imported, source, exporter):
    def classify(network, x):
        y = network.tcn(x)
        return functional.log_softmax(network.linear(y[:, :, y.size(2) - 1]), dim=1)

    network = Network(PaperTrunk(), classify)
    result = imported(export(network, source, exporter, free=()))
    assert result.said["input"] == "[batch = 2, channel = 3, time = 24]"
    assert result.said["outputs"].startswith("log-probabilities")
    assert result.said["window"].endswith("never saw more than 24")
    assert result.said["checked"].endswith("at lengths 1, 2, 12, 24")
    assert_same_answers(result.model, network, torch.exp)


def as_in_tsai(network, x):
    pooled = network.gap(network.tcn(x))
    return network.linear(pooled.contiguous().reshape(pooled.shape[0], -1))


@both_exporters
def test_tsais_form_takes_its_length_as_the_window(imported, source, exporter):
    network = Network(PaperTrunk().network, as_in_tsai, gap=nn.AdaptiveAvgPool1d(1))
    result = imported(export(network, source, exporter, free=["batch"]))
    assert (result.said["readout"], result.model.spec.window) == ("mean", LENGTH)
    assert_same_answers(result.model, network)


def three_readouts(network, x):
    y = network.tcn(x)
    features = [y.mean(dim=2), functional.adaptive_max_pool1d(y, 1).squeeze(-1), y[:, :, -1]]
    return network.linear(network.norm(torch.cat(features, dim=1)).tanh()).softmax(dim=1)


def as_the_papers_music_model(network, x):
    y = network.tcn(x.transpose(1, 2)).transpose(1, 2)
    return network.linear(y.reshape(-1, 6)).view(x.size(0), x.size(1), -1).double().sigmoid()


@pytest.mark.parametrize("opset", [9, 13, 20])
@pytest.mark.parametrize(
    ("batch", "free"), [(2, ("batch", "time")), (1, ("time",)), (1, ()), (3, ())]
)
class TestEverySizeAndOpset:
    def test_several_readouts_and_a_deep_head(self, imported, source, batch, free, opset):
        network = Network(PaperTrunk(), three_readouts, 18, norm=nn.BatchNorm1d(18))
        example = torch.zeros(batch, CHANNELS, LENGTH)
        result = imported(export(network, source, "script", 2, free, example, opset_version=opset))
        assert result.said["readout"] == "last and mean and max"
        assert result.said["outputs"] == "probabilities, for one label"
        assert_same_answers(result.model, network, lambda outputs: outputs)

    def test_several_labels_for_each_step(self, imported, source, batch, free, opset):
        network = Network(PaperTrunk(), as_the_papers_music_model)
        example = torch.zeros(batch, LENGTH, CHANNELS)
        result = imported(export(network, source, "script", 1, free, example, opset_version=opset))
        assert result.model.spec.thresholds == (0.5,) * CLASSES
        assert_same_answers(result.model, network, lambda outputs: outputs, time_axis=1)


@pytest.mark.parametrize("time_axis", [1, 2])
def test_the_graph_tells_the_axes_when_their_sizes_are_equal(imported, source, time_axis):
    network = Network(PaperTrunk(), lambda net, x: last_step(net, x.movedim(time_axis, 2)))
    example = torch.zeros(CHANNELS, CHANNELS, CHANNELS)
    result = imported(export(network, source, "script", time_axis, (), example))
    assert_same_answers(result.model, network, time_axis=time_axis)


def test_one_channel_may_come_without_its_axis(imported, source):
    network = Network(PaperTrunk(inputs=1), lambda net, x: mean(net, x.reshape(x.size(0), 1, -1)))
    result = imported(export(network, source, "script", 1, example=torch.zeros(2, LENGTH)))
    assert result.said["input"] == "[batch, time]"
    assert_same_answers(result.model, network)


def test_a_branch_on_a_size_is_settled(imported, source):
    def classify(network, x):  # the exporter loses track of the sizes, and squeezes under an If
        return network.linear(network.tcn(x).reshape(x.size(0), 6, -1)[:, :, -1:].squeeze(2))

    network = Network(PaperTrunk(), classify)
    export(network, source, "script")
    assert "If" in [node.op_type for node in onnx.load(source).graph.node]
    assert_same_answers(imported(source).model, network)


def test_depthwise_convolutions_and_norms_by_channel(imported, source):
    def classify(network, x):
        y = network.depthwise(functional.pad(network.tcn(x), (4, 0))).softmax(dim=1)
        return network.linear((y / y.pow(2).mean(dim=1, keepdim=True).sqrt()).amax(dim=2))

    depthwise = nn.Conv1d(6, 12, 3, dilation=2, groups=6)
    network = Network(PaperTrunk(), classify, 12, depthwise=depthwise)
    assert_same_answers(imported(export(network, source, "script")).model, network)


@pytest.mark.parametrize(
    "squash", [torch.sigmoid, lambda logit: logit, lambda logit: logit.sigmoid().clamp(1e-6, 1)]
)
def test_one_output_stands_for_the_second_of_two_classes(imported, source, squash):
    network = Network(PaperTrunk(), lambda net, x: squash(last_step(net, x)[:, 0]), classes=1)
    network.linear.weight.data *= 5
    result = imported(export(network, source, "script"), "--classes", "no,yes")
    assert result.model.spec.thresholds is None
    network.compose = last_step
    assert_same_answers(result.model, network, lambda logit: torch.cat([-logit, logit]).sigmoid())


@pytest.mark.parametrize(
    ("compose", "finish"),
    [
        (lambda net, x: (last_step(net, x).sigmoid() + mean(net, x).sigmoid()) / 2, torch.clone),
        (lambda net, x: functional.hardsigmoid(last_step(net, x)), torch.clone),
        (lambda net, x: 8 * last_step(net, x).sigmoid(), softmax),
    ],
    ids=["averaged", "hard", "bounded logits"],
)
def test_probabilities_are_never_squashed_twice(imported, source, compose, finish):
    network = Network(PaperTrunk(), compose)
    model = imported(export(network, source, "script"), "--window", 29).model
    assert_same_answers(model, network, finish)


@pytest.mark.parametrize("name", ["last", "mean", "per-step"])
def test_keras_tcn(imported, name):
    result = imported(KERAS / f"{name}.onnx")
    assert result.said["readout"] == name
    for example in json.loads((KERAS / f"{name}.json").read_text()):
        assert_allclose(
            result.model.predict([example["steps"]])[0].values, example["answer"], atol=1e-4
        )
        stream = result.model.stream()
        answers = [stream.push([step]) for step in example["steps"]]
        assert_allclose(answers[-1].values, np.atleast_2d(example["answer"])[-1], atol=1e-4)


def test_biases_and_batch_norms_cost_nothing_once_imported(imported):
    program = cut(imported(KERAS / "mean.onnx").path.read_bytes()).program
    operators = [getattr(signal, "operator", "Conv") for signal in program.signals[1:]]
    assert sorted(operators) == ["Add"] * 3 + ["Conv"] * 7 + ["Relu"] * 7


def test_the_result_is_a_valid_file_and_importing_needs_no_torch(tmp_path):
    script = """
import sys
sys.modules.update(torch=None, onnxscript=None, onnx_ir=None, sklearn=None)
from tcn_service.cli.commands import main
main()
"""
    run(sys.executable, "-c", script, "import", KERAS / "last.onnx", "-o", tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
