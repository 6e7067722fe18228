"""The one queue for streams, which keeps each stream's requests in their order of arrival.

A round is whatever became ready while the event loop was busy, from any requests and sockets. It
has at most one chunk of each stream, and the stream's next one is ready once that is done.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from tcn_model.inputs import InputReader
from tcn_model.streams.append import HoleChoice
from tcn_model.streams.events import MOST_EVENTS
from tcn_service.limits import MOST_WAITING_TURNS
from tcn_service.problems import Conflict, Overloaded
from tcn_service.streams.state import Stream


@dataclass(slots=True, eq=False)
class Call:
    """One request or message that appends, with what holds for all its chunks."""

    name: str  # of the model
    size: int = 0  # in bytes
    place: str = "steps"  # what the client calls a chunk's steps; `{}` stands for its index
    channels: tuple[str, ...] | None = None  # of steps that are bytes, if not the model's own
    reader: InputReader | None = None  # that has read its steps already
    epoch: str | None = None  # a socket holds to the stream that it attached to
    assumes_offset: bool = False  # a socket's, which the client has not stated
    is_insistent: bool = False  # some protocols have no reply without an answer
    count: int = 1  # of its chunks
    most_events: int = MOST_EVENTS  # for each
    extra_steps: int = 0  # that it has had run beside its own: gaps, and full windows again
    left: int = field(init=False)
    done: asyncio.Future[None] = field(init=False)


@dataclass(slots=True, eq=False)
class Chunk:
    """What a client asks to append to one stream, and in the end what came of it."""

    stream: str
    steps: Any  # as they were sent, since only the stream's own version can read them
    offset: int | None = None
    every: int | None = None
    hole: HoleChoice | None = None
    index: int = 0  # in its request
    outcome: Any = None  # `Answers`, the reply to a repeat, or an exception
    follows_refusal: bool = False  # of an earlier chunk in its request, for the same stream
    extra_steps: int = 0  # its part of its call's
    at: int = field(init=False)  # among its `Answers`
    target: Stream = field(init=False)  # while it has the turn
    key: str = field(init=False)
    call: Call = field(init=False)

    @property
    def states_offset(self) -> bool:
        """Whether the client vouches for where the stream stands."""
        return self.offset is not None and not self.call.assumes_offset

    @property
    def place(self) -> str:
        return self.call.place.format(self.index)


Done = Callable[[Sequence[Chunk]], None]
TakeRound = Callable[[list[Chunk], Done], Coroutine[Any, Any, None]]
_Waiter = deque[Chunk] | asyncio.Future[None]  # one request's chunks, or one that wants the turn


class Queue:
    """Nothing waits for more than one stream, so nothing can deadlock."""

    def __init__(self, take_round: TakeRound, busy: set[str]) -> None:
        self._take_round = take_round
        self._busy = busy
        self._behind: defaultdict[str, deque[_Waiter]] = defaultdict(deque)
        self._ready: list[Chunk] = []
        self._rounds: set[asyncio.Task[None]] = set()

    def submit(self, call: Call, chunks: Sequence[Chunk]) -> asyncio.Future[None]:
        """The future is done once every chunk has its outcome."""
        keys = {chunk.key for chunk in chunks}
        call.left, call.done = len(chunks), asyncio.get_running_loop().create_future()
        if len(keys) < len(chunks) or not self._busy.isdisjoint(keys):
            chunks = self._line_up(chunks)
        self._busy |= keys
        self._make_ready(chunks)
        if not call.left:
            call.done.set_result(None)
        return call.done

    @asynccontextmanager
    async def turn(self, key: str) -> AsyncIterator[None]:
        """Keep everything else off a stream, to open, read, move or close it."""
        if key in self._busy:
            self._require_room(key)
            self._behind[key].append(mine := asyncio.get_running_loop().create_future())
            try:
                await mine
            except asyncio.CancelledError:
                if not mine.cancelled():
                    self._pass_on(key)
                raise
        self._busy.add(key)
        try:
            yield
        finally:
            self._pass_on(key)

    def _line_up(self, chunks: Sequence[Chunk]) -> list[Chunk]:
        """Put chunks behind those of their streams, and give those that have none before them."""
        by_key: defaultdict[str, deque[Chunk]] = defaultdict(deque)
        for chunk in chunks:
            by_key[chunk.key].append(chunk)
        for key in by_key:
            self._require_room(key)
        first = [own.popleft() for key, own in by_key.items() if key not in self._busy]
        for key, own in by_key.items():
            if own:
                self._behind[key].append(own)
        return first

    def _require_room(self, key: str) -> None:
        if len(self._behind.get(key, ())) >= MOST_WAITING_TURNS:
            raise Overloaded(
                f"{MOST_WAITING_TURNS} requests are waiting for one stream already; "
                "wait for their replies, or send larger chunks"
            )

    def _make_ready(self, chunks: Sequence[Chunk]) -> None:
        if chunks and not self._ready:
            self._rounds.add(task := asyncio.create_task(self._begin_round()))
            task.add_done_callback(self._rounds.discard)
        self._ready += chunks

    async def _begin_round(self) -> None:
        chunks, self._ready = self._ready, []
        await self._take_round(chunks, self._finish)

    def _finish(self, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            call = chunk.call
            call.left -= 1
            if not (call.left or call.done.cancelled()):
                call.done.set_result(None)
            if chunk.key in self._behind:
                self._pass_on(chunk.key, chunk)
            else:
                self._busy.discard(chunk.key)

    def _pass_on(self, key: str, last: Chunk | None = None) -> None:
        line = self._behind[key]
        while line and isinstance(line[0], asyncio.Future) and line[0].cancelled():
            line.popleft()
        if not line:
            self._busy.discard(key)
        elif isinstance(waiter := line[0], asyncio.Future):
            line.popleft()
            waiter.set_result(None)
        else:
            chunk = waiter.popleft()
            if last and last.call is chunk.call:
                _follow(last, chunk)
            self._make_ready([chunk])
            if not waiter:
                line.popleft()
        if not line:
            del self._behind[key]


def _follow(last: Chunk, chunk: Chunk) -> None:
    """Refuse a chunk that could slip into the place of one that was refused."""
    chunk.follows_refusal = last.follows_refusal or isinstance(last.outcome, Exception)
    if chunk.follows_refusal and (chunk.offset is None or chunk.hole):
        chunk.outcome = chunk.outcome or Conflict(
            f"{chunk.place}: an earlier chunk of this stream was refused, and this one would have "
            "taken its place"
        )
