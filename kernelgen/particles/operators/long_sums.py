"""Cut a sum by its sources, where even the fewest targets would keep Ctrl-C waiting."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelgen.execution import launch
from kernelgen.execution.job import Job, Source, shape_of
from kernelgen.execution.workspace import Workspace
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.runtime.backend import Array

_MERGES = {"sum": np.add, "min": np.minimum, "max": np.maximum}
#: Fewer sources are never worth cutting.
_FEW = 2**16


def may_be_cut(job: Job) -> bool:
    spec = job.spec
    return job.terms > _FEW and isinstance(spec, SumSpec) and spec.reduction in _MERGES


def sources_at_once(job: Job, workspace: Workspace) -> int | None:
    """The sources that a device full of targets takes in under a second, or None if all do."""
    if not may_be_cut(job):
        return None
    spec: Any = job.spec
    device = workspace.queue.device
    work = spec.weight * launch.iterations_to_fill(device)
    count = max(int(launch.work_at_once(job, device) / work), _FEW)
    return count if job.terms > 2 * count and job.iterations else None


def launch_by_sources(
    job: Job, workspace: Workspace, choice: launch.Choice, count: int
) -> list[Array]:
    """Fill the job's destinations from the results for `count` sources at a time."""
    spec: Any = job.spec
    assert job.rows
    launch.check_indices(job, workspace)
    for name, (source, dtype) in job.inputs.items():
        if name not in job.rows.inputs:
            workspace.check_fits(shape_of(source), dtype, name)
    totals: list[np.ndarray] = []
    for start in range(0, job.terms, count):
        piece = _piece(job, workspace, start, min(start + count, job.terms))
        parts = [
            part.astype(np.result_type(part, float))
            for part in launch.launch(piece, workspace, choice)
        ]
        totals = list(map(_MERGES[spec.reduction], totals, parts)) if totals else parts
    job.destinations = job.destinations or [workspace.empty(*o) for o in job.outputs.values()]
    for destination, total in zip(job.destinations, totals, strict=True):
        workspace.copy(destination, total)
    return job.destinations


def _piece(job: Job, workspace: Workspace, start: int, stop: int) -> Job:
    def cut(source: Source) -> Source:
        return tuple(map(cut, source)) if isinstance(source, tuple) else source[start:stop]

    assert job.rows
    inputs = {
        name: (source if name in job.rows.inputs else cut(source), dtype)
        for name, (source, dtype) in job.inputs.items()
    }
    # An excluded source is counted from the piece's first.
    if "target_to_source" in inputs:
        listed, dtype = inputs["target_to_source"]
        inputs["target_to_source"] = workspace.fetch(listed).astype(dtype) - start, dtype
    first_target = job.scalars["first_target"] - start
    return replace(
        job,
        scalars=job.scalars | {"n_sources": stop - start, "first_target": first_target},
        inputs=inputs,
        terms=stop - start,
        rows=replace(job.rows, work=job.rows.work * (stop - start) / job.terms),
        index_ranges={},
        destinations=[np.empty(*output) for output in job.outputs.values()],
    )
