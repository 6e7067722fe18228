"""Weights in the layout of the paper's code answer as the torch network that they came from."""

import sys

import pytest
import safetensors.torch
import torch
from torch import nn

from tcn_model.importing.state_dict import Layer
from tests.importing.foreign import (
    Network,
    PaperTrunk,
    assert_same_answers,
    each_step,
    last_step,
    mean,
    package_trunk,
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "weights.pt")
        return tmp_path / "weights.pt"

    return save


def maximum(network, x):
    return network.linear(network.tcn(x).amax(dim=2))


@pytest.mark.parametrize(
    ("readout", "compose", "trunk"),
    [
        ("last", last_step, PaperTrunk),
        ("mean", mean, lambda: PaperTrunk([3, 6], kernel=7).network),  # as tsai names its layers
        ("max", maximum, lambda: PaperTrunk(norm=nn.utils.parametrizations.weight_norm)),
        ("per-step", each_step, lambda: PaperTrunk([6], kernel=2, norm=lambda layer: layer)),
    ],
)
def test_sizes_are_inferred(imported, saved, readout, compose, trunk):
    network = Network(trunk(), compose)
    result = imported(saved(network.state_dict()), "--readout", readout)
    assert "ReLU" in result.said["assumed"]
    assert_same_answers(result.model, network)


def test_a_checkpoint_from_data_parallel_training(imported, saved):
    network = Network(PaperTrunk(), last_step)
    weights = {f"module.{name}": values for name, values in network.state_dict().items()}
    optimizer = torch.optim.SGD(network.parameters()).state_dict()
    path = saved(
        {"epoch": 3, "model": weights, "optimizer": optimizer, "best": {"loss": torch.tensor(0.2)}}
    )
    assert_same_answers(imported(path, "--readout", "last").model, network)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_safetensors_need_no_torch(imported, refused, tmp_path, monkeypatch, precision):
    network = Network(PaperTrunk(), last_step).to(precision)
    safetensors.torch.save_model(network, tmp_path / "weights.safetensors")
    with monkeypatch.context() as without_torch:
        without_torch.setitem(sys.modules, "torch", None)
        result = imported(tmp_path / "weights.safetensors", "--readout", "last")
        assert "tcn-service[train]" in refused(tmp_path / "weights.pt")
    assert result.said["blocks"] == "widths 5, 5, 6; kernel size 3"
    assert_same_answers(result.model, network.float())


def test_the_readout_is_asked_for(refused, saved):
    assert "give --readout" in refused(saved(Network(PaperTrunk(), mean).state_dict()))


def test_the_check_does_not_rest_on_the_graph(refused, saved, monkeypatch):
    signal = Layer.signal
    monkeypatch.setattr(Layer, "signal", lambda layer, source, dilation=1: signal(layer, source))
    path = saved(Network(PaperTrunk(), last_step).state_dict())
    assert "differs from the source" in refused(path, "--readout", "last")


def changed(**changes):
    weights = Network(PaperTrunk(), last_step).state_dict()
    weights |= {name.replace("__", "."): values for name, values in changes.items()}
    return {name: values for name, values in weights.items() if values is not None}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: PaperTrunk().state_dict(), "expected one linear layer after the blocks, got none"),
        (lambda: nn.Linear(2, 2).state_dict(), "expected one list of blocks"),
        (lambda: Network(package_trunk(), mean).state_dict(), "padder.buffer', which the paper's"),
        (lambda: changed(norm__weight=torch.ones(6)), "holds 'norm.weight'"),
        (lambda: changed(tcn__network__0__net__0__bias=torch.ones(5)), "holds 'tcn.network.0.net"),
        (lambda: changed(tcn__network__2__downsample__weight=None), "no weights for"),
        (lambda: changed(linear__weight=torch.ones(4, 7)), "[4, 7] and bias [4] for 6 channels"),
        (lambda: changed(linear__bias=torch.full([4], torch.nan)), "'linear' are not finite"),
        (lambda: changed(linear__weight=torch.ones(4, 6, device="meta")), "expected plain weights"),
        (lambda: {"model": changed(), "average": changed()}, "one state_dict in it, found 2"),
    ],
)
def test_other_weights_are_refused(refused, saved, content, message):
    assert message in refused(saved(content()), "--readout", "last")


def test_a_pickle_never_runs(refused, saved, tmp_path):
    class Touching:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    assert "holds more than weights" in refused(saved(Touching()), "--readout", "last")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("name", ["weights.pt", "weights.safetensors"])
def test_a_damaged_file_is_refused(refused, tmp_path, name):
    (tmp_path / name).write_bytes(b"not weights at all")
    assert "can't import" in refused(tmp_path / name, "--readout", "last")
