"""A panel's shape and polynomials inside a kernel.

Positions are counted from an *origin* on the panel, and keep their relative accuracy however near
to it they are. A double layer divides them by the square of that distance.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.boundaries.elements import Element, Interval, Square, Triangle
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value

Vector: TypeAlias = Sequence[Value]


def dot(a: Vector, b: Vector) -> Value:
    return reduce(Value.__add__, map(Value.__mul__, a, b))


def combined(*terms: tuple[Value | float, Vector]) -> list[Value]:
    """The sum of each number times its vector."""
    columns = zip(*([entry * factor for entry in vector] for factor, vector in terms), strict=True)
    return [reduce(Value.__add__, column) for column in columns]


def mapped(tangents: Sequence[Vector], step: Vector) -> list[Value]:
    """A step in the reference element, as one along the tangents."""
    return combined(*zip(step, tangents, strict=True))


def cross(*vectors: Vector) -> list[Value]:
    """Of two vectors in space, or of one in the plane, which it turns clockwise."""
    if not vectors[1:]:
        return [vectors[0][1], -vectors[0][0]]
    a, b = vectors
    return [a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)]


def zeros(writer: KernelWriter, name: str, length: int) -> p.Variable:
    array = writer.array(name, length)
    with writer.loop("each", length) as each:
        writer.assign(array[each], 0.0)
    return array


def current(writer: KernelWriter, place: Expression) -> Value:
    return Value(writer, writer.read(place))


def outline_of(element: Element) -> np.ndarray:
    """The array "outline": the reference corners, and the first of them again."""
    return np.array([*element.corners, element.corners[0]], float)


class _Chebyshev:
    """The polynomials of one coordinate, their slopes, and their rises from the origin."""

    def __init__(self, writer: KernelWriter, terms: int, origin: Value) -> None:
        self._writer, self._terms, self._origin = writer, terms, origin
        self.first = first = writer.array("at_origin", terms)
        writer.assign(first[0], 1.0)
        writer.assign(first[1], origin.re)
        with writer.loop("term", terms, lower=2) as k:
            writer.assign(first[k], (2 * origin).re * first[k - 1] - first[k - 2])

    def move(self, step: Value) -> None:
        writer, twice = self._writer, (2 * (self._origin + step)).re
        arrays = [writer.array(name, self._terms) for name in ("values", "rises", "slopes")]
        self.values, self.rises, self.slopes = values, rises, slopes = arrays
        starts = (1.0, (self._origin + step).re), (0.0, step.re), (0.0, 1.0)
        for array, start in zip(arrays, starts, strict=True):
            writer.assign(array[0], start[0])
            writer.assign(array[1], start[1])
        with writer.loop("term", self._terms, lower=2) as k:
            rise = (2 * step).re * self.first[k - 1] - rises[k - 2]
            writer.assign(rises[k], twice * rises[k - 1] + rise)
            writer.assign(values[k], self.first[k] + rises[k])
            writer.assign(slopes[k], twice * slopes[k - 1] + (2 * values[k - 1] - slopes[k - 2]))


class ShapeWriter(ABC):
    """Points are visited line by line. On a surface, a line is parallel to one of the faces.

    The calls come in this order: `set_origin`, and then for each line `start_line`, `move` and
    `add` for each of its points, and `end_line`.
    """

    def __init__(self, writer: KernelWriter, element: Element, terms: int) -> None:
        self.writer, self.element, self.terms = writer, element, terms
        self.rank, self.dim = element.rank, element.rank + 1
        self.n_panels = writer.size("n_panels")
        self._shapes = writer.input("shapes", (self.n_panels, terms**self.rank, self.dim))
        self._outline = writer.input("outline", outline_of(element).shape)
        self._length = max(terms, element.order, 3)

    def corner(self, index: Expression) -> list[Value]:
        """Of the reference element."""
        return [self.writer.fetch("corner", self._outline, index, k) for k in range(self.rank)]

    @abstractmethod
    def set_origin(self, panel: Expression, origin: Vector, face: Expression = 0) -> None:
        """At these reference coordinates, for lines that are parallel to this face."""

    def start_line(self, step: Vector, count: int = 0) -> None:  # noqa: B027
        """The line through origin + step, along which `add` will get so many real numbers."""

    @abstractmethod
    def move(self, step: Vector) -> tuple[list[Value], list[list[Value]]]:
        """To origin + step. Returns the displacement from the origin, and the tangents."""

    @abstractmethod
    def polynomials(self) -> Iterator[tuple[Expression, Expression]]:
        """The index and the value of each of the element's polynomials, maybe inside loops."""

    def add(self, moments: p.Variable, terms: Sequence[Expression]) -> None:
        """Add each term times each polynomial to moments[term, polynomial]."""
        for index, value in self.polynomials():
            for k, term in enumerate(terms):
                place = moments[k * self.element.size + index]
                self.writer.assign(place, place + term * value)

    def end_line(self, moments: p.Variable) -> None:  # noqa: B027
        """Finish what `add` has put off."""

    def _series(self, *terms: tuple[Callable[..., Expression], p.Variable]) -> list[list[Value]]:
        """For each function of a term's number and an axis, its sum with these factors."""
        writer = self.writer
        totals = [[writer.variable("total", 0.0) for _ in range(self.dim)] for _ in terms]
        with writer.loop("term", self.terms) as k:
            for vector, (coefficient, factors) in zip(totals, terms, strict=True):
                for axis, total in enumerate(vector):
                    writer.assign(total, total + coefficient(k, axis) * factors[k])
        return [[current(writer, total) for total in vector] for vector in totals]


class _Arc(ShapeWriter):
    def set_origin(self, panel: Expression, origin: Vector, face: Expression = 0) -> None:
        self._panel, self._along = panel, _Chebyshev(self.writer, self._length, origin[0])

    def move(self, step: Vector) -> tuple[list[Value], list[list[Value]]]:
        def coefficient(term: Expression, axis: int) -> Expression:
            return self._shapes[self._panel, term, axis]

        along = self._along
        along.move(step[0])
        displacement, tangent = self._series(
            (coefficient, along.rises), (coefficient, along.slopes)
        )
        return displacement, [tangent]

    def polynomials(self) -> Iterator[tuple[Expression, Expression]]:
        with self.writer.loop("degree", self.element.order) as k:
            yield k, self._along.values[k]


class _FlatTriangle(ShapeWriter):
    element: Triangle

    def set_origin(self, panel: Expression, origin: Vector, face: Expression = 0) -> None:
        self._origin, fetch = origin, self.writer.fetch
        self._tangents = [
            [fetch("tangent", self._shapes, panel, term, axis) for axis in range(3)]
            for term in (2, 1)
        ]

    def move(self, step: Vector) -> tuple[list[Value], list[list[Value]]]:
        u, v = ((0.5 * at + 0.5) + 0.5 * by for at, by in zip(self._origin, step, strict=True))
        self._barycentric = 1 - u - v, u, v
        return mapped(self._tangents, step), self._tangents

    def polynomials(self) -> Iterator[tuple[Expression, Expression]]:
        a, b, c = self._barycentric
        values = [(a**i * b**j * c**k).re for i, j, k in self.element.exponents]
        array = self.writer.array("polynomials", len(values))
        for k, value in enumerate(values):
            self.writer.assign(array[k], value)
        with self.writer.loop("degree", len(values)) as k:
            yield k, array[k]


class _Patch(ShapeWriter):
    """The sums over the coordinate across a line are taken once, and not for each of its points."""

    def set_origin(self, panel: Expression, origin: Vector, face: Expression = 0) -> None:
        writer, terms = self.writer, self.terms
        #: 1 if the lines run along the second coordinate.
        self._turn = writer.load("turn", p.BitwiseAnd((face, 1)), INDEX) if face != 0 else 0
        self._along, self._across = (
            _Chebyshev(writer, self._length, each) for each in self._turned(*origin)
        )
        self._coefficients = writer.array("coefficients", 3 * terms**2)
        self._through_origin = zeros(writer, "through_origin", 3 * terms)
        with writer.loop("across", terms) as j, writer.loop("along", terms) as i:
            for axis in range(3):
                own = self._coefficients[(3 * j + axis) * terms + i]
                writer.assign(own, self._shapes[panel, self._index(i, j, terms), axis])
                total = self._through_origin[axis * terms + j]
                writer.assign(total, total + own * self._along.first[i])

    def _turned(self, a: Value, b: Value) -> tuple[Value, Value]:
        if self._turn == 0:
            return a, b
        turn = Value(self.writer, self.writer.load("is_turned", self._turn))
        return turn.select("==", 0, a, b), turn.select("==", 0, b, a)

    def _index(self, along: Expression, across: Expression, length: int) -> Expression:
        return along * length + across + self._turn * (length - 1) * (across - along)

    def _in_rows(self, array: p.Variable) -> Callable[..., Expression]:
        return lambda term, axis: array[axis * self.terms + term]

    def start_line(self, step: Vector, count: int = 0) -> None:
        writer, width, across = self.writer, 3 * self.terms, self._across
        across.move(self._turned(*step)[1])
        (self._start,) = self._series((self._in_rows(self._through_origin), across.rises))
        self._line, self._slant = (zeros(writer, name, width) for name in ("line", "slant"))
        with writer.loop("across", self.terms) as j, writer.loop("each", width) as k:
            for total, factors in ((self._line, across.values), (self._slant, across.slopes)):
                writer.assign(total[k], total[k] + self._coefficients[j * width + k] * factors[j])
        self._count = count
        if count:
            self._on_line = zeros(writer, "on_line", count * self.element.order)

    def move(self, step: Vector) -> tuple[list[Value], list[list[Value]]]:
        along, line = self._along, self._in_rows(self._line)
        along.move(self._turned(*step)[0])
        rise, *tangents = self._series(
            (line, along.rises), (line, along.slopes), (self._in_rows(self._slant), along.values)
        )
        in_order = zip(*map(self._turned, *tangents), strict=True)
        return combined((1, self._start), (1, rise)), [*map(list, in_order)]

    def polynomials(self) -> Iterator[tuple[Expression, Expression]]:
        order = self.element.order
        with self.writer.loop("across", order) as j, self.writer.loop("along", order) as i:
            yield self._index(i, j, order), self._along.values[i] * self._across.values[j]

    def add(self, moments: p.Variable, terms: Sequence[Expression]) -> None:
        with self.writer.loop("degree", self.element.order) as i:
            for k, term in enumerate(terms):
                place = self._on_line[k * self.element.order + i]
                self.writer.assign(place, place + term * self._along.values[i])

    def end_line(self, moments: p.Variable) -> None:
        writer, order = self.writer, self.element.order
        with (
            writer.loop("each", self._count) as k,
            writer.loop("across", order) as j,
            writer.loop("along", order) as i,
        ):
            place = moments[k * order**2 + self._index(i, j, order)]
            writer.assign(place, place + self._on_line[k * order + i] * self._across.values[j])


_WRITERS: dict[type, type[ShapeWriter]] = {Interval: _Arc, Triangle: _FlatTriangle, Square: _Patch}


def shape_writer(writer: KernelWriter, element: Element, terms: int) -> ShapeWriter:
    return _WRITERS[type(element)](writer, element, terms)
