"""Puts the application together: FastAPI with every route, behind the gate."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from starlette.routing import Route
from starlette.types import ASGIApp

from tcn_service.api.admission.access import STATIC_FILES
from tcn_service.api.admission.gate import REQUEST_ID, Gate
from tcn_service.api.errors import handle_errors
from tcn_service.api.routes import fleet, pages, predict, reading, sockets, status, streams
from tcn_service.api.routes.openapi import description
from tcn_service.api.v2 import infer, metadata
from tcn_service.api.v2.protocol import JSON_LENGTH
from tcn_service.api.wire.uploads import Unpacker
from tcn_service.service import Service
from tcn_service.telemetry.metrics import Exposition

_DESCRIPTION = """
Classifies sequences, whole or as live streams. A sequence is a list of steps, and a step is a list
of channel values.

A stream's answer is the batch answer on its steps from `start` to `offset`, within 1e-4, however
they were chunked. Open one with PUT before you append to it.

Clients written for Triton or KServe use the Open Inference Protocol, under `/v2`.
"""


def create_app(service: Service, exposition: Exposition) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        async with service.running():
            unpacker = Unpacker(service.settings.max_body_bytes)
            yield {"service": service, "exposition": exposition, "unpacker": unpacker}

    app = FastAPIOffline(
        title="tcn-service",
        version=version("tcn-service"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        static_url=STATIC_FILES,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    # First, and not through `include_router`: routes are tried in order, and nesting costs time.
    direct = [
        predict.router,
        streams.direct,
        streams.many,
        infer.router,
        fleet.direct,
        reading.router,
    ]
    routers = [*direct, streams.ordinary, fleet.ordinary, status.router, metadata.router]
    api = [route for router in routers for route in router.routes]
    app.router.routes[:0] = [
        *api,
        *sockets.routes,
        *pages.routes,
        Route("/openapi.json", description),
    ]
    handle_errors(app)

    gate = Gate(app, api, service.settings, service.budget)
    if not service.settings.allow_origin:
        return gate
    return CORSMiddleware(
        gate,
        allow_origins=service.settings.allow_origin,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=[REQUEST_ID.decode(), "Retry-After", JSON_LENGTH],
    )
