"""The states of streams in this process's memory."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice, takewhile

from tcn_service.streams.state import Commit, StreamKey, StreamState
from tcn_service.streams.store import SWEEP_SIZE


class Shelf:
    """Keeps states in the order of their last use, and adds up their sizes."""

    def __init__(self) -> None:
        self._states: OrderedDict[StreamKey, StreamState] = OrderedDict()
        self.get: Callable[[StreamKey], StreamState | None] = self._states.get
        self.bytes = 0

    def __len__(self) -> int:
        return len(self._states)

    def put(self, key: StreamKey, state: StreamState) -> None:
        self.pop(key)
        self._states[key] = state
        self.bytes += state.size

    def swap(self, key: StreamKey, state: StreamState) -> None:
        """In its old state's place in the order."""
        self.bytes += state.size - self._states[key].size
        self._states[key] = state

    def apply(self, commit: Commit, growth: int) -> None:
        if self._states.get(commit.key) is commit.state:
            self._states.move_to_end(commit.key)
            self.bytes += growth
        commit.apply()

    def pop(self, key: StreamKey) -> StreamState | None:
        if state := self._states.pop(key, None):
            self.bytes -= state.size
        return state

    def pop_oldest(self) -> None:
        self.pop(next(iter(self._states)))

    def sweep(self, now: float) -> list[StreamKey]:
        """Remove some that have expired, and say which."""
        oldest = islice(self._states.items(), SWEEP_SIZE)
        expired = [key for key, _ in takewhile(lambda entry: entry[1].expires_at <= now, oldest)]
        for key in expired:
            self.pop(key)
        return expired
