"""Fills in the report's template."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from tcn_model.atomic import write_atomically
from tcn_model.data.dataset import Dataset
from tcn_model.report import charts
from tcn_model.report.charts import Axis, Chart, Points, chart, shares, spanning
from tcn_model.report.diagnostics import Diagnostics, Mistake, Predict
from tcn_model.scoring.scores import Scores
from tcn_model.spec import Description
from tcn_model.training.baselines import Baseline
from tcn_model.training.fitting.loop import Epoch

_MOST_CLASSES = 40
_MOST_CHANNELS = 8
_MISTAKES = 6


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Holds a model's scores on labelled data that it had not trained on."""

    name: str  # "Validation" or "Test"
    source: str
    dataset: Dataset
    predict: Predict
    scores: Scores
    interval: tuple[float, float] | None  # of its accuracy
    groups: int | None  # over which that was taken
    baselines: list[Baseline]
    verdict: str | None  # if it is no better than one of those


def write_report(
    path: Path,
    description: Description,
    field: int | None,
    history: list[Epoch],
    trials: list[Trial],
) -> None:
    """Write the page, with the last trial in detail. `field` is a per-step model's, or None."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        name=path.stem,
        size=(charts.WIDTH, charts.HEIGHT),
        per_step=field is not None,
        settings=description.training,
        trials=trials,
        curves=_learning_curves(history),
        **(_details(trials[-1], description, field) if trials else {}),
    )
    write_atomically(path, page.encode())


def _learning_curves(history: list[Epoch]) -> list[Chart]:
    def series(measure: str) -> dict[str, Points]:
        found = {
            "training": [(epoch.number, getattr(epoch, measure)) for epoch in history],
            "validation": [
                (epoch.number, getattr(epoch, f"validation_{measure}")) for epoch in history
            ],
        }
        return {name: [one for one in all_ if one[1] is not None] for name, all_ in found.items()}

    epochs = spanning("epoch", [0, *(epoch.number for epoch in history)])
    losses = series("loss")
    loss_axis = spanning("loss", [0, *(loss for points in losses.values() for _, loss in points)])
    return [chart(epochs, loss_axis, losses), chart(epochs, shares("accuracy"), series("accuracy"))]


def _details(trial: Trial, description: Description, field: int | None) -> dict[str, object]:
    scores = trial.scores
    diagnostics = Diagnostics(trial.dataset, description, field, trial.predict)
    counts = np.array([row.count for row in scores.per_class.values()])
    curve, answers = diagnostics.accuracy_by_share_seen()
    seen = shares(
        f"share of the last {field} steps seen" if field else "share of the sequence seen"
    )
    bins = [(one.confidence, one.accuracy) for one in scores.reliability if one.count]
    return {
        "trial": trial,
        "shown": sorted(np.argsort(-counts, kind="stable")[:_MOST_CLASSES].tolist()),
        "thresholds": dict(zip(description.classes, description.thresholds or (), strict=False)),
        "reliability": chart(
            shares("probability given"), shares("share that held"), {"model": bins}, dots=True
        ),
        "earliness": chart(seen, shares("accuracy"), {"model": curve}, dots=True),
        "earliness_count": answers,
        "is_sample": diagnostics.is_sample,
        "mistakes": [
            (mistake, _draw(mistake, description))
            for mistake in diagnostics.worst_mistakes(_MISTAKES)
        ],
    }


def _draw(mistake: Mistake, description: Description) -> Chart | list[tuple[str, bool]]:
    """Chart a mistake's channels; or list its tokens, each with whether its answer was wrong."""
    steps = mistake.steps
    wrong = np.zeros(len(steps), bool) if mistake.wrong_steps is None else mistake.wrong_steps
    if description.statistics is None:
        vocabulary = description.vocabulary or ()
        return [(vocabulary[id_], bad) for id_, bad in zip(steps[:300], wrong, strict=False)]
    # A lane for each channel, which it fills from its lowest value to its highest.
    values = np.ma.masked_invalid(steps.T[:_MOST_CHANNELS].astype(float))
    heights = (values - values.min(axis=1)[:, None]) / (values.ptp(axis=1)[:, None] + 1e-30)
    lanes = 0.9 * heights.filled(np.nan) - np.arange(len(values))[:, None]
    edges = np.flatnonzero(np.diff(wrong, prepend=False, append=False)).reshape(-1, 2)
    return chart(
        spanning("step", [0, len(steps)]),
        Axis("", 0.95 - len(lanes), 0.95, style=None),
        {
            name: np.column_stack([np.arange(len(steps)), lane])
            for name, lane in zip(description.channels or (), lanes, strict=False)
        },
        bands=[(start, end) for start, end in edges],
    )
