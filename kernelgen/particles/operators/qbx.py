"""Quadrature by expansion: sums of Taylor expansions about a centre beside each target."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_count
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.operator import Arguments
from kernelgen.particles.builders.expansion import CLOSEST, INTRUSION, may_diverge
from kernelgen.particles.builders.pairs import Interaction
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.builders.totals import Strengths
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.all_pairs import AllPairs
from kernelgen.particles.operators.inputs import PairInputs
from kernelgen.runtime.backend import Array

MAX_ORDER = 64

_GUARD = ((INTRUSION,),)
_UNWEIGHTED = Strengths(None, 1, is_complex=False)


@lru_cache(maxsize=256)
def _guarded(interaction: Interaction) -> Interaction:
    return replace(interaction, kernels=(*interaction.kernels, _GUARD))


def _is_guarded(job: Job) -> bool:
    spec: Any = job.spec
    return spec.interaction.kernels[-1] == _GUARD


class QBX(AllPairs):
    """Like `P2P`, but G(x, y) is the Taylor series of G(c + t (x - c), y) in t, to `order`, at 1.

    The result is the limit from the side of the centre c, so a layer potential's jump is in it.
    """

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        order: int,
        *,
        device: Any = None,
        dtype: Any = None,
        schedule: Any = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule)
        self._interaction = replace(self._interaction, order=as_count(order, "order", 0, MAX_ORDER))

    def __call__(
        self,
        /,
        targets: Any,
        sources: Any,
        strengths: Any = None,
        *,
        centers: Any = None,
        strengths_each: Sequence[Any] | None = None,
        parameters: Mapping[Any, Any] | None = None,
        out: Any = None,
        client: Any = None,
        **values: Any,
    ) -> Any:
        """Return the sum at each target. The strengths include the quadrature weights."""
        given = CallArrays(self._dtype, out)
        call = self._pairs(given, targets, sources, {**values, "centers": centers}, parameters)
        return self._returned(
            self._run(given, self._sum_job(call, strengths, strengths_each), client)
        )

    def _pairs(
        self,
        given: CallArrays,
        targets: Any,
        sources: Any,
        values: dict[str, Any],
        parameters: Any,
    ) -> PairInputs:
        values = dict(values)
        centers = values.pop("centers", None)
        if centers is None:
            raise InputError("QBX needs centers=, with one expansion centre for each target")
        call = super()._pairs(given, targets, sources, values, parameters)
        call.add_points("centers", centers, per_target=True)
        call.check_length(call.floats["centers"], "centers", per_target=True)
        return call

    def _sum_job(self, call: PairInputs, strengths: Any, strengths_each: Any = None) -> Job:
        kinds, shapes = call.add_strengths(self._kernels, strengths, strengths_each)
        if self._add_guard(call):
            kinds, shapes = (*kinds, _UNWEIGHTED), [*shapes, (call.n_targets,)]
        return self._summing(call, kinds, shapes)

    def _summing(
        self,
        call: PairInputs,
        kinds: tuple[Strengths, ...],
        shapes: Sequence[tuple[int, ...]],
    ) -> Job:
        spec = SumSpec(call.given.real_dtype, call.interaction, kinds)
        return call.job(
            spec,
            self._outputs(call, kinds, shapes),
            call.n_targets,
            call.n_sources,
            call.target_rows(spec.weight * call.n_sources),
        )

    def _add_guard(self, call: PairInputs) -> bool:
        if not (self._interaction.order and may_diverge(self._interaction)):
            return False
        call.interaction = _guarded(call.interaction)
        return True

    def _before_matrix(self, call: PairInputs) -> None:
        call = copy.copy(call)
        if self._add_guard(call):
            call.interaction = replace(call.interaction, kernels=(_GUARD,), order=0)
            job = self._summing(call, (_UNWEIGHTED,), [(call.n_targets,)])
            self._launch(job, Workspace(call.given, self._device, job.spec.real_dtype))

    def _wanted(self, job: Job) -> list[Any]:
        return list(job.outputs.values())[: len(self._kernels)]

    def _launch(self, job: Job, workspace: Workspace) -> list[Array]:
        if not _is_guarded(job):
            return super()._launch(job, workspace)
        *wanted, guard = job.outputs.values()
        job.destinations = [*job.destinations[: len(wanted)], np.empty(*guard)]
        *results, intrusions = super()._launch(job, workspace)
        (crowded,) = np.nonzero(intrusions > 0)
        if crowded.size:
            first = crowded[0] + job.scalars["first_target"]
            what = "entry" if "rows" in job.inputs else "target"
            raise InputError(
                f"the expansion diverges for {what} {first} and {crowded.size - 1} more: a "
                f"source is inside its disc, closer to the centre than {CLOSEST} of the target's "
                "distance. Move the centres nearer to their targets, or refine the boundary"
            )
        return results

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        (targets, sources), keywords = super()._example_of(n_targets, n_sources)
        targets = targets + 1.25
        return (targets, sources), {**keywords, "centers": targets + 0.125}
