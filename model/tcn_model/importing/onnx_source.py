"""Reads an exported ONNX file as a source."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, version_converter
from onnx.inliner import inline_local_functions
from onnx.utils import Extractor

from tcn_model.errors import InputError, ModelFileError
from tcn_model.graph.program import Input
from tcn_model.graph.tensors import ANY_BATCH, ANY_LENGTH, Axis, Tensor, WrongAxis, channel_axis
from tcn_model.importing.folding import FoldingInterpreter
from tcn_model.importing.onnx_answers import OnnxAnswers
from tcn_model.importing.options import Options
from tcn_model.importing.source import Source
from tcn_model.spec import METADATA_KEY, Axes

_OLDEST_OPSET = 13  # the readers follow the operators' meanings from here on


def read_onnx(path: Path, options: Options) -> Source:
    model = _with_one_output(_load(path), options.source_output)
    declared = _only_input(model.graph)
    candidates = _readings_of(declared, options.axes)
    entry, interpreter = _follow(model, declared.name, candidates)
    result = interpreter.values.get(model.graph.output[0].name)
    if not isinstance(result, Tensor) or result.lead or result.overhang:
        raise ModelFileError("expected an output for each sequence, or for each of its real steps")
    return Source(
        "onnx",
        result.signal,
        OnnxAnswers(model, declared.name, entry, result, interpreter.readouts),
        {"input": _in_words(entry)},
        None if entry.length == ANY_LENGTH else entry.length,
    )


def _load(path: Path) -> onnx.ModelProto:
    """Torch puts the weights in a second file. `onnx.load` reads none outside the same folder."""
    try:
        model = inline_local_functions(onnx.load(path, "protobuf"))
        if any(not found.domain and found.version < _OLDEST_OPSET for found in model.opset_import):
            model = version_converter.convert_version(model, _OLDEST_OPSET)
    except DecodeError:
        raise ModelFileError("it is not an ONNX file, or it is cut short") from None
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise ModelFileError(f"its graph or its weights can't be read: {error}") from None
    if not model.graph.node or not model.graph.output:
        raise ModelFileError("it holds no ONNX graph")
    if any(entry.key == METADATA_KEY for entry in model.metadata_props):
        raise ModelFileError("it is a model file already, and can be served as it is")
    return model


def _with_one_output(model: onnx.ModelProto, chosen: str | None) -> onnx.ModelProto:
    names = [output.name for output in model.graph.output]
    if len(names) == 1 and chosen in (None, *names):
        return model
    if chosen not in names:
        raise InputError(
            f"--source-output: expected the output that scores the classes, one of {names}"
            + (f", got {chosen!r}" if chosen else "")
        )
    return Extractor(model).extract_model([_only_input(model.graph).name], [chosen])


def _only_input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    weights = {held.name for held in graph.initializer}
    inputs = [declared for declared in graph.input if declared.name not in weights]
    if len(inputs) != 1:
        raise ModelFileError(
            f"expected one input, the sequence, got {[declared.name for declared in inputs]}; "
            "export the network without lengths, masks or streaming buffers"
        )
    return inputs[0]


def _readings_of(declared: onnx.ValueInfoProto, stated: Axes | None) -> list[Tensor]:
    """Each way in which the input's declared shape can be a batch of sequences."""
    element = declared.type.tensor_type.elem_type
    if element != TensorProto.FLOAT:
        kind = TensorProto.DataType.Name(element)
        raise ModelFileError(f"expected a float32 input, got {kind.lower()}")
    sizes = [max(dim.dim_value, 0) for dim in declared.type.tensor_type.shape.dim]  # 0 is free
    readings = []
    if len(sizes) in (2, 3):
        batch, *others = sizes
        for order, step in (("time-channels", 1), ("channels-time", -1)):
            length, width = [*others, 1][:2][::step]
            if width and length != 1 and stated in (None, order):
                inner: list[Axis] = ["time", channel_axis(width)]
                outer: Axis = "unit" if batch == 1 else "batch"
                axes = (outer, *inner[::step])[: len(sizes)]
                signal = Input(width, (), tokens=False)
                readings.append(Tensor(signal, axes, batch or ANY_BATCH, length or ANY_LENGTH))
    if not readings:
        raise ModelFileError(
            f"expected an input of [batch, {(stated or 'time-channels').replace('-', ', ')}], with "
            f"a fixed number of channels and more than one step, got {[n or '?' for n in sizes]}"
        )
    return readings


def _follow(
    model: onnx.ModelProto, name: str, candidates: list[Tensor]
) -> tuple[Tensor, FoldingInterpreter]:
    """Find the axis order in which the graph is causal; with fixed sizes, only the graph tells."""
    successes, failures = [], []
    for entry in candidates:
        interpreter = FoldingInterpreter(model)
        interpreter.values[name] = entry
        try:
            interpreter.run(model.graph)
            successes.append((entry, interpreter))
        except (LookupError, ValueError, TypeError) as error:
            raise ModelFileError(f"its graph is damaged ({error!r:.200})") from None
        except ModelFileError as error:
            progress = len(interpreter.values), not isinstance(error.__cause__, WrongAxis)
            failures.append((progress, error))
    if not successes:  # the reading that got further is the right one, and has the real fault
        raise max(failures, key=lambda failure: failure[0])[1]
    if len(successes) > 1:
        raise InputError("its graph works in either axis order; say which with --axes")
    return successes[0]


def _in_words(entry: Tensor) -> str:
    """As `[batch, channel = 3, time]`, with the sizes that are fixed."""
    names = ["batch", *("time" if axis == "time" else "channel" for axis in entry.axes[1:])]
    sizes = ["" if size in (ANY_BATCH, ANY_LENGTH) else f" = {size}" for size in entry.shape]
    return f"[{', '.join(name + size for name, size in zip(names, sizes, strict=True))}]"
