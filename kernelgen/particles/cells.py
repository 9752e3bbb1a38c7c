"""Cell lists for a cutoff, built where the points are.

Only cells that hold a point exist, so empty space costs nothing. Every axis wraps: an open one
after a prime number of cells, which at worst adds pairs that the cutoff then drops.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymbolic.primitives as p

from kernelgen.errors import InputError
from kernelgen.pipeline.given import DOUBLE
from kernelgen.pipeline.job import Job, Source, shape_of
from kernelgen.pipeline.launch import launch
from kernelgen.pipeline.recipe import Recipe
from kernelgen.pipeline.workspace import Workspace
from kernelgen.pipeline.writer import KernelWriter
from kernelgen.runtime.backend import Array
from kernelgen.runtime.libraries.sorting import Runs
from kernelgen.symbolic.tape import INDEX, if_
from kernelgen.symbolic.value import Value
from kernelgen.transforms import Schedule, roles

#: Cells divide this many axes. Three indices below the prime fit one 63-bit key.
AXES = 3
_MOST_CELLS = 2_097_143
#: Cells are this much wider than the cutoff, so that rounding cannot hide a neighbour.
_MARGIN = 1.001
_KEY = np.dtype(np.int64)


@dataclass(frozen=True)
class _Keys(Recipe):
    """The number of each point's cell, or -1 if the point is not finite."""

    points: np.dtype
    dim: int

    def build(self) -> Any:
        writer = KernelWriter("cell_keys", self.real)
        n = writer.size("n_points")
        points = writer.input("points", (n, self.dim), dtype=self.points)
        keys = writer.output("keys", (n,), dtype=_KEY)
        with writer.loop("point", n, roles.Parallel()) as point:
            key, finite = 0, Value(writer, 1.0)
            for axis in range(self.dim):
                x = writer.fetch("x", points, point, axis)
                finite *= x.call("finite")
                if axis < AXES:
                    length, cells = (
                        writer.number(f"length{axis}", False),
                        writer.size(f"cells{axis}"),
                    )
                    count = Value(writer, writer.load("count", cells))
                    rest = (-(x / length).call("floor")).call("fma", length, x)
                    cell = (rest * (count / length)).call("floor")
                    cell -= count * (cell / count).call("floor")
                    cell = cell.select(">=", 0, cell.select("<", count, cell, 0), 0)
                    key = writer.load("key", key * cells + writer.load("cell", cell.re, _KEY), _KEY)
            writer.assign(keys[point], if_(finite.re, "!=", 0.0, key, -1))
        return writer.program()


@dataclass(frozen=True)
class _Neighbours(Recipe):
    """For each target cell and each offset, the sorted sources in the cell that lies there."""

    axes: int

    def build(self) -> Any:
        writer = KernelWriter("cell_neighbours", self.real)
        n_boxes, n_cells, n_offsets = map(writer.size, ("n_boxes", "n_cells", "n_offsets"))
        counts = [writer.scalar(f"cells{axis}", _KEY) for axis in range(self.axes)]
        target_keys = writer.input("target_keys", (n_boxes,), dtype=_KEY)
        target_starts = writer.input("target_starts", (n_boxes + 1,), dtype=INDEX)
        keys = writer.input("source_keys", (n_cells,), dtype=_KEY)
        starts = writer.input("source_starts", (n_cells + 1,), dtype=INDEX)
        offsets = writer.input("offsets", (n_offsets, self.axes), dtype=INDEX)
        boxes = writer.output("boxes", (n_boxes, 4), dtype=INDEX)
        neighbours = writer.output("neighbours", (n_boxes, n_offsets, 2), dtype=INDEX)
        crowds, loads = (writer.output(n, (n_boxes,), dtype=INDEX) for n in ("crowds", "loads"))
        with writer.loop("box", n_boxes, roles.Parallel()) as box:
            spans = (
                target_starts[box],
                target_starts[box + 1],
                box * n_offsets,
                (box + 1) * n_offsets,
            )
            for k, bound in enumerate(spans):
                writer.assign(boxes[box, k], bound)
            writer.assign(crowds[box], spans[1] - spans[0])
            load = writer.variable("load", 0, INDEX)
            rest = writer.load("rest", target_keys[box], _KEY)
            cells: list[Any] = []
            for count in reversed(counts):
                cells.insert(0, writer.load("cell", rest % count, _KEY))
                rest = writer.load("rest", rest // count, _KEY)
            with writer.loop("offset", n_offsets) as offset:
                key = 0
                for axis, (cell, count) in enumerate(zip(cells, counts, strict=True)):
                    moved = writer.load("moved", cell + offsets[offset, axis], _KEY)
                    wrapped = if_(moved, "<", 0, moved + count, if_(moved, "<", count, moved, 0))
                    key = writer.load("key", key * count + wrapped, _KEY)
                low, size = (
                    writer.variable("low", 0, INDEX),
                    writer.variable("size", n_cells, INDEX),
                )
                with writer.loop("halving", writer.size("n_halvings")):
                    half = writer.variable("half_size", p.RightShift(size, 1), INDEX)
                    writer.assign(low, if_(keys[low + half], "<=", key, low + half, low))
                    writer.assign(size, size - half)
                first, end = (
                    writer.variable("edge", if_(keys[low], "==", key, starts[low + k], 0), INDEX)
                    for k in (0, 1)
                )
                writer.assign(neighbours[box, offset, 0], first)
                writer.assign(neighbours[box, offset, 1], end)
                writer.assign(load, load + end - first)
            writer.assign(loads[box], load)
        return writer.program()


def cell_lists(
    workspace: Workspace,
    targets: Source,
    sources: Source,
    real: np.dtype,
    cutoff: float,
    periods: Sequence[float],
) -> dict[str, Array]:
    """The arrays of a `BoxJob`. `sources` may be None, for the targets again."""
    scalars: dict[str, Any] = {}
    for axis, period in enumerate(periods[:AXES]):
        scalars[f"length{axis}"], scalars[f"cells{axis}"] = _division(period, cutoff * _MARGIN)
    choices = ([0] if scalars[f"cells{k}"] == 1 else [-1, 0, 1] for k in range(len(periods[:AXES])))
    offsets = np.array(list(itertools.product(*choices)))

    ours = _sorted_cells(workspace, targets, real, scalars, "targets")
    theirs = (
        ours if sources is None else _sorted_cells(workspace, sources, real, scalars, "sources")
    )
    n_boxes, n_cells = ours.keys.shape[0], theirs.keys.shape[0]
    scalars |= {"n_boxes": n_boxes, "n_cells": n_cells, "n_offsets": len(offsets)}
    scalars["n_halvings"] = (n_cells - 1).bit_length()
    inputs: dict[str, Any] = {
        "target_keys": (ours.keys, _KEY),
        "target_starts": (ours.starts, INDEX),
        "source_keys": (theirs.keys, _KEY),
        "source_starts": (theirs.starts, INDEX),
        "offsets": (offsets, INDEX),
    }
    outputs: dict[str, Any] = {
        "boxes": ((n_boxes, 4), INDEX),
        "neighbours": ((n_boxes * len(offsets), 2), INDEX),
        "crowds": ((n_boxes,), INDEX),
        "loads": ((n_boxes,), INDEX),
    }
    job = Job(_Neighbours(DOUBLE, offsets.shape[1]), scalars, inputs, outputs, n_boxes)
    tables = dict(zip(outputs, _run(job, workspace), strict=True))
    return tables | {"target_order": ours.order, "source_order": theirs.order}


def _division(period: float, width: float) -> tuple[float, int]:
    """The length after which an axis's cells repeat, and their number."""
    if period == math.inf:
        return width * _MOST_CELLS, _MOST_CELLS
    cells = period // width
    if cells > _MOST_CELLS:
        return period / (cells // _MOST_CELLS), _MOST_CELLS
    # With two cells, the neighbours on either side would be the same one.
    return period, int(cells) if cells >= 3 else 1


def _sorted_cells(
    workspace: Workspace,
    points: Source,
    real: np.dtype,
    scalars: dict[str, Any],
    name: str,
) -> Runs:
    n, dim = shape_of(points)
    job = Job(
        _Keys(DOUBLE, real, dim),
        {**scalars, "n_points": n},
        {"points": (points, real)},
        {"keys": ((n,), _KEY)},
        n,
    )
    runs = workspace.queue.sort(_run(job, workspace)[0])
    if workspace.fetch(runs.keys[:1])[0] < 0:
        raise InputError(f"{name} has a NaN or infinite coordinate, which lies in no cell")
    return runs


def _run(job: Job, workspace: Workspace) -> list[Array]:
    job.destinations = [workspace.scratch(*output) for output in job.outputs.values()]
    # Each point takes its own path through memory, which SIMD lanes would not speed up.
    return launch(job, workspace, Schedule(threads=min(64, workspace.queue.device.max_threads)))
