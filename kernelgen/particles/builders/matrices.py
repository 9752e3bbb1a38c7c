"""The plain kernels of a dense matrix and of chosen entries of it.

An a x b kernel gives each pair of points a block of a rows and b columns.
"""

from __future__ import annotations

from dataclasses import dataclass

import loopy as lp
import pymbolic.primitives as p
import sympy as sp

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders.expansion import intrusion, pair_writer
from kernelgen.particles.builders.pairs import (
    Interaction,
    PairWriter,
    load_excluded,
    unless_excluded,
)
from kernelgen.particles.kernels.kernel import Entries
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


def _blocks(
    pairs: PairWriter,
    kernels: tuple[Entries, ...],
    excluded: Expression | None,
    source: Expression,
) -> list[list[list[Value]]]:
    pairs.load_source(source)
    pairs.measure()
    terms = pairs.terms([[(e, sp.S.One)] for kernel in kernels for row in kernel for e in row])
    values = iter([unless_excluded(scale * term, excluded, source) for scale, term in terms])
    return [[[next(values) for _ in row] for row in kernel] for kernel in kernels]


@dataclass(frozen=True)
class MatrixSpec(KernelSpec):
    interaction: Interaction
    exclusion: str

    def build(self) -> lp.TranslationUnit:
        writer, kernels = KernelWriter("matrix", self.real_dtype), self.interaction.kernels
        n_targets, n_sources = writer.size("n_targets"), writer.size("n_sources")
        pairs = pair_writer(writer, self.interaction, n_targets, n_sources)
        results = [
            writer.output(
                f"result{g}", (n_targets, len(kernel), n_sources, len(kernel[0])), is_complex
            )
            for g, (kernel, is_complex) in enumerate(
                zip(kernels, self.interaction.is_complex, strict=True)
            )
        ]
        with writer.loop("target", n_targets, roles.Parallel()) as target:
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            with writer.loop("source", n_sources, roles.Parallel()) as source:
                for result, block in zip(
                    results, _blocks(pairs, kernels, excluded, source), strict=True
                ):
                    for a, row in enumerate(block):
                        for b, value in enumerate(row):
                            writer.store(value, result, target, a, source, b)
        return writer.program()


@dataclass(frozen=True)
class EntriesSpec(KernelSpec):
    """The indices count in the first kernel's blocks. The others have the same shape."""

    interaction: Interaction
    exclusion: str
    counts_intruders: bool

    def build(self) -> lp.TranslationUnit:
        writer, kernels = KernelWriter("entries", self.real_dtype), self.interaction.kernels
        n_targets, n_sources, n = map(writer.size, ("n_targets", "n_sources", "n_entries"))
        pairs = pair_writer(writer, self.interaction, n_targets, n_sources)
        rows, columns = (writer.input(name, (n,), dtype=INDEX) for name in ("rows", "columns"))
        results = [
            writer.output(f"result{g}", (n,), is_complex)
            for g, is_complex in enumerate(self.interaction.is_complex)
        ]

        def locate(name: str, index: Expression, width: int) -> tuple[Expression, Value]:
            point = writer.load(name, p.FloorDiv(index, width) if width > 1 else index, INDEX)
            return point, Value(writer, writer.load(f"{name}_part", index - width * point))

        def pick(values: list[Value], place: Value) -> Value:
            chosen = values[0]
            for k, value in enumerate(values[1:], 1):
                chosen = place.select("==", k, value, chosen)
            return chosen

        with writer.loop("entry", n, roles.Parallel()) as entry:
            target, a = locate("target", rows[entry], len(kernels[0]))
            source, b = locate("source", columns[entry], len(kernels[0][0]))
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            for result, block in zip(
                results, _blocks(pairs, kernels, excluded, source), strict=True
            ):
                writer.store(pick([pick(row, b) for row in block], a), result, entry)
            if self.counts_intruders:
                writer.store(intrusion(pairs), writer.output("intruders", (n,)), entry)
        return writer.program()
