"""The simple models that a network has to beat: a guess, and trees on hand-made features."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, sparse
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from tcn_model.arrays import Array, Floats, Indices, Steps
from tcn_model.data.labels import Labels
from tcn_model.scoring.scores import PIECE_VALUES, Scores, score_within_memory
from tcn_model.spec import Description
from tcn_model.training.data.examples import Examples

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 10_000, 32, 2**24
_MOST_CHANNELS, _LONGEST_SEQUENCE = 32, 2**15
_WILDEST = 1e6  # spreads, whose square float32 can still add up
_OUTLINE, _MOST_BANDS = 8, 32  # points along a stretch, and bands of its spectrum
_WINDOWS = ((64, 2), (16, 8), (4, 32))  # a share of the context, and the fewest steps
_TREES, _FEWEST_TREES, _MOST_LEAF_VALUES = 100, 8, 2**20


@dataclass(frozen=True)
class Baseline:
    name: str
    scores: Scores


def compare(
    training: Examples, scored: Examples, description: Description, context: int
) -> list[Baseline]:
    """Fit each baseline and score it. `context` is how far back a per-step network looks.

    Large data is sampled evenly, on both sides, so that this takes a second or two.
    """
    learner: _Counts | _Trees
    if description.vocabulary and training.labels.per_step:
        learner = _Counts(training, description)
    else:
        learner = _Trees(training, description, context)
    classes, truth = len(description.classes), training.truth
    shares = np.array(list(truth.counts().values())[:classes], np.float32) / len(truth.codes)
    guess = "the usual labels" if truth.multi_label else repr(truth.names[shares.argmax()])
    thresholds = [0.5] * classes if truth.multi_label else None

    def scores(rows: Indices, answer: Callable[[Indices], Floats]) -> Scores:
        pieces = np.array_split(rows, -(-len(rows) * classes // PIECE_VALUES))
        labels = scored.labels.select(rows)
        return score_within_memory(labels, map(answer, pieces), classes, thresholds)

    guessed = scores(_rows(scored), lambda rows: np.tile(shares, (len(rows), 1)))
    learned = scores(_rows(scored, learner.most_rows), lambda rows: learner.answer(scored, rows))
    return [Baseline(f"always {guess}", guessed), Baseline(learner.name, learned)]


def _rows(examples: Examples, most: int | None = None) -> Indices:
    """List the labelled rows, or a sample of them."""
    rows = np.flatnonzero(examples.labels.is_labelled())
    return np.sort(np.random.default_rng(0).permutation(rows)[:most]) if most else rows


class _Counts:
    """Answers for a token by the labels that it had in training."""

    name, most_rows = "counts by token", None

    def __init__(self, examples: Examples, description: Description) -> None:
        labels, tokens = examples.truth, np.concatenate(examples.sequences)[_rows(examples)]
        rows, classes = labels.holdings()
        shape = len(description.vocabulary or ()), len(labels.names)
        self._counts = sparse.csr_array((np.ones(len(classes)), (tokens[rows], classes)), shape)
        self._totals = np.bincount(tokens, minlength=shape[0])
        self._usual = (self._counts.sum(axis=0) + 1 / shape[1]) / (len(tokens) + 1)

    def answer(self, examples: Examples, rows: Indices) -> Floats:
        tokens = np.concatenate(examples.sequences)[rows]
        seen = self._counts[tokens].toarray() + self._usual
        return np.asarray(seen / (self._totals[tokens, None] + 1), np.float32)


class _Trees:
    """Grows extremely randomised trees on each sequence, or on three windows around each step."""

    def __init__(self, examples: Examples, description: Description, context: int) -> None:
        self._description = description
        self.name = "trees on " + (
            "token counts" if description.vocabulary else "summaries and bands"
        )
        self._sizes = [max(context // share, fewest) for share, fewest in _WINDOWS]
        steps = sum(self._sizes) if examples.labels.per_step else examples.lengths.mean()
        values = min(steps, _LONGEST_SEQUENCE) * min(examples.sequences[0][0].size, _MOST_CHANNELS)
        self.most_rows = int(np.clip(_MOST_VALUES // values, _FEWEST_ROWS, _MOST_ROWS))

        rows, classes = _rows(examples, self.most_rows), len(description.classes)
        labels: Labels = examples.labels.select(rows)
        leaves = max(2, min(len(rows), _MOST_LEAF_VALUES // classes))  # each holds every class
        trees = int(np.clip(_FEWEST_TREES * _MOST_LEAF_VALUES // (leaves * classes), 1, _TREES))
        kind = ExtraTreesRegressor if labels.multi_label else ExtraTreesClassifier
        self._forest = kind(trees, max_features="sqrt", max_leaf_nodes=leaves, random_state=0)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of many classes
            self._forest.fit(self._features(examples, rows), labels.codes)

    def answer(self, examples: Examples, rows: Indices) -> Floats:
        features = self._features(examples, rows)
        if isinstance(self._forest, ExtraTreesRegressor):
            return np.asarray(self._forest.predict(features), np.float32)
        answers = np.zeros((len(rows), len(self._description.classes)), np.float32)
        answers[:, self._forest.classes_] = self._forest.predict_proba(features)
        return answers

    def _features(self, examples: Examples, rows: Indices) -> Array | sparse.csr_array:
        if vocabulary := self._description.vocabulary:
            tokens = [examples.sequences[row] for row in rows]
            lines = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, tokens)))
            places = lines, np.concatenate(tokens, dtype=np.int32)
            return sparse.csr_array((np.ones(len(lines)), places), (len(rows), len(vocabulary)))
        if not examples.labels.per_step:
            whole = (self._scaled(examples.sequences[row][:_LONGEST_SEQUENCE]) for row in rows)
            return np.concatenate([_summaries(steps[None], _MOST_BANDS) for steps in whole])
        owners = np.searchsorted(examples.first_rows, rows, "right") - 1
        return np.concatenate(
            [
                self._around(examples.sequences[at], rows[owners == at] - examples.first_rows[at])
                for at in np.unique(owners)
            ]
        )

    def _around(self, sequence: Steps, steps: Indices) -> Array:
        """Summarise windows that end on these steps, or as far after as the network may look."""
        parts = []
        for size in self._sizes:
            ends = steps + min(self._description.delay, size // 2)
            places = (ends[:, None] + np.arange(1 - size, 1)).clip(0, len(sequence) - 1)
            windows = self._scaled(sequence[:, :_MOST_CHANNELS][places])
            parts.append(_summaries(windows, min(size // 4, _MOST_BANDS // 2)))
        return np.hstack(parts)

    def _scaled(self, steps: Steps) -> Floats:
        """Standardise the first channels, and take a gap for the mean."""
        statistics = self._description.statistics
        assert statistics is not None
        mean, spread = np.array([statistics.mean, statistics.spread], np.float32)[
            :, :_MOST_CHANNELS
        ]
        scaled: Floats = np.nan_to_num((steps[..., :_MOST_CHANNELS] - mean) / spread)
        return scaled.clip(-_WILDEST, _WILDEST)


def _summaries(stretches: Floats, bands: int) -> Array:
    """Describe [rows, time, channels] by level, spread, extremes, outline and band energies."""
    time = stretches.shape[1]
    summaries = [measure(stretches, axis=1) for measure in (np.mean, np.std, np.min, np.max)]
    outline = stretches[:, np.linspace(0, time - 1, _OUTLINE).round().astype(int)]
    power = np.abs(fft.rfft(stretches - summaries[0][:, None], max(time, 2 * bands), axis=1)) ** 2
    edges = np.linspace(0, power.shape[1], bands, endpoint=False).astype(int)
    energies = np.log(np.add.reduceat(power, edges, axis=1) / time + 1e-9)
    return np.hstack([one.reshape(len(stretches), -1) for one in (*summaries, outline, energies)])
