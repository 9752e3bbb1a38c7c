"""The sums over boxes: the near field, and those between a leaf's points and its check points."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from kernelgen.ir.plan import Host, Plan, Scalars, Scratch, Step
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.plans import box_plan
from kernelgen.particles.fmm.tree.boxes import Leaves, Tree
from kernelgen.particles.geometry.box_tables import balanced, pairs_at_once
from kernelgen.particles.geometry.frame import WIDE, RelativeSpec
from kernelgen.particles.geometry.ordering import SIDES, Points
from kernelgen.particles.geometry.rows import copy_ranges, helper
from kernelgen.symbolic.lowering.tape import INDEX

_TABLES = ("boxes", "neighbours", "target_counts", "source_counts")


@dataclass(frozen=True)
class BoxSum:
    """The arrays of `box_tables`, under names that start with `name`."""

    name: str
    scalars: Scalars
    pairs: float

    @staticmethod
    def define(
        host: Host,
        name: str,
        boxes: np.ndarray,
        source_counts: np.ndarray,
        weight: int,
        **sizes: int,
    ) -> BoxSum:
        """All but the neighbours, which the caller defines."""
        # The longest lists come first, so that none is left to run alone at the end.
        octaves = np.frexp(source_counts / (1.5 * source_counts.mean() + 1))[1]
        order = np.argsort(-np.maximum(octaves, 0).astype(np.int8), kind="stable")
        ordered = boxes.astype(INDEX).take(order, axis=0), source_counts[order]
        parts, edges = balanced(*ordered, pairs_at_once(host, weight))
        target_counts = boxes[:, 1] - boxes[:, 0]
        host.define(f"{name}_boxes", parts, INDEX)
        host.define(f"{name}_target_counts", target_counts, INDEX)
        host.define(f"{name}_source_counts", source_counts, WIDE)
        scalars = sizes | {"n_boxes": len(parts), "box_edges": edges, "first_target": 0}
        return BoxSum(name, scalars, float(target_counts @ source_counts))

    def plan(self, spec: BoxSpec, arrays: Mapping[str, str], is_auxiliary: bool = True) -> Plan:
        views = {table: f"{self.name}_{table}" for table in _TABLES} | {**arrays}
        return replace(box_plan(spec, is_auxiliary), scalars=self.scalars, views=views)


def leaf_sums(
    host: Host, tree: Tree, points: Points, weight: int
) -> Generator[Step, None, tuple[BoxSum, BoxSum]]:
    """The sums "outward", from a leaf's sources to its check points, and "inward", to its targets.

    They read `relative_targets`, `relative_sources`, `outward_checks` and `inward_checks`, which
    count from the centre of each leaf. Rounding would else be magnified in small boxes.
    """
    for side, leaves in zip(points.sides, tree.leaves, strict=False):
        yield from _relative(host, tree, points, side, leaves)
    sums = []
    for name, side, leaves in zip(("inward", "outward"), SIDES, tree.leaves, strict=True):
        edges = yield from _check_points(host, tree, points, side, leaves, f"{name}_checks")
        own = leaves.starts, leaves.ends, points.count(side)
        checks = edges[:-1], edges[1:], int(edges[-1])
        targets, sources = (own, checks) if side == "target" else (checks, own)
        each = np.arange(len(leaves.boxes))
        host.define(f"{name}_neighbours", np.column_stack(sources[:2]), INDEX)
        boxes = np.column_stack([*targets[:2], each, each + 1])
        sizes = {"n_targets": targets[2], "n_sources": sources[2], "n_neighbours": len(each)}
        sums.append(BoxSum.define(host, name, boxes, sources[1] - sources[0], weight, **sizes))
    return sums[1], sums[0]


def _check_points(
    host: Host, tree: Tree, points: Points, side: str, leaves: Leaves, name: str
) -> Generator[Step, None, np.ndarray]:
    """Define a copy of its level's check points for each leaf, and return the edges of those."""
    by_level = [np.zeros((0, points.dim))] * (len(tree.layers) + 1)
    for layer in tree.layers:
        if layer.level:
            expansion = layer.level.expansion
            basis = expansion.local if side == "target" else expansion.multipole
            by_level[layer.number] = tree.frame.side(layer.number) * basis.check
    lengths, shapes = np.array([len(each) for each in by_level]), np.vstack(by_level)
    counts, firsts = lengths[leaves.levels], (lengths.cumsum() - lengths)[leaves.levels]
    edges = np.concatenate([[0], counts.cumsum()])
    host.define("shapes", shapes, points.real_dtype)
    host.define("ranges", np.column_stack([firsts, edges[:-1], counts]), INDEX)
    kind = shapes.shape, points.real_dtype
    yield from copy_ranges("shapes", *kind, "ranges", len(counts), name, int(edges[-1]))
    host.forget("shapes", "ranges")
    return edges


def _relative(host: Host, tree: Tree, points: Points, side: str, leaves: Leaves) -> Iterator[Step]:
    n, count, name = points.count(side), len(leaves.boxes), points.relative(side)
    host.define("leaves", np.column_stack([leaves.levels, leaves.starts, leaves.ends]), INDEX)
    yield Scratch({name: ((n, points.dim), points.real_dtype)})
    scalars = tree.frame.scalars() | {"n_points": n, "n_leaves": count, "one": 1}
    arrays = {"points": points.sorted(side), "relative": name}
    yield helper(RelativeSpec(points.real_dtype, points.dim), count, arrays, **scalars)
    host.forget("leaves")
