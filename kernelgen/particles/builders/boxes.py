"""The plain kernel of a sum over lists of boxes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import loopy as lp
import numpy as np

from kernelgen.ir.plan import Host
from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders import describe
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import PairWriter, load_excluded
from kernelgen.particles.builders.reductions.totals import Strengths, Sum
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.transforms import roles


@dataclass(frozen=True)
class BoxSpec(KernelSpec):
    """A box is a range of targets and a range of neighbours. A neighbour is a range of sources."""

    interaction: Interaction
    strengths: tuple[Strengths, ...]
    exclusion: str
    #: Whether a term may err as it would in float32.
    is_rough: bool = False

    def tuning_key(self) -> str:
        fields = self.real_dtype, self.interaction, self.strengths, self.exclusion
        return key_of("BoxRecipe", *fields, None)

    def with_aliases(self, aliases: Mapping[str, str]) -> BoxSpec:
        """Its arrays have no batch axes, which another name would have to keep."""
        return self

    def describe(self) -> list[str]:
        return describe.over_boxes(self.interaction, self.strengths, self.exclusion)

    def meanings(self) -> dict[str, str]:
        return describe.meanings(self.interaction)

    def typical_bounds(self, host: Host) -> dict[str, int]:
        return as_one_box(host.fetch("target_counts"), host.fetch("source_counts"))

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("near_field", self.real_dtype)
        n_targets, n_sources, n_boxes, n_neighbours = map(
            writer.size, ("n_targets", "n_sources", "n_boxes", "n_neighbours")
        )
        pairs = PairWriter(writer, self.interaction, n_targets, n_sources)
        totals = Sum(pairs, self.strengths, n_targets, n_sources)
        boxes = writer.input("boxes", (n_boxes, 4), dtype=INDEX)
        neighbours = writer.input("neighbours", (n_neighbours, 2), dtype=INDEX)
        with (
            writer.loop("box", n_boxes, roles.Parallel()) as box,
            writer.span("target", boxes, box, 0, roles.Parallel()) as target,
        ):
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            totals.start()
            with (
                writer.span("neighbour", boxes, box, 2) as neighbour,
                writer.span("source", neighbours, neighbour, 0, roles.Reduction()) as source,
            ):
                pairs.load_source(source)
                totals.load_strengths(source)
                pairs.measure()
                totals.add_pair(source, excluded)
            totals.store(target)
        return writer.program(*[roles.Rough()] * self.is_rough)


def as_one_box(target_counts: np.ndarray, source_counts: np.ndarray) -> dict[str, int]:
    """The bounds of the loops if there were one box, and each target met the mean number."""
    n_targets, pairs = int(target_counts.sum()), target_counts.astype(float) @ source_counts
    ends = {"target": n_targets, "neighbour": 1, "source": round(pairs / max(n_targets, 1))}
    bounds = {f"{n}_start": 0 for n in ends} | {f"{n}_end": end for n, end in ends.items()}
    return bounds | {"n_boxes": 1}
