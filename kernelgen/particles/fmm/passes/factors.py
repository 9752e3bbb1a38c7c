"""The kernels that apply a formula's per-point factors, before and after its core."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import loopy as lp
import sympy as sp

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import PairWriter
from kernelgen.particles.fmm.separation import separated
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


def _weighted(pairs: PairWriter, terms: list[tuple[sp.Expr, Value]]) -> Value:
    factors = lower(pairs.writer, [factor for factor, _ in terms], pairs.values)
    products = (factor * value for factor, (_, value) in zip(factors, terms, strict=True))
    return reduce(Value.__add__, products, Value(pairs.writer, 0.0))


@dataclass(frozen=True)
class SpreadSpec(KernelSpec):
    """The strengths of the core's columns, from one right-hand side and each source's factors."""

    is_irregular = True

    interaction: Interaction
    #: The components of a source's strength, and whether they are complex. None if all are 1.
    width: int
    has_complex_strengths: bool | None
    is_complex: bool

    def build(self) -> lp.TranslationUnit:
        writer, feeds = KernelWriter("spread", self.real_dtype), separated(self.interaction).feeds
        n_sources, n_sides, side = map(writer.size, ("n_sources", "n_sides", "side"))
        pairs = PairWriter(writer, self.interaction, writer.size("n_targets"), n_sources)
        columns = writer.output("core_strengths", (n_sources, len(feeds)), self.is_complex)
        with writer.loop("source", n_sources, roles.Parallel()) as source:
            pairs.load_source(source)
            given = [Value(writer, 1.0)] * self.width
            if self.has_complex_strengths is not None:
                shape = n_sources, self.width, n_sides
                array = writer.input("strengths", shape, self.has_complex_strengths)
                given = [writer.fetch("q", array, source, k, side) for k in range(self.width)]
            for k, column in enumerate(feeds):
                terms = [(f.factor, given[f.component]) for f in column if f.width == self.width]
                writer.store(_weighted(pairs, terms), columns, source, k)
        return writer.program()


@dataclass(frozen=True)
class CollectSpec(KernelSpec):
    """One right-hand side of one kernel's result, in the caller's order.

    It is the near field, plus the core's rows times each target's factors.
    """

    is_irregular = True

    interaction: Interaction
    kernel: int
    is_complex: bool
    has_complex_core: bool
    #: Whether the far field holds pairs that are to be left out, whose sum is `excluded`.
    subtracts: bool

    def build(self) -> lp.TranslationUnit:
        writer, separation = KernelWriter("collect", self.real_dtype), separated(self.interaction)
        n_targets, n_sides, side = map(writer.size, ("n_targets", "n_sides", "side"))
        pairs = PairWriter(writer, self.interaction, n_targets, writer.size("n_sources"))
        rows, height = separation.yields[self.kernel], separation.shape[0]
        order = writer.input("target_order", (n_targets,), dtype=INDEX)
        far = writer.input("core_fields", (n_targets, height), self.has_complex_core)
        shape = (n_targets, len(rows), n_sides), self.is_complex
        near, result = writer.input("near", *shape), writer.output("result", *shape)
        excluded = writer.input("excluded", *shape) if self.subtracts else None
        with writer.loop("target", n_targets, roles.Parallel()) as target:
            pairs.load_target(target)
            place = writer.load("place", order[target], INDEX)
            for a, row in enumerate(rows):
                total = _weighted(pairs, [(f, writer.fetch("far", far, target, k)) for k, f in row])
                if excluded is not None:
                    total -= writer.fetch("left_out", excluded, target, a, side)
                total += writer.fetch("nearby", near, target, a, side)
                writer.store(total if self.is_complex else total.real, result, place, a, side)
        return writer.program()
