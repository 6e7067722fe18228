"""What the shared store holds. Never edit a released file: a change needs a new format."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tcn_model.engine.history import History
from tcn_model.streams.events import Event, EventOptions, OpenEvent
from tcn_service.problems import Overloaded
from tcn_service.streams.state import Commit, Hole, LastAppend, Options, RecentEvents, StreamState
from tcn_service.streams.store import StoreLimits
from tcn_service.streams.valkey.store import SharedStore

KEY, ID = ("model", "watch"), "5:model:watch"
STEPS = np.arange(10, dtype=np.float32).reshape(5, 2)
ANSWER = np.float32([0.25, 0.75]).tobytes()
EVENTS = (Event("start", "leak", 103, None, 104, 0.75),)
# For each format: a stream two steps in, and what its next three steps leave.
SAMPLES = {
    1: (Options(2), 0, 0, LastAppend(b"a digest", ANSWER)),
    2: (
        Options(2, EventOptions(on=0.5), 0.25, 50.0),
        100,
        1,
        LastAppend(
            b"a digest",
            trace=ANSWER,
            watch=b"a watch",
            earlier_answer=ANSWER,
            recent=RecentEvents(100, EVENTS),
            open_events=(OpenEvent("leak", 103, 0.75, True),),
            events=EVENTS,
            hole=Hole(102, 103, "gaps"),
            reply={"label": "leak"},
            unreserved=108,
        ),
    ),
}


def released(format_):
    path = Path(__file__).parent / f"released/stream-format-{format_}.json"
    return json.loads(path.read_text())


def new_state(format_):
    options, origin, moves, _ = SAMPLES[format_]
    state = StreamState("0123abcd", "3f2a9c1e", options, origin + 2, History(3, STEPS[:2]), 32)
    return replace(state, origin=origin, moves=moves)


def plant(server, stored):
    """As the release that wrote it would have."""
    fields = {field: value.encode("latin-1") for field, value in stored["stream"].items()}
    server.ask("HSET", f"tcn:stream:{ID}", *sum(fields.items(), ()), "expiry", 2**45)
    server.ask("SET", f"tcn:steps:{ID}", bytes.fromhex(stored["steps"]))
    server.ask("ZADD", "tcn:streams", 2**45, ID)


@pytest.fixture
def play(empty_store):
    async def run(scenario):
        async with aclosing(SharedStore(empty_store.url, StoreLimits(60, 100, 10**9))) as store:
            await scenario(store)

    return lambda scenario: asyncio.run(run(scenario))


@pytest.mark.parametrize("format_", SAMPLES)
def test_a_stream_is_written_in_the_oldest_format_that_holds_it(play, empty_store, format_):
    async def scenario(store):
        state = await store.create(KEY, new_state(format_), b"file")
        await store.append([Commit(KEY, state, STEPS[2:], SAMPLES[format_][-1])])
        written = empty_store.ask("HGETALL", f"tcn:stream:{ID}")
        assert int(written.pop(b"expiry")) == round(state.expires_at * 1000)
        fields = {field.decode(): value.decode("latin-1") for field, value in written.items()}
        assert fields == {"notes": "", "recent": ""} | released(format_)["stream"]
        assert empty_store.ask("GET", f"tcn:steps:{ID}").hex() == released(format_)["steps"]
        keys = {name.decode() for name in empty_store.ask("KEYS", "*")}
        assert keys == {"tcn:ids", *released(format_)["keys"]}

    play(scenario)


@pytest.mark.parametrize("format_", SAMPLES)
def test_a_stream_of_each_released_format_opens_whole_and_is_listed(play, empty_store, format_):
    async def scenario(store):
        [read], last = await store.read([KEY]), SAMPLES[format_][-1]
        assert_array_equal(read.history.steps(), STEPS[2:], strict=True)
        expected = new_state(format_)
        expected.offset += 3
        assert read == replace(expected, history=read.history, last=last, expires_at=2**45 / 1000)
        await store.sweep()
        assert [stream for stream, _ in (await store.page("model", "", "", 9)).streams] == ["watch"]
        assert await store.append([Commit(KEY, read, STEPS[:1], last)]) == [True]

    plant(empty_store, released(format_))
    play(scenario)


def test_notes_that_an_older_replica_has_appended_past_are_ignored(play, empty_store):
    async def scenario(store):
        state = await store.create(KEY, new_state(1), b"file")
        await store.append([Commit(KEY, state, STEPS[2:4], LastAppend(hole=Hole(2, 3, "gaps")))])
        plant(empty_store, released(1))
        assert (await store.read([KEY]))[0].last == SAMPLES[1][-1]

    play(scenario)


def test_a_later_format_is_left_to_a_later_release(play, empty_store):
    async def scenario(store):
        with pytest.raises(Overloaded, match="format 2 or below, got format 3"):
            await store.read([KEY])

    plant(empty_store, released(2))
    empty_store.ask("HSET", f"tcn:stream:{ID}", "terms", '{"format":3}')
    play(scenario)
