"""Rewrites a program that has strides as one that has none, and takes frames in place of steps.

This is all that knows of strides: every plan runs the folded program as it would any other. A
signal with several samples in a frame holds them side by side, oldest first, and a convolution
becomes one between those wider signals.
"""

from dataclasses import replace

import numpy as np

from tcn_model.errors import ModelFileError
from tcn_model.framing import Framing
from tcn_model.graph.program import (
    Concatenation,
    Convolution,
    Elementwise,
    Input,
    Program,
    Selection,
    Signal,
    in_order,
    with_sources,
)
from tcn_model.spec import MOST_STRIDE

_MOST_WEIGHTS = 2**26  # in a folded layer


def fold(program: Program) -> tuple[Program, Framing]:
    timings: dict[Signal, Framing] = {}
    for signal in in_order(output for output, _ in program.outputs):
        timing = timings[signal.sources[0]] if signal.sources else Framing()
        timings[signal] = (
            signal.framing_after(timing) if isinstance(signal, Convolution) else timing
        )
    framing, *others = {timings[output] for output, _ in program.outputs}
    if others:
        raise ModelFileError("expected all that its readout reads to have one stride")
    if framing.stride > MOST_STRIDE:
        raise ModelFileError(f"expected a stride of at most {MOST_STRIDE}, got {framing.stride}")
    if framing.stride == 1:
        return program, framing
    folded = _Folder(timings, framing).signals
    outputs = tuple((folded[output], reduction) for output, reduction in program.outputs)
    return Program(in_order(output for output, _ in outputs), outputs), framing


class _Folder:
    def __init__(self, timings: dict[Signal, Framing], framing: Framing) -> None:
        self._timings, self._framing = timings, framing
        self._input = next(iter(timings))
        self._masked: dict[Signal, Signal] = {}
        self.signals: dict[Signal, Signal] = {}
        for signal in timings:
            self.signals[signal] = self._fold(signal)

    def _samples(self, signal: Signal) -> range:
        """List a signal's samples in the first frame. Those below zero lie before the start."""
        own, frame = self._timings[signal], self._framing
        end = (frame.phase - own.phase) // own.stride + 1
        return range(end - frame.stride // own.stride, end)

    def _fold(self, signal: Signal) -> Signal:
        if isinstance(signal, Convolution) and len(self._samples(signal.sources[0])) > 1:
            return self._convolution(signal)
        copy, count = with_sources(signal, self.signals), len(self._samples(signal))
        if count == 1:
            return copy
        width, slots = count * signal.width, np.arange(count)[:, None]
        match copy:
            case Input(tokens=False):
                return replace(copy, width=width)
            case Elementwise():
                operands = [
                    np.tile(one, count) if isinstance(one, np.ndarray) and one.ndim else one
                    for one in copy.operands
                ]
                return replace(copy, width=width, operands=tuple(operands))
            case Selection():
                channels = slots * signal.sources[0].width + copy.channels
                return replace(copy, width=width, channels=channels.ravel())
            case Concatenation():
                ends = np.cumsum([source.width for source in copy.sources])[:-1]
                by_sample = [one.reshape(count, -1) for one in np.split(np.arange(width), ends)]
                return Selection(width, (replace(copy, width=width),), np.hstack(by_sample).ravel())
        raise ModelFileError(
            "expected numbers, with only convolutions and operations on each channel before the "
            "last stride; tokens, a layer norm or a softmax can come after it"
        )

    def _convolution(self, layer: Convolution) -> Convolution:
        [source] = layer.sources
        given, taken = self._samples(layer), self._samples(source)
        newest = np.array(given)[:, None] * layer.stride + layer.phase
        read = newest - np.arange(layer.reach, -1, -layer.dilation)  # [samples, taps]
        frames, slots = np.divmod(read - taken.start, len(taken))
        shape = len(given), layer.width, len(taken), source.width, 1 - int(frames.min())
        if np.prod(shape) > _MOST_WEIGHTS:
            raise ModelFileError(
                "its layers before the last stride are too large to run on frames; "
                "expected the strides near the start of the network"
            )
        weight = np.zeros(shape, np.float32)
        for sample, tap in np.ndindex(read.shape):
            weight[sample, :, slots[sample, tap], :, frames[sample, tap] - 1] = layer.weight[
                ..., tap
            ]
        flat = weight.reshape(shape[0] * shape[1], -1, shape[-1])
        return Convolution.of(self._from_the_start(source), flat, np.tile(layer.bias, len(given)))

    def _from_the_start(self, signal: Signal) -> Signal:
        """Zero a signal's samples before the start, as a convolution's padding would be."""
        samples, own, steps = self._samples(signal), self._timings[signal], self._input
        if samples.start == 0:
            return self.signals[signal]
        if signal not in self._masked:
            marks = self.signals[steps]
            if (own.stride, signal.width) != (1, steps.width):
                places = np.array(samples) * own.stride + own.phase + self._framing.lead
                channels = np.repeat(places * steps.width, signal.width)
                marks = Selection(len(channels), (marks,), channels)
            is_early, zero = Elementwise.of("IsInf", marks), np.zeros((), np.float32)
            self._masked[signal] = Elementwise.of("Where", is_early, zero, self.signals[signal])
        return self._masked[signal]
