"""The kernels of the grid's search. A key is a point's column, and then its slice of that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import loopy as lp
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.geometry.frame import WIDE, bits
from kernelgen.particles.near.lattice import RECIPROCALS
from kernelgen.particles.near.neighbourhood import BOX_WIDTH, LatticeWriter, Neighbourhood, dot
from kernelgen.particles.near.search import AXES
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The bits of a key for each axis. The columns run along axis 0, which has the lowest.
_BITS = 20
MOST_CELLS = 2**_BITS
#: The slices in a cutoff.
SLICES = 16
#: Beyond so many cells from the origin, only equal floats are neighbours.
_FARTHEST = 2.0**61


def _key(cells: Sequence[Expression]) -> Expression:
    """All but the first must be wide integers."""
    return p.flattened_sum(MOST_CELLS**axis * cell for axis, cell in enumerate(cells))


def _clamped(x: Value, lowest: Value | float, highest: Value | float) -> Value:
    """A NaN becomes the lowest."""
    return x.select(">", lowest, x.select("<", highest, x, highest), lowest)


@dataclass(frozen=True)
class ColumnKeysSpec(KernelSpec):
    """Each point wrapped into the cell, and its key, which is -1 if the point is not finite."""

    is_irregular = True

    near: Neighbourhood

    def build(self) -> lp.TranslationUnit:
        writer, near = LatticeWriter("column_keys", self.real_dtype, self.near), self.near
        shape = (n := writer.size("n_points")), near.dim
        points, keys = writer.input("points", shape), writer.output("keys", (n,), dtype=WIDE)
        with writer.loop("point", n, roles.Parallel()) as point:
            x = writer.wrapped([writer.fetch("x", points, point, k) for k in range(near.dim)])
            if any(near.periodic):
                wrapped = writer.output("wrapped", shape)
                for k, coordinate in enumerate(x):
                    writer.store(coordinate, wrapped, point, k)
            cells = [self._cell(writer, x, axis) for axis in range(min(near.dim, AXES))]
            finite = reduce(Value.__mul__, (coordinate.call("finite") for coordinate in x))
            writer.assign(keys[point], if_(finite.re, "!=", 0.0, _key(cells), -1))
        return writer.program()

    def _cell(self, writer: LatticeWriter, x: list[Value], axis: int) -> Expression:
        density = writer.number(f"density{axis}", False)
        if self.near.periodic[axis]:
            place = (dot(writer.row(RECIPROCALS, axis), x) + 0.5) * density
            return writer.load("along", _clamped(place.call("floor"), 0, density - 1).re, WIDE)
        # The exact remainder keeps this right as far out as distinct points can be neighbours.
        rounded = (x[axis] * density).call("floor")
        parts = rounded, x[axis].call("fma", density, -rounded).call("floor")
        whole = (writer.load("whole", _clamped(v, -_FARTHEST, _FARTHEST).re, WIDE) for v in parts)
        unwrapped = writer.load("unwrapped", p.Sum((*whole, MOST_CELLS // 2)), WIDE)
        return writer.load("along", p.BitwiseAnd((unwrapped, MOST_CELLS - 1)), WIDE)


@dataclass(frozen=True)
class ColumnOrderSpec(KernelSpec):
    """The points and their keys in sorted order.

    Of the targets, `opens` is 1 for each that starts a box. If one is not finite, the sum of all is
    negative.
    """

    is_irregular = True

    dim: int
    makes_boxes: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("column_order", self.real_dtype)
        n = writer.size("n_points")
        order, keys = (
            writer.input("order", (n,), dtype=INDEX),
            writer.input("keys", (n,), dtype=WIDE),
        )
        points = writer.input("points", (n, self.dim))
        sorted_points = writer.output("sorted_points", (n, self.dim))
        sorted_keys = writer.output("sorted_keys", (n,), dtype=WIDE)
        with writer.loop("place", n, roles.Parallel()) as place:
            point = writer.load("point", order[place], INDEX)
            key = writer.load("key", keys[point], WIDE)
            writer.assign(sorted_keys[place], key)
            for k in range(self.dim):
                writer.assign(sorted_points[place, k], points[point, k])
            if self.makes_boxes:
                before = writer.load("before", keys[order[if_(place, ">", 0, place - 1, 0)]], WIDE)
                # No box spans the middle of a column, and so none spans two columns.
                middle = p.RightShift(writer.size("cells0"), 1)
                halves = (
                    writer.load("half_of", if_(bits(each, 0, _BITS), "<", middle, 0, 1), INDEX)
                    for each in (key, before)
                )
                opens = if_(key - before, ">", 2 * SLICES, 1, p.BitwiseXor(tuple(halves)))
                opens = if_(p.Remainder(place, writer.size("box_size")), "==", 0, 1, opens)
                opens = if_(key, "<", 0, if_(place, "==", 0, 1 - 2**31, 0), opens)
                writer.assign(writer.output("opens", (n,), dtype=INDEX)[place], opens)
        return writer.program()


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

    near: Neighbourhood

    @property
    def most_ranges(self) -> int:
        """A box near one end of its column also meets the other end of each."""
        return int(2 * 3 ** (min(self.near.dim, AXES) - 1))

    def build(self) -> lp.TranslationUnit:
        writer, near = KernelWriter("column_ranges", self.real_dtype), self.near
        axes, n_boxes = min(near.dim, AXES), writer.size("n_boxes")
        counts = [writer.size(f"cells{axis}") for axis in range(axes)]
        of_targets, of_sources = (
            (writer.size(f"n_sorted_{side}s"), writer.size(f"{side}_halvings"))
            for side in ("target", "source")
        )
        numbers = writer.input("box_numbers", of_targets[:1], dtype=INDEX)
        target_keys = writer.input("target_keys", of_targets[:1], dtype=WIDE)
        source_keys = writer.input("source_keys", of_sources[:1], dtype=WIDE)
        boxes = writer.output("boxes", (n_boxes, BOX_WIDTH), dtype=INDEX)
        shape = writer.size("n_neighbours"), near.neighbour_width
        neighbours = writer.output("neighbours", shape, dtype=INDEX)
        source_counts = writer.output("source_counts", (n_boxes,), dtype=WIDE)

        def whole(name: str, value: Expression) -> p.Variable:
            return writer.variable(name, value, INDEX)

        with writer.loop("box", n_boxes, roles.Parallel()) as box:
            start, end = _first_from(writer, numbers, of_targets, [box + 1, box + 2])
            first, last = (
                writer.variable("key", target_keys[place], WIDE)
                for place in (if_(start, "<", end, start, 0), end - 1)
            )
            lowest = whole("lowest", bits(first, 0, _BITS) - SLICES)
            highest = whole("highest", bits(last, 0, _BITS) + SLICES)
            across = whole("across", if_(lowest, "<", 0, -1, if_(highest, "<", counts[0], 0, 1)))
            n_ends = whole("n_ends", if_(start, "<", end, 1 + across * across, 0))
            filled, met = whole("filled", box * self.most_ranges), writer.variable("met", 0, WIDE)

            def beside(axis: int, step: Expression) -> tuple[Expression, Expression]:
                """The cell that lies so many steps on, and the shift of its image."""
                moved = whole("moved", bits(first, axis * _BITS, _BITS) + step)
                shift = whole("shift", if_(moved, "<", 0, -1, if_(moved, "<", counts[axis], 0, 1)))
                return writer.variable("along", moved - shift * counts[axis], WIDE), shift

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
                wanted = [
                    writer.variable("wanted", _key([z, *(cell for cell, _ in column)]), WIDE)
                    for column in columns
                    for z in slices
                ]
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
