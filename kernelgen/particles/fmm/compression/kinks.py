"""Find a kink among a level's nearest or furthest pairs.

So few random pairs lie beyond it that a fit misses it, or matches only those few.
"""

import itertools

import numpy as np

from kernelgen.particles.fmm.compression.bases import Basis
from kernelgen.particles.fmm.compression.scaled import ScaledKernel

#: The worst pair may err by this many times the mean.
_WORST_PAIR = 100
#: A ray through the level's distances has so many pieces, each with a polynomial of this degree.
_PIECES, _DEGREE = 23, 32
#: Rounding leaves less than this, which a few pairs may add to any sum.
_HARMLESS = 1e-11


def misses_a_kink(basis: Basis, kernel: ScaledKernel, error: float) -> bool:
    """A smooth kernel passes, though a steep one also errs far more at its nearest pairs."""
    roughness = _roughness(kernel)
    if roughness.max() <= _HARMLESS / 100:
        return False
    # A fast wave is rough everywhere, and may have a short expansion all the same.
    if roughness.max() > max(error, 1e3 * np.median(roughness), _HARMLESS):
        return True
    return _worst_error(basis, kernel) > max(_WORST_PAIR * error, _HARMLESS)


def _directions(dim: int) -> np.ndarray:
    """To the middles of a box's faces and edges, and to its corners."""
    lattice = np.array(list(itertools.product((-1, 0, 1), repeat=dim)))
    return lattice[lattice.any(axis=1)]


def _roughness(kernel: ScaledKernel) -> np.ndarray:
    """The largest of the last Chebyshev coefficients of each piece, from 1 to 4 sides away."""
    nodes = np.cos(np.linspace(0, np.pi, _DEGREE + 1))
    lengths = 1 + 3 / _PIECES * (np.arange(_PIECES) + (1 + nodes[:, None]) / 2)
    gaps = np.multiply.outer(lengths, _directions(kernel.dim)).reshape(-1, kernel.dim)
    centre, weights = np.zeros((1, kernel.dim)), kernel.weights(np.ones((1, kernel.dim)))
    values = (weights[..., None, None] * kernel(gaps, centre)).reshape(len(nodes), -1)
    last = np.linalg.solve(np.polynomial.chebyshev.chebvander(nodes, _DEGREE), values)[-4:]
    return np.abs(last).reshape(4, _PIECES, -1).max(axis=(0, 2)) / max(np.abs(values).max(), 1)


def _worst_error(basis: Basis, kernel: ScaledKernel) -> float:
    """Among pairs that close in on the nearest and the furthest."""
    margins = np.r_[0, np.geomspace(1e-6, 0.5, 32)]
    inside, nearest, furthest = (
        np.multiply.outer(sizes, _directions(kernel.dim)).reshape(-1, kernel.dim)
        for sizes in (0.5 - margins, 1.5 + margins, 3.5 - margins)
    )
    inside, far = np.unique(basis.mirrors.folded(inside), axis=0), np.vstack([nearest, furthest])
    gaps = kernel(far, inside)
    if basis.rank:
        checked = kernel(basis.check, inside).reshape(basis.from_check.shape[1], -1)
        fields = basis.fields(kernel(far, basis.skeleton)) @ (basis.from_check @ checked)
        gaps -= fields.reshape(gaps.shape)
    return float((kernel.weights(far)[..., None, None] * np.abs(gaps)).max())
