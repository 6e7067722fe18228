"""The routes that look after a fleet: listing streams, opening many, and moving them."""

import math
from functools import partial
from typing import Annotated, Any

from fastapi import Query, Request, Response

from tcn_service.api.routes.streams import STREAM, STREAMS, StreamName, read_opening
from tcn_service.api.routing import (
    DirectRoute,
    ModelName,
    body_size,
    fleet_of,
    json_response,
    make_room,
    make_router,
)
from tcn_service.api.wire.chunks import stream_named_in
from tcn_service.api.wire.json_body import validate
from tcn_service.api.wire.stream_schemas import (
    MoveAllReply,
    OpenManyReply,
    OpenManyRequest,
    StreamList,
    StreamOpening,
    StreamStatus,
)
from tcn_service.limits import MOST_LISTED_STREAMS
from tcn_service.problems import Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import by_size
from tcn_service.streams.fleet import Filter, each_or_refusal, refusal

direct = make_router("Fleet", DirectRoute)
ordinary = make_router("Fleet")

Seconds = Annotated[float | None, Query(ge=0, description="Since the stream's last step.")]


@ordinary.get(STREAMS, response_model=StreamList)
async def list_streams(
    request: Request,
    name: ModelName,
    label: Annotated[str | None, Query(description="The stream's latest label.")] = None,
    min_idle_seconds: Seconds = None,
    max_idle_seconds: Seconds = None,
    limit: Annotated[int, Query(ge=1, le=MOST_LISTED_STREAMS)] = 100,
    cursor: Annotated[str, Query(max_length=128, description="The last `next_cursor`.")] = "",
) -> Response:
    """Your open streams, a page at a time. `min_idle_seconds` finds the silent ones."""
    longest = math.inf if max_idle_seconds is None else max_idle_seconds
    wanted = Filter(label, min_idle_seconds or 0, longest)
    return json_response(await fleet_of(request, name).listing(wanted, limit, cursor))


@direct.put(STREAMS, response_model=OpenManyReply)
async def open_many(request: Request, name: ModelName, body: OpenManyRequest) -> Response:
    """Open or resume many streams. Each succeeds or fails on its own."""
    fleet, count = fleet_of(request, name), len(body.streams)
    make_room(request, 0, count * len((await fleet.model()).classes))

    async def open_one(index: int, sent: Any) -> Reply:
        one = validate(sent, StreamOpening, f"streams[{index}]")
        size = 0 if one.history is None else body_size(request)
        read = partial(by_size, size, read_opening, one)
        reply, created = await fleet.open(one.stream, one.version, read)
        return reply | {"created": created}

    outcomes = await each_or_refusal(map(open_one, range(count), body.streams, strict=True))
    results = [
        refusal(stream_named_in(sent), outcome) if isinstance(outcome, Problem) else outcome
        for sent, outcome in zip(body.streams, outcomes, strict=True)
    ]
    return json_response({"results": results})


@ordinary.post(f"{STREAM}/move", response_model=StreamStatus)
async def move_stream(request: Request, name: ModelName, stream: StreamName) -> Response:
    """Move a stream to the model's current version. It keeps its offset, options and events."""
    fleet = fleet_of(request, name)
    await fleet.move(stream, await fleet.model())
    return json_response(await fleet.describe(stream))


@ordinary.post("/v1/models/{name}/move", response_model=MoveAllReply)
async def move_all_streams(request: Request, name: ModelName) -> Response:
    """Move all your streams of this model to its current version. It is safe to repeat."""
    return json_response(await fleet_of(request, name).move_all())
