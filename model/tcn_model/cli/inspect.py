"""`tcn inspect` describes a model file, or data files as they are read."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

from tcn_model.cli.options import AsJson, read_and_tell, with_data_options
from tcn_model.cli.terminal import print_json, results
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels import Labels
from tcn_model.data.recordings import in_windows
from tcn_model.data.time.clock import Clock
from tcn_model.model import Model, load

_FORMS = {"sample_rate": "{:g} a second", "duration": "{:,.6g} s", "labelled_share": "{:.1%}"}


@with_data_options
def inspect(
    files: Annotated[list[Path], Argument(metavar="FILE", help="A model file, or data files.")],
    guide: Guide,
    as_json: AsJson = False,
) -> None:
    """Describe a model or a data file."""
    if len(files) == 1 and files[0].suffix.lower() == ".onnx":
        facts = _describe_model(load(files[0], "cpu"))
    else:
        facts = _describe_data(read_and_tell(files, guide))
    if as_json:
        print_json(facts)
        return
    for name, fact in facts.items():
        words = _FORMS.get(name, "{}").format(fact) if isinstance(fact, float) else _in_words(fact)
        results.print(f"{name.replace('_', ' '):<16} {words}")


def _describe_model(model: Model) -> dict[str, object]:
    facts = model.spec.model_dump(mode="json", exclude={"cuts", "statistics"}, exclude_none=True)
    if model.spec.reading:
        facts["reading"] = model.spec.reading.model_dump(mode="json", exclude_defaults=True)
    if model.spec.statistics and (ranges := model.spec.statistics.ranges):
        facts["ranges"] = {
            name: [float(f"{bound:.7g}") for bound in (seen.low, seen.high)]
            for name, seen in zip(model.spec.channels or (), ranges, strict=True)
        }
    return {"version": model.version, **facts, "multiply_adds": model.multiply_adds}


def _describe_data(dataset: Dataset) -> dict[str, object]:
    lengths, labels = dataset.lengths(), dataset.labels
    steps = sum(lengths)
    labelled = 0 if labels is None else len(labels.labelled().codes) if labels.per_step else steps
    facts: dict[str, object] = {
        "sequences": len(lengths),
        "channels": list(dataset.channels),
        "min_length": min(lengths),
        "max_length": max(lengths),
        "classes": dataset.labels.counts() if dataset.labels else {},
        "missing": dataset.gap_count(),
        "per_step": bool(dataset.labels and dataset.labels.per_step),
        "multi_label": bool(dataset.labels and dataset.labels.multi_label),
        "id": list(dataset.reading.id),
        "time": list(dataset.reading.time),
        "steps": steps,
        "unlabelled": steps - labelled,
        "labelled_share": round(labelled / steps, 4),
        "sample_rate": dataset.sample_rate,
        "duration": _duration(dataset),
        "holes": sum(len(clock.holes) for clock in dataset.clocks or ()),
        "missing_steps": dataset.missing_steps,
    }
    if dataset.reading.units:
        facts["units"] = dataset.reading.units
    if window := dataset.reading.window:
        facts["windows"] = len(in_windows(dataset, window).sequences)
    if dataset.groups is not None:
        facts["groups"] = Labels(dataset.group_names, dataset.groups).counts()
    if dataset.vocabulary is not None:
        facts["vocabulary"] = sorted(dataset.vocabulary)
    return facts


def _duration(dataset: Dataset) -> float | None:
    """Add up the seconds that the sequences cover, holes and all."""
    if not dataset.clocks or any(clock.scale == "unknown" for clock in dataset.clocks):
        return None
    ends = (np.array([0, length]) for length in dataset.lengths())
    return round(float(sum(map(np.ptp, map(Clock.at, dataset.clocks, ends, strict=True)))), 6)


def _in_words(fact: object, most: int = 30) -> str:
    if isinstance(fact, dict):
        fact = [_named(name, value) for name, value in fact.items()]
    if isinstance(fact, list):
        more = f", and {len(fact) - most} more" if len(fact) > most else ""
        return ", ".join(map(str, fact[:most])) + more or "none"
    return "none" if fact is None else str(fact)


def _named(name: str, fact: object) -> str:
    """Word a named fact. Brackets keep its own commas apart from those between facts."""
    words = _in_words(fact, 4)
    has_parts = isinstance(fact, dict | list) and len(fact) > 1
    return f"{name}: ({words})" if has_parts else f"{name}: {words}"
