"""The results, as Markdown."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.peers.contest import Entrant, Measure
from benchmarks.peers.environments import REQUIREMENTS
from benchmarks.peers.rows import Row
from benchmarks.timing import print_table

Results = dict[Row, dict[str, list[Entrant]]]  # for each model


def print_setting(export: str, rounds: int, seconds: float) -> None:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    pins = {pin: 0 for wanted in REQUIREMENTS.values() for pin in wanted if "==" in pin}
    print(
        f"{os.cpu_count()} cores of {names[0] if names else platform.machine()}, "
        f"Python {platform.python_version()}, {', '.join(pins).replace('==', ' ')}. "
        f"Medians of {rounds} rounds of about {seconds} s. For batches, peers run the {export} "
        "export. Triton runs ONNX Runtime through its Python backend; PyPI has no build with the "
        "native one, which would be faster.\n"
    )


def print_report(results: Results, models: Sequence[str]) -> None:
    print_table(
        ["Work", *models, "Geometric mean", "Target: mean, least", "Met"],
        [_summary(row, by_model, models) for row, by_model in results.items()],
    )
    print_table(
        [
            *("Work", "Model", "Server", "Best settings", "Median", "Range"),
            *("Server's CPU µs each", "Server's use of a core", "Generator's", "Answers differ by"),
        ],
        [line for row, by_model in results.items() for line in _details(row, by_model)],
    )


def ratio(entrants: Sequence[Entrant], measure: Measure) -> tuple[float, Entrant] | None:
    """The first one's speed over that of its best rival: the median of the rounds' ratios."""
    ours, *rivals = entrants
    if ours.failure or not (rivals := [rival for rival in rivals if not rival.failure]):
        return None
    best = max(rivals, key=lambda rival: rival.speed(measure))
    pairs = zip(ours.runs, best.runs, strict=True)
    typical = median(getattr(mine, measure) / getattr(theirs, measure) for mine, theirs in pairs)
    return typical if measure == "rate" else 1 / typical, best


def _summary(row: Row, by_model: dict[str, list[Entrant]], models: Sequence[str]) -> list[str]:
    cells, figures = dict.fromkeys(models, ""), []
    for model, entrants in by_model.items():
        if row.most_seconds and not entrants[0].failure:
            figures.append(entrants[0].figure(row.measure))
            cells[model] = _worded(figures[-1], row.measure)
        elif outcome := ratio(entrants, row.measure):
            figures.append(outcome[0])
            cells[model] = f"{outcome[0]:.2f}x ({outcome[1].name})"
        if failed := dict.fromkeys(entrant.name for entrant in entrants if entrant.failure):
            cells[model] += f" {', '.join(failed)} failed"
    if row.most_seconds:
        mean, target = "", f"under {row.most_seconds * 1000:,.0f} ms"
        met = all(figure < row.most_seconds for figure in figures)
    else:
        mean = f"{geometric_mean(figures):.2f}x" if figures else ""
        target = ", ".join(f"{least}x" for least in (row.least_mean, row.least) if least)
        met = figures and geometric_mean(figures) >= row.least_mean and min(figures) >= row.least
    is_whole = len(figures) == len(by_model) and "failed" not in "".join(cells.values())
    verdict = "unknown" if not is_whole else "yes" if met else "no"
    return [row.title, *cells.values(), mean, target, verdict]


def _details(row: Row, by_model: dict[str, list[Entrant]]) -> Iterator[list[str]]:
    for model, entrants in by_model.items():
        for entrant in entrants:
            yield [row.title, model, entrant.name, entrant.settings, *figures(entrant, row.measure)]


def figures(entrant: Entrant, measure: Measure) -> list[str]:
    if entrant.failure:
        return [entrant.failure.replace("|", "/"), *[""] * 5]
    rounds = [getattr(run, measure) for run in entrant.runs]
    return [
        _worded(entrant.figure(measure), measure),
        f"{_worded(min(rounds), measure)} to {_worded(max(rounds), measure)}",
        f"{entrant.figure('cost') * 1e6:,.1f}",
        f"{entrant.figure('server_share'):.0%}",
        f"{entrant.figure('generator_share'):.0%}",
        f"{entrant.difference:.0e}",
    ]


def _worded(figure: float, measure: Measure) -> str:
    if measure == "rate":
        return f"{figure:,.{0 if figure >= 200 else 1}f}/s"
    return f"{figure * 1000:,.{0 if figure >= 0.2 else 1 if figure >= 0.002 else 3}f} ms"
