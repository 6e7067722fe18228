"""Reads an exported ONNX file as a source."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import NodeProto, TensorProto, helper, version_converter
from onnx.inliner import inline_local_functions
from onnx.reference import ReferenceEvaluator
from onnx.utils import Extractor

from tcn_model.arrays import Array, Floats
from tcn_model.engine.provider import CPU
from tcn_model.errors import InputError, ModelFileError
from tcn_model.graph.interpreter import Interpreter
from tcn_model.graph.operators.per_step import ELEMENTWISE
from tcn_model.graph.program import Input
from tcn_model.graph.tensors import (
    ANY_BATCH,
    ANY_LENGTH,
    Axis,
    Refusal,
    Stack,
    Tensor,
    WrongAxis,
    channel_axis,
)
from tcn_model.graph.writer import INT64
from tcn_model.importing.source import Options, Source
from tcn_model.spec import METADATA_KEY, Axes

_OLDEST_OPSET = 13  # the readers follow the operators' meanings from here on

_SIZED_BY_INPUT = {"ConstantOfShape", "Expand", "Range", "Tile"}
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)

_SHOWN = "steps shown to the readout"


class FoldingInterpreter(Interpreter):
    """Follows a sequence through a whole exported graph, and works out constants on the way.

    Exporters leave arithmetic on weights and on shapes in the graph. A model file has neither, so
    this is apart from the interpreter that loading uses.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._made_up: set[str] = set()  # constants that come from a free axis's stand-in size
        self.readouts: dict[str, int] = {}  # a reduction's output, and its input's time axis

    def read(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        try:
            if node.op_type == "If" and isinstance(inputs[0], np.ndarray):
                return self._read_branch(node, "then_branch" if inputs[0] else "else_branch")
            if node.op_type == "Shape" and isinstance(inputs[0], Tensor):
                return [self._measure(node, inputs[0])]
            if any(isinstance(value, Tensor | Stack) for value in inputs):
                return self._follow(node, inputs)
            return self._fold(node, inputs)
        except _MALFORMED as error:
            raise Refusal(f"its inputs or settings are not valid ({error!s:.200})") from None

    def _read_branch(self, node: NodeProto, name: str) -> list[Any]:
        branch = helper.get_node_attr_value(node, name)
        self.run(branch)
        return [self.values[output.name] for output in branch.output]

    def _measure(self, node: NodeProto, tensor: Tensor) -> Any:
        if tensor.batch == ANY_BATCH or tensor.length == tensor.framing.count(ANY_LENGTH):
            self._made_up.update(node.output)
        bounds = {found.name: found.i for found in node.attribute}
        return np.array(tensor.shape, np.int64)[bounds.get("start") : bounds.get("end")]

    def _follow(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        if node.op_type in ELEMENTWISE and self._made_up.intersection(node.input):
            raise Refusal("it computes with the sequence's size, which a stream doesn't have")
        results = super().read(node, inputs)
        source, result = inputs[0], results[0]
        summarised = isinstance(result, Tensor) and not result.has_steps
        if summarised and isinstance(source, Tensor) and "time" in source.axes:
            self.readouts[node.output[0]] = source.axes.index("time")
        return results

    def _fold(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        if self._made_up.intersection(node.input):
            if node.op_type in _SIZED_BY_INPUT:
                raise Refusal("it builds a tensor of the sequence's size, which a stream can't")
            self._made_up.update(node.output)
        feed = dict(zip(node.input, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            "fold",
            [helper.make_empty_tensor_value_info(name) for name in feed if name],
            [helper.make_empty_tensor_value_info(name) for name in node.output],
        )
        return list(map(np.asarray, ReferenceEvaluator(graph, self._opsets).run(None, feed)))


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
        result.framing,
    )


def _load(path: Path) -> onnx.ModelProto:
    """Load a graph, with the weights that torch puts in a second file in the same folder."""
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
    """List each way in which the input's declared shape can be a batch of sequences."""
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
    """Word an input as `[batch, channel = 3, time]`, with the sizes that are fixed."""
    names = ["batch", *("time" if axis == "time" else "channel" for axis in entry.axes[1:])]
    sizes = ["" if size in (ANY_BATCH, ANY_LENGTH) else f" = {size}" for size in entry.shape]
    return f"[{', '.join(name + size for name, size in zip(names, sizes, strict=True))}]"


class OnnxAnswers:
    """Runs one sequence among random others, so that any mixing across the batch would show.

    A graph of fixed length can't take a shorter sequence. That is continued with random steps,
    which a causal trunk never lets reach it, and the readout is shown only the real ones, repeated.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        input_name: str,
        entry: Tensor,
        result: Tensor,
        readouts: dict[str, int],
    ) -> None:
        self._input_name, self._entry, self._result = input_name, entry, result
        self._fixed = entry.length != ANY_LENGTH
        self._narrowed = self._fixed and bool(readouts)
        self._model = _with_chosen_steps(model, readouts) if self._narrowed else model

    def __call__(self, steps: Floats) -> Array:
        entry, count = self._entry, len(steps)
        batch = 2 if entry.batch == ANY_BATCH else entry.batch
        length = entry.length if self._fixed else count
        shape = batch, length, entry.signal.width
        sequences = np.random.default_rng(count).standard_normal(shape, np.float32)
        sequences[0, :count] = steps
        if len(entry.axes) == 2:
            sequences = sequences[:, :, 0]
        feed: dict[str, Array] = {
            self._input_name: np.moveaxis(sequences, 1, entry.axes.index("time"))
        }
        framing = self._result.framing
        frames = framing.count(length)
        if self._narrowed:
            feed[_SHOWN] = np.arange(-frames, 0) % framing.count(count)  # ends on the last real one
        try:
            rows = self._first_sequence(self._session.run(None, feed)[0], batch, frames)
            return rows.repeat(framing.stride, axis=0)[:count] if self._result.has_steps else rows
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelFileError(f"its graph doesn't run on {length} steps: {error}") from None

    @cached_property
    def _session(self) -> Any:
        return CPU.open(self._model)

    def _first_sequence(self, output: Array, batch: int, length: int) -> Array:
        """Pick out the first sequence's [time, outputs], which is one row if there is a readout."""
        parted = self._result.without_rows()
        sizes = {"batch": batch, "time": length, "channel": parted.signal.width}
        held: list[str] = [axis for axis in parted.axes if axis != "unit"]
        output = output.reshape([sizes[axis] for axis in held])
        output = output.transpose([held.index(axis) for axis in sizes if axis in held])
        first: Array = output.reshape(batch, -1, sizes["channel"])[0]
        return first


def _with_chosen_steps(model: onnx.ModelProto, readouts: dict[str, int]) -> onnx.ModelProto:
    """Copy a graph with one more input, which lists the steps that each reduction reads."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    graph.input.append(helper.make_tensor_value_info(_SHOWN, INT64, [None]))
    for at, node in reversed(list(enumerate(graph.node))):
        if (axis := readouts.get(node.output[0])) is not None:
            whole, node.input[0] = node.input[0], f"{_SHOWN} {at}"
            shown = helper.make_node("Gather", [whole, _SHOWN], [node.input[0]], axis=axis)
            graph.node.insert(at, shown)
    return copy
