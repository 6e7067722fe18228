"""This service against other servers, on the same weights, as tables in Markdown.

Each server has one core, and the load generator another. Ours runs at its defaults. A short heat
finds each peer's best settings for each row. Then all take turns, and after every turn their
answers are checked against plain ONNX Runtime. A ratio is the median of the rounds' ratios to the
best peer. The generator is not the limit while it uses well under its core, and the server all of
its own; only in the row `tail` does it spin, to keep time. It needs Linux, and the row `workers`
needs redis-server.
"""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.peers.contest import hold
from benchmarks.peers.environments import ON_OLDER_PYTHON, REQUIREMENTS, environment_in, install
from benchmarks.peers.exports import BATCH_EXPORTS
from benchmarks.peers.report import Results, figures, print_report, print_setting
from benchmarks.peers.rows import ROWS
from benchmarks.peers.stage import Stage
from benchmarks.reference import REFERENCES, SUBJECTS, Trained
from benchmarks.timing import pinned, two_cores


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    exportable = [name for name, model in SUBJECTS.items() if not isinstance(model, Trained)]
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--models", nargs="+", choices=exportable, default=[model.name for model in REFERENCES])
    add("--peers", nargs="+", choices=REQUIREMENTS, default=list(REQUIREMENTS))
    add("--export", choices=BATCH_EXPORTS, default="usual", help="that peers run for batches")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=0.8, help="for each turn")
    add("--cpu-time", action="store_true", help="compare that instead, on a busy machine")
    add(
        "--environments",
        type=Path,
        default=os.environ.get("PEER_ENVIRONMENTS", ".peers"),
        help="where the peers are installed; or set PEER_ENVIRONMENTS",
    )
    add("--older-python", default="python3.11", help=f"for {' and '.join(ON_OLDER_PYTHON)}")
    add("--keep", type=Path, help="a folder for the logs and models, which a later run reuses")
    return parser.parse_args(arguments)


def compare(stage: Stage, options: argparse.Namespace, results: Results) -> None:
    model = stage.reference.name
    for row, by_model in results.items():
        if entrants := list(row.entrants(stage)):
            entrants = hold(entrants, row.measure, options.rounds, options.seconds * row.length)
            by_model[model] = entrants
            for one in entrants:
                progress = [row.title, model, one.name, one.settings, *figures(one, row.measure)]
                print(*progress, sep=" | ", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options, cores = parse_options(arguments), two_cores()
    environment_of = partial(environment_in, options.environments)
    for peer in options.peers:
        install(options.environments, peer, options.older_python)
    rows = [ROWS[key].by_cpu_time() if options.cpu_time else ROWS[key] for key in options.rows]
    results: Results = {row: {} for row in rows}
    try:
        with tempfile.TemporaryDirectory() as scratch, pinned(cores[1:]):
            for model in options.models:
                folder = Path(options.keep or scratch, model).resolve()
                setting = options.peers, environment_of, cores, options.export
                with Stage(SUBJECTS[model], folder, *setting) as stage:
                    compare(stage, options, results)
    finally:
        print_setting(options.export, options.rounds, options.seconds)
        print_report({row: found for row, found in results.items() if found}, options.models)
    contests = [entrants for found in results.values() for entrants in found.values()]
    return int(any(entrant.failure for entrants in contests for entrant in entrants))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers stop too
    sys.exit(main())
