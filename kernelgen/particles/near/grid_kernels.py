"""The kernels of the grid's search. A key is a point's column, and then its slice of that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.geometry.frame import WIDE
from kernelgen.particles.near.lattice import RECIPROCALS
from kernelgen.particles.near.neighbourhood import BOX_WIDTH, LatticeWriter, Neighbourhood, dot
from kernelgen.particles.near.search import AXES
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The slices in a cutoff.
SLICES = 16
#: Beyond so many cells from the origin, only equal floats are neighbours.
_FARTHEST = 2.0**61


class _Keys:
    """The fields of a key, one for each axis. The columns run along axis 0, which is lowest."""

    def __init__(self, writer: KernelWriter, dim: int, dtype: np.dtype) -> None:
        self.writer, self.dtype, self.axes = writer, dtype, min(dim, AXES)
        self.counts = [writer.size(f"cells{axis}") for axis in range(self.axes)]
        self.masks = [writer.size(f"mask{axis}") for axis in range(self.axes)]
        self.first_bits = [0, *(writer.size(f"first_bit{axis}") for axis in range(1, self.axes))]

    def joined(self, cells: Sequence[Expression]) -> Expression:
        parts = (self.writer.variable("along", cell, self.dtype) for cell in cells[1:])
        return p.flattened_sum([cells[0], *map(p.LeftShift, parts, self.first_bits[1:])])

    def cell(self, key: Expression, axis: int) -> Expression:
        moved = p.RightShift(key, self.first_bits[axis]) if axis else key
        return self.writer.variable("along", p.BitwiseAnd((moved, self.masks[axis])), INDEX)


def _clamped(x: Value, lowest: Value | float, highest: Value | float) -> Value:
    """A NaN becomes the lowest."""
    return x.select(">", lowest, x.select("<", highest, x, highest), lowest)


@dataclass(frozen=True)
class ColumnKeysSpec(KernelSpec):
    """Each point wrapped into the cell, and its key, which is -1 if the point is not finite."""

    is_irregular = True

    key_dtype: np.dtype
    near: Neighbourhood

    def build(self) -> lp.TranslationUnit:
        writer, near = LatticeWriter("column_keys", self.real_dtype, self.near), self.near
        shape = (n := writer.size("n_points")), near.dim
        points, fields = writer.input("points", shape), _Keys(writer, near.dim, self.key_dtype)
        keys = writer.output("keys", (n,), dtype=self.key_dtype)
        with writer.loop("point", n, roles.Parallel()) as point:
            x = writer.wrapped([writer.fetch("x", points, point, k) for k in range(near.dim)])
            if any(near.periodic):
                wrapped = writer.output("wrapped", shape)
                for k, coordinate in enumerate(x):
                    writer.store(coordinate, wrapped, point, k)
            cells = [self._cell(writer, x, axis, mask) for axis, mask in enumerate(fields.masks)]
            finite = reduce(Value.__mul__, (coordinate.call("finite") for coordinate in x))
            writer.assign(keys[point], if_(finite.re, "!=", 0.0, fields.joined(cells), -1))
        return writer.program()

    def _cell(
        self, writer: LatticeWriter, x: list[Value], axis: int, mask: Expression
    ) -> Expression:
        density = writer.number(f"density{axis}", False)
        if self.near.periodic[axis]:
            place = (dot(writer.row(RECIPROCALS, axis), x) + 0.5) * density
            return writer.load("cell", _clamped(place.call("floor"), 0, density - 1).re, INDEX)
        # The exact remainder keeps this right as far out as distinct points can be neighbours.
        rounded = (x[axis] * density).call("floor")
        parts = rounded, x[axis].call("fma", density, -rounded).call("floor")
        whole = (writer.load("whole", _clamped(v, -_FARTHEST, _FARTHEST).re, WIDE) for v in parts)
        # The origin lies in the middle.
        unwrapped = writer.load("unwrapped", p.Sum((*whole, p.RightShift(mask, 1))), WIDE)
        return writer.load("cell", p.BitwiseAnd((unwrapped, mask)), INDEX)


@dataclass(frozen=True)
class ColumnOrderSpec(KernelSpec):
    """The points and their keys in sorted order.

    Of the targets, `opens` is 1 for each that starts a box. If one is not finite, the sum of all is
    negative.
    """

    is_irregular = True

    key_dtype: np.dtype
    dim: int
    makes_boxes: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("column_order", self.real_dtype)
        n, dtype = writer.size("n_points"), self.key_dtype
        order = writer.input("order", (n,), dtype=INDEX)
        keys, points = (
            writer.input("keys", (n,), dtype=dtype),
            writer.input("points", (n, self.dim)),
        )
        sorted_points = writer.output("sorted_points", (n, self.dim))
        sorted_keys = writer.output("sorted_keys", (n,), dtype=dtype)
        with writer.loop("place", n, roles.Parallel()) as place:
            point = writer.load("point", order[place], INDEX)
            key = writer.load("key", keys[point], dtype)
            writer.assign(sorted_keys[place], key)
            for k in range(self.dim):
                writer.assign(sorted_points[place, k], points[point, k])
            if self.makes_boxes:
                before = writer.load("before", keys[order[if_(place, ">", 0, place - 1, 0)]], dtype)
                opens = self._parts(writer, before, key)
                opens = if_(p.Remainder(place, writer.size("box_size")), "==", 0, 1, opens)
                opens = if_(key, "<", 0, if_(place, "==", 0, 1 - 2**31, 0), opens)
                writer.assign(writer.output("opens", (n,), dtype=INDEX)[place], opens)
        return writer.program()

    def _parts(self, writer: KernelWriter, before: Expression, key: Expression) -> Expression:
        """1 if a new column, a wide gap or the middle of the column lies between two targets."""
        fields = _Keys(writer, 1, self.key_dtype)
        low, high = (fields.cell(each, 0) for each in (before, key))
        middle = writer.load("middle", p.RightShift(fields.counts[0], 1), INDEX)
        spans_middle = if_(low, "<", middle, if_(high, "<", middle, 0, 1), 0)
        is_apart = if_(high - low, ">", 2 * SLICES, 1, spans_middle)
        return if_(key - high, "==", before - low, is_apart, 1)


def _first_from(
    writer: KernelWriter,
    array: p.Variable,
    sizes: tuple[Expression, Expression],
    wanted: Sequence[Expression],
) -> list[p.Variable]:
    """For each value, the first place in an ascending array with no less, by halving side by side.

    `sizes` are the array's length and the halvings that bring that down to 1.
    """
    lows = [writer.variable("low", 0, INDEX) for _ in wanted]
    size = writer.variable("size", sizes[0], INDEX)
    with writer.loop("halving", sizes[1]):
        half = writer.variable("half_size", p.RightShift(size, 1), INDEX)
        for low, value in zip(lows, wanted, strict=True):
            # A product, since a compiler may make a branch of a selection, and mispredict it.
            writer.assign(low, low + half * if_(array[low + half], "<", value, 1, 0))
        writer.assign(size, size - half)
    for low, value in zip(lows, wanted, strict=True):
        writer.assign(low, low + if_(array[low], "<", value, 1, 0))
    return lows


@dataclass(frozen=True)
class ColumnRangesSpec(KernelSpec):
    """Each box, its neighbours, and the number of sources in them."""

    is_irregular = True

    key_dtype: np.dtype
    near: Neighbourhood

    @property
    def most_ranges(self) -> int:
        """A box near one end of its column also meets the other end of each."""
        return int(2 * 3 ** (min(self.near.dim, AXES) - 1))

    def build(self) -> lp.TranslationUnit:
        writer, near = KernelWriter("column_ranges", self.real_dtype), self.near
        n_boxes, fields = writer.size("n_boxes"), _Keys(writer, near.dim, self.key_dtype)
        axes, counts, dtype = fields.axes, fields.counts, self.key_dtype
        of_targets, of_sources = (
            (writer.size(f"n_sorted_{side}s"), writer.size(f"{side}_halvings"))
            for side in ("target", "source")
        )
        numbers = writer.input("box_numbers", of_targets[:1], dtype=INDEX)
        target_keys = writer.input("target_keys", of_targets[:1], dtype=dtype)
        source_keys = writer.input("source_keys", of_sources[:1], dtype=dtype)
        boxes = writer.output("boxes", (n_boxes, BOX_WIDTH), dtype=INDEX)
        shape = writer.size("n_neighbours"), near.neighbour_width
        neighbours = writer.output("neighbours", shape, dtype=INDEX)
        source_counts = writer.output("source_counts", (n_boxes,), dtype=WIDE)

        def whole(name: str, value: Expression) -> p.Variable:
            return writer.variable(name, value, INDEX)

        with writer.loop("box", n_boxes, roles.Parallel()) as box:
            start, end = _first_from(writer, numbers, of_targets, [box + 1, box + 2])
            first, last = (
                writer.variable("key", target_keys[place], dtype)
                for place in (if_(start, "<", end, start, 0), end - 1)
            )
            lowest = whole("lowest", fields.cell(first, 0) - SLICES)
            highest = whole("highest", fields.cell(last, 0) + SLICES)
            across = whole("across", if_(lowest, "<", 0, -1, if_(highest, "<", counts[0], 0, 1)))
            n_ends = whole("n_ends", if_(start, "<", end, 1 + across * across, 0))
            filled, met = whole("filled", box * self.most_ranges), writer.variable("met", 0, WIDE)

            def beside(axis: int, step: Expression) -> tuple[Expression, Expression]:
                """The cell that lies so many steps on, and the shift of its image."""
                moved = whole("moved", fields.cell(first, axis) + step)
                shift = whole("shift", if_(moved, "<", 0, -1, if_(moved, "<", counts[axis], 0, 1)))
                return moved - shift * counts[axis], shift

            with (
                writer.loop("column_end", n_ends) as column_end,
                writer.loop("layer", 3 if axes > 2 else 1) as layer,
            ):
                shift = whole("shift", column_end * across)
                low, high = (whole("slice", z - shift * counts[0]) for z in (lowest, highest))
                slices = if_(low, "<", 0, 0, low), if_(high, "<", counts[0], high + 1, counts[0])
                # A layer's three columns are searched together, since each search waits on memory.
                outer = [beside(2, layer - 1)] if axes > 2 else []
                columns = [[beside(1, step), *outer] for step in (-1, 0, 1)] if axes > 1 else [[]]
                bases = (
                    writer.variable(
                        "base", fields.joined([0, *(cell for cell, _ in column)]), dtype
                    )
                    for column in columns
                )
                wanted = [writer.variable("wanted", b + z, dtype) for b in bases for z in slices]
                found = _first_from(writer, source_keys, of_sources, wanted)
                for column, *ends in zip(columns, found[::2], found[1::2], strict=True):
                    shifts = [shift, *(each for _, each in column)]
                    length = whole("n_found", ends[1] - ends[0])
                    for k, value in enumerate([*ends, *(shifts[a] for a in near.shifted)]):
                        writer.assign(neighbours[filled, k], value, when=length)
                    writer.assign(filled, filled + 1, when=length)
                    writer.assign(met, met + length)
            for k, value in enumerate((start, end, box * self.most_ranges, filled, 0)):
                writer.assign(boxes[box, k], value)
            writer.assign(source_counts[box], met)
        return writer.program()
