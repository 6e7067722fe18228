"""Takes a request straight to a direct route, past FastAPI's middleware and router."""

from collections import defaultdict
from collections.abc import Iterable

from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from tcn_service.api.errors import EXPECTED, response_to
from tcn_service.api.routing import DirectRoute


class Shortcut:
    def __init__(self, app: ASGIApp, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._routes: defaultdict[str, list[DirectRoute]] = defaultdict(list)
        for route in routes:
            if isinstance(route, DirectRoute):
                for method in route.methods or ():
                    self._routes[method].append(route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        for route in self._routes.get(scope.get("method", ""), ()):
            if match := route.path_regex.match(path):
                scope["route"], scope["path_params"] = route, match.groupdict()
                break
        else:
            await self._app(scope, receive, send)
            return
        try:
            response = await route.answer(scope, receive)
        except EXPECTED as error:
            response = response_to(path, error)
        except Exception as error:
            await response_to(path, error)(scope, receive, send)
            raise
        await response(scope, receive, send)
