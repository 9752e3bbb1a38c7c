"""Which pairs count, and the part of every kernel that visits them.

A search sorts the points, wrapped into the cell, and lists ranges of them that hold all the pairs:

    boxes       each has a range of sorted targets, a range of neighbours, and its cloud
    neighbours  each has a range of sorted sources, and their image's shift along each vector

The sorted points of a batch count through all of its clouds.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymbolic.primitives as p
from pytools.tag import Tag

from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders.clouds import ONE_CLOUD, Clouds, CloudWriter
from kernelgen.particles.builders.pairs import Beyond, load_excluded
from kernelgen.particles.near.lattice import GIVEN_RECIPROCALS, RECIPROCALS, VECTORS
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The columns of `boxes`.
BOX_WIDTH = 5
#: The exclusion of a transposed sum, in which each source names the target that leaves it out.
BY_SOURCE = "source_to_target"
#: Both of two images that tie, to within rounding, are the nearest.
_HALF = 0.5 + 1e-6

Vector = list[Value]


@dataclass(frozen=True)
class Neighbourhood:
    """All that decides which pairs count, as far as code goes."""

    #: For each lattice vector, whether the cell repeats along it.
    periodic: tuple[bool, ...]
    #: The periodic axes that no search divides. Each pair finds its own nearest image along them.
    folded: tuple[int, ...] = ()
    #: The sides, of "target" and "source", whose points have their own cutoffs.
    cutoffs: tuple[str, ...] = ()
    #: As for a direct sum, or `BY_SOURCE`.
    exclusion: str = "none"
    #: The columns of the table of sources that each target leaves out.
    partners: int = 0
    #: Whether an excluded source may have further images within the cutoff, which do count.
    has_far_images: bool = False
    #: The rows of `Lattice.faces` that tell those apart. None are needed for a point's own images.
    faces: int = 0

    @property
    def dim(self) -> int:
        return len(self.periodic)

    @property
    def shifted(self) -> list[int]:
        """The vectors along which a neighbour has a shift."""
        return [a for a, repeats in enumerate(self.periodic) if repeats and a not in self.folded]

    @property
    def neighbour_width(self) -> int:
        return 2 + len(self.shifted)

    def of_lattice(self) -> Neighbourhood:
        """Without what a search need not know."""
        return Neighbourhood(self.periodic, self.folded)


def longest_length(real_dtype: np.dtype) -> float:
    """Squares of distances can be compared for a cutoff between this and its reciprocal."""
    return 1e18 if real_dtype.itemsize == 4 else 1e150


def dot(row: Sequence[Value], column: Sequence[Value]) -> Value:
    """With each rounding spelled out, so that every kernel gets the same bits."""
    total = row[0] * column[0]
    for a, b in zip(row[1:], column[1:], strict=True):
        total = a.call("fma", b, total)
    return total


class LatticeWriter(CloudWriter):
    """It knows the present cloud's cell. Its `input` and `output` are the call's own arrays."""

    def __init__(
        self, name: str, real_dtype: np.dtype, near: Neighbourhood, clouds: Clouds = ONE_CLOUD
    ) -> None:
        super().__init__(name, real_dtype, clouds)
        self.near, self._cell = near, 0
        if any(near.periodic):
            n_cells = self.size("n_cells")
            self._cells = self.table("cells", (n_cells, 3, near.dim, near.dim))
            if near.faces:
                self._faces = self.table("faces", (n_cells, near.faces, near.dim))
            self._cell_step = self.size("cell_step")

    def table(
        self,
        name: str,
        shape: tuple[Expression, ...],
        dtype: np.dtype | None = None,
        is_output: bool = False,
    ) -> p.Variable:
        """An array that has no batch axes."""
        return KernelWriter._array(self, name, shape, False, dtype, is_output)

    def enter_cloud(self, cloud: Expression) -> None:
        self.local["cloud"] = cloud
        if any(self.near.periodic):
            self._cell = self.load("cell", cloud * self._cell_step, INDEX)

    def index_in_cloud(self, side: str, number: Expression) -> Expression:
        """As the call's arrays count a point that has this number among those of all clouds."""
        start = self.local["cloud"] * self.counts[side] if self.clouds.rank else 0
        return self.load(f"{side}_index", number - start, INDEX) if start != 0 else number

    def row(self, kind: int, a: int) -> Vector:
        """A lattice vector or a reciprocal one."""
        name = "vector" if kind == VECTORS else "reciprocal"
        return [
            self.fetch(f"{name}{a}_{k}", self._cells, self._cell, kind, a, k)
            for k in range(self.near.dim)
        ]

    def wrapped(self, x: Vector) -> Vector:
        """Moved into the cell about the origin, where floats are densest."""
        repeating = [a for a, repeats in enumerate(self.near.periodic) if repeats]
        # Far out, the first count of cells is rounded.
        for _ in range(2):
            turns = {a: (dot(self.row(RECIPROCALS, a), x) + 0.5).call("floor") for a in repeating}
            for a, count in turns.items():
                steps = zip(self.row(VECTORS, a), x, strict=True)
                x = [(-count).call("fma", step, each) for step, each in steps]
        return x

    def half_offset(self, shifts: Mapping[int, Expression]) -> Vector:
        """Half of the way to an image.

        Each point of a pair moves by this. Then nearby points lose no digits across a face, and the
        gap from the target to the source is the exact opposite of the one back.
        """
        if not shifts:
            return [Value(self, 0.0)] * self.near.dim
        halves = [0.5 * Value(self, self.load("shift", shift)) for shift in shifts.values()]
        columns = zip(*(self.row(VECTORS, a) for a in shifts), strict=True)
        return [dot(halves, column).named(f"half{k}") for k, column in enumerate(columns)]


class NeighbourWriter(LatticeWriter):
    """Its loops go from a box to a target, and from there to the neighbours and their sources."""

    def __init__(
        self, name: str, real_dtype: np.dtype, near: Neighbourhood, clouds: Clouds = ONE_CLOUD
    ) -> None:
        super().__init__(name, real_dtype, near, clouds)
        self.n_boxes = self.size("n_boxes")
        self.boxes = self.table("boxes", (self.n_boxes, BOX_WIDTH), INDEX)
        shape = self.size("n_neighbours"), near.neighbour_width
        self.neighbours = self.table("neighbours", shape, INDEX)
        self._sorted, self._orders, self._cutoffs = {}, {}, {}
        for side, count in self.counts.items():
            total = self.size(f"n_sorted_{side}s")
            self._sorted[side] = self.table(f"sorted_{side}s", (total, near.dim))
            self._orders[side] = self.table(f"{side}_order", (total,), INDEX)
            if side in near.cutoffs:
                self._cutoffs[side] = self.input(f"{side}_cutoff", (count,))
        self._cutoff = self.number("cutoff", False)

    def _load_point(self, side: str, place: Expression) -> tuple[Expression, Vector]:
        number = self.load(f"{side}_index", self._orders[side][place], INDEX)
        name = f"wrapped_{'x' if side == 'target' else 'y'}"
        point = [
            self.fetch(f"{name}{k}", self._sorted[side], place, k) for k in range(self.near.dim)
        ]
        return self.index_in_cloud(side, number), point

    def _widened(self, limit: Value, side: str, index: Expression) -> Value:
        """The square of the cutoff, with the point's own taken in."""
        if side not in self._cutoffs:
            return limit
        own = self.fetch(f"own_{side}_cutoff", self._cutoffs[side], index) ** 2
        return own.select(">", limit, own, limit)

    @contextmanager
    def targets_of_boxes(self) -> Iterator[Expression]:
        """Parallel loops over the boxes and their targets, for lanes or a group of threads."""
        with self.loop("box", self.n_boxes, roles.Parallel()) as self._box:
            self.enter_cloud(self.load("cloud", self.boxes[self._box, 4], INDEX))
            with self.span("target", self.boxes, self._box, 0, roles.Parallel()) as place:
                yield self._load_target(place)

    @contextmanager
    def single_targets(self) -> Iterator[Expression]:
        """The same as one parallel loop, in which each target goes its own way."""
        n_slots, box_size = self.size("n_slots"), self.size("box_size")
        with self.loop("slot", n_slots, roles.Parallel()) as slot:
            self._box = box = self.load("box", p.FloorDiv(slot, box_size), INDEX)
            self.enter_cloud(self.load("cloud", self.boxes[box, 4], INDEX))
            place = self.load("place", self.boxes[box, 0] + slot - box * box_size, INDEX)
            with self.only_if("has_target", if_(place, "<", self.boxes[box, 1], 1, 0)) as zero:
                yield self._load_target(place + zero)

    @contextmanager
    def only_if(self, name: str, flag: Expression) -> Iterator[Expression]:
        """A loop that runs once or never. A load stays inside it if it depends on its index, 0."""
        with self.loop("once", self.variable(name, flag, INDEX)) as zero:
            yield zero

    def _load_target(self, place: Expression) -> Expression:
        near, n_targets = self.near, self.counts["target"]
        self._target, self._x = self._load_point("target", place)
        self._limit = self._widened(self._cutoff**2, "target", self._target)
        own = load_excluded(self, near.exclusion, n_targets, self._target)
        self._excluded = [] if own is None else [own]
        if near.partners:
            table = self.table("partners", (n_targets, near.partners), INDEX)
            self._excluded += (
                self.load("partner", table[self._target, k], INDEX) for k in range(near.partners)
            )
        return self._target

    @contextmanager
    def each_neighbour(self) -> Iterator[Expression]:
        with self.span("neighbour", self.boxes, self._box, 2) as self._neighbour:
            columns = enumerate(self.near.shifted, 2)
            self._half = self.half_offset(
                {a: self.neighbours[self._neighbour, k] for k, a in columns}
            )
            yield self._neighbour

    @contextmanager
    def each_source(self, *tags: Tag) -> Iterator[Expression]:
        """The places of the present neighbour's sources."""
        with self.span("source", self.neighbours, self._neighbour, 0, *tags) as place:
            yield place

    def load_source(self, place: Expression) -> tuple[Expression, Vector]:
        """Its index, and d for its present image."""
        self._source, y = self._load_point("source", place)
        gaps = [(a - h) - (b + h) for a, b, h in zip(self._x, y, self._half, strict=True)]
        for k in self.near.folded:
            gap, period = gaps[k], self.row(VECTORS, k)[k].call("abs")
            below = gap.select("<", -0.5 * period, gap + period, gap)
            gaps[k] = gap.select(">", 0.5 * period, gap - period, below)
        return self._source, gaps

    def beyond(self, gaps: Vector, squared: Value) -> Beyond:
        """The test of the loaded pair. One that is excluded has a negative limit."""
        limit = reach = self._widened(self._limit, "source", self._source)
        # A variable, since a schedule may put the sources in lanes.
        index = self.load("index", self._source, INDEX)
        matches = [(excluded, index) for excluded in self._excluded]
        if self.near.exclusion == BY_SOURCE:
            listed = self.input(BY_SOURCE, (self.counts["source"],), dtype=INDEX)
            leaving = self.load("leaving", self.entry(listed, self._source), INDEX)
            matches.append((self.load("own_index", self._target, INDEX), leaving))
        for a, b in matches:
            limit = Value(self, a).select("==", Value(self, b), -1, limit)
        if self.near.has_far_images and not self.near.faces:
            limit = squared.select(">", 0, reach, limit)
        for face in range(self.near.faces):
            row = (self.fetch("face", self._faces, self._cell, face, k) for k in range(len(gaps)))
            along = sum(map(Value.__mul__, row, gaps), Value(self, 0.0))
            limit = (along * along).select(">", _HALF**2, reach, limit)
        return Beyond(squared, limit.named("limit"))

    @cached_property
    def _given_points(self) -> list[p.Variable]:
        return [self.input(f"{side}s", (n, self.near.dim)) for side, n in self.counts.items()]

    def shifts(self, gaps: Vector) -> Vector:
        """The whole numbers n with d = x - (y + n @ cell), for the points and the cell as given."""
        found = [Value(self, 0.0)] * self.near.dim
        targets, sources = self._given_points
        offset = [
            self.fetch("x", targets, self._target, k)
            - self.fetch("y", sources, self._source, k)
            - d
            for k, d in enumerate(gaps)
        ]
        for a in np.flatnonzero(self.near.periodic).tolist():
            found[a] = (dot(self.row(GIVEN_RECIPROCALS, a), offset) + 0.5).call("floor")
        return found
