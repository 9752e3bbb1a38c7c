"""Fit the function from a value to a place in the palette, to one picture or to a whole film."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelgen.fractals.images.roots import find_roots
from kernelgen.fractals.images.samples import Samples
from kernelgen.fractals.images.style import Style

_SURVEYED = 2**15
_KNOTS = 512
_KNOTS_FOR_A_KEY = 32
#: A sample counts by half where the height would rise by this much across the picture.
_STEEP = 150
#: The turns of the cycle that each key frame of a film adds.
_TURNS_FOR_A_KEY = 0.2
#: The view that a film halts at counts as this many key frames.
_LAST_WEIGHT = 3
#: In a film, the fewest steps for a turn. Key frames that hardly differ would else pile up turns
#: on a few values, which wider frames would show as a sharp line.
_SHORTEST_PERIOD = 6


@dataclass(frozen=True)
class Survey:
    """Some of the samples outside the set, evenly spread."""

    values: np.ndarray
    #: How much detail there is at each, from 0 to 1.
    detail: np.ndarray
    ends: np.ndarray | None

    @staticmethod
    def of(samples: Samples) -> "Survey":
        rows, columns = samples.values.shape
        stride = max(round(math.sqrt(rows * columns / _SURVEYED)), 1)
        row, column = np.ix_(np.arange(0, rows, stride), np.arange(0, columns, stride))
        values = samples.values[row, column]
        below = samples.values[np.minimum(row + 1, rows - 1), column]
        beside = samples.values[row, np.minimum(column + 1, columns - 1)]
        here = samples.heights(values)
        rise = np.hypot(samples.heights(below) - here, samples.heights(beside) - here)
        rise = np.nan_to_num(rise) * math.sqrt(rows * columns) + 1
        kept = samples.is_outside(values)
        ends = None if samples.ends is None else samples.ends[row, column][kept]
        return Survey(values[kept].astype(float), (rise / (rise + _STEEP))[kept], ends)


@dataclass(frozen=True)
class Tones:
    """A value's place is interpolated between knots. 1 is the palette's end, or a whole turn.

    The log scale has two knots, its range. The cyclic one needs none.
    """

    values: np.ndarray
    places: np.ndarray
    #: The points that orbits converge to, if each gets a colour.
    roots: np.ndarray

    @staticmethod
    def of_picture(samples: Samples, style: Style) -> "Tones":
        if style.scale != "log":
            return Tones.of([Survey.of(samples)], style)
        bands = (samples.values[band] for band in samples.bands())
        outside = (values[samples.is_outside(values)] for values in bands)
        extremes = np.ravel([(each.min(), each.max()) for each in outside if each.size])
        return Tones.of([Survey(extremes, np.ones(len(extremes)), None)], style)

    @staticmethod
    def of(surveys: Sequence[Survey], style: Style, octaves: Sequence[int] = (0,)) -> "Tones":
        """The surveys are of one picture, or of a film's key frames at these rising octaves."""
        # Where a fast zoom passes key frames by, the next one stands for them, up to a whole turn.
        spans = np.minimum(np.diff(octaves, prepend=-_LAST_WEIGHT), 1 / _TURNS_FOR_A_KEY)
        spans = spans[[survey.values.size > 0 for survey in surveys]]
        surveys = [survey for survey in surveys if survey.values.size]
        roots = np.zeros(0, complex)
        if not surveys or style.scale == "cyclic":
            return Tones(np.zeros(2), np.zeros(2), roots)
        values = np.concatenate([survey.values for survey in surveys])
        if style.scale == "log":
            return Tones(np.array([values.min(), values.max()]), np.array([0.0, 1.0]), roots)
        ranks = np.linspace(0, 1, _KNOTS + _KNOTS_FOR_A_KEY * (len(surveys) - 1) + 1)
        if style.scale == "equalized":
            return Tones(*_merged(np.quantile(values, ranks), ranks), roots)

        # Colours are spent where the detail is, so that an empty background stays calm.
        shares = [survey.detail / survey.detail.sum() for survey in surveys]
        weights = np.concatenate([span * share for span, share in zip(spans, shares, strict=True)])
        knots = _smoothed(np.quantile(values, ranks, weights=weights, method="inverted_cdf"))
        ends = [survey.ends for survey in surveys if survey.ends is not None]
        if ends and (roots := find_roots(np.concatenate(ends))).size:
            # A place only dims a root's colour. A film's deep end must not be all dim.
            return Tones(*_merged(knots, ranks * (1 if len(surveys) == 1 else 0.6)), roots)
        if len(surveys) > 1:
            turns = _TURNS_FOR_A_KEY * weights.sum() * np.diff(ranks)
            places = np.cumsum([0, *np.minimum(turns, np.diff(knots) / _SHORTEST_PERIOD)])
            # A small stretch makes the film end in the light half of the cycle.
            if (last := np.interp(np.median(surveys[0].values), knots, places)) > 1:
                places *= (round(last - 0.35) + 0.35) / last
            return Tones(*_merged(knots, places), roots)
        # The last few samples go on round to the light half, which outlines the set.
        near = ranks[::-1] if style.output == "distance" else ranks
        return Tones(*_merged(knots, 0.02 + 0.76 * near + 0.64 * near**40), roots)

    def places_of(self, values: np.ndarray, style: Style) -> np.ndarray:
        if style.period is not None:
            return np.asarray(values, float) / style.period
        if style.scale != "log":
            return np.asarray(np.interp(values, self.values, self.places))
        levels, (low, high) = (
            np.log1p(np.maximum(each, 0)).astype(np.float32) for each in (values, self.values)
        )
        return np.asarray((levels - low) / (high - low if high > low else np.inf))


def _smoothed(knots: np.ndarray) -> np.ndarray:
    """Chance puts kinks in a sample's quantiles, which would show as rings. The ends stay."""
    for _ in range(16):
        knots[1:-1] = (knots[:-2] + knots[2:]) / 4 + knots[1:-1] / 2
    return knots


def _merged(knots: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equal knots, which whole counts give, become one at their mean place."""
    distinct, group, sizes = np.unique(knots, return_inverse=True, return_counts=True)
    return distinct, np.bincount(group, places) / sizes
