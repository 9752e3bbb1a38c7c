"""The plain kernel of a reduction over the pairs within a cutoff, and its plan."""

from __future__ import annotations

from dataclasses import dataclass, field

import loopy as lp

from kernelgen.ir.plan import Host, Launch, Plan
from kernelgen.ir.spec import key_of
from kernelgen.particles.builders import describe
from kernelgen.particles.builders.boxes import as_one_box
from kernelgen.particles.builders.pairs import PairWriter
from kernelgen.particles.builders.passes import in_passes
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.near.neighbourhood import Neighbourhood, NeighbourWriter
from kernelgen.particles.near.search import BY_BOXES, Search
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.transforms import roles

_MEANINGS = {
    "boxes": "each box's start and end among the sorted targets and the neighbours, and its cloud",
    "neighbours": "each neighbour's start and end among the sorted sources, and its image's shifts",
    "cells": "each cell's lattice vectors, their reciprocals, and those of the vectors as given",
    "faces": "v / |v|^2 for the lattice vector v of each face of the Wigner-Seitz cell",
    "cell_step": "1 if each cloud has its own cell, else 0",
    "partners": "the sources that each target leaves out, and then -1",
    "sorted_targets": "the targets, wrapped into the cell, in target_order",
    "sorted_sources": "the sources, wrapped into the cell, in source_order",
}


@dataclass(frozen=True)
class NearSumSpec(SumSpec):
    near: Neighbourhood = field(kw_only=True)
    #: Whether a pair's index is its number among all that its target meets, and not its source.
    numbers_pairs: bool = False

    def tuning_key(self) -> str:
        near = self.near
        fields = self.real_dtype, self.interaction, self.strengths, self.exclusion, near.periodic
        newer = self.reduction, self.count, self.clouds, near.cutoffs, near.partners
        is_new = self.reduction != "sum" or self.clouds.is_batch or near.cutoffs or near.partners
        return key_of("BoxRecipe", *fields, *newer * bool(is_new))

    def describe(self) -> list[str]:
        own = "".join(f", or {side}_cutoff" for side in self.near.cutoffs)
        lines = [describe.IN_BOXES, f"Only pairs with r <= cutoff{own} count."]
        if any(self.near.periodic):
            lines.append("Each periodic image of a source is a pair of its own, with its own d.")
        return super().describe() + lines

    def meanings(self) -> dict[str, str]:
        return super().meanings() | _MEANINGS

    def typical_bounds(self, host: Host) -> dict[str, int]:
        boxes = host.fetch("boxes")
        return as_one_box(boxes[:, 1] - boxes[:, 0], host.fetch("source_counts"))

    def build(self) -> lp.TranslationUnit:
        writer = NeighbourWriter("near_field", self.real_dtype, self.near, self.clouds)
        n_targets, n_sources = writer.counts.values()
        pairs = PairWriter(writer, self.interaction, n_targets, n_sources)
        totals = self.kind(pairs, self.strengths, n_targets, n_sources, self.count)
        with writer.targets_of_boxes() as target:
            pairs.load_target(target)
            totals.start()
            met = writer.variable("met", 0, INDEX) if self.numbers_pairs else None
            with writer.each_neighbour() as neighbour:
                if met is not None:
                    start, end = (writer.neighbours[neighbour, k] for k in (0, 1))
                    first = writer.variable("first", met - start, INDEX)
                    writer.assign(met, first + end)
                with writer.each_source(roles.Reduction()) as place:
                    source, gaps = writer.load_source(place)
                    pairs.load_source(source)
                    totals.load_strengths(source)
                    beyond = writer.beyond(gaps, pairs.measure(gaps))
                    totals.add_pair(source if met is None else first + place, beyond)
            totals.store(target)
        # A pair beyond the cutoff is infinite to a fold, so hardly a block would be free of those.
        return writer.program(*[roles.Careful()] * (not self.kind.is_linear))


def sum_plan(spec: NearSumSpec, search: Search) -> Plan:
    def one_pass(spec: NearSumSpec) -> Plan:
        return Plan([Launch(spec, ("n_sorted_targets",), arrays=search.aliases)], axes=[BY_BOXES])

    return in_passes(spec, one_pass, [])
