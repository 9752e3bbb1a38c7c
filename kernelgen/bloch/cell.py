"""Unit cells, as matrices whose rows are a, b and c."""

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.bloch.checks import finite
from kernelgen.errors import InputError


def cell_vectors(cell: ArrayLike) -> np.ndarray:
    """From the vectors, or from three lengths and three angles with a along x and b in xy."""
    values = vectors = finite(cell, "cell")
    if values.shape == (6,):
        lengths, angles = values[:3], values[3:]
        alpha, beta, gamma = np.where(angles == 90, 0, np.cos(np.radians(angles)))
        cosines = np.array([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]])
        if values.min() <= 0 or angles.max() >= 180 or np.linalg.det(cosines) < 1e-9:
            raise InputError(f"no cell has the lengths and angles {values.tolist()}")
        vectors = lengths[:, None] * np.linalg.cholesky(cosines)
    if vectors.shape != (3, 3):
        raise InputError(
            "cell must be (a, b, c, alpha, beta, gamma) or three vectors as rows, "
            f"and has shape {values.shape}"
        )
    if abs(np.linalg.det(vectors)) <= 1e-9 * np.linalg.norm(vectors, axis=1).prod():
        raise InputError("the cell's vectors lie in one plane")
    return finite(vectors, "cell")


def reciprocal(cell: np.ndarray) -> np.ndarray:
    """The rows a*, b* and c*, so that g = hkl @ reciprocal."""
    return np.linalg.inv(cell).T
