"""Run a sum over boxes: at once, or in pieces where it is long or a box is crowded."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelgen.execution import launch
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.particles.builders.totals import pair_weight
from kernelgen.runtime.backend import Array
from kernelgen.symbolic.lowering.tape import INDEX

#: One group takes a whole box, so one with more targets than this would leave the device idle.
_CROWDED = 256
#: The targets in a part of such a box.
_PART = 64


@dataclass
class BoxJob(Job):
    #: For each box, the number of its targets, and of the sources in its neighbours.
    crowds: Array = None
    loads: Array = None

    @staticmethod
    def of(job: Job, crowds: Array, loads: Array, **tables: Array) -> "BoxJob":
        """The job with the index arrays that `BoxSpec` reads."""
        counts = {f"n_{name}": tables[name].shape[0] for name in ("boxes", "neighbours")}
        inputs = job.inputs | {name: (table, INDEX) for name, table in tables.items()}
        job = replace(job, scalars=job.scalars | counts, inputs=inputs)
        return BoxJob(**vars(job), crowds=crowds, loads=loads)


def launch_boxes(job: BoxJob, workspace: Workspace, choice: launch.Choice) -> list[Array]:
    """Fill the job's destinations."""
    spec: Any = job.spec
    weight = pair_weight(spec.interaction, spec.strengths)
    # Half, since the lanes of a small box are partly empty.
    most_pairs = launch.work_at_once(job, workspace.queue.device) / (2 * weight)
    if _suits_one_launch(job, workspace, most_pairs):
        return launch.launch(job, workspace, choice)

    launch.check_indices(job, workspace)
    boxes, loads = _in_parts(*map(workspace.fetch, (job.inputs["boxes"][0], job.loads)))
    pairs = np.cumsum((boxes[:, 1] - boxes[:, 0]) * loads.astype(float))
    cuts = np.flatnonzero(np.diff(pairs // most_pairs)) + 1
    piece = replace(
        launch.with_resident_inputs(job, workspace, but=["boxes"]),
        index_ranges={},
        scalars=dict(job.scalars),
        destinations=list(map(workspace.writable, job.destinations)),
    )
    for some in np.split(boxes, cuts):
        piece.inputs["boxes"], piece.scalars["n_boxes"] = (some, INDEX), len(some)
        launch.launch(piece, workspace, choice)
        # Python sees Ctrl-C only between pieces.
        workspace.queue.finish()
    for result, written in zip(job.destinations, piece.destinations, strict=True):
        workspace.deliver(result, written)
    return job.destinations


def _suits_one_launch(job: BoxJob, workspace: Workspace, most_pairs: float) -> bool:
    n_targets = job.scalars["n_targets"]
    if n_targets > _CROWDED and workspace.extremes(job.crowds)[1] > _CROWDED:
        return False
    if n_targets * job.scalars["n_sources"] <= most_pairs:
        return True
    return bool(n_targets * workspace.extremes(job.loads)[1] <= most_pairs)


def _in_parts(boxes: np.ndarray, loads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Boxes of at most `_PART` targets, each with the neighbours of the one that it came from."""
    counts = -(-(boxes[:, 1] - boxes[:, 0]) // _PART)
    parts = np.repeat(boxes, counts, axis=0)
    parts[:, 0] += _PART * (np.arange(len(parts)) - np.repeat(np.cumsum(counts) - counts, counts))
    parts[:, 1] = np.minimum(parts[:, 0] + _PART, parts[:, 1])
    return parts, np.repeat(loads, counts)
