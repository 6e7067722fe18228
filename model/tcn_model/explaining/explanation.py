"""Explains an answer: finds the evidence for a label, along time and by channel.

Evidence is what each part of a sequence adds to the label's log-odds, over those of a blank: a
sequence of each channel's mean in training, or of unknown tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from pydantic import Field

from tcn_model.arrays import Array, Floats, Indices, Steps
from tcn_model.engine.batches import BatchRunner
from tcn_model.engine.cuda import CudaBatchRunner
from tcn_model.engine.provider import Cuda, Provider
from tcn_model.errors import InputError
from tcn_model.explaining.walks import share_out
from tcn_model.graph.model_file import ModelParts, cut
from tcn_model.inputs import overflow_error
from tcn_model.spec import Frozen, ModelSpec, Reduction

MOST_RUNS = 1024  # of the model, for one explanation
LEAST_RUNS = 256  # to which they fall for a long sequence
LONGEST_EXPLAINED = 2**15  # steps
MOST_STRETCHES = 64
_USUAL_STEPS = 2**18  # in all the runs
_VALUES_AT_ONCE = 2**22
_DECIMALS = 5

_LEAST_PROBABILITY = np.finfo(np.float32).tiny


class Focus(Frozen):
    """What to explain, where the answer's own label won't do."""

    label: str | None = Field(None, description="Any class; by default the likeliest.")
    step: int | None = Field(
        None, ge=0, description="Of a model that labels each step: the step whose answer it is."
    )


@dataclass(frozen=True, eq=False)
class Question:
    """Describes one explanation to be made, so that its cost is known before anything runs."""

    steps: Steps  # all that the answer depends on
    start: int  # of those, in the sequence
    label: int
    step: int | None
    place: str

    @property
    def shape(self) -> tuple[int, int]:
        """The evidence's shape: [stretches, channels]."""
        return min(len(self.steps), MOST_STRETCHES), self.steps[0].size

    @property
    def walks(self) -> int:
        return 8 if self._allowance >= MOST_RUNS // 2 else 4

    @property
    def runs(self) -> int:
        """The most times that the model will run, each time on `len(steps)` steps."""
        stretches, channels = self.shape
        return min(self._allowance, 2 + self.walks * (stretches * channels - 1))

    @property
    def _allowance(self) -> int:
        return max(LEAST_RUNS, min(_USUAL_STEPS // len(self.steps), MOST_RUNS))


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Holds the evidence for a label, or against it. It adds up to `log_odds - blank_log_odds`."""

    label: str
    step: int | None  # of a model that labels each step: the step whose answer is explained
    log_odds: float
    blank_log_odds: float
    edges: Indices  # [stretches + 1]: stretch i covers steps edges[i] up to edges[i + 1]
    channels: tuple[str, ...] | None
    evidence: Array  # [stretches, channels]; one column for tokens

    @property
    def by_time(self) -> list[float]:
        return _rounded(self.evidence.sum(axis=1))

    @property
    def by_channel(self) -> dict[str, float]:
        """Each channel's evidence over all of time; empty for a token model."""
        return dict(zip(self.channels or (), _rounded(self.evidence.sum(axis=0)), strict=False))

    def to_wire(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"label": self.label}
        if self.step is not None:
            fields["step"] = self.step
        fields |= {
            "log_odds": round(self.log_odds, _DECIMALS),
            "blank_log_odds": round(self.blank_log_odds, _DECIMALS),
            "edges": self.edges.tolist(),
            "by_time": self.by_time,
        }
        if self.channels:
            fields["by_channel"] = self.by_channel
            fields["evidence"] = dict(
                zip(self.channels, map(_rounded, self.evidence.T), strict=True)
            )
        return fields

    def __repr__(self) -> str:
        return f"{type(self).__name__}(label={self.label!r}, log_odds={self.log_odds:.3g})"


class LogOdds:
    """Runs a model for its log-odds, which go on moving after a probability has rounded to 1.

    A model that labels each step answers for the last.
    """

    def __init__(self, parts: ModelParts, provider: Provider, threads: int) -> None:
        if parts.spec.readout == "per_step":
            parts = _for_last_step(parts)
        head = _without_activation(parts.head)
        self._gives_logits = head is not None
        self._multi_label = parts.spec.thresholds is not None
        parts = replace(parts, head=head or parts.head)
        self._batches = (
            CudaBatchRunner(parts, replace(provider, captured_batches=()))
            if isinstance(provider, Cuda)
            else BatchRunner(parts, provider, threads)
        )

    def of(self, label: int, sequences: Sequence[Steps]) -> Array:
        """Compute log(p / (1 - p)) for each sequence, where p is the probability of `label`."""
        outputs = np.array(self._batches.run(sequences), np.float64)  # [sequences, classes]
        if self._multi_label:
            own = outputs[:, label]
            return own if self._gives_logits else _log(own) - _log(1 - own)
        logits = outputs if self._gives_logits else _log(outputs)
        rivals: Array = np.logaddexp.reduce(np.delete(logits, label, axis=1), axis=1)
        return logits[:, label] - rivals


class Explainer:
    """Explains a model's answers, from any thread. It opens no plan until it is first asked."""

    def __init__(self, content: bytes, spec: ModelSpec, provider: Provider, threads: int) -> None:
        self._content = content
        self._spec = spec
        self._provider = provider
        self._threads = threads

    def questions(
        self,
        sequences: Sequence[Steps],
        answers: Sequence[Floats],
        focus: Focus | None = None,
        locate: Callable[[int], str] = "sequences[{}]".format,
    ) -> list[Question]:
        """Settle what to explain, from checked sequences and their answers. It runs nothing."""
        focus = focus or Focus()
        classes = self._spec.classes
        if focus.label is not None and focus.label not in classes:
            raise InputError(
                f"explain.label: expected one of {', '.join(classes):.200}, got {focus.label!r:.60}"
            )
        if focus.step is not None and self._spec.readout != "per_step":
            raise InputError(
                f"explain.step: expected none, since this model labels whole sequences, "
                f"got {focus.step}"
            )
        label = None if focus.label is None else classes.index(focus.label)
        return [
            self._question(steps, values, label, focus.step, locate(index))
            for index, (steps, values) in enumerate(zip(sequences, answers, strict=True))
        ]

    def explain(self, questions: Sequence[Question]) -> list[Explanation]:
        return list(map(self._explain, questions))

    def _question(
        self, steps: Steps, values: Floats, label: int | None, step: int | None, place: str
    ) -> Question:
        start, end = 0, len(steps)
        if self._spec.readout == "per_step":
            if step is None:
                step = self._most_telling_step(values, label)
            elif step >= end:
                raise InputError(f"explain.step: expected below {end}, as in {place}, got {step}")
            values, end = values[step], min(end, step + 1 + self._spec.delay)
        if self._spec.readout != "pooled":
            start = self._spec.framing.start(end, self._spec.window)
        if end - start > LONGEST_EXPLAINED:
            raise InputError(
                f"{place}: expected at most {LONGEST_EXPLAINED:,} steps to explain, "
                f"got {end - start:,}; send a part of it"
            )
        label = int(values.argmax()) if label is None else label
        return Question(steps[start:end], start, label, step, place)

    def _most_telling_step(self, values: Floats, label: int | None) -> int:
        """Find where the model is surest of something unusual; or else take the last step."""
        spec = self._spec
        if label is not None:
            return int(values[:, label].argmax())
        labels = values.argmax(axis=1)
        if spec.thresholds:
            unusual = (values >= spec.thresholds).any(axis=1)
        elif spec.background is not None:
            unusual = labels != spec.classes.index(spec.background)
        else:
            unusual = labels != np.bincount(labels).argmax()
        if spec.predicts_next_token or not unusual.any():
            return len(values) - 1
        return int(np.where(unusual, values.max(axis=1), 0).argmax())

    def _explain(self, question: Question) -> Explanation:
        stretches, _ = question.shape
        edges = np.arange(stretches + 1) * len(question.steps) // stretches

        def score(shown: Array) -> Array:
            return self._log_odds_with(question, np.diff(edges), shown)

        nothing = np.zeros(question.shape, bool)
        blank, whole = score(np.array([nothing, ~nothing])).tolist()
        points = (question.runs - 2) // question.walks
        return Explanation(
            label=self._spec.classes[question.label],
            step=question.step,
            log_odds=whole,
            blank_log_odds=blank,
            edges=question.start + edges,
            channels=self._spec.channels,
            evidence=share_out(score, question.shape, (blank, whole), question.walks, points),
        )

    def _log_odds_with(self, question: Question, lengths: Indices, shown: Array) -> Array:
        """Score each of `shown`, bool [stretches, channels], with the other cells made blank."""
        steps, found = question.steps, []
        at_once = max(1, _VALUES_AT_ONCE // steps.size)
        for first in range(0, len(shown), at_once):
            kept = np.repeat(shown[first : first + at_once], lengths, axis=1)
            variants = np.where(kept.reshape(-1, *steps.shape), steps, self._blank)
            with np.errstate(invalid="ignore"):
                found.append(self._log_odds.of(question.label, list(variants)))
        if not np.isfinite(log_odds := np.concatenate(found)).all():
            raise overflow_error(question.place)
        return log_odds

    @cached_property
    def _blank(self) -> Array:
        """The step that stands for no evidence. It has no gap, so a gap can be evidence."""
        if self._spec.vocabulary:
            return np.zeros((), np.int64)
        return np.array(self._spec.statistics.mean if self._spec.statistics else 0, np.float32)

    @cached_property
    def _log_odds(self) -> LogOdds:
        return LogOdds(cut(self._content), self._provider, self._threads)


def _rounded(values: Array) -> list[float]:
    rounded: list[float] = (values.round(_DECIMALS) + 0.0).tolist()  # adding 0 unsigns a zero
    return rounded


def _log(probabilities: Array) -> Array:
    logs: Array = np.log(probabilities.clip(min=_LEAST_PROBABILITY))
    return logs


def _for_last_step(parts: ModelParts) -> ModelParts:
    last: Reduction = "last"
    outputs = tuple((signal, last) for signal, _ in parts.program.outputs)
    program = replace(parts.program, outputs=outputs)
    return replace(parts, spec=parts.spec.model_copy(update={"readout": "last"}), program=program)


def _without_activation(head: onnx.ModelProto) -> onnx.ModelProto | None:
    """Drop a head's final softmax or sigmoid. Give None if it has none, as an import may not."""
    bare = onnx.ModelProto()
    bare.CopyFrom(head)
    makers = {name: node for node in bare.graph.node for name in node.output}
    last = makers[bare.graph.output[0].name]
    while last.op_type == "Identity" and last.input[0] in makers:
        last = makers[last.input[0]]
    if last.op_type not in ("Softmax", "Sigmoid"):
        return None
    last.op_type = "Identity"
    del last.attribute[:]
    return bare
