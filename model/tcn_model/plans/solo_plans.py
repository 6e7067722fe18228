"""Plans for a stream that has the model to itself, and goes through blocks of single steps.

They move no rows: each layer's past is an input, and its new row an output. A *far* layer reads
nothing from within the block, so its past's share is worked out ahead, for all the block's steps
at once, and a step reads only the weights of its newest tap.
"""

import onnx

from tcn_model.graph.model_file import ModelParts, input_type
from tcn_model.graph.program import Convolution
from tcn_model.graph.writer import FLOAT, GraphWriter
from tcn_model.plans.layouts import Rows, Value, as_matrix
from tcn_model.plans.lowering import Lowering


def write_solo_plan(parts: ModelParts, layers: list[Convolution], block: int) -> onnx.ModelProto:
    """Its inputs are the step and then each layer's past rows, or for a far one, their share.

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
    """From each layer's past rows, for every step of a block, to their share of its result."""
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
