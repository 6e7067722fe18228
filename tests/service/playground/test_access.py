"""Behind a path prefix and with a key, the pages work, and so does the code that is copied."""

import json
import os
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.servers import Program
from tests.processes import run, serving, system_program
from tests.service.playground.visits import ODD_MODEL, ODD_NAMES, as_csv, gestures
from tests.service.reference_page import assert_a_key_can_try_a_prediction

KEY = "0123456789+/=abcdef"
PREFIX = "/team/tcn"
PROXY = """
listen prefixed
    mode http
    timeout connect 1m
    timeout client 5m
    timeout server 5m
    bind 127.0.0.1:{port}
    http-request deny unless {{ path_beg {prefix}/ }}
    http-request replace-path ^{prefix}(/.*) \\1
    server only 127.0.0.1:{target}
"""


@pytest.fixture(scope="module")
def url(models, tmp_path_factory):
    haproxy, folder = system_program("haproxy"), tmp_path_factory.mktemp("proxy")
    with serving("serve", models, env=os.environ | {"TCN_API_KEYS": KEY}) as server:
        proxy, settings = Program(folder), folder / "haproxy.cfg"
        settings.write_text(PROXY.format(port=proxy.port, prefix=PREFIX, target=server.port))
        proxy.command, proxy.ready_path = [haproxy, "-db", "-f", settings], f"{PREFIX}/readyz"
        with proxy:
            yield f"{proxy.ready().url}{PREFIX}/"


@pytest.fixture
def visit(open_page, url):
    visit = open_page(url)
    expect(visit["problem"]).to_have_text("This server needs an API key.")
    return visit


def test_a_key_opens_batches_files_and_streams(visit):
    visit.enter_key("not-the-key")
    expect(visit["problem"]).to_have_text("The server does not know this API key.")
    visit.enter_key(f" {KEY} ")
    visit.answered().choose("vowels").click("Stream")
    visit["join"].uncheck()
    visit.play_to_the_end(19)


def test_the_reference_can_be_tried_out(visit):
    visit.click("API reference")
    assert_a_key_can_try_a_prediction(visit.page, KEY)


@pytest.mark.parametrize("language", ["curl", "Python"])
def test_the_copied_code_does_what_the_page_did(visit, language):
    program = ["bash", "-e"] if language == "curl" else [sys.executable, "-"]
    system_program("curl")

    def output():
        code = visit.copied(language)
        assert KEY not in code
        return run(*program, input=code, cwd=visit.folder, env=os.environ | {"KEY": KEY}).stdout

    steps = gestures(1200)
    steps[5, 0] = np.nan
    visit.enter_key(KEY)
    visit.answered().choose(ODD_MODEL)
    visit.upload(as_csv({"first": steps, "last": steps[:5]}, ODD_NAMES), "it's $(odd).csv")
    visit.answered()["focus"].select_option(index=2)
    expect(visit["evidence-note"]).to_contain_text(ODD_NAMES[1])
    explained = output()
    visit.downloaded()
    whole_file = output()
    visit.click("Stream")
    streamed = output()

    if language == "Python":
        assert f"Explanation(label={ODD_NAMES[1]!r}" in explained
        assert "id='last'" in whole_file
        assert "offset=1205" in streamed.splitlines()[-1]
    else:
        [prediction] = json.loads(explained)["predictions"]
        assert prediction["explanation"]["label"] == ODD_NAMES[1]
        assert len(prediction["labels"]) == 1200
        assert [one["id"] for one in json.loads(whole_file)["predictions"]] == ["first", "last"]
        assert json.loads(streamed[streamed.rindex('{"stream"') :])["offset"] == 1205
