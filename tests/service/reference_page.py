"""Works /docs in a browser."""

from playwright.sync_api import expect


def assert_a_key_can_try_a_prediction(page, key):
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").fill(key)
    with page.expect_response("**/openapi.json"):
        page.get_by_role("button", name="Apply credentials").click()
    page.locator(".btn-done").click()
    page.get_by_text("/v1/models/{name}/predict").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"confidence"')
