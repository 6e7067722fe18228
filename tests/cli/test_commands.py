import csv
import re
import subprocess

import numpy as np
import pytest

from tests.commands import fill_disk_under, full_device, refusal, tcn, tcn_json
from tests.processes import CHECKOUT, TCN

QUICK = ["--epochs", 12, "--width", 8]
LABELS = ["-1", "=SUM(A1)", "[bold]"]


def write_waves(path, seed, shift=0):
    """Three classes, each a wave of its own frequency, in the UCR archive's format."""
    random = np.random.default_rng(seed)
    with path.open("w") as file:
        for index in range(48):
            wave = np.sin(np.arange(random.integers(20, 30)) * (0.2 + index % 3))
            values = shift + wave + random.normal(0, 0.05, len(wave))
            print(LABELS[index % 3], *values, sep="\t", file=file)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waves")
    write_waves(folder / "train.tsv", 0)
    write_waves(folder / "test.tsv", 1)
    return folder


@pytest.fixture(scope="module")
def training(folder):
    files = [folder / "train.tsv", "--test", folder / "test.tsv", "-o", folder / "waves.onnx"]
    return tcn("train", *files, *QUICK)


@pytest.fixture
def model(folder, training):
    return folder / "waves.onnx"


def test_training_reports_each_epoch_and_the_files_own_test_accuracy(folder, training, model):
    epochs = re.findall(r"epoch +\d+/12 +loss [\d.]+ .*accuracy .*% +[\d.]+ s", training.stderr)
    assert len(epochs) == 12
    scores = tcn_json("evaluate", model, folder / "test.tsv")
    assert scores["accuracy"] > 0.9
    assert f"\nTest accuracy: {scores['accuracy']:.2%} of 48\n" in training.stdout
    assert training.stdout.count("trees on summaries and bands: accuracy") == 2
    assert "[bold]" in tcn("evaluate", model, folder / "test.tsv").stdout


def test_the_seed_decides_the_file_and_test_data_does_not(folder, model, tmp_path):
    shifted = write_waves(tmp_path / "shifted.tsv", 2, shift=1000)
    again = ["train", folder / "train.tsv", "-o", tmp_path / "again.onnx", *QUICK]
    tcn(*again, "--test", shifted)
    assert (tmp_path / "again.onnx").read_bytes() == model.read_bytes()
    tcn(*again, "--seed", 1)
    test = folder / "test.tsv"
    assert tcn("predict", tmp_path / "again.onnx", test) != tcn("predict", model, test)


def test_predictions_are_csv_whose_names_stay_text(folder, model):
    header, *rows = csv.reader(tcn("predict", model, folder / "test.tsv").stdout.splitlines())
    assert header == ["id", "label", "confidence", "-1", "'=SUM(A1)", "[bold]"]
    assert [row[0] for row in rows] == list(map(str, range(48)))
    for _, label, confidence, *probabilities in rows:
        assert confidence == max(probabilities) == probabilities[header.index(label) - 3]


def test_inspect_describes_models_and_data(folder, model):
    facts = tcn_json("inspect", model)
    assert (facts["classes"], facts["readout"], facts["window"]) == (LABELS, "pooled", 29)
    facts = tcn_json("inspect", folder / "train.tsv", folder / "test.tsv")
    assert (facts["sequences"], facts["min_length"], facts["max_length"]) == (96, 20, 29)
    assert (facts["classes"], facts["missing"]) == (dict.fromkeys(LABELS, 32), 0)


def test_mistakes_are_refused_before_any_training(folder, tmp_path):
    (tmp_path / "one.tsv").write_text("a\t1\t2\na\t3\t4\n")
    (tmp_path / "gap.tsv").write_text("-1\t1\t2\n-1\t3\tNaN\t4\n")
    data, output = folder / "train.tsv", ["-o", tmp_path / "model.onnx"]
    for arguments, words in [
        ([tmp_path / "absent.tsv", *output], "absent.tsv: No such file"),
        ([tmp_path / "one.tsv", *output], "at least two classes"),
        ([data, "-o", data], "ending in .onnx"),
        ([data, *output, "--levels", 0], "--levels: Input should be greater"),
        ([data, *output, "--max-time", "soon"], "expected a time such as"),
        ([data, *output, "--max-time", "4s"], "at least 10 seconds"),
        ([data, *output, "--tied-weights"], "add --next-token"),
        ([data, *output, "--readout", "last", "--filters", 90], "--filters is for a pooled"),
        ([data, *output, "--resume"], "no " + str(tmp_path / "model.tcn-checkpoint")),
        ([data, *output, "--test", tmp_path / "gap.tsv"], "gap.tsv, line 2, column '3'"),
    ]:
        message = refusal("train", *arguments)
        assert words in message
        assert " loss " not in message


def test_a_model_and_its_data_in_the_wrong_order_are_refused(folder, model):
    assert "train.tsv: it is not an ONNX file" in refusal("predict", folder / "train.tsv", model)


def test_a_full_disk_names_the_file_and_leaves_the_old_one(folder, model, tmp_path):
    source = CHECKOUT / "tests/importing/keras_tcn/last.onnx"
    (output := tmp_path / "new.onnx").write_bytes(b"a good model")
    for command in (["import", source], ["quantize", model, folder / "test.tsv", "--max-loss", 1]):
        fill_disk_under(output)
        told = refusal(*command, "-o", output)
        assert told.endswith(f"Error: can't write {output}: No space left on device\n")
        assert output.read_bytes() == b"a good model"


@pytest.mark.parametrize("command", [["predict"], ["evaluate"], ["evaluate", "--json"]])
def test_a_full_disk_under_standard_output_is_one_clear_error(folder, model, command):
    with full_device().open("w") as full:
        done = subprocess.run(
            [TCN, *command, model, folder / "test.tsv"], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 1
    assert done.stderr.endswith(b"Error: can't write standard output: No space left on device\n")


def write_log(path, recordings):
    """A row for each step, from the labels of each recording's stretches."""
    random, lines = np.random.default_rng(0), ["recording,time,level,label"]
    for number, stretches in enumerate(recordings):
        for time, label in enumerate(np.repeat(stretches, 20)):
            lines.append(f"r{number},{time},{random.normal(label == 'worn', 0.1):.3f},{label}")
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def logs(folder):
    cut = write_log(folder / "cut.csv", [["normal"], ["worn"]] * 10)
    return cut, write_log(folder / "uncut.csv", [["normal", "worn", "normal"]])


def test_a_streaming_model_is_scored_on_an_uncut_recording_with_no_options(logs, tmp_path):
    (cut, uncut), model = logs, tmp_path / "model.onnx"
    told = tcn("train", cut, "--streaming", "--test", uncut, "-o", model, "--no-report", *QUICK)
    assert re.search(r"Test accuracy: [\d.]+% of 60", told.stdout)
    stated = tcn_json("evaluate", model, uncut, "--shape", "continuous")
    assert tcn_json("evaluate", model, uncut) == stated
    assert "% of 120 steps," in tcn("evaluate", model, uncut, uncut).stdout
    rounded = tcn("quantize", model, uncut, "-o", tmp_path / "int8.onnx", "--max-loss", 1)
    assert "of 60 steps" in rounded.stdout
    assert re.search(r"events +worn: \(on: .*\)", tcn("inspect", model).stdout)


def test_a_model_of_sequences_is_scored_on_an_uncut_recording_as_a_stream(logs, tmp_path):
    (cut, uncut), model = logs, tmp_path / "model.onnx"
    tcn("train", cut, "-o", model, "--no-report", *QUICK)
    assert "% of 20 sequences," in tcn("evaluate", model, cut).stdout
    assert "add --stream" in refusal("evaluate", model, uncut)
    assert "Streamed 60 steps" in tcn("evaluate", model, uncut, "--stream").stdout


@pytest.mark.parametrize("command", ["train", "inspect", "stream", "import", "serve", "demo"])
def test_help_suggests_no_value_for_a_flag(command):
    shown = tcn(command, "--help").stdout
    assert "--help" in shown
    assert "<bool>" not in shown
    assert "...}..." not in shown
