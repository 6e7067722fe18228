"""The page shows what the API answers."""

import csv
import io
import re

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tcn_model.data.files import read_files
from tcn_service.demo import TEST_FILE
from tests.commands import tcn
from tests.service.playground.visits import CHANNELS, ODD_MODEL, ODD_NAMES, as_csv, gestures


def percentages(server, model, steps):
    body = {"sequences": [steps.tolist()]}
    reply = httpx.post(f"{server.url}/v1/models/{model}/predict", json=body).json()
    found = reply["predictions"][0]["probabilities"]
    return pytest.approx({label: 100 * share for label, share in found.items()}, abs=0.051)


def test_it_shows_a_model_s_facts(visit):
    names, facts = (visit["facts"].locator(tag).all_inner_texts() for tag in ("dt", "dd"))
    shown = {name: " ".join(fact.split()) for name, fact in zip(names, facts, strict=True)}
    assert shown.pop("Provider") in ("CPU", "CUDA")
    assert shown.items() >= {
        ("Classes", "calm left right"),
        ("Channels", "x y z"),
        ("Receptive field", "1 step"),
        ("Accuracy", "87.5% of 40 held-out sequences"),
    }


def test_every_model_answers_every_example(visit):
    for model in visit["model"].locator("option").all_text_contents():
        visit.choose(model)
        for index in range(1, visit["source"].locator("option").count()):
            visit["source"].select_option(index=index)
            visit.answered()
        assert visit.bars("batch-probabilities")


def test_the_bundled_utterances_can_be_paged_through(visit, server):
    utterances = read_files([TEST_FILE]).sequences
    visit.choose("vowels")
    expect(visit["sequence-count"]).to_have_text("of 370")
    visit["next"].click()
    assert visit.answered().bars("batch-probabilities") == percentages(
        server, "vowels", utterances[1]
    )
    visit["sequence"].fill("9999")
    visit["sequence"].press("Enter")
    expect(visit["sequence"]).to_have_value("370")
    assert visit.answered().bars("batch-probabilities") == percentages(
        server, "vowels", utterances[-1]
    )


def test_a_dropped_file_is_classified_and_outlasts_a_change_of_model(visit, server):
    steps = gestures() * [0.6, 1, 0.3]
    script = """text => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([text], "dropped.csv"));
        return transfer;
    }"""
    transfer = visit.page.evaluate_handle(script, as_csv({"a": steps[:, ::-1]}, CHANNELS[::-1]))
    visit.page.dispatch_event("body", "drop", {"dataTransfer": transfer})
    expect(visit["source"]).to_have_value("dropped.csv")
    assert visit.answered().bars("batch-probabilities") == percentages(server, "a-pooled", steps)
    expect(visit["batch-verdict"]).to_contain_text("left")
    expect(visit.choose("steps")["source"]).to_have_value("dropped.csv")


def test_the_signal_is_drawn_and_shaded_where_the_evidence_is(visit):
    steps = gestures(64) * [0, 1, 1]
    steps[21:24, 2] = 3, 4, 3
    visit.upload(as_csv({"a": steps})).answered()
    centres = (np.arange(64) + 0.5) / 64
    for channel, strongest in [("x", None), ("z", 22)]:
        red, _, blue, opacity = visit.pixels("batch-signal", channel, centres, 0.04).T
        orange = np.where(red > blue + 100, opacity, 0)
        assert set(np.flatnonzero(orange > 50)) <= {21, 22, 23}
        assert (orange[strongest] > 100) if strongest else not orange.any()
    red, _, _, opacity = visit.pixels("batch-signal", "z", np.arange(1000) / 1000, 0.5).T
    crossings = np.flatnonzero((red < 150) & (opacity > 50)) * 64 / 1000 - 0.5
    assert set(np.floor(crossings)) == {20, 23}  # where the line passes half its height
    assert next(iter(visit.bars("evidence"))) == "z"

    visit["focus"].select_option("calm")
    expect(visit["evidence-note"]).to_contain_text("“calm”")
    assert visit.bars("evidence")["z"] < -5
    [[red, _, blue, _]] = visit.pixels("batch-signal", "z", [centres[22]], 0.04)
    assert blue > red + 100


def test_a_token_is_shaded_by_its_evidence(visit):
    tokens = ["read"] * 5 + ["<b>panic</b>"] + ["read"] * 3
    visit.choose("logs").upload("\n".join(["id,token", *(f"a,{one}" for one in tokens)])).answered()
    shown = visit["batch-signal"].locator(".tokens span")
    expect(shown).to_have_text(tokens)
    shades = shown.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
    assert np.argmax([float(re.findall(r"[\d.]+", shade)[-1]) for shade in shades]) == 5


def test_each_step_s_label_is_a_band_in_its_class_s_colour(visit):
    visit.choose("steps").upload(as_csv({"a": gestures()})).answered()
    labels = {2: "calm", 39: "calm", 41: "left", 68: "left", 71: "calm", 198: "calm"}
    across = (np.array(list(labels)) + 0.5) / 200
    band = visit.pixels("batch-signal", "label", across, 0.15)
    assert band.tolist() == list(map(visit.colour_of, labels.values()))
    expect(visit["batch-events"].locator("li")).to_contain_text(
        ["rightsteps 120 to 160", "leftsteps 40 to 70"]
    )

    over = visit["batch-signal"].locator(".u-over")
    over.click(position={"x": over.bounding_box()["width"] * 50.5 / 200, "y": 20})
    expect(visit["batch-verdict"]).to_have_text(re.compile("left.* at step 50"))
    assert next(iter(visit.answered().bars("evidence"))) == "x"


def test_more_channels_than_fit_are_shown_in_pages(visit):
    visit.choose("wide")["batch-signal"].get_by_label("Channels shown").select_option(index=2)
    names = visit["batch-signal"].locator(".gutter [title]")
    expect(names).to_have_text([*(f"channel_{index}" for index in range(32, 40)), "label"])


@pytest.mark.parametrize("model", ["a-pooled", "steps", "several", ODD_MODEL])
def test_the_download_is_what_tcn_predict_prints(visit, models, model):
    sequences = {"@first": gestures(), "-2": gestures()[30:50], 'a "third", too': gestures()[:1]}
    visit.choose(model).upload(as_csv(sequences, ODD_NAMES if model == ODD_MODEL else CHANNELS))
    printed = tcn("predict", models / f"{model}.onnx", visit.folder / "data.csv").stdout
    saved, expected = (csv.reader(io.StringIO(one)) for one in (visit.downloaded(), printed))
    for row, expected_row in zip(saved, expected, strict=True):
        assert row[:-4] == expected_row[:-4]
        for cell, expected_cell in zip(row[-4:], expected_row[-4:], strict=True):
            assert cell == expected_cell or abs(float(cell) - float(expected_cell)) < 2e-6
