"""The store's contract, and how streams behave when another process shares it."""

import asyncio

import numpy as np
import pytest

import tcn_model
from tcn_model.runtime.history import History
from tcn_service.problems import Conflict
from tcn_service.registry import Registry
from tcn_service.scheduler import Scheduler
from tcn_service.streams.appends import Chunk
from tcn_service.streams.memory import MemoryStore
from tcn_service.streams.opening import Opening
from tcn_service.streams.service import Streams
from tcn_service.streams.store import Commit, StreamState
from tests.service.checks import assert_answer

KEY = ("model", "stream")
STEP = np.ones((1, 1), np.float32)


def new_state(epoch):
    return StreamState(epoch, "version", 1, 0, History(4, STEP[:0]))


def commit(epoch, offset):
    return Commit(KEY, epoch, offset, STEP, b"", {})


def test_an_append_needs_the_streams_epoch_and_offset():
    async def scenario():
        store = MemoryStore(ttl=60, capacity=10)
        await store.create(KEY, new_state("first"))
        assert (await store.create(KEY, new_state("second"))).epoch == "first"
        commits = [commit("second", 0), commit("first", 1), commit("first", 0), commit("first", 0)]
        assert await store.append(commits) == [False, False, True, False]

    asyncio.run(scenario())


def test_appends_renew_the_expiry_and_sweeps_stay_small():
    now = [0]

    async def scenario():
        store = MemoryStore(ttl=10, capacity=10**6, clock=lambda: now[0])
        for key in [KEY, *(("model", str(index)) for index in range(20_000))]:
            await store.create(key, new_state("epoch"))
        now[0] = 8
        await store.append([commit("epoch", 0)])
        now[0] = 12
        renewed, idle = await store.read([KEY, ("model", "0")])
        assert (renewed.offset, idle) == (1, None)
        sizes = []
        while swept := await store.sweep():
            sizes.append(len(swept))
        assert sum(sizes) == 20_000
        assert max(sizes) <= 1000

    asyncio.run(scenario())


def test_a_cache_is_not_trusted_after_another_replica_wins(case_named):
    case, store = case_named("last"), MemoryStore(ttl=60, capacity=10)
    here, there = (
        Streams(Registry({"last": tcn_model.load(case.path)}), Scheduler(), store, 100)
        for _ in range(2)
    )
    steps = np.random.default_rng(0).standard_normal((5, 3), np.float32)

    async def scenario():
        await here.open("last", "a", Opening())
        await here.append("last", Chunk("a", steps[:1]))
        await there.append("last", Chunk("a", steps[1:2]))
        winner = asyncio.create_task(there.append("last", Chunk("a", steps[2:3])))
        loser = asyncio.create_task(here.append("last", Chunk("a", 9 + steps[2:3])))
        await winner
        with pytest.raises(Conflict):
            await loser
        return await here.append("last", Chunk("a", steps[3:]))

    assert_answer(asyncio.run(scenario()), case.expected(steps))
