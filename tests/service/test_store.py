"""The contract that both stores keep."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tcn_model.engine.history import History
from tcn_service.problems import TooManyStreams
from tcn_service.streams.memory import MemoryStore
from tcn_service.streams.state import Commit, LastAppend, Options, StreamState
from tcn_service.streams.store import StoreLimits
from tcn_service.streams.valkey.store import SharedStore

KEY = ("model", "stream")
STEP = np.ones((1, 1), np.float32)
FILE = b"a model file"
ROOMY = StoreLimits(ttl=60, streams=10**6, bytes=10**9)


def new_state(epoch="epoch", version="version"):
    return StreamState(epoch, version, Options(), 0, History(4, STEP[:0]), reserved=100)


def commit(state, steps=STEP, key=KEY, trace=b""):
    last = LastAppend(b"digest %d" % state.offset, b"answer", trace, unreserved=len(trace))
    return Commit(key, state, steps, last)


async def sweep_all(store):
    sweeps = [await store.sweep()]
    while not sweeps[-1].is_complete:
        sweeps.append(await store.sweep())
    return sweeps


@pytest.fixture
def play(state_url):
    """Runs a scenario on an empty store, with a second view of it, as another replica has."""

    async def run(scenario, limits):
        here = SharedStore(state_url, limits) if state_url else MemoryStore(limits)
        there = SharedStore(state_url, limits) if state_url else here
        async with aclosing(here), aclosing(there):
            await scenario(here, there)

    return lambda scenario, **limits: asyncio.run(run(scenario, replace(ROOMY, **limits)))


def test_an_append_needs_the_stream_as_it_found_it(play):
    async def scenario(here, there):
        first = await here.create(KEY, new_state("first"), FILE)
        assert (await there.create(KEY, new_state("second"), FILE)).epoch == "first"
        before = replace(first, history=History(4, STEP[:0]))
        assert await here.append([commit(new_state("second")), commit(first)]) == [False, True]
        assert await there.append([commit(before)]) == [False]
        await there.create(KEY, new_state("third"), FILE, replace=True)
        assert await here.append([commit(first)]) == [False]
        assert (await here.delete(KEY)).epoch == "third"
        assert (await there.read([KEY]), await there.delete(KEY)) == ([None], None)

    play(scenario)


@pytest.mark.parametrize("shape", [(), (3,)], ids=["tokens", "channels"])
def test_every_replica_reads_the_last_window_however_it_was_chunked(play, shape):
    random = np.random.default_rng(0)
    signal = random.integers(10**6, size=(600, *shape)).astype(np.float32 if shape else np.int64)

    async def scenario(*views):
        for window, start, base in [(1, 0, 0), (7, 0, 0), (7, 3, 0), (7, 40, 2**53), (50, 77, 0)]:
            history, end = History(window, signal[:start]), start
            state = StreamState("epoch", "version", Options(), base + start, history, reserved=1)
            await views[0].create(KEY, state, FILE, replace=True)
            for turn, size in enumerate([1, 1, window, 2, window + 1, *random.integers(1, 20, 12)]):
                view = views[turn % 3 % 2]
                [state] = await view.read([KEY])
                assert state.offset == base + end
                assert_array_equal(state.history.steps(), signal[:end][-window:], strict=True)
                assert await view.append([commit(state, signal[end : end + size])]) == [True]
                end += int(size)
            await views[1].delete(KEY)

    play(scenario)


def test_no_two_names_and_ids_share_a_stream(play):
    keys = [("a", "b:c"), ("a:b", "c"), ("a/b", "c"), ("a", "b/c"), ("a", "*"), ("é\udc80", "\r\n")]

    async def scenario(here, there):
        for index, key in enumerate(keys):
            await here.create(key, new_state(str(index)), FILE)
        assert [state.epoch for state in await there.read(keys)] == list("012345")

    play(scenario)


def test_appends_renew_a_stream_and_its_model_and_sweeps_stay_small(play):
    idle = [("model", str(index)) for index in range(1200)]

    async def scenario(here, there):
        await asyncio.gather(*(here.create(key, new_state(version="old"), b"old") for key in idle))
        assert await there.model_file("model", "old") == b"old"
        state = await here.create(KEY, new_state(), FILE)
        for _ in range(12):
            await asyncio.sleep(0.1)
            assert await here.append([commit(state)]) == [True]
        [abandoned] = here.recall(idle[:1])
        assert await here.append([commit(abandoned or new_state(), key=idle[0])]) == [False]
        renewed, expired = await there.read([KEY, idle[0]])
        assert (renewed.offset, expired) == (12, None)
        sweeps = await sweep_all(there)
        assert (sum(sweep.expired for sweep in sweeps), sweeps[-1].open) == (len(idle), 1)
        assert max(sweep.expired for sweep in sweeps) <= 500
        assert await there.model_file("model", "old") is None
        assert await there.model_file("model", "version") == FILE

    play(scenario, ttl=1)


@pytest.mark.parametrize(
    ("limit", "words"), [({"streams": 2}, "--max-streams"), ({"bytes": 250}, "--max-stream-bytes")]
)
def test_a_limit_holds_across_replicas_and_refuses_only_new_streams(play, limit, words):
    async def scenario(here, there):
        state = await here.create(KEY, new_state(), FILE)
        await there.create(("model", "second"), new_state(), FILE)
        with pytest.raises(TooManyStreams, match=words):
            await here.create(("model", "third"), new_state(), FILE)
        assert await here.append([commit(state, STEP.repeat(9, axis=0))]) == [True]
        await here.create(("model", "second"), new_state("again"), FILE, replace=True)
        await there.delete(KEY)
        await here.create(("model", "third"), new_state(), FILE)

    play(scenario, **limit)


def test_a_trace_counts_until_the_next_append(play):
    async def scenario(here, there):
        state = await here.create(KEY, new_state(), FILE)
        [refusal] = await here.append([commit(state, trace=bytes(151))])
        assert (type(refusal), state.offset) == (TooManyStreams, 0)
        assert await here.append([commit(state, trace=bytes(150))]) == [True]
        with pytest.raises(TooManyStreams):
            await there.create(("model", "second"), new_state(), FILE)
        assert await here.append([commit(state)]) == [True]
        await there.create(("model", "second"), new_state(), FILE)

    play(scenario, bytes=250)
