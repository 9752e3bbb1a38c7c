"""The choices that decide a picture's colours, checked, and with their defaults filled in."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count, as_number
from kernelgen.fractals.images.palettes import Color, Colors, cycle_of, palette_of, rgb_of

SCALES = ("auto", "cyclic", "equalized", "log")
OUTPUTS = ("count", "smooth", "distance")
MOST_SUPERSAMPLE = 16

#: Night, sea, foam, sand and embers. Its lightness rises once and falls once, so it has no bands.
DEFAULT_COLORS = (
    *("#0b1438", "#143a7b", "#1f74b8", "#5ab8dc", "#d4f0f0"),
    *("#fff3cf", "#ffc651", "#f0832a", "#b8392f", "#5e1846"),
)
_DEFAULT_SLOPE = 0.7


@dataclass(frozen=True)
class Style:
    """The fields are the arguments of `EscapeTime.image`. No `cmap` stands for the default."""

    output: str
    supersample: int
    cmap: Colors | None
    scale: str
    period: float | None
    interior: tuple[int, ...]
    slope: float

    @staticmethod
    def of(
        output: str | None = None,
        supersample: int | None = None,
        cmap: Colors | None = None,
        scale: str | None = None,
        period: float | None = None,
        interior: Color | None = None,
        slope: float | None = None,
    ) -> Style:
        output = _choice("smooth" if output is None else output, "output", OUTPUTS)
        samples = 1 if supersample is None else supersample
        samples = as_count(samples, "supersample", 1, MOST_SUPERSAMPLE)
        if scale is None:
            scale = "auto" if period is None else "cyclic"
        if _choice(scale, "scale", SCALES) == "cyclic" and period is None:
            raise InputError("the cyclic scale needs a period, such as 200")
        if period is not None:
            if scale != "cyclic":
                raise InputError(f"a period belongs to the cyclic scale, not to {scale!r}")
            period = _real(period, "period")
            if not 1e-6 <= period < math.inf:
                raise InputError(f"period must be finite and at least 1e-6, not {period}")
        if slope is None:
            slope = _DEFAULT_SLOPE if scale == "auto" else 0
        if not 0 <= (slope := _real(slope, "slope")) <= 1:
            raise InputError(f"slope must be from 0 to 1, not {slope}")
        bad = palette_of(DEFAULT_COLORS if cmap is None else cmap)[-1]
        inside = bad if interior is None else np.rint(255 * rgb_of(interior, "interior"))
        return Style(output, samples, cmap, scale, period, tuple(map(int, inside)), slope)

    @property
    def is_cyclic(self) -> bool:
        return self.scale in ("auto", "cyclic")

    def shades(self) -> np.ndarray:
        """Rows of RGB bytes: once round the cycle, or from one end of the map to the other."""
        if self.is_cyclic:
            return _default_cycle() if self.cmap is None else cycle_of(self.cmap)
        return palette_of(DEFAULT_COLORS if self.cmap is None else self.cmap)[:-1]


@cache
def _default_cycle() -> np.ndarray:
    """With its corners rounded, since the eye sees a line at each."""
    cycle = cycle_of(DEFAULT_COLORS)
    shifted = [np.roll(cycle, shift, axis=0) for shift in range(-64, 65, 4)]
    return np.asarray(np.rint(np.mean(shifted, axis=0)), np.uint8)


def _choice(value: object, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _real(value: object, name: str) -> float:
    number = as_number(value, name)
    if isinstance(number, complex):
        raise InputError(f"{name} must be a real number, not {value!r}")
    return number
