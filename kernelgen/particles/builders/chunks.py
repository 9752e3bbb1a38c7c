"""How the work on clouds of points is counted, and where it is cut into chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kernelgen.ir.plan import ChunkAxis, Host, HostStep, Launch, Plan, Shape, Size, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.particles.builders.clouds import RAGGED_TARGETS, Clouds
from kernelgen.transforms.device import LONGEST_AXIS

#: The scalar that holds the number of sources of each cloud of a ragged batch.
SOURCE_COUNTS = "cloud_sources"

#: The numbers that arrays with a value for each pair may hold, for each of the device's cores.
_BLOCK_PER_CORE = 2**20
#: They have at least this many targets, so that each pass over the sources serves enough,
#: unless that takes more than the second number.
_LEAST_TARGETS, _LARGEST_BLOCK = 256, 2**26


@dataclass(frozen=True)
class Layout:
    """The inputs that have a row for each target or for each source, and the batch's shape."""

    per_target: tuple[str, ...]
    per_source: tuple[str, ...]
    batch: Shape = ()
    #: The points of one cloud. Only a plan that keeps a value for each pair needs them.
    n_targets: int = 0
    n_sources: int = 0


class Work(NamedTuple):
    """The steps for a chunk of clouds or of targets."""

    steps: Sequence[Step]
    #: The operations of one pair, and the real numbers that are kept for it between steps.
    weight: float
    numbers: float = 0
    #: The places along the grid that one cloud takes.
    jobs: int = 1


def launch_on(
    clouds: Clouds,
    spec: KernelSpec,
    each: Size,
    terms: Size = (),
    weight: float = 0,
    parts: int | None = None,
) -> Launch:
    """`each` counts the parallel iterations of one cloud, or of each of its parts."""
    jobs: Size = clouds.lengths if parts is None else (*clouds.lengths, parts)
    sizes = {"n_clouds": clouds.lengths, "n_jobs": jobs, "n_iterations": (*jobs, *each)}
    return Launch(
        spec,
        sizes["n_iterations"],
        terms,
        0 if clouds.is_ragged else weight,
        scalars={} if parts is None else {"n_parts": parts},
        sizes=sizes if clouds.is_batch or len(each) > 1 or parts is not None else {},
    )


def point_axis(clouds: Clouds, side: str, arrays: Sequence[str]) -> ChunkAxis:
    dimensions = {name: len(clouds.axes_of(name)) for name in arrays}
    return ChunkAxis(f"n_{side}s", dimensions, "first_target" if side == "target" else None)


def axes_of(clouds: Clouds, layout: Layout, outputs: Sequence[str]) -> list[ChunkAxis]:
    """The batch axes, and then the targets. A ragged batch is cut by its table instead."""
    if clouds.is_ragged:
        return []
    axes = []
    for a, count in enumerate(clouds.lengths):
        dimensions: dict[str, int | None] = {}
        for name in (*outputs, *layout.per_target, *layout.per_source):
            own = clouds.axes_of(name)
            if (dimension := a - clouds.rank + len(own)) >= 0 and own[dimension]:
                dimensions[name] = dimension
        axes.append(ChunkAxis(count, dimensions))
    return [*axes, point_axis(clouds, "target", [*layout.per_target, *outputs])]


def in_chunks(
    work_of: Callable[[int], Work], clouds: Clouds, layout: Layout, outputs: Sequence[str]
) -> Plan:
    """`work_of` takes the most sources that a cloud has."""
    work = work_of(layout.n_sources)
    if clouds.is_ragged:
        decide = partial(_cut_table, work_of)
        return Plan([HostStep("cuts the table of clouds", decide, work.steps, is_settled=True)])
    *axes, targets = axes_of(clouds, layout, outputs)
    per_target = max(work.numbers * layout.n_sources, 1)
    for a, axis in enumerate(axes):
        inner = max(math.prod(layout.batch[a + 1 :]), 1)
        if not clouds.is_flat:
            axis.most = max(LONGEST_AXIS // (inner * max(work.jobs, 1)), 1)
        if work.numbers:
            axis.most_per_core = _BLOCK_PER_CORE / (per_target * inner * max(layout.n_targets, 1))
    if work.numbers:
        targets.most, targets.most_per_core = LONGEST_AXIS, _BLOCK_PER_CORE / per_target
        targets.least = min(
            2 ** int(math.log2(max(_LARGEST_BLOCK / per_target, 1))), _LEAST_TARGETS
        )
    return Plan(work.steps, axes=[*axes, targets])


def _cut_table(work_of: Callable[[int], Work], host: Host) -> list[Plan]:
    counts, most_sources = host.scalars[SOURCE_COUNTS], host.scalars["most_sources"]
    work, cores = work_of(most_sources), host.device.cores
    per_cloud = work.numbers * RAGGED_TARGETS * most_sources
    most = _BLOCK_PER_CORE * cores / per_cloud if per_cloud else math.inf
    most = max(int(min(most, LONGEST_AXIS // max(work.jobs, 1))), 1)
    seconds = np.cumsum(counts, dtype=float) * RAGGED_TARGETS * work.weight / host.work_at_once()
    edges = [0]
    while (start := edges[-1]) < len(counts):
        # However long it takes, a chunk must keep the device busy.
        stop = max(int(np.searchsorted(seconds, seconds[start] + 1)), start + 4 * cores)
        edges.append(min(stop, start + most, len(counts)))
    typical = {
        f"{side}_count": total // max(len(counts), 1)
        for side, total in (("target", host.scalars["n_targets"]), ("source", int(counts.sum())))
    }
    steps = [
        replace(s, typical=typical | s.typical) if type(s) is Launch else s for s in work.steps
    ]
    axis = ChunkAxis("n_clouds", {"clouds": 0}, edges="cloud_edges")
    return [Plan(steps, {"cloud_edges": edges}, axes=[axis])]
