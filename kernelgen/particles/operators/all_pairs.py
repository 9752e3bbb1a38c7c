"""What P2P and QBX share: each is a sum over all pairs, and so also a matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays, number_type
from kernelgen.execution.job import ChunkAxis, Job
from kernelgen.execution.workspace import Workspace
from kernelgen.particles.builders.matrices import EntriesSpec, matrix_job
from kernelgen.particles.operators.base import PairOperator
from kernelgen.particles.operators.inputs import PairInputs
from kernelgen.particles.operators.linear_operator import LinearMap, linear_operator
from kernelgen.particles.operators.long_sums import launch_by_sources, sources_at_once
from kernelgen.runtime.backend import Array


class AllPairs(PairOperator):
    """The methods take the same keywords as a call, but no strengths.

    An a x b kernel has a rows for each target and b columns for each source, point by point.
    """

    def _launch_pass(self, job: Job, workspace: Workspace) -> list[Array]:
        count = sources_at_once(job, workspace)
        if count is None:
            return super()._launch_pass(job, workspace)
        return launch_by_sources(job, workspace, self._schedule, count)

    def _check_linear(self, method: str) -> None:
        """Raise if this operator is no matrix."""

    def matrix(
        self,
        /,
        targets: Any,
        sources: Any,
        *,
        parameters: Mapping[Any, Any] | None = None,
        out: Any = None,
        **values: Any,
    ) -> Any:
        """Return the dense matrix, whose product with the strengths is the sum."""
        self._check_linear("matrix")
        given = CallArrays(self._dtype, out)
        call = self._pairs(given, targets, sources, values, parameters)
        self._before_matrix(call)
        return self._returned(self._run(given, matrix_job(call, self._matrix_shapes(call))))

    def _before_matrix(self, call: PairInputs) -> None:
        """A check that cannot ride along with the matrix."""

    def _matrix_shapes(self, call: PairInputs) -> Sequence[tuple[int, int]]:
        return [
            (call.n_targets * len(kernel), call.n_sources * len(kernel[0]))
            for kernel in self._interaction.kernels
        ]

    def entries(
        self,
        /,
        targets: Any,
        sources: Any,
        rows: Any,
        columns: Any,
        *,
        parameters: Mapping[Any, Any] | None = None,
        out: Any = None,
        **values: Any,
    ) -> Any:
        """Return `matrix[rows, columns]` for two arrays of indices, without the matrix."""
        self._check_linear("entries")
        if len({(len(kernel), len(kernel[0])) for kernel in self._interaction.kernels}) > 1:
            raise InputError(
                "entries needs kernels of one shape, so that the indices have one meaning"
            )
        given = CallArrays(self._dtype, out)
        call = self._pairs(given, targets, sources, values, parameters)
        n_rows, n_columns = self._matrix_shapes(call)[0]
        n = call.scalars["n_entries"] = call.add_indices("rows", rows, 0, n_rows).shape[0]
        if call.add_indices("columns", columns, 0, n_columns).shape != (n,):
            raise InputError(f"rows has {n} indices, and columns has {len(columns)}; pair them up")
        self._add_guard(call)
        outputs = {
            f"result{g}": ((n,), number_type(given.real_dtype, is_complex))
            for g, is_complex in enumerate(call.interaction.is_complex)
        }
        job = call.job(
            EntriesSpec(given.real_dtype, call.interaction, call.exclusion),
            outputs,
            n,
            1,
            ChunkAxis(n, "n_entries", None, ("rows", "columns"), call.interaction.weight),
        )
        return self._returned(self._run(given, job))

    def _add_guard(self, call: PairInputs) -> bool:
        """Add a last kernel whose result `_launch` checks, and say whether there is one."""
        return False

    def as_linear_operator(
        self,
        /,
        targets: Any,
        sources: Any,
        *,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Any:
        """Return the matrix as a SciPy `LinearOperator`, which keeps the points on the device."""
        self._check_linear("as_linear_operator")
        if len(self._kernels) > 1:
            raise InputError("as_linear_operator needs one kernel; add the kernels, or take each")
        forward = self._as_map(targets, sources, values, parameters)
        swapped = self._transposed_map(targets, sources, values, parameters)
        return linear_operator(forward, swapped or forward.transposed)

    def _as_map(
        self, targets: Any, sources: Any, values: dict[str, Any], parameters: Any
    ) -> LinearMap:
        given = CallArrays(self._dtype)
        call = self._pairs(given, targets, sources, values, parameters)
        return LinearMap(self, call)

    def _transposed_map(
        self,
        targets: Any,
        sources: Any,
        values: dict[str, Any],
        parameters: Any,
    ) -> LinearMap | None:
        return None
