"""Refuses work unread while its queue is known to be full.

A job's cost is known only once its body is parsed. Under overload, parsing bodies only to refuse
them would take all of the event loop, and even health checks would wait.
"""

from time import monotonic

from tcn_service.problems import QueueFull

_WORTH_SHEDDING = 4096  # bytes; a smaller body costs little more to parse than to refuse
_MEMORY = 0.1  # seconds


class Shedder:
    """Takes bodies for one model to be alike if their sizes are within a factor of two."""

    def __init__(self) -> None:
        self._refusals: dict[tuple[str, int], tuple[float, str]] = {}

    def note(self, name: str, size: int, refusal: QueueFull) -> None:
        self._refusals[name, size.bit_length()] = monotonic() + _MEMORY, str(refusal)

    def check(self, name: str, size: int) -> None:
        if size > _WORTH_SHEDDING:
            until, detail = self._refusals.get((name, size.bit_length()), (0, ""))
            if monotonic() < until:
                raise QueueFull(detail)
