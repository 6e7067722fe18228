"""A network from elsewhere, and what a user can say about it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from tcn_model.arrays import LARGEST_VALUE, Array, Floats
from tcn_model.framing import Framing
from tcn_model.graph.program import Signal, Summary, in_order
from tcn_model.spec import Axes, Frozen

ReadoutName = Literal["last", "mean", "max", "per-step"]

Mean = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
Spread = Annotated[float, Field(ge=1 / LARGEST_VALUE, le=LARGEST_VALUE)]
Threshold = Annotated[float, Field(gt=0, lt=1)]

_LONGEST_PROBE = 2**15


class Options(Frozen):
    classes: tuple[str, ...] | None = None
    channels: tuple[str, ...] | None = None
    mean: tuple[Mean, ...] | None = None
    std: tuple[Spread, ...] | None = None
    window: PositiveInt | None = None
    readout: ReadoutName | None = None
    multi_label: bool = False
    thresholds: tuple[Threshold, ...] | None = None
    axes: Axes | None = None
    source_output: str | None = None


@dataclass(frozen=True)
class Source:
    """Holds a network that was read twice: as signals to write out, and as answers to check."""

    form: str  # "onnx" or "state_dict"
    output: Signal
    # From steps, [time, channels], to [1 or time, outputs], with no use of `output`.
    answer: Callable[[Floats], Array]
    findings: dict[str, str]  # what was recognised or assumed, for the user to read
    fixed_length: int | None = None
    framing: Framing = Framing()  # noqa: RUF009 (it is a tuple)

    @cached_property
    def signals(self) -> tuple[Signal, ...]:
        return in_order([self.output])

    @cached_property
    def readouts(self) -> list[ReadoutName]:
        """List each kind of reduction over time that the network makes."""
        kinds = {signal.reduction for signal in self.signals if isinstance(signal, Summary)}
        reductions: list[ReadoutName] = ["last", "mean", "max"]
        return [kind for kind in reductions if kind in kinds] or ["per-step"]

    def probe_lengths(self, receptive_field: int) -> list[int]:
        """Choose lengths that `answer` takes, from the first steps to past the receptive field."""
        stride, phase = framing = self.framing
        if self.fixed_length is None:
            lengths = 2, 7, 64, min(receptive_field, _LONGEST_PROBE) + 5
            return sorted({phase + length for length in lengths})
        length = framing.count(self.fixed_length)
        counts = {1, 2, (length + 1) // 2, length}
        if "mean" in self.readouts:
            # The mean of a repeated prefix is that prefix's own only if it repeats in full.
            divisors = [count for count in range(1, length + 1) if length % count == 0]
            counts = {*divisors[:2], *divisors[-2:]}
        return sorted({min(count * stride + phase, self.fixed_length) for count in counts})
