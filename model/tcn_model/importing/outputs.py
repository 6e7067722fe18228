"""Works out what a source's outputs are, and how they become probabilities."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tcn_model.arrays import Array
from tcn_model.errors import InputError
from tcn_model.graph.program import Concatenation, Elementwise, Selection, Signal, Softmax, Summary

_ROUNDING = 1e-5
_SIGMOIDS = ("Sigmoid", "HardSigmoid")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "Clip", "Cast")


@dataclass(frozen=True)
class OutputKind:
    """Says what a source's outputs are, and turns them into probabilities."""

    meaning: str
    activation: Literal["Softmax", "Sigmoid"] | None = None
    multi_label: bool = False
    binary: bool = False  # one output, for the second of two classes

    def signal(self, output: Signal) -> Signal:
        if self.activation == "Softmax":
            output = Softmax(output.width, (output,), "Softmax")
        elif self.activation == "Sigmoid":
            output = Elementwise.of("Sigmoid", output)
        if self.binary:
            return Concatenation(
                2, (Elementwise.of("Sub", np.array(1, np.float32), output), output)
            )
        return output

    def apply(self, outputs: Array) -> Array:
        """Do in NumPy, on [rows, outputs], what `signal` adds to the graph."""
        if self.activation == "Softmax":
            outputs = np.exp(outputs - _log_total(outputs))
        elif self.activation == "Sigmoid":
            outputs = np.exp(-np.logaddexp(0, -outputs))
        return np.hstack([1 - outputs, outputs]) if self.binary else outputs


def find_output_kind(output: Signal, samples: Array, multi_label: bool) -> OutputKind:
    """Judge by the source's answers, [rows, outputs], since a softmax is spelt in many ways."""
    operator = _last_operator(output)
    squashed = operator in (*_SIGMOIDS, "Softmax") and _near(samples.clip(0, 1), samples)
    if output.width == 1:
        kind = (
            OutputKind("one probability, taken as the second class's", binary=True)
            if squashed
            else OutputKind("one logit, taken as the second class's", "Sigmoid", binary=True)
        )
    elif operator not in _SIGMOIDS and samples.min() >= 0 and _near(samples.sum(axis=1), 1):
        kind = OutputKind("probabilities, for one label")
    elif squashed:
        kind = OutputKind("a probability for each class, for several labels", multi_label=True)
    elif operator == "LogSoftmax" or _near(_log_total(samples), 0):
        kind = OutputKind("log-probabilities, for one label", "Softmax")
    elif multi_label:
        kind = OutputKind("logits, for several labels: a sigmoid is added", "Sigmoid", True)
    else:
        meaning = (
            "logits, taken for one label: a softmax is added (for several, give --multi-label)"
        )
        kind = OutputKind(meaning, "Softmax")
    if multi_label and not kind.multi_label:
        raise InputError(f"--multi-label and --thresholds don't apply: it gives {kind.meaning}")
    return kind


def _last_operator(signal: Signal) -> str | None:
    """Find what set the range of the values, past whatever picks, averages or clips them."""
    if isinstance(signal, Elementwise | Softmax) and signal.operator not in _ARITHMETIC:
        return signal.operator
    if not isinstance(signal, Summary | Selection | Concatenation | Elementwise):
        return None
    operators = set(map(_last_operator, signal.sources))
    return operators.pop() if len(operators) == 1 else None


def _log_total(logits: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(logits, axis=1, keepdims=True))


def _near(values: Array, target: Array | float) -> bool:
    return bool(np.abs(values - target).max() < _ROUNDING)
