"""The order of a stream's requests, and what one chunk's fate means for the others in its round."""

import asyncio

import numpy as np
import pytest

from tcn_model.engine.stepper import Stepper
from tcn_service import scheduler
from tcn_service.limits import MOST_WAITING_TURNS
from tcn_service.problems import Overloaded, Problem, QueueFull, TooLarge
from tcn_service.streams.queue import Call, Chunk, Queue
from tcn_service.streams.replies import reply_to
from tests.service.checks import assert_answer
from tests.service.in_process import InProcess

STEPS = np.random.default_rng(0).standard_normal((4000, 3), np.float32)
STREAMS = [str(at) for at in range(8)]


@pytest.fixture
def case(case_named):
    return case_named("last")


@pytest.fixture
def play(case, state_url):
    """Runs a scenario in which stream N has taken step N."""

    async def run(scenario):
        async with InProcess(case.path, state_url=state_url) as replica:
            for at, stream in enumerate(STREAMS):
                await replica.open(stream)
                await replica.append(stream, STEPS[at : at + 1])
            await scenario(replica)

    return lambda scenario: asyncio.run(run(scenario))


@pytest.mark.parametrize("seed", range(10))
def test_each_stream_is_served_in_arrival_order_and_by_one_taker_at_a_time(seed):
    random, served, arrived, busy = np.random.default_rng(seed), [], [], set()
    in_use = set()

    async def use(keys, names):
        assert len(set(keys)) == len(keys)
        assert in_use.isdisjoint(keys)
        in_use.update(keys)
        served.extend(zip(keys, names, strict=True))
        try:
            for _ in range(random.integers(4)):
                await asyncio.sleep(0)
        finally:
            in_use.difference_update(keys)

    async def take_round(chunks, done):
        await use([chunk.key for chunk in chunks], [chunk.steps for chunk in chunks])
        done(chunks)

    async def edit(queue, key, name):
        arrived.append((key, name))
        async with queue.turn(key):
            await use([key], [name])

    async def append(queue, keys, number):
        chunks = [Chunk(key, (number, at)) for at, key in enumerate(keys)]
        call = Call("model")
        for chunk in chunks:
            chunk.key, chunk.call = chunk.stream, call
            arrived.append((chunk.key, chunk.steps))
        await queue.submit(call, chunks)

    async def scenario():
        queue, tasks = Queue(take_round, busy), []
        for number in range(60):
            keys = random.choice(list("abcde"), random.integers(1, 6)).tolist()
            is_edit = random.random() < 0.3
            work = edit(queue, keys[0], (number,)) if is_edit else append(queue, keys, number)
            tasks.append(asyncio.create_task(work))
            await asyncio.sleep(0)
            if random.random() < 0.2:
                random.choice(tasks).cancel()
        await asyncio.wait(tasks)
        while busy:
            await asyncio.sleep(0)
        assert all(task.cancelled() or task.result() is None for task in tasks)

    asyncio.run(asyncio.wait_for(scenario(), 10))
    assert {one for one in arrived if len(one[1]) == 2} <= set(served)
    for key in "abcde":
        assert (own := [name for its, name in served if its == key]) == sorted(set(own))


def test_a_bad_step_fails_alone_and_each_other_gets_its_own_answer(play, case):
    async def scenario(replica):
        steps = [[[1, "x", 3]] if at == 3 else [STEPS[at + 1].tolist()] for at in range(8)]
        replies = await asyncio.gather(
            *map(replica.append, STREAMS, steps, strict=True), return_exceptions=True
        )
        assert type(replies[3]) is Problem
        assert str(replies[3]).startswith("steps[0][1]")
        replies[3] = await replica.append("3", STEPS[4:5])
        for at, reply in enumerate(replies):
            assert_answer(reply, case.expected(STEPS[at : at + 2]))

    play(scenario)


def test_a_step_whose_client_left_keeps_its_place_before_the_next(play, case):
    async def scenario(replica):
        left = asyncio.create_task(replica.append("0", STEPS[1:2]))
        await asyncio.sleep(0)
        left.cancel()
        assert_answer(await replica.append("0", STEPS[2:3]), case.expected(STEPS[:3]))

    play(scenario)


def test_a_run_that_fails_fails_its_steps_and_frees_their_streams(play, case, monkeypatch):
    step = Stepper.step

    def fail(*arguments):
        step(*arguments)
        raise MemoryError

    async def scenario(replica):
        with monkeypatch.context() as patch:
            patch.setattr(Stepper, "step", fail)
            replies = [replica.append(stream, [[9, 9, 9]]) for stream in STREAMS]
            outcomes = await asyncio.gather(*replies, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {MemoryError}
        assert replica.model.engine.stepper.held == 0
        assert_answer(await replica.append("0", STEPS[1:2], 1), case.expected(STEPS[:2]))

    play(scenario)


def test_too_many_requests_for_one_stream_are_refused_and_the_others_taken(play):
    async def scenario(replica):
        replies = [replica.append("0", STEPS[:1]) for _ in range(MOST_WAITING_TURNS + 3)]
        outcomes = await asyncio.gather(*replies, return_exceptions=True)
        assert [type(one) for one in outcomes] == [dict] * (MOST_WAITING_TURNS + 1) + [
            Overloaded
        ] * 2

    play(scenario)


def test_a_full_queue_leaves_the_caches_of_the_streams_that_it_refuses(play, monkeypatch):
    async def scenario(replica):
        monkeypatch.setattr(scheduler, "INLINE_COST", 0)
        monkeypatch.setattr(scheduler, "MOST_WAITING", 0)
        chunks = await replica.append_many([Chunk(stream, STEPS[:1]) for stream in STREAMS])
        assert {type(chunk.outcome) for chunk in chunks} == {QueueFull}
        assert replica.model.engine.stepper.held == len(STREAMS)

    play(scenario)


def test_the_work_of_a_request_is_limited_as_a_whole(case_named, monkeypatch):
    case = case_named("pooled")

    async def scenario():
        replica, streams = InProcess(case.path), [str(at) for at in range(40)]
        for stream in streams:
            await replica.open(stream, 2000, STEPS[:2000], window=2000)
        chunks = [Chunk(stream, STEPS[2000:3000], every=1) for stream in streams]
        await replica.append_many([*chunks, Chunk("0", STEPS[:1], 2000)])
        assert {type(chunk.outcome) for chunk in chunks} == {TooLarge}
        assert "10,000,000 steps" in str(chunks[0].outcome)

        monkeypatch.setattr("tcn_service.streams.workload.MOST_STEPS", 7000)
        in_a_row = await replica.append_many([Chunk("1", STEPS[:1]) for _ in range(4)])
        assert [reply_to(chunk)["offset"] for chunk in in_a_row[:3]] == [2001, 2002, 2003]
        assert type(in_a_row[3].outcome) is TooLarge

    asyncio.run(scenario())


def test_gaps_count_towards_the_limits_on_work(case_named, monkeypatch):
    step = np.ones((1, 5))

    async def scenario():
        replica = InProcess(case_named("gaps").path)
        await replica.open(
            "events", 2500, step.repeat(2500, 0).astype("f4"), window=2500, events=True
        )
        with pytest.raises(Problem, match="at most 800 answers, got one that needs 2500"):
            await replica.append("events", step, 4999, hole="gaps")

        monkeypatch.setattr("tcn_service.streams.workload.MOST_STEPS", 5000)
        await replica.open("plain", window=2500)
        chunks = []
        for start in range(1, 9000, 3000):
            chunks += [Chunk("plain", step, start, hole="restart")]
            chunks += [Chunk("plain", step, start + 2001, hole="gaps")]
        await replica.append_many(chunks)
        assert [type(one.outcome) is TooLarge for one in chunks] == [False] * 5 + [True]

    asyncio.run(scenario())


def test_a_step_does_not_wait_for_the_long_chunks_in_its_round(heavy_model):
    async def scenario():
        replica, finished = InProcess(heavy_model), []
        for stream in STREAMS:
            await replica.open(stream)

        async def append(stream, count):
            await replica.append(stream, STEPS[:count, :1], every=1)
            finished.append(stream)

        await asyncio.gather(append("0", 400), append("1", 400), append("2", 1))
        assert finished[0] == "2"

    asyncio.run(scenario())
