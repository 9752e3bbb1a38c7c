"""Gauss rules inside a kernel, for an integrand that is nearly singular at zero.

With t = scale sinh(s), a singularity at t = i scale, or anywhere further along the imaginary axis,
is pi / 2 away from the real s. So pieces of one length in s serve at every scale.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import pymbolic.primitives as p
from numpy.polynomial import legendre

from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.boundaries.quadrature.kernels.feet import clamped
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Operand, Value

MOST_POINTS = 128
_MOST_PIECES = 128
#: In s. A longer piece needs fewer points for the singularity, and more for the polynomials.
_LONGEST_PIECE = 2.8
#: Beyond this scale, sinh would lose too many digits.
_WIDEST = 32.0


@cache
def gauss_table() -> np.ndarray:
    """The array "gauss". Row n has the n abscissae on [0, 1], each with its weight."""
    table = np.zeros((MOST_POINTS + 1, MOST_POINTS, 2))
    for count in range(1, MOST_POINTS + 1):
        table[count, :count] = np.column_stack(legendre.leggauss(count)) / 2 + [0.5, 0]
    return table


def _asinh(x: Value) -> Value:
    size = x.call("abs")
    value = (size + (size * size + 1).call("sqrt")).call("log")
    return x.select("<", 0, -value, value)


class GradedRule:
    """On [-before, after], for a singularity at the distance `scale` from zero."""

    def __init__(
        self, writer: KernelWriter, table: p.Variable, before: Operand, after: Operand, scale: Value
    ) -> None:
        self._writer, self._table = writer, table
        self._scale = scale.select("<", _WIDEST, scale, _WIDEST)
        inverse = 1 / self._scale
        self._start = -_asinh(before * inverse) if before != 0 else Value(writer, 0.0)
        span = _asinh(after * inverse) - self._start
        self._count = clamped((span * (1 / _LONGEST_PIECE)).call("floor") + 1, 1, _MOST_PIECES)
        self._length = length = span / self._count
        # The logarithm of the Bernstein ellipse through the worst singularity beside an end.
        reach = 1 + 1.4 / length
        self._rate = (reach + (reach * reach - 1).call("sqrt")).call("log")
        #: The map crowds a polynomial's oscillations toward the far end of a piece.
        self._crowding = (1 + 0.5 * length).call("sqrt")

    @contextmanager
    def pieces(self, name: str) -> Iterator[Expression]:
        count = self._writer.variable("n_pieces", self._count.re, INDEX)
        with self._writer.loop(name, count) as piece:
            yield piece

    def at(self, piece: Expression, share: Operand) -> tuple[Value, Value]:
        """The point at this share of a piece, and its derivative by the share."""
        number = Value(self._writer, self._writer.load("number", piece))
        growing = ((self._start + number * self._length) + share * self._length).call("exp")
        fading, half = 1 / growing, 0.5 * self._scale
        return half * (growing - fading), (half * self._length) * (growing + fading)

    def size(self, digits: Value, degree: Value) -> p.Variable:
        """The points of a piece, for an error of exp(-digits) with a polynomial of this degree."""
        needed = 0.5 * (digits / self._rate + degree * self._crowding)
        return self._writer.variable("n_points", clamped(needed + 1, 2, MOST_POINTS).re, INDEX)

    def point(self, piece: Expression, size: p.Variable, index: Expression) -> tuple[Value, Value]:
        """With its weight."""
        share, weight = (self._writer.fetch("gauss", self._table, size, index, k) for k in (0, 1))
        place, slope = self.at(piece, share)
        return place, weight * slope
