"""The plain kernel of a reduction over all pairs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import loopy as lp
import sympy as sp

from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.particles.builders import describe
from kernelgen.particles.builders.clouds import ONE_CLOUD, Clouds, CloudWriter
from kernelgen.particles.builders.expansion import intrusion, may_diverge
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import load_excluded
from kernelgen.particles.builders.reductions import REDUCTIONS, ranking
from kernelgen.particles.builders.reductions.totals import Reduction, Strengths
from kernelgen.particles.builders.writers import pair_writer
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
    clouds: Clouds = ONE_CLOUD
    #: How many of the least or the greatest terms to keep, where `reduction` names a ranking.
    count: int = 1

    @property
    def kind(self) -> type[Reduction]:
        return REDUCTIONS[self.reduction]

    @property
    def outputs(self) -> list[str]:
        return [f"{stem}{g}" for g in range(len(self.strengths)) for stem in self.kind.stems]

    def with_aliases(self, aliases: Mapping[str, str]) -> SumSpec:
        """For a launch that has its own names for some arrays."""
        return replace(self, clouds=self.clouds.with_aliases(aliases))

    def describe(self) -> list[str]:
        formula = self.kind.formula.replace("{count}", str(self.count))
        lines = describe.over_pairs(self.interaction, self.strengths, self.exclusion, formula)
        return lines + describe.of_clouds(self.clouds)

    def meanings(self) -> dict[str, str]:
        return describe.meanings(self.interaction)

    def tuning_key(self) -> str:
        interaction, strengths = self.interaction, self.strengths
        if may_diverge(interaction):
            interaction = replace(interaction, kernels=(*interaction.kernels, _INTRUDERS_IN_KEYS))
            strengths = (*strengths, Strengths(None, 1, False))
        fields = self.real_dtype, interaction, strengths, self.exclusion, self.reduction
        is_ranking = issubclass(self.kind, ranking.Ranking)
        newer = *[self.clouds] * self.clouds.is_batch, *[self.count] * is_ranking
        return key_of("SumRecipe", *fields, *newer)

    def build(self) -> lp.TranslationUnit:
        name = "p2p" if self.interaction.order is None else "qbx"
        writer = CloudWriter(name, self.real_dtype, self.clouds)
        n_targets, n_sources = writer.counts.values()
        pairs = pair_writer(writer, self.interaction)
        totals = self.kind(pairs, self.strengths, n_targets, n_sources, self.count)
        with writer.parallel("target") as (target,):
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            totals.start()
            intruders = writer.variable("inside", 0.0) if self.counts_intruders else None
            with writer.sources(roles.Reduction()) as source:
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
