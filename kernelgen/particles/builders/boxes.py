"""The plain kernel of a sum over lists of boxes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import loopy as lp

from kernelgen.ir.plan import Host
from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders import describe
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import PairWriter, load_excluded, unless_excluded
from kernelgen.particles.builders.reductions.totals import Strengths, Sum
from kernelgen.symbolic.lowering.tape import INDEX, Expression, Real
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The relative width in r^2 of the shell about the cutoff in which two images may both count.
_NEAR_TIE = 1e-5

#: Each row's scale and term.
Terms = list[tuple[Value, Value]]


@dataclass(frozen=True)
class BoxSpec(KernelSpec):
    """A box is a range of targets and a range of neighbours. A neighbour is a range of sources."""

    interaction: Interaction
    strengths: tuple[Strengths, ...]
    exclusion: str
    #: Which axes are periodic, if the boxes are cells for a cutoff. The ranges then count in
    #: `target_order` and `source_order`.
    periodic: tuple[bool, ...] | None = None
    #: Whether a term may err as it would in float32.
    is_rough: bool = False

    def tuning_key(self) -> str:
        return key_of(
            "BoxRecipe",
            self.real_dtype,
            self.interaction,
            self.strengths,
            self.exclusion,
            self.periodic,
        )

    def with_aliases(self, aliases: Mapping[str, str]) -> BoxSpec:
        """Its arrays have no batch axes, which another name would have to keep."""
        return self

    def describe(self) -> list[str]:
        return describe.over_boxes(self.interaction, self.strengths, self.exclusion, self.periodic)

    def meanings(self) -> dict[str, str]:
        return describe.meanings(self.interaction)

    def typical_bounds(self, host: Host) -> dict[str, int]:
        """As if there were one box, and each target met the mean number of sources."""
        n_targets = host.scalars["n_targets"]
        pairs = host.fetch("target_counts").astype(float) @ host.fetch("source_counts")
        ends = {"target": n_targets, "neighbour": 1, "source": round(pairs / max(n_targets, 1))}
        bounds = {f"{n}_start": 0 for n in ends} | {f"{n}_end": end for n, end in ends.items()}
        return bounds | {"n_boxes": 1}

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("near_field", self.real_dtype)
        n_targets, n_sources, n_boxes, n_neighbours = map(
            writer.size, ("n_targets", "n_sources", "n_boxes", "n_neighbours")
        )
        pairs = PairWriter(writer, self.interaction, n_targets, n_sources)
        totals = Sum(pairs, self.strengths, n_targets, n_sources)
        boxes = writer.input("boxes", (n_boxes, 4), dtype=INDEX)
        neighbours = writer.input("neighbours", (n_neighbours, 2), dtype=INDEX)

        def point(side: str, count: Expression, place: Expression) -> Expression:
            if self.periodic is None:
                return place
            return writer.load(
                f"{side}_index", writer.input(f"{side}_order", (count,), dtype=INDEX)[place], INDEX
            )

        with (
            writer.loop("box", n_boxes, roles.Parallel()) as box,
            writer.span("target", boxes, box, 0, roles.Parallel()) as place,
        ):
            target = point("target", n_targets, place)
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            totals.start()
            with (
                writer.span("neighbour", boxes, box, 2) as neighbour,
                writer.span("source", neighbours, neighbour, 0, roles.Reduction()) as place,
            ):
                source = point("source", n_sources, place)
                pairs.load_source(source)
                totals.load_strengths(source)
                totals.add(
                    [
                        (scale, unless_excluded(term, excluded, source))
                        for scale, term in self._terms(pairs, totals)
                    ]
                )
            totals.store(target)
        return writer.program(*[roles.Rough()] * self.is_rough)

    def _terms(self, pairs: PairWriter, totals: Sum) -> Terms:
        if self.periodic is None:
            pairs.measure()
            return pairs.terms(totals.rows)
        gaps = list(map(Value.__sub__, pairs.vector("x"), pairs.vector("y")))
        periods = {
            axis: pairs.writer.number(f"period{axis}", False)
            for axis, is_periodic in enumerate(self.periodic)
            if is_periodic
        }
        return self._over_images(pairs, totals, gaps, periods, pairs.writer.number("cutoff", False))

    def _over_images(
        self,
        pairs: PairWriter,
        totals: Sum,
        gaps: list[Value],
        periods: dict[int, Value],
        cutoff: Value,
    ) -> Terms:
        """The terms of the source's nearest image, since no other is within the cutoff."""
        for axis, period in periods.items():
            gaps[axis] -= period * (gaps[axis] * (1 / period) + 0.5).call("floor")
        return _within(cutoff, pairs, totals, gaps)


@dataclass(frozen=True)
class HalfPeriodSpec(BoxSpec):
    """For a cutoff of half a period, where two images of a source can tie and both count.

    They tie along one axis at most, since half a period along two is beyond the cutoff.
    """

    def _over_images(
        self,
        pairs: PairWriter,
        totals: Sum,
        gaps: list[Value],
        periods: dict[int, Value],
        cutoff: Value,
    ) -> Terms:
        writer, others = pairs.writer, list(gaps)
        is_across = Value(writer, 0.0)
        for axis, period in periods.items():
            # Odd in the gap to the last bit, so that a pair's forces are equal and opposite.
            turns = (gaps[axis].call("abs") * (1 / period) + 0.5).call("floor")
            gap = gaps[axis] = gaps[axis] - gaps[axis].select("<", 0, -period, period) * turns
            size, far = gap.call("abs"), 0.4 * period
            others[axis] = size.select(">", far, gap - gap.select("<", 0, -period, period), gap)
            is_across = size.select(">", far, 1, is_across)
        # Only a pair at the cutoff can tie, so only a block that holds one needs the second image.
        excess = (pairs.measure(gaps) - cutoff * cutoff).call("abs")
        is_alone = excess.select("<=", _NEAR_TIE * cutoff * cutoff, 0, 1)

        def either(alone: Real, both: Real) -> Real:
            if both == 0:
                return both
            term = writer.variable("images", writer.select(is_alone.re, "!=", 0.0, alone, math.nan))
            pairs.repair(term, is_alone, both)
            return writer.read(term)

        nearest, second = (_within(cutoff, pairs, totals, each) for each in (gaps, others))
        terms = []
        for (scale, term), (_, other) in zip(nearest, second, strict=True):
            both = term + is_across.select("!=", 0, other, 0)
            terms.append((scale, Value(writer, *map(either, term.parts(True), both.parts(True)))))
        return terms


def _within(cutoff: Value, pairs: PairWriter, totals: Sum, gaps: list[Value]) -> Terms:
    squared = pairs.measure(gaps)
    return [
        (scale, squared.select(">", cutoff * cutoff, 0, term))
        for scale, term in pairs.terms(totals.rows)
    ]
