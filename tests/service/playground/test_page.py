"""Errors are words and names are text, by keyboard, on a phone and in the dark."""

import shutil

import httpx
import numpy as np
import pytest
from playwright.sync_api import Error, expect

from tests.processes import serving
from tests.service.calls import eventually
from tests.service.playground.visits import ODD_MODEL, ODD_NAMES, as_csv, gestures


def test_a_bad_file_gets_words_and_a_good_one_then_works(visit):
    for content, words in [
        ("x,y\n1,2\n3,4\n", "'z'"),
        ("x,y,z\n1,2,3\n1,,3\n1,2,3\n", "line 3"),
        ("", "The server refused this"),
    ]:
        visit.upload(content, f"{len(content)}.csv")
        expect(visit.page.get_by_role("alert")).to_contain_text(words)
        expect(visit["work"]).to_be_hidden()
    visit.upload(as_csv({"a": gestures()})).answered()


def test_a_sequence_too_long_to_explain_is_still_answered(visit):
    visit.upload(as_csv({"a": gestures(40_000)}))
    expect(visit["evidence-note"]).to_contain_text("at most 32,768 steps")
    expect(visit["batch-verdict"]).to_contain_text("right")


def test_a_slow_reply_never_replaces_a_later_one(visit):
    visit.upload(as_csv({"calm": gestures()[:30], "left": gestures()[:99], "all": gestures()}))
    visit.answered()
    visit.page.route("**/predict", lambda _: None, times=1)  # it is held for ever
    with visit.page.expect_event("requestfailed"):
        with visit.page.expect_request("**/predict"):
            visit["next"].click()
        visit["next"].click()
    expect(visit.answered()["batch-verdict"]).to_contain_text("right")


def test_a_model_that_was_replaced_is_noticed(open_page, models, tmp_path):
    path = shutil.copy(models / "a-pooled.onnx", tmp_path / "model.onnx")
    with serving("serve", path) as server:
        visit = open_page(server.url).answered()
        shutil.copy(models / "steps.onnx", tmp_path / "next").replace(path)
        eventually(lambda: httpx.get(f"{server.url}/v1/models/model").json()["background"])
        visit["source"].select_option(index=1)
        expect(visit["problem"]).to_contain_text("a new version of “model”")


def test_names_stay_text(visit):
    [markup, *_] = ODD_NAMES
    visit.choose(ODD_MODEL)
    visit.upload(as_csv({markup: gestures(), "b": gestures()}, ODD_NAMES), f"{markup}.csv")
    assert tuple(visit.answered().bars("batch-probabilities")) == ODD_NAMES
    assert set(visit.bars("evidence")) == set(ODD_NAMES)
    expect(visit["data-note"]).to_contain_text(markup)
    visit.click("Stream")
    visit.play_to_the_end(400)
    expect(visit["stream-events"]).to_contain_text(markup)
    expect(visit["main"].locator("img, i")).to_have_count(0)


def test_the_policy_lets_no_string_become_markup(visit):
    with pytest.raises(Error, match="TrustedHTML"):
        visit.page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    visit.faults.clear()


def test_the_keyboard_reaches_and_works_everything(visit):
    keyboard = visit.page.keyboard

    def tab_to(selector, key="Tab"):
        for _ in range(30):
            keyboard.press(key)
            if visit.page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"{selector} can't be reached")

    tab_to("#model")
    keyboard.type("steps")
    (path := visit.folder / "data.csv").write_text(as_csv({"a": gestures(), "b": gestures(5000)}))
    with visit.page.expect_file_chooser() as chooser:
        tab_to("#file")
        keyboard.press("Space")
    chooser.value.set_files(path)
    expect(visit["sequence-count"]).to_have_text("of 2")
    tab_to("#next")
    keyboard.press("Enter")
    visit.answered()
    tab_to("#step")
    keyboard.press("End")
    expect(visit["batch-verdict"]).to_contain_text("at step 4,999")
    tab_to("#copy")
    keyboard.press("Enter")
    expect(visit["copy"]).to_be_focused()
    assert visit.page.evaluate("navigator.clipboard.readText()").startswith("curl")
    tab_to("[name=mode]", "Shift+Tab")
    keyboard.press("ArrowRight")
    tab_to("#play")
    keyboard.press("Enter")
    expect(visit["stream-verdict"]).to_contain_text("on steps")
    keyboard.press("Enter")
    expect(visit["play"]).to_have_text("Resume")


def test_nothing_overflows_a_phone_s_width(visit):
    def fits():
        return visit.page.evaluate("document.documentElement.scrollWidth <= 320")

    visit.page.set_viewport_size({"width": 320, "height": 640})
    eventually(fits)
    for model in ["vowels", "logs", "wide", ODD_MODEL]:
        visit.choose(model)
        assert fits()
    visit.click("Stream")
    visit.play_to_the_end(400)
    assert fits()
    assert visit["stream-signal"].locator(".u-over").bounding_box()["width"] > 160


def test_the_page_and_its_plots_follow_the_theme(visit):
    def line_brightness():
        found = visit.pixels("batch-signal", "x", np.arange(1000) / 1000, 0.5)
        return found[found[:, 3] > 100, :3]

    expect(visit.page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    assert line_brightness().min() < 60
    visit.page.emulate_media(color_scheme="dark")
    expect(visit.page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
    visit.page.evaluate("new Promise(requestAnimationFrame)")
    assert line_brightness().min() > 45
    assert line_brightness().max() > 200
