"""What idle streams and a shortage of memory do to the streams that are in use."""

import asyncio
import gc
import time

import numpy as np
import pytest

import tcn_model
from tcn_service.models.memory import fit_caches, memory_in_use
from tcn_service.problems import NotFound
from tcn_service.streams.queue import Chunk
from tcn_service.streams.replies import reply_to
from tcn_service.telemetry import metrics
from tests.service.checks import assert_answer
from tests.service.in_process import InProcess

STEPS = np.random.default_rng(0).standard_normal((200, 3), np.float32)


def test_a_shortage_drops_caches_and_no_stream_and_plenty_brings_them_back(case_named):
    case = case_named("last")

    async def scenario():
        replica, streams = InProcess(case.path), range(64)
        await asyncio.gather(*(replica.open(str(at)) for at in streams))
        cached = []
        for end, in_use in enumerate([0, 0.9, 0.9, 0.7, 0.1, 0.1, 0.1], 1):
            fit_caches([replica.model], in_use)
            chunks = [Chunk(str(at), STEPS[at + end - 1][None]) for at in streams]
            await replica.append_many(chunks)
            for at in streams[::9]:
                assert_answer(reply_to(chunks[at]), case.expected(STEPS[at : at + end]))
            cached.append(replica.model.engine.stepper.held)
        assert cached == [64, 32, 16, 16, 33, 64, 64]
        await asyncio.gather(*(replica.fleet.close(str(at)) for at in streams))
        assert replica.model.engine.stepper.held == 0

    asyncio.run(scenario())


@pytest.mark.parametrize("in_use_before", [0, 1], ids=["idle", "barely used"])
def test_after_a_spike_a_quiet_model_has_all_its_room_again(case_named, in_use_before):
    model = tcn_model.load(case_named("last").path, "cpu")
    for stream in [model.stream() for _ in range(in_use_before)]:
        stream.push(STEPS[:1])
    for in_use in [0.9, 0.9] + [0.1] * 20:
        fit_caches([model], in_use)
    streams = [model.stream() for _ in range(3000)]
    model.push(streams, np.zeros((3000, 1, 3), np.float32))
    assert model.engine.stepper.held == 3000


@pytest.mark.parametrize(("limit", "share"), [("1000\n", 0.35), ("max\n", 0), (None, 0)])
def test_the_page_cache_does_not_count_as_memory_in_use(tmp_path, limit, share):
    if limit:
        (tmp_path / "memory.max").write_text(limit)
        (tmp_path / "memory.stat").write_text("anon 300\nfile 650\nshmem 50\n")
    assert memory_in_use(tmp_path) == share


def test_a_paused_client_sees_the_expiry_and_resumes(case_named, state_url):
    case = case_named("pooled")

    async def scenario():
        async with InProcess(case.path, stream_ttl=0.7, state_url=state_url) as replica:
            await replica.open("a")
            await replica.append("a", STEPS[:5])
            state = await replica.fleet.describe("a", False)
            await asyncio.sleep(state["expires_at"].timestamp() - time.time() + 0.02)
            with pytest.raises(NotFound, match="expired"):
                await replica.append("a", STEPS[5:6], 5)
            await replica.open("a", offset=5, history=STEPS[:5])
            assert_answer(await replica.append("a", STEPS[5:6], 5), case.expected(STEPS[:6]))

    asyncio.run(scenario())


def value_of(instrument):
    return instrument.collect()[0].samples[0].value


def test_reaping_100_000_abandoned_streams_stalls_no_other(case_named):
    async def scenario():
        replica = InProcess(case_named("last").path, stream_ttl=1, max_streams=10**6)
        for stream in range(100_000):
            await replica.open(str(stream))
        await asyncio.sleep(1)
        await replica.open("live")
        all_gone, waits = value_of(metrics.EXPIRED_STREAMS) + 100_000, []
        gc.freeze()  # the collector's pauses are not the reaper's
        async with replica.running():
            while value_of(metrics.EXPIRED_STREAMS) < all_gone:
                started = time.thread_time()
                await replica.append("live", STEPS[:1])
                waits.append(time.thread_time() - started)
        gc.unfreeze()
        assert max(waits) < sum(waits) / 10
        assert value_of(metrics.OPEN_STREAMS) == 1

    asyncio.run(scenario())
