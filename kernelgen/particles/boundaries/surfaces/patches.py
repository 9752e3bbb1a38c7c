"""Curved patches: Chebyshev series through samples of a function, or of larger patches."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import EPSILON
from kernelgen.particles.boundaries.elements import Square
from kernelgen.particles.boundaries.panels import Panels
from kernelgen.particles.boundaries.surfaces.places import first_near, shown

#: Gives every patch's positions at n x n Lobatto points, as (count, n, n, 3).
Sampler = Callable[[int], np.ndarray]

#: Multiples of 4 alone, since kernels are compiled for each number of terms.
_TRIED_TERMS = (12, 20, 36)
#: Past this, a try with more terms would take gigabytes.
_MANY_SAMPLES = 8 * 10**6
#: Over a patch's size: the terms that are dropped, and those that show it to be unresolved.
_NEGLIGIBLE, _UNRESOLVED = 1e-12, 1e-7


def lobatto(count: int) -> np.ndarray:
    """Chebyshev-Lobatto points, ascending and exactly symmetric."""
    return np.sin(np.pi / 2 * np.arange(1 - count, count, 2) / (count - 1))


def fitted(sampler: Sampler, order: int, epsilon: float = EPSILON) -> Panels:
    """Patches with as few terms as their shapes allow. Their signs are 1."""
    for tried in _TRIED_TERMS:
        shapes = _series(sampler(tried))
        tails = _tails(shapes, epsilon)
        enough = [n for n in range(4, tried - 1, 4) if tails[:, n].max() <= _NEGLIGIBLE]
        if enough or len(shapes) * tried**2 > _MANY_SAMPLES:
            break
    if not enough and tails[:, -4].max() > _UNRESOLVED:
        raise InputError(
            f"the surface is not smooth near {shown(shapes[tails[:, -4].argmax(), 0, 0])}, or its "
            "panels are too large to follow it. Use more panels, and let any crease run between two"
        )
    # Sampled anew rather than truncated, so that neighbours keep the same edge.
    samples = sampler(enough[0] if enough else tried)
    corners = samples[:, [0, -1, -1, 0], [0, 0, -1, -1]]
    return Panels(Square(order), _series(samples), corners, np.ones(len(samples)))


def ellipsoid(semi_axes: np.ndarray, center: np.ndarray, count: int, order: int) -> Panels:
    sphere = fitted(partial(_cubed_sphere, count), order)
    shapes = sphere.shapes * semi_axes
    shapes[:, 0, 0] += center
    return Panels(sphere.element, shapes, sphere.corners * semi_axes + center, sphere.signs)


def subdivided(panels: Panels, count: int, epsilon: float) -> Panels:
    """Each patch in turn, as count x count smaller ones."""

    def sampler(terms: int) -> np.ndarray:
        at = chebyshev.chebvander(2 * steps(count, terms) - 1, panels.terms - 1)
        samples = np.einsum("aik,bjl,pklx->pabijx", at, at, panels.shapes, optimize=True)
        return np.asarray(samples.reshape(-1, terms, terms, 3))

    fine = fitted(sampler, panels.element.order, epsilon)
    # Two patches give the new corners on their common edge with different rounding.
    corners = fine.corners.reshape(-1, 3)
    reach = np.repeat(256 * EPSILON * abs(fine.shapes).sum(axis=(1, 2)).max(axis=1), 4)
    corners = corners[first_near(corners, reach)].reshape(-1, 4, 3)
    return Panels(fine.element, fine.shapes, corners, np.repeat(panels.signs, count**2))


def steps(count: int, terms: int) -> np.ndarray:
    """The Lobatto points of `count` equal parts of [0, 1], as (count, terms)."""
    return np.asarray((np.arange(count)[:, None] + (lobatto(terms) + 1) / 2) / count)


def _cubed_sphere(count: int, terms: int) -> np.ndarray:
    """A cube's faces, cut at equal angles and projected onto the unit sphere."""
    slopes = np.tan(np.pi / 2 * (steps(count, terms) - 0.5))
    slopes = (slopes - slopes[::-1, ::-1]) / 2
    slopes[0, 0], slopes[-1, -1] = -1, 1
    u, v = np.broadcast_arrays(slopes[:, None, :, None], slopes[None, :, None, :])
    one = np.ones_like(u)
    ends = np.stack([u, v, one], axis=-1), np.stack([v, u, -one], axis=-1)
    cube = np.array([np.roll(end, k, axis=-1) for k in range(3) for end in ends])
    cube = cube.reshape(-1, terms, terms, 3)
    return np.asarray(cube / np.linalg.norm(cube, axis=-1, keepdims=True))


def _series(samples: np.ndarray) -> np.ndarray:
    terms = samples.shape[1]
    inverse = np.linalg.inv(chebyshev.chebvander(lobatto(terms), terms - 1))
    # Measured from a corner, so that the rounding is that of the patch's size.
    origins = samples[:, 0, 0]
    offsets = samples - origins[:, None, None]
    shapes = np.einsum("ik,jl,pklx->pijx", inverse, inverse, offsets, optimize=True)
    shapes[:, 0, 0] += origins
    return np.ascontiguousarray(shapes)


def _tails(shapes: np.ndarray, epsilon: float) -> np.ndarray:
    """For each patch and each n, its largest term past the first n, less noise, over its size."""
    sizes = abs(shapes).max(axis=3)
    noise = 4 * epsilon * sizes.max()
    sizes[:, 0, 0] = 0
    by_degree = np.maximum(sizes.max(axis=1), sizes.max(axis=2))
    tails = np.maximum.accumulate(by_degree[:, ::-1], axis=1)[:, ::-1]
    return np.asarray(np.maximum(tails - noise, 0) / np.maximum(tails[:, :1], np.finfo(float).tiny))
