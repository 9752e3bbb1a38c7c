"""The plain kernels of a dense matrix and of chosen entries of it.

An a x b kernel gives each pair of points a block of a rows and b columns.
"""

from __future__ import annotations

from dataclasses import dataclass

import loopy as lp
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec
from kernelgen.particles.builders.clouds import ONE_CLOUD, Clouds, CloudWriter
from kernelgen.particles.builders.expansion import intrusion
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import PairWriter, load_excluded, unless_excluded
from kernelgen.particles.builders.writers import pair_writer
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


def blocks(
    pairs: PairWriter, excluded: Expression | None, source: Expression
) -> list[list[list[Value]]]:
    """Each kernel's entries for the loaded target and this source."""
    pairs.load_source(source)
    pairs.measure()
    return [
        [[unless_excluded(entry, excluded, source) for entry in row] for row in block]
        for block in pairs.blocks()
    ]


def _within_cloud(writer: CloudWriter, target: Expression, source: Expression) -> Value:
    """1 if the two points of a ragged batch are of one cloud, else 0."""
    mine, its = (
        writer.load(f"{side}_cloud", writer.input(f"{side}_batch", (n,), dtype=INDEX)[at], INDEX)
        for (side, n), at in zip(writer.counts.items(), (target, source), strict=True)
    )
    return Value(writer, mine).select("==", Value(writer, its), 1, 0)


@dataclass(frozen=True)
class MatrixSpec(KernelSpec):
    interaction: Interaction
    exclusion: str
    clouds: Clouds = ONE_CLOUD
    #: Whether an entry is zero where `target_batch` and `source_batch` differ.
    is_ragged: bool = False

    def build(self) -> lp.TranslationUnit:
        writer = CloudWriter("matrix", self.real_dtype, self.clouds)
        (n_targets, n_sources), kernels = writer.counts.values(), self.interaction.kernels
        pairs = pair_writer(writer, self.interaction)
        results = [
            writer.output(
                f"result{g}", (n_targets, len(kernel), n_sources, len(kernel[0])), is_complex
            )
            for g, (kernel, is_complex) in enumerate(
                zip(kernels, self.interaction.is_complex, strict=True)
            )
        ]
        with writer.parallel("target", "source") as (target, source):
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            counts = _within_cloud(writer, target, source) if self.is_ragged else Value(writer, 1.0)
            for result, block in zip(results, blocks(pairs, excluded, source), strict=True):
                for a, row in enumerate(block):
                    for b, value in enumerate(row):
                        writer.store(counts.select("!=", 0, value, 0), result, target, a, source, b)
        return writer.program()


@dataclass(frozen=True)
class EntriesSpec(KernelSpec):
    """The indices count in the first kernel's blocks. The others have the same shape."""

    interaction: Interaction
    exclusion: str
    counts_intruders: bool

    def build(self) -> lp.TranslationUnit:
        writer = CloudWriter("entries", self.real_dtype, ONE_CLOUD)
        n_targets, n = writer.counts["target"], writer.size("n_entries")
        pairs, kernels = pair_writer(writer, self.interaction), self.interaction.kernels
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
            for result, block in zip(results, blocks(pairs, excluded, source), strict=True):
                writer.store(pick([pick(row, b) for row in block], a), result, entry)
            if self.counts_intruders:
                writer.store(intrusion(pairs), writer.output("intruders", (n,)), entry)
        return writer.program()
