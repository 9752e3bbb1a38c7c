"""The kernel that finds a target's *foot* on a panel, which is the panel's nearest point to it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.boundaries.elements import Element
from kernelgen.particles.boundaries.quadrature.kernels.shapes import (
    ShapeWriter,
    Vector,
    combined,
    cross,
    current,
    dot,
    mapped,
    shape_writer,
)
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: Of the Gauss-Newton method. A flat panel needs one, and another to remove its rounding.
_STEPS_IF_FLAT, _STEPS_IF_CURVED = 3, 10


class Feet(NamedTuple):
    """The columns of the array "feet"."""

    #: Reference coordinates.
    places: np.ndarray
    #: From the foot to the target.
    gaps: np.ndarray
    tangents: np.ndarray

    @staticmethod
    def width(rank: int) -> int:
        return rank + (rank + 1) ** 2

    @staticmethod
    def of(rows: np.ndarray, rank: int) -> Feet:
        vectors = rows[..., rank:].reshape(*rows.shape[:-1], rank + 1, rank + 1)
        return Feet(rows[..., :rank], vectors[..., 0, :], vectors[..., 1:, :])


def load_pair(writer: KernelWriter, n_pairs: Expression, pair: Expression) -> list[p.Variable]:
    """Its target and its panel."""
    return [
        writer.load(name, writer.input(f"pair_{name}s", (n_pairs,), dtype=INDEX)[pair], INDEX)
        for name in ("target", "panel")
    ]


def clamped(value: Value, least: float | Value, most: float | Value) -> Value:
    """A NaN becomes `most`."""
    return value.select("<", least, least, value.select("<", most, value, most))


@dataclass(frozen=True)
class FeetSpec(KernelSpec):
    """For each pair: the foot of its target + shift * steps[target], with the gap and the tangents
    there, and the gap's length."""

    is_irregular = has_long_iterations = True

    element: Element
    terms: int

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("feet", self.real_dtype)
        n_pairs, n_targets = map(writer.size, ("n_pairs", "n_targets"))
        shape = shape_writer(writer, self.element, self.terms)
        dim, shift = shape.dim, writer.number("shift", False)
        targets, steps = (writer.input(name, (n_targets, dim)) for name in ("targets", "steps"))
        corners = writer.input("corners", (shape.n_panels, len(self.element.corners), dim))
        feet = writer.output("feet", (n_pairs, Feet.width(shape.rank)))
        with writer.loop("pair", n_pairs, roles.Parallel()) as pair:
            target, panel = load_pair(writer, n_pairs, pair)
            x, step = (
                [writer.fetch("x", a, target, k) for k in range(dim)] for a in (targets, steps)
            )
            guess = [writer.variable("guess", float(u)) for u in self.element.center]
            least = writer.variable("least", math.inf)
            with writer.loop("attempt", _STEPS_IF_CURVED if self.terms > 2 else _STEPS_IF_FLAT):
                place = [current(writer, u) for u in guess]
                # From a corner, which the panels that meet there agree on to the last bit.
                nearest = _nearest_corner(shape, place)
                origin = shape.corner(nearest)
                anchor = [writer.fetch("anchor", corners, panel, nearest, k) for k in range(dim)]
                shape.set_origin(panel, origin)
                shape.start_line(offset := combined((1, place), (-1, origin)))
                displacement, tangents = shape.move(offset)
                gap = combined((1, x), (-1, anchor), (-1, displacement), (shift, step))
                squared = dot(gap, gap)
                is_better = squared.select(">", current(writer, least), 0, 1)
                when = writer.variable("is_better", is_better.re, INDEX)
                writer.assign(least, squared.re, when=when)
                for k, value in enumerate([*place, *gap, *(t for each in tangents for t in each)]):
                    writer.assign(feet[pair, k], value.re, when=when)
                for u, value in zip(guess, _projected(shape, place, gap, tangents), strict=True):
                    writer.assign(u, value.re)
            distances = writer.output("distances", (n_pairs,))
            writer.store(current(writer, least).call("sqrt"), distances, pair)
        return writer.program()


def _nearest_corner(shape: ShapeWriter, place: Vector) -> Expression:
    writer = shape.writer
    nearest, least = Value(writer, 0.0), Value(writer, 100.0)
    for k, corner in enumerate(shape.element.corners):
        offset = [u - c for u, c in zip(place, corner, strict=True)]
        squared = dot(offset, offset)
        nearest, least = (
            squared.select("<", least, *each) for each in ((k, nearest), (squared, least))
        )
    return writer.load("nearest", nearest.re, INDEX)


def _projected(
    shape: ShapeWriter, place: Vector, gap: Vector, tangents: list[list[Value]]
) -> list[Value]:
    """The foot, if the panel were flat with these tangents."""
    writer = shape.writer
    if shape.rank == 1:
        return [clamped(place[0] + dot(gap, tangents[0]) / dot(*tangents * 2), -1, 1)]
    normal = cross(*tangents)
    parts = cross(gap, tangents[1]), cross(tangents[0], gap)
    free = [
        u + dot(part, normal) / dot(normal, normal) for u, part in zip(place, parts, strict=True)
    ]
    best = [writer.variable("best", u.re) for u in free]
    least = writer.variable("least", math.inf)
    with writer.loop("face", len(shape.element.corners)) as face:
        start = shape.corner(face)
        edge = combined((1, shape.corner(face + 1)), (-1, start))
        along = mapped(tangents, edge)
        reach = combined((1, gap), (1, mapped(tangents, combined((1, place), (-1, start)))))
        share = clamped(dot(reach, along) / dot(along, along), 0, 1)
        rest = combined((1, reach), (-share, along))
        # The nearest point of a convex polygon is on a face that the free one lies beyond.
        beyond = dot(cross(edge), combined((1, free), (-1, start)))
        squared, so_far = beyond.select(">", 0, dot(rest, rest), math.inf), current(writer, least)
        found = squared, *combined((1, start), (share, edge))
        for kept, value in zip((least, *best), found, strict=True):
            writer.assign(kept, squared.select("<", so_far, value, current(writer, kept)).re)
    return [current(writer, u) for u in best]
