"""What the particle operators share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelgen.codegen.compiler import Target
from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays, number_type
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.operator import Arguments, Operator
from kernelgen.particles.builders.totals import Strengths
from kernelgen.particles.checks.spot_check import check_pairs
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.inputs import PairInputs, example_call, interaction_of
from kernelgen.runtime.backend import Array

#: More right-hand sides than this would not fit in registers, so they take several passes.
SIDES_AT_ONCE = 16


class PairOperator(Operator):
    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        device: Any,
        dtype: Any,
        schedule: Any,
        exclude_self: bool = False,
    ) -> None:
        super().__init__(device, dtype, schedule)
        self._exclude_self = bool(exclude_self)
        self._is_list = isinstance(kernels, list | tuple)
        self._kernels: list[Any] = list(kernels) if isinstance(kernels, list | tuple) else [kernels]
        self._interaction = interaction_of(self._kernels)

    def _pairs(
        self,
        given: CallArrays,
        targets: Any,
        sources: Any,
        values: dict[str, Any],
        parameters: Any,
    ) -> PairInputs:
        """Check a call. `values` also holds the keywords that are the operator's own."""
        values = dict(values)
        target_to_source = values.pop("target_to_source", None)
        call = PairInputs(given, self._interaction, targets, sources, values, parameters)
        if self._exclude_self:
            call.exclude_self(target_to_source)
        elif target_to_source is not None:
            raise InputError("target_to_source needs an operator with exclude_self=True")
        return call

    @abstractmethod
    def _sum_job(self, call: PairInputs, strengths: Any, strengths_each: Any = None) -> Job:
        """The job of a call whose points and parameters are checked."""

    def _job(
        self,
        given: CallArrays,
        /,
        targets: Any,
        sources: Any,
        strengths: Any = None,
        *,
        strengths_each: Sequence[Any] | None = None,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Job:
        call = self._pairs(given, targets, sources, values, parameters)
        return self._sum_job(call, strengths, strengths_each)

    def _check_independently(self, job: Job, workspace: Workspace, target: Target) -> None:
        check_pairs(job, workspace, target)

    def _example(self) -> Arguments:
        return self._example_of(141, 389)

    def _workload(self, kind: str) -> Arguments:
        return self._example_of(*[2**17 if kind == "gpu" else 2**12] * 2)

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        targets, sources, values = example_call(self._interaction, n_targets, n_sources)
        each = [
            sources[:, :1].reshape(-1, *[1] * len(kernel.shape[1:])) + 0.5 * _ramp(kernel.shape[1:])
            for kernel in self._kernels
        ]
        if len({strengths.shape for strengths in each}) > 1:
            return (targets, sources), {"strengths_each": each, "parameters": values}
        return (targets, sources), {"strengths": each[0], "parameters": values}

    def _outputs(
        self,
        call: PairInputs,
        strengths: Sequence[Strengths],
        shapes: Sequence[tuple[int, ...]],
    ) -> dict[str, Any]:
        real_dtype, complex_kernels = call.given.real_dtype, call.interaction.is_complex
        return {
            f"result{g}": (
                shapes[g],
                number_type(real_dtype, given.is_complex or complex_kernels[g]),
            )
            for g, given in enumerate(strengths)
        }

    def _returned(self, results: list[Any]) -> Any:
        return tuple(results) if self._is_list else results[0]

    def _runs_whole(self, job: Job) -> bool:
        strengths: Sequence[Strengths] = getattr(job.spec, "strengths", ())
        return all(0 < given.count <= SIDES_AT_ONCE for given in strengths)

    def _launch(self, job: Job, workspace: Workspace) -> list[Array]:
        if self._runs_whole(job):
            return self._launch_pass(job, workspace)
        spec: Any = job.spec
        most = max(given.count for given in spec.strengths)
        for start in range(0, most, SIDES_AT_ONCE):
            self._launch_pass(_some_sides(job, start), workspace)
        return job.destinations

    def _launch_pass(self, job: Job, workspace: Workspace) -> list[Array]:
        """Run a job whose right-hand sides fit one kernel."""
        return super()._launch(job, workspace)


def _ramp(shape: tuple[int, ...]) -> Any:
    return np.arange(1, shape[0] + 1) if shape else 1


def _some_sides(job: Job, start: int) -> Job:
    """The job of the right-hand sides from `start` on, for the kernels that have so many."""
    spec: Any = job.spec
    kept = [g for g, given in enumerate(spec.strengths) if given.count > start]
    inputs, destinations, strengths = dict(job.inputs), [], []
    for g in kept:
        given, result = spec.strengths[g], job.destinations[g]
        count = min(given.count - start, SIDES_AT_ONCE)
        if count < given.count:
            array, dtype = job.inputs[f"strengths{given.array}"]
            inputs[f"strengths{given.array}"] = array[..., start : start + count], dtype
            result = result[..., start : start + count]
        destinations.append(result)
        strengths.append(replace(given, count=count))
    kernels = tuple(spec.interaction.kernels[g] for g in kept)
    types = [dtype for _, dtype in job.outputs.values()]
    return replace(
        job,
        inputs=inputs,
        destinations=destinations,
        outputs={
            f"result{k}": (result.shape, types[g])
            for k, (g, result) in enumerate(zip(kept, destinations, strict=True))
        },
        spec=replace(
            spec,
            strengths=tuple(strengths),
            interaction=replace(spec.interaction, kernels=kernels),
        ),
    )
