"""Lengths that a user gives in steps, or as a duration."""

import re
from typing import NamedTuple

from tcn_model.errors import DataError

_SECONDS_IN = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_LONGEST = 2**31  # steps


class Length(NamedTuple):
    option: str
    amount: float
    is_in_seconds: bool

    @classmethod
    def of(cls, option: str, text: str | None) -> Length | None:
        if text is None:
            return None
        found = re.fullmatch(r"([0-9]+)|([0-9]*\.?[0-9]+) ?(ms|s|m|min|h|d)", text.strip())
        if not found or not float(found[1] or found[2]):
            raise DataError(
                f"{option}: expected steps, as in 2048, or a duration, as in 2s, got {text!r:.40}"
            )
        seconds = found[2] and float(found[2]) * _SECONDS_IN[found[3]]
        return cls(option, seconds or float(found[1]), bool(seconds))

    def in_steps(self, sample_rate: float | None) -> int:
        if self.is_in_seconds and not sample_rate:
            raise DataError(
                f"{self.option}: a duration needs a sample rate, and the data has none; give it in "
                "steps, or train with --rate"
            )
        steps = self.amount * (sample_rate or 1) if self.is_in_seconds else self.amount
        if not 0.5 < steps <= _LONGEST:
            raise DataError(f"{self.option}: expected 1 to {_LONGEST:,} steps, got {steps:g}")
        return round(steps)
