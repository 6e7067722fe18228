"""Decides which streams have a cache, and in which slot."""

from collections import OrderedDict
from collections.abc import Hashable


class Slots:
    """Lends slots, and takes them back marked with the stream and offset that they now hold.

    A lent slot belongs to its borrower alone. Each change here is one atomic operation on a list
    or a dictionary, so threads, and finalizers that interrupt them, need no lock.
    """

    def __init__(self, capacity: int) -> None:
        self._free = list(reversed(range(capacity)))
        self._held: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()  # longest unused first

    def borrow(self, key: Hashable, offset: int) -> tuple[int, bool]:
        """A slot for the stream, and whether it already holds that stream up to `offset`."""
        held = self._held.pop(key, None)
        if held is not None:
            return held[0], held[1] == offset
        try:
            return self._free.pop(), False
        except IndexError:
            _, (slot, _) = self._held.popitem(last=False)
            return slot, False

    def holds(self, key: Hashable, offset: int) -> bool:
        held = self._held.get(key)
        return held is not None and held[1] == offset

    def keep(self, key: Hashable, offset: int, slot: int) -> None:
        self._held[key] = slot, offset

    def release(self, slot: int) -> None:
        self._free.append(slot)

    def forget(self, key: Hashable) -> None:
        held = self._held.pop(key, None)
        if held is not None:
            self._free.append(held[0])
