import errno
import hashlib
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

import tcn_model
from tcn_model import ModelFileError
from tcn_model.errors import TrainingError
from tcn_model.graph.interpreter import interpret
from tcn_model.graph.model_file import cut
from tcn_model.spec import Description
from tcn_model.training.export import export, to_onnx
from tcn_model.training.network.tcn import Classifier
from tests.linear_models import write_linear_model
from tests.processes import run

RELEASED = Path(__file__).with_name("released")
DESCRIPTION = Description(classes=("a", "b"), channels=("x", "y"))


def metadata_of(content):
    return {entry.key: entry.value for entry in onnx.load_model_from_string(content).metadata_props}


def test_the_file_has_the_stated_interface_and_no_local_paths(case):
    model = onnx.load(case.path)
    onnx.checker.check_model(model, full_check=True)
    assert [found.name for found in model.graph.input] == ["sequences", "lengths"]
    assert [found.name for found in model.graph.output] == ["probabilities"]
    fields = json.loads(metadata_of(case.path.read_bytes())["tcn"])
    assert fields["classes"] == ["rest", "tap", "wave"]
    assert (fields["format"], "stride" in fields) == (
        (2, True) if case.network.stride > 1 else (1, False)
    )
    assert {"gaps", "readout", "receptive_field", "window", "training"} <= fields.keys()
    assert not re.search(rb"\w\.py\b", case.path.read_bytes())


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.onnx")), ids=lambda path: path.stem)
def test_files_from_earlier_releases_give_the_answers_they_gave(path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    model = tcn_model.load(path)
    assert_allclose(model.predict([recorded["steps"]])[0].values, recorded["answer"], atol=1e-5)
    assert_allclose(model.stream().push(recorded["steps"]).values, recorded["answer"], atol=1e-5)


def test_what_changes_no_answer_stays_out_of_an_earlier_release_s_way(tmp_path):
    plain = DESCRIPTION.model_dump() | {"statistics": {"mean": (0, 0), "spread": (1, 1)}}
    watchful = plain | {
        "background": "a",
        "events": {"b": {"on": 0.9, "off": 0.4}},
        "sample_rate": 50,
        "statistics": plain["statistics"] | {"ranges": [{"low": -1, "high": 0.1}] * 2},
    }
    entries = []
    for fields in (plain, watchful):
        description = Description(**fields)
        path = write_linear_model(tmp_path / "model.onnx", description, np.eye(2), "none")
        spec = tcn_model.load(path).spec
        assert {name: getattr(spec, name) for name in fields} == dict(description)
        entries.append(metadata_of(path.read_bytes()))
    assert entries[0]["tcn"] == entries[1]["tcn"]


def with_metadata(**changes):
    def damage(model):
        entry = model.metadata_props[0]
        entry.value = json.dumps(json.loads(entry.value) | changes)

    return damage


def with_external_weights(model):
    weights = model.graph.initializer[-1]
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="weights.bin")


def with_nan_weights(model):
    weights = model.graph.initializer[-1]
    weights.raw_data = np.full(len(weights.raw_data) // 4, np.nan, np.float32).tobytes()


def with_another_readout(model):
    next(node for node in model.graph.node if node.op_type == "ReduceSum").op_type = "ReduceL2"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model.ClearField("metadata_props"), "no 'tcn' metadata"),
        (lambda model: setattr(model.metadata_props[0], "value", "{"), "not JSON"),
        (lambda model: model.graph.initializer.pop(), "doesn't run"),
        (with_metadata(format=3), "format 3, and this release reads up to 2"),
        (with_metadata(stride=3), "receptive field as"),
        (with_metadata(classes=["a", "b"]), "class count as 2, its graph as 3"),
        (with_metadata(classes=["a", "a", "b"]), "named twice"),
        (with_metadata(receptive_field=10**9), "receptive field as 1000000000"),
        (with_metadata(window="soon"), "window: Input should be a valid integer"),
        (with_external_weights, "weights in another file"),
        (with_nan_weights, "weights are damaged"),
        (with_another_readout, "batch plan differs from its graph"),
    ],
)
def test_a_damaged_model_is_refused_with_the_cause(case_named, tmp_path, damage, message):
    model = onnx.load(case_named("pooled").path)
    del model.metadata_props[0]  # the digest, which earlier releases wrote none of
    damage(model)
    (tmp_path / "broken.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelFileError, match=f"broken.onnx: .*{re.escape(message)}"):
        tcn_model.load(tmp_path / "broken.onnx")


def test_the_digest_is_that_of_the_file_with_zeros_in_its_place(case_named):
    content = case_named("pooled").path.read_bytes()
    digest = metadata_of(content)["tcn.sha256"]
    assert hashlib.sha256(content.replace(digest.encode(), b"0" * 64)).hexdigest() == digest


def test_zeroed_weights_are_refused(heavy_model, tmp_path):
    content = heavy_model.read_bytes()
    weights = max((held.raw_data for held in onnx.load(heavy_model).graph.initializer), key=len)
    start = content.index(weights)
    (tmp_path / "a.onnx").write_bytes(content[:start] + bytes(2**15) + content[start + 2**15 :])
    with pytest.raises(ModelFileError, match=r"a\.onnx: it is damaged"):
        tcn_model.load(tmp_path / "a.onnx")


@pytest.mark.parametrize(
    "damage",
    [
        lambda rest: bytes([rest[0] ^ 1]) + rest[1:],
        lambda rest: bytes([rest[0] ^ 128]) + rest[1:],
        lambda rest: bytes(len(rest[:4])) + rest[4:],
        lambda rest: bytes(len(rest[:200])) + rest[200:],
        lambda rest: bytes(len(rest)),
        lambda rest: b"",
    ],
    ids=["low bit", "high bit", "4 zeros", "200 zeros", "zeros to the end", "cut"],
)
def test_damage_at_any_byte_is_refused_or_changes_neither_graph_nor_spec(tmp_path, damage):
    description = DESCRIPTION.model_copy(update={"background": "a"})
    content = write_linear_model(tmp_path / "a.onnx", description, np.eye(2), "mean").read_bytes()
    graph, spec = onnx.load_model_from_string(content).graph, cut(content).spec
    for place in range(len(content)):
        damaged = content[:place] + damage(content[place:])
        with suppress(ModelFileError):
            assert cut(damaged).spec == spec, place
            assert onnx.load_model_from_string(damaged).graph == graph, place


def test_a_file_that_is_cut_short_is_refused(case_named, tmp_path):
    content = case_named("pooled").path.read_bytes()
    for size in (0, *np.random.default_rng(0).integers(len(content), size=20)):
        (tmp_path / "short.onnx").write_bytes(content[:size])
        with pytest.raises(ModelFileError, match=r"short\.onnx"):
            tcn_model.load(tmp_path / "short.onnx")


class Trunk(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.convolution = nn.Conv1d(2, 2, 3)
        self.layer = layer

    def forward(self, sequences, real=None):
        return [self.layer(self.convolution, sequences.transpose(1, 2)).transpose(1, 2)]


def causal(convolution, x):
    return convolution(functional.pad(x, (2, 0)))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda conv, x: conv(functional.pad(x, (1, 1))), "pads 2 steps on the left"),
        (lambda conv, x: conv(functional.pad(x, (2, 0), value=1)), "padding with zeros"),
        (lambda conv, x: conv(functional.pad(x, (2, 0)).sigmoid()), "not aligned"),
        (lambda conv, x: causal(conv, x - x.mean(dim=2, keepdim=True)), r"\(ReduceMean\)"),
        (lambda conv, x: causal(conv, x).flip(2), "cuts real steps"),
    ],
)
def test_a_trunk_that_is_not_causal_is_refused(layer, message):
    trunk = to_onnx(Trunk(layer), torch.zeros(2, 9, 2), {0: "batch", 1: "time"})
    with pytest.raises(ModelFileError, match=f"can't stream.*{message}|{message}.*can't stream"):
        interpret(trunk, ["last"])


def changes_when_exported(convolution, x):
    return causal(convolution, x) * (9 if torch.compiler.is_exporting() else 1)


def test_a_failed_export_leaves_the_old_file_alone(tmp_path, monkeypatch):
    def attempt(layer, bias=0.0):
        torch.manual_seed(0)
        network = Classifier(Trunk(layer), [(0, "last")], nn.Linear(2, 2))
        nn.init.constant_(network.head.bias, bias)
        export(network, DESCRIPTION, path, 10)

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model.onnx"
    path.write_bytes(b"the last good model")
    with pytest.raises(TrainingError, match="differs from the network"):
        attempt(changes_when_exported)
    with pytest.raises(TrainingError, match="not finite"):
        attempt(causal, bias=np.nan)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        attempt(causal)
    assert [found.read_bytes() for found in tmp_path.iterdir()] == [b"the last good model"]


def test_telemetry_is_off_before_onnx_runtime_loads():
    script = """
import os, sys
class Watch:
    def find_spec(name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.meta_path.insert(0, Watch)
import tcn_service.cli.commands
"""
    environment = {name: value for name, value in os.environ.items() if "ORT_" not in name}
    assert run(sys.executable, "-c", script, env=environment).stdout == "1\n"
