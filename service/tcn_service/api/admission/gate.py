"""The one layer around every route: it admits, names, routes, counts and logs each request.

It runs thousands of times a second, so it is plain ASGI and makes few objects.
"""

import re
import secrets
from collections.abc import Awaitable, Iterable
from http import HTTPStatus
from itertools import count
from time import perf_counter

from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tcn_service.api.admission.access import HEALTH_PATHS, NOBODY, Access
from tcn_service.api.errors import CLIENT_CLOSED_REQUEST, EXPECTED, response_to
from tcn_service.api.routing import CONTEXT, Context, DirectRoute
from tcn_service.budget import Budget
from tcn_service.settings import Settings
from tcn_service.telemetry import logs, metrics

REQUEST_ID = b"x-request-id"
REFUSAL = "refusal"  # in a request's state: what is wrong with its connection, or closed its socket
_SAFE_ID = re.compile(rb"[\w.:-]{1,64}").fullmatch
_OTHER_ROUTES = {"http": "other", "websocket": "socket"}  # FastAPI names only its own
_SOCKET_ACCEPTED = HTTPStatus.SWITCHING_PROTOCOLS.value
_FIRST_REFUSAL = HTTPStatus.BAD_REQUEST.value


class Gate:
    """Answers with a direct route if one matches, past FastAPI's middleware, or else with `app`."""

    def __init__(
        self, app: ASGIApp, routes: Iterable[BaseRoute], settings: Settings, budget: Budget
    ) -> None:
        self._app = app
        self._direct: dict[str | None, list[DirectRoute]] = {}  # by method
        for route in routes:
            if isinstance(route, DirectRoute):
                for method in route.methods or ():
                    self._direct.setdefault(method, []).append(route)
        self._settings = settings
        self._budget = budget
        self._access = Access(settings)
        self._new_ids = map(f"{secrets.token_hex(6)}-%x".encode().__mod__, count())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        started, status, fault = perf_counter(), CLIENT_CLOSED_REQUEST, None
        headers = dict(scope["headers"])
        id_ = headers.get(REQUEST_ID)
        if id_ is None or not _SAFE_ID(id_):
            id_ = next(self._new_ids)
        context = scope[CONTEXT] = Context(headers, self._budget)

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if "headers" in message:  # it begins a reply, or accepts a socket
                status = message.get("status", _SOCKET_ACCEPTED)
                message["headers"] = [*message["headers"], (REQUEST_ID, id_)]
            return send(message)

        path, app = scope["path"], self._app
        try:
            try:
                context.owner = self._access.owner_of(scope, headers)
                if REFUSAL in scope["state"] and path not in HEALTH_PATHS:
                    raise scope["state"][REFUSAL]
                for route in self._direct.get(scope.get("method"), ()):
                    if match := route.path_regex.match(path):
                        scope["route"], scope["path_params"] = route, match.groupdict()
                        app = await route.answer(scope, receive)
                        break
            except Exception as error:
                fault = None if isinstance(error, EXPECTED) else error
                app = response_to(path, error)
            await app(scope, receive, send_with_id)
        except Exception as error:  # FastAPI has answered with a 500
            fault = error
        finally:
            context.release()
        return self._record(scope, id_, status, perf_counter() - started, fault)

    def _record(
        self, scope: Scope, id_: bytes, status: int, seconds: float, fault: Exception | None
    ) -> None:
        route = scope["route"].name if "route" in scope else _OTHER_ROUTES[scope["type"]]
        if status == _SOCKET_ACCEPTED and REFUSAL in scope["state"]:
            status = scope["state"][REFUSAL].status.value
        metrics.requests(route, status).inc()
        refused = status >= _FIRST_REFUSAL
        # Only a success shows that the name is a model's, and no client's invention.
        model = scope["path_params"].get("name", "") if "route" in scope and not refused else ""
        if not refused and scope["type"] == "http":
            metrics.latency(route, model).observe(seconds)
        if not (refused or fault or self._settings.access_log):
            return

        fields = {
            "request_id": id_.decode(),
            "method": scope.get("method", "GET"),
            "route": route,
            "status": status,
            "ms": round(seconds * 1e3, 2),
            "client": scope["client"] and scope["client"][0],
        }
        if model:
            fields["model"] = model
        if (owner := scope[CONTEXT].owner) != NOBODY:
            fields["key_id"] = owner
        if fault:
            logs.requests.error("failed", exc_info=fault, extra={"fields": fields})
        elif refused:
            logs.refusals.warning("refused", extra={"fields": fields})
        else:
            logs.requests.info("answered", extra={"fields": fields})
