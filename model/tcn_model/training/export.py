"""Writes a trained network as a model file, once that file has matched the network."""

import copy
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from tcn_model.arrays import Steps
from tcn_model.atomic import write_atomically
from tcn_model.engine.probes import plausible_steps
from tcn_model.engine.provider import CPU, TOLERANCE
from tcn_model.engine.selfcheck import run_plain
from tcn_model.errors import TrainingError
from tcn_model.framing import Framing
from tcn_model.graph.folding import fold
from tcn_model.graph.interpreter import interpret
from tcn_model.graph.model_file import join
from tcn_model.graph.rewriting import simplified
from tcn_model.graph.writer import OPSET
from tcn_model.model import Model
from tcn_model.plans.trunk_graph import write_trunk
from tcn_model.spec import Description
from tcn_model.training.network.tcn import Classifier, without_weight_norm


def export(network: Classifier, description: Description, path: Path, pooled_window: int) -> None:
    """Replace `path` with the model, or leave it as it was."""
    write_atomically(path, serialize(network, description, pooled_window))


def serialize(
    network: Classifier, description: Description, pooled_window: int, samples: Sequence[Steps] = ()
) -> bytes:
    """Make the model file, and check it against the network on probes and on `samples`."""
    network = copy.deepcopy(network).cpu().eval()
    if not all(values.isfinite().all() for values in network.state_dict().values()):
        raise TrainingError("the network's weights are not finite, so no model was written")

    example = torch.from_numpy(np.stack([plausible_steps(description, 5 * network.stride)] * 2))
    trunk = _ReducedTensors(network)
    with torch.no_grad():
        features = torch.cat(trunk(example), dim=2)[:, 0]
    activation = nn.Sigmoid() if description.thresholds else nn.Softmax(dim=-1)
    reductions = [reduction for _, reduction in network.reductions]
    graph, framing = to_onnx(trunk, example), Framing()
    if network.stride > 1:
        program, framing = fold(simplified(interpret(graph, reductions)))
        graph = write_trunk(program)
    head = to_onnx(nn.Sequential(network.head, activation), features)
    content = join(graph, reductions, head, description, pooled_window, framing)
    probes = [plausible_steps(description, length) for length in (1, 2, 67 * network.stride)]
    _check_against_torch(content, network, activation, [*probes, *samples])
    Model(content, CPU)  # checks the plans too
    return content


def to_onnx(module: nn.Module, example: Tensor, free_axes: Any = None) -> onnx.ModelProto:
    """Export a module. That is far faster with no free axes, and `join` uses only widths."""
    # The exporter's notices are about torch's own internals, which no user can act on.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            without_weight_norm(module.eval()),
            (example,),
            dynamic_shapes=(free_axes,) if free_axes else None,
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


class _ReducedTensors(nn.Module):
    """Wraps the trunk, to give one output for each reduction."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.trunk = network.trunk
        self.picks = [index for index, _ in network.reductions]

    def forward(self, sequences: Tensor) -> list[Tensor]:
        outputs = self.trunk(sequences, None)
        return [outputs[index] for index in self.picks]


def _check_against_torch(
    content: bytes, network: Classifier, activation: nn.Module, probes: Sequence[Steps]
) -> None:
    session = CPU.open(content)
    for steps in probes:
        with torch.no_grad():
            logits = network(torch.tensor(steps[None]), torch.tensor([len(steps)]))
        error = np.abs(run_plain(session, steps) - activation(logits)[0].numpy()).max()
        if not error <= TOLERANCE:
            raise TrainingError(
                f"the exported graph differs from the network by {error:.2g} on a sequence of "
                f"{len(steps)} steps, so no model was written"
            )
