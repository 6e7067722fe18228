"""Serves the two pages, the playground and Swagger UI, which need no network but the public API."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tcn_service.api.admission.access import PLAYGROUND_FILES, STATIC_FILES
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
_DOCS_SCRIPT = """<script>
// Behind a path prefix, the routes are beside this page and not at the site's root.
ui.getConfigs().requestInterceptor = (request) => {
  const beside = new URL(".", location.href).href;
  if (!request.loadSpec) request.url = request.url.replace(`${location.origin}/`, () => beside);
  return request;
};

// Only a caller with a key is told of the models, so fetch their examples once one is entered.
let lastKey;
ui.getStore().subscribe(async () => {
  const key = ui.authSelectors.authorized().getIn(["apiKey", "value"]);
  if (key === lastKey) return;
  lastKey = key;
  const reply = await fetch("openapi.json", { headers: { Authorization: `Bearer ${key}` } });
  ui.specActions.updateSpec(await reply.text());
});
</script></body>"""


class _Files(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


def _file(path: Path, media_type: str) -> Callable[[object], Response]:
    return lambda _: FileResponse(path, headers=_HEADERS, media_type=media_type)


async def docs_page(request: Request) -> HTMLResponse:
    page = get_swagger_ui_html(
        openapi_url="openapi.json",
        title=request.app.title,
        swagger_js_url=f".{STATIC_FILES}/swagger-ui-bundle.js",
        swagger_css_url=f".{STATIC_FILES}/swagger-ui.css",
        swagger_favicon_url=f".{STATIC_FILES}/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},  # its badge would call swagger.io
    )
    return HTMLResponse(bytes(page.body).decode().replace("</body>", _DOCS_SCRIPT))


routes = [
    Route("/docs", docs_page),
    Route("/", _file(_FOLDER / "index.html", "text/html")),
    Route(f"{PLAYGROUND_FILES}/{TEST_FILE.name}", _file(TEST_FILE, "application/gzip")),
    Mount(PLAYGROUND_FILES, _Files(directory=_FOLDER)),
]
