"""Sums over nearby pairs only: by a tree code's lists, or by a cutoff."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_number
from kernelgen.execution.cost import Cost, cost_of
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.operator import Arguments
from kernelgen.particles.builders.boxes import BoxSpec, HalfPeriodSpec
from kernelgen.particles.geometry.box_lists import BoxLists
from kernelgen.particles.geometry.cells import cell_lists
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.base import PairOperator
from kernelgen.particles.operators.box_job import BoxJob, launch_boxes
from kernelgen.particles.operators.inputs import PairInputs
from kernelgen.runtime.backend import Array

#: A cutoff this near to half a period is taken for it, since either may have been a float32.
_ROUNDING = 1e-6


class _OverBoxes(PairOperator):
    _spec: type[BoxSpec] = BoxSpec
    _periodic: tuple[bool, ...] | None = None

    def _sum_job(self, call: PairInputs, strengths: Any, strengths_each: Any = None) -> Job:
        kinds, shapes = call.add_strengths(self._kernels, strengths, strengths_each)
        spec = self._spec(
            call.given.real_dtype, call.interaction, kinds, call.exclusion, self._periodic
        )
        return call.job(spec, self._outputs(call, kinds, shapes), call.n_targets, 1, None)

    def _launch_pass(self, job: Job, workspace: Workspace) -> list[Array]:
        assert isinstance(job, BoxJob)
        return launch_boxes(job, workspace, self._schedule)

    def _cost(self, given: CallArrays, job: Job) -> Cost:
        """As if each target met the mean number of sources."""
        workspace = Workspace(given, self._device, job.spec.real_dtype)
        job, n_targets = self._completed(job, workspace), job.scalars["n_targets"]
        assert isinstance(job, BoxJob)
        pairs = workspace.fetch(job.crowds).astype(float) @ workspace.fetch(job.loads)
        ends = {"target": n_targets, "neighbour": 1, "source": round(pairs / max(n_targets, 1))}
        lengths = {f"{n}_start": 0 for n in ends} | {f"{n}_end": end for n, end in ends.items()}
        return cost_of(job, {**lengths, "n_boxes": 1})


class BoxP2P(_OverBoxes):
    """Like `P2P`, but each target sums only over the sources that `boxes` lists for its box.

    The points are in tree order. A target in none of the target boxes gets zero.
    """

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        *,
        exclude_self: bool = False,
        device: Any = None,
        dtype: Any = None,
        schedule: Any = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule, exclude_self)

    def __call__(
        self,
        /,
        targets: Any,
        sources: Any,
        strengths: Any = None,
        *,
        boxes: BoxLists | None = None,
        out: Any = None,
        **keywords: Any,
    ) -> Any:
        """The other keywords are those of `P2P`."""
        given = CallArrays(self._dtype, out)
        job = self._job(given, targets, sources, strengths, boxes=boxes, **keywords)
        return self._returned(self._run(given, job))

    def _job(
        self, given: CallArrays, /, *arguments: Any, boxes: Any = None, **keywords: Any
    ) -> Job:
        if not isinstance(boxes, BoxLists):
            raise InputError(f"boxes= must be a kernelgen.BoxLists, not {type(boxes).__name__}")
        job = super()._job(given, *arguments, **keywords)
        return BoxJob.of(job, **boxes._tables(job.scalars["n_targets"], job.scalars["n_sources"]))

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        arguments, keywords = super()._example_of(n_targets, n_sources)
        # Boxes of about 37 targets, each with three neighbours.
        count = n_targets // 37 + 1
        ours, theirs = (np.linspace(0, n, count + 1, dtype=int) for n in (n_targets, n_sources))
        neighbours = (np.arange(count)[:, None] + [-1, 0, 1]).ravel() % count
        boxes = BoxLists(
            np.arange(count),
            ours,
            np.diff(ours),
            theirs,
            np.diff(theirs),
            3 * np.arange(count + 1),
            neighbours,
        )
        return arguments, {**keywords, "boxes": boxes}


class NearField(_OverBoxes):
    """Like `P2P`, but over the pairs with r <= cutoff, in time linear in points and pairs.

    `period` is one length, or one for each axis with None for an open axis. d is then the gap to
    the source's nearest image. Two images that tie, at a cutoff of half a period, both count.
    """

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        cutoff: float,
        period: Any = None,
        *,
        exclude_self: bool = False,
        device: Any = None,
        dtype: Any = None,
        schedule: Any = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule, exclude_self)
        dim = self._interaction.dim
        lengths = list(period) if np.ndim(np.array(period, object)) else [period] * dim
        if len(lengths) != dim:
            raise InputError(
                f"period must be one length or {dim}, one for each axis, not {period!r}"
            )
        self._cutoff = _as_length(cutoff, "cutoff")
        self._periods = [math.inf if n is None else _as_length(n, "period") for n in lengths]
        self._periodic = tuple(length < math.inf for length in self._periods)
        if not 1e-150 < self._cutoff < 1e150:
            raise InputError(f"cutoff must be from 1e-150 to 1e150, not {cutoff!r}; P2P has none")
        share = self._cutoff / (min(self._periods) / 2)
        if share >= 1 - _ROUNDING:
            self._spec = HalfPeriodSpec
        if share > 1 + _ROUNDING:
            raise InputError(
                f"the cutoff {cutoff} is more than half the period {min(self._periods)}, "
                "so a target would meet several images of one source"
            )

    def __call__(
        self,
        /,
        targets: Any,
        sources: Any,
        strengths: Any = None,
        *,
        out: Any = None,
        **keywords: Any,
    ) -> Any:
        """The other keywords are those of `P2P`."""
        given = CallArrays(self._dtype, out)
        return self._returned(
            self._run(given, self._job(given, targets, sources, strengths, **keywords))
        )

    def _job(self, given: CallArrays, /, *arguments: Any, **keywords: Any) -> Job:
        job = super()._job(given, *arguments, **keywords)
        job.scalars |= {
            "cutoff": self._cutoff,
            **{f"period{k}": n for k, n in enumerate(self._periods)},
        }
        return job

    def _completed(self, job: Job, workspace: Workspace) -> Job:
        n_targets, (targets, real_dtype), (sources, _) = (
            job.scalars["n_targets"],
            job.inputs["targets"],
            job.inputs["sources"],
        )
        if not (n_targets and job.scalars["n_sources"]):
            return BoxJob.of(
                job,
                crowds=np.array([n_targets]),
                loads=np.zeros(1, int),
                boxes=np.array([[0, n_targets, 0, 0]]),
                neighbours=np.zeros((0, 2), int),
                target_order=np.arange(n_targets),
                source_order=np.zeros(0, int),
            )
        others = None if sources is targets else sources
        tables = cell_lists(workspace, targets, others, real_dtype, self._cutoff, self._periods)
        return BoxJob.of(job, **tables)

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        points, keywords = super()._example_of(n_targets, n_sources)
        side = self._cutoff * (n_sources / 12) ** (1 / min(self._interaction.dim, 3))
        return tuple(side * array for array in points), keywords


def _as_length(value: Any, name: str) -> float:
    length = as_number(value, name)
    if isinstance(length, complex) or not length > 0:
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return length
