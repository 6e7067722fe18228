"""The short form of `python -m benchmarks.crashes`, which makes the checks."""

from benchmarks.crashes import survive
from tests.processes import system_program


def test_200_streams_survive_both_replicas_the_store_and_their_model(case_named, tmp_path):
    for program in ("redis-server", "haproxy"):
        system_program(program)
    old, new = case_named("last").path, case_named("pooled").path
    seen = survive(tmp_path, old, new, streams=200, rounds=2, pause=0.2)
    assert seen["Answers checked"] >= 200 * 6
    assert seen["Requests sent again"].keys() >= {"503", "lost connection"}
