"""A level's two bases, and the matrices that translate between boxes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from kernelgen.particles.fmm.compression.bases import Basis, basis_of
from kernelgen.particles.fmm.compression.kinks import misses_a_kink
from kernelgen.particles.fmm.compression.mirrors import Mirrors
from kernelgen.particles.fmm.compression.samples import far_points, inside_points
from kernelgen.particles.fmm.compression.scaled import NOT_SMOOTH, Incompressible, ScaledKernel

#: The columns of a table that keep the same terms.
STEP = 32


@cache
def far_offsets(dim: int) -> np.ndarray:
    """From a box to those that are no neighbours but whose parents may be, the nearest first."""
    offsets = np.array(list(itertools.product(range(-3, 4), repeat=dim)))
    offsets = offsets[np.abs(offsets).max(axis=1) > 1]
    return offsets[np.argsort((offsets**2).sum(axis=1), kind="stable")]


@cache
def octants(dim: int) -> np.ndarray:
    """The place of each child in its parent, in the order of the tree."""
    return np.array(list(itertools.product((0, 1), repeat=dim)))


class Staircases(NamedTuple):
    """The tables from multipoles to local expansions, with only the entries that matter.

    Both bases have their weightiest functions first, so a table's entries fall away from its
    corner, and the faster the further the boxes are apart. Each `STEP` columns keep their first
    terms.
    """

    entries: np.ndarray
    #: (offsets, steps): where each block of (terms, columns) starts in `entries`, and its terms.
    starts: np.ndarray
    terms: np.ndarray
    #: For each offset, the reflection whose signs its table takes.
    reflections: np.ndarray
    #: The entries of the mean table.
    mean_size: float


@dataclass(frozen=True, eq=False)
class Expansion:
    kernel: ScaledKernel
    multipole: Basis
    local: Basis
    error: float

    @staticmethod
    def of(kernel: ScaledKernel, error: float, epsilon: float, budget: int) -> Expansion:
        """The arguments are those of `basis_of`. Raises `Incompressible`."""
        far = far_points(600, kernel.dim, len(kernel.sizes))
        mirrors, transposed = Mirrors.of(kernel, far), kernel.transposed()
        local = multipole = basis_of(kernel, mirrors, error, epsilon, budget)
        if misses_a_kink(multipole, kernel, error):
            raise Incompressible(NOT_SMOOTH)
        if not _are_alike(kernel, transposed, far):
            local = basis_of(transposed, mirrors.transposed(), error, epsilon, budget)
        return Expansion(kernel, multipole, local, error)

    @cached_property
    def staircases(self) -> Staircases:
        offsets, mirrors = far_offsets(self.kernel.dim), self.multipole.mirrors
        distinct, which = np.unique(mirrors.folded(offsets), axis=0, return_inverse=True)
        which, shares = which.ravel(), _frequencies(offsets)
        tables = [self._across(offset) for offset in distinct]
        widths = np.diff([*range(0, self.local.rank, STEP), self.local.rank])
        allowed = self.error**2 * len(self.kernel.rows)
        terms = _terms_to_keep(tables, np.bincount(which, shares), widths, allowed)
        blocks = [
            table[:n, STEP * k : STEP * (k + 1)].ravel()
            for table, counts in zip(tables, terms, strict=True)
            for k, n in enumerate(counts)
        ]
        sizes = terms * widths
        return Staircases(
            np.concatenate([np.zeros(0), *blocks]),
            (sizes.cumsum().reshape(sizes.shape) - sizes)[which],
            terms[which],
            mirrors.folding(offsets),
            float(shares @ sizes.sum(axis=1)[which]),
        )

    def _across(self, offset: np.ndarray) -> np.ndarray:
        """(multipole, local) for a target box at this offset from the source box."""
        local, multipole = self.local, self.multipole
        if not (local.rank and multipole.rank):
            return np.zeros((multipole.rank, local.rank))
        fields = multipole.fields(self.kernel(local.skeleton + offset, multipole.skeleton))
        return local.fields(fields.T.reshape(multipole.rank, 1, len(local.skeleton), -1))


def from_children(
    kernel: ScaledKernel, basis: Basis, child_kernel: ScaledKernel, child: Basis
) -> np.ndarray:
    """(children * child's rank, rank): from the multipoles of a box's children to its own."""
    if not (basis.rank and child.rank):
        return np.zeros((2**kernel.dim * child.rank, basis.rank))
    scales = child_kernel.columns / kernel.columns
    places = (child.skeleton + octants(kernel.dim)[:, None] - 0.5) / 2
    fields = (child.fields(kernel(basis.check, points) * scales) for points in places)
    return np.vstack([(basis.from_check @ field).T for field in fields])


def _are_alike(kernel: ScaledKernel, other: ScaledKernel, far: np.ndarray) -> bool:
    if len(kernel.rows) != len(other.rows):
        return False
    inside = inside_points(4, kernel.dim)
    gap = np.abs(kernel(far, inside) - other(far, inside)).max(axis=(2, 3))
    return bool((kernel.weights(far) * gap).max() <= 1e-13)


def _frequencies(offsets: np.ndarray) -> np.ndarray:
    """Each one's share of a box's list. An offset of 3 along an axis suits half of the boxes."""
    counts = 0.5 ** (np.abs(offsets) == 3).sum(axis=1)
    return counts / counts.sum()


def _terms_to_keep(
    tables: list[np.ndarray], shares: np.ndarray, widths: np.ndarray, allowed: float
) -> np.ndarray:
    """(tables, steps): the fewest terms that lose at most this mean of the squares of the rest."""
    if not len(widths):
        return np.zeros((len(tables), 0), int)
    firsts = widths.cumsum() - widths
    squares = np.array([np.add.reduceat(np.abs(table) ** 2, firsts, 1).T for table in tables])
    lost = np.pad(squares, [(0, 0), (0, 0), (0, 1)])[..., ::-1].cumsum(axis=2)[..., ::-1]
    kept = widths[:, None] * np.arange(lost.shape[2])

    def at_price(price: float) -> np.ndarray:
        return (lost + price * kept).argmin(axis=2)

    low, high = 1e-12 * allowed, allowed
    for _ in range(12):
        price = (low * high) ** 0.5
        loss = shares @ np.take_along_axis(lost, at_price(price)[..., None], 2).sum(axis=(1, 2))
        low, high = (low, price) if loss > allowed else (price, high)
    return at_price(low)
