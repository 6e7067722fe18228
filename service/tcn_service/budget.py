"""Bounds the bytes that all requests hold at once: bodies, messages and replies.

No request counts for more than half of the limit, so one can never shut out another. Small, medium
and large requests can each always use a quarter of it, however much the other sizes hold.
"""

from math import inf
from time import monotonic

from tcn_service.problems import Overloaded

SMALL = 2**16  # bytes
_MEDIUM_SHARE = 32  # a medium request takes at most this fraction of the limit
_SHORTAGE_SECONDS = 2  # after a refusal; connections are looked over once a second


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit, self.half = limit, limit // 2
        self.medium = max(SMALL, limit // _MEDIUM_SHARE)
        self.by_size = [0, 0, 0]  # the bytes that small, medium and large claims hold
        self.refused_at = -inf

    @property
    def held(self) -> int:
        return sum(self.by_size)

    def is_short(self, now: float) -> bool:
        """Say whether a request has just been refused for want of room."""
        return now - self.refused_at < _SHORTAGE_SECONDS


class Claim:
    """One request's part of the budget, which grows to the most bytes that it says it holds."""

    __slots__ = ("_budget", "_counted", "_kind", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = self._counted = self._kind = 0

    def grow(self, size: int) -> None:
        """Hold at least this many bytes, or raise if there is no room."""
        if size > self.size:
            earlier, budget = self.size, self._budget
            self.hold(size)
            if budget.by_size[self._kind] > budget.limit // 4 and budget.held > budget.limit:
                others = budget.held - self._counted
                self.hold(earlier)
                budget.refused_at = monotonic()
                raise Overloaded(
                    f"no room for {size:,} bytes while other requests hold {others:,}; try again "
                    "shortly, or raise --max-pending-bytes"
                )

    def require_room(self, size: int) -> None:
        """Raise if the claim couldn't grow to this size now."""
        earlier = self.size
        self.grow(size)
        self.hold(earlier)

    def hold(self, size: int) -> None:
        """Take this size with room or without, for bytes that can no longer be refused."""
        budget = self._budget
        budget.by_size[self._kind] -= self._counted
        self._kind = 0 if size <= SMALL else 1 if size <= budget.medium else 2
        self.size, self._counted = size, size if size < budget.half else budget.half
        budget.by_size[self._kind] += self._counted

    def release(self) -> None:
        self._budget.by_size[self._kind] -= self._counted
        self.size = self._counted = 0
