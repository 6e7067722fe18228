import pytest
from playwright.sync_api import expect, sync_playwright

from tcn_service.api.wire import schemas, stream_schemas
from tests.processes import system_program

OPERATIONS = [
    ("post", "/predict", schemas.PredictReply),
    ("put", "/streams/{stream}", stream_schemas.StreamStatus),
    ("post", "/streams/{stream}", stream_schemas.StreamAnswer),
    ("post", "/streams", stream_schemas.AppendManyReply),
]


@pytest.mark.parametrize("name", ["pooled", "steps", "tokens", "single"])
def test_the_examples_run_and_their_replies_fit_the_schemas(server, client, name):
    paths = client.get(f"{server.url}/openapi.json").json()["paths"]
    for method, path, schema in OPERATIONS:
        operation = paths["/v1/models/{name}" + path][method]
        example = operation["requestBody"]["content"]["application/json"]["examples"][name]
        url = f"/{name}" + path.format(stream="example")
        response = client.request(method, url, json=example["value"])
        described = operation["responses"][str(response.status_code)]["content"]
        assert described["application/json"]["schema"]["$ref"].endswith(schema.__name__)
        schema.model_validate_json(response.content, strict=True, extra="forbid")
        assert "detail" not in response.json().get("results", [{}])[0]


def test_the_docs_page_predicts_in_a_browser_with_no_network(server):
    chromium = system_program("chromium")
    foreign = []

    def only_our_server(route):
        if route.request.url.startswith(server.url):
            route.continue_()
        else:
            foreign.append(route.request.url)
            route.abort()

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.route("**/*", only_our_server)
        page.goto(f"{server.url}/docs")
        page.get_by_text("/v1/models/{name}/predict").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"confidence"')
    assert foreign == []
