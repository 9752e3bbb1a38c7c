"""Find the few points that a picture's orbits converge to, and give each a colour."""

import math

import numpy as np

from kernelgen.fractals.images.palettes import cycle_of, is_list, palette_of, stops_of
from kernelgen.fractals.images.style import Style

_MOST_ROOTS = 32
#: As shares of the roots' size. How close an orbit gets depends on the condition that stops it.
_TOLERANCES = (1e-6, 1e-4, 3e-3, 3e-2)
#: The share of orbits that may end elsewhere, such as by escaping.
_STRAYS = 0.1
#: Roots are this many tolerances apart, which a continuum of fixed points is not.
_GAP = 5
_COLORS = ("#2b8fd6", "#7a5fd0", "#e0475b", "#f08a35", "#f7cb4d", "#35b597")


def find_roots(ends: np.ndarray) -> np.ndarray:
    """The points about which the ends cluster, or none unless there are from 2 to 32."""
    ends = ends[np.isfinite(ends)].astype(complex)
    ends = ends[:: len(ends) // 2**15 + 1]
    size = np.quantile(abs(ends), 1 - _STRAYS) if ends.size else 0
    for tolerance in size * np.array(_TOLERANCES):
        roots = _clusters(ends, tolerance)
        if len(roots) > 1 and least_gap(roots) > _GAP * tolerance:
            # Anticlockwise from the real axis, whatever rounding has left in a zero part.
            rounded = np.round(roots / (_GAP * tolerance)) + 0
            return roots[np.lexsort((abs(rounded), np.angle(rounded) % (2 * np.pi)))]
    return np.zeros(0, complex)


def _clusters(ends: np.ndarray, tolerance: float) -> np.ndarray:
    roots: list[complex] = []
    strays = 0
    # Seeds from all over the picture, the same in every run.
    rest = np.random.default_rng(0).permutation(ends)
    for _ in range(4 * _MOST_ROOTS):
        if not rest.size or len(roots) == _MOST_ROOTS:
            break
        seed = rest[abs(rest - rest[0]) <= tolerance].mean()
        is_near = abs(rest - seed) <= tolerance
        is_near[0] = True
        if np.count_nonzero(is_near) > 2:
            roots.append(seed)
        else:
            strays += int(np.count_nonzero(is_near))
        rest = rest[~is_near]
    return np.array(roots if strays + rest.size <= _STRAYS * ends.size else [], complex)


def least_gap(roots: np.ndarray) -> float:
    return float(abs(np.subtract.outer(roots, roots))[np.triu_indices(len(roots), 1)].min())


def root_reached(ends: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """The index of the root at each end, or the number of roots where there is none."""
    reached, reach = np.full(ends.shape, len(roots)), least_gap(roots) / _GAP
    for k, root in enumerate(roots):
        reached[abs(ends - root) < reach] = k
    return reached


def root_colors(style: Style, count: int) -> np.ndarray:
    """A row of RGB, from 0 to 255, for each root, and a grey for other ends."""
    cmap = _COLORS if style.cmap is None else style.cmap
    if style.cmap is not None and is_list(cmap) and len(stops := stops_of(cmap)) >= count:
        colors = 255 * stops[:count]
    else:
        shades = cycle_of(cmap) if is_list(cmap) else palette_of(cmap)[:-1]
        # Many roots are dealt out in strides, so that neighbours differ.
        first = 1 if count <= len(_COLORS) else count // 3
        stride = next(n for n in range(first, count) if math.gcd(n, count) == 1)
        places = (np.arange(count) * stride % count + (0 if is_list(cmap) else 0.5)) / count
        colors = shades[(places * len(shades)).astype(int)]
    return np.vstack([colors, [150, 150, 150]]).astype(np.float32)
