"""Work on many of a model's streams: listing, opening and moving them."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from tcn_model import InputError
from tcn_service.limits import MOST_REFUSALS
from tcn_service.problems import NotFound, Problem
from tcn_service.replies import Reply
from tcn_service.streams.service import Streams
from tcn_service.streams.state import StreamState
from tcn_service.streams.wording import expiry, standing

Result = TypeVar("Result")

_AT_ONCE = 100  # streams; appends get their turn between one lot and the next


@dataclass(frozen=True)
class Filter:
    label: str | None = None
    min_idle_seconds: float = 0
    max_idle_seconds: float = math.inf


async def list_streams(
    streams: Streams, name: str, wanted: Filter, limit: int, after: str
) -> Reply:
    """A page is full unless it is the last."""
    found: list[Reply] = []
    async for stream, state, idle in _walk(streams, name, after):
        if not wanted.min_idle_seconds <= idle <= wanted.max_idle_seconds:
            continue
        model = await streams.model(name, state.version)
        entry = standing(stream, model, state, state.last.answer or state.last.earlier_answer)
        if wanted.label not in (None, entry.get("label"), *(entry.get("labels") or ())):
            continue
        if len(found) == limit:
            return {"streams": found, "next_cursor": found[-1]["stream"]}
        del entry["probabilities"]
        found.append(entry | {"idle_seconds": round(idle, 3), "expires_at": expiry(state)})
    if not found:
        await streams.model(name, None)  # an unknown name is the more useful thing to say
    return {"streams": found, "next_cursor": None}


async def move_all(streams: Streams, name: str) -> Reply:
    current = await streams.model(name, None)
    behind = [
        stream
        async for stream, state, _ in _walk(streams, name, "")
        if state.version != current.version
    ]
    outcomes = await each_or_refusal(streams.move(name, stream, current) for stream in behind)
    refusals = [
        (stream, outcome)
        for stream, outcome in zip(behind, outcomes, strict=True)
        if isinstance(outcome, Problem) and not isinstance(outcome, NotFound)  # closed since
    ]
    return {
        "version": current.version,
        "moved": outcomes.count(True),
        "refused": len(refusals),
        "refusals": [refusal(*one) for one in refusals[:MOST_REFUSALS]],
    }


async def each_or_refusal(calls: Iterable[Awaitable[Result]]) -> list[Result | Problem]:
    """A lot at a time, whose calls share their runs of the model and their trips to the store."""

    async def attempt(call: Awaitable[Result]) -> Result | Problem:
        try:
            return await call
        except InputError as error:
            return Problem(str(error))
        except Problem as problem:
            problem.__traceback__ = problem.__context__ = None
            return problem

    outcomes: list[Result | Problem] = []
    attempts = map(attempt, calls)
    while lot := list(islice(attempts, _AT_ONCE)):
        outcomes += await asyncio.gather(*lot)
    return outcomes


def refusal(stream: str | None, problem: Problem) -> Reply:
    return {"stream": stream, **problem.document()}


async def _walk(
    streams: Streams, name: str, after: str | None
) -> AsyncIterator[tuple[str, StreamState, float]]:
    """Each stream in the order of the ids, with the seconds since its last step."""
    while after is not None:
        page = await streams.page(name, after, _AT_ONCE)
        for stream, state in page.streams:
            yield stream, state, max(0, page.renewed - state.expires_at)
        after = page.next
        await asyncio.sleep(0)
