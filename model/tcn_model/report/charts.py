"""Places data on a chart. The template draws it as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import floor, log10

import numpy as np

from tcn_model.arrays import Array

WIDTH, HEIGHT = 400, 200
_MOST_POINTS = 800

Points = Sequence[tuple[float, float]] | Array


@dataclass(frozen=True)
class Line:
    name: str
    path: str  # in SVG's notation
    dots: list[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    style: str | None = "g"  # of the ticks' numbers, if it has ticks

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Choose about five round values, each with how far along the axis it lies."""
        if self.style is None:
            return []
        rough = (self.high - self.low) / 6
        power = 10.0 ** floor(log10(rough))
        gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        values = gap * np.arange(np.ceil(self.low / gap), np.floor(self.high / gap + 1e-9) + 1)
        return [(self.share(value), format(value + 0, self.style)) for value in values]


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[Line]
    bands: list[tuple[float, float]]  # stretches of x to shade, as a start and a width


def shares(title: str) -> Axis:
    return Axis(title, 0, 1, ".0%")


def spanning(title: str, values: Sequence[float] | Array) -> Axis:
    finite = np.asarray(values, float)[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    return Axis(title, low, high if high > low else low + max(1, abs(low)))


def chart(
    x: Axis,
    y: Axis,
    series: Mapping[str, Points],
    dots: bool = False,
    bands: Sequence[tuple[float, float]] = (),
) -> Chart:
    lines = [_line(name, points, x, y, dots) for name, points in series.items() if len(points)]
    placed = [(WIDTH * x.share(start), WIDTH * x.share(end)) for start, end in bands]
    return Chart(x, y, lines, [(start, end - start) for start, end in placed])


def _line(name: str, points: Points, x: Axis, y: Axis, dots: bool) -> Line:
    moves, placed, verb = [], [], "M"
    for across, up in _thinned(np.asarray(points, float)):
        if np.isnan(up):  # a gap lifts the pen
            verb = "M"
            continue
        placed.append((round(WIDTH * x.share(across), 1), round(HEIGHT * (1 - y.share(up)), 1)))
        moves.append(f"{verb}{placed[-1][0]:g} {placed[-1][1]:g}")
        verb = "L"
    return Line(name, "".join(moves), placed if dots or len(placed) == 1 else [])


def _thinned(points: Array) -> Array:
    """Thin a long line to each stretch's lowest and highest point, so that no spike is lost."""
    if len(points) <= _MOST_POINTS:
        return points
    return np.concatenate([_extremes(one) for one in np.array_split(points, _MOST_POINTS // 2)])


def _extremes(points: Array) -> Array:
    """Keep the lowest and the highest point; or a gap, if the whole stretch is one."""
    heights = points[:, 1]
    if np.isnan(heights).all():
        return points[:1]
    return points[sorted({int(np.nanargmin(heights)), int(np.nanargmax(heights))})]
