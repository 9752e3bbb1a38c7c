"""The plain kernel of a reduction over all pairs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import loopy as lp
import sympy as sp

from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders import describe
from kernelgen.particles.builders.expansion import intrusion, may_diverge, pair_writer
from kernelgen.particles.builders.extremes import REDUCTIONS
from kernelgen.particles.builders.pairs import Interaction, load_excluded
from kernelgen.particles.builders.totals import Strengths
from kernelgen.transforms import roles

# Version 1 of the tuning records has the count of intruders as one more kernel.
_RADIUS_SQUARED = sp.Symbol("radius_squared", nonnegative=True)
_INTRUDERS_IN_KEYS = (
    (sp.Piecewise((1, sp.Symbol("r") ** 2 < 0.9**2 * _RADIUS_SQUARED), (0, True)),),
)


@dataclass(frozen=True)
class SumSpec(KernelSpec):
    interaction: Interaction
    strengths: tuple[Strengths, ...]
    #: "none", "same" for the source with the target's index, or "listed" for one from an array.
    exclusion: str = "none"
    reduction: str = "sum"
    #: Whether an expansion also counts the sources inside each target's disc.
    counts_intruders: bool = False

    def describe(self) -> list[str]:
        formula = REDUCTIONS[self.reduction].formula
        return describe.over_pairs(self.interaction, self.strengths, self.exclusion, formula)

    def meanings(self) -> dict[str, str]:
        return describe.meanings(self.interaction)

    def tuning_key(self) -> str:
        interaction, strengths = self.interaction, self.strengths
        if may_diverge(interaction):
            interaction = replace(interaction, kernels=(*interaction.kernels, _INTRUDERS_IN_KEYS))
            strengths = (*strengths, Strengths(None, 1, False))
        fields = self.real_dtype, interaction, strengths, self.exclusion, self.reduction
        return key_of("SumRecipe", *fields)

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("p2p" if self.interaction.order is None else "qbx", self.real_dtype)
        n_targets, n_sources = writer.size("n_targets"), writer.size("n_sources")
        pairs = pair_writer(writer, self.interaction, n_targets, n_sources)
        totals = REDUCTIONS[self.reduction](pairs, self.strengths, n_targets, n_sources)
        with writer.loop("target", n_targets, roles.Parallel()) as target:
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            totals.start()
            intruders = writer.variable("inside", 0.0) if self.counts_intruders else None
            with writer.loop("source", n_sources, roles.Reduction()) as source:
                pairs.load_source(source)
                totals.load_strengths(source)
                pairs.measure()
                totals.add_pair(source, excluded)
                if intruders is not None:
                    writer.assign(intruders, intruders + intrusion(pairs).re, roles.Sum())
            totals.store(target)
            if intruders is not None:
                writer.assign(writer.output("intruders", (n_targets,))[target], intruders)
        return writer.program()
