"""Swagger UI, from files that the server has, so that it needs no network."""

from fastapi import Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse

from tcn_service.api.admission.access import STATIC_FILES

_SCRIPT = """<script>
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


async def docs_page(request: Request) -> HTMLResponse:
    page = get_swagger_ui_html(
        openapi_url="openapi.json",
        title=request.app.title,
        swagger_js_url=f".{STATIC_FILES}/swagger-ui-bundle.js",
        swagger_css_url=f".{STATIC_FILES}/swagger-ui.css",
        swagger_favicon_url=f".{STATIC_FILES}/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},  # its badge would call swagger.io
    )
    return HTMLResponse(bytes(page.body).decode().replace("</body>", _SCRIPT))
