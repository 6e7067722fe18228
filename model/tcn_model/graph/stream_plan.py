"""The plan for streams: gathered rows in, new rows out.

A run takes `n` new steps of each of `S` streams as `n * S` rows, oldest step first. A layer with
kernel `k` and dilation `d` also takes `(k - 1) * min(d, n)` past steps of its input: all that the
new steps read. With the new rows after those, every tap stands `min(d, n)` steps from the next,
so one plan serves every chunk size, with one Gather and one matrix product a layer.
"""

from collections import defaultdict
from dataclasses import dataclass

import onnx

from tcn_model.graph.layouts import Rows, Value, as_matrix
from tcn_model.graph.lowering import Lowering
from tcn_model.graph.model_file import input_type
from tcn_model.graph.program import Convolution, Program
from tcn_model.graph.writer import FLOAT, INT64, GraphWriter


@dataclass(frozen=True)
class Ring:
    """The past of one layer's input."""

    name: str  # the plan's input for the past rows
    kernel: int
    dilation: int

    @property
    def size(self) -> int:
        return (self.kernel - 1) * self.dilation

    @property
    def taps_name(self) -> str:
        """The plan's input that lists, for each new row, the `kernel` rows that it reads."""
        return f"taps_{self.kernel}_{self.dilation}"


@dataclass(frozen=True)
class StreamPlan:
    """Its outputs are the features, and then, for each width, the new rows of all those rings."""

    graph: onnx.ModelProto
    rings: dict[int, list[Ring]]  # by width


def write_stream_plan(program: Program) -> StreamPlan:
    writer = GraphWriter()
    element, shape = input_type(program)
    lowering = _NewSteps(program, Rows(writer))
    outputs = lowering.write(writer.input("steps", element, ["rows", *shape[2:]]))
    writer.output("features", writer.node("Concat", *outputs, axis=1))
    for width, rows in lowering.new_rows.items():
        writer.output(f"new_{width}", writer.node("Concat", *rows, axis=0))
    return StreamPlan(writer.finish(), dict(lowering.rings))


class _NewSteps(Lowering):
    def __init__(self, program: Program, layout: Rows) -> None:
        super().__init__(program, layout)
        self.rings: dict[int, list[Ring]] = defaultdict(list)
        self.new_rows: dict[int, list[str]] = defaultdict(list)
        self._declared_taps: set[str] = set()

    def convolve(self, layer: Convolution) -> Value:
        rows, width = self.values[layer.sources[0]]
        if layer.reach:
            ring = Ring(f"past_{width}_{len(self.rings[width])}", layer.kernel, layer.dilation)
            self.rings[width].append(ring)
            self.new_rows[width].append(rows)
            past = self.layout.writer.input(ring.name, FLOAT, [None, width])
            taps = self.node("Gather", self.node("Concat", past, rows, axis=0), self._taps(ring))
            rows = self.node("Flatten", taps)  # [rows, kernel * width]
        return Value(self.node("Gemm", rows, as_matrix(layer.weight), layer.bias), layer.width)

    def _taps(self, ring: Ring) -> str:
        if ring.taps_name not in self._declared_taps:
            self._declared_taps.add(ring.taps_name)
            self.layout.writer.input(ring.taps_name, INT64, ["rows", ring.kernel])
        return ring.taps_name
