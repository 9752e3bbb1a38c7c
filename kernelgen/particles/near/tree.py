"""The search that suits any call: a cutoff for each point, a batch, or a cutoff of many cells.

The points go into the multipole method's tree, with a root for each cloud. Each step down to the
children counts as one halving for each axis, so that leaves are more than half full on average.
Each leaf of targets is a box, which then walks down the tree of the sources.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.plan import Host, HostStep, Launch, Scratch, Sort, Step
from kernelgen.particles.geometry.box_tables import in_parts
from kernelgen.particles.geometry.frame import DEPTH, WIDE, BoundsSpec, Frame, KeysSpec
from kernelgen.particles.geometry.ordering import ChildrenSpec
from kernelgen.particles.geometry.ragged import BATCHES, cloud_ranges
from kernelgen.particles.geometry.rows import GatherSpec, gather, helper
from kernelgen.particles.near.neighbourhood import BOX_WIDTH
from kernelgen.particles.near.search import Search
from kernelgen.particles.near.tree_kernels import WrapSpec
from kernelgen.particles.near.walks import Walks, is_leaf, kernels_of_walks
from kernelgen.symbolic.lowering.tape import INDEX

#: A node with no more sources than this is a leaf.
_LEAF = 16


def tree_setup(search: Search) -> list[Step]:
    steps = _TreeSearch(search)
    purpose = "grows the tree, with some of the next steps for each level"
    return [HostStep(purpose, steps.run, [] if steps.is_empty else steps.outline())]


@dataclass
class _TreeSearch:
    search: Search

    @property
    def is_empty(self) -> bool:
        return not (self.search.points.n_targets and self.search.points.n_sources)

    def outline(self) -> list[Step]:
        search, launch = self.search, partial(Launch, iterations=(1,), is_auxiliary=True)
        kinds = real_dtype, dim = search.real_dtype, search.points.dim
        first = self._wrapping("target", dim), BoundsSpec(*kinds), KeysSpec(*kinds)
        later = GatherSpec(real_dtype, False), ChildrenSpec(*kinds), *kernels_of_walks(search)
        return [*map(launch, first), Sort("keys", "order"), *map(launch, later)]

    def run(self, host: Host) -> Iterator[Step]:
        search, box_size = self.search, self.search.box_size(host.device)
        host.scalars["box_size"] = box_size
        roots, clouds = self._roots(host)
        if self.is_empty:
            boxes, owners = in_parts(roots[:, :2], box_size)
            self._define_nothing(host, boxes, clouds[owners])
            return
        of_targets, nodes = yield from self._grow(host, roots, box_size)
        boxes = in_parts(of_targets[is_leaf(of_targets)], box_size)[0]
        yield from Walks(search, host, roots, clouds, nodes).list_neighbours(boxes)

    def _roots(self, host: Host) -> tuple[np.ndarray, np.ndarray]:
        """The ranges of targets and sources in each cloud that has targets, and its number."""
        search = self.search
        if not search.clouds.is_ragged:
            clouds = np.arange(search.n_clouds * bool(search.counts[0]))
            return (clouds[:, None] + [0, 1, 0, 1]) * np.repeat(search.counts, 2), clouds
        roots, clouds = cloud_ranges(host)
        n_cells = len(search.lattice.table)
        for name in BATCHES if n_cells > 1 else ():
            if (last := host.fetch(name).max(initial=0)) >= n_cells:
                raise InputError(f"{name} has the cloud {last}, and there are {n_cells} cells")
        return roots, clouds

    def _define_nothing(self, host: Host, boxes: np.ndarray, clouds: np.ndarray) -> None:
        """Boxes with no neighbours, so that each target still gets its result."""
        search, points = self.search, self.search.points
        for side in points.sides:
            n = points.count(side)
            host.define(points.order(side), np.arange(n), INDEX)
            host.define(points.sorted(side), np.zeros((n, search.near.dim)), search.real_dtype)
        table = np.zeros((len(boxes), BOX_WIDTH), int)
        table[:, :2], table[:, -1] = boxes, clouds
        host.define("boxes", table, INDEX)
        host.define("neighbours", np.zeros((0, search.near.neighbour_width), int), INDEX)
        host.define("source_counts", np.zeros(len(boxes), int), WIDE)
        host.scalars |= {"n_boxes": len(boxes), "n_neighbours": 0}

    def _wrapping(self, side: str, axes: int) -> WrapSpec:
        search = self.search
        near, is_ragged = search.near.of_lattice(), search.clouds.is_ragged
        side = side if search.clouds.is_batch else ""
        return WrapSpec(search.real_dtype, near, search.placed_clouds, is_ragged, side, axes)

    def _wrap(self, side: str, axes: int) -> Iterator[Step]:
        search, points = self.search, self.search.points
        n, name = points.count(side), points.given(side)
        made = {name: ((n, axes), search.real_dtype)}
        yield Scratch(made | {f"{side}_clouds": ((n,), WIDE)} if points.has_clouds else made)
        arrays = {"points": f"{side}s", "wrapped": name, "point_clouds": f"{side}_clouds"}
        yield helper(self._wrapping(side, axes), n, arrays, n_points=n)

    def _grow(
        self, host: Host, roots: np.ndarray, box_size: int
    ) -> Generator[Step, None, list[np.ndarray]]:
        """Sort the points, and return the ranges of the targets' nodes and of the sources'."""
        points, dim, limits = self.search.points, self.search.near.dim, (box_size, _LEAF)
        for side in points.sides:
            yield from self._wrap(side, points.dim)
        frame = _frame_around(*(yield from points.bounds(host)), points.real_dtype)
        yield from points.sort(host, frame, words := 1)
        found, ranges = [[roots[:, :2]], [roots[:, 2:]]], roots
        for level in range(1, DEPTH + 1):
            if not len(ranges := ranges[(ranges[:, 1::2] - ranges[:, ::2] > limits).any(axis=1)]):
                break
            if level > words * DEPTH // points.dim:
                yield from points.sort(host, frame, words := words + 1)
            children = yield from points.children(host, frame, level, ranges)
            for k, limit in enumerate(limits):
                found[k] += _halves(children[..., 2 * k], children[..., 2 * k + 1], limit)
            # Points that coincide stay together however their box is split.
            ranges = children[children[..., 4] == 0, :4]
        for side in points.sides:
            if dim > points.dim:
                n, arrays = points.count(side), (points.given(side), points.sorted(side))
                yield from self._wrap(side, dim)
                yield from gather(
                    arrays[0], (n, dim), points.real_dtype, points.order(side), n, arrays[1]
                )
            host.forget(points.given(side), *[f"{side}_clouds"] * points.has_clouds)
        return [_depth_first(np.vstack(each)) for each in found]


def _frame_around(lowest: np.ndarray, highest: np.ndarray, real_dtype: np.dtype) -> Frame:
    # The frame's cells must have a size that floats can hold.
    if (extent := float((highest - lowest).max())) < 2.0**64 * float(np.finfo(real_dtype).tiny):
        extent = max(1.0, float(np.abs(lowest).max()))
        highest = lowest + extent
    return Frame.around(lowest, highest, extent)


def _halves(starts: np.ndarray, ends: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """The ranges from halving each row of children, for as long as a half is above the limit."""
    width = starts.shape[1]
    while width > 1:
        is_split = ends[:, width - 1 :: width] - starts[:, ::width] > limit
        width //= 2
        kept = np.repeat(is_split, 2, axis=1)
        yield np.column_stack([starts[:, ::width][kept], ends[:, width - 1 :: width][kept]])


def _depth_first(ranges: np.ndarray) -> np.ndarray:
    """The distinct ranges that are not empty, each before those within it."""
    starts, ends = ranges[ranges[:, 0] < ranges[:, 1]].astype(np.int64).T
    keys = np.sort(starts << 32 | 2**31 - ends)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.column_stack([keys >> 32, 2**31 - (keys & 2**32 - 1)])
