import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tcn_model.report.charts import chart, spanning
from tcn_model.report.diagnostics import Diagnostics
from tcn_model.training.data.examples import describe
from tests.commands import tcn, tcn_json
from tests.processes import system_program
from tests.training.tasks import dataset_of, ramps, write_npz

NAMES = np.array(["<img src=x onerror=alert(1)>", "a & b"])


def test_the_page_stands_alone_shows_the_files_figures_and_keeps_names_as_text(tmp_path):
    sequences, labels = ramps(np.random.default_rng(0))
    training = write_npz(tmp_path / "train.npz", sequences, NAMES[labels])
    labels[7] = 1 - labels[7]
    test = write_npz(tmp_path / "test.npz", sequences, NAMES[labels])
    model = tmp_path / "model.onnx"
    tcn("train", training, "--test", test, "-o", model, "--recipe", "fast", "--epochs", 10)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=system_program("chromium"))
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(model.with_suffix(".html").as_uri())
        assert len(requests) == 1
        assert page.locator("img").count() == 0
        assert page.locator("svg .line").count() == 2 + 2 + 1 + 1 + 1
        cells = [int(text or 0) for text in page.locator(".matrix td").all_inner_texts()]
        assert cells == np.ravel(tcn_json("evaluate", model, test)["confusion"]).tolist()
        [mistake] = page.locator("figcaption").all_inner_texts()
        assert mistake.startswith(f"Sequence 7: {NAMES[0]} was answered as {NAMES[1]}")
        browser.close()


def test_a_long_signal_with_many_gaps_keeps_its_spike():
    values = np.zeros(4000)
    values[::3], values[2000] = np.nan, 1
    points = np.column_stack([np.arange(4000), values])
    [line] = chart(spanning("step", points[:, 0]), spanning("x", values), {"x": points}).lines
    assert "L200.1 0L" in line.path


def test_accuracy_rises_where_the_evidence_comes():
    labels = np.arange(40) % 2
    sequences = np.zeros((40, 100))
    sequences[:, 60] = labels
    dataset = dataset_of(sequences, labels)

    def predict(sequences):
        return np.float32([[0.5, 0.1 + steps.max()] for steps in sequences])

    curve, count = Diagnostics(dataset, describe(dataset), None, predict).accuracy_by_share_seen()
    assert count == 40
    assert [accuracy for _, accuracy in curve] == [0.5 + 0.5 * (share > 0.6) for share, _ in curve]


def test_for_steps_a_mistake_is_placed_and_history_is_what_is_cut():
    steps = np.random.default_rng(0).integers(2, size=2000)
    labels = np.concatenate([[0] * 7, steps[:-7]])
    labels[1000:1005] ^= 1
    dataset = dataset_of([steps], [labels], per_step=True)

    def predict(sequences):
        delayed = [np.concatenate([[0] * 7, one.ravel()])[: len(one)] for one in sequences]
        return np.eye(2, dtype=np.float32)[np.concatenate(delayed).astype(int)]

    diagnostics = Diagnostics(dataset, describe(dataset), 10, predict)
    [mistake] = diagnostics.worst_mistakes(6)
    assert mistake.name == "0[759:1024]"
    assert (759 + np.flatnonzero(mistake.wrong_steps)).tolist() == list(range(1000, 1005))
    for share, accuracy in diagnostics.accuracy_by_share_seen()[0]:
        assert accuracy == pytest.approx(
            1 if share >= 0.8 else 0.5, abs=0.02 if share >= 0.8 else 0.12
        )
