"""Cell lists for a cutoff, built where the points are.

Only cells that hold a point exist, so empty space costs nothing. Every axis wraps: an open one
after a prime number of cells, which at worst adds pairs that the cutoff then drops.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import SINGLE
from kernelgen.ir.plan import Host, HostStep, Launch, Plan, Scratch, Sort, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: Cells divide this many axes. Three indices below the prime fit one 63-bit key.
AXES = 3
_MOST_CELLS = 2_097_143
#: Cells are this much wider than the cutoff, so that rounding cannot hide a neighbour.
_MARGIN = 1.001
_KEY = np.dtype(np.int64)


@dataclass(frozen=True)
class _Keys(KernelSpec):
    """The number of each point's cell, or -1 if the point is not finite."""

    is_irregular = True

    periodic: tuple[bool, ...]

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("cell_keys", self.real_dtype)
        n = writer.size("n_points")
        points = writer.input("points", (n, len(self.periodic)))
        keys = writer.output("keys", (n,), dtype=_KEY)
        with writer.loop("point", n, roles.Parallel()) as point:
            key, finite = 0, Value(writer, 1.0)
            for axis, is_periodic in enumerate(self.periodic):
                x = writer.fetch("x", points, point, axis)
                finite *= x.call("finite")
                if axis < AXES:
                    cells = writer.size(f"cells{axis}")
                    count = Value(writer, writer.load("count", cells))
                    cell = _cell_along(writer, axis, x, is_periodic)
                    for _ in range(2):
                        cell = _less_multiple(cell, (cell / count).call("floor"), count)
                    cell = cell.select(">=", 0, cell.select("<", count, cell, 0), 0)
                    key = writer.load("key", key * cells + writer.load("cell", cell.re, _KEY), _KEY)
            writer.assign(keys[point], if_(finite.re, "!=", 0.0, key, -1))
        return writer.program()


def _less_multiple(x: Value, times: Value, length: Value) -> Value:
    """x - times * length, with no rounding of the product."""
    return (-times).call("fma", length, x)


def _cell_along(writer: KernelWriter, axis: int, x: Value, is_periodic: bool) -> Value:
    """The cell of x, counted from the origin.

    Exact remainders keep this right in float32 as far out as distinct points can be neighbours.
    """
    width = writer.number(f"width{axis}", False)
    if not is_periodic:
        cell = (x / width).call("floor")
        return cell + (_less_multiple(x, cell, width) / width).call("floor")
    period, total = (writer.number(f"{name}{axis}", False) for name in ("period", "total"))
    x = _less_multiple(x, (x / period + 0.5).call("floor"), period)
    # The quotient was rounded, so x can still be just across the edge.
    x = x.select(">=", 0.5 * period, x - period, x.select("<", -0.5 * period, x + period, x))
    # The cells lie evenly about the origin, so an odd number of them has one astride it.
    half = (0.5 * total).call("floor")
    cell = (x / width).call("floor")
    cell += (_less_multiple(x, cell, width) / width + (0.5 * total - half)).call("floor")
    # The width is rounded down, and the outermost cells take up what that leaves over.
    return cell.call("max", -half).call("min", total - half - 1)


@dataclass(frozen=True)
class _Neighbours(KernelSpec):
    """For each target cell and each offset, the sorted sources in the cell that lies there."""

    is_irregular = True

    axes: int

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("cell_neighbours", self.real_dtype)
        n_boxes, n_cells, n_offsets = map(writer.size, ("n_boxes", "n_cells", "n_offsets"))
        counts = [writer.scalar(f"cells{axis}", _KEY) for axis in range(self.axes)]
        target_keys = writer.input("target_keys", (n_boxes,), dtype=_KEY)
        target_starts = writer.input("target_starts", (n_boxes + 1,), dtype=INDEX)
        keys = writer.input("source_keys", (n_cells,), dtype=_KEY)
        starts = writer.input("source_starts", (n_cells + 1,), dtype=INDEX)
        offsets = writer.input("offsets", (n_offsets, self.axes), dtype=INDEX)
        boxes = writer.output("boxes", (n_boxes, 4), dtype=INDEX)
        neighbours = writer.output("neighbours", (n_boxes, n_offsets, 2), dtype=INDEX)
        target_counts, source_counts = (
            writer.output(n, (n_boxes,), dtype=INDEX) for n in ("target_counts", "source_counts")
        )
        with writer.loop("box", n_boxes, roles.Parallel()) as box:
            spans = (
                target_starts[box],
                target_starts[box + 1],
                box * n_offsets,
                (box + 1) * n_offsets,
            )
            for k, bound in enumerate(spans):
                writer.assign(boxes[box, k], bound)
            writer.assign(target_counts[box], spans[1] - spans[0])
            met = writer.variable("met", 0, INDEX)
            rest = writer.load("rest", target_keys[box], _KEY)
            cells: list[Expression] = []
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
                writer.assign(met, met + end - first)
            writer.assign(source_counts[box], met)
        return writer.program()


def cell_plan(real_dtype: np.dtype, cutoff: float, periods: Sequence[float], is_self: bool) -> Plan:
    """A setup that makes the arrays of `box_tables`. `is_self` if the sources are the targets."""
    scalars: dict[str, Any] = {}
    for axis, period in enumerate(periods[:AXES]):
        division = _division(period, cutoff * _MARGIN, real_dtype)
        scalars |= {f"{name}{axis}": value for name, value in division.items()}
    choices = ([0] if scalars[f"cells{k}"] == 1 else [-1, 0, 1] for k in range(len(periods[:AXES])))
    offsets = np.array(list(itertools.product(*choices)), INDEX)

    keys = _Keys(real_dtype, tuple(period < math.inf for period in periods))
    steps: list[Step] = []
    for sides in [("target", "source")] if is_self else [("target",), ("source",)]:
        points, cells, count = f"{sides[0]}s", f"{sides[0]}_cells", (f"n_{sides[0]}s",)
        arrays = {"points": points, "keys": cells}
        steps += [
            Scratch({cells: (count, _KEY)}),
            Launch(keys, count, arrays=arrays, sizes={"n_points": count}, is_auxiliary=True),
            Sort(cells, sides),
        ]
    tables = {
        "boxes": ("n_boxes", 4),
        "neighbours": ("n_neighbours", 2),
        "target_counts": ("n_boxes",),
        "source_counts": ("n_boxes",),
    }
    steps += [
        HostStep("counts the cells", partial(_count_cells, is_self)),
        Scratch({name: (shape, INDEX) for name, shape in tables.items()}),
        Launch(_Neighbours(SINGLE, offsets.shape[1]), ("n_boxes",), is_auxiliary=True),
    ]
    # An outline has no sort, and so stays with these counts.
    scalars |= {"n_offsets": len(offsets), "n_boxes": 1, "n_neighbours": 1}
    return Plan(scalars=scalars, inputs={"offsets": (offsets, INDEX)}, setup=steps)


def _count_cells(is_self: bool, host: Host) -> None:
    for side in ("target", "source")[: 2 - is_self]:
        if host.fetch(f"{side}_keys", 1)[0] < 0:
            raise InputError(f"{side}s has a NaN or infinite coordinate, which lies in no cell")
    sizes = host.scalars
    sizes["n_boxes"], sizes["n_cells"] = sizes["n_target_keys"], sizes["n_source_keys"]
    sizes["n_neighbours"] = sizes["n_boxes"] * sizes["n_offsets"]
    sizes["n_halvings"] = (sizes["n_cells"] - 1).bit_length()


def _division(period: float, width: float, real_dtype: np.dtype) -> dict[str, float]:
    """An axis's `width` of a cell, the `total` in a period, and the `cells` that keys count."""
    if period == math.inf:
        return {"width": width, "cells": _MOST_CELLS}
    total = min(period // width, 2.0**100)
    if total > _MOST_CELLS:
        # Powers of two, so that the keys wrap where the period does however the width rounds.
        total, cells = 2.0 ** math.floor(math.log2(total)), 2**20
        width = period / total
    else:
        # With two cells, the neighbours on either side would be the same one.
        total = cells = int(total) if total >= 3 else 1
        width = period / total * (1 - 2 * float(np.finfo(real_dtype).eps))
    return {"period": period, "width": width, "total": float(total), "cells": cells}
