"""Converts a float32 model file to an int8 one that fits the given sequences."""

from collections.abc import Sequence

import onnx

from tcn_model.arrays import Steps
from tcn_model.engine.provider import CPU, TOLERANCE
from tcn_model.errors import QuantizationError
from tcn_model.graph.model_file import cut, join, serialize
from tcn_model.model import Model
from tcn_model.plans.trunk_graph import write_trunk
from tcn_model.quantizing.calibration import measure, sample
from tcn_model.quantizing.comparison import Comparison
from tcn_model.quantizing.rounding import Rounder, roundable
from tcn_model.spec import Description, Quantization


def quantized(source: Model, sequences: Sequence[Steps]) -> Model:
    """Make an int8 model whose ranges fit these sequences. Nothing says yet what it has lost."""
    parts = cut(source.content)
    if parts.program.is_quantized:
        raise QuantizationError("expected a float32 model, got one that is int8 already")
    signals = roundable(parts.program)
    if not signals:
        raise QuantizationError(
            "expected a network with only ReLUs and sums between its convolutions, as `tcn train "
            "--no-bands` makes; this one has other operators, which int8 can't compute exactly"
        )
    window, framing = parts.spec.window, parts.spec.framing
    stretches = sample(list(map(framing.of_sequence, sequences)), parts.program.receptive_field)
    levels = measure(parts.program, signals, stretches)
    trunk = Rounder(parts.program, levels).program()
    reductions = [reduction for _, reduction in trunk.outputs]
    description = Description(
        **{name: getattr(parts.spec, name) for name in Description.model_fields}
    )
    content = join(write_trunk(trunk), reductions, parts.head, description, window, framing)
    return Model(content, CPU)


def accept(source: Model, rounded: Model, comparison: Comparison, max_loss: float) -> bytes:
    """Write a record of what it lost into the int8 file, or refuse it if that is too much."""
    if round(comparison.loss, 9) > max_loss:
        lost = "lost" if comparison.accuracy else "may have lost"
        raise QuantizationError(
            f"the int8 model {lost} {100 * comparison.loss:.3g} points of accuracy, and --max-loss "
            f"allows {100 * max_loss:g}, so no model was written"
        )
    if not comparison.stream_difference <= TOLERANCE:
        raise QuantizationError(
            f"the int8 model's streams differ from its batches by "
            f"{comparison.stream_difference:.2g}, so no model was written"
        )
    accuracy = comparison.accuracy
    record = Quantization(
        type="int8",
        source_version=source.version,
        agreement=comparison.agreement,
        accuracy_change=accuracy.int8 - accuracy.float32 if accuracy else None,
    )
    file = onnx.load_model_from_string(rounded.content)
    return serialize(file, rounded.spec.model_copy(update={"quantization": record}))
