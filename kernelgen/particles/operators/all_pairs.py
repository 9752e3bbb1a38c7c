"""What P2P and QBX share: each is a sum over all pairs, and so also a matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.bound import Bound
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.progress import ProgressOption
from kernelgen.interop.scipy import Product, linear_operator
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import Plan, Shape
from kernelgen.particles.builders import plans
from kernelgen.particles.builders.clouds import ONE_CLOUD
from kernelgen.particles.builders.expansion import may_diverge
from kernelgen.particles.builders.matrices import EntriesSpec, MatrixSpec
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.particles.operators.base import PairOperator
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


class AllPairs(PairOperator):
    """An a x b kernel has a rows for each target and b columns for each source, point by point."""

    def _check_linear(self, method: str) -> None:
        """Raise if this operator is no matrix."""

    def _check_matrix(self, method: str) -> None:
        self._check_linear(method)
        if any(kernel.shape and kernel._is_scalar for kernel in self._kernels):
            raise InputError(f"{method} takes no long column; pick its rows, as in G[:3]")

    def matrix(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        *,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return the dense (a m, b n) matrix, whose product with the strengths is the sum.

        The arguments are those of a call, for m targets and n sources, but with no strengths. An
        a x b kernel has a rows for each target and b columns for each source, point by point.
        Batch axes come first. In a ragged batch, the entries between two clouds are zero.

        Raises:
            InputError: An argument is not what a call needs, or the reduction is not a sum.
        """
        self._check_matrix("matrix")
        progress = self._own_progress(progress, values)
        arguments = targets, sources, None, None, values, parameters
        if self._is_differentiable and out is None and arrays.has_derivatives(arguments):
            from kernelgen.particles.derivatives.autograd import matrix_with_derivatives

            return self._returned(matrix_with_derivatives(self, progress, *arguments))
        call = CallArrays(self._dtype, out)
        pairs = self._pairs(call, targets, sources, values, parameters)
        plan = plans.matrix_plan(_matrix_spec(pairs), pairs.rows.layout())
        plan.outputs = _outputs(pairs, pairs.matrix_shapes())
        plan = plan.after(self._geometry(pairs, stands_alone=True))
        return self._returned(self._run(call, plan, progress))

    def entries(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        rows: ArrayLike,
        columns: ArrayLike,
        *,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return `matrix[rows, columns]`, of shape (k,), without forming the matrix.

        `rows` and `columns` are (k,) integers. The other arguments are those of `matrix`.

        Raises:
            InputError: An index is out of range, or as for `matrix`.
        """
        self._check_matrix("entries")
        if len({(len(kernel), len(kernel[0])) for kernel in self._interaction.kernels}) > 1:
            raise InputError(
                "entries needs kernels of one shape, so that the indices have one meaning"
            )
        call, progress = CallArrays(self._dtype, out), self._own_progress(progress, values)
        pairs = self._pairs(call, targets, sources, values, parameters)
        if pairs.interaction.is_long or pairs.rows.clouds().is_batch:
            raise InputError("entries takes no batch and no long vectors; use matrix")
        n_rows, n_columns = pairs.matrix_shapes()[0]
        n = pairs.scalars["n_entries"] = pairs.add_indices("rows", rows, 0, n_rows).shape[0]
        if pairs.add_indices("columns", columns, 0, n_columns).shape != (n,):
            raise InputError(f"rows has {n} indices, and columns has {len(columns)}; pair them up")
        pairs.scalars["first_entry"] = 0
        is_guarded = may_diverge(self._interaction)
        spec = EntriesSpec(call.real_dtype, pairs.interaction, pairs.exclusion, is_guarded)
        plan = plans.entries_plan(spec)
        plan.outputs = _outputs(pairs, [(n,)] * len(self._kernels))
        return self._returned(self._run(call, plan.after(pairs.geometry()), progress))

    def as_linear_operator(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        *,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> LinearOperator:
        """Return `matrix` as a SciPy `LinearOperator`, which keeps the points on the device.

        The arguments are those of `bind`. It multiplies NumPy arrays, and has an adjoint.

        Raises:
            InputError: There are several kernels, or as for `matrix`.
        """
        self._check_matrix("as_linear_operator")
        if len(self._kernels) > 1:
            raise InputError("as_linear_operator needs one kernel; add the kernels, or take each")
        bound = self.bind(targets, sources, parameters=parameters, **values)
        pairs: PairInputs = bound._binding.details
        if pairs.rows.batch:
            raise InputError("as_linear_operator takes no batch axes; pass a ragged batch")
        swapped = self._swapped(targets, sources, {"parameters": parameters, **values})
        height, width = pairs.matrix_shapes()[0]
        return linear_operator(
            (height, width),
            number_type(pairs.call.result_real_dtype, pairs.interaction.is_complex[0]),
            self._product(bound),
            swapped or partial(_transposed_by_blocks, bound),
        )

    def _product(self, bound: Bound) -> Product:
        shape = bound._binding.details.n_sources, *self._kernels[0].shape[1:]
        return partial(times_columns, bound, shape)

    def _swapped(
        self, targets: ArrayLike, sources: ArrayLike, keywords: dict[str, Any]
    ) -> Product | None:
        """The transpose's product as a sum, if the sources can take the targets' place."""
        return None


def _matrix_spec(pairs: PairInputs) -> MatrixSpec:
    clouds = replace(ONE_CLOUD if pairs.rows.is_ragged else pairs.rows.clouds(), by_target=True)
    interaction, real_dtype = pairs.interaction, pairs.call.real_dtype
    return MatrixSpec(real_dtype, interaction, pairs.exclusion, clouds, pairs.rows.is_ragged)


def _outputs(pairs: PairInputs, shapes: Sequence[Shape]) -> dict[str, tuple[Shape, np.dtype]]:
    types = (number_type(pairs.call.real_dtype, each) for each in pairs.interaction.is_complex)
    return dict(zip(plans.result_names(len(shapes)), zip(shapes, types, strict=True), strict=True))


def times_columns(bound: Bound, shape: Shape, vectors: np.ndarray) -> np.ndarray:
    """The product of a bound sum, whose strengths have this shape, with a matrix's columns."""
    count = vectors.shape[1]
    result = bound(vectors.reshape(shape if count == 1 else (*shape, count)))
    return np.reshape(result, (math.prod(result.shape[: result.ndim - (count != 1)]), count))


def transposed_product(pairs: PairInputs, call: CallArrays, vectors: np.ndarray) -> Plan:
    """The plan of a bound sum's transpose times the columns of a matrix."""
    vectors, (_, width) = call.array(vectors, "vectors"), pairs.matrix_shapes()[0]
    is_complex = vectors.dtype.kind == "c"
    dtype = number_type(call.real_dtype, is_complex or pairs.interaction.is_complex[0])
    return replace(
        plans.transposed_plan(_matrix_spec(pairs), pairs.rows.layout(), width),
        inputs={"vectors": (vectors, number_type(call.real_dtype, is_complex))},
        outputs={"product": ((width, vectors.shape[1]), dtype)},
    )


def _transposed_by_blocks(bound: Bound, vectors: np.ndarray) -> np.ndarray:
    call = bound._call.at_same_precision()
    product: np.ndarray = bound._run(
        call, transposed_product(bound._binding.details, call, vectors)
    )[0]
    return product
