"""The kernels of a typical fast sum, for inspection that has no tree to go by."""

from __future__ import annotations

from kernelgen.ir.dtypes import SINGLE
from kernelgen.ir.plan import Launch, Sort, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.fmm.costs import GPU_JOB_ROWS
from kernelgen.particles.fmm.evaluation import SumSpecs
from kernelgen.particles.fmm.passes.products import ONE_PANEL, ProductsSpec, ZerosSpec
from kernelgen.particles.fmm.problem import Problem
from kernelgen.particles.fmm.separation import Inseparable
from kernelgen.particles.fmm.tree.lists import FarListSpec, NearListSpec
from kernelgen.particles.geometry.frame import BoundsSpec, KeysSpec, RelativeSpec
from kernelgen.particles.geometry.ordering import ChildrenSpec
from kernelgen.particles.geometry.rows import GatherSpec, RangesSpec


def _launches(*specs: KernelSpec) -> list[Step]:
    return [Launch(spec, ("n_targets",), is_auxiliary=True) for spec in specs]


def of_tree(problem: Problem) -> list[Step]:
    kinds = real_dtype, dim = problem.real_dtype, problem.interaction.dim
    return [
        *_launches(BoundsSpec(*kinds), KeysSpec(*kinds)),
        Sort("keys", "order"),
        *_launches(GatherSpec(real_dtype, False), ChildrenSpec(*kinds)),
        *_launches(NearListSpec(SINGLE, dim), RangesSpec(SINGLE, True, 2)),
        *_launches(FarListSpec(SINGLE, dim), RelativeSpec(*kinds)),
        *_launches(RangesSpec(real_dtype, False, dim)),
    ]


def of_sum(problem: Problem, strengths: tuple[Strengths, ...]) -> list[Step]:
    try:
        specs = SumSpecs(problem, strengths)
    except Inseparable:
        return [problem.direct(strengths)]
    real_dtype, has_complex_tables = problem.real_dtype, specs.core.interaction.is_complex[0]
    near = BoxSpec(real_dtype, problem.interaction, strengths, problem.near_exclusion)
    products = ProductsSpec(
        real_dtype, specs.is_complex, has_complex_tables, GPU_JOB_ROWS, ONE_PANEL
    )
    return [
        Launch(near, ("n_targets",)),
        *_launches(*(specs.spread(*group) for group in specs.groups)),
        *_launches(specs.core, ZerosSpec(real_dtype), products, specs.core),
        *_launches(*(specs.collect(g, subtracts=False) for g in range(len(strengths)))),
    ]
