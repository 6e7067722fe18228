"""Puts a stream on the tape while it is the only one, and sends one step at a time."""

from collections.abc import Hashable
from threading import Lock

from tcn_model.arrays import Floats
from tcn_model.engine.provider import Provider
from tcn_model.engine.stepper import Advance, Stepper
from tcn_model.engine.tape import Tape
from tcn_model.graph.model_file import ModelParts

STREAK = 16  # steps in a row that earn a stream the tape
_BLOCK = 8  # steps; a shorter one has more far layers, but must be loaded and saved more often


class Solo:
    """The stream's slot stays at the start of the block, and says so.

    If anything else takes the stream or its slot, the block is simply dropped, and the slot
    catches up from the stream's history as it would after any steps that it has missed.
    """

    def __init__(self, parts: ModelParts, provider: Provider) -> None:
        self._tape = Tape(parts, provider, _BLOCK)
        self._lock = Lock()
        self._key: Hashable = None
        self._next = self._streak = 0
        self._held: tuple[int, int] | None = None  # the slot and offset that the block began with

    def advance(self, advance: Advance, stepper: Stepper) -> Floats | None:
        """The answer to one step, unless it is for the stepper to give."""
        if not self._lock.acquire(False):
            return None
        try:
            key, offset, held = advance.key, advance.offset, self._held
            if key != self._key or offset != self._next:
                self._key, self._next, self._streak, self._held = key, offset + 1, 1, None
                return None
            if not held or offset - held[1] == _BLOCK or stepper.slots.find(key) is not held:
                held = self._begin_block(offset, stepper)
            answer = self._tape.step(offset - held[1], advance.steps) if held else None
            self._next = offset + 1
            return answer
        finally:
            self._lock.release()

    def skip(self, key: Hashable) -> None:
        """The stream went on without the tape, perhaps in place of a step that was refused."""
        if key == self._key:
            self._next = -1

    def _begin_block(self, offset: int, stepper: Stepper) -> tuple[int, int] | None:
        last, self._held = self._held, None
        self._streak += 1
        slots = stepper.slots
        if self._streak <= STREAK or not (held := slots.borrow_cached(self._key)):
            return None
        (slot, cached_up_to), rings = held, stepper.caches.host_rows()
        try:
            if held is last:
                self._tape.save(rings)
                cached_up_to = offset
            if cached_up_to == offset:
                self._tape.load(rings, slot, offset)
        except BaseException:
            slots.release([slot])
            raise
        held = slots.keep_one(self._key, slot, cached_up_to)
        self._held = held if cached_up_to == offset else None
        return self._held
