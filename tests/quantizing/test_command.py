"""`tcn quantize`, as a user runs it."""

import numpy as np
import pytest

import tcn_model
from tcn_model.quantizing.comparison import Change, Comparison
from tests.commands import refusal, tcn, tcn_json
from tests.graphs import residual_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model, data that it gets all right, and a far quieter copy of that data."""
    folder, random = tmp_path_factory.mktemp("quantize"), np.random.default_rng(3)
    (folder / "model.onnx").write_bytes(residual_model(random, ["last"], 32))
    sequences = 3 * random.standard_normal((400, 30, 3), np.float32)
    labels = [one.label for one in tcn_model.load(folder / "model.onnx").predict(sequences)]
    assert len(set(labels)) > 1
    np.savez(folder / "data.npz", X=sequences, y=labels)
    np.savez(folder / "quiet.npz", X=sequences / 1000, y=labels)
    np.save(folder / "unlabelled.npy", sequences)
    return folder


@pytest.fixture(autouse=True)
def _in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_it_reports_and_records_what_evaluate_finds(tmp_path):
    output = tmp_path / "int8.onnx"
    report = tcn_json("quantize", "model.onnx", "data.npz", "-o", output, "--max-loss", 0.2)
    accuracy = tcn_json("evaluate", output, "data.npz")["accuracy"]
    assert report["accuracy"] == {"float32": 1, "int8": accuracy}
    assert report["agreement"] == accuracy > 0.95
    assert 0 < report["mean_difference"] < report["largest_difference"]
    assert report["stream_difference"] < 2e-6

    source, model = tcn_model.load("model.onnx"), tcn_model.load(output)
    assert tcn_json("inspect", output)["quantization"] == {
        "type": "int8",
        "source_version": source.version,
        "agreement": accuracy,
        "accuracy_change": accuracy - 1,
    }
    changed = {"cuts", "quantization"}
    assert model.spec.model_dump(exclude=changed) == source.spec.model_dump(exclude=changed)
    assert len(model.content) < len(source.content) / 2
    assert b"tcn.sha256" in model.content  # and it has loaded, so the digest is its own
    assert model.predict(np.load("unlabelled.npy")[:1], explain=True)[0].explanation
    assert "int8 already" in refusal("quantize", output, "data.npz", "-o", tmp_path / "again.onnx")


@pytest.mark.parametrize(
    ("test", "words"), [("data.npz", "model lost"), ("unlabelled.npy", "may have lost")]
)
def test_a_loss_past_the_bound_leaves_the_output_as_it_was(tmp_path, test, words):
    output = tmp_path / "int8.onnx"
    output.write_text("the last good one")
    command = "quantize", "model.onnx", "quiet.npz", "--test", test, "-o", output
    assert words in refusal(*command)
    assert output.read_text() == "the last good one"
    assert "The same label for" in tcn(*command, "--max-loss", 1).stdout
    assert tcn_model.load(output).spec.quantization.agreement < 0.99


def test_losing_a_rare_class_counts_though_accuracy_hardly_moves():
    assert Comparison(1000, Change(1, 0.999), Change(1, 0.5), 0.999, 0, 0, 0).loss == 0.5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "model.onnx"], "another file"),
        (["-o", "int8.bin"], "ending in .onnx"),
        (["-o", "int8.onnx", "--max-loss", "5"], "from 0 to 1"),
        (["-o", "int8.onnx", "--max-loss", "nan"], "from 0 to 1"),
    ],
)
def test_bad_options_are_refused(options, words):
    assert words in refusal("quantize", "model.onnx", "data.npz", *options)
