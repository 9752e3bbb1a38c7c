"""The plain kernel of a sum over lists of boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kernelgen.particles.pairs import Interaction, PairWriter, load_excluded, unless_excluded
from kernelgen.particles.totals import Strengths, Totals
from kernelgen.pipeline.recipe import Recipe
from kernelgen.pipeline.writer import KernelWriter
from kernelgen.symbolic.tape import INDEX, Expression
from kernelgen.symbolic.value import Value
from kernelgen.transforms import roles


@dataclass(frozen=True)
class BoxRecipe(Recipe):
    """A box is a range of targets and a range of neighbours. A neighbour is a range of sources."""

    interaction: Interaction
    strengths: tuple[Strengths, ...]
    exclusion: str
    #: Which axes are periodic, if the boxes are cells for a cutoff. The ranges then count in
    #: `target_order` and `source_order`.
    periodic: tuple[bool, ...] | None = None

    def build(self) -> Any:
        writer = KernelWriter("near_field", self.real)
        n_targets, n_sources, n_boxes, n_neighbours = map(
            writer.size, ("n_targets", "n_sources", "n_boxes", "n_neighbours")
        )
        pairs = PairWriter(writer, self.interaction, n_targets, n_sources)
        totals = Totals(pairs, self.strengths, n_targets, n_sources)
        boxes = writer.input("boxes", (n_boxes, 4), dtype=INDEX)
        neighbours = writer.input("neighbours", (n_neighbours, 2), dtype=INDEX)

        def span(name: str, table: Any, row: Expression, column: int, *role: Any) -> Any:
            # Read inside the innermost loop so far, since loopy needs its domains in one chain.
            start, end = (
                writer.variable(f"{name}_{bound}", table[row, column + k], INDEX)
                for k, bound in enumerate(("start", "end"))
            )
            return writer.loop(name, end, *role, lower=start)

        def point(side: str, count: Expression, place: Expression) -> Expression:
            if self.periodic is None:
                return place
            return writer.load(
                f"{side}_index", writer.input(f"{side}_order", (count,), dtype=INDEX)[place], INDEX
            )

        with (
            writer.loop("box", n_boxes, roles.Parallel()) as box,
            span("target", boxes, box, 0, roles.Parallel()) as place,
        ):
            target = point("target", n_targets, place)
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, n_targets, target)
            totals.start()
            with (
                span("neighbour", boxes, box, 2) as neighbour,
                span("source", neighbours, neighbour, 0, roles.Reduction()) as place,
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
        return writer.program()

    def _terms(self, pairs: PairWriter, totals: Totals) -> list[tuple[Value, Value]]:
        if self.periodic is None:
            pairs.measure()
            return pairs.terms(totals.rows)
        gaps = list(map(Value.__sub__, pairs.vector("x"), pairs.vector("y")))
        for axis in (k for k, is_periodic in enumerate(self.periodic) if is_periodic):
            period = pairs.writer.number(f"period{axis}", False)
            gaps[axis] -= period * (gaps[axis] * (1 / period) + 0.5).call("floor")
        squared, cutoff = pairs.measure(gaps), pairs.writer.number("cutoff", False)
        return [
            (scale, squared.select(">", cutoff * cutoff, 0, term))
            for scale, term in pairs.terms(totals.rows)
        ]
