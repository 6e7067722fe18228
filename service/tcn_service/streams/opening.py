"""Opening and resuming a stream."""

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Steps
from tcn_model.runtime.history import History
from tcn_service.problems import Conflict, Problem
from tcn_service.streams.state import StreamState


@dataclass(frozen=True)
class Opening:
    """What a client states about a stream. None is what it leaves to us."""

    window: int | None = None
    hop: int | None = None
    version: str | None = None
    offset: int | None = None
    history: Steps | None = None

    def new_state(self, model: Model, max_window: int) -> StreamState:
        window = model.choose_window(self.window)
        if window > max(max_window, model.spec.window):
            raise Problem(f"window: expected at most {max_window} steps, got {window}")
        offset = self.offset or 0
        history = model.reader.no_steps if self.history is None else self.history
        if len(history) != min(offset, window):
            raise Problem(
                f"history: expected the last {min(offset, window)} steps, for offset {offset} "
                f"and window {window}, got {len(history)}"
            )
        epoch, kept = secrets.token_hex(12), History(window, history)
        reserved = kept.most_bytes + len(model.classes) * np.dtype(np.float32).itemsize
        return StreamState(epoch, model.version, self.hop or 1, offset, kept, reserved)

    def require_agreement(self, stream: str, live: StreamState) -> None:
        facts: list[tuple[str, Any, Any]] = [
            ("window", self.window, live.history.window),
            ("hop", self.hop, live.hop),
            ("version", self.version, live.version),
            ("offset", self.offset, live.offset),
        ]
        differences = [
            f"{name} {held}, not {stated}"
            for name, stated, held in facts
            if stated not in (None, held)
        ]
        if self.history is not None and not np.array_equal(
            self.history, live.history.steps(), equal_nan=True
        ):
            differences.append("another history")
        if differences:
            raise Conflict(
                f"stream {stream!r} is already open with {differences[0]}; close it first",
                expected_offset=live.offset,
            )
