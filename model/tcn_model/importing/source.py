"""A network from elsewhere, read twice: as signals to write out, and as answers to check."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from tcn_model.arrays import Array, Floats
from tcn_model.graph.program import Signal, Summary, in_order
from tcn_model.importing.options import ReadoutName

_LONGEST_PROBE = 2**15


@dataclass(frozen=True)
class Source:
    form: str  # "onnx" or "state_dict"
    output: Signal
    # From steps, [time, channels], to [1 or time, outputs], with no use of `output`.
    answer: Callable[[Floats], Array]
    findings: dict[str, str]  # what was recognised or assumed, for the user to read
    fixed_length: int | None = None

    @cached_property
    def signals(self) -> tuple[Signal, ...]:
        return in_order([self.output])

    @cached_property
    def readouts(self) -> list[ReadoutName]:
        """Each kind of reduction over time that it makes."""
        kinds = {signal.reduction for signal in self.signals if isinstance(signal, Summary)}
        reductions: list[ReadoutName] = ["last", "mean", "max"]
        return [kind for kind in reductions if kind in kinds] or ["per-step"]

    def probe_lengths(self, receptive_field: int) -> list[int]:
        """Lengths that `answer` takes, from the start-up steps to past the receptive field."""
        length = self.fixed_length
        if length is None:
            return sorted({2, 7, 64, min(receptive_field, _LONGEST_PROBE) + 5})
        if "mean" not in self.readouts:
            return sorted({1, 2, (length + 1) // 2, length})
        # The mean of a repeated prefix is that prefix's own only if it repeats in full.
        divisors = [count for count in range(1, length + 1) if length % count == 0]
        return sorted({*divisors[:2], *divisors[-2:]})
