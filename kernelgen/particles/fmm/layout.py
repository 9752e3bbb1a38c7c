"""From points to all that a sum over them needs: the tree, its lists and its jobs."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from kernelgen.ir.dtypes import DOUBLE
from kernelgen.ir.plan import Host, Step
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.fmm.compression.bases import TOO_COSTLY
from kernelgen.particles.fmm.compression.tables import tables_for
from kernelgen.particles.fmm.costs import Costs
from kernelgen.particles.fmm.passes.box_sums import BoxSum, leaf_sums
from kernelgen.particles.fmm.passes.exclusions import exclusions
from kernelgen.particles.fmm.passes.translations import Planner, Translations
from kernelgen.particles.fmm.problem import Problem
from kernelgen.particles.fmm.separation import Inseparable, separated
from kernelgen.particles.fmm.tree.boxes import Grower, Tree
from kernelgen.particles.fmm.tree.lists import BOX_TABLES, describe_boxes, far_lists, near_lists
from kernelgen.particles.geometry.ordering import SIDES, Points
from kernelgen.particles.geometry.rows import gather
from kernelgen.particles.kernels.symbols import R

#: From this error on, the near field's 1 / r needs only float32's digits.
_ROUGH = 2e-7


@dataclass(frozen=True)
class Layout:
    points: Points
    near: BoxSum
    is_rough: bool
    #: The far pairs that are left out, if there are any.
    excluded: BoxSum | None
    outward: BoxSum
    translations: Translations
    inward: BoxSum
    #: Why a good part of the work is direct, if it is.
    complaint: str


@dataclass(frozen=True)
class Direct:
    #: Why, unless it is simply the cheaper way.
    complaint: str = ""


def lay_out(host: Host, problem: Problem, error: float) -> Generator[Step, None, Layout | Direct]:
    """For expansions that err by this share of their own level's field."""
    interaction, real_dtype, dim = problem.interaction, problem.real_dtype, problem.interaction.dim
    m, n = host.scalars["n_targets"], host.scalars["n_sources"]
    is_rough = real_dtype == DOUBLE and error >= _ROUGH * _root_gain(interaction)
    # A GPU's roots are quick as they are, and inspection compares kernels to rounding.
    is_rough &= host.device.kind == "cpu" and not (host.is_sample or problem.serves_layer)
    costs = Costs.of(host.device, real_dtype, interaction, is_rough)
    costs = costs.for_few_points() if problem.insists else costs
    costs = costs if problem.is_bound else costs.for_one_call()
    overhead = costs.overhead + costs.point * (m + n) / 2
    if m * n <= overhead:
        return Direct()
    try:
        core = separated(interaction).core
    except Inseparable as reason:
        return Direct(f"all pairs are summed directly, because {reason}")
    if problem.serves_layer:
        costs = costs.paying_for_fits(core)
        if m * n <= costs.fitting(core, error):
            return Direct()

    points = Points(real_dtype, dim, m, n, problem.are_same)
    lowest, highest = yield from points.bounds(host)
    extent, limits = 2 * float((highest / 2 - lowest / 2).max()), np.finfo(real_dtype)
    if not float(limits.tiny) * 2**70 < extent < float(limits.max) / 2**20:
        return Direct(f"all pairs are summed directly, because the points span {extent:.3g}")
    tables = tables_for(core, problem.parameters, error, real_dtype, host.device)
    tree = yield from Grower(host, points, tables, costs).grow(lowest, highest)
    host.forget("bounds", "parents", "children")
    if problem.serves_layer and TOO_COSTLY in tree.obstacle:
        # Direct sums are then simply the cheaper way.
        tree.obstacle = ""
    if not tree.far_layers or 2 * tree.forced_pairs > m * n:
        return Direct(_complaint(tree, m * n, "all pairs"))

    sizes = describe_boxes(host, tree, costs, dim)
    boxes, source_counts = yield from near_lists(host, tree, dim, sizes)
    lists = yield from far_lists(host, tree, dim, sizes)
    host.forget(*BOX_TABLES)
    n_neighbours = int(boxes[-1, 3])
    near = BoxSum.define(
        host, "near", boxes, source_counts, interaction.weight, n_neighbours=n_neighbours
    )
    outward, inward = yield from leaf_sums(host, tree, points, core.weight)
    translations = Planner(tree, tables, costs).plan(host, lists)
    arithmetic = translations.multiply_adds * 4 ** core.is_complex[0] * costs.multiply_add
    if costs.check * (near.pairs + outward.pairs + inward.pairs) + arithmetic > m * n:
        return Direct(_complaint(tree, m * n, "all pairs"))

    for side in SIDES:
        for name, (width, dtype) in problem.data(side).items():
            count = points.count(side)
            yield from gather(
                name, (count, width), dtype, points.order(side), count, f"sorted_{name}"
            )
    excluded = None
    if problem.near_exclusion == "listed":
        excluded = yield from exclusions(host, points, near, problem.exclusion == "listed")
    complaint = _complaint(tree, near.pairs, f"{near.pairs / (m * n):.2%} of the pairs")
    return Layout(points, near, is_rough, excluded, outward, translations, inward, complaint)


@lru_cache(maxsize=64)
def _root_gain(interaction: Interaction) -> float:
    """How far a term can magnify the error of 1 / sqrt, as a close pair's may do unsampled."""

    def gain(node: sp.Basic) -> float:
        inner = [gain(each) for each in node.args]
        if node.is_Pow and node.exp.is_Number:
            own = 1 if node.base == R else 0 if node.exp.is_Integer else 2
            return float(abs(node.exp)) * (inner[0] + own * bool(node.exp < 0))
        if node.is_Mul:
            return sum(inner)
        if node.is_Add or isinstance(node, sp.Piecewise | ExprCondPair):
            return max(inner)
        return math.inf if any(inner) else 0

    return max(1, *map(gain, interaction.entries))


def _complaint(tree: Tree, direct_pairs: float, what: str) -> str:
    """Nothing, if the levels that do not compress add little to the direct work."""
    is_felt = tree.obstacle and 4 * tree.forced_pairs > direct_pairs
    return f"{what} are summed directly, because {tree.obstacle}" if is_felt else ""
