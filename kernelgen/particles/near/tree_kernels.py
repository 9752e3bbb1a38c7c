"""The kernels of the tree's search.

An extent is two rows, with the least and the greatest of each coordinate and then of the cutoff.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import loopy as lp
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec
from kernelgen.particles.builders.clouds import ONE_CLOUD, Clouds
from kernelgen.particles.geometry.frame import WIDE
from kernelgen.particles.near.neighbourhood import (
    LatticeWriter,
    Neighbourhood,
    Vector,
    longest_length,
)
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: Two ranges with no more sources than this between them are quicker as one.
_GAP = 4
#: A sum of squares may round differently in the kernel that visits the pairs.
_MARGIN = 1 + 1e-5


def _locate(writer: LatticeWriter, side: str, number: Expression) -> Expression:
    """Enter the cloud of the point with this number, and return its index there."""
    if writer.clouds.rank:
        writer.enter_cloud(writer.load("cloud", p.FloorDiv(number, writer.counts[side]), INDEX))
    return writer.index_in_cloud(side, number)


@dataclass(frozen=True)
class WrapSpec(KernelSpec):
    """The first coordinates of each point, wrapped into its cloud's cell, and that cloud."""

    is_irregular = True

    near: Neighbourhood
    clouds: Clouds
    is_ragged: bool
    #: Whose points they are, in a batch.
    side: str
    axes: int

    def build(self) -> lp.TranslationUnit:
        writer, side = LatticeWriter("wrap", self.real_dtype, self.near, self.clouds), self.side
        n, dim = writer.size("n_points"), self.near.dim
        shape = writer.counts.get(side, n), dim
        points = writer.input(f"{side}s" if side else "points", shape)
        wrapped = writer.table("wrapped", (n, self.axes), is_output=True)
        with writer.loop("point", n, roles.Parallel()) as point:
            index = _locate(writer, side, point)
            if self.is_ragged:
                batch = writer.table(f"{side}_batch", (n,), INDEX)
                writer.enter_cloud(writer.load("cloud", batch[point], INDEX))
            if side:
                clouds = writer.table("point_clouds", (n,), WIDE, is_output=True)
                writer.assign(clouds[point], writer.local["cloud"])
            x = writer.wrapped([writer.fetch("x", points, index, k) for k in range(dim)])
            # The first coordinate tells of a later one that is not finite.
            for later in x[self.axes :]:
                x[0] = later.call("finite").select("!=", 0, x[0], math.nan)
            for k in range(self.axes):
                writer.store(x[k], wrapped, point, k)
        return writer.program()


@dataclass(frozen=True)
class ExtentsSpec(KernelSpec):
    """The extent of each range of points, or of other extents. A cutoff that is no use is -1."""

    is_irregular = True

    dim: int
    of_extents: bool
    #: The side and the batch of points that have their own cutoffs.
    side: str | None
    clouds: Clouds | None

    def build(self) -> lp.TranslationUnit:
        near, dim = Neighbourhood((False,) * self.dim), self.dim
        writer = LatticeWriter("extents", self.real_dtype, near, self.clouds or ONE_CLOUD)
        n_ranges, n_rows = writer.size("n_ranges"), writer.size("n_rows")
        ranges = writer.table("ranges", (n_ranges, 2), INDEX)
        rows = writer.table("rows", (n_rows, 2, dim + 1) if self.of_extents else (n_rows, dim))
        extents = writer.table("extents", (n_ranges, 2, dim + 1), is_output=True)
        with writer.loop("each", n_ranges, roles.Parallel()) as each:
            found = {
                (end, k): writer.variable("bound", -math.inf if end else math.inf)
                for end in (0, 1)
                for k in range(dim + 1)
            }
            with writer.span("row", ranges, each, 0) as row:
                cutoff = self._cutoff(writer, n_rows, row)
                for (end, k), bound in found.items():
                    place = (end, k) if self.of_extents else (k,)
                    is_listed = k < dim or self.of_extents
                    x = (writer.fetch("x", rows, row, *place) if is_listed else cutoff).re
                    writer.assign(bound, if_(x, ">" if end else "<", bound, x, bound))
            for place, bound in found.items():
                writer.assign(extents[each, *place], bound)
        return writer.program()

    def _cutoff(self, writer: LatticeWriter, n_rows: Expression, row: Expression) -> Value:
        if not (side := self.side):
            return Value(writer, 0.0)
        number = writer.load("number", writer.table("order", (n_rows,), INDEX)[row], INDEX)
        cutoffs = writer.input(f"{side}_cutoff", (writer.counts[side],))
        cutoff = writer.fetch("own", cutoffs, _locate(writer, side, number))
        long = cutoff.select("==", math.inf, cutoff, -1)
        ordinary = cutoff.select(">=", 0, cutoff, -1)
        return cutoff.select("<", longest_length(self.real_dtype), ordinary, long)


def _larger(a: Value, b: Value | float) -> Value:
    return a.select(">", b, a, b)


@dataclass(frozen=True)
class WalkSpec(KernelSpec):
    """Count each box's neighbours and their sources, and write as many as it has room for.

    `nodes` has each node's start and end among the sources, and the next node that is not below it.
    `walks` has each box's start and end among the neighbours, its cloud, root and number of images,
    and for each periodic vector the first shift and the number of shifts.
    """

    is_irregular = has_long_iterations = True

    near: Neighbourhood

    def build(self) -> lp.TranslationUnit:
        near, shifted = self.near, self.near.shifted
        writer = LatticeWriter("walk", self.real_dtype, near)
        n_boxes, n_nodes = writer.size("n_boxes"), writer.size("n_nodes")
        walks = writer.input("walks", (n_boxes, 5 + 2 * len(shifted)), dtype=INDEX)
        nodes = writer.input("nodes", (n_nodes, 3), dtype=INDEX)
        of_boxes = writer.input("box_extents", (n_boxes, 2, near.dim + 1))
        of_nodes = writer.input("node_extents", (n_nodes, 2, near.dim + 1))
        cutoff = writer.number("cutoff", False)
        shape = writer.size("n_neighbours"), near.neighbour_width
        neighbours = writer.updated("neighbours", shape, dtype=INDEX)
        counts = writer.output("counts", (n_boxes, 2), dtype=WIDE)

        def whole(name: str, value: Expression) -> p.Variable:
            return writer.variable(name, value, INDEX)

        def extent(array: p.Variable, row: Expression, end: int) -> Vector:
            return [writer.fetch("bound", array, row, end, k) for k in range(near.dim + 1)]

        with writer.loop("box", n_boxes, roles.Parallel()) as box:
            writer.enter_cloud(writer.load("cloud", walks[box, 2], INDEX))
            root = writer.load("root", walks[box, 3], INDEX)
            stop = writer.load("stop", nodes[root, 2], INDEX)
            filled = writer.variable("filled", walks[box, 0], WIDE)
            room = writer.load("room", walks[box, 1], WIDE)
            met = writer.variable("met", 0, WIDE)
            with writer.loop("image", whole("n_images", walks[box, 4])) as image:
                shifts, rest = {}, image
                for k, a in enumerate(shifted, 5):
                    count = walks[box, k + len(shifted)]
                    shifts[a] = whole("shift", walks[box, k] + p.Remainder(rest, count))
                    rest = whole("rest", p.FloorDiv(rest, count))
                half = writer.half_offset(shifts)
                following, last_end = whole("following", root), whole("last_end", -_GAP - 1)
                with writer.loop("step", n_nodes):
                    going = if_(following, "<", stop, 1, 0)
                    going = writer.variable("is_going", going, INDEX, roles.Exit())
                    node = whole("node", if_(going, "!=", 0, following, root))
                    ours, theirs = (
                        [extent(array, row, end) for end in (0, 1)]
                        for array, row in ((of_boxes, box), (of_nodes, node))
                    )
                    is_near, is_within = self._reaches(ours, theirs, half, cutoff)
                    start, end, after = (whole("entry", nodes[node, k]) for k in range(3))
                    is_whole = whole("is_whole", if_(after, "==", node + 1, 1, is_within))
                    is_near = whole("is_near", going * is_near)
                    takes = whole("takes", is_near * is_whole)
                    is_new = whole("is_new", if_(start - _GAP, ">", last_end, takes, 0))
                    writer.assign(filled, filled + is_new)
                    extends = whole("extends", if_(filled, ">", room, 0, takes))
                    opens = whole("opens", extends * is_new)
                    for k, value in [(0, start), *enumerate(shifts.values(), 2)]:
                        writer.assign(neighbours[filled - 1, k], value, when=opens)
                    writer.assign(neighbours[filled - 1, 1], end, when=extends)
                    writer.assign(met, met + takes * (end - if_(is_new, "!=", 0, start, last_end)))
                    writer.assign(last_end, if_(takes, "!=", 0, end, last_end))
                    writer.assign(following, if_(is_near, ">", takes, node + 1, after))
            writer.assign(counts[box, 0], filled - walks[box, 0])
            writer.assign(counts[box, 1], met)
        return writer.program()

    def _reaches(
        self, ours: list[Vector], theirs: list[Vector], half: Vector, cutoff: Value
    ) -> tuple[Expression, Expression]:
        """Whether any of a node's sources may be in the box's reach, and whether all are.

        The bounds move as the points of a pair do, so no rounding puts a point outside them.
        """
        nearest = farthest = Value(cutoff.tape, 0.0)
        for k in (k for k in range(self.near.dim) if k not in self.near.folded):
            low, high = (bound[k] - half[k] for bound in ours)
            first, last = (bound[k] + half[k] for bound in theirs)
            nearest += _larger(_larger(low - last, first - high), 0) ** 2
            farthest += _larger(_larger(low - first, last - high), 0) ** 2
        least, most = (_larger(_larger(ours[1][-1], cutoff), each[-1]) ** 2 for each in theirs)
        is_near = if_(nearest.re, ">", (most * _MARGIN).re, 0, 1)
        return is_near, if_(farthest.re, ">", least.re, 0, 1)
