"""Bounds the bytes that all requests hold at once: bodies, frames and replies."""

from dataclasses import dataclass

from tcn_service.problems import Overloaded

SMALL = 2**16  # bytes
_SHARE_FOR_SMALL = 4  # they have a quarter as much again, so large requests never crowd them out


@dataclass(slots=True)
class _Pool:
    limit: int
    held: int = 0


class Budget:
    def __init__(self, limit: int) -> None:
        self.large, self.small = _Pool(limit), _Pool(limit // _SHARE_FOR_SMALL)

    @property
    def held(self) -> int:
        return self.large.held + self.small.held


class Claim:
    """One request's part of the budget: the most bytes that it has said it holds."""

    __slots__ = ("_budget", "_pool", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget, self._pool, self.size = budget, budget.small, 0

    def require_room(self, size: int) -> None:
        """A request that is alone always has room, so any that is within the limits can be run."""
        pool = self._budget.large if size > SMALL else self._budget.small
        others = pool.held - self.size if pool is self._pool else pool.held
        if others and others + size > pool.limit:
            raise Overloaded(
                f"no room for {size:,} bytes while other requests hold {others:,}; try again "
                "shortly, or raise --max-pending-bytes"
            )

    def grow(self, size: int) -> None:
        if size > self.size:
            self.require_room(size)
            self.hold(size)

    def hold(self, size: int) -> None:
        """With room or without, for bytes that can no longer be refused."""
        self._pool.held -= self.size
        self._pool = self._budget.large if size > SMALL else self._budget.small
        self._pool.held += size
        self.size = size

    def release(self) -> None:
        self._pool.held -= self.size
        self.size = 0
