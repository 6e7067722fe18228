"""Decides which streams have a cache, and which plan takes a stream's new steps.

A slot is marked with the key of the stream that it holds, and a stream only remembers where it last
was. So a slot can be taken away, or all of them dropped, without telling any stream.
"""

import numpy as np

from tcn_model import framing
from tcn_model.arrays import Array, Records
from tcn_model.compiled import compiled

SCRATCH = 0  # a slot that holds no stream, and that runs take turns in
NO_SLOT = -1  # for a run through the batch plan
NOT_CACHED = -1
_SEARCHED = 32  # slots, for one stream at a time

_SLOT = np.dtype(
    [
        ("key", "i8"),
        ("cached", "i8"),  # the position up to which it holds that stream
        ("next_free", "i8"),
        ("used_at", "i8"),
        ("is_lent", "?"),
    ],
    align=True,
)
POOL = np.dtype(
    [
        ("limit", "i8"),  # the last slot that may be issued
        ("issued", "i8"),
        ("held", "i8"),
        ("first_free", "i8"),
        ("hand", "i8"),  # goes round the slots, in search of one that is no longer used
        ("clock", "i8"),  # counts the times that a slot was asked for
        ("field", "i8"),
        ("stride", "i8"),
        ("phase", "i8"),
        ("stream_cost", "i8"),  # multiply-adds for a step through a cache
        ("batch_cost", "i8"),  # and for one through the batch plan
        ("is_pooled", "?"),
        ("is_per_step", "?"),
    ],
    align=True,
)
window_start, last_frame_end = compiled(framing.window_start), compiled(framing.last_frame_end)


def new_slots(capacity: int) -> Array:
    return np.zeros(capacity, _SLOT)


@compiled
def cached_up_to(slots: Records, slot: int, key: int) -> int:
    return slots[slot].cached if 0 < slot < len(slots) and slots[slot].key == key else NOT_CACHED


@compiled
def lend(pools: Records, slots: Records, slot: int, key: int, asked_at: int) -> int:
    """Lend a stream its slot, a free one, or one unused since it last asked; or else NO_SLOT.

    A slot in steady use is never taken, so more streams than slots don't all lose theirs in turn.
    """
    pool = pools[0]
    pool.clock += 1
    if cached_up_to(slots, slot, key) == NOT_CACHED:
        if pool.first_free:
            slot, pool.first_free = pool.first_free, slots[pool.first_free].next_free
        elif pool.issued < pool.limit:
            slot = pool.issued = pool.issued + 1
        else:
            slot = _unused_since(pools, slots, asked_at)
            if slot == NO_SLOT:
                return NO_SLOT
        pool.held += slots[slot].key == 0
        slots[slot].key = key
    slots[slot].is_lent, slots[slot].used_at = True, pool.clock
    return slot


@compiled
def _unused_since(pools: Records, slots: Records, time: int) -> int:
    pool = pools[0]
    for _ in range(min(pool.issued, _SEARCHED)):
        slot: int = pool.hand % pool.issued + 1
        pool.hand = slot
        if slots[slot].used_at < time and not slots[slot].is_lent:
            return slot
    return NO_SLOT


@compiled
def keep(pools: Records, slots: Records, slot: int, end: int) -> None:
    """Take back a slot, which now holds its stream's whole frames before `end`."""
    slots[slot].cached = last_frame_end(end, pools[0].stride, pools[0].phase)
    slots[slot].is_lent = False


@compiled
def free(pools: Records, slots: Records, slot: int, key: int) -> None:
    pool = pools[0]
    if 0 < slot < len(slots) and slots[slot].key == key:
        slots[slot].key, slots[slot].is_lent = 0, False
        slots[slot].next_free, pool.first_free = pool.first_free, slot
        pool.held -= 1


@compiled
def weigh_plans(
    pools: Records,
    cached: int,
    start: int,
    end: int,
    window: int,
    lowest: int,
    highest: int,
    count: int,
) -> tuple[bool, int, int, int]:
    """Compare the plans for steps `start` to `end`, with `count` answers in `lowest` to `highest`.

    It gives whether a cache suits them, where a run through the cache must begin, that run's cost,
    and the cost of the batch plan on the raw steps.
    """
    pool = pools[0]
    if pool.is_pooled:
        needed, stepped, batched = 0, end - start, count * min(window, highest)
    else:
        needed = max(0, last_frame_end(lowest, pool.stride, pool.phase) - pool.field)
        reach = highest - lowest + pool.field
        stepped, batched = min(end - start, reach), reach if pool.is_per_step else count * window
    begin, batch_cost = cached if needed <= cached <= start else needed, batched * pool.batch_cost
    # Rebuilding a cache is left out of the choice, since later chunks gain from it.
    suits = stepped <= pool.stride or stepped * pool.stream_cost < batch_cost
    if pool.is_pooled and end > window:
        suits = False  # cached activations have seen steps that the window has since dropped
    if lowest <= pool.phase:
        suits = False  # only the batch plan answers before the first frame
    return suits, begin, (end - begin) * pool.stream_cost, batch_cost
