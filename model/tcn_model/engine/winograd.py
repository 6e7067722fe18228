"""Runs a pooled model with wide layers through its Winograd plan, where that is the faster."""

from functools import lru_cache, partial

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.provider import Provider
from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.writer import GraphWriter
from tcn_model.plans.batch_plan import write_plan
from tcn_model.plans.layouts import Planes
from tcn_model.plans.winograd import WinogradTrunk, saving, wide_layers
from tcn_model.plans.winograd_tiles import find_rows


class WinogradRunner:
    def __init__(self, parts: ModelParts, provider: Provider) -> None:
        trunk = WinogradTrunk(parts.program, Planes(GraphWriter()))
        self._session = provider.open(write_plan(parts, trunk), few_shapes=True)
        self._saving = lru_cache(4096)(partial(saving, wide_layers(parts.program)))
        self._rows = lru_cache(8)(partial(find_rows, trunk.routes))

    @classmethod
    def of(cls, parts: ModelParts, provider: Provider) -> "WinogradRunner | None":
        return cls(parts, provider) if wide_layers(parts.program) else None

    def pays(self, batch: int, time: int) -> bool:
        return self._saving(batch, time) > 0

    def run(self, sequences: Steps) -> Floats:
        """From [batch, time, ...] to [batch, classes]."""
        feed = {"sequences": sequences, **self._rows(*sequences.shape[:2])}
        answers: Floats = self._session.run(["probabilities"], feed)[0]
        return answers
