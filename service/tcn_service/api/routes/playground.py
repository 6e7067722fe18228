"""Serves the playground's files. The page itself calls only the public API."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tcn_service.api.admission.access import PLAYGROUND_FILES
from tcn_service.demo import TEST_FILE

_FOLDER = Path(__file__).parents[2] / "playground"
_POLICY = [
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # so that no string can become markup
]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # or an upgrade could mix old modules with new
}


class _Files(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


def _file(path: Path, media_type: str) -> Callable[[object], Response]:
    return lambda _: FileResponse(path, headers=_HEADERS, media_type=media_type)


routes = [
    Route("/", _file(_FOLDER / "index.html", "text/html")),
    Route(f"{PLAYGROUND_FILES}/{TEST_FILE.name}", _file(TEST_FILE, "application/gzip")),
    Mount(PLAYGROUND_FILES, _Files(directory=_FOLDER)),
]
