"""Takes a stream to another version of its model."""

from dataclasses import asdict, replace

from tcn_model import InputError, Model
from tcn_service.problems import Conflict
from tcn_service.streams.detectors import detector_for
from tcn_service.streams.opening import Opening
from tcn_service.streams.state import StreamState
from tcn_service.streams.wording import last_reply


def moved(stream: str, state: StreamState, old: Model, new: Model, max_window: int) -> StreamState:
    """It is resumed from its own history, and keeps its sockets, its events and its last reply."""
    try:
        fresh = _opening(state, old, new).new_state(new, max_window)
    except InputError as error:
        raise Conflict(f"stream {stream!r} can't move to version {new.version}: {error}") from None
    was, last = state.last, fresh.last
    if was.digest:
        last.digest, last.reply = was.digest, last_reply(stream, old, state)
        last.unreserved = was.unreserved
    if old.classes == new.classes:
        last.earlier_answer = was.answer or was.earlier_answer
    if last.recent and was.recent:
        last.recent = was.recent
    return replace(fresh, epoch=state.epoch, moves=state.moves + 1)


def _opening(state: StreamState, old: Model, new: Model) -> Opening:
    if old.spec.channels != new.spec.channels:
        raise InputError("that version takes other channels, or takes them in another order")
    was_chosen = state.history.window != old.spec.window and new.spec.readout == "pooled"
    window = state.history.window if was_chosen else new.spec.window
    steps = state.history.steps()[-window:]
    if len(steps):
        steps = new.reader.read(old.reader.to_wire(steps), "history")

    detector, under_way = detector_for(new, state.options), state.last.open_events
    raised = detector.rules if detector else {}
    for event in under_way:
        if event.confirmed and event.label not in raised:
            raise InputError(
                f"an event of {event.label!r} is under way, which that version could never end; "
                "try again once it has ended"
            )
    return Opening(
        window,
        start=state.offset - len(steps),
        offset=state.offset,
        history=steps,
        open_events=[event for event in under_way if event.label in raised],
        **asdict(state.options),
    )
