import shutil

import pytest

from benchmarks.cluster import Store
from tests.processes import serving, system_program
from tests.service.streams.fleet.pumps import write_pump


@pytest.fixture(scope="package")
def fleet_folder(tmp_path_factory, case_named):
    folder = tmp_path_factory.mktemp("fleet")
    for name in ("steps-wide", "last-gaps", "pooled"):
        shutil.copy(case_named(name).path, folder)
    write_pump(folder / "pump.onnx")
    return folder


@pytest.fixture(scope="package", params=["in_memory", "with_store"])
def server(request, fleet_folder, tmp_path_factory):
    if request.param == "in_memory":
        with serving("serve", fleet_folder) as running:
            yield running
        return
    with (
        Store(tmp_path_factory.mktemp("store"), program=system_program("redis-server")) as store,
        serving("serve", fleet_folder, "--state-url", store.ready().url) as running,
    ):
        yield running
