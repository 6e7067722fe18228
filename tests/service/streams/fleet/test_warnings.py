"""A reply warns of every step that its answer, events or trace rest on, and of no other."""

import pytest

import tcn_model
from tests.service.streams.fleet.pumps import readings, write_pump

WILD = [50, -1]


def far_channels(reply):
    return [one["channel"] for one in reply.get("warnings", []) if one["cause"] == "out_of_range"]


@pytest.mark.parametrize(
    ("opening", "every", "warns"),
    [
        ({}, None, True),
        ({"hop": 100}, None, True),
        ({"events": False}, 3, True),
        ({"events": False}, 5, False),
        ({"events": False}, None, False),
    ],
)
def test_a_wild_value_early_in_a_long_chunk(client, opening, every, warns):
    path = "/pump/streams/wild"
    client.put(path, json=opening).raise_for_status()
    chunk = {"offset": 0, "steps": [*readings(".L"), WILD, *readings("......")], "every": every}
    first, repeat = (client.post(path, json=chunk).json() for _ in range(2))
    following = client.post(path, json={"steps": readings("....")}).json()
    client.delete(path)
    assert far_channels(first) == far_channels(repeat) == ["flow"] * warns
    assert far_channels(following) == []


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(("hop", "warns"), [(1, True), (6, True), (7, False)])
def test_events_rest_on_steps_from_before_their_chunk(tmp_path, hop, warns, together):
    model = tcn_model.load(write_pump(tmp_path / "pump.onnx", reduction="mean"))
    stream = model.stream(window=4, hop=hop, events=True)
    assert stream.push([*readings(".."), WILD]).warnings
    calm = readings("." * 20)
    answer = model.push([stream], [calm])[0] if together else stream.push(calm)
    assert [one.channel for one in answer.warnings] == ["flow"] * warns
