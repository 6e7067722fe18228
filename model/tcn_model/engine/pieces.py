"""Runs a very long sequence in pieces, which keeps its memory bounded.

Each piece leads in with the receptive field before it, so its own steps come out as in the whole.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.provider import Provider
from tcn_model.graph.model_file import ModelParts
from tcn_model.plans.batch_plan import write_piece_plan, write_plan
from tcn_model.plans.batch_trunks import EveryStep
from tcn_model.plans.pools import STRETCH


class PieceRunner:
    """For a pooled or per-step model. Few meet such a sequence, so its plans open on first use."""

    def __init__(
        self, parts: ModelParts, provider: Provider, new_trunk: Callable[[], EveryStep]
    ) -> None:
        self._parts, self._provider, self._new_trunk = parts, provider, new_trunk
        program = parts.program
        self._lead = -(-(program.receptive_field - 1) // STRETCH) * STRETCH
        self.longest = max(64 * provider.tile_values // program.widest, 4 * self._lead, STRETCH)

    def run(self, steps: Steps) -> Floats:
        """[classes], or [time, classes] from a model that labels each step."""
        if self._parts.spec.readout == "per_step":
            return np.concatenate(
                [
                    self._trunk.run(None, {"sequences": piece[None]})[0][0, lead:]
                    for piece, lead in self._pieces(steps)
                ]
            )
        mean, most = np.float64(0), np.float32(-np.inf)
        for piece, lead in self._pieces(steps):
            [last] = self._trunk.run(None, {"sequences": piece[None], "lead": np.array([lead])})
            mean = mean + last.astype(np.float64) * ((len(piece) - lead) / len(steps))
            most = np.maximum(most, last)
        signals, reductions = zip(*self._parts.program.outputs, strict=True)
        kinds = np.repeat(reductions, [signal.width for signal in signals])
        features = np.select([kinds == "mean", kinds == "max"], [mean, most], last)
        feed = {self._parts.head.graph.input[0].name: features.astype(np.float32)}
        answer: Floats = self._head.run(None, feed)[0][0]
        return answer

    def _pieces(self, steps: Steps) -> Iterator[tuple[Steps, int]]:
        """Each with the number of its steps that only lead in."""
        yield steps[: self.longest], 0
        for start in range(self.longest, len(steps), self.longest - self._lead):
            yield steps[start - self._lead :][: self.longest], self._lead

    @cached_property
    def _trunk(self) -> Any:
        if self._parts.spec.readout == "per_step":
            return self._provider.open(write_plan(self._parts, self._new_trunk()))
        return self._provider.open(write_piece_plan(self._new_trunk()))

    @cached_property
    def _head(self) -> Any:
        return self._provider.open(self._parts.head)
