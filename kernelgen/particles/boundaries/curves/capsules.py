"""A hierarchy of bounding capsules, to find the panels that are near each other or near a point."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelgen.particles.boundaries.curves.chain import Chain, ends_of, evaluate
from kernelgen.particles.boundaries.elements import Interval

#: Pairs are tested so many at a time, which bounds the memory and lets a search end early.
BATCH = 2**13


class Capsules(NamedTuple):
    """The points within a radius of a segment, for each of several. Points are x + iy."""

    starts: np.ndarray
    ends: np.ndarray
    radii: np.ndarray

    @staticmethod
    def around(series: np.ndarray) -> Capsules:
        """Around panels that never run backward along their chords."""
        starts, ends = ends_of(series).T
        across = (series[:, 2:] * np.exp(-1j * np.angle(ends - starts))[:, None]).imag
        return Capsules(starts, ends, 2 * abs(across).sum(axis=1))

    def take(self, rows: np.ndarray) -> Capsules:
        return Capsules(self.starts[rows], self.ends[rows], self.radii[rows])

    def fractions(self, points: np.ndarray) -> np.ndarray:
        """How far along each segment its nearest point is, from 0 to 1."""
        chords = self.ends - self.starts
        along = ((points - self.starts) * chords.conj()).real
        return _fraction(along, chords.real**2 + chords.imag**2)

    def at(self, fractions: np.ndarray) -> np.ndarray:
        return np.asarray(self.starts + fractions * (self.ends - self.starts))

    def distances(self, points: np.ndarray) -> np.ndarray:
        """From each segment to its point."""
        return np.asarray(abs(points - self.at(self.fractions(points))))

    def separations(self, other: Capsules) -> np.ndarray:
        """From each segment to that of the other."""
        normals = (other.ends - other.starts).conj()
        first, last = (((z - other.starts) * normals).imag for z in (self.starts, self.ends))
        # A distance, since the signs alone are rounding when both segments lie on one line.
        crossings = self.at(_fraction(first, first - last))
        found = [other.distances(z) for z in (self.starts, self.ends, crossings)]
        return np.asarray(np.min([*found, *map(self.distances, other[:2])], axis=0))


def hierarchy(leaves: Capsules) -> list[Capsules]:
    """Levels from the leaves to the root. Capsule i holds 2i and 2i + 1 of the level below."""
    levels = [leaves]
    while (count := len(levels[-1].radii)) > 1:
        rows = np.arange(0, count, 2)
        left, right = levels[-1].take(rows), levels[-1].take(np.minimum(rows + 1, count - 1))
        both = Capsules(left.starts, right.ends, left.radii)
        radii = np.maximum(
            both.distances(left.ends) + left.radii, both.distances(right.starts) + right.radii
        )
        levels.append(both._replace(radii=radii))
    return levels


def overlapping(leaves: Capsules) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of the pairs i < j that overlap. Consecutive ones are listed without a test."""
    levels = hierarchy(leaves)
    stack = [(len(levels) - 1, np.zeros(1, int), np.zeros(1, int))]
    while stack:
        depth, i, j = stack.pop()
        if depth == 0:
            yield i[i < j], j[i < j]
            continue
        level = levels[depth - 1]
        i, j = (2 * i[:, None] + [0, 0, 1, 1]).ravel(), (2 * j[:, None] + [0, 1, 0, 1]).ravel()
        is_kept = (i <= j) & (j < len(level.radii))
        tested = np.flatnonzero(is_kept & (j > i + 1))
        one, other = level.take(i[tested]), level.take(j[tested])
        is_kept[tested] = one.separations(other) <= one.radii + other.radii
        i, j = i[is_kept], j[is_kept]
        stack += [(depth - 1, i[k : k + BATCH], j[k : k + BATCH]) for k in range(0, len(i), BATCH)]


def straightened(chain: Chain) -> Chain:
    """The same shape, in panels whose tangents stay within 30 degrees of their chords."""
    abscissae = Interval(chain.terms + 2).nodes.points[:, 0]
    for _ in range(8):
        chords = chain.series[:, 1::2].sum(axis=1, keepdims=True)
        slopes = evaluate(chain.series, abscissae, 1) * chords.conj()
        is_bent = (abs(slopes.imag) >= 0.57 * slopes.real).any(axis=1)
        if not is_bent.any():
            break
        chain = chain.halved(is_bent, is_limited=False)
    return chain


def _fraction(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(above, below, np.zeros(above.shape), where=below != 0).clip(0, 1))
