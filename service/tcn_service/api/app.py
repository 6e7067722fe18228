"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from tcn_service.api import predict, sockets, status, streams
from tcn_service.api.errors import handle_errors
from tcn_service.api.openapi import complete
from tcn_service.api.v2 import infer, metadata
from tcn_service.service import Service

_DESCRIPTION = """
Classifies sequences, whole or as live streams. A sequence is a list of steps, and a step is a list
of channel values.

A stream's answer is the batch answer on its steps from `start` to `offset`, within 1e-4, however
they were chunked. Open one with PUT before you append to it.

Clients written for Triton or KServe use the Open Inference Protocol, under `/v2`.
"""


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Service]]:
        expiry = asyncio.create_task(service.streams.expire_forever())
        yield {"service": service}
        expiry.cancel()

    app = FastAPIOffline(
        title="tcn-service",
        version=version("tcn-service"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # its badge would call swagger.io
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    # First, and not through `include_router`: routes are tried in order, and nesting costs time.
    direct = [predict.router, streams.direct, infer.router]
    routers = [*direct, streams.ordinary, status.router, metadata.router]
    app.router.routes[:0] = [sockets.route, *(route for one in routers for route in one.routes)]
    app.add_route("/", lambda _: RedirectResponse("docs"), include_in_schema=False)
    handle_errors(app)

    describe = app.openapi
    app.openapi = cache(lambda: complete(describe(), service.registry))  # type: ignore[method-assign]
    return app
