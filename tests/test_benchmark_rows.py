"""Every row of the benchmarks, on a tiny model. Of the peers, the tests have only FastAPI."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.interfaces import rows_of
from benchmarks.load import Run
from benchmarks.peers.contest import Entrant, hold
from benchmarks.peers.report import print_report
from benchmarks.peers.rows import ROWS
from benchmarks.peers.stage import Stage
from benchmarks.reference import Reference
from tests.processes import system_program

TINY = Reference("tiny", 2, 4, 1, 2, 20, 3, "mean")
CORES = sorted(os.sched_getaffinity(0))[:2]


class Scripted:
    """Work with a known rate in each turn, after one to warm up."""

    def __init__(self, *rates):
        self.rates = iter([1, *rates])

    def run(self, _):
        return Run([1 / (rate := next(self.rates))], 1, 1, 0, each=rate)

    def check(self):
        return 0


def scripted(name, *rates, settings=""):
    return Entrant(name, lambda: Scripted(*rates), settings)


def summary(capsys, row, **by_model):
    print_report({row: by_model}, list(by_model))
    return capsys.readouterr().out.splitlines()[2].strip("| ").split(" | ")[1:]


@pytest.mark.parametrize("measure", ["rate", "median", "cost"])
def test_a_ratio_is_the_median_over_rounds_against_the_best_peer_at_its_best(capsys, measure):
    entrants = [
        scripted("ours", 400, 900, 200),
        scripted("slow", 50, 50, 50),
        scripted("fast", 10, 10, 10, settings="poor"),
        scripted("fast", 100, 100, 100, settings="good"),
    ]
    first = hold(entrants, measure, rounds=3, seconds=0)
    second = hold([scripted("ours", 10), scripted("slow", 10)], measure, rounds=1, seconds=0)
    cells = summary(capsys, replace(ROWS["lone"], measure=measure), a=first, b=second)
    assert cells == ["4.00x (fast)", "1.00x (slow)", "2.00x", "2x, 1.2x", "no"]


def test_a_peer_that_fails_midway_is_named_and_leaves_the_verdict_open(capsys):
    entrants = [scripted("ours", 90, 90), scripted("broken", 80), scripted("slow", 10, 10)]
    cells = summary(capsys, ROWS["batch"], a=hold(entrants, "rate", rounds=2, seconds=0))
    assert (cells[0], cells[-1]) == ("9.00x (slow) broken failed", "unknown")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rows")


@pytest.fixture(scope="module")
def stage(folder):
    with Stage(TINY, folder, ["FastAPI", "mosec"], lambda _: Path(sys.prefix), CORES) as stage:
        yield stage


@pytest.mark.parametrize("key", ROWS)
def test_each_row_runs_with_right_answers_whatever_becomes_of_a_peer(stage, key):
    if key == "workers":
        system_program("redis-server")
    entrants = hold(list(ROWS[key].entrants(stage)), ROWS[key].measure, rounds=1, seconds=0.05)
    failures = {entrant.name: entrant.failure for entrant in entrants if entrant.failure}
    if key in ("batch", "lone", "windows"):
        assert "No module named 'mosec'" in failures.pop("mosec")
        assert entrants[-1].name == "FastAPI"
    assert not failures
    assert entrants[0].figure("rate") > 0


def test_every_interface_gives_right_answers(folder):
    with rows_of(TINY, folder, CORES[0]) as by_unit:
        for title, prepare in by_unit["Sequences"] + by_unit["Steps"]:
            work = prepare()
            work.run(0.001)
            assert work.check() < 1e-4, title
