"""A source that can't stream, or can't be read, is refused with the place and the reason."""

import re

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tcn_model
from tcn_model.graph.operators import READERS
from tcn_model.graph.operators.axes import reduce
from tests.importing.foreign import (
    LENGTH,
    Network,
    PaperTrunk,
    export,
    last_step,
    mean,
    package_trunk,
)

FREE, FIXED = ("batch", "time"), ()


def after_trunk(step, **layers):
    return Network(PaperTrunk([6]), lambda net, x: net.linear(step(net, net.tcn(x))), **layers)


def between(layer):
    return after_trunk(lambda net, y: net.layer(y).mean(dim=2), layer=layer)


UNSTREAMABLE = {
    "Conv.*pads 2 steps on the left, and this one pads 1": (
        lambda: Network(package_trunk(causal=False), last_step)
    ),
    "Conv.*pads 2 steps on the left, and this one pads 1$": (
        lambda: between(nn.Conv1d(6, 6, 3, padding="same"))
    ),
    "Conv.*pads 3 to 4 steps on the left, and this one pads 2": (
        lambda: between(nn.Conv1d(6, 6, 5, stride=2, padding=2))
    ),
    "Pad.*padding with zeros": lambda: between(nn.ReplicationPad1d((2, 0))),
    "ReduceMean.*reads padded steps": lambda: between(nn.Conv1d(6, 6, 3, padding=2)),
    "InstanceNormalization.*sees the future": lambda: between(nn.InstanceNorm1d(6)),
    "LayerNormalization.*sees the future": lambda: between(nn.LayerNorm(LENGTH)),
    "Reshape.*as a norm over time": lambda: between(nn.GroupNorm(2, 6)),
    "Softmax.*along the time axis": lambda: between(nn.Softmax(dim=2)),
    "Softmax.*along the batch axis": (
        lambda: Network(package_trunk(activation="softmax"), last_step)
    ),
    "MaxPool.*part of the sequence": lambda: between(nn.MaxPool1d(2)),
    "Sub.*sees the future": (
        lambda: after_trunk(lambda _, y: (y - y.mean(dim=2, keepdim=True))[:, :, -1])
    ),
    "Gather.*cuts real steps": lambda: after_trunk(lambda _, y: y[:, :, -2]),
    "Slice.*cuts real steps": lambda: after_trunk(lambda _, y: y[:, :, -5:].mean(dim=2)),
    "ReduceSum.*sum along the time axis": lambda: after_trunk(lambda _, y: y.sum(dim=2)),
    "CumSum.*not a known": lambda: after_trunk(lambda _, y: y.cumsum(dim=2)[:, :, -1]),
    "Flatten.*all steps at once": (
        lambda: after_trunk(lambda _, y: y.flatten(1), features=6 * LENGTH)
    ),
}


@pytest.mark.parametrize("free", [FREE, FIXED])
@pytest.mark.parametrize("reason", UNSTREAMABLE)
def test_a_graph_that_cannot_stream_is_refused_at_its_node(refused, source, reason, free):
    message = refused(export(UNSTREAMABLE[reason](), source, "script", free=free))
    name = re.search(r"source\.onnx: node '(.+?)' \(\w+\) can't stream: ", message)[1]
    assert name in [node.name for node in onnx.load(source).graph.node]
    assert re.search(reason, message)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda _, y: y[:, :, -1] / y.size(2), "computes with the sequence's size"),
        (lambda _, y: (y + torch.arange(y.size(2)))[:, :, -1], "tensor of the sequence's size"),
        (lambda _, y: y[:, :, LENGTH - 1], "cuts real steps"),
    ],
)
def test_a_free_length_is_never_taken_for_a_constant(refused, source, step, reason):
    assert reason in refused(export(after_trunk(step), source, "script"))


@pytest.mark.parametrize("free", [FREE, FIXED])
def test_a_misreading_is_caught_before_anything_is_written(refused, source, monkeypatch, free):
    monkeypatch.setitem(READERS, "ReduceMean", lambda *x, **named: reduce("max", *x, **named))
    message = refused(export(Network(PaperTrunk(), mean), source, "script", free=free))
    assert re.search(r"differs from the source by .* on a sequence of 2 steps", message)


def test_a_damaged_source_never_gives_a_traceback(refused, source):
    content = export(Network(PaperTrunk([6]), last_step), source, "script").read_bytes()
    for size in (0, *np.random.default_rng(0).integers(len(content), size=20)):
        source.write_bytes(content[:size])
        assert "can't import" in refused(source)
    for field in ("node", "initializer", "input"):
        model = onnx.load_model_from_string(content)
        del getattr(model.graph, field)[0]
        onnx.save(model, source)
        assert "can't import" in refused(source)


@pytest.mark.parametrize("location", ["gone.data", "../outside.data"])
def test_weights_are_read_only_from_beside_the_source(refused, source, location):
    model = onnx.load(export(Network(PaperTrunk([6]), last_step), source, "script"))
    onnx.save(model, source, save_as_external_data=True, location="outside.data", size_threshold=0)
    for weights in model.graph.initializer:
        weights.external_data[0].value = location
    inner = source.parent / "inner" / source.name
    inner.parent.mkdir()
    inner.write_bytes(model.SerializeToString())
    assert "weights can't be read" in refused(inner)


def test_other_files_are_named_for_what_they_are(imported, refused, source, tmp_path):
    assert "No such file" in refused(source)
    assert ".onnx, .pt" in refused(tmp_path / "model.h5")
    tokens = Network(nn.Embedding(9, 6), lambda net, x: net.linear(net.tcn(x)))
    example = torch.zeros(2, LENGTH, dtype=torch.int64)
    assert "float32 input, got int64" in refused(export(tokens, source, "script", 1, FREE, example))
    done = imported(export(Network(PaperTrunk([6]), last_step), source, "script"))
    assert "is a model file already" in refused(done.path)
    with pytest.raises(tcn_model.ModelFileError, match="`tcn import` makes a model file"):
        tcn_model.load(source)
