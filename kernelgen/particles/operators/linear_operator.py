"""A particle sum as a SciPy `LinearOperator`."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernelgen.execution.call_arrays import CallArrays, number_type
from kernelgen.execution.job import shape_of
from kernelgen.execution.workspace import Workspace
from kernelgen.particles.builders.matrices import matrix_job
from kernelgen.particles.operators.inputs import PairInputs

#: The entries of the matrix that a transposed product holds at once.
_ENTRIES_AT_ONCE = 2**22

Product = Callable[[np.ndarray], np.ndarray]


class LinearMap:
    """A call that lacks only its strengths. It has its own copy of the points, on the device."""

    def __init__(self, operator: Any, call: PairInputs) -> None:
        self._operator, self._call, self._real_dtype = operator, call, call.given.real_dtype
        self._workspace = workspace = Workspace(call.given, operator._device, self._real_dtype)
        (self.shape,) = operator._matrix_shapes(call)
        self._result_real_dtype = call.given.result_real_dtype
        self.dtype = number_type(self._result_real_dtype, call.interaction.is_complex[0])
        for name, limits in call.index_ranges.items():
            workspace.check_indices(call.indices[name], name, *limits)
        call.index_ranges = {}
        for name, (source, dtype) in call.typed_inputs(self._real_dtype).items():
            kept = workspace.scratch(shape_of(source), dtype)
            workspace.copy(kept, workspace.take(source, dtype))
            (call.floats if name in call.floats else call.indices)[name] = kept
        # The products may come on another stream.
        workspace.queue.finish()

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """The product with one vector or with the columns of a matrix."""
        call = copy.copy(self._call)
        call.given, call.floats = CallArrays(self._real_dtype), dict(call.floats)
        vectors = np.asarray(vectors)
        sides = () if vectors.shape[1:] in ((), (1,)) else vectors.shape[1:]
        strengths = vectors.reshape(call.n_sources, *self._operator._kernels[0].shape[1:], *sides)
        job = self._operator._sum_job(call, strengths)
        job.destinations = [np.empty(*output) for output in job.outputs.values()]
        result: np.ndarray = self._operator._launch(job, self._workspace)[0]
        result = result.astype(
            number_type(self._result_real_dtype, result.dtype.kind == "c"), copy=False
        )
        return result.reshape(self.shape[0], *vectors.shape[1:])

    def transposed(self, vectors: np.ndarray) -> np.ndarray:
        """The transpose's product, by blocks of rows, for a sum whose kernel cannot be swapped."""
        call = self._call
        self._operator._before_matrix(call)
        whole = matrix_job(call, [self.shape])
        dtype = np.result_type(self.dtype, 1j) if np.iscomplexobj(vectors) else self.dtype
        total = np.zeros((self.shape[1], *vectors.shape[1:]), dtype)
        height = self.shape[0] // max(call.n_targets, 1)
        step = max(_ENTRIES_AT_ONCE // max(height * self.shape[1], 1), 1)
        for start in range(0, call.n_targets, step):
            job = whole.piece(start, min(start + step, call.n_targets))
            job.destinations = [np.empty(*output) for output in job.outputs.values()]
            (block,) = self._operator._launch(job, self._workspace)
            total += block.T @ vectors[start * height : (start + step) * height]
        return total


def linear_operator(forward: Any, transposed: Product) -> Any:
    """Both multiply a matrix's columns. `forward` also has a `shape` and a `dtype`."""
    # SciPy's sparse package takes a third of a second to import.
    from scipy.sparse.linalg import LinearOperator

    (height, width), adjoint = forward.shape, partial(_conjugated, transposed)
    return LinearOperator(
        forward.shape,
        matvec=partial(_times_vectors, forward, width),
        matmat=partial(_along_axis, forward, -2),
        rmatvec=partial(_times_vectors, adjoint, height),
        rmatmat=partial(_along_axis, adjoint, -2),
        dtype=forward.dtype,
    )


def _conjugated(product: Product, vectors: np.ndarray) -> np.ndarray:
    return product(vectors.conj()).conj()


def _times_vectors(product: Product, length: int, vectors: np.ndarray) -> np.ndarray:
    """SciPy passes one vector, one column, or from 1.18 on a batch along the leading axes."""
    return _along_axis(product, 0 if vectors.shape == (length, 1) else -1, vectors)


def _along_axis(product: Product, axis: int, vectors: np.ndarray) -> np.ndarray:
    columns = np.moveaxis(np.asarray(vectors), axis, 0)
    result = product(columns.reshape(len(columns), math.prod(columns.shape[1:])))
    return np.moveaxis(result.reshape(len(result), *columns.shape[1:]), 0, axis)
