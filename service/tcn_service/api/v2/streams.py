"""Triton's sequence parameters, as appends to our streams."""

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Floats, Steps
from tcn_model.streams.options import StreamOptions
from tcn_service.api.routing import encode
from tcn_service.api.v2.outputs import write_warnings
from tcn_service.api.v2.schemas import RequestParameters
from tcn_service.limits import MOST_TRACE_POINTS, require_at_most
from tcn_service.problems import NotFound, Problem
from tcn_service.replies import Reply
from tcn_service.streams.fleet import Fleet
from tcn_service.streams.opening import Opening
from tcn_service.streams.queue import Call, Chunk


async def append(
    fleet: Fleet,
    stream: str,
    model: Model,
    sequences: list[Steps],
    parameters: RequestParameters,
) -> tuple[Floats, Reply]:
    """The answer, which from a per-step model is [steps, classes], and the stream's position."""
    if len(sequences) != 1:
        raise Problem(f"sequences: expected a batch of 1 with a sequence_id, got {len(sequences)}")
    [steps] = sequences
    per_step = model.spec.readout == "per_step"
    if per_step:
        require_at_most(MOST_TRACE_POINTS, len(steps), "steps in a chunk for this model")
    call = Call(fleet.name, place="sequences[0]", reader=model.table.reader, is_insistent=True)
    chunk = Chunk(stream, steps, parameters.offset, 1 if per_step else None)
    opening = Opening(StreamOptions(window=parameters.window)), model
    try:
        reply = await fleet.append_between(
            opening if parameters.sequence_start else None, call, chunk, parameters.sequence_end
        )
    except NotFound:
        raise NotFound(
            f"sequence {stream!r} is not open: it has expired, has ended or never began; "
            "begin it with sequence_start"
        ) from None
    by_class = (reply["trace"] if per_step else reply)["probabilities"]
    values = np.array(list(by_class.values()), np.float32).T
    position = {"start": reply["start"], "offset": reply["offset"]}
    if "warnings" in reply:
        position["warnings"] = write_warnings({0: reply["warnings"]})
    for name in {"events", "open_events"} & reply.keys():  # a parameter can't be a list
        position[name] = encode(reply[name]).decode()
    return values, position
