"""What the shared store holds. Never edit a released file: a change needs a new format."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tcn_model.spec import Description
from tcn_model.streams.append import Hole
from tcn_model.streams.events import Event, EventOptions, OpenEvent
from tcn_model.streams.options import StreamOptions
from tcn_model.streams.table import Standing
from tcn_service.problems import Overloaded
from tcn_service.streams.fleet import Filter
from tcn_service.streams.state import Notes, RecentEvents, Stream, digest_of
from tcn_service.streams.valkey import layout
from tests.linear_models import write_linear_model
from tests.service.in_process import InProcess

KEY = "5:model:watch"
STEPS = np.arange(10, dtype=np.float32).reshape(5, 2)
ANSWER = np.float32([0.25, 0.75]).tobytes()
EVENTS = (Event("start", "leak", 103, None, 104, 0.75),)
PLAIN = StreamOptions(window=3, hop=2)
FULL = StreamOptions(
    window=3, hop=2, events=EventOptions(on=0.5), min_confidence=0.25, sample_rate=50
)
NOTES = Notes(b"a digest", ANSWER, EVENTS, Hole(102, 103, "gaps"), {"label": "leak"}, 108)
OPEN_EVENTS = (OpenEvent("leak", 103, 0.75, True),)


def sample(format_):
    if format_ == 1:
        stream = Stream(KEY, "0123abcd", "3f2a9c1e", PLAIN, 32, notes=Notes(b"a digest"))
        return stream, Standing(PLAIN, 3, None, 5, 0, ANSWER, True, expires_at=2**45 / 1000)
    options = FULL if format_ == 2 else FULL.model_copy(update={"window": None})
    stream = Stream(KEY, "0123abcd", "3f2a9c1e", options, 32, RecentEvents(100, EVENTS), NOTES, 1)
    return stream, Standing(
        options, 3, None, 105, 100, ANSWER, False, b"a watch", OPEN_EVENTS, 2**45 / 1000
    )


def released(format_):
    stored = json.loads(
        Path(__file__).with_name("released").joinpath(f"stream-format-{format_}.json").read_text()
    )
    fields = {field: value.encode("latin-1") for field, value in stored["stream"].items()}
    return {"notes": b"", "recent": b""} | fields, bytes.fromhex(stored["steps"])


def in_order(fields, ring):
    return *map(fields.get, ["terms", "position", "answer", "notes", "trace", "recent"]), ring


@pytest.fixture
def play(empty_store, tmp_path):
    """Runs a scenario on a store that holds a stream as the release that wrote it would have."""
    description = Description(classes=("calm", "leak"), channels=("x", "y"))
    path = write_linear_model(tmp_path / "model.onnx", description, np.eye(2) / 4, "mean")

    async def run(scenario, format_, changes):
        async with InProcess(path, state_url=empty_store.url) as replica:
            fields, ring = released(format_)
            fields["notes"] = fields["notes"].replace(b"a watch".hex().encode(), b"")
            fields["terms"] = fields["terms"].replace(b"3f2a9c1e", replica.model.version.encode())
            fields |= {"expiry": 2**45} | changes
            empty_store.ask("HSET", f"tcn:stream:{KEY}", *sum(fields.items(), ()))
            empty_store.ask("SET", f"tcn:steps:{KEY}", ring)
            empty_store.ask("ZADD", "tcn:streams", 2**45, KEY)
            await scenario(replica)

    return lambda scenario, format_, **changes: asyncio.run(run(scenario, format_, changes))


@pytest.mark.parametrize("format_", [1, 2, 3])
def test_a_stream_of_each_released_format_is_read_whole(format_):
    stream, standing = layout.read_stream(KEY, b"%d" % 2**45, *in_order(*released(format_)))
    assert_array_equal(standing.steps, STEPS[2:], strict=True)
    expected, expected_standing = sample(format_)
    assert replace(standing, steps=None) == expected_standing
    for field in ("epoch", "version", "options", "reserved", "recent", "notes", "moves"):
        assert getattr(stream, field) == getattr(expected, field)


def test_a_stream_is_written_in_the_latest_format():
    stream, standing = sample(layout.FORMAT)
    fields, ring = released(layout.FORMAT)
    written = layout.write_stream((stream, replace(standing, steps=STEPS[2:])))
    assert written == (*in_order(fields, ring), fields["size"])


@pytest.mark.parametrize("format_", [1, 2, 3])
def test_a_stream_of_each_released_format_is_listed_and_goes_on(play, empty_store, format_):
    async def scenario(replica):
        await replica.store.sweep()
        [listed] = (await replica.fleet.listing(Filter(), 9, ""))["streams"]
        assert (listed["stream"], listed["label"]) == ("watch", "leak")
        reply = await replica.append("watch", [[0, 20]])
        assert reply["offset"] == listed["offset"] + 1
        difference = np.diff(np.mean([*STEPS[3:], [0, 20]], axis=0))[0] / 4
        assert reply["confidence"] == pytest.approx(1 / (1 + np.exp(-difference)))
        assert ("open_events" in reply) == (format_ > 1)
        terms = json.loads(empty_store.ask("HGET", f"tcn:stream:{KEY}", "terms"))
        assert (terms["format"], terms["window"]) == (layout.FORMAT, 3)

    play(scenario, format_)


def test_a_chunk_that_an_earlier_release_stored_is_known_when_it_is_repeated(play):
    digest = bytes.fromhex("bed60603545aeab6eaec7637926442a8f6ab729f9e29a50aa6ec023c887698cf")
    assert digest_of(3, 0, False, STEPS[3:]) == digest

    async def scenario(replica):
        reply = await replica.append("watch", STEPS[3:], 3)
        assert (reply["offset"], reply["confidence"]) == (5, 0.75)

    play(scenario, 1, position=b"0123abcd 5 " + digest)


def test_notes_that_an_older_replica_has_appended_past_are_ignored():
    fields, ring = released(1)
    fields["notes"] = released(2)[0]["notes"]
    stream, standing = layout.read_stream(KEY, b"0", *in_order(fields, ring))
    assert (stream.notes, standing.open_events) == (Notes(b"a digest"), ())


def test_a_later_format_is_left_to_a_later_release(play):
    async def scenario(replica):
        with pytest.raises(Overloaded, match="format 3 or below, got format 4"):
            await replica.append("watch", STEPS)
        await replica.open("good")
        await replica.store.sweep()
        good, later = (await replica.fleet.listing(Filter(), 9, ""))["streams"]
        assert ("detail" in good, "later release" in later["detail"]) == (False, True)

    play(scenario, 2, terms='{"format":4}')


@pytest.mark.parametrize("file", [None, b"not a model"])
def test_a_version_that_cannot_load_fails_only_its_own_streams(play, empty_store, file):
    async def scenario(replica):
        if file:
            empty_store.ask("SET", "tcn:model:5:model:3f2a9c1e", file)
        await replica.open("good")
        await replica.store.sweep()
        good, bad = (await replica.fleet.listing(Filter(), 9, ""))["streams"]
        assert (good["stream"], bad["stream"], bad["offset"]) == ("good", "watch", 5)
        assert "3f2a9c1e" in bad["detail"]
        assert (await replica.fleet.move_all())["refused"] == 1
        assert (await replica.fleet.close("watch"))["offset"] == 5

    play(scenario, 1, terms=released(1)[0]["terms"])
