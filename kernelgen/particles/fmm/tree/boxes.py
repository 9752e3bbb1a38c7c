"""The tree, grown level by level. The host steers with a few numbers for each box.

Boxes meet only boxes of their own level. Two that touch are summed directly, unless both are
split. So a box is split where the direct work around it outweighs the translations that would take
its place, and a sparse box beside a dense one is split too.

The children of a box are a family, and box `f * 2**dim + k` is child k of family f. Family 0 is
empty and stands for no family. Family 1 has the root's children.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from kernelgen.ir.plan import Host, Step
from kernelgen.particles.fmm.compression.expansions import octants
from kernelgen.particles.fmm.compression.scaled import Incompressible
from kernelgen.particles.fmm.compression.tables import Level, Tables
from kernelgen.particles.fmm.costs import Costs
from kernelgen.particles.geometry.frame import DEPTH, Frame
from kernelgen.particles.geometry.ordering import Points
from kernelgen.symbolic.lowering.tape import INDEX


@cache
def candidates(dim: int) -> np.ndarray:
    """(octants, candidates, dim): the offset to a box from each child of its parent's colleagues.

    A family's colleagues are the 3**dim families around it, itself among them.
    """
    around = np.array(list(itertools.product((-1, 0, 1), repeat=dim)))
    return octants(dim)[:, None] - (2 * around[:, None] + octants(dim)).reshape(-1, dim)


@cache
def touching(dim: int) -> np.ndarray:
    return np.abs(candidates(dim)).max(axis=2) <= 1


@dataclass
class Layer:
    """The boxes of one level."""

    number: int
    #: The number of its first family.
    first: int
    #: For each family, its parent's box and its colleagues.
    parents: np.ndarray
    colleagues: np.ndarray
    #: (boxes, 4): the start and end of each among the targets, and among the sources.
    ranges: np.ndarray
    is_split: np.ndarray
    #: None if all that meet at this level are summed directly.
    level: Level | None = None

    def around(self, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """For each box, the sum of a value of each box over the candidates in the mask."""
        by_family = values.reshape(len(self.parents), -1)
        padded = np.vstack([0 * by_family[:1], by_family]).astype(float)
        found = padded.take((self.colleagues - self.first + 1).clip(0), axis=0)
        return np.einsum("fc,kc->fk", found.reshape(len(by_family), -1), mask.astype(float)).ravel()

    @cached_property
    def counts(self) -> np.ndarray:
        """(2, boxes): the targets and the sources."""
        return (self.ranges[:, 1::2] - self.ranges[:, ::2]).T

    @cached_property
    def boxes(self) -> np.ndarray:
        return np.arange(len(self.ranges)) + self.first * (len(self.ranges) // len(self.parents))

    def families_with(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """The families that have targets (0) or sources (1), and their parents."""
        edges = self.ranges.reshape(len(self.parents), -1, 2, 2)[:, :, side]
        (places,) = np.nonzero(edges[:, 0, 0] < edges[:, -1, 1])
        return self.first + places, self.parents[places]


class Leaves(NamedTuple):
    """Those that have targets, or those that have sources, level by level."""

    boxes: np.ndarray
    levels: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def of(self, layer: Layer) -> np.ndarray:
        """The boxes among them that are in this layer."""
        return self.boxes[slice(*np.searchsorted(self.levels, [layer.number, layer.number + 1]))]


@dataclass
class Tree:
    frame: Frame
    layers: list[Layer] = field(default_factory=list)
    #: The pairs that are summed directly only because a level does not compress, and why.
    forced_pairs: float = 0
    obstacle: str = ""

    @property
    def far_layers(self) -> list[Layer]:
        """Those with expansions: all from some level down."""
        return [layer for layer in self.layers if layer.level]

    @cached_property
    def table(self) -> np.ndarray:
        """(boxes, 5): each box's ranges, and whether it is split. Ask once the tree is grown."""
        table = np.zeros((self.layers[-1].boxes[-1] + 1, 5), INDEX)
        for layer in self.layers:
            rows = table[layer.boxes[0] : layer.boxes[-1] + 1]
            rows[:, :4], rows[:, 4] = layer.ranges, layer.is_split
        return table

    @cached_property
    def leaves(self) -> tuple[Leaves, ...]:
        firsts, found = [layer.boxes[0] for layer in self.layers], []
        for starts, ends in (self.table.T[:2], self.table.T[2:4]):
            (boxes,) = np.nonzero((starts < ends) & (self.table[:, 4] == 0))
            levels = np.searchsorted(firsts, boxes, side="right")
            found.append(Leaves(boxes, levels, starts[boxes], ends[boxes]))
        return tuple(found)


class Grower:
    def __init__(self, host: Host, points: Points, tables: Tables, costs: Costs) -> None:
        self.host, self.points, self.tables, self.costs = host, points, tables, costs
        #: The side of the coarsest box with an expansion, rounded up.
        self.reach = 0.0
        self.budget = costs.most_functions(points.n_targets * points.n_sources)

    def grow(self, lowest: np.ndarray, highest: np.ndarray) -> Generator[Step, None, Tree]:
        """Stops early once half of all pairs are forced to be direct."""
        points, dim, words = self.points, self.points.dim, 0
        tree = Tree(Frame.around(lowest, highest, self._leaf_side(highest - lowest)))
        ranges = np.array([[0, points.n_targets, 0, points.n_sources]])
        parents, colleagues = np.zeros(1, int), np.eye(1, 3**dim, 3**dim // 2, dtype=int)
        first, level = 1, None
        for number in range(1, DEPTH + 1):
            if number > words * DEPTH // dim:
                words += 1
                yield from points.sort(self.host, tree.frame, words)
            children = yield from points.children(self.host, tree.frame, number, ranges)
            children = children.reshape(-1, 5).astype(int)
            no_splits = np.zeros(len(children), bool)
            layer = Layer(number, first, parents, colleagues, children[:, :4], no_splits, level)
            tree.layers.append(layer)
            if level is None:
                self._start_far_field(tree, layer)
            if number == DEPTH or 2 * tree.forced_pairs > points.n_targets * points.n_sources:
                break
            level = self._split(tree, layer, is_point=children[:, 4] > 0)
            if not layer.is_split.any():
                break
            first += len(parents)
            parents, ranges = layer.boxes[layer.is_split], layer.ranges[layer.is_split]
            colleagues = _colleagues_below(layer, first, dim)
        return tree

    def _leaf_side(self, extents: np.ndarray) -> float:
        """The best one if the points filled their bounds evenly."""
        count = (self.points.n_targets * self.points.n_sources) ** 0.5

        def side_at(translation: float) -> float:
            # Between the occupancies at which a box would be split and its parent would not.
            dim = self.points.dim
            boxes = count / (2**dim * translation + self.costs.box / 3**dim) ** 0.5
            sides = sorted(extents[extents > 0], reverse=True)
            logs = np.cumsum(np.log2(sides)) - math.log2(max(boxes, 1))
            return float(2 ** (logs / np.arange(1, len(sides) + 1)).max())

        guess = 2.0 ** round(math.log2(side_at(self.costs.translating(None))))
        try:
            expansion = self.tables.level(guess, 4 * guess, self.budget).expansion
        except Incompressible:
            return guess
        return side_at(self.costs.translating(expansion))

    def _start_far_field(self, tree: Tree, layer: Layer) -> None:
        """At the first level whose boxes are ever apart, and which compresses."""
        targets, sources = layer.counts
        if pairs := targets @ layer.around(sources, ~touching(self.points.dim)):
            self.reach = 2.0 ** math.ceil(math.log2(tree.frame.side(layer.number)))
            layer.level = self._level(tree, layer.number, pairs)

    def _level(self, tree: Tree, number: int, pairs: float) -> Level | None:
        """Without it, so many pairs are summed directly."""
        side = tree.frame.side(number)
        try:
            return self.tables.level(side, self.reach, self.budget)
        except Incompressible as reason:
            tree.forced_pairs += pairs
            tree.obstacle = f"the kernel {reason} at distances from {side:.3g} to {4 * side:.3g}"
            return None

    def _split(self, tree: Tree, layer: Layer, is_point: np.ndarray) -> Level | None:
        """Mark the boxes to split, and return the expansion for their children."""
        costs, dim, (targets, sources) = self.costs, self.points.dim, layer.counts
        # Points that coincide stay together however their box is split.
        near_sources = layer.around(sources, touching(dim)) - is_point * sources
        near_targets = near_sources
        if not self.points.are_same:
            near_targets = layer.around(targets, touching(dim)) - is_point * targets
        padded = -(-targets // costs.lanes) * costs.lanes
        work = np.maximum(padded * near_sources, sources * near_targets)
        neighbours = layer.around(targets + sources > 0, touching(dim))
        # In a solid, on a surface and on a curve, 3**k neighbours mean 2**k children.
        children = np.maximum(neighbours, 3) ** math.log(2, 3)
        must = (layer.counts.max(axis=0) > costs.largest_leaf) & ~is_point
        # Both boxes of a pair must be split, but only the one with targets would ask for it.
        must |= (targets > 0) & (near_sources > costs.longest_list)

        def wanted(level: Level | None) -> np.ndarray:
            translation = costs.translating(level and level.expansion)
            return must | (work > children * (children * neighbours * translation + costs.box))

        layer.is_split = wanted(layer.level)
        if not (layer.level and layer.is_split.any()):
            return None
        below = self._level(tree, layer.number + 1, (targets * near_sources)[layer.is_split].sum())
        layer.is_split = wanted(below) & (below is not None)
        return below


def _colleagues_below(layer: Layer, first: int, dim: int) -> np.ndarray:
    """Those of the families that the layer's split boxes have, which count from `first`."""
    size = 2**dim
    families = np.where(layer.is_split, first - 1 + layer.is_split.cumsum(), 0)
    families = np.r_[np.zeros(size, int), families].reshape(-1, size)
    family, octant = np.divmod(np.flatnonzero(layer.is_split), size)
    colleague, child = np.divmod(_neighbours(dim)[octant], size)
    places = (layer.colleagues - layer.first + 1).clip(0)
    return families[places[family[:, None], colleague], child]


@cache
def _neighbours(dim: int) -> np.ndarray:
    """(octants, 3**dim): the candidates that touch a box, in the order of colleagues."""
    keys = -candidates(dim) @ 3 ** np.arange(dim)[::-1]
    return np.argsort(np.where(touching(dim), keys, 3**dim), axis=1)[:, : 3**dim]
