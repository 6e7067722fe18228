import asyncio
import threading
import time

import pytest

from tcn_service import scheduler
from tcn_service.problems import Overloaded
from tcn_service.scheduler import BATCH_COST, INLINE_COST, Abandoned, Scheduler


class Work:
    """Upper-cases its items, and holds any batch that has "slow" in it until it is released."""

    __name__ = "shout"

    def __init__(self):
        self.batches = []
        self.release = threading.Event()

    def __call__(self, items):
        self.batches.append(list(items))
        if "slow" in items:
            assert self.release.wait(30)
        return [item.upper() for item in items]


def in_a_loop(test):
    return lambda: asyncio.run(test(Scheduler(), Work()))


@in_a_loop
async def test_a_lone_job_runs_on_the_next_turn_of_the_loop(jobs, work):
    done = jobs.submit(work, ["a"], 1)
    await asyncio.sleep(0)
    assert done.result() == ["A"]


@in_a_loop
async def test_what_queued_during_a_run_is_the_next_batch(jobs, work):
    waiting = [jobs.submit(work, ["slow"], INLINE_COST + 1)]
    for items in (["a", "b"], ["c"]):
        await asyncio.sleep(0)
        waiting.append(jobs.submit(work, items, 1))
    work.release.set()
    assert await asyncio.gather(*waiting) == [["SLOW"], ["A", "B"], ["C"]]
    assert work.batches == [["slow"], ["a", "b", "c"]]


@pytest.mark.parametrize("cores", [1, 3])
def test_a_lane_runs_a_batch_on_each_core(cores):
    together, running = threading.Barrier(cores, timeout=30), []

    def meet(items):
        running.append(items)
        assert len(running) <= cores
        together.wait()
        running.remove(items)
        return items

    async def run():
        jobs = Scheduler(cores=cores)
        return await asyncio.gather(*(jobs.submit(meet, [at], BATCH_COST) for at in range(6)))

    assert asyncio.run(run()) == [[at] for at in range(6)]


@in_a_loop
async def test_shorter_jobs_pass_a_long_one(jobs, work):
    long = jobs.submit(work, ["slow"], 1000 * BATCH_COST)
    for cost in (1, BATCH_COST, 2 * BATCH_COST, 100 * BATCH_COST):
        assert await jobs.submit(work, ["a"], cost) == ["A"]
    assert not long.done()
    work.release.set()
    assert await long == ["SLOW"]


@in_a_loop
async def test_a_job_that_raises_fails_alone(jobs, work):
    waiting = [jobs.submit(work, [item], 1) for item in ("a", None, "b")]
    first, failed, last = await asyncio.gather(*waiting, return_exceptions=True)
    assert (first, type(failed), last) == (["A"], AttributeError, ["B"])


@in_a_loop
async def test_a_job_whose_client_left_is_dropped_before_it_runs(jobs, work):
    async def gone():
        return True

    slow = jobs.submit(work, ["slow"], BATCH_COST)
    left = jobs.submit(work, ["a"], 1, gone)
    await asyncio.sleep(0.05)
    work.release.set()
    await slow
    with pytest.raises(Abandoned):
        await left
    assert "a" not in [item for batch in work.batches for item in batch]


@in_a_loop
async def test_a_full_queue_refuses_and_then_recovers(jobs, work):
    waiting = [jobs.submit(work, ["a"], 1) for _ in range(scheduler.MOST_WAITING)]
    with pytest.raises(Overloaded):
        jobs.submit(work, ["a"], 1)
    await asyncio.gather(*waiting)
    assert await jobs.submit(work, ["b"], 1) == ["B"]


def test_work_that_would_wait_too_long_is_refused_at_the_measured_pace():
    def nap(items):
        time.sleep(0.2)
        return items

    async def check():
        jobs = Scheduler(longest_wait=0.3)
        await asyncio.gather(*(jobs.submit(nap, ["a"], BATCH_COST) for _ in range(4)))
        with pytest.raises(Overloaded, match="--max-queue-seconds"):
            [jobs.submit(nap, ["a"], BATCH_COST) for _ in range(4)]

    asyncio.run(check())


def test_a_job_that_would_wait_too_long_for_the_one_that_is_running_is_refused():
    async def scenario(jobs, work):
        hour = int(3600 / scheduler._FIRST_PACE)
        running = jobs.submit(work, ["slow"], hour)
        while not work.batches:
            await asyncio.sleep(0.01)
        with pytest.raises(Overloaded, match="--max-queue-seconds"):
            jobs.submit(work, ["next"], hour)
        work.release.set()
        assert await running == ["SLOW"]

    asyncio.run(scenario(Scheduler(longest_wait=10), Work()))
