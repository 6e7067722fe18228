"""What a client asks to append."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Steps
from tcn_model.streams.events import MOST_EVENTS
from tcn_service.problems import Problem

HoleChoice = Literal["auto", "gaps", "restart"]
UNREAD: Steps = np.empty(0, np.float32)  # a chunk's steps, until its model has read `sent`


@dataclass(slots=True)
class Chunk:
    stream: str
    model: Model  # the stream's own version, which read the steps
    steps: Steps
    offset: int | None = None
    every: int | None = None
    hole: HoleChoice | None = None
    sent: Any = None  # the steps as they came; the stream may be on another version by its turn
    epoch: str | None = None  # a socket holds to the stream that it attached to
    place: str = "steps"
    most_events: int = MOST_EVENTS
    heeds_hop: bool = True  # some protocols have no reply without an answer

    def digest(self, offset: int) -> bytes:
        content = b"%d %d %d " % (offset, self.every or 0, self.heeds_hop) + self.steps.tobytes()
        return hashlib.sha256(content).digest()

    def traced(self, end: int) -> range:
        """The offsets of its trace, if it takes its stream to `end`."""
        start, every = end - len(self.steps), self.every
        return range(start - start % every + every, end + 1, every) if every else range(0)


@dataclass(slots=True)
class Unreadable:
    """A chunk that was refused before it reached its stream."""

    stream: str | None
    problem: Problem
