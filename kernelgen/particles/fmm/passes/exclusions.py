"""The sources that targets leave out, where those are not simply the targets themselves.

The near field skips such a pair. One that is far apart is in an expansion, and is subtracted.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass

import loopy as lp
import pymbolic.primitives as p

from kernelgen.ir.dtypes import SINGLE
from kernelgen.ir.plan import Host, Scratch, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.fmm.passes.box_sums import BoxSum
from kernelgen.particles.geometry.ordering import Points
from kernelgen.particles.geometry.rows import helper
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.transforms import roles


@dataclass(frozen=True)
class InverseSpec(KernelSpec):
    """places[order[i]] is i."""

    is_irregular = True

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("inverse", self.real_dtype)
        n_sources = writer.size("n_sources")
        order = writer.input("order", (n_sources,), dtype=INDEX)
        places = writer.output("places", (n_sources,), dtype=INDEX)
        with writer.loop("place", n_sources, roles.Parallel()) as place:
            writer.assign(places[writer.load("source", order[place], INDEX)], place)
        return writer.program()


@dataclass(frozen=True)
class ExclusionsSpec(KernelSpec):
    """Each sorted target's sorted source to leave out, and a box for the pair if it is far."""

    is_irregular = True

    is_listed: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("exclusions", self.real_dtype)
        n_targets, n_sources, n_boxes, n_neighbours = map(
            writer.size, ("n_targets", "n_sources", "n_boxes", "n_neighbours")
        )

        def indices(name: str, *shape: Expression, is_output: bool = False) -> p.Variable:
            return (writer.output if is_output else writer.input)(name, shape, dtype=INDEX)

        order, places = indices("target_order", n_targets), indices("places", n_sources)
        boxes = indices("near_boxes", n_boxes, 4)
        neighbours = indices("near_neighbours", n_neighbours, 2)
        left_out = indices("sorted_target_to_source", n_targets, is_output=True)
        own_boxes = indices("excluded_boxes", n_targets, 4, is_output=True)
        own_neighbours = indices("excluded_neighbours", n_targets, 2, is_output=True)
        ones, counts = (
            indices(f"excluded_{side}_counts", n_targets, is_output=True)
            for side in ("target", "source")
        )
        with (
            writer.loop("box", n_boxes, roles.Parallel()) as box,
            writer.span("target", boxes, box, 0) as target,
        ):
            source = writer.load("given", order[target], INDEX)
            if self.is_listed:
                source = writer.load("given", indices("target_to_source", n_targets)[source], INDEX)
            exists = if_(source, "<", 0, 0, if_(source, "<", n_sources, 1, 0))
            is_far, place = (
                writer.variable("is_far", exists, INDEX),
                writer.variable("place", -1, INDEX),
            )
            writer.assign(place, places[source], when=is_far)
            with writer.span("neighbour", boxes, box, 2) as neighbour:
                is_beyond = if_(place, "<", neighbours[neighbour, 1], 0, is_far)
                writer.assign(is_far, if_(place, "<", neighbours[neighbour, 0], is_far, is_beyond))
            writer.assign(left_out[target], place)
            for k, value in enumerate((target, target + 1, target, target + is_far)):
                writer.assign(own_boxes[target, k], value)
            for k in (0, 1):
                writer.assign(own_neighbours[target, k], place + k)
            writer.assign(ones[target], 1)
            writer.assign(counts[target], is_far)
        return writer.program()


def exclusions(
    host: Host, points: Points, near: BoxSum, is_listed: bool
) -> Generator[Step, None, BoxSum | None]:
    """Define `sorted_target_to_source`, and return the sum of the far pairs if there are any."""
    m, n = points.n_targets, points.n_sources
    shapes = {
        "places": (n,),
        "sorted_target_to_source": (m,),
        "excluded_boxes": (m, 4),
        "excluded_neighbours": (m, 2),
        "excluded_target_counts": (m,),
        "excluded_source_counts": (m,),
    }
    yield Scratch({name: (shape, INDEX) for name, shape in shapes.items()})
    yield helper(InverseSpec(SINGLE), n, {"order": points.order("source")})
    yield helper(ExclusionsSpec(SINGLE, is_listed), near.scalars["n_boxes"], {}, **near.scalars)
    host.forget("places")
    if host.extremes("excluded_source_counts")[1]:
        return BoxSum("excluded", {"n_boxes": m, "n_neighbours": m}, m)
    host.forget(*(name for name in shapes if name.startswith("excluded")))
    return None
