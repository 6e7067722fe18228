"""Reads a body's sequences: for the batch route, and for whoever wants to see them as read."""

import numpy as np
from fastapi import Request, Response
from numpy.lib.format import MAGIC_PREFIX
from pydantic import BaseModel, Field

from tcn_model import Model
from tcn_service.api.routing import (
    DataFile,
    DataFileRoute,
    ModelName,
    body_size,
    context_of,
    json_response,
    make_router,
    service_of,
)
from tcn_service.api.wire.schemas import Sequences, Steps
from tcn_service.api.wire.uploads import Batch, Unpacker, is_packed, is_quick_to_read, read_file
from tcn_service.limits import MOST_SEQUENCES, MOST_VALUES_READ, require_at_most
from tcn_service.problems import Problem
from tcn_service.scheduler import by_size

_BYTES_A_VALUE = 16

router = make_router("Batches", DataFileRoute)


class ReadReply(BaseModel):
    sequences: list[Steps] = Field(description="With channels in the model's order.")
    ids: list[str] | None = Field(description="With a data file: each sequence's id there.")
    sample_rate: float | None = Field(description="Steps a second, if the file has times.")
    warnings: list[str] = Field(description="What may be wrong with the file.")


@router.post("/v1/models/{name}/read", response_model=ReadReply)
async def read_sequences(request: Request, name: ModelName, body: Sequences) -> Response:
    """The sequences that `predict` would find in this body, usually a data file. It runs nothing.

    A token that the model doesn't know comes back as the first of its vocabulary.
    """
    if request.query_params:
        raise Problem(f"expected no query, got {request.url.query:.80}")
    model = service_of(request).registry.get(name)
    batch = await read_batch(request, model, body)
    values = sum(steps.size for steps in batch.sequences)
    require_at_most(MOST_VALUES_READ, values, "values in the reply")
    size = values * _BYTES_A_VALUE
    context_of(request).grow(size)
    return await by_size(size, _respond, model, batch)


async def read_batch(
    request: Request, model: Model, body: Sequences | DataFile, is_for_events: bool = False
) -> Batch:
    if isinstance(body, DataFile):
        batch = await _read_file(request, model, body.content, is_for_events)
        context_of(request).grow(sum(steps.nbytes for steps in batch.sequences))
    else:
        batch = Batch(
            await by_size(body_size(request), model.reader.read_sequences, body.sequences)
        )
    require_at_most(MOST_SEQUENCES, len(batch.sequences), "sequences")
    return batch


async def _read_file(request: Request, model: Model, content: bytes, is_for_events: bool) -> Batch:
    if is_packed(content):
        unpacker: Unpacker = request.scope["state"]["unpacker"]
        return await unpacker.read(model.spec, content, is_for_events)
    most_bytes = service_of(request).settings.max_body_bytes
    is_judged_by_size = content.startswith(MAGIC_PREFIX) or is_quick_to_read(content)
    size = len(content) if is_judged_by_size else most_bytes
    return await by_size(size, read_file, model.spec, content, is_for_events, most_bytes)


def _respond(model: Model, batch: Batch) -> Response:
    # orjson writes only contiguous arrays, and one whose channels were reordered is not.
    sequences = [model.reader.to_wire(np.ascontiguousarray(steps)) for steps in batch.sequences]
    facts = {"ids": batch.ids, "sample_rate": batch.sample_rate, "warnings": batch.warnings}
    return json_response({"sequences": sequences, **facts})
