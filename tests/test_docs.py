"""The demo works from start to finish, and so does every example in the manual."""

import json
import os
import re
import sys

import httpx
import pytest

from tcn_model.data.files import read_files
from tcn_service.demo import TEST_FILE
from tests.processes import CHECKOUT, TCN, run, serving, system_program

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    (folder / "service").symlink_to(CHECKOUT / "service")
    return folder


@pytest.fixture(scope="module")
def demo(folder):
    system_program("curl")
    with serving("demo", cwd=folder) as server:
        yield server


def test_the_demo_is_accurate_and_its_curl_line_returns_a_label(demo):
    assert float(demo.wait_for(r"Test accuracy: ([\d.]+)% of 370")[1]) >= 96
    reply = json.loads(run("bash", "-c", demo.wait_for(r"curl .*\n")[0]).stdout)
    assert reply["predictions"][0]["label"] in "123456789"


def test_a_stream_fed_one_step_at_a_time_gives_the_batch_answer(demo):
    steps = max(read_files([TEST_FILE]).sequences, key=len).tolist()
    with httpx.Client(base_url=f"{demo.url}/v1/models/vowels") as client:
        client.put("/streams/steps")
        for step in steps:
            answer = client.post("/streams/steps", json={"steps": [step]}).json()
            window = steps[answer["start"] : answer["offset"]]
            [batch] = client.post("/predict", json={"sequences": [window]}).json()["predictions"]
            assert answer["probabilities"] == pytest.approx(batch["probabilities"], abs=1e-4)
    assert answer["start"] > 0


def examples_on(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [*filter(examples_on, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(demo, folder, page):
    environment = os.environ | {"PATH": f"{TCN.parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in examples_on(page):
        program = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
        code = code.replace("127.0.0.1:8000", demo.url.removeprefix("http://"))
        assert '"about:blank"' not in run(*program, "-c", code, cwd=folder, env=environment).stdout


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\(([^):#]+)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target).read_text(errors="ignore")  # it may be a picture
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            assert heading in ["", *(found.lower().replace(" ", "-") for found in headings)]
