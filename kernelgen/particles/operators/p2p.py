"""Direct sums, and other reductions, over all pairs of targets and sources."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.job import Job
from kernelgen.operator import Arguments
from kernelgen.particles.builders.extremes import REDUCTIONS, WIDE_INDEX
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.all_pairs import AllPairs
from kernelgen.particles.operators.inputs import PairInputs
from kernelgen.particles.operators.linear_operator import LinearMap
from kernelgen.particles.operators.long_sums import may_be_cut
from kernelgen.runtime import arrays


class P2P(AllPairs):
    """u[i] = sum over j of G(x[i], y[j]) q[j], for one kernel or for a list of them in one pass.

    With `exclude_self`, target i leaves out source i, or source `target_to_source[i]`.
    `reduction` may also be "min", "max", "argmin", "argmax" or "logsumexp".
    """

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        *,
        exclude_self: bool = False,
        reduction: str = "sum",
        device: Any = None,
        dtype: Any = None,
        schedule: Any = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule, exclude_self)
        if reduction not in REDUCTIONS:
            raise InputError(f"reduction must be one of {', '.join(REDUCTIONS)}, not {reduction!r}")
        if reduction != "sum" and any(len(kernel.shape) == 2 for kernel in self._kernels):
            raise InputError(f"{reduction} takes one formula or a column of them, and no matrix")
        self._reduction = reduction

    def __call__(
        self,
        /,
        targets: Any,
        sources: Any,
        strengths: Any = None,
        *,
        strengths_each: Sequence[Any] | None = None,
        target_to_source: Any = None,
        parameters: Mapping[Any, Any] | None = None,
        out: Any = None,
        client: Any = None,
        **values: Any,
    ) -> Any:
        """Return the result at each target, or a tuple of results for a list of kernels."""
        values["target_to_source"] = target_to_source
        arguments = targets, sources, strengths, strengths_each, values, parameters
        may_differentiate = out is None and client is None and self._is_differentiable
        if may_differentiate and arrays.has_derivatives(arguments):
            from kernelgen.particles.derivatives.autograd import call_with_derivatives

            return self._returned(call_with_derivatives(self, *arguments))
        if out is None and client is None and strengths_each is None and parameters is None:
            named = {"targets": targets, "sources": sources, "strengths": strengths, **values}
            if results := self._repeats.run(named, self._single_job):
                return self._returned(results)
        given = CallArrays(self._dtype, out)
        call = self._pairs(given, targets, sources, values, parameters)
        return self._returned(
            self._run(given, self._sum_job(call, strengths, strengths_each), client)
        )

    def _single_job(self, given: CallArrays, arguments: Mapping[str, Any]) -> Job | None:
        job = self._job(given, **arguments)
        return job if self._runs_whole(job) and not may_be_cut(job) else None

    @property
    def _is_differentiable(self) -> bool:
        return self._reduction in ("sum", "logsumexp")

    def _sum_job(self, call: PairInputs, strengths: Any, strengths_each: Any = None) -> Job:
        kinds, shapes = call.add_strengths(self._kernels, strengths, strengths_each)
        outputs = self._outputs(call, kinds, shapes)
        if self._reduction != "sum":
            if any(dtype.kind == "c" for _, dtype in outputs.values()):
                raise InputError(
                    f"{self._reduction} needs real values; take Abs or re of the kernel"
                )
            if self._reduction != "logsumexp" and any(kind.array is not None for kind in kinds):
                raise InputError(
                    f"{self._reduction} takes no strengths; use source_data for weights"
                )
            if self._reduction.startswith("arg"):
                outputs = {name: (shape, WIDE_INDEX) for name, (shape, _) in outputs.items()}
        spec = SumSpec(
            call.given.real_dtype, call.interaction, kinds, call.exclusion, self._reduction
        )
        rows = call.target_rows(spec.weight * call.n_sources)
        return call.job(spec, outputs, call.n_targets, call.n_sources, rows)

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        arguments, keywords = super()._example_of(n_targets, n_sources)
        weighted = self._reduction in ("sum", "logsumexp")
        return arguments, keywords if weighted else {"parameters": keywords["parameters"]}

    def _check_linear(self, method: str) -> None:
        if self._reduction != "sum":
            raise InputError(
                f"{method} needs reduction='sum', since {self._reduction} is not linear"
            )

    def _transposed_map(
        self,
        targets: Any,
        sources: Any,
        values: dict[str, Any],
        parameters: Any,
    ) -> LinearMap | None:
        if values.get("target_to_source") is not None:
            return None
        transposed = P2P(
            self._kernels[0]._swapped(transpose=True),
            exclude_self=self._exclude_self,
            device=self._device,
            dtype=self._dtype,
            schedule=self._schedule,
        )
        return transposed._as_map(sources, targets, values, parameters)
