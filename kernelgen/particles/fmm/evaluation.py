"""The steps of a fast sum, from the plan's strengths to its results."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import Plan, Scratch, Step
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.fmm.layout import Direct, Layout
from kernelgen.particles.fmm.passes.factors import CollectSpec, SpreadSpec
from kernelgen.particles.fmm.problem import Problem
from kernelgen.particles.fmm.separation import separated
from kernelgen.particles.geometry.ordering import SIDES
from kernelgen.particles.geometry.rows import gather, helper


def evaluation(problem: Problem, layout: Layout | Direct, strengths: tuple[Strengths, ...]) -> Plan:
    if isinstance(layout, Direct) or not all(given.count for given in strengths):
        return problem.direct(strengths)
    return Plan(list(_Evaluation(problem, layout, strengths).steps()))


class SumSpecs:
    """The kernels that a formula's far field needs for these strengths."""

    def __init__(self, problem: Problem, strengths: tuple[Strengths, ...]) -> None:
        self.problem, self.strengths, self.interaction = problem, strengths, problem.interaction
        self.separation = separated(self.interaction)
        self.is_complex = any(self.interaction.is_complex) or any(s.is_complex for s in strengths)
        #: The kernels that share their strengths, and so their far field, with the width of those.
        self.groups: dict[tuple[Strengths, int], list[int]] = {}
        for g, (given, rows) in enumerate(zip(strengths, self.interaction.kernels, strict=True)):
            self.groups.setdefault((given, len(rows[0])), []).append(g)
        one_side = (Strengths(0, 1, self.is_complex),)
        self.core = BoxSpec(problem.real_dtype, self.separation.core, one_side, "none")

    def spread(self, given: Strengths, width: int) -> SpreadSpec:
        kind = None if given.array is None else given.is_complex
        return SpreadSpec(self.problem.real_dtype, self.interaction, width, kind, self.is_complex)

    def collect(self, kernel: int, subtracts: bool) -> CollectSpec:
        is_complex = self.problem.result_type(kernel, self.strengths[kernel]).kind == "c"
        kinds = is_complex, self.is_complex, subtracts
        return CollectSpec(self.problem.real_dtype, self.interaction, kernel, *kinds)


class _Evaluation(SumSpecs):
    def __init__(self, problem: Problem, layout: Layout, strengths: tuple[Strengths, ...]) -> None:
        super().__init__(problem, strengths)
        self.layout, self.points = layout, layout.points
        self.sorted = {f"{side}s": self.points.sorted(side) for side in SIDES}
        self.sorted |= {name: f"sorted_{name}" for side in SIDES for name in problem.data(side)}

    def steps(self) -> Iterator[Step]:
        real_dtype, layout = self.problem.real_dtype, self.layout
        m, n, arrays = self.points.n_targets, self.points.n_sources, dict(self.sorted)
        for given, width in (group for group in self.groups if group[0].array is not None):
            name, dtype = f"strengths{given.array}", number_type(real_dtype, given.is_complex)
            arrays[name], order = f"sorted_{name}", self.points.order("source")
            yield from gather(name, (n, width, given.count), dtype, order, n, arrays[name])
        if self.problem.near_exclusion == "listed":
            arrays["target_to_source"] = "sorted_target_to_source"

        spec = BoxSpec(real_dtype, self.interaction, self.strengths, self.problem.near_exclusion)
        yield self._results("near")
        near = replace(spec, is_rough=layout.is_rough)
        yield layout.near.plan(near, arrays | self._results_as("near"), is_auxiliary=False)
        if layout.excluded:
            yield self._results("excluded")
            every = replace(spec, exclusion="none")
            yield layout.excluded.plan(every, arrays | self._results_as("excluded"))

        (height, width), dtype = self.separation.shape, number_type(real_dtype, self.is_complex)
        yield Scratch({"core_strengths": ((n, width), dtype), "core_fields": ((m, height), dtype)})
        yield layout.translations.scratch(self.is_complex)
        for (given, width), kernels in self.groups.items():
            for side in range(given.count):
                yield Plan(list(self._far_field(given, width, side, kernels)))

    def _results(self, stem: str) -> Scratch:
        m, kernels = self.points.n_targets, self.interaction.kernels
        return Scratch(
            {
                f"{stem}{g}": (
                    (m, len(kernels[g]), given.count),
                    self.problem.result_type(g, given),
                )
                for g, given in enumerate(self.strengths)
            }
        )

    def _results_as(self, stem: str) -> dict[str, str]:
        return {f"result{g}": f"{stem}{g}" for g in range(len(self.strengths))}

    def _far_field(
        self, given: Strengths, width: int, side: int, kernels: list[int]
    ) -> Iterator[Step]:
        """One right-hand side."""
        layout, points, core = self.layout, self.points, self.core
        sides = {"n_sides": given.count, "side": side}
        arrays = self.sorted | {"strengths": f"sorted_strengths{given.array}"}
        yield helper(self.spread(given, width), points.n_sources, arrays, **sides)

        names = "targets", "sources", "strengths0", "result0"
        outward = "outward_checks", points.relative("source"), "core_strengths", "check_fields"
        yield layout.outward.plan(core, dict(zip(names, outward, strict=True)))
        yield from layout.translations.steps(self.is_complex)
        inward = points.relative("target"), "inward_checks", "check_strengths", "core_fields"
        yield layout.inward.plan(core, dict(zip(names, inward, strict=True)))

        for g in kernels:
            arrays = self.sorted | {stem: f"{stem}{g}" for stem in ("near", "excluded", "result")}
            yield helper(self.collect(g, bool(layout.excluded)), points.n_targets, arrays, **sides)
