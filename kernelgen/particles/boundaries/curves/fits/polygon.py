"""A polygon as straight panels."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.execution.workspace import to_host
from kernelgen.ir.dtypes import EPSILON, epsilon_of
from kernelgen.particles.boundaries.curves.chain import SHORTEST, Chain, check_count
from kernelgen.particles.boundaries.curves.fits.equal_steps import Fit
from kernelgen.runtime import arrays


def fit_polygon(vertices: ArrayLike, closed: bool) -> Fit:
    """One panel for each side."""
    points, epsilon = _read_vertices(vertices)
    size = abs(points).max(initial=0)
    # A vertex that repeats to rounding, as the last one often does the first, makes no side.
    points = points[abs(np.diff(points, prepend=np.inf)) > SHORTEST * size]
    if closed and len(points) > 1:
        gap, last_side = abs(points[-1] - points[[0, -2]])
        if gap <= max(SHORTEST * size, min(8 * epsilon * size, 1e-3 * last_side)):
            points = points[:-1]
    if len(points) < 2 + closed:
        what = "a polygon needs 3" if closed else "an open polygon needs 2"
        raise InputError(f"{what} or more distinct vertices, and has {len(points)}")
    ends = np.column_stack([points, np.roll(points, -1)])[: len(points) - (not closed)]
    check_count(len(ends))
    sides = ends[:, 1] - ends[:, 0]
    turns = abs(np.angle(sides * np.roll(sides, 1).conj()))
    is_break = turns * np.minimum(abs(sides), abs(np.roll(sides, 1))) > 4 * EPSILON * size
    is_break[0] |= not closed
    chain = Chain.of(np.column_stack([ends.mean(axis=1), sides / 2]), is_break, closed, True)
    return Fit(replace(chain, ends=ends), epsilon)


def shortened(chain: Chain, panels: int) -> Chain:
    """With no panel longer than the whole length over `panels`."""
    longest = 1.0001 * chain.lengths.sum() / panels
    while (chosen := (chain.lengths > longest) & chain.can_halve).any():
        chain = chain.halved(chosen)
    return chain


def _read_vertices(vertices: ArrayLike) -> tuple[np.ndarray, float]:
    expected = "vertices must be finite (x, y) of shape (n, 2), or x + iy of shape (n,)"
    try:
        given = np.asarray(to_host(vertices, "vertices") if arrays.is_array(vertices) else vertices)
    except ValueError:
        raise InputError(f"{expected}, and have rows of different lengths") from None
    if given.ndim == 2 and given.shape[1] == 2 and given.dtype.kind in "iuf":
        points = given[:, 0] + 1j * given[:, 1].astype(float)
    elif given.ndim == 1 and given.dtype.kind == "c":
        points = given.astype(complex)
    else:
        raise InputError(f"{expected}, and are {given.dtype.name} of shape {given.shape}")
    if not np.isfinite(points).all():
        raise InputError(f"{expected}, and vertex {np.isfinite(points).argmin()} is not finite")
    return points, epsilon_of(given.dtype)
