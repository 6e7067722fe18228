"""The tape: the quickest plan for a stream that has the model to itself, and sends single steps.

It holds a block of that stream's steps, laid out so that no step has to move any of it.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise, repeat
from threading import Lock
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from tcn_model.arrays import Array, Floats, Indices, Steps, whole_rows
from tcn_model.engine.caches import Caches
from tcn_model.engine.probes import plausible_steps
from tcn_model.engine.provider import Provider
from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.program import Convolution
from tcn_model.plans.stream_plans import write_ahead_plan, write_solo_plan
from tcn_model.plans.stream_state import Bank, StreamLayout

STREAK = 16  # steps in a row that earn a stream the tape
_BLOCK = 8  # steps; a shorter one has more far layers, but must be loaded and saved more often


class Tape:
    """Each step of a block has a binding of its own, which points at that step's rows.

    The stream's slot lags behind by the block under way, so `put_away` must come before any other
    use of the caches.
    """

    def __init__(self, parts: ModelParts, provider: Provider) -> None:
        self._lock = Lock()
        self._caches: Caches | None = None
        self._slot = self._next = self._streak = self._taken = 0  # `_taken` of this block
        block = _BLOCK
        layout = StreamLayout(parts.program)
        self._places, lengths = layout.places(block)
        ends = pairwise(accumulate(map(sum, lengths), initial=0))
        spans, count = [slice(*pair) for pair in ends], len(layout.banks)
        self._tracks = list(map(_Track, layout.banks, repeat(block), spans, spans[count:]))
        self._loaded_from = self._places.step
        self._steps = plausible_steps(parts.spec, block)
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
                [self._steps[at : at + 1], *(rows[at] for rows in pasts.values())],
                [self._result, *(rows[at] for rows in news)],
            )
            for at in range(block)
        ]

    def step(self, caches: Caches, slot: int, position: int, step: Steps) -> Floats | None:
        """Answer for one step, unless its stream has yet to earn the tape."""
        with self._lock:
            if position != self._next or slot != self._slot or caches is not self._caches:
                self._catch_up()
                self._caches, self._slot, self._streak = caches, slot, 0
            if self._taken == _BLOCK:
                self._catch_up()
            self._next, self._streak = position + 1, self._streak + 1
            if self._streak <= STREAK:
                return None
            if not (at := self._taken):
                self._load(caches, position)
            self._steps[at : at + 1] = step
            self._run(self._bindings[at])
            self._taken = at + 1
            return self._result.copy()

    def put_away(self) -> None:
        with self._lock:
            self._catch_up()
            self._caches = None

    def _load(self, caches: Caches, position: int) -> None:
        rings = caches.host_rows()
        self._loaded_from = places = self._places.locate(self._slot, position)
        for track in self._tracks:
            track.rows[track.loaded] = rings[track.name].take(places[track.reads])
        if self._ahead:
            session, binding = self._ahead
            session.run_with_iobinding(binding)

    def _catch_up(self) -> None:
        """Write a finished block to its slot; or take the steps of an unfinished one there."""
        caches, taken, self._taken = self._caches, self._taken, 0
        if caches and taken == _BLOCK:
            rings = caches.host_rows()
            for track in self._tracks:
                rings[track.name][self._loaded_from[track.writes]] = track.rows.take(track.saved)
        elif caches and taken:
            caches.chunk([self._slot], [self._next - taken], [self._steps[:taken]], [()])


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
