"""Where each frame of a zoom is. Depths are in octaves: halvings of the width still to come."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from kernelgen.errors import InputError
from kernelgen.fractals.view import ROUGH, View

MOST_FRAMES = 10**6
MOST_FPS = 240
#: The speed of a film whose length is not given.
_OCTAVES_IN_A_SECOND = 1.5
#: The zoom slows to a halt over this time, or this share of the film if that is less.
_BRAKING_SECONDS, _BRAKING_SHARE = 3, 0.25


@dataclass(frozen=True)
class Course:
    last: View
    #: For each frame, the binary logarithm of its width over the last one's.
    octaves: np.ndarray
    fps: float

    @staticmethod
    def of(last: View, first_width: Decimal, seconds: float | None, fps: float) -> "Course":
        if not first_width > last.width:
            raise InputError(
                f"the film would start at a width of {first_width:.6g} and end at "
                f"{last.width:.6g}; it must end narrower than it starts"
            )
        total = float(ROUGH.ln(ROUGH.divide(first_width, last.width))) / math.log(2)
        if not 1 <= fps <= MOST_FPS:
            raise InputError(f"a film has from 1 to {MOST_FPS} frames a second, not {fps:g}")
        seconds = max(total / _OCTAVES_IN_A_SECOND, 2) if seconds is None else seconds
        if not 1.5 <= seconds * fps <= MOST_FRAMES:
            raise InputError(
                f"a film has from 2 to {MOST_FRAMES:,} frames, and {seconds:g} seconds "
                f"would have {seconds * fps:,.0f}"
            )
        left = np.linspace(1, 0, round(seconds * fps))
        braking = min(_BRAKING_SECONDS / seconds, _BRAKING_SHARE)
        way = np.where(left < braking, left**2 / (2 * braking), left - braking / 2)
        # Rounded, so that a whole number of octaves needs no key frame beyond it.
        return Course(last, np.round(total * way / way[0], 9), fps)

    @cached_property
    def keys(self) -> list[int]:
        """The octaves that need a key frame, deepest first. A fast zoom passes some by."""
        return [int(octave) for octave in np.unique(np.ceil(self.octaves))]

    def key_view(self, octave: int) -> View:
        last = self.last
        width = ROUGH.multiply(last.width, ROUGH.power(2, octave))
        return View(last.center, width, last.shape, last.rotation, last.flip)
