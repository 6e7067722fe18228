"""The compiled loops are ready before the first request, wherever the package is installed."""

import os
import shutil
import sys
from pathlib import Path

import tcn_model
from tests.processes import run

# It prints how many loops had to be compiled, as a user who can write to none of the files.
COUNT_COMPILED = """
import os, tempfile
def refuse(*_, **__):
    raise PermissionError
if os.environ.get("READ_ONLY"):
    tempfile.TemporaryFile = os.makedirs = refuse
from tcn_model import compiled, warm_up
warm_up.warm_up()
print(sum(len(one.stats.cache_misses) for one in compiled._dispatchers().values()))
"""
NO_MORE_LOOPS = """
import sys, numpy as np, tcn_model
from tcn_model import compiled, warm_up
def count():
    return sum(len(one.signatures) for one in compiled._dispatchers().values())
warm_up.warm_up()
before = count()
for path in sys.argv[1:]:
    model = tcn_model.load(path, "cpu")
    width = len(model.spec.channels or ())
    zeros = np.frombuffer(bytes(800 * width), np.float32)  # read-only, and then strided
    odd = zeros.reshape(100, -1)[:, ::2] if width else ["a"] * 99
    model.predict([odd, odd[:1]], events=True)
    streams = [model.stream(events=at % 2 == 0) for at in range(70)]
    for size in (1, 1, 99):
        model.push(streams, [odd[:size]] * len(streams))
        streams[0].push(odd[:size])
    del streams
    model.stream()
print(count() - before)
"""


def test_a_read_only_install_reads_its_cache_and_a_changed_callee_makes_that_stale(tmp_path):
    run(sys.executable, "-m", "tcn_model.warm_up")
    package = shutil.copytree(Path(tcn_model.__file__).parent, tmp_path / "tcn_model")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "READ_ONLY": "1"}
    assert run(sys.executable, "-c", COUNT_COMPILED, env=environment).stdout.strip() == "0"
    with (package / "engine/slots.py").open("a") as file:
        file.write("# changed\n")
    assert int(run(sys.executable, "-c", COUNT_COMPILED, env=environment).stdout) > 10


def test_no_model_or_array_needs_another_loop_after_the_warm_up(case_named):
    paths = [case_named(name).path for name in ("pooled", "steps", "last-tokens", "single")]
    assert run(sys.executable, "-c", NO_MORE_LOOPS, *paths).stdout.strip() == "0"


def test_the_client_and_the_command_line_load_no_compiler():
    imports = (
        "import sys, tcn_service.client, tcn_service.cli.commands; print('numba' in sys.modules)"
    )
    assert run(sys.executable, "-c", imports).stdout.strip() == "False"
