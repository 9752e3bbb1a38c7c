"""Truncated power series in t on a tape.

Coefficients come from recurrences, written as loops, so the code is as long at any order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import pymbolic.primitives as p

from kernelgen.symbolic.lowering.tape import Expression, Tape
from kernelgen.symbolic.lowering.value import Operand, Value

#: A polynomial up to this degree enters a recurrence term by term, at O(1) for each coefficient.
_SHORT = 2
#: Up to this order it pays to write out the O(p^2) rules too.
_LOW_ORDER = 8


@dataclass(eq=False)
class Series:
    """A polynomial, whose coefficients are `known`, or else only the first of them is."""

    known: list[Value]
    is_complex: bool
    is_polynomial: bool = False
    #: The coefficients' real and imaginary parts, after `_SHORT` zeros.
    arrays: Sequence[p.Variable] = ()

    @staticmethod
    def polynomial(*coefficients: Value) -> Series:
        known = list(coefficients)
        while len(known) > 1 and known[-1].is_zero:
            known.pop()
        return Series(known, not all(c.is_real for c in known), is_polynomial=True)

    @property
    def first(self) -> Value:
        return self.known[0]

    @property
    def is_short(self) -> bool:
        return self.is_polynomial and len(self.known) <= _SHORT + 1


@dataclass
class Equation:
    """lead f' = power lead' f + the sum of a f[j] over (a, j) in `couplings` + source."""

    first: Value
    lead: Series | None = None
    power: Operand = 0
    couplings: Sequence[tuple[Series, int]] = ()
    source: Series | None = None


class SeriesAlgebra:
    """`unrolled` is the role of a loop that should be written out."""

    def __init__(self, tape: Tape, order: int, unrolled: Hashable) -> None:
        self.tape, self.order, self._unrolled = tape, order, unrolled
        self.zero = Value(tape, 0.0)
        #: Cheaper forms of 1 / first, where the caller has one.
        self.inverses: dict[Series, Value] = {}
        self._sums: dict[tuple[Series, int], Value] = {}

    def coefficient(self, series: Series, n: Expression) -> Value:
        if isinstance(n, int) and (n <= 0 or series.is_polynomial):
            return series.known[n] if 0 <= n < len(series.known) else self.zero
        parts = (self.tape.read(array[n + _SHORT]) for array in series.arrays)
        return Value(self.tape, *parts).named("coefficient")

    def _set(self, series: Series, n: Expression, value: Value) -> None:
        assert series.is_complex or value.is_real
        if not isinstance(n, int):
            value.named("next")
        for array, part in zip(series.arrays, value.parts(True), strict=False):
            self.tape.assign(array[n + _SHORT], part)

    def _allocate(self, series: Series) -> Series:
        """Give a series its arrays, with what is known in them. Loops can then index it."""
        if not series.arrays:
            length = _SHORT + self.order + 1
            names = ["series_re", "series_im"] if series.is_complex else ["series"]
            series.arrays = [self.tape.array(name, length) for name in names]
            if series.is_polynomial:
                with self.tape.loop("n", self.order + 1, self._unrolled) as n:
                    self._set(series, n, self.zero)
            for k, value in enumerate([self.zero] * _SHORT + series.known[: self.order + 1]):
                self._set(series, k - _SHORT, value)
        return series

    @contextmanager
    def _orders(self, *factors: Series) -> Iterator[Expression]:
        """The loop from 1 to the order, in which `factors` may be convolved."""
        long = [self._allocate(series) for series in factors if not series.is_short]
        roles = [self._unrolled] * (not long or self.order <= _LOW_ORDER)
        with self.tape.loop("n", self.order + 1, *roles, lower=1) as n:
            self.tape.comment("Each Taylor coefficient follows from the earlier ones.")
            yield n

    def _number(self, index: Expression) -> Value:
        return Value(
            self.tape, float(index) if isinstance(index, int) else self.tape.load("degree", index)
        )

    def _convolve(
        self,
        a: Series,
        b: Series,
        n: Expression,
        start: int = 0,
        scale: Operand = 1,
        weight: Callable[[Value], Value] | None = None,
    ) -> Value:
        """The sum over k from `start` to n of scale a[k] weight(k) b[n - k]."""

        def term(k: Expression) -> Value:
            factor = self.coefficient(a, k) * scale
            factor = factor * weight(self._number(k)) if weight else factor
            factor.named("weight")
            return factor if factor.is_zero else factor * self.coefficient(b, n - k)

        if a.is_short:
            return sum(map(term, range(start, len(a.known))), self.zero)
        totals = [self.tape.variable("convolution", 0.0) for _ in range(2)]
        roles = [self._unrolled] * (self.order <= _LOW_ORDER)
        with self.tape.loop("k", n + 1, *roles, lower=start) as k:
            added = term(k)
            added.add_to(totals)
        return Value(self.tape, *map(self.tape.read, totals[: 2 - added.is_real]))

    def map(self, function: Callable[..., Value], *operands: Series) -> Series:
        """Apply a function that is linear over the reals to each coefficient."""
        if all(series.is_polynomial for series in operands):
            length = max(len(series.known) for series in operands)
            return Series.polynomial(
                *(function(*(self.coefficient(s, n) for s in operands)) for n in range(length))
            )
        for series in operands:
            self._allocate(series)
        first = function(*(series.first for series in operands))
        is_complex = not first.is_real or any(series.is_complex for series in operands)
        result = self._allocate(Series([first], is_complex))
        with self._orders() as n:
            value = function(*(self.coefficient(series, n) for series in operands))
            self._set(result, n, value)
        if value.is_real and first.is_real:
            result.is_complex, result.arrays = False, result.arrays[:1]
        return result

    def add(self, *terms: Series) -> Series:
        return (
            self.map(lambda *values: reduce(Value.__add__, values), *terms)
            if terms[1:]
            else terms[0]
        )

    def multiply(self, a: Series, b: Series) -> Series:
        a, b = sorted((a, b), key=lambda series: (not series.is_polynomial, len(series.known)))
        if a.is_polynomial and len(a.known) == 1:
            return b if a.first == self.zero + 1 else self.map(lambda value: a.first * value, b)
        if b.is_polynomial and len(a.known) + len(b.known) <= 12:
            length = min(len(a.known) + len(b.known) - 1, self.order + 1)
            return Series.polynomial(
                *(
                    sum((c * self.coefficient(b, n - k) for k, c in enumerate(a.known)), self.zero)
                    for n in range(length)
                )
            )
        self._allocate(b)
        result = self._allocate(Series([a.first * b.first], a.is_complex or b.is_complex))
        with self._orders(a) as n:
            self._set(result, n, self._convolve(a, b, n))
        return result

    def _inverse(self, series: Series) -> Value:
        return self.inverses.get(series) or 1 / series.first

    def divide(self, a: Series, b: Series) -> Series:
        inverse = self._inverse(b)
        self._allocate(a)
        result = self._allocate(Series([a.first * inverse], a.is_complex or b.is_complex))
        with self._orders(b) as n:
            known = self._convolve(b, result, n, start=1, scale=inverse)
            self._set(result, n, self.coefficient(a, n) * inverse - known)
        return result

    def derivative(self, series: Series) -> Series:
        """The last coefficient is left zero. No recurrence reads it."""
        if series.is_polynomial:
            return Series.polynomial(*(c * n for n, c in enumerate(series.known) if n), self.zero)
        result = self._allocate(Series([self.coefficient(series, 1)], series.is_complex))
        self._set(result, self.order, self.zero)
        with self._orders() as n:
            self._set(result, n - 1, self.coefficient(series, n) * self._number(n))
        return result

    def solve(self, *equations: Equation) -> list[Series]:
        """The series that obey a linear system of differential equations."""
        factors = [s for e in equations for s in (e.lead, *(a for a, _ in e.couplings)) if s]
        sources = [self._allocate(e.source) for e in equations if e.source]
        is_complex = any(series.is_complex for series in factors + sources) or any(
            not (e.first.is_real and Value.of(self.tape, e.power).is_real) for e in equations
        )
        results = [self._allocate(Series([e.first], is_complex)) for e in equations]
        with self._orders(*factors) as n:
            values = [self._next(e, f, results, n) for e, f in zip(equations, results, strict=True)]
            for result, value in zip(results, values, strict=True):
                self._set(result, n, value)
        return results

    def _next(self, equation: Equation, own: Series, system: list[Series], n: Expression) -> Value:
        over_n, lead = 1 / self._number(n), equation.lead
        scale = self._inverse(lead) if lead else self.zero + 1
        terms = [
            self._convolve(a, system[j], n - 1, scale=scale, weight=lambda _: over_n)
            for a, j in equation.couplings
        ]
        if lead:
            terms.append(
                self._convolve(
                    lead,
                    own,
                    n,
                    1,
                    scale,
                    lambda k: (k * equation.power + k - self._number(n)) * over_n,
                )
            )
        if equation.source:
            terms.append(self.coefficient(equation.source, n - 1) * scale * over_n)
        return sum(terms, self.zero)

    def sum_of_product(self, factor: Series, series: Series) -> Value:
        """The truncated product at t = 1, which needs only partial sums of the series."""
        known = factor.known if factor.is_polynomial else None
        if known is None:
            return self._partial_sum(self.multiply(factor, series), self.order)
        return sum(
            (
                known[k] * self._partial_sum(series, self.order - k)
                for k in reversed(range(min(len(known), self.order + 1)))
            ),
            self.zero,
        )

    def _partial_sum(self, series: Series, last: int) -> Value:
        if (series, last) in self._sums:
            return self._sums[series, last]
        if series.is_polynomial or last == 0:
            total = sum(series.known[: last + 1], self.zero)
        elif (series, last - 1) in self._sums:
            total = self._sums[series, last - 1] + self.coefficient(series, last)
        else:
            totals = [
                self.tape.variable("series_sum", part)
                for part in series.first.parts(series.is_complex)
            ]
            with self.tape.loop("n", last + 1, self._unrolled, lower=1) as n:
                self.tape.comment("The series' value at the target is the sum of its coefficients.")
                self.coefficient(series, n).add_to(totals)
            total = Value(self.tape, *map(self.tape.read, totals))
        self._sums[series, last] = total
        return total
