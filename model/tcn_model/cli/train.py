"""`tcn train`."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from tcn_model.atomic import write_atomically
from tcn_model.cli.data_options import read_and_tell, scoring_guide, with_data_options
from tcn_model.cli.options import DataPaths, require_writable_model, with_options
from tcn_model.cli.terminal import messages
from tcn_model.cli.training_options import make_options, seconds_in
from tcn_model.data.guide import Guide
from tcn_model.errors import TrainingError, WriteError
from tcn_model.scoring.evaluation import labels_to_score
from tcn_model.training.recipes import Options

_SECONDS_TO_WRITE, _LEAST_SECONDS = 5, 2
_INTERRUPTED = 130  # a shell's exit status after Ctrl-C


@with_data_options
@with_options("options", make_options)
def train(
    files: DataPaths,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    guide: Guide,
    options: Options,
    test: Annotated[
        list[Path] | None, Option(help="Labelled data to score the finished file on.")
    ] = None,
    max_time: Annotated[
        str | None, Option(metavar="TIME", help="Fit the run into this time, as in 90s, 15m or 2h.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    report: Annotated[bool, Option(help="Write an HTML report beside the model.")] = True,
) -> None:
    """Train a network on labelled sequences, and write it as one ONNX file."""
    started, seconds = time.perf_counter(), seconds_in(max_time)
    if not all(map(find_spec, ["torch", "onnxscript", "sklearn", "jinja2"])):
        raise TrainingError(
            "training needs PyTorch, which comes with the `train` extra, tcn-service[train]; "
            "in a checkout, run: pip install '.[train]'"
        )
    require_writable_model(output)
    if report and (page := output.with_suffix(".html")).exists() and not _is_our_report(page):
        raise TrainingError(f"the report would replace {page}; move that, or give --no-report")
    dataset = read_and_tell(files, guide)
    dataset.require_labels()

    # Imported late: torch takes seconds to load, and the base install doesn't have it.
    from tcn_model.cli.progress import show_training
    from tcn_model.cli.verdict import tell_results
    from tcn_model.training.run import TrainingRun

    run = TrainingRun(dataset, options)
    test_dataset = read_and_tell(test, scoring_guide(guide, run.description)) if test else None
    if test_dataset:  # any fault in it should show now, and not after training
        test_dataset.as_input_of(run.description)
        labels_to_score(test_dataset, run.description, run.task.per_step)
    checkpoint = output.with_suffix(".tcn-checkpoint")
    if checkpoint.exists() and not resume:
        messages.print(f"Starting afresh; --resume would go on from {checkpoint}.")

    try:
        with show_training(run) as observer:
            seconds -= time.perf_counter() - started + _SECONDS_TO_WRITE
            outcome = run.fit(observer, max(seconds, _LEAST_SECONDS), checkpoint, resume)
            content = outcome.serialize()
        # Up to here a signal was only noted, however late it came. From here on it ends the run.
        if observer.wants_to_stop and output.exists():  # that may be a better model, and in use
            output = output.with_suffix(".stopped.onnx")
        write_atomically(output, content)
    except WriteError as error:
        if not checkpoint.exists():
            raise
        raise TrainingError(
            f"{error}; put that right and repeat the command with --resume, "
            f"which goes on from {checkpoint}"
        ) from None
    messages.print(f"Wrote {output} after {time.perf_counter() - started:.1f} s.")
    if not observer.wants_to_stop:
        checkpoint.unlink(missing_ok=True)
    if _is_our_report(page := output.with_suffix(".html")):  # of the model that was replaced
        page.unlink()
    tell_results(run, outcome, output, test_dataset, page if report else None)
    if observer.wants_to_stop:
        messages.print("That is the best model so far. To go on, repeat the command with --resume.")
        raise Exit(_INTERRUPTED)


def _is_our_report(page: Path) -> bool:
    return page.is_file() and b'<meta name="generator" content="tcn-service">' in page.read_bytes()
