"""Runs a model for its log-odds, which go on moving after a probability has rounded to 1."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from tcn_model.arrays import Array, Steps
from tcn_model.engine.engine import Engine
from tcn_model.engine.provider import Provider
from tcn_model.graph.model_file import ModelParts
from tcn_model.spec import Reduction

_LEAST_PROBABILITY = np.finfo(np.float32).tiny


class LogOdds:
    """Of a model that labels each step, it answers for the last."""

    def __init__(self, parts: ModelParts, provider: Provider, threads: int) -> None:
        if parts.spec.readout == "per_step":
            parts = _for_last_step(parts)
        head = _without_activation(parts.head)
        self._gives_logits = head is not None
        self._multi_label = parts.spec.thresholds is not None
        parts = replace(parts, head=head or parts.head)
        self._engine = Engine(parts, provider.for_occasional_use(), threads, 0)

    def of(self, label: int, sequences: Sequence[Steps]) -> Array:
        """log(p / (1 - p)) for each sequence, where p is the probability of `label`."""
        outputs = np.array(self._engine.classify(sequences), np.float64)  # [sequences, classes]
        if self._multi_label:
            own = outputs[:, label]
            return own if self._gives_logits else _log(own) - _log(1 - own)
        logits = outputs if self._gives_logits else _log(outputs)
        rivals: Array = np.logaddexp.reduce(np.delete(logits, label, axis=1), axis=1)
        return logits[:, label] - rivals


def _log(probabilities: Array) -> Array:
    logs: Array = np.log(probabilities.clip(min=_LEAST_PROBABILITY))
    return logs


def _for_last_step(parts: ModelParts) -> ModelParts:
    last: Reduction = "last"
    outputs = tuple((signal, last) for signal, _ in parts.program.outputs)
    program = replace(parts.program, outputs=outputs)
    return replace(parts, spec=parts.spec.model_copy(update={"readout": "last"}), program=program)


def _without_activation(head: onnx.ModelProto) -> onnx.ModelProto | None:
    """None where it ends in no softmax or sigmoid, as an imported model's head may."""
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
