"""The protocol's one route for batches and streams."""

from fastapi import Request, Response

from tcn_model import Model
from tcn_model.arrays import Floats
from tcn_service.api.routes.predict import check_input, choose_and_count, classify
from tcn_service.api.routing import (
    ModelName,
    body_size,
    fleet_of,
    make_room,
    make_router,
    service_of,
)
from tcn_service.api.v2 import streams
from tcn_service.api.v2.inputs import read_batch
from tcn_service.api.v2.outputs import write_output, write_warnings
from tcn_service.api.v2.protocol import (
    MODEL,
    MODEL_VERSION,
    TAG,
    InferRoute,
    Version,
    find_model,
    frame,
)
from tcn_service.api.v2.schemas import InferReply, InferRequest
from tcn_service.problems import NotFound
from tcn_service.replies import Reply
from tcn_service.scheduler import by_size

router = make_router(TAG, InferRoute)


@router.post(f"{MODEL}/infer", response_model=InferReply)
async def infer(request: Request, name: ModelName, body: InferRequest) -> Response:
    """Classify whole sequences; or with `parameters.sequence_id`, append a chunk to a stream.

    The output is [batch, classes], or [batch, time, classes] from a model that labels each step.
    Tensors may follow the JSON as bytes, and either body may be compressed with gzip or deflate.
    """
    return await _infer(request, name, None, body)


@router.post(f"{MODEL_VERSION}/infer", response_model=InferReply)
async def infer_with_version(
    request: Request, name: ModelName, version: Version, body: InferRequest
) -> Response:
    """The same, if this version is the one being served."""
    return await _infer(request, name, version, body)


async def _infer(request: Request, name: str, version: str | None, body: InferRequest) -> Response:
    service, model = service_of(request), await _model_for(request, name, version, body)
    stream = body.parameters and body.parameters.sequence_id
    reader = model.table.reader if stream else model.reader
    sequences, time = await by_size(body_size(request), read_batch, model.spec, reader, body.inputs)
    rows = len(sequences) * (time if model.spec.readout == "per_step" else 1)
    size = make_room(request, sum(map(len, sequences)), rows * len(model.classes))

    reply: Reply = {"model_name": name, "model_version": model.version}
    if body.id is not None:
        reply["id"] = body.id
    if body.parameters and stream:
        values, position = await streams.append(
            fleet_of(request, name), stream, model, sequences, body.parameters
        )
        answers, reply["parameters"] = [values], position
    else:
        locate = "sequences[{}]".format
        answers = await classify(
            service.scheduler, model, sequences, locate, request.is_disconnected
        )
        if warned := await check_input(name, model, sequences):
            reply["parameters"] = {"warnings": write_warnings(warned)}
        choose_and_count(name, model, answers)
    return await by_size(size, _respond, request, model, body, reply, answers, time)


async def _model_for(request: Request, name: str, version: str | None, body: InferRequest) -> Model:
    """A sequence that is under way keeps the version that it began on."""
    stated = body.parameters
    if stated and stated.sequence_id and not stated.sequence_start:
        model = await fleet_of(request, name).model_of(stated.sequence_id)
        if version not in (None, model.version):
            raise NotFound(
                f"sequence {stated.sequence_id!r} has no version {version!r:.80}; leave the "
                f"version out, or ask for {model.version!r}"
            )
        return model
    return find_model(request, name, version)


def _respond(
    request: Request,
    model: Model,
    body: InferRequest,
    reply: Reply,
    answers: list[Floats],
    time: int,
) -> Response:
    output, binary = write_output(model, body, answers, time)
    return frame(request, reply | {"outputs": [output]}, binary)
