"""Decides which streams have a cache, and in which slot."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from contextlib import suppress

NOT_CACHED = -1


class Slots:
    """Lends slots, and takes them back marked with the stream and offset that they now hold.

    A lent slot belongs to its borrower alone. Slots change hands in single operations on a list
    or a dictionary, which are atomic, so threads and finalizers need no lock.
    """

    def __init__(self, capacity: int) -> None:
        self._free = list(reversed(range(capacity)))
        self._held: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()  # longest unused first
        self.find = self._held.get

    def __len__(self) -> int:
        return len(self._held)

    def borrow(self, keys: Iterable[Hashable]) -> list[tuple[int, int]]:
        """For each stream, a slot and the offset up to which it holds that stream."""
        take = self._held.pop
        found = [take(key, None) for key in keys]  # first, so that none of these is evicted
        return [held or (self._spare(), NOT_CACHED) for held in found]

    def borrow_one(self, key: Hashable) -> tuple[int, int]:
        return self._held.pop(key, None) or (self._spare(), NOT_CACHED)

    def borrow_cached(self, key: Hashable) -> tuple[int, int] | None:
        return self._held.pop(key, None)

    def keep_one(self, key: Hashable, slot: int, offset: int) -> tuple[int, int]:
        """`find` gives the very pair that this returns, until the slot is next lent or lost."""
        held = self._held[key] = slot, offset
        return held

    def keep(self, keys: Iterable[Hashable], slots: Iterable[int], offsets: Iterable[int]) -> None:
        self._held.update(zip(keys, zip(slots, offsets, strict=True), strict=True))

    def release(self, slots: Iterable[int]) -> None:
        self._free.extend(slots)

    def cached_up_to(self, key: Hashable) -> int:
        held = self._held.get(key)
        return held[1] if held else NOT_CACHED

    def forget(self, key: Hashable) -> None:
        held = self._held.pop(key, None)
        if held is not None:
            self._free.append(held[0])

    def _spare(self) -> int:
        while True:  # another thread may be moving the only spare slot between the two
            with suppress(IndexError):
                return self._free.pop()
            with suppress(KeyError):
                _, (slot, _) = self._held.popitem(last=False)
                return slot
