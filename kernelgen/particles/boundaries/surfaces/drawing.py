"""Small flat triangles that follow the panels, and values at their vertices, for pictures."""

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.particles.boundaries.elements import Element, Triangle
from kernelgen.particles.boundaries.panels import Panels

#: Curved patches get about this many triangles in all, or more if their order asks for it.
_SMOOTH_PICTURE = 10_000


def lattice(element: Element, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Reference points, `count` steps to a side, and the anticlockwise triangles between them."""
    i, j = np.indices((count + 1, count + 1)).reshape(2, -1)
    here = np.flatnonzero((i < count) & (j < count))
    right, above = here + count + 1, here + 1
    triangles = np.vstack([np.c_[here, right, above], np.c_[right, right + 1, above]])
    is_kept = i + j <= (count if isinstance(element, Triangle) else 2 * count)
    triangles = (is_kept.cumsum() - 1)[triangles[is_kept[triangles].all(axis=1)]]
    return np.c_[i, j][is_kept] * 2 / count - 1, triangles


def triangulation(panels: Panels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices, triangles that are wound as the normals point, and the reference points."""
    count = max(panels.element.order - 1, 1)
    if not isinstance(panels.element, Triangle):
        count = max(count, round(np.sqrt(_SMOOTH_PICTURE / 2 / len(panels))))
    points, local = lattice(panels.element, count)
    wound = np.where(panels.signs[:, None, None] > 0, local, local[:, ::-1])
    triangles = wound + len(points) * np.arange(len(panels))[:, None, None]
    return panels.at(points).positions.reshape(-1, 3), triangles.reshape(-1, 3), points


def interpolated(panels: Panels, points: np.ndarray, values: ArrayLike, name: str) -> np.ndarray:
    """(n, ...) values at the nodes, at these reference points of each panel in turn."""
    size, count = panels.element.size, len(panels)
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} must be an array on the host, such as NumPy's") from error
    if array.shape[:1] != (count * size,) or not array.size or array.dtype.kind not in "biufc":
        raise InputError(
            f"{name} must have a row of numbers for each of the {count * size} nodes, and is "
            f"{array.dtype.name} of shape {array.shape}"
            + "; transpose it"
            * (array.shape[1:] == (count * size,))
        )
    by_panel = array.reshape(count, size, -1).astype(np.result_type(array, float))
    # Measured from one node's value, so that what is constant on a panel stays exactly so.
    first = by_panel[:, :1]
    found = first + panels.element.interpolation(points) @ (by_panel - first)
    return np.asarray(found.reshape(-1, *array.shape[1:]))
