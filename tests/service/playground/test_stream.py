"""The page plays a sequence through a WebSocket."""

import json
import re

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.processes import serving
from tests.service.calls import eventually
from tests.service.playground.visits import as_csv, gestures


def open_streams(server, model):
    return httpx.get(f"{server.url}/v1/models/{model}/streams").json()["streams"]


def test_every_step_is_sent_once_and_events_and_warnings_appear(visit, server):
    steps, frames = gestures(300), []
    steps[200:, 0] = 0.25
    steps[-1] = 0.25, -20, 0.7
    visit.page.on(
        "websocket", lambda socket: socket.on("framesent", lambda one: frames.append(one))
    )
    visit.choose("steps").upload(as_csv({"a": steps[:130], "b": steps[130:]})).answered()
    visit.click("Stream")
    visit.play_to_the_end(300)

    sent = [step for frame in frames for step in json.loads(frame)["steps"]]
    np.testing.assert_allclose(sent, steps, atol=1e-6)
    odds = np.exp(4 * steps[-1, [1, 0, 2]])
    shown = list(visit.bars("stream-probabilities").values())
    assert shown == pytest.approx(100 * odds / odds.sum(), abs=0.06)
    expect(visit["stream-events"].locator("li")).to_contain_text(
        ["rightsince step 299", "rightsteps 120 to 160", "leftsteps 40 to 70"]
    )
    expect(visit["stream-warnings"]).to_contain_text("'x' stayed at 0.25")
    expect(visit["stream-warnings"]).to_contain_text("'y' was -20 at step 299")
    band = visit.pixels("stream-signal", "label", np.array([20, 55, 140]) / 300, 0.15)
    assert band.tolist() == list(map(visit.colour_of, ["calm", "left", "right"]))
    eventually(lambda: not open_streams(server, "steps"))


def test_a_pause_holds_the_stream_and_the_signal_scrolls(visit, server):
    visit.choose("steps").upload(as_csv({"a": gestures(5000)})).answered()
    visit.click("Stream")
    visit.click("Play")
    expect(visit["stream-verdict"]).to_contain_text("on steps")
    visit.click("Pause")
    eventually(lambda: open_streams(server, "steps")[0]["idle_seconds"] > 0.5)
    [held] = open_streams(server, "steps")
    expect(visit["progress"]).to_have_text(f"{held['offset']:,} of 5,000 steps")

    visit["speed"].select_option("2000")
    visit.click("Resume")
    expect(visit["progress"]).to_have_text("5,000 of 5,000 steps")
    band = visit.pixels("stream-signal", "label", np.linspace(0.002, 0.4, 200), 0.15)
    assert band.tolist() == [visit.colour_of("calm")] * 200  # the gestures have scrolled away


def test_every_kind_of_model_plays(visit):
    visit.click("Stream")
    for model, length in [("a-pooled", 64), ("logs", 64), ("several", 400), ("wide", 400)]:
        visit["model"].select_option(model)
        expect(visit["progress"]).to_have_text(f"0 of {length} steps")
        visit.play_to_the_end(length)
        expect(visit["stream-verdict"]).to_contain_text(f"to {length}")


@pytest.mark.parametrize("way", ["Reset", "Classify", "API reference"])
def test_leaving_closes_the_stream(visit, server, way):
    visit.choose("steps").upload(as_csv({"a": gestures(5000)})).answered()
    visit.click("Stream")
    visit.click("Play")
    expect(visit["stream-verdict"]).to_contain_text("on steps")
    assert open_streams(server, "steps")
    visit.click(way)
    eventually(lambda: not open_streams(server, "steps"))


def test_a_stream_or_a_server_that_goes_away_is_reported(open_page, models):
    with serving("serve", models / "steps.onnx") as server:
        visit = open_page(server.url).answered().upload(as_csv({"a": gestures(5000)})).answered()
        visit.click("Stream")
        visit.click("Play")
        expect(visit["stream-verdict"]).to_contain_text("on steps")
        [stream] = open_streams(server, "steps")
        httpx.delete(f"{server.url}/v1/models/steps/streams/{stream['stream']}")
        expect(visit["problem"]).to_contain_text(re.compile(f"refused.*{stream['stream']}"))
        visit.click("Play")
        expect(visit["problem"]).to_be_empty()
        expect(visit["stream-verdict"]).to_contain_text("on steps")
    expect(visit["problem"]).to_contain_text("The stream ended early")
    visit.click("Play")
    expect(visit["problem"]).to_contain_text("The server did not answer")
