"""Writes the plans for streams.

A layer's ring holds `(kernel - 1) * dilation` past steps, but a new step reads only `kernel - 1`
of them. The step and chunk plans gather just those rows, for many streams at once, update the
states in place, and have one output, `result`.

The solo plans are for a stream that has the model to itself, and goes through blocks of single
steps. They move no rows: each layer's past is an input, and its new row an output. A *far* layer
reads nothing from within the block, so its past's share is worked out ahead, for all the block's
steps at once, and a step reads only the weights of its newest tap.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import onnx
from onnx.helper import np_dtype_to_tensor_dtype

from tcn_model.graph.model_file import ModelParts, input_type
from tcn_model.graph.program import Convolution
from tcn_model.graph.writer import DOUBLE, FLOAT, INT64, GraphWriter
from tcn_model.plans.layouts import Rows, Value, as_matrix
from tcn_model.plans.lowering import Lowering
from tcn_model.plans.stream_state import Bank, State, StreamLayout
from tcn_model.spec import Reduction


def write_step_plan(
    parts: ModelParts, layout: StreamLayout, by_layer: bool = False
) -> onnx.ModelProto:
    """Write the plan that answers one step of each stream, from `steps`, `slots` and `offsets`.

    A lone step is nearly all overhead, so this plan works out for itself where its rows lie.
    Gathering them `by_layer` takes more nodes, and copies less.
    """
    return _OneStep(parts, layout).finish(by_layer)


def write_chunk_plan(parts: ModelParts, layout: StreamLayout) -> onnx.ModelProto:
    """Write the plan for `n` steps of each of `S` streams, as `n * S` rows, oldest step first.

    A layer with dilation `d` takes `(kernel - 1) * min(d, n)` past steps. With the new rows after
    those, each tap stands `min(d, n)` steps from the next, so one plan serves every chunk size.
    A pooled model answers at each chunk's end, and any other at the `wanted` rows.
    """
    return _SeveralSteps(parts, layout).finish()


def write_clearing_plan(layout: StreamLayout) -> onnx.ModelProto:
    """Write the plan that makes `slots` ready for new streams."""
    writer = GraphWriter()
    node = writer.node
    slots = writer.input("slots", INT64, ["streams", 1, 1])
    writer.output("result", node("Cast", slots, to=FLOAT))
    for state in layout.states:
        places = node("Add", node("Mul", slots, [state.rows]), np.arange(state.rows)[:, None])
        shape = node("Concat", node("Shape", places, end=2), [state.width], axis=0)
        writer.overwrite(_declare(writer, state), places, node("Expand", state.blank, shape))
    return writer.finish()


def taps_name(layer: Convolution) -> str:
    """Name the chunk plan's input that lists, for each new row, the rows that it reads."""
    return f"taps_{layer.kernel}_{layer.dilation}"


def _declare(writer: GraphWriter, state: State) -> str:
    element = np_dtype_to_tensor_dtype(state.blank.dtype)
    return writer.input(state.name, element, [f"{state.name}_rows", state.width])


class _StreamLowering(Lowering):
    def __init__(self, parts: ModelParts, layout: StreamLayout) -> None:
        self.writer = GraphWriter()
        super().__init__(parts.program, Rows(self.writer))
        self.banks, self.pools, self._head = layout.banks, layout.pools, parts.head
        self.past: dict[Convolution, str] = {}
        element, shape = input_type(self.program)
        self.steps = self.writer.input("steps", element, ["rows", *shape[2:]])
        for state in layout.states:
            _declare(self.writer, state)

    def multiply(self, rows: str, layer: Convolution) -> Value:
        """Apply a layer to `rows`, which is [rows, kernel * source width], oldest tap first."""
        return Value(self.node("Gemm", rows, as_matrix(layer.weight), layer.bias), layer.width)

    def new_rows(self, bank: Bank) -> list[str]:
        return [self.values[signal].name for signal in bank.rings]

    def pooled(
        self, reduce: Callable[[list[int], Reduction], str], slots: str, seen: str
    ) -> list[str]:
        """Fold reductions of the new steps into the totals. `slots` and `seen` are [streams, 1]."""
        node, features = self.node, []
        streams, counts = node("Squeeze", slots, [1]), node("Cast", seen, to=DOUBLE)
        for reduction, outputs, state in self.pools:
            total = reduce(outputs, reduction)
            if state:
                before = node("Gather", state.name, streams)
                total = node("Add" if reduction == "mean" else "Max", before, total)
                self.writer.overwrite(state.name, slots, total)
            if reduction == "mean":
                total = node("Cast", node("Div", total, counts), to=FLOAT)
            features.append(total)
        return features

    def answer(self, features: Sequence[str]) -> onnx.ModelProto:
        [answers] = self.writer.include(self._head, self.writer.joined(features), "head")
        self.writer.output("result", answers)
        return self.writer.finish()


class _OneStep(_StreamLowering):
    def __init__(self, parts: ModelParts, layout: StreamLayout) -> None:
        super().__init__(parts, layout)
        self._slots = self.writer.input("slots", INT64, ["rows", 1, 1])
        self._offsets = self.writer.input("offsets", INT64, ["rows", 1, 1])
        self._places, self._lengths = layout.places(steps=1)

    def finish(self, by_layer: bool) -> onnx.ModelProto:
        node, count = self.node, len(self.banks)
        reads, writes = self._lengths[:count], self._lengths[count:]
        sizes = list(chain(*reads) if by_layer else map(sum, reads)) + list(map(sum, writes))
        places = iter(self.writer.split(self._locate(), sizes, len(sizes), 1) if count else [])
        for bank in self.banks:
            name = bank.state.name
            if by_layer:
                pasts = [node("Flatten", node("GatherND", name, next(places))) for _ in bank.layers]
            else:
                widths = [(layer.kernel - 1) * bank.state.width for layer in bank.layers]
                rows = node("Flatten", node("Gather", name, next(places)))
                pasts = self.writer.split(rows, widths, len(widths), axis=1)
            self.past.update(zip(bank.layers, pasts, strict=True))
        self._outputs = features = self.write(self.steps)
        for bank in self.banks:
            rows = node(
                "Reshape", self.writer.joined(self.new_rows(bank)), [0, -1, bank.state.width]
            )
            self.writer.overwrite(bank.state.name, next(places), rows)
        if self.pools:
            seen = node("Add", node("Flatten", self._offsets), [1])
            features = self.pooled(self._reduce, node("Flatten", self._slots), seen)
        return self.answer(features)

    def convolve(self, layer: Convolution) -> Value:
        new, width = self.values[layer.sources[0]]
        if not layer.reach:
            return self.multiply(new, layer)
        if width < layer.width:  # then joining the inputs moves less than adding two products
            return self.multiply(self.writer.joined([self.past[layer], new]), layer)
        weight = as_matrix(layer.weight)
        from_past = self.node("Gemm", self.past[layer], weight[:-width], layer.bias)
        return Value(self.node("Gemm", new, weight[-width:], from_past), layer.width)

    def _locate(self) -> str:
        """Find each bank's rows to read, then each one's rows to write, as [streams, rows, 1]."""
        node = self.node
        step, start, size, slot_rows = (column[:, None] for column in self._places)
        in_ring = node("Mod", node("Add", self._offsets, step + size), size)
        return node("Add", node("Add", in_ring, start), node("Mul", self._slots, slot_rows))

    def _reduce(self, outputs: list[int], reduction: Reduction) -> str:
        step = self.writer.joined([self._outputs[index] for index in outputs])
        return self.node("Cast", step, to=DOUBLE) if reduction == "mean" else step


class _SeveralSteps(_StreamLowering):
    """Writes the chunk plan, which is told by its inputs which rows to read and write."""

    def finish(self) -> onnx.ModelProto:
        node, writer = self.node, self.writer
        kernels = {taps_name(layer): layer.kernel for bank in self.banks for layer in bank.layers}
        for name, kernel in kernels.items():
            writer.input(name, INT64, ["rows", kernel])
        for bank in self.banks:
            name, count = bank.state.name, len(bank.layers)
            rows = node("Gather", name, writer.input(f"{name}_reads", INT64, [None]))
            sizes = writer.input(f"{name}_sizes", INT64, [count])
            self.past.update(zip(bank.layers, writer.split(rows, sizes, count, 0), strict=True))
        self._outputs = self.write(self.steps)
        for bank in self.banks:
            name = bank.state.name
            # None of the past rows is kept. They are here so that the reading must come first.
            rows = node("Concat", *self.new_rows(bank), self.past[bank.layers[0]], axis=0)
            kept = node("Gather", rows, writer.input(f"{name}_kept", INT64, [None]))
            writer.overwrite(name, writer.input(f"{name}_writes", INT64, [None, 1]), kept)
        if self.pools:
            return self.answer(self.pooled(self._reduce, self._slots, self._by_stream("ends")))
        wanted = writer.input("wanted", INT64, [None])
        return self.answer([node("Gather", output, wanted) for output in self._outputs])

    def convolve(self, layer: Convolution) -> Value:
        rows = self.values[layer.sources[0]].name
        if layer.reach:
            rows = self.node("Concat", self.past[layer], rows, axis=0)
            rows = self.node("Flatten", self.node("Gather", rows, taps_name(layer)))
        return self.multiply(rows, layer)

    @cached_property
    def _slots(self) -> str:
        return self._by_stream("slots")

    def _by_stream(self, name: str) -> str:
        return self.writer.input(name, INT64, ["streams", 1])

    def _reduce(self, outputs: list[int], reduction: Reduction) -> str:
        node = self.node
        steps = self.writer.joined([self._outputs[index] for index in outputs])
        width = sum(self.program.outputs[index][0].width for index in outputs)
        shape = node("Concat", [-1], node("Shape", self._slots, end=1), [width], axis=0)
        steps = node("Reshape", steps, shape)  # [steps, streams, width]
        if reduction == "mean":
            return node("ReduceSum", node("Cast", steps, to=DOUBLE), [0], keepdims=0)
        if reduction == "max":
            return node("ReduceMax", steps, [0], keepdims=0)
        return node("Gather", steps, np.int64(-1))


def write_solo_plan(parts: ModelParts, layers: list[Convolution], block: int) -> onnx.ModelProto:
    """Write the plan that takes a step and then each layer's past rows, or a far one's share.

    Its outputs are the answer and then each layer's new row.
    """
    writer = GraphWriter()
    element, shape = input_type(parts.program)
    step = writer.input("step", element, [1, *shape[2:]])
    trunk = _Solo(parts, writer, layers, block)
    features = writer.joined(trunk.write(step))
    writer.output("result", *writer.include(parts.head, features, "head"))
    for layer in layers:
        writer.expose(trunk.values[layer.sources[0]].name)
    return writer.finish()


def write_ahead_plan(far: list[Convolution], block: int) -> onnx.ModelProto:
    """Write the plan that turns far layers' past rows into their shares, for a whole block."""
    writer = GraphWriter()
    for index, layer in enumerate(far):
        past = writer.input(f"past_{index}", FLOAT, [block, past_width(layer)])
        writer.expose(_share(writer, layer, past))
    return writer.finish()


def past_width(layer: Convolution) -> int:
    return (layer.kernel - 1) * layer.sources[0].width


def _share(writer: GraphWriter, layer: Convolution, past: str) -> str:
    return writer.node("Gemm", past, as_matrix(layer.weight[:, :, :-1]), layer.bias)


class _Solo(Lowering):
    def __init__(
        self, parts: ModelParts, writer: GraphWriter, layers: list[Convolution], block: int
    ) -> None:
        super().__init__(parts.program, Rows(writer))
        self._shares: dict[Convolution, str] = {}
        for index, layer in enumerate(layers):
            is_far = layer.dilation >= block
            width = layer.width if is_far else past_width(layer)
            past = writer.input(f"past_{index}", FLOAT, [1, width])
            self._shares[layer] = past if is_far else _share(writer, layer, past)

    def convolve(self, layer: Convolution) -> Value:
        new, newest_tap = self.values[layer.sources[0]].name, as_matrix(layer.weight[:, :, -1:])
        share = self._shares.get(layer, layer.bias[None])
        return Value(self.node("Gemm", new, newest_tap, share), layer.width)
