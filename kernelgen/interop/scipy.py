"""SciPy's matrices: a `LinearOperator` of two products, and a sparse array of blocks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import LinearOperator

#: Multiplies the columns of a two-dimensional array.
Product: TypeAlias = Callable[[np.ndarray], np.ndarray]


def linear_operator(
    shape: tuple[int, int], dtype: np.dtype, forward: Product, transposed: Product
) -> LinearOperator:
    # SciPy's sparse package takes a third of a second to import.
    from scipy.sparse.linalg import LinearOperator

    (height, width), adjoint = shape, partial(_conjugated, transposed)
    return LinearOperator(
        shape,
        matvec=partial(_times_vectors, forward, width),
        matmat=partial(_along_axis, forward, -2),
        rmatvec=partial(_times_vectors, adjoint, height),
        rmatmat=partial(_along_axis, adjoint, -2),
        dtype=dtype,
    )


def sparse_matrix(
    rows: np.ndarray, columns: np.ndarray, blocks: np.ndarray, counts: tuple[int, int]
) -> csr_array:
    """From (k, a, b) blocks at ascending rows, of so many in all. Those in one place add up."""
    from scipy.sparse import bsr_array

    starts = np.searchsorted(rows, np.arange(counts[0] + 1))
    shape = counts[0] * blocks.shape[1], counts[1] * blocks.shape[2]
    matrix = bsr_array((blocks, columns, starts), shape).tocsr(copy=True)
    matrix.sum_duplicates()
    return matrix


def _conjugated(product: Product, vectors: np.ndarray) -> np.ndarray:
    return product(vectors.conj()).conj()


def _times_vectors(product: Product, length: int, vectors: np.ndarray) -> np.ndarray:
    """SciPy passes one vector, one column, or from 1.18 on a batch along the leading axes."""
    return _along_axis(product, 0 if vectors.shape == (length, 1) else -1, vectors)


def _along_axis(product: Product, axis: int, vectors: np.ndarray) -> np.ndarray:
    columns = np.moveaxis(np.asarray(vectors), axis, 0)
    result = product(columns.reshape(len(columns), math.prod(columns.shape[1:])))
    return np.moveaxis(result.reshape(len(result), *columns.shape[1:]), 0, axis)
