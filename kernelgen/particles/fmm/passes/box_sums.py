"""The sums over boxes: the near field, and those between a leaf's points and its check points."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from kernelgen.ir.plan import Host, Plan, Scalars, Scratch, Step
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.plans import box_plan
from kernelgen.particles.fmm.rows import copy_ranges, helper
from kernelgen.particles.fmm.tree.boxes import Tree
from kernelgen.particles.fmm.tree.frame import WIDE, RelativeSpec
from kernelgen.particles.fmm.tree.ordering import SIDES, Points
from kernelgen.particles.geometry.box_tables import balanced, pairs_at_once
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
        order = np.argsort(-octaves.clip(0), kind="stable")
        parts, edges = balanced(boxes[order], source_counts[order], pairs_at_once(host, weight))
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
    for k in range(len(points.sides)):
        yield from _relative(host, tree, points, k)
    sums = []
    for k, name in enumerate(("inward", "outward")):
        checks, rows = list[np.ndarray](), []
        for layer in tree.layers:
            expansion = layer.level and layer.level.expansion
            basis = expansion and (expansion.multipole if k else expansion.local)
            unit = basis.check if basis else np.zeros((0, points.dim))
            ranges = layer.ranges[layer.leaves(k), 2 * k : 2 * k + 2]
            own = np.broadcast_to([sum(len(each) for each in checks), len(unit)], ranges.shape)
            rows.append(np.column_stack([ranges, own]))
            checks.append(tree.frame.side(layer.number) * unit)
        start, end, first_check, counts = np.vstack(rows).T
        copies, each = counts.cumsum() - counts, np.arange(len(counts))
        shapes, total = np.vstack(checks), int(counts.sum())
        host.define("shapes", shapes, points.real_dtype)
        host.define("ranges", np.column_stack([first_check, copies, counts]), INDEX)
        yield from copy_ranges(
            "shapes",
            shapes.shape,
            points.real_dtype,
            "ranges",
            len(counts),
            f"{name}_checks",
            total,
        )
        host.forget("shapes", "ranges")
        spans = [(start, end), (copies, copies + counts)]
        sizes = [points.count(SIDES[k]), total]
        (targets, n_targets), (sources, n_sources) = (
            (spans[side], sizes[side]) for side in (k, 1 - k)
        )
        host.define(f"{name}_neighbours", np.column_stack(sources), INDEX)
        boxes = np.column_stack([*targets, each, each + 1])
        sizes_by_name = {"n_targets": n_targets, "n_sources": n_sources, "n_neighbours": len(each)}
        sums.append(
            BoxSum.define(host, name, boxes, sources[1] - sources[0], weight, **sizes_by_name)
        )
    return sums[1], sums[0]


def _relative(host: Host, tree: Tree, points: Points, k: int) -> Generator[Step, None, None]:
    rows = [
        np.insert(layer.ranges[layer.leaves(k), 2 * k : 2 * k + 2], 0, layer.number, axis=1)
        for layer in tree.layers
    ]
    side, leaves = SIDES[k], np.vstack(rows)
    n, name = points.count(side), points.relative(side)
    host.define("leaves", leaves, INDEX)
    yield Scratch({name: ((n, points.dim), points.real_dtype)})
    scalars = tree.frame.scalars() | {"n_points": n, "n_leaves": len(leaves), "one": 1}
    arrays = {"points": points.sorted(side), "relative": name}
    yield helper(RelativeSpec(points.real_dtype, points.dim), len(leaves), arrays, **scalars)
    host.forget("leaves")
