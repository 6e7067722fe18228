"""Single steps of many requests, which are appended together."""

import asyncio

import numpy as np
import pytest

from tcn_service.problems import Problem
from tcn_service.streams.chunks import UNREAD, Chunk
from tests.service.checks import assert_answer
from tests.service.in_process import InProcess

STEPS = np.random.default_rng(0).standard_normal((40, 3), np.float32)
STREAMS = range(8)


@pytest.fixture
def case(case_named):
    return case_named("last")


@pytest.fixture
def play(case, state_url):
    """Runs a scenario in which stream N has taken step N."""

    async def run(scenario):
        async with InProcess(case.path, state_url=state_url) as replica:
            model = replica.registry.get("last")

            def gather(stream, step):
                return replica.streams.gather(
                    "last", Chunk(str(stream), model, UNREAD, sent=[step])
                )

            for at in STREAMS:
                await replica.open(str(at))
                await replica.append(str(at), STEPS[at : at + 1])
            await scenario(replica, gather)

    return lambda scenario: asyncio.run(run(scenario))


def test_a_bad_step_fails_alone_and_each_other_gets_its_own_answer(play, case):
    async def scenario(_, gather):
        steps = [[1, "x", 3] if at == 3 else STEPS[at + 1].tolist() for at in STREAMS]
        replies = await asyncio.gather(*map(gather, STREAMS, steps), return_exceptions=True)
        assert type(replies[3]) is Problem
        assert str(replies[3]).startswith("steps[0][1]")
        replies[3] = await gather(3, STEPS[4].tolist())
        for at, reply in enumerate(replies):
            assert_answer(reply, case.expected(STEPS[at : at + 2]))

    play(scenario)


def test_a_step_whose_client_left_keeps_its_place_before_the_next(play, case):
    async def scenario(replica, gather):
        gather(0, STEPS[1].tolist()).cancel()
        beside = gather(1, STEPS[2].tolist())
        assert gather(0, STEPS[2].tolist()) is None
        assert_answer(await replica.append("0", STEPS[2:3]), case.expected(STEPS[:3]))
        assert_answer(await beside, case.expected(STEPS[1:3]))

    play(scenario)


def test_a_run_that_fails_fails_its_steps_and_frees_their_streams(play, case, monkeypatch):
    def fail(_):
        raise MemoryError

    async def scenario(replica, gather):
        with monkeypatch.context() as patch:
            patch.setattr(replica.registry.get("last").engine, "advance", fail)
            replies = [gather(at, [9, 9, 9]) for at in STREAMS]
            outcomes = await asyncio.gather(*replies, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {MemoryError}
        assert_answer(await replica.append("0", STEPS[1:2], 1), case.expected(STEPS[:2]))

    play(scenario)
