"""Holds a block of one stream's steps, laid out so that no step has to move any of it."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise, repeat
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from tcn_model.arrays import Array, Floats, Indices, Steps, whole_rows
from tcn_model.engine.probes import plausible_steps
from tcn_model.engine.provider import Provider
from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.program import Convolution
from tcn_model.plans.stream_plans import write_ahead_plan, write_solo_plan
from tcn_model.plans.stream_state import Bank, StreamLayout


class Tape:
    """Each step of a block has a binding of its own, which points at that step's rows."""

    def __init__(self, parts: ModelParts, provider: Provider, block: int) -> None:
        layout = StreamLayout(parts.program)
        self._places, lengths = layout.places(block)
        ends = pairwise(accumulate(map(sum, lengths), initial=0))
        spans, count = [slice(*pair) for pair in ends], len(layout.banks)
        self._tracks = list(map(_Track, layout.banks, repeat(block), spans, spans[count:]))
        self._loaded_from = self._places.step
        self._step = plausible_steps(parts.spec, 1)
        self._result = np.zeros((1, len(parts.spec.classes)), np.float32)

        pasts = {layer: rows for track in self._tracks for layer, rows in track.pasts.items()}
        news = [rows for track in self._tracks for rows in track.news.values()]
        self._ahead = None
        if far := [layer for layer in pasts if layer.dilation >= block]:
            shares = {layer: np.zeros((block, 1, layer.width), np.float32) for layer in far}
            session = provider.open(write_ahead_plan(far, block), few_shapes=True)
            inputs = [np.reshape(pasts[layer], (block, -1), copy=False) for layer in far]
            self._ahead = session, _bind(session, inputs, [one[:, 0] for one in shares.values()])
            pasts |= shares
        session = provider.open(write_solo_plan(parts, list(pasts), block), few_shapes=True)
        self._run = session.run_with_iobinding
        self._bindings = [
            _bind(
                session,
                [self._step, *(rows[at] for rows in pasts.values())],
                [self._result, *(rows[at] for rows in news)],
            )
            for at in range(block)
        ]

    def load(self, rings: Mapping[str, Array], slot: int, offset: int) -> None:
        """Begin a block, from a slot that holds its stream up to `offset`."""
        self._loaded_from = places = self._places.locate(slot, offset)
        for track in self._tracks:
            track.rows[track.loaded] = rings[track.name].take(places[track.reads])
        if self._ahead:
            session, binding = self._ahead
            session.run_with_iobinding(binding)

    def step(self, position: int, step: Steps) -> Floats:
        self._step[...] = step
        self._run(self._bindings[position])
        return self._result.copy()

    def save(self, rings: Mapping[str, Array]) -> None:
        """Write a finished block to the slot that it was loaded from."""
        for track in self._tracks:
            rings[track.name][self._loaded_from[track.writes]] = track.rows.take(track.saved)


class _Track:
    """A bank's part of the tape. `pasts` and `news` hold a view for each layer and step."""

    def __init__(self, bank: Bank, block: int, reads: slice, writes: slice) -> None:
        self.name = bank.state.name
        self.reads, self.writes = reads, writes  # among a block's places
        spans = [_lay_out(layer, block) for layer in bank.layers]
        starts = np.cumsum([0, *(new.max() + 1 for _, new in spans)])
        rows = np.zeros((starts[-1], bank.state.width), np.float32)
        self.rows = whole_rows(rows)
        self.pasts: dict[Convolution, Sequence[Floats] | Floats] = {}
        self.news: dict[Convolution, Sequence[Floats]] = {}
        loaded, written = [], {}
        for layer, start, (past, new) in zip(bank.layers, starts, spans, strict=False):
            past, new, taps = start + past, start + new, layer.kernel - 1
            if layer.dilation >= block:
                self.pasts[layer] = rows[start : new[0]]
            else:
                self.pasts[layer] = [rows[at : at + taps].reshape(1, -1) for at in past]
            self.news[layer] = [rows[at : at + 1] for at in new]
            loaded.append((past[: layer.dilation] + np.arange(taps)[:, None]).ravel())
            written[layer.sources[0]] = new
        self.loaded = np.concatenate(loaded)
        self.saved = np.concatenate(
            [written[signal][1 - ring.size :] for signal, ring in bank.rings.items()]
        )


def _lay_out(layer: Convolution, block: int) -> tuple[Indices, Indices]:
    """For each step, where its past rows start, and where its new row goes.

    Steps that are a dilation apart stand side by side, so a step's taps need no gathering.
    """
    steps, taps = np.arange(block), layer.kernel - 1
    if layer.dilation >= block:
        return steps * taps, block * taps + steps
    turn, phase = np.divmod(steps, layer.dilation)
    past = phase * (taps + turn[-1] + 1) + turn
    return past, past + taps


def _bind(session: Any, inputs: list[Array], outputs: list[Array]) -> Any:
    binding = session.io_binding()
    for declared, array in zip(session.get_inputs(), inputs, strict=True):
        binding.bind_ortvalue_input(declared.name, OrtValue.ortvalue_from_numpy(array))
    for declared, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(declared.name, OrtValue.ortvalue_from_numpy(array))
    return binding
