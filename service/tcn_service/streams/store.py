"""What a store of streams must do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tcn_service.problems import TooManyStreams
from tcn_service.streams.state import Commit, StreamKey, StreamState

SWEEP_SIZE = 500  # streams; few enough not to stall the others


@dataclass(frozen=True)
class StoreLimits:
    ttl: float  # seconds from a stream's last append to its expiry
    streams: int
    bytes: int  # the sum of the streams' sizes

    def too_many_streams(self) -> TooManyStreams:
        return TooManyStreams(
            f"the limit of {self.streams} open streams is reached; "
            "close some, or raise --max-streams"
        )

    def too_many_bytes(self, wanted: int) -> TooManyStreams:
        return TooManyStreams(
            f"{wanted:,} more bytes would take the open streams past their limit of "
            f"{self.bytes:,}; close some, shorten the window or trace, or raise --max-stream-bytes"
        )


class Sweep(NamedTuple):
    expired: int  # streams that this sweep removed
    open: int  # streams that remain
    is_complete: bool


class Page(NamedTuple):
    streams: list[tuple[str, StreamState]]  # by id; a state here may lack its steps
    next: str | None  # the id to go on after, if there may be more
    renewed: float  # the expiry of a stream that takes a step now


class StreamStore(Protocol):
    """A store owns expiry: an expired stream is the same as one that never was.

    A call that raises `Overloaded` may have taken effect, or may yet.
    """

    async def create(
        self, key: StreamKey, state: StreamState, model_file: bytes, replace: bool = False
    ) -> StreamState:
        """Store `state` unless the key is live, and return the state that is live now."""

    async def replace(
        self, key: StreamKey, old: StreamState, new: StreamState, model_file: bytes
    ) -> bool:
        """Store `new` if the stream is still `old`. Only new steps renew the expiry."""

    def recall(self, keys: Sequence[StreamKey]) -> list[StreamState | None]:
        """What this process last saw, at no cost. Another may have moved on since."""

    async def read(self, keys: Sequence[StreamKey]) -> list[StreamState | None]: ...

    async def append(self, commits: Sequence[Commit]) -> list[bool | TooManyStreams]:
        """Apply each commit whole, to the store and to its own state, and renew the expiry.

        False is for a stream that is no longer where the commit found it.
        """

    async def page(self, name: str, prefix: str, after: str, most: int) -> Page:
        """Look at the next few of one owner's streams, in the order of their ids."""

    async def delete(self, key: StreamKey) -> StreamState | None: ...

    async def model_file(self, name: str, version: str) -> bytes | None:
        """A file is kept for as long as a stream that was opened on it could be live."""

    async def sweep(self) -> Sweep:
        """Remove some of what has expired."""

    async def aclose(self) -> None: ...
