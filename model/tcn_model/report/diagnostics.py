"""Finds a model's worst mistakes, and how soon in a sequence it is right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import cast

import numpy as np

from tcn_model.answers.labels import choose
from tcn_model.arrays import Array, Floats, Steps
from tcn_model.data.dataset import Dataset, Span
from tcn_model.data.labels import Labels
from tcn_model.data.sampling import as_many_as_fit
from tcn_model.scoring.evaluation import labels_to_score
from tcn_model.scoring.scores import PIECE_VALUES, are_chosen
from tcn_model.spec import Description

Predict = Callable[[Sequence[Steps]], Floats]  # to [rows, classes]

_MOST_STEPS, _MOST_PREFIX_STEPS = 200_000, 30_000
_USUAL_CHANNELS = 16
_STRETCH = 256  # steps of a recording that are shown as one mistake
_SHARES = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1)


@dataclass(frozen=True)
class Mistake:
    name: str
    steps: Steps
    truth: str
    answer: str
    confidence: float
    wrong_steps: Array | None  # bool, if each step has a label


class Diagnostics:
    """Runs the model again on the data, or on a random part if it is large, to bound the cost."""

    def __init__(
        self, dataset: Dataset, description: Description, field: int | None, predict: Predict
    ) -> None:
        """Choose the part. `field` is the receptive field of a model that labels each step."""
        self._description, self._field, self._predict = description, field, predict
        spans = _spans(dataset, field)
        most = self._most_steps(_MOST_STEPS, 4 * PIECE_VALUES)
        chosen = _sample([end - start for _, start, end in spans], most)
        self.is_sample = len(chosen) < len(spans)
        part = dataset.pieces([spans[index] for index in chosen])
        self._ids, self._sequences = part.ids, part.as_input_of(description)
        self._truth = labels_to_score(part, description, per_step=field is not None)
        rows = np.array(part.lengths()) if field else np.ones(len(chosen), int)
        self._first_rows = np.concatenate([[0], rows.cumsum()])
        # Steps that lead in to a later stretch are there only to be remembered.
        self._lead_ins = [field - 1 if field and spans[index][1] else 0 for index in chosen]

    def worst_mistakes(self, count: int) -> list[Mistake]:
        """Find wrong answers, starting with those that gave the truth the least chance."""
        wrong = ~self._is_right(self._probabilities, self._truth) & self._truth.is_labelled()
        costs = wrong * (1 - self._chance_of_truth())
        rows = [
            slice(start + lead_in, end)
            for start, end, lead_in in zip(
                self._first_rows, self._first_rows[1:], self._lead_ins, strict=False
            )
        ]
        worst = sorted(range(len(rows)), key=lambda index: -costs[rows[index]].sum())[:count]
        return [
            self._mistake(index, rows[index].start + int(costs[rows[index]].argmax()), wrong)
            for index in worst
            if wrong[rows[index]].any()
        ]

    def accuracy_by_share_seen(self) -> tuple[list[tuple[float, float]], int]:
        """Measure accuracy on parts of the input, and count the answers behind each point.

        A sequence is cut short at its end. A step keeps only the newest of its receptive field.
        """
        ends = [(at, end) for at in range(len(self._sequences)) for end in self._answered_ends(at)]
        sizes = [min(end, self._field or end) for _, end in ends]
        ends = [
            ends[at] for at in _sample(sizes, self._most_steps(_MOST_PREFIX_STEPS, PIECE_VALUES))
        ]
        rows = [self._first_rows[index] + (end - 1 if self._field else 0) for index, end in ends]
        truth, curve, delay = self._truth.select(np.array(rows)), [], self._description.delay
        for share in _SHARES:
            seen = [self._seen(self._sequences[at][: end + delay], share) for at, end in ends]
            answers = self._predict(seen)
            if self._field:
                answers = answers[np.cumsum([len(steps) for steps in seen]) - 1]
            curve.append((float(share), float(self._is_right(answers, truth).mean())))
        return curve, len(ends)

    def _most_steps(self, steps: int, probabilities: int) -> int:
        """Scale a count of steps by what each costs, and keep their answers within memory."""
        model = self._description
        heft = max(1, len(model.channels or ()) // _USUAL_CHANNELS)
        steps = steps * isqrt(cast(int, model.training.get("stride", 1))) // heft
        return min(steps, probabilities // len(model.classes)) if self._field else steps

    def _answered_ends(self, index: int) -> list[int]:
        """List a sequence's length; or the ends of some of its labelled steps, a field apart."""
        if not self._field:
            return [len(self._sequences[index])]
        own = self._truth.select(slice(*self._first_rows[index : index + 2]))
        ends = np.flatnonzero(own.is_labelled()) + 1
        return list(ends[ends > self._lead_ins[index]][:: -self._field].tolist())

    def _seen(self, steps: Steps, share: float) -> Steps:
        count = max(1, round(share * (self._field or len(steps))))
        return steps[-count:] if self._field else steps[:count]

    @cached_property
    def _probabilities(self) -> Floats:
        return self._predict(self._sequences)

    def _claims(self, probabilities: Floats) -> Array:
        """Tell which classes the model says hold, as bool [rows, classes]."""
        model = self._description
        return Labels(model.classes, choose(probabilities, model.thresholds)).indicators()

    def _is_right(self, probabilities: Floats, truth: Labels) -> Array:
        return are_chosen(probabilities, self._description.thresholds, truth)

    def _chance_of_truth(self) -> Array:
        probabilities = self._probabilities
        holds = self._truth.indicators()[:, : probabilities.shape[1]]
        if self._description.thresholds:
            return np.asarray(np.where(holds, probabilities, 1 - probabilities).prod(axis=1))
        return np.asarray((holds * probabilities).sum(axis=1))

    def _mistake(self, index: int, row: int, wrong: Array) -> Mistake:
        answer, names = self._probabilities[row], np.array(self._truth.names)
        holds = self._truth.select(slice(row, row + 1)).indicators()[0]
        wrong_steps = wrong[self._first_rows[index] : self._first_rows[index + 1]].copy()
        wrong_steps[: self._lead_ins[index]] = False
        return Mistake(
            name=self._ids[index],
            steps=self._sequences[index],
            truth=", ".join(names[holds]) or "none",
            answer=", ".join(names[np.flatnonzero(self._claims(answer[None]))]) or "none",
            confidence=float(answer.max()),
            wrong_steps=wrong_steps if self._field else None,
        )


def _spans(dataset: Dataset, field: int | None) -> list[Span]:
    """List the sequences; or their stretches that have labels, each with what leads in to it."""
    lengths = dataset.lengths()
    if field is None:
        return [(index, 0, length) for index, length in enumerate(lengths)]
    size, is_labelled = max(_STRETCH, field), dataset.labels_by_step().is_labelled()
    return [
        (index, max(0, start - field + 1), min(start + size, len(own)))
        for index, own in enumerate(np.split(is_labelled, dataset.bounds()[1:-1]))
        for start in range(0, len(own), size)
        if own[start : start + size].any()
    ]


def _sample(sizes: list[int], most: int) -> list[int]:
    order = np.random.default_rng(0).permutation(len(sizes))
    return sorted(as_many_as_fit(order, sizes, most).tolist())
