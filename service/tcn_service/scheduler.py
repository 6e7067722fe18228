"""Gathers waiting work into batches.

There is no timer: a batch is whatever queued during the last run, so a lone request never waits.
Each kind of work has a lane for each size of job, and each lane has its own thread, so that a job
never waits for a much longer one.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from tcn_service.problems import Overloaded

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Sequence[Item]], list[Result]]
IsAbandoned = Callable[[], Awaitable[bool]]

# Costs are in multiply-adds, of which one core does some 50 million a millisecond.
INLINE_COST = 6 * 10**7  # up to here, handing over to a thread costs more than it frees
BATCH_COST = 5 * 10**8  # the most in one batch of several jobs
_LANE_COSTS = [BATCH_COST, 16 * BATCH_COST, 256 * BATCH_COST]
MOST_WAITING = 10_000  # jobs in a lane
_PATIENCE = 0.02  # seconds in the queue after which a job's client may have gone


class Abandoned(Exception):
    """The client left while its job was waiting."""


@dataclass(slots=True)
class _Job:
    items: Sequence[Any]
    cost: int
    is_abandoned: IsAbandoned | None
    queued_at: float
    done: asyncio.Future[list[Any]]


class Scheduler:
    def __init__(self) -> None:
        self._lanes: dict[tuple[Work[Any, Any], int], _Lane] = {}

    def submit(
        self,
        work: Work[Item, Result],
        items: Sequence[Item],
        cost: int,
        is_abandoned: IsAbandoned | None = None,
    ) -> asyncio.Future[list[Result]]:
        """Run `items` through `work`, which gives a result for each, beside other jobs' items."""
        key = work, bisect_left(_LANE_COSTS, cost)
        if key not in self._lanes:
            self._lanes[key] = _Lane(work)
        done = asyncio.get_running_loop().create_future()
        self._lanes[key].add(_Job(items, cost, is_abandoned, monotonic(), done))
        return done


class _Lane:
    def __init__(self, work: Work[Any, Any]) -> None:
        self._work = work
        self._waiting: deque[_Job] = deque()
        self._thread = ThreadPoolExecutor(1)
        self._draining: asyncio.Task[None] | None = None

    def add(self, job: _Job) -> None:
        if len(self._waiting) >= MOST_WAITING:
            raise Overloaded(f"{MOST_WAITING} requests are waiting already; try again shortly")
        self._waiting.append(job)
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        try:
            while self._waiting:
                await self._run(await self._next_batch())
        finally:
            self._draining = None

    async def _next_batch(self) -> list[_Job]:
        batch: list[_Job] = []
        cost, doubtful_before = 0, monotonic() - _PATIENCE
        while self._waiting and (not batch or cost + self._waiting[0].cost <= BATCH_COST):
            job = self._waiting.popleft()
            if job.queued_at < doubtful_before and job.is_abandoned and await job.is_abandoned():
                _fail(job, Abandoned())
            else:
                batch.append(job)
                cost += job.cost
        return batch

    async def _run(self, batch: list[_Job]) -> None:
        items = [item for job in batch for item in job.items]
        try:
            if sum(job.cost for job in batch) <= INLINE_COST:
                results = iter(self._work(items))
            else:
                results = iter(await asyncio.wrap_future(self._thread.submit(self._work, items)))
        except Exception as error:
            if len(batch) == 1:
                _fail(batch[0], error)
                return
            for job in batch:  # one at a time, so that only the job at fault fails
                await self._run([job])
            return
        for job in batch:
            own = list(islice(results, len(job.items)))
            if not job.done.cancelled():
                job.done.set_result(own)


def _fail(job: _Job, error: Exception) -> None:
    if not job.done.cancelled():
        job.done.set_exception(error)
