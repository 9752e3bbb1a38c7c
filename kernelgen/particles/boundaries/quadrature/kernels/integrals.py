"""The kernel that integrates over a near panel, against each node's interpolating polynomial.

The panel is cut into cones, from the target's foot to each face. A cone's points are graded toward
its tip, and on a surface also toward the face's nearest point, so a thin cone is no harder.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.parameters import code_name
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.boundaries.elements import Element, Square
from kernelgen.particles.boundaries.quadrature.kernels.feet import Feet, clamped, load_pair
from kernelgen.particles.boundaries.quadrature.kernels.graded import MOST_POINTS, GradedRule
from kernelgen.particles.boundaries.quadrature.kernels.shapes import (
    Vector,
    combined,
    cross,
    current,
    dot,
    mapped,
    shape_writer,
    zeros,
)
from kernelgen.particles.builders import describe
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import PairWriter
from kernelgen.particles.kernels import symbols
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: Where more e-folds than these cancel, rounding decides the error.
_MOST_LOST = 25
#: A cone of less area in the reference element is empty: the foot is on its face.
_LEAST_AREA = 1e-15


def block_widths(interaction: Interaction) -> list[int]:
    """The real numbers in each kernel's value."""
    kinds = zip(interaction.kernels, interaction.is_complex, strict=True)
    return [len(rows) * len(rows[0]) * (1 + is_complex) for rows, is_complex in kinds]


def real_parts(pairs: PairWriter) -> list[Value]:
    """Those numbers of the measured pair, kernel by kernel and row by row."""
    kinds = zip(pairs.blocks(), pairs.interaction.is_complex, strict=True)
    return [
        Value(pairs.writer, part)
        for block, is_complex in kinds
        for row in block
        for entry in row
        for part in entry.parts(is_complex)
    ]


@dataclass(frozen=True)
class IntegralsSpec(KernelSpec):
    """integrals[pair, k, j] is the integral over the pair's panel of the kernels' real number k,
    times the polynomial that is 1 at node j."""

    is_irregular = has_long_iterations = True

    interaction: Interaction
    element: Element
    terms: int
    #: Whether the source normals are the panels' own, and not data.
    has_own_normals: bool

    def meanings(self) -> dict[str, str]:
        return describe.meanings(self.interaction)

    def build(self) -> lp.TranslationUnit:
        return _Builder(self).program()


class _Builder:
    def __init__(self, spec: IntegralsSpec) -> None:
        self.spec, self.writer = spec, KernelWriter("near_integrals", spec.real_dtype)
        writer, self.size = self.writer, spec.element.size
        self.n_pairs, self.n_targets = map(writer.size, ("n_pairs", "n_targets"))
        self.pairs = PairWriter(writer, spec.interaction, self.n_targets, writer.size("n_sources"))
        self.shape = shape_writer(writer, spec.element, spec.terms)
        self.gauss = writer.input("gauss", (MOST_POINTS + 1, MOST_POINTS, 2))
        self.count = sum(block_widths(spec.interaction))

    def number(self, name: str) -> Value:
        return self.writer.number(name, False)

    def program(self) -> lp.TranslationUnit:
        writer, size = self.writer, self.size
        integrals = writer.output("integrals", (self.n_pairs, self.count, size))
        to_coefficients = writer.input("to_coefficients", (size, size))
        with writer.loop("pair", self.n_pairs, roles.Parallel()) as pair:
            self._load(pair)
            moments = zeros(writer, "moments", self.count * size)
            faces, n_cones = self._faces_with_cones()
            with writer.loop("cone", n_cones) as cone:
                for step, weight in self._cone(writer.read(faces[cone], "face"), moments):
                    self.shape.add(moments, [(weight * term).re for term in self._terms(step)])
            with writer.loop("each", self.count) as k:
                row = zeros(writer, "row", size)
                with writer.loop("degree", size) as i, writer.loop("node", size) as j:
                    writer.assign(row[j], row[j] + moments[k * size + i] * to_coefficients[i, j])
                with writer.loop("node", size) as j:
                    writer.assign(integrals[pair, k, j], row[j])
        return writer.program()

    def _load(self, pair: Expression) -> None:
        writer, shape = self.writer, self.shape
        target, self.panel = load_pair(writer, self.n_pairs, pair)
        self.pairs.load_target(target)
        feet = writer.input("feet", (self.n_pairs, width := Feet.width(shape.rank)))
        row = np.array([writer.fetch("foot", feet, pair, k) for k in range(width)])
        self.foot, gap, self.tangents = (each.tolist() for each in Feet.of(row, shape.rank))
        self.sign, self.degree = (
            writer.fetch(name, writer.input(f"{name}s", (shape.n_panels,)), self.panel)
            for name in ("sign", "degree")
        )
        self.degree *= self.number("degree_factor")

        # A target that touches the panel is seen from the offsets after the first.
        steps = writer.input("steps", (self.n_targets, shape.dim))
        reach = writer.fetch("reach", writer.input("reaches", (self.n_targets,)), target)
        touches = dot(gap, gap).select("<", reach * reach, 1, 0)
        n_offsets = writer.size("n_offsets")
        self.offsets = writer.input("offsets", (n_offsets, 2))
        first = writer.load("first", touches.re, INDEX)
        self.span = first, 1 + first * (n_offsets - 1)
        self.step = [writer.fetch("step", steps, target, k) for k in range(shape.dim)]
        self.gap = combined((touches.select("!=", 0, self.number("kept_gap"), 1), gap))
        nearest = combined(
            (1, self.gap), (writer.fetch("offset", self.offsets, first, 0), self.step)
        )
        self.distance = dot(nearest, nearest).call("sqrt")

    def _base(self, face: Expression) -> tuple[list[list[Value]], Value]:
        """The steps from the foot to a face's corners, and the Jacobian of their cone."""
        shape = self.shape
        ends = [combined((1, shape.corner(face + k)), (-1, self.foot)) for k in range(shape.rank)]
        return ends, ends[0][0].call("abs") if shape.rank == 1 else dot(ends[0], cross(ends[1]))

    def _faces_with_cones(self) -> tuple[p.Variable, p.Variable]:
        """Those that the foot is not on, and their number."""
        writer, n_faces = self.writer, len(self.spec.element.corners)
        faces, count = writer.array("faces", n_faces, INDEX), writer.variable("count", 0, INDEX)
        with writer.loop("face", n_faces) as face:
            least = _LEAST_AREA * (self.shape.rank - 1)
            writer.assign(faces[count], face)
            writer.assign(count, count + if_(self._base(face)[1].re, ">", least, 1, 0))
        return faces, writer.variable("n_cones", count, INDEX)

    def _cone(self, face: Expression, moments: Expression) -> Iterator[tuple[Vector, Value]]:
        """Inside its loops, each point's step from the foot and its weight in the element."""
        writer, shape = self.writer, self.shape
        ends, area = self._base(face)
        rays = [mapped(self.tangents, end) for end in ends]
        first, last = dot(rays[0], rays[0]), dot(rays[-1], rays[-1])
        scale = self.distance * first.select("<", last, last, first).call("rsqrt")
        floor = self.number("least_scale")
        radial = GradedRule(writer, self.gauss, 0, 1, scale.select(">", floor, scale, floor))
        middle, height = ends[0], first.call("sqrt")
        if shape.rank == 2:
            edge = combined((1, shape.corner(face + 1)), (-1, shape.corner(face)))
            along = mapped(self.tangents, edge)
            before = clamped(-dot(rays[0], along) / dot(along, along), 0, 1)
            middle = combined((1 - before, ends[0]), (before, ends[1]))
            height = dot(*[mapped(self.tangents, middle)] * 2).call("sqrt")
        shape.set_origin(self.panel, self.foot, face)

        with radial.pieces("piece") as piece:
            inner, outer = (radial.at(piece, end)[0] for end in (0, 1))
            digits, degree = self._digits(outer, inner * height), self.degree * outer.call("sqrt")
            # A ray crosses both coordinates of a square, and a surface's weight grows along it.
            slant = 1.5 if isinstance(self.spec.element, Square) else 1
            n_radii = radial.size(digits, slant * degree + (shape.rank - 1))
            if shape.rank == 1:
                with writer.loop("radius", n_radii) as k:
                    radius, weight = radial.point(piece, n_radii, k)
                    yield combined((radius, middle)), weight * area
                return

            squared = (height * height + (self.distance / outer) ** 2) / dot(along, along)
            angular = GradedRule(writer, self.gauss, before, 1 - before, squared.call("sqrt"))
            with angular.pieces("sector") as sector:
                n_angles = angular.size(digits, degree)
                places, weights = (writer.array(n, MOST_POINTS) for n in ("places", "weights"))
                with writer.loop("angle", n_angles) as k:
                    for array, value in zip(
                        (places, weights), angular.point(sector, n_angles, k), strict=True
                    ):
                        writer.assign(array[k], value.re)
                with writer.loop("radius", writer.variable("n_radii", n_radii, INDEX)) as k:
                    radius, weight = radial.point(piece, n_radii, k)
                    shape.start_line(start := combined((radius, middle)), self.count)
                    with writer.loop("angle", writer.variable("n_angles", n_angles, INDEX)) as k:
                        place, share = (current(writer, array[k]) for array in (places, weights))
                        step = combined((1, start), (place, combined((radius, edge))))
                        yield step, (weight * radius * area) * share
                    shape.end_line(moments)

    def _digits(self, outer: Value, nearest: Value) -> Value:
        """A piece counts for little near a weak singularity, and cancels near a strong one."""
        nearest = nearest.select(">", self.distance, nearest, self.distance)
        ratio = clamped(self.number("extent") / nearest, 1, 1e30)
        digits, gain, loss = map(self.number, ("digits", "digits_gained", "digits_lost"))
        wanted = digits + gain * outer.call("log") + loss * ratio.call("log")
        return clamped(wanted, 2, digits + _MOST_LOST)

    def _terms(self, step: Vector) -> list[Value]:
        """The kernels' real numbers at a point, times the Jacobian."""
        writer, pairs, dim = self.writer, self.pairs, self.shape.dim
        displacement, tangents = self.shape.move(step)
        normal = cross(*tangents)
        inverse = dot(normal, normal).call("rsqrt")
        gap = combined((1, self.gap), (-1, displacement))
        source = combined((1, pairs.vector("x")), (-1, gap))
        pairs.values |= dict(zip(symbols.axes("y", dim), source, strict=True))
        for k, (name, width) in enumerate(pairs.interaction.source_data):
            is_own = name == symbols.SOURCE_NORMALS and self.spec.has_own_normals
            values = (
                combined((self.sign * inverse, normal)) if is_own else self._data(k, name, width)
            )
            pairs.values |= dict(zip(symbols.components(name, width), values, strict=True))

        totals = [writer.variable("total", 0.0) for _ in range(self.count)]
        start, end = (writer.variable(n, at, INDEX) for n, at in zip("ab", self.span, strict=True))
        with writer.loop("offset", end, lower=start) as k:
            offset, share = (writer.fetch("offset", self.offsets, k, column) for column in (0, 1))
            pairs.measure(combined((1, gap), (offset, self.step)))
            for total, part in zip(totals, real_parts(pairs), strict=True):
                (share * part).add_to([total])
        jacobian = dot(normal, normal) * inverse
        return [jacobian * current(writer, total) for total in totals]

    def _data(self, position: int, name: str, width: int) -> list[Value]:
        """Per-point data of the source, from its coefficients."""
        writer, is_complex = self.writer, name in self.pairs.interaction.complex_names
        shape = self.shape.n_panels, self.size, width * (1 + is_complex)
        coefficients = writer.input(code_name("series", position, name), shape)
        totals = [writer.variable("data", 0.0) for _ in range(shape[-1])]
        for index, value in self.shape.polynomials():
            for k, total in enumerate(totals):
                writer.assign(total, total + coefficients[self.panel, index, k] * value)
        parts = [writer.read(total) for total in totals]
        step = 1 + is_complex
        return [Value(writer, *parts[k : k + step]) for k in range(0, len(parts), step)]
