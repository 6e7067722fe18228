"""What is stored for a stream, and what a store must do.

A stream is its options, its offset, its last raw steps and its last append. Activations are not
stored: whichever process has the stream next rebuilds them from those steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tcn_model.arrays import Steps
from tcn_model.runtime.history import History
from tcn_service.replies import Reply

StreamKey = tuple[str, str]  # the model's name, and the client's id for the stream


@dataclass(slots=True)
class StreamState:
    epoch: str  # drawn at each open, since an id can be closed and opened again
    version: str
    hop: int
    offset: int
    history: History
    last_digest: bytes = b""
    last_reply: Reply | None = None
    expires_at: float = 0  # seconds since 1970; the store sets it


class Commit(NamedTuple):
    """Steps to append, if the stream is still at this epoch and offset."""

    key: StreamKey
    epoch: str
    offset: int
    steps: Steps
    digest: bytes
    reply: Reply


class StreamStore(Protocol):
    """A store owns expiry: an expired stream is the same as one that never was."""

    async def create(self, key: StreamKey, state: StreamState) -> StreamState:
        """Store `state` unless the key is live, and return the state that is live now."""

    async def read(self, keys: Sequence[StreamKey]) -> list[StreamState | None]: ...

    async def append(self, commits: Sequence[Commit]) -> list[bool]:
        """Apply each commit whole, renewing its stream's expiry, or not at all; say which."""

    async def delete(self, key: StreamKey) -> StreamState | None: ...

    async def sweep(self) -> list[tuple[StreamKey, StreamState]]:
        """Remove some expired streams, few enough not to stall, and return them."""
