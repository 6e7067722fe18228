import json
from dataclasses import asdict

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import tcn_model
from tcn_model.data.dataset import one_for_each_place
from tcn_model.data.labels import Labels
from tcn_model.scoring.evaluation import classify_in_pieces, evaluate
from tcn_model.scoring.scores import score
from tcn_model.spec import Description, Reading
from tests.commands import refusal, tcn, tcn_json
from tests.linear_models import write_linear_model


def dataset_for(case, labels):
    random = np.random.default_rng(0)
    sequences = [5 * case.signal(random, 6) for _ in labels]
    return one_for_each_place("data", sequences, ["somewhere"] * len(labels), labels)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("names", [("rest", "tap", "wave"), ("tap", "unheard-of")])
def test_the_figures_are_scikit_learns(case_named, names):
    case = case_named("last")
    model = tcn_model.load(case.path)
    truth = np.random.default_rng(1).choice(names, 200).tolist()
    dataset = dataset_for(case, truth)
    predicted = [answer.label for answer in model.predict(dataset.sequences)]

    scores = evaluate(model, dataset)
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    balanced = metrics.balanced_accuracy_score(truth, predicted)
    assert scores.balanced_accuracy == pytest.approx(balanced)
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    confusion = metrics.confusion_matrix(truth, predicted, labels=scores.classes)
    assert scores.confusion == confusion.tolist()
    by_class = metrics.precision_recall_fscore_support(
        truth, predicted, labels=scores.classes, average=None, zero_division=0
    )
    ours = [(row.precision, row.recall, row.f1, row.count) for row in scores.per_class.values()]
    np.testing.assert_allclose(ours, np.transpose(by_class))


def test_data_with_wholly_other_labels_is_refused(case_named):
    case = case_named("last")
    with pytest.raises(tcn_model.DataError, match="none of the labels"):
        evaluate(tcn_model.load(case.path), dataset_for(case, ["0", "1"]))


def coarse_probabilities(random, rows, classes):
    """Sixteenths, which tie often, and add up to exactly 1."""
    return (random.multinomial(16, np.full(classes, 1 / classes), rows) / 16).astype(np.float32)


def assert_calibration(scores, confidence, right):
    # The reference puts a value on an edge in the bin below it.
    shares, means = calibration_curve(
        right, np.minimum(confidence + 1e-9, 1), n_bins=10, strategy="uniform"
    )
    counts = np.histogram(confidence + 1e-9, np.linspace(0, 1 + 1e-9, 11))[0]
    counts = counts[counts > 0]
    ours = [(one.count, one.confidence, one.accuracy) for one in scores.reliability]
    np.testing.assert_allclose(ours, np.transpose([counts, means, shares]), atol=1e-6)
    error = np.average(abs(means - shares), weights=counts)
    assert scores.calibration_error == pytest.approx(error, abs=1e-6)


def assert_ranking(scores, holds, probabilities):
    for name, reference in [
        ("auroc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ]:
        expected = reference(holds, probabilities, average=None)
        assert [getattr(row, name) for row in scores.per_class.values()] == pytest.approx(expected)
        assert getattr(scores, name) == pytest.approx(expected.mean())


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("tcn_model.scoring.scores.PIECE_VALUES", 100)
    monkeypatch.setattr("tcn_model.scoring.evaluation.PIECE_VALUES", 100)


def test_figures_on_probabilities_are_scikit_learns_ties_and_all(small_pieces):
    random = np.random.default_rng(2)
    probabilities = coarse_probabilities(random, 500, 4)
    codes = (probabilities + 0.3 * random.random((500, 4))).argmax(axis=1)
    codes[:50] = random.integers(4, size=50)
    scores = score(Labels(tuple("abcd"), codes), probabilities)

    assert_ranking(scores, np.eye(4)[codes], probabilities)
    exact = probabilities.astype(np.float64)
    assert scores.log_loss == pytest.approx(metrics.log_loss(codes, exact))
    assert_calibration(scores, exact.max(axis=1), exact.argmax(axis=1) == codes)


def test_multi_label_figures_are_scikit_learns(small_pieces):
    random = np.random.default_rng(3)
    probabilities = (random.integers(17, size=(500, 3)) / 16).astype(np.float32)
    holds = random.random((500, 3)) < 0.1 + 0.7 * probabilities
    thresholds = (0.5, 0.25, 0.8)
    predicted = probabilities >= thresholds
    scores = score(Labels(tuple("abc"), holds), probabilities, thresholds)

    assert scores.accuracy == pytest.approx(metrics.accuracy_score(holds, predicted))
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(holds, predicted, average="macro"))
    balanced = list(map(metrics.balanced_accuracy_score, holds.T, predicted.T, strict=True))
    assert scores.balanced_accuracy == pytest.approx(np.mean(balanced))
    assert scores.confusion == metrics.multilabel_confusion_matrix(holds, predicted).tolist()
    ours = [(row.precision, row.recall, row.f1, row.count) for row in scores.per_class.values()]
    by_class = metrics.precision_recall_fscore_support(holds, predicted, average=None)
    np.testing.assert_allclose(ours, np.transpose(by_class))
    assert_ranking(scores, holds, probabilities)
    exact = probabilities.astype(np.float64).ravel()
    assert scores.log_loss == pytest.approx(metrics.log_loss(holds.ravel(), exact))
    assert_calibration(scores, exact, holds.ravel())


def test_undefined_figures_are_null_and_a_class_the_model_lacks_is_wrong():
    holds = np.array([[1, 0, 0], [1, 0, 1]], bool)
    probabilities = np.array([[1, 0], [1, 0]], np.float32)
    scores = score(Labels(("always", "never", "new"), holds), probabilities)
    written = json.loads(json.dumps(asdict(scores), allow_nan=False))
    ranks = [(row["auroc"], row["average_precision"]) for row in written["per_class"].values()]
    assert ranks == [(None, 1), (None, None), (None, None)]
    assert (written["auroc"], written["accuracy"]) == (None, 0.5)


def test_a_large_vocabulary_is_scored_without_a_table_of_its_square():
    probabilities = np.full((50, 10_000), 1e-4, np.float32)
    truth = Labels(tuple(map(str, range(10_000))), np.arange(50))
    scores = score(truth, probabilities)
    assert scores.confusion is None
    assert (scores.accuracy, scores.log_loss) == pytest.approx((1 / 50, np.log(10_000)))


@pytest.mark.parametrize("form", ["last", "steps"])
def test_pieces_give_the_answers_of_whole_sequences(case_named, small_pieces, form):
    case = case_named(form)
    model = tcn_model.load(case.path)
    random = np.random.default_rng(4)
    lengths = [3 * model.spec.receptive_field + 70, *range(1, 40)]
    sequences = [case.signal(random, length) for length in lengths]
    dataset = one_for_each_place("data", sequences, ["somewhere"] * len(lengths), None)
    pieces = list(classify_in_pieces(model, dataset))
    assert len(pieces) > 1
    whole = np.vstack([answer.values for answer in model.predict(sequences)])
    np.testing.assert_allclose(np.concatenate(pieces), whole, atol=1e-5)


@pytest.mark.parametrize("most_ranked", [0, 2**26])
def test_a_next_token_model_has_the_perplexity_of_its_table(tmp_path, monkeypatch, most_ranked):
    monkeypatch.setattr("tcn_model.scoring.scores._MOST_RANKED_VALUES", most_ranked)
    monkeypatch.setattr("tcn_model.scoring.scores._FEW_CLASSES", 0)
    tokens = ("<unknown>", "a", "A")
    table = np.array([[0.2, 0.4, 0.4], [0.1, 0.2, 0.7], [0.3, 0.6, 0.1]])
    reading = Reading(next_token=True, split="characters")
    description = Description(classes=tokens, vocabulary=tokens, reading=reading)
    model = write_linear_model(tmp_path / "next.onnx", description, np.log(table), "none")
    (text := tmp_path / "text").write_text("aAaz\nAA\n")

    scores = tcn_json("evaluate", model, text)
    perplexity = (0.7 * 0.6 * 0.1 * 0.1) ** (-1 / 4)
    assert (scores["count"], scores["accuracy"], scores["classes"]) == (4, 0.5, list(tokens))
    assert scores["perplexity"] == pytest.approx(perplexity, rel=1e-5)
    assert (scores["auroc"] is None) == (not most_ranked)
    assert f"perplexity {perplexity:.3f}" in tcn("evaluate", model, text).stdout
    assert len(tcn("predict", model, text).stdout.splitlines()) == 1 + 6


def test_a_multi_label_model_is_scored_at_its_thresholds_with_no_options(tmp_path):
    reading = Reading(label_columns=("a", "b"), time=("time",), shape="continuous")
    description = Description(classes=("a", "b"), channels=("x",), reading=reading)
    several = description.model_copy(update={"thresholds": (0.5, 0.9)})
    model = write_linear_model(tmp_path / "several.onnx", several, [[1, 1]], "none")
    (data := tmp_path / "data").write_text("time,x,a,b\n0,-1,0,0\n1,1,1,1\n2,3,1,1\n3,0.5,0,0\n")

    scores = tcn_json("evaluate", model, data)
    assert scores["confusion"] == [[[1, 1], [0, 2]], [[2, 0], [1, 1]]]
    assert (scores["accuracy"], scores["auroc"]) == (0.5, 1)
    assert "Exact match 50.00% of 4" in tcn("evaluate", model, data).stdout
    facts = tcn_json("inspect", data, "--label", "a", "--label", "b")
    assert (facts["multi_label"], facts["classes"]) == (True, {"a": 2, "b": 2})
    single = write_linear_model(tmp_path / "one.onnx", description, [[1, 1]], "none")
    assert "several labels at once" in refusal("evaluate", single, data)
