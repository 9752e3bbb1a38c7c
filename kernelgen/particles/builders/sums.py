"""The plain kernel of a reduction over all pairs."""

from __future__ import annotations

from dataclasses import dataclass

import loopy as lp

from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders.expansion import pair_writer
from kernelgen.particles.builders.extremes import Extremes
from kernelgen.particles.builders.pairs import Interaction, load_excluded
from kernelgen.particles.builders.totals import Strengths, Totals, pair_weight
from kernelgen.transforms import roles


@dataclass(frozen=True)
class SumSpec(KernelSpec):
    interaction: Interaction
    strengths: tuple[Strengths, ...]
    #: "none", "same" for the source with the target's index, or "listed" for one from an array.
    exclusion: str = "none"
    reduction: str = "sum"

    @property
    def weight(self) -> int:
        return pair_weight(self.interaction, self.strengths)

    def tuning_key(self) -> str:
        return key_of(
            "SumRecipe",
            self.real_dtype,
            self.interaction,
            self.strengths,
            self.exclusion,
            self.reduction,
        )

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("p2p" if self.interaction.order is None else "qbx", self.real_dtype)
        n_targets, n_sources = writer.size("n_targets"), writer.size("n_sources")
        pairs = pair_writer(writer, self.interaction, n_targets, n_sources)
        arguments = pairs, self.strengths, n_targets, n_sources
        totals = (
            Totals(*arguments) if self.reduction == "sum" else Extremes(self.reduction, *arguments)
        )
        with writer.loop("target", n_targets, roles.Parallel()) as target:
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            totals.start()
            with writer.loop("source", n_sources, roles.Reduction()) as source:
                pairs.load_source(source)
                totals.load_strengths(source)
                pairs.measure()
                totals.add_pair(source, excluded)
            totals.store(target)
        return writer.program()
