"""What a store of streams must do, and the limits that it keeps."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tcn_model import Model
from tcn_model.streams.append import Append
from tcn_service.problems import Problem, TooManyStreams
from tcn_service.streams.queue import Chunk
from tcn_service.streams.state import Directory, Notes, Saved, Stream

SWEEP_SIZE = 500  # streams; few enough not to stall the others

LoadModel = Callable[[str], Awaitable[Model]]  # by version


@dataclass(frozen=True)
class StoreLimits:
    """Half of each limit is kept in equal shares for the API keys, and the rest is for any."""

    ttl: float  # seconds from a stream's last append to its expiry
    streams: int
    bytes: int  # the sum of the streams' sizes
    keys: int = 1

    def has_room(self, limit: int, held: Mapping[str, int], owner: str, growth: int) -> bool:
        """Say whether an owner may take more, given what each holds. The Lua script does too."""
        share = max(1, limit // (2 * self.keys))
        others = sum(min(amount, share) for other, amount in held.items() if other != owner)
        is_within_share = held.get(owner, 0) + growth <= share
        kept = 0 if is_within_share else max(0, (self.keys - 1) * share - others)
        return growth <= 0 or sum(held.values()) + growth + kept <= limit

    def too_many_streams(self) -> TooManyStreams:
        return TooManyStreams(
            f"the limit of {self.streams} open streams{self._less} is reached; "
            "close some, or raise --max-streams"
        )

    def too_many_bytes(self, wanted: int) -> TooManyStreams:
        return TooManyStreams(
            f"{wanted:,} more bytes would take the open streams past their limit of {self.bytes:,}"
            f"{self._less}; close some, shorten the window or trace, or raise --max-stream-bytes"
        )

    @property
    def _less(self) -> str:
        return " (less what is kept for other API keys)" if self.keys > 1 else ""


class Verdict(NamedTuple):
    expires_at: float
    refusals: Mapping[int, Problem | None]  # None for a stream that another writer has moved on


class Sweep(NamedTuple):
    expired: int  # streams that this sweep removed
    open: int  # streams that remain
    is_complete: bool


class Page(NamedTuple):
    streams: list[Saved]  # by key, and without their steps
    next: str | None  # the key to go on after, if there may be more
    renewed: float  # the expiry of a stream that takes a step now


class StreamStore(Protocol):
    """A store owns expiry: an expired stream is the same as one that never was.

    Callers have the turn of the streams that they name. A call that raises `Overloaded` may have
    taken effect, or may yet.
    """

    directory: Directory

    def now(self) -> float:
        """The time by which the streams in the directory count as expired."""

    async def refresh(
        self, keys: Sequence[str], name: str, load: LoadModel
    ) -> Mapping[str, Exception]:
        """Make the directory true of these streams. Give the reasons for any that it can't hold."""

    async def create(self, name: str, model: Model, new: Saved, replace: bool = False) -> bool:
        """Store a stream, unless its key is live and `replace` is false."""

    async def move(self, name: str, model: Model, old: Stream, new: Saved) -> bool:
        """Store `new` with the same expiry, if the stream is still `old`."""

    async def commit(
        self, append: Append, chunks: Sequence[Chunk], notes: Mapping[int, Notes]
    ) -> Verdict:
        """Store each chunk that the append has taken, whole or not at all, with any notes on it."""

    async def page(self, prefix: str, after: str, most: int) -> Page:
        """Look at the next few streams whose keys have this prefix."""

    async def delete(self, key: str) -> Saved | None: ...

    async def model_file(self, name: str, version: str) -> bytes | None:
        """A file is kept for as long as a stream that was opened on it could be live."""

    async def sweep(self) -> Sweep:
        """Remove some of what has expired."""

    async def aclose(self) -> None: ...
