"""The plans of a fast sum. What they run is known only once the tree is."""

from __future__ import annotations

from functools import partial

from kernelgen.ir.plan import Blocks, Host, HostStep, Plan, Step
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.fmm import accuracy, outlines
from kernelgen.particles.fmm.evaluation import evaluation
from kernelgen.particles.fmm.problem import Problem


def binding_setup(problem: Problem) -> HostStep:
    purpose = "grows the tree, and measures the error with random strengths"
    return HostStep(purpose, partial(accuracy.set_up_for_any_strengths, problem))


def bound_plan(problem: Problem, strengths: tuple[Strengths, ...]) -> Plan:
    steps = partial(_steps, problem, strengths)
    outline = outlines.of_sum(problem, strengths)
    return Plan([HostStep("launches the kernels level by level", steps, outline, is_settled=True)])


def whole_plan(problem: Problem, strengths: tuple[Strengths, ...]) -> Plan:
    setup = HostStep("grows the tree", partial(accuracy.set_up, problem), outlines.of_tree(problem))
    check = HostStep("compares with some direct sums", partial(accuracy.check, problem, strengths))
    blocks = Blocks("n_targets", tuple(problem.arrays("target")))
    return Plan([*bound_plan(problem, strengths).steps, check], setup=[setup], blocks=blocks)


def _steps(problem: Problem, strengths: tuple[Strengths, ...], host: Host) -> list[Step]:
    return [evaluation(problem, host.scalars[accuracy.SETUP].layout, strengths)]
