"""The kernels that make the sparse corrections from the near integrals, and that apply them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import loopy as lp
import numpy as np

from kernelgen.ir.dtypes import DOUBLE, number_type
from kernelgen.ir.plan import Host, Size
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import unravel
from kernelgen.particles.boundaries.quadrature.kernels.feet import load_pair
from kernelgen.particles.boundaries.quadrature.kernels.integrals import block_widths, real_parts
from kernelgen.particles.boundaries.quadrature.kernels.shapes import combined, current, dot
from kernelgen.particles.builders import describe
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import PairWriter, load_excluded, unless_excluded
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: A source is too close within this share of the sources' spacing.
_TOO_CLOSE = 0.2


@dataclass(frozen=True)
class TooCloseSpec(KernelSpec):
    """Each target's nearest source if that is too close, and else -1.

    The smooth sum leaves it out. Its term would be huge, and the correction would cancel it.
    """

    is_irregular = True

    dim: int

    def build(self) -> lp.TranslationUnit:
        writer, dim = KernelWriter("too_close", self.real_dtype), self.dim
        m, n, n_pairs, n_panels = map(
            writer.size, ("n_targets", "n_sources", "n_pairs", "n_panels")
        )
        targets, sources = writer.input("targets", (m, dim)), writer.input("sources", (n, dim))
        weights, panels = (
            writer.input("weights", (n,)),
            writer.input("pair_panels", (n_pairs,), dtype=INDEX),
        )
        rows, ranges = (
            writer.input(name, (count, 2), dtype=INDEX)
            for name, count in (("pair_ranges", m), ("source_ranges", n_panels))
        )
        left_out = writer.output("target_to_source", (m,), dtype=INDEX)
        with writer.loop("target", m, roles.Parallel()) as target:
            x = [writer.fetch("x", targets, target, k) for k in range(dim)]
            least, nearest = writer.variable("least", np.inf), writer.variable("nearest", -1, INDEX)
            with (
                writer.span("pair", rows, target, 0) as pair,
                writer.span("source", ranges, writer.load("panel", panels[pair], INDEX), 0) as j,
            ):
                gap = combined((1, x), (-1, [writer.fetch("y", sources, j, k) for k in range(dim)]))
                squared = dot(gap, gap)
                limit = _TOO_CLOSE**2 * writer.fetch("weight", weights, j) ** (4 - dim)
                is_close = squared.select(
                    "<", limit, squared.select("<", current(writer, least), 1, 0), 0
                )
                when = writer.variable("is_close", is_close.re, INDEX)
                writer.assign(least, squared.re, when=when)
                writer.assign(nearest, j, when=when)
            writer.assign(left_out[target], nearest)
        return writer.program()


def correction_arrays(interaction: Interaction, size: int) -> dict[str, tuple[Size, np.dtype]]:
    """For panels of so many nodes."""
    return {
        f"corrections{g}": (
            ("n_pairs", len(rows), size, len(rows[0])),
            number_type(DOUBLE, interaction.is_complex[g]),
        )
        for g, rows in enumerate(interaction.kernels)
    }


@dataclass(frozen=True)
class CorrectionsSpec(KernelSpec):
    """corrections[pair, row, node, column] is `share` of the pair's integral, less the smooth
    rule's value for it."""

    is_irregular = has_long_iterations = True

    interaction: Interaction
    size: int

    def meanings(self) -> dict[str, str]:
        return describe.meanings(self.interaction)

    def build(self) -> lp.TranslationUnit:
        writer, interaction, size = (
            KernelWriter("corrections", self.real_dtype),
            self.interaction,
            self.size,
        )
        m, n, n_pairs, n_panels, n_rows = map(
            writer.size, ("n_targets", "n_sources", "n_pairs", "n_panels", "n_rows")
        )
        pairs, count = PairWriter(writer, interaction, m, n), sum(block_widths(interaction))
        integrals, share = writer.input("integrals", (n_pairs, count, size)), writer.scalar("share")
        weights, rows = (
            writer.input("weights", (n,)),
            writer.input("source_rows", (n,), dtype=INDEX),
        )
        interpolation = writer.input("interpolation", (n_rows, size))
        ranges = writer.input("source_ranges", (n_panels, 2), dtype=INDEX)
        with writer.loop("pair", n_pairs, roles.Parallel()) as pair:
            target, panel = load_pair(writer, n_pairs, pair)
            pairs.load_target(target)
            excluded = load_excluded(writer, "listed", m, target)
            totals = writer.array("totals", count * size)
            with writer.loop("each", count) as k, writer.loop("node", size) as j:
                writer.assign(totals[k * size + j], share * integrals[pair, k, j])
            with writer.span("source", ranges, panel, 0) as source:
                pairs.load_source(source)
                pairs.measure()
                weight = writer.fetch("weight", weights, source)
                terms = [weight * unless_excluded(t, excluded, source) for t in real_parts(pairs)]
                row = writer.load("row", rows[source], INDEX)
                with writer.loop("node", size) as j:
                    for k, term in enumerate(terms):
                        total = totals[k * size + j]
                        writer.assign(total, total - term.re * interpolation[row, j])
            with writer.loop("node", size) as j:
                places = iter(range(count))
                for g, kernel in enumerate(interaction.kernels):
                    shape = len(kernel), len(kernel[0]), 1 + interaction.is_complex[g]
                    block = writer.output(f"corrections{g}", (n_pairs, shape[0], size, *shape[1:]))
                    for a, b, part in product(*map(range, shape)):
                        writer.assign(block[pair, a, j, b, part], totals[next(places) * size + j])
        return writer.program()


@dataclass(frozen=True)
class CorrectSpec(KernelSpec):
    """result[target, row, side] is smooth[target, row, side], plus the sum over the target's pairs
    and over k of corrections[pair, row, k] * density[the pair's panel, k, side]."""

    is_irregular = True

    has_complex_kernel: bool
    has_complex_density: bool

    def typical_bounds(self, host: Host) -> dict[str, int]:
        mean = host.scalars["n_pairs"] / max(host.scalars["n_targets"], 1)
        return {"pair_start": 0, "pair_end": round(mean)}

    def meanings(self) -> dict[str, str]:
        return {"n_entries": "n_targets * height * n_sides"}

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("correct", self.real_dtype)
        names = "n_entries", "n_targets", "n_pairs", "n_panels", "height", "width", "n_sides"
        count, m, n_pairs, n_panels, height, width, sides = map(writer.size, names)
        is_complex = self.has_complex_kernel or self.has_complex_density
        blocks = writer.input("corrections", (n_pairs, height, width), self.has_complex_kernel)
        density = writer.input("density", (n_panels, width, sides), self.has_complex_density)
        ranges = writer.input("pair_ranges", (m, 2), dtype=INDEX)
        panels = writer.input("pair_panels", (n_pairs,), dtype=INDEX)
        smooth = writer.input("smooth", (count,), is_complex)
        result = writer.output("result", (count,), is_complex)
        with writer.loop("entry", count, roles.Parallel()) as entry:
            at = unravel(writer, entry, "irs", {"r": height, "s": sides})
            start = writer.fetch("start", smooth, entry)
            totals = [writer.variable("total", part) for part in start.parts(is_complex)]
            with writer.span("pair", ranges, at["i"], 0) as pair:
                panel = writer.load("panel", panels[pair], INDEX)
                # A sum for each pair, so that several run side by side.
                parts = [writer.variable("part", 0.0) for _ in totals]
                with writer.loop("column", width) as k:
                    factor = writer.fetch("correction", blocks, pair, at["r"], k)
                    (factor * writer.fetch("value", density, panel, k, at["s"])).add_to(parts)
                Value(writer, *map(writer.read, parts)).add_to(totals)
            writer.store(Value(writer, *map(writer.read, totals)), result, entry)
        return writer.program()
