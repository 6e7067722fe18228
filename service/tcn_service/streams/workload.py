"""Bounds the work of a round: what one chunk or request may ask for, and what runs together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tcn_model.streams.append import Append
from tcn_service.limits import (
    MOST_PROBABILITIES,
    MOST_RECOMPUTED_STEPS,
    MOST_STEPS,
    MOST_TRACE_POINTS,
)
from tcn_service.problems import Problem, TooLarge
from tcn_service.scheduler import BATCH_COST
from tcn_service.streams.queue import Call, Chunk

Job = list[list[Chunk]]  # lots that run one after another

_MOST_COST = 16 * BATCH_COST  # of one run for several chunks, which bounds its memory too
_PROBABILITY_COST = _MOST_COST // MOST_PROBABILITIES


def cost_of(append: Append) -> int:
    return append.cost + append.answer_count * len(append.table.spec.classes) * _PROBABILITY_COST


def refuse_past_limits(append: Append, chunks: list[Chunk]) -> None:
    """Refuse chunks that ask for too many answers, or whose request asks for too many steps."""
    spec, work = append.table.spec, append.work
    is_pooled, most = spec.readout == "pooled", MOST_PROBABILITIES // len(spec.classes)
    has_few_answers = append.answer_count <= min(most, MOST_TRACE_POINTS)
    if has_few_answers and not is_pooled and not np.count_nonzero(work["gaps"]):
        return
    columns = [work[name] for name in ("wanted", "end", "gaps", "breaks")]
    columns += [append.rows[name] for name in ("origin", "window", "last_length", "event_hop")]
    costly = []
    for at, (wanted, end, gaps, breaks, origin, window, length, event_hop) in enumerate(
        zip(*(column.tolist() for column in columns), strict=True)
    ):
        chunk, is_full = chunks[at], is_pooled and end - origin > window
        room = max(1, min(most, MOST_RECOMPUTED_STEPS // window)) if is_full else most
        traced = _multiples(chunk.every, end - length, end)
        watched = _multiples(event_hop, end - length - (0 if breaks else gaps), end)
        if wanted and (problem := _too_many_answers(traced, watched, room)):
            append.refuse(at)
            chunk.outcome = problem
        elif extra := gaps + is_full * wanted * window:
            chunk.call.extra_steps += extra - chunk.extra_steps  # it may have been tried before
            chunk.extra_steps = extra
            costly.append(at)
    for at in costly:
        if (call := chunks[at].call).count > 1 and call.extra_steps > MOST_STEPS:
            append.refuse(at)
            chunks[at].outcome = TooLarge(
                f"expected a request to run at most {MOST_STEPS:,} steps of full windows and gaps, "
                f"and this one needs {call.extra_steps:,} or more; send fewer chunks, or raise "
                "`every` or `hop`"
            )


def divide(append: Append, chunks: list[Chunk]) -> list[Job]:
    """Divide a round that is too much for one run into jobs that go side by side; or give none.

    Small calls share a job. A large one has its own, so that it keeps no small one waiting.
    """
    if cost_of(append) <= BATCH_COST:
        return []
    work, classes = append.work, len(append.table.spec.classes)
    each = (work["cost"] + work["wanted"] * classes * _PROBABILITY_COST) * (work["status"] == 0)
    costs = dict(zip(chunks, each.tolist(), strict=True))
    by_call: defaultdict[Call, list[Chunk]] = defaultdict(list)
    for chunk in chunks:
        if not chunk.outcome:
            by_call[chunk.call].append(chunk)
    totals = {call: sum(map(costs.__getitem__, own)) for call, own in by_call.items()}
    jobs = [
        list(_packed([chunk for call in calls for chunk in by_call[call]], costs, _MOST_COST))
        for calls in _packed(sorted(totals, key=totals.__getitem__), totals, BATCH_COST)
    ]
    return jobs if sum(map(len, jobs)) > 1 else []


def _multiples(of: int | None, after: int, up_to: int) -> int:
    return up_to // of - after // of if of else 0


def _too_many_answers(traced: int, watched: int, room: int) -> Problem | None:
    if traced > (most := min(room, MOST_TRACE_POINTS)):
        return Problem(
            f"every: expected at most {most} trace points from one chunk, got {traced}; "
            "raise `every`, or send shorter chunks"
        )
    if watched > room:
        return Problem(
            f"events: expected a chunk that needs at most {room} answers, got one that needs "
            f"{watched}; send shorter chunks"
        )
    return None


def _packed[Item](
    items: Iterable[Item], costs: Mapping[Item, int], most: int
) -> Iterator[list[Item]]:
    """Pack items in order, into lots that cost at most so much or have only one."""
    lot: list[Item] = []
    total = 0
    for item in items:
        if lot and total + costs[item] > most:
            yield lot
            lot, total = [], 0
        lot.append(item)
        total += costs[item]
    if lot:
        yield lot
