"""Cut a job by images, then by rows, then by columns, until each piece is short and small."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernelgen.execution import launch
from kernelgen.execution.job import ChunkAxis, Job
from kernelgen.execution.workspace import Workspace
from kernelgen.fractals.rounds import launch_in_rounds, needs_rounds
from kernelgen.runtime.backend import Array

#: How many nearby jobs tell whether a pixel is chaotic, and how near, in units of the last place.
_NUDGES, _NUDGE = 12, 64


@dataclass
class TiledJob(Job):
    #: How one of the job's rows falls into pieces in its turn, and one of those, and so on.
    inner: tuple[ChunkAxis, ...] = ()

    def nudged(self, fetch: Callable[[Array], np.ndarray]) -> list[Job]:
        """Orbits near the boundary are chaotic, so there a pixel follows the rounding."""
        turns = np.exp(2j * np.pi * (np.arange(_NUDGES) + 0.3) / _NUDGES)
        steps = (
            _NUDGE
            * float(np.finfo(self.spec.real_dtype).eps)
            * turns
            * np.resize([1, 0.1], _NUDGES)
        )
        if "points" in self.inputs:
            points, dtype = fetch(self.inputs["points"][0]), self.inputs["points"][1]
            moved = (points + step * np.maximum(abs(points), 1) for step in steps)
            return [replace(self, inputs=self.inputs | {"points": (c, dtype)}) for c in moved]
        center, middle, spacing = (
            complex(self.scalars[f"{name}_re"], self.scalars[f"{name}_im"])
            for name in ("center", "middle", "spacing")
        )
        # In pixels. A deep zoom rounds only a pixel's offset from the centre.
        is_deep = "reference" in self.inputs
        size = abs(middle) + 1 + (0 if is_deep else max(abs(center), 1) / abs(spacing))
        return [
            replace(self, scalars=self.scalars | {"middle_re": m.real, "middle_im": m.imag})
            for m in middle + size * steps
        ]

    def row(self, index: int) -> TiledJob:
        """The job of one row, whose own rows are the output's next axis."""
        piece = self.piece(index, index + 1)
        assert isinstance(piece, TiledJob) and self.rows
        nested = {*self.rows.inputs} & {*self.inner[0].inputs}
        return replace(
            piece,
            inputs={
                name: (source[0] if name in nested else source, dtype)
                for name, (source, dtype) in piece.inputs.items()
            },
            outputs={name: (shape[1:], dtype) for name, (shape, dtype) in piece.outputs.items()},
            destinations=[array[0] for array in piece.destinations],
            rows=self.inner[0],
            inner=self.inner[1:],
        )


def launch_tiles(job: Job, workspace: Workspace, choice: launch.Choice) -> list[Array]:
    """Fill the job's destinations."""
    if not (isinstance(job, TiledJob) and _has_long_rows(job, workspace)):
        run = launch_in_rounds if needs_rounds(job) else launch.launch
        return run(job, workspace, choice)
    assert job.rows
    cut = {name for rows in (job.rows, *job.inner) for name in rows.inputs}
    whole = launch.with_resident_inputs(job, workspace, but=cut)
    assert isinstance(whole, TiledJob)
    for index in range(job.rows.total):
        launch_tiles(whole.row(index), workspace, choice)
        workspace.queue.finish()
    return job.destinations


def _has_long_rows(job: TiledJob, workspace: Workspace) -> bool:
    if not (job.rows and job.inner and job.iterations):
        return False
    device = workspace.queue.device
    if any(rows.total > rows.limit for rows in job.inner):
        return True
    if job.rows.total > 1 and launch.rows_at_once(job, device) is None:
        return False
    row = replace(job, destinations=[]).row(0)
    return launch.rows_at_once(row, device) is not None or _has_long_rows(row, workspace)
