"""A kernel as a box sees it: lengths in sides of the box, and components of like size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

#: Takes (m, dim) targets and (n, dim) sources, and gives the (m, a, n, b) values in float64.
Values: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: A kernel that falls off faster than its singularity times r to this power is fading out. Its
#: error is then measured against its size nearer by, or a Gaussian's tail would need every digit.
_FADING = 4
_SMALLEST_OCTAVE = -20

NOT_SMOOTH = "varies too fast or has a kink"


class Incompressible(Exception):
    """A level's far field has no short expansion. The message says why."""


@dataclass(frozen=True)
class ScaledKernel:
    """rows * K(side * d) * columns."""

    values: Values
    dim: int
    side: float
    rows: np.ndarray
    columns: np.ndarray
    #: (octaves, a, b): each entry's size at the distances of this level and of each coarser one.
    sizes: np.ndarray

    @staticmethod
    def of(values: Values, dim: int, side: float, octaves: int) -> ScaledKernel:
        sizes = _sizes(lambda d: values(side * d, np.zeros((1, dim)))[:, :, 0], dim, octaves)
        rows, columns = _equilibrated(sizes[0])
        return ScaledKernel(values, dim, side, rows, columns, rows[:, None] * sizes * columns)

    def __call__(self, targets: np.ndarray, sources: np.ndarray) -> np.ndarray:
        found = self.values(self.side * targets, self.side * sources)
        if not np.isfinite(found).all():
            raise Incompressible("is not finite")
        found *= self.rows[:, None, None] * self.columns
        return found

    def transposed(self) -> ScaledKernel:
        """The kernel with targets and sources in each other's place."""

        def values(targets: np.ndarray, sources: np.ndarray) -> np.ndarray:
            return self.values(sources, targets).transpose(2, 3, 0, 1)

        sizes = self.sizes.transpose(0, 2, 1)
        return ScaledKernel(values, self.dim, self.side, self.columns, self.rows, sizes)

    def weights(self, far: np.ndarray) -> np.ndarray:
        """(m, a) factors that make an error at each far point relative to its own level's field."""
        octave = np.ceil(np.log2(np.abs(far).max(axis=1) / 3.5)).astype(int)
        return _inverse(_norm(self.sizes, axis=2))[octave.clip(0, len(self.sizes) - 1)]


def _norm(values: np.ndarray, axis: int) -> np.ndarray:
    """The 2-norm, with no square out of range."""
    return np.hypot.reduce(np.abs(values), axis=axis)


def _inverse(sizes: np.ndarray) -> np.ndarray:
    return 1 / np.where(sizes > 1e-280, sizes, np.inf)


def _sizes(at: Callable[[np.ndarray], np.ndarray], dim: int, octaves: int) -> np.ndarray:
    random, count = np.random.default_rng(0), 256

    def typical(gaps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        found = at(np.multiply.outer(lengths, gaps).reshape(-1, dim))
        return _norm(found.reshape(len(lengths), len(gaps), *found.shape[1:]), 1) / len(gaps) ** 0.5

    sides = 2.0 ** np.arange(octaves)
    offsets = random.integers(-3, 4, (count, dim))
    offsets = offsets[np.abs(offsets).max(axis=1) > 1]
    own = typical(offsets + random.random(offsets.shape) - random.random(offsets.shape), sides)
    if not np.isfinite(own).all():
        raise Incompressible("is not finite")

    directions = random.standard_normal((16, dim))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = 3 * 2 ** np.arange(_SMALLEST_OCTAVE, octaves - 0.75, 0.5)
    profile = np.nan_to_num(typical(directions, radii), nan=0, posinf=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        order = np.nan_to_num(np.log2(profile[0] / profile[2]), nan=0, posinf=0).clip(0)
    for octave, side in enumerate(sides):
        within = radii <= 3.001 * side
        shares = (radii[within, None, None] / (3 * side)) ** (order + _FADING)
        own[octave] = np.maximum(own[octave], (profile[within] * shares).max(axis=0))
    return own


def _equilibrated(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors that give each row a norm of about 1, and all columns the same."""
    rows = _inverse(_norm(sizes, axis=1))
    for _ in range(4):
        columns = _inverse(_norm(rows[:, None] * sizes, axis=0))
        rows = _inverse(_norm(sizes * columns, axis=1))
    return _evened(rows), _evened(columns)


def _evened(factors: np.ndarray) -> np.ndarray:
    """In ratios of powers of two, so that chance gives a vector's components no unequal ones."""
    largest = factors.max() or 1.0
    return largest * 2 ** np.round(np.log2(np.where(factors > 0, factors / largest, 1)))
