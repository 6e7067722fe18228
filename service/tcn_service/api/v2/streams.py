"""Triton's sequence parameters, as appends to our streams."""

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Floats, Steps
from tcn_service.api.v2.outputs import write_warnings
from tcn_service.api.v2.schemas import RequestParameters
from tcn_service.limits import MOST_TRACE_POINTS, require_at_most
from tcn_service.problems import NotFound, Problem
from tcn_service.replies import Reply
from tcn_service.streams.chunks import Chunk
from tcn_service.streams.opening import Opening
from tcn_service.streams.service import Streams


async def append(
    streams: Streams,
    name: str,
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
    every = 1 if per_step else None
    chunk = Chunk(
        stream, model, steps, parameters.offset, every, place="sequences[0]", heeds_hop=False
    )
    opening = Opening(parameters.window) if parameters.sequence_start else None
    try:
        reply = await streams.append_between(name, opening, chunk, parameters.sequence_end)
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
    return values, position
