"""The reflections that a kernel has in common with a box.

With s of them, a basis splits into 2**s small ones, and one table serves 2**s offsets.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernelgen.particles.fmm.compression.scaled import ScaledKernel


@dataclass(frozen=True)
class Mirrors:
    """A group of reflections g: K(flips[g] * d) = rows[g] * K(d) * columns[g]."""

    flips: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    #: characters[c, g] is the sign that a function of parity class c takes on under g.
    characters: np.ndarray

    @staticmethod
    def of(kernel: ScaledKernel, far: np.ndarray) -> Mirrors:
        """Those along the axes that hold to rounding at these far points."""
        origin, weights = np.zeros((1, kernel.dim)), kernel.weights(far)[..., None]
        plain = weights * kernel(far, origin)[:, :, 0]
        group = [np.ones((1, n)) for n in (kernel.dim, *plain.shape[1:])]
        characters: np.ndarray = np.ones((1, 1))
        for flip in 1 - 2 * np.eye(kernel.dim):
            mirrored = weights * kernel(far * flip, origin)[:, :, 0]
            is_even, is_odd = (
                np.abs(mirrored - sign * plain).max(axis=0) <= 1e-13 for sign in (1, -1)
            )
            parities = np.where(is_even & is_odd, np.nan, is_odd)
            if (is_even | is_odd).all() and (split := as_outer_sum(parities, modulus=2)):
                signs = flip, *(1 - 2 * part for part in split)
                group = [np.vstack([old, old * new]) for old, new in zip(group, signs, strict=True)]
                characters = np.kron([[1, 1], [1, -1]], characters)
        return Mirrors(group[0], group[1], group[2], characters)

    def __len__(self) -> int:
        return len(self.flips)

    def transposed(self) -> Mirrors:
        return Mirrors(self.flips, self.columns, self.rows, self.characters)

    def folded(self, points: np.ndarray) -> np.ndarray:
        """Each point's image that has no negative coordinate along a mirrored axis."""
        return np.where(self.flips[-1] < 0, np.abs(points), points)

    def folding(self, points: np.ndarray) -> np.ndarray:
        """The reflection that takes each point to that image, and back."""
        matches = points[:, None] * self.flips == self.folded(points)[:, None]
        return matches.all(axis=2).argmax(axis=1)

    def images(self, points: np.ndarray) -> np.ndarray:
        """All the points under the first reflection, then all under the second, and so on."""
        return (self.flips[:, None] * points).reshape(-1, points.shape[1])

    def by_parity(self, values: np.ndarray) -> np.ndarray:
        """From the (m, a, images, b) values of n sources, the (classes, m * a, n * b) matrices."""
        m, a, _, b = values.shape
        images = values.reshape(m * a, len(self), -1, b)
        if (self.columns < 0).any():
            images = images * self.columns[:, None]
        return (self.characters @ images.reshape(m * a, len(self), -1)).swapaxes(0, 1)


def as_outer_sum(
    table: np.ndarray, modulus: float = np.inf
) -> tuple[np.ndarray, np.ndarray] | None:
    """Rows and columns with table[i, j] = rows[i] + columns[j], wherever the table is not NaN."""
    rows, columns = (np.full(n, np.nan) for n in table.shape)
    for start in range(len(rows)):
        if np.isnan(rows[start]):
            rows[start] = 0
            for _ in rows:
                columns = np.where(np.isnan(columns), np.fmax.reduce(table.T - rows, 1), columns)
                rows = np.where(np.isnan(rows), np.fmax.reduce(table - columns, 1), rows)
    rows, columns = rows, np.nan_to_num(columns)
    if (np.abs(np.fmod(table - rows[:, None] - columns, modulus)) > 0).any():
        return None
    return (rows, columns) if modulus == np.inf else (rows % modulus, columns % modulus)
