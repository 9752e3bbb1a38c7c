"""A box's expansion, found from the kernel's values alone.

The singular vectors of the kernel between points in the box and points far from it are functions
m_j(y) on the box, the weightiest first. The multipole of sources y with strengths q is the sum of
m(y) q. The same for the transposed kernel gives the functions of a local expansion.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelgen.particles.fmm.compression.mirrors import Mirrors
from kernelgen.particles.fmm.compression.samples import far_points, inside_points
from kernelgen.particles.fmm.compression.scaled import NOT_SMOOTH, Incompressible, ScaledKernel

#: The functions of a basis, by dimension: the first number to try, and the most that could beat a
#: direct sum. A matrix kernel may have twice as many.
_FIRST_GUESS = {1: 16, 2: 40, 3: 120}
_MOST_FUNCTIONS = {1: 64, 2: 320, 3: 2000}
#: Samples inside the box for each function. With fewer, the functions fit only the samples.
_SAMPLES_EACH = 6
#: The skeleton resolves this much more than the expansion, so that the tables have no noise in
#: the entries that they drop.
_FINER = 1 / 20
#: Singular values this far below the first are rounding.
_ROUNDING = 1e-15
#: Points beyond the nearest far boxes count up to this much more. That sorts the functions by how
#: fast their fields fall off, so that distant boxes need only the first. It magnifies rounding.
_EMPHASIS = 100
#: How far a fit from the chosen points may magnify their errors' variance at any other point.
_LEVERAGE = 4

TOO_COSTLY = "needs longer expansions than are worth fitting for so few points"


@dataclass(frozen=True)
class Basis:
    """Points are relative to the centre of a box with sides of 1."""

    #: (n, dim) far points, and the (rank, n * a) matrix from the field at them to the multipole.
    check: np.ndarray
    from_check: np.ndarray
    #: The images of n points in the box, and the (n * b, rank) matrix from a multipole to strengths
    #: at those n. With their images they have the multipole's far field.
    skeleton: np.ndarray
    to_skeleton: np.ndarray
    #: The reflections, and each function's parity class under them.
    mirrors: Mirrors
    parities: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.from_check)

    @cached_property
    def signs(self) -> np.ndarray:
        """(reflections, rank): the sign that each function takes on."""
        return self.mirrors.characters[self.parities].T

    def fields(self, values: np.ndarray) -> np.ndarray:
        """(m * a, rank): each function's, from the kernel between m targets and the skeleton."""
        blocks = self.mirrors.by_parity(values)
        found = np.empty((self.rank, blocks.shape[1]), np.result_type(blocks, self.to_skeleton))
        for parity, block in enumerate(blocks):
            own = self.parities == parity
            found[own] = self.to_skeleton[:, own].T @ block.T
        return found.T


def basis_of(
    kernel: ScaledKernel, mirrors: Mirrors, error: float, epsilon: float, budget: int
) -> Basis:
    """An expansion whose error is this share of the field, in arithmetic that rounds by `epsilon`.

    Raises `Incompressible`, also if it takes more than `budget` functions to find it.
    """
    dim, (octaves, a, b), classes = kernel.dim, kernel.sizes.shape, len(mirrors)
    emphasis = np.clip(error / (300 * epsilon), 1, _EMPHASIS)
    most = _MOST_FUNCTIONS[dim] * min(a, b, 2)
    guess = _FIRST_GUESS[dim] / classes
    while True:
        count = math.ceil((_SAMPLES_EACH if classes * guess < 1200 else 3) * guess / b**0.5)
        inside = mirrors.folded(inside_points(count, dim))
        far = mirrors.folded(far_points(max(2 * count * b // a, count, 12 * octaves), dim, octaves))
        weights = kernel.weights(far)
        weights *= np.where(np.abs(far).max(axis=1) > 2.5, emphasis, 1)[:, None]
        # So scaled, the squares of the singular values add up to the mean square of an entry.
        scaled = weights[..., None, None] / (classes * (len(far) * a * count) ** 0.5)
        blocks = mirrors.by_parity(scaled * kernel(far, mirrors.images(inside)))
        left, singular, right = _leading_svd(blocks, math.ceil(1.5 * guess) + 8)
        kept, resolved = (_leading(singular, share * error) for share in (1, _FINER))
        if resolved.max() <= guess:
            break
        needed = _extrapolated(singular, resolved, _FINER * error, dim)
        # The first singular values of a wave are all alike, and say little of the later ones.
        if classes * guess >= most or (classes * needed > 2 * most and classes * guess > most / 8):
            raise Incompressible(NOT_SMOOTH)
        if classes * guess >= budget:
            raise Incompressible(TOO_COSTLY)
        guess = min(max(1.05 * needed, 1.2 * guess), 3 * guess, min(most, budget) / classes)

    fields = [u[:, :n].reshape(len(far), a, n) for u, n in zip(left, kept, strict=True)]
    functions = [v[:n].T.reshape(count, b, n) for v, n in zip(right, resolved, strict=True)]
    check, skeleton = _well_spread(fields), _well_spread(functions)
    from_check, to_skeleton = [], []
    for c, n in enumerate(kept):
        signs = mirrors.characters[c][:, None, None]
        # The functions have a mean square of 1.
        fit = _pseudo_inverse(fields[c][check]) / singular[c, :n, None, None] * weights[check]
        fit *= (len(mirrors) ** 2 * len(far) * a) ** -0.5
        fit = fit[:, None] * (signs * mirrors.rows[:, None])
        from_check.append(fit.reshape(n, len(mirrors) * len(check) * a))
        fit = _pseudo_inverse(functions[c][skeleton])[:n] / (count**0.5 * len(mirrors))
        to_skeleton.append(fit.reshape(n, len(skeleton) * b))
    order = np.argsort(-np.concatenate([s[:n] for s, n in zip(singular, kept, strict=True)]))
    return Basis(
        mirrors.images(far[check]),
        np.vstack(from_check)[order],
        mirrors.images(inside[skeleton]),
        np.vstack(to_skeleton)[order].T,
        mirrors,
        np.arange(classes).repeat(kept)[order],
    )


def _leading_svd(blocks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """So many singular triples of each matrix, from a random sketch of its range."""
    sketch = np.random.default_rng(3).standard_normal(
        (blocks.shape[2], min(count, blocks.shape[2]))
    )
    spanning = np.linalg.qr(blocks @ sketch)[0]
    left, singular, right = np.linalg.svd(spanning.conj().mT @ blocks, full_matrices=False)
    return spanning @ left, singular, right


def _leading(singular: np.ndarray, error: float) -> np.ndarray:
    """How many of each class to keep, so that the norm of all the others is at most `error`."""
    ascending = np.sort(singular, axis=None)
    dropped = ascending[np.cumsum(ascending**2) <= error**2]
    return (singular > max(dropped.max(initial=0), _ROUNDING * ascending[-1])).sum(axis=1)


def _extrapolated(singular: np.ndarray, ranks: np.ndarray, error: float, dim: int) -> float:
    """The largest rank of a class, or a guess at it if the samples are too few to show it."""
    middle = 4 * singular.shape[1] // 5
    if ranks.max() <= middle:
        return float(ranks.max())
    digits = np.log(singular[:, middle].max() / singular.max())
    return float(middle * (np.log(error) / min(digits, -1e-3)) ** max(dim - 1, 1))


def _well_spread(blocks: list[np.ndarray]) -> np.ndarray:
    """Few points that fix every function, given the (points, components, functions) of each class.

    Each is the one at which a least-squares fit from those before it is least certain.
    """
    width = max(block.shape[2] for block in blocks)
    padded = [np.pad(block, [(0, 0), (0, 0), (0, width - block.shape[2])]) for block in blocks]
    # Whitened by what the chosen points tell of the functions, which is nearly nothing at first.
    whitened, chosen = 1e4 * np.array(padded, order="C"), list[int]()
    classes, count, components, _ = whitened.shape
    flat = whitened.reshape(classes, count * components, width)
    while len(chosen) < count:
        leverage = np.einsum("cpkj,cpkj->cpk", *[whitened.view(float)] * 2)
        leverage[:, chosen] = 0
        if leverage.max() <= _LEVERAGE:
            break
        chosen.append(int(leverage.sum(axis=(0, 2)).argmax()))
        _, gains, directions = np.linalg.svd(whitened[:, chosen[-1]], full_matrices=False)
        shrink = 1 - 1 / np.sqrt(1 + gains**2)
        flat -= (flat @ directions.conj().mT * shrink[:, None]) @ directions
    return np.array(chosen, int)


def _pseudo_inverse(block: np.ndarray) -> np.ndarray:
    points, components, rank = block.shape
    inverse = np.linalg.pinv(block.reshape(points * components, rank))
    return inverse.reshape(rank, points, components)
