"""A particle sum as a SciPy `LinearOperator`."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelgen.particles.inputs import PairInputs
from kernelgen.pipeline.given import Given, number_type
from kernelgen.pipeline.job import shape_of
from kernelgen.pipeline.workspace import Workspace


class LinearMap:
    """A call that lacks only its strengths. It has its own copy of the points, on the device."""

    def __init__(self, operator: Any, call: PairInputs) -> None:
        self._operator, self._call, self._real = operator, call, call.given.real
        self._workspace = workspace = Workspace(call.given, operator._device, self._real)
        (self.shape,) = operator._matrix_shapes(call)
        self.dtype = number_type(self._real, call.interaction.is_complex[0])
        for name, limits in call.index_ranges.items():
            workspace.check_indices(call.indices[name], name, *limits)
        call.index_ranges = {}
        for name, (source, dtype) in call.typed_inputs(self._real).items():
            kept = workspace.scratch(shape_of(source), dtype)
            workspace.copy(kept, workspace.take(source, dtype))
            (call.floats if name in call.floats else call.indices)[name] = kept

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """The product with one vector or with the columns of a matrix."""
        call = copy.copy(self._call)
        call.given, call.floats = Given(self._real), dict(call.floats)
        vectors = np.asarray(vectors)
        sides = () if vectors.shape[1:] in ((), (1,)) else vectors.shape[1:]
        strengths = vectors.reshape(call.n_sources, *self._operator._kernels[0].shape[1:], *sides)
        job = self._operator._sum_job(call, strengths)
        job.destinations = [np.empty(*output) for output in job.outputs.values()]
        result: np.ndarray = self._operator._launch(job, self._workspace)[0]
        return result.reshape(self.shape[0], *vectors.shape[1:])


def linear_operator(forward: Any, transposed: Callable[[np.ndarray], np.ndarray] | None) -> Any:
    """`forward` is a function with a `shape` and a `dtype`."""
    # SciPy's sparse package takes a third of a second to import.
    from scipy.sparse.linalg import LinearOperator

    adjoint = transposed and (lambda vectors: transposed(np.conj(vectors)).conj())
    return LinearOperator(
        forward.shape,
        matvec=forward,
        matmat=forward,
        rmatvec=adjoint,
        rmatmat=adjoint,
        dtype=forward.dtype,
    )
