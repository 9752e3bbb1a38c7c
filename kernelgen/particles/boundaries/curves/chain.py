"""Panels that join end to end, as complex Chebyshev series, in the form that refinement needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import chebyshev

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import EPSILON
from kernelgen.particles.boundaries.elements import Interval
from kernelgen.particles.boundaries.panels import Panels

MAX_PANELS = 10**6
#: The shortest panel, over the largest coordinate. Rounding spoils the nodes of a shorter one.
SHORTEST = 1e-10


@dataclass(frozen=True, eq=False)
class Chain:
    """Each array has a row for each panel. A part is one loop or arc, and its rows are together."""

    #: (count, terms) Chebyshev coefficients of x + iy, for an abscissa in [-1, 1].
    series: np.ndarray
    #: (count, 2) x + iy at the start and at the end.
    ends: np.ndarray
    #: (count, 2) whether each of those is a corner, or the end of an arc.
    is_sharp: np.ndarray
    #: 1 where the normal is to the right of the way that the panel runs, and else -1.
    signs: np.ndarray
    parts: np.ndarray
    is_closed: np.ndarray
    #: Whether the panel may be halved where another comes near.
    is_adaptive: np.ndarray

    @staticmethod
    def of(series: np.ndarray, is_break: np.ndarray, closed: bool, adaptive: bool) -> Chain:
        """One part. `is_break` tells which panels start at a corner or at the start of an arc."""
        count = len(series)
        return Chain(
            series,
            ends=ends_of(series),
            is_sharp=np.column_stack([is_break, np.roll(is_break, -1)]),
            signs=np.ones(count),
            parts=np.zeros(count, int),
            is_closed=np.full(count, closed),
            is_adaptive=np.full(count, adaptive),
        )

    @staticmethod
    def joined(chains: Sequence[Chain]) -> Chain:
        terms = max(chain.terms for chain in chains)
        firsts = np.cumsum([0, *(chain.parts[-1] + 1 for chain in chains[:-1])])
        rows = [
            replace(chain, series=_resized(chain.series, terms), parts=chain.parts + first).arrays()
            for chain, first in zip(chains, firsts, strict=True)
        ]
        return Chain(**{name: np.concatenate([row[name] for row in rows]) for name in rows[0]})

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, chosen: np.ndarray | slice) -> Chain:
        return Chain(**{name: array[chosen] for name, array in self.arrays().items()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def panels(self, order: int) -> Panels:
        return Panels(Interval(order), as_pairs(self.series), as_pairs(self.ends), self.signs)

    @property
    def terms(self) -> int:
        return int(self.series.shape[1])

    @cached_property
    def size(self) -> float:
        """The largest coordinate, roughly, which sets the rounding."""
        return float(max(abs(self.ends).max(), abs(self.series[:, :2]).max()))

    @cached_property
    def lengths(self) -> np.ndarray:
        return _lengths(self.series)

    @property
    def can_halve(self) -> np.ndarray:
        # The two sides of a thin wedge must stay further apart than rounding, too.
        before, after = self.corners
        turns, widths = self.turns[before, 1], self.lengths.copy()
        openings = np.where(turns > np.pi / 2, np.maximum(np.sin(turns), 1e-6), 1)
        for rows in (before, after):
            widths[rows] = np.minimum(widths[rows], self.lengths[rows] * openings)
        return widths > 2 * SHORTEST * self.size

    @cached_property
    def turns(self) -> np.ndarray:
        """(count, 2) the angle between the chords at a corner, pi at an arc's end, and else 0."""
        (before, after), turns = self.corners, np.pi * self.is_sharp
        one, other = (self.series[rows, 1::2].sum(axis=1) for rows in (before, after))
        turns[before, 1] = turns[after, 0] = abs(np.angle(other * one.conj()))
        return turns

    @cached_property
    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the `seams` that are sharp."""
        before = np.flatnonzero(self.is_sharp[:, 1] & (self.following >= 0))
        return before, self.following[before]

    @cached_property
    def bounds(self) -> np.ndarray:
        """The first panel of each part, and then the count."""
        return np.append(np.flatnonzero(np.diff(self.parts, prepend=-1)), len(self))

    @cached_property
    def seams(self) -> tuple[np.ndarray, np.ndarray]:
        """The panel that ends at each place where two meet, and the panel that starts there."""
        before = np.flatnonzero(self.following >= 0)
        return before, self.following[before]

    @cached_property
    def following(self) -> np.ndarray:
        """The next panel, or -1 at the end of an arc."""
        following, firsts = np.arange(1, len(self) + 1), self.bounds[:-1]
        following[self.bounds[1:] - 1] = np.where(self.is_closed[firsts], firsts, -1)
        return following

    @cached_property
    def areas(self) -> np.ndarray:
        """What each closed part encloses, which is positive if it runs anticlockwise."""
        points, weights, _ = Interval(self.terms).nodes
        positions, slopes = (evaluate(self.series, points[:, 0], m) for m in (0, 1))
        positions -= self.ends[self.bounds[self.parts], :1]
        return np.bincount(self.parts, (positions.conj() * slopes).imag @ weights / 2)

    def halved(self, chosen: np.ndarray, is_limited: bool = True) -> Chain:
        """With each chosen panel cut in two. The shape is the same, to rounding."""
        if is_limited:
            check_count(len(self) + int(chosen.sum()))
        rows = np.repeat(np.arange(len(self)), 1 + chosen)
        chain, left = self[rows], np.flatnonzero(rows[1:] == rows[:-1])
        for side, series in enumerate(halves(self.series[chosen])):
            chain.series[left + side] = series
            chain.is_sharp[left + side, 1 - side] = False
        chain.ends[left, 1] = chain.ends[left + 1, 0] = ends_of(chain.series[left])[:, 1]
        # Or else the rounding of one halving after another would add up.
        new = np.concatenate([left, left + 1])
        chain.series[new, 0] = chain.ends[new].mean(axis=1) - chain.series[new, 2::2].sum(axis=1)
        # Fill the cache, since refinement halves a few of many panels, many times over.
        vars(chain)["lengths"] = self.lengths[rows]
        chain.lengths[new] = _lengths(chain.series[new])
        return chain

    def welded(self, errors: np.ndarray) -> Chain:
        """With no gap at any seam. Of two panels, the one with the larger error moves more."""
        (before, after), ends = self.seams, self.ends.copy()
        errors = errors + EPSILON * self.size
        share = errors[before] / (errors[before] + errors[after])
        meeting = ends[before, 1] + share * (ends[after, 0] - ends[before, 1])
        ends[before, 1] = ends[after, 0] = meeting
        return replace(self, series=_through(self.series, ends), ends=ends)

    def truncated(self, negligible: np.ndarray | float) -> Chain:
        """Without the last terms that are negligible on all panels.

        2 terms remain, or a multiple of 4, since a kernel is compiled for each number.
        """
        needed = np.flatnonzero((abs(self.series) > negligible).any(axis=0)).max(initial=1) + 1
        series = _resized(self.series, 2 if needed <= 2 else -(-needed // 4) * 4)
        # The ends stay where they are.
        dropped = self.series[:, series.shape[1] :]
        series[:, 0] += dropped[:, 0::2].sum(axis=1)
        series[:, 1] += dropped[:, 1::2].sum(axis=1)
        return replace(self, series=series)


def check_count(count: float) -> None:
    if count > MAX_PANELS:
        raise InputError(
            f"the curve needs more than {MAX_PANELS:,} panels; pass a larger tolerance or a higher "
            "order, or smooth the curve"
        )


def as_pairs(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def evaluate(series: np.ndarray, abscissae: np.ndarray, derivative: int = 0) -> np.ndarray:
    """Each series, or a derivative of it, at all the abscissae, as (count, abscissae)."""
    slopes = _derivative(series.shape[1], derivative)
    return np.asarray(series @ (chebyshev.chebvander(abscissae, len(slopes) - 1) @ slopes).T)


def evaluate_each(series: np.ndarray, abscissae: np.ndarray, derivative: int = 0) -> np.ndarray:
    """Each series, or a derivative of it, at its own abscissa. The last axis is the series'."""
    slopes = chebyshev.chebder(series.T, derivative)
    return np.asarray(chebyshev.chebval(abscissae, slopes, tensor=False))


def ends_of(series: np.ndarray) -> np.ndarray:
    """Each series at -1 and at 1, as (count, 2)."""
    even, odd = series[:, 2::2].sum(axis=1), series[:, 1::2].sum(axis=1)
    return np.asarray(series[:, :1] + np.column_stack([even - odd, even + odd]))


def halves(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The series of each panel's first half, and of its second."""
    return series @ _halving(series.shape[1], -1), series @ _halving(series.shape[1], 1)


def from_legendre(shape: np.ndarray) -> np.ndarray:
    terms = shape.shape[1]
    matrix = np.eye(terms)
    for k in range(2, terms):
        times_x = chebyshev.chebmulx(matrix[k - 1, :k])
        matrix[k, : k + 1] = ((2 * k - 1) * times_x - (k - 1) * matrix[k - 2, : k + 1]) / k
    return np.asarray(shape @ matrix, complex)


def _lengths(series: np.ndarray) -> np.ndarray:
    points, weights, _ = Interval(series.shape[1]).nodes
    return np.asarray(abs(evaluate(series, points[:, 0], 1)) @ weights)


def _resized(series: np.ndarray, terms: int) -> np.ndarray:
    return np.pad(series[:, :terms], [(0, 0), (0, max(terms - series.shape[1], 0))])


def _through(series: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Each series plus the line that takes it through these ends."""
    start, end = (ends - ends_of(series)).T
    series = series.copy()
    series[:, 0] += (end + start) / 2
    series[:, 1] += (end - start) / 2
    return series


@cache
def _derivative(terms: int, order: int) -> np.ndarray:
    return np.asarray(chebyshev.chebder(np.eye(terms), order))


@cache
def _halving(terms: int, side: int) -> np.ndarray:
    """Row k is T_k((s + side) / 2). It is triangular, so small terms keep their own accuracy."""
    matrix = np.eye(terms)
    matrix[1, :2] = side / 2, 1 / 2
    for k in range(2, terms):
        matrix[k, : k + 1] = chebyshev.chebmul([side, 1], matrix[k - 1, :k])
        matrix[k] -= matrix[k - 2]
    return matrix
