"""Gathers waiting work into batches.

There is no timer: a batch is whatever queued during the last run, so a lone request never waits.
Each kind of work has a lane for each size of job, and each lane has its own threads, so that a job
never waits for a much longer one. A lane times its runs, and refuses what would wait too long.
"""

import asyncio
import math
import os
import sys
from bisect import bisect_left
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from types import MethodType
from typing import Any

from tcn_service.problems import QueueFull
from tcn_service.telemetry.metrics import QUEUED_JOBS, batch_size, queue_time

type Work[Item, Result] = Callable[[Sequence[Item]], list[Result]]
IsAbandoned = Callable[[], Awaitable[bool]]

# Costs are in multiply-adds, of which one core does some 50 million a millisecond.
INLINE_COST = 6 * 10**7  # up to here, handing over to a thread costs more than it frees
BATCH_COST = 5 * 10**8  # the most in one batch of several jobs
_SHARED_BATCH_COST = 10**8  # with more cores, on which batches overlap each other and the loop
_LANE_COSTS = [BATCH_COST, 16 * BATCH_COST, 256 * BATCH_COST]
WORTH_A_THREAD = 2**18  # bytes to read or write
MOST_WAITING = 10_000  # jobs in a lane
_PATIENCE = 0.02  # seconds in the queue after which a job's client may have gone
_FIRST_PACE = 1 / 3e10  # seconds a multiply-add, until a lane has timed some
_PACE_MEMORY = 1  # seconds of running
_IDLE_SECONDS = 10  # after which a lane goes, and so lets go of a model that was replaced


class Abandoned(Exception):
    """The client left while its job was waiting."""


@dataclass(slots=True)
class _Job:
    items: Sequence[Any]
    size: int  # in sequences or chunks
    cost: int
    is_abandoned: IsAbandoned | None
    queued_at: float
    done: asyncio.Future[list[Any]]


class Scheduler:
    def __init__(self, longest_wait: float = math.inf, cores: int = 1) -> None:
        self._longest_wait = longest_wait
        self._cores = cores
        self._lanes: dict[tuple[Work[Any, Any], int], _Lane] = {}

    def submit[Item, Result](
        self,
        work: Work[Item, Result],
        items: Sequence[Item],
        cost: int,
        is_abandoned: IsAbandoned | None = None,
        size: int = 0,
    ) -> asyncio.Future[list[Result]]:
        """Run `items` through `work`, which gives a result for each, beside other jobs' items."""
        key = work, bisect_left(_LANE_COSTS, cost)
        if key not in self._lanes:
            pool = background_threads if cost > BATCH_COST else ThreadPoolExecutor
            self._lanes[key] = _Lane(work, pool(self._cores), self._longest_wait, self._cores)
            self._retire_once_idle(key)
        done = asyncio.get_running_loop().create_future()
        self._lanes[key].add(_Job(items, size or len(items), cost, is_abandoned, monotonic(), done))
        return done

    async def advance(self, model: object, run: Callable[[], None], chunks: int, cost: int) -> None:
        """Run an append to a model's streams, which has gathered its own batch."""
        if cost <= INLINE_COST:
            queue_time(advance.__name__).observe(0)
            batch_size(advance.__name__).observe(chunks)
            run()
        # Unlike partials, methods of one model are equal, so their jobs share a lane.
        elif error := (await self.submit(MethodType(advance, model), [run], cost, size=chunks))[0]:
            raise error

    def _retire_once_idle(self, key: tuple[Work[Any, Any], int]) -> None:
        if self._lanes[key].is_idle():
            del self._lanes[key]
        else:
            asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire_once_idle, key)


def advance(_: object, runs: Sequence[Callable[[], None]]) -> list[Exception | None]:
    """Run appends in turn. A failure is given and not raised, since none may be run twice."""
    errors: list[Exception | None] = [None] * len(runs)
    for at, run in enumerate(runs):
        try:
            run()
        except Exception as error:
            errors[at] = error
    return errors


class _Lane:
    def __init__(
        self, work: Work[Any, Any], threads: ThreadPoolExecutor, longest_wait: float, cores: int
    ) -> None:
        self._work = work
        self._name = work.__name__
        self._longest_wait = longest_wait
        self._cores = cores
        self._most_cost = BATCH_COST if cores == 1 else _SHARED_BATCH_COST
        self._waiting_cost = 0
        self._pace = _FIRST_PACE
        self._last_run = monotonic()
        self._waiting: deque[_Job] = deque()
        self._running: list[tuple[float, int]] = []  # each batch's start and cost
        self._threads = threads
        self._draining: set[asyncio.Task[None]] = set()
        self._is_starting = False  # a task that has yet to begin will take what is waiting

    def add(self, job: _Job) -> None:
        if len(self._waiting) >= MOST_WAITING:
            raise QueueFull(f"{MOST_WAITING} requests are waiting already; try again shortly")
        if (wait := self._wait()) > self._longest_wait:
            raise QueueFull(
                f"about {wait:.3g} seconds of work are waiting already; try again shortly, "
                "or raise --max-queue-seconds"
            )
        self._waiting.append(job)
        self._waiting_cost += job.cost
        QUEUED_JOBS.inc()
        self._drain_if_a_core_is_free()

    def is_idle(self) -> bool:
        return not self._draining and monotonic() - self._last_run >= _IDLE_SECONDS

    def _wait(self) -> float:
        """About how many seconds a new job would wait, for those before it and for a free core."""
        wait = self._waiting_cost * self._pace / self._cores
        if len(self._running) < self._cores:
            return wait
        ends = [started + cost * self._pace for started, cost in self._running]
        return wait + max(0, min(ends) - monotonic())

    def _drain_if_a_core_is_free(self) -> None:
        if not self._is_starting and len(self._draining) < self._cores:
            self._is_starting = True
            self._draining.add(asyncio.create_task(self._drain()))

    async def _drain(self) -> None:
        self._is_starting = False
        try:
            while self._waiting:
                batch = await self._next_batch()
                if self._waiting:
                    self._drain_if_a_core_is_free()
                if batch:
                    await self._run_timed(batch)
        finally:
            self._draining.discard(asyncio.current_task())

    async def _next_batch(self) -> list[_Job]:
        batch: list[_Job] = []
        cost, doubtful_before = 0, monotonic() - _PATIENCE
        while self._waiting and (not batch or cost + self._waiting[0].cost <= self._most_cost):
            job = self._waiting.popleft()
            self._waiting_cost -= job.cost
            QUEUED_JOBS.dec()
            if job.queued_at < doubtful_before and job.is_abandoned and await job.is_abandoned():
                _fail(job, Abandoned())
            else:
                batch.append(job)
                cost += job.cost
        return batch

    async def _run_timed(self, batch: list[_Job]) -> None:
        started, items, cost = monotonic(), 0, 1
        for job in batch:
            queue_time(self._name).observe(started - job.queued_at)
            items += job.size
            cost += job.cost
        batch_size(self._name).observe(items)
        self._running.append((started, cost))
        await self._run(batch)
        self._running.remove((started, cost))
        self._last_run = monotonic()
        if cost > INLINE_COST:  # a shorter run's time is mostly overhead
            seconds = self._last_run - started
            self._pace += (seconds / cost - self._pace) * min(1, seconds / _PACE_MEMORY + 0.05)

    async def _run(self, batch: list[_Job]) -> None:
        items = [item for job in batch for item in job.items]
        try:
            if sum(job.cost for job in batch) <= INLINE_COST:
                results = iter(self._work(items))
            else:
                results = iter(await asyncio.wrap_future(self._threads.submit(self._work, items)))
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


def background_threads(count: int) -> ThreadPoolExecutor:
    """Make threads for long work. They let the event loop go first, so that streams don't wait."""
    if sys.platform != "linux":  # where a priority is the whole process's
        return ThreadPoolExecutor(count)
    return ThreadPoolExecutor(count, initializer=os.nice, initargs=(10,))


_THREADS = background_threads(3)  # few, since each may unpack a body to many times its size


async def by_size[Result](size: int, work: Callable[..., Result], *arguments: Any) -> Result:
    """Do work on many bytes in a thread, so that the event loop keeps turning."""
    if size > WORTH_A_THREAD:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)
    return work(*arguments)
