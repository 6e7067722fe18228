import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tcn_model.spec import ChannelStatistics, Description, EventRule
from tcn_model.streams.ranges import measure_ranges
from tests.linear_models import write_linear_model
from tests.processes import serving, system_program
from tests.service.playground.visits import CHANNELS, ODD_MODEL, ODD_NAMES, Visit


@pytest.fixture(scope="package")
def models(tmp_path_factory):
    """In those of numbers, x speaks for "left" and z for "right", and "calm" holds below 1."""
    folder = tmp_path_factory.mktemp("playground")
    seen = np.random.default_rng(0).uniform(-5, 5, (500, 3)).astype(np.float32)
    statistics = ChannelStatistics(mean=(0, 1, 0), spread=(1, 1, 1), ranges=measure_ranges([seen]))
    weights = [[0, 4, 0], [4, 0, 0], [0, 0, 4]]
    usual = Description(classes=("calm", "left", "right"), channels=CHANNELS, statistics=statistics)

    def write(name, reduction, **changes):
        description = usual.model_copy(update=changes)
        write_linear_model(folder / f"{name}.onnx", description, weights, reduction)

    write("a-pooled", "max", training={"validation_accuracy": 0.875, "validation_count": 40})
    rules = dict.fromkeys(["left", "right"], EventRule(on=0.8, off=0.5))
    write("steps", "none", background="calm", events=rules)
    write("several", "none", thresholds=(0.999, 0.9, 0.9))
    write(ODD_MODEL, "none", classes=ODD_NAMES, channels=ODD_NAMES, gaps=True)
    logs = Description(classes=("fine", "trouble"), vocabulary=("?", "read", "<b>panic</b>"))
    write_linear_model(folder / "logs.onnx", logs, [[0, 0], [0.1, 0], [0, 6]], "max")
    vowels = Description(classes=tuple("123456789"), channels=_numbered(12))
    write_linear_model(folder / "vowels.onnx", vowels, np.eye(12, 9), "mean")
    wide = Description(classes=map(str, range(30)), channels=_numbered(40))
    write_linear_model(folder / "wide.onnx", wide, np.eye(40, 30), "none")
    return folder


def _numbered(count):
    return tuple(f"channel_{index}" for index in range(count))


@pytest.fixture(scope="package")
def server(models):
    with serving("serve", models) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    chromium = system_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser, tmp_path):
    """No visit may throw, break the page's policy, or call another site."""
    visits = []

    def visit(url, **options):
        context = browser.new_context(permissions=["clipboard-read"], **options)
        visits.append(Visit(context.new_page(), url, tmp_path))
        return visits[-1]

    yield visit
    for one in visits:
        one.page.context.close()
    assert [fault for one in visits for fault in one.faults] == []


@pytest.fixture
def visit(open_page, server):
    return open_page(server.url).answered()
