"""An orbit that is held as its difference from a tabulated reference, in floats or wide numbers."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pymbolic.primitives as p
import sympy as sp

from kernelgen.fractals.growth import Z
from kernelgen.fractals.orbit import RADIUS, TANGENT, UNIT, Variable, is_set, taxicab
from kernelgen.fractals.zoom.formulas.arithmetic import evaluate
from kernelgen.fractals.zoom.formulas.difference import DELTA, SHIFT, Difference, symbol
from kernelgen.fractals.zoom.wide import WideValue
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.derivative import derivative
from kernelgen.symbolic.factor import factor_sums
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value

Number = TypeVar("Number", Value, WideValue)


class WideVariable:
    """A wide value that changes."""

    def __init__(self, name: str, initial: WideValue) -> None:
        self.mantissa, self.tape = Variable(name, initial.mantissa), initial.mantissa.tape
        self.exponent = self.tape.variable(f"{name}_exponent", initial.exponent.re)
        self.parts = [*self.mantissa.parts, self.exponent]

    def read(self) -> WideValue:
        return WideValue(self.mantissa.read(), Value(self.tape, self.tape.read(self.exponent)))

    def assign(self, value: WideValue, only_if: p.Variable | None = None) -> None:
        self.mantissa.assign(value.mantissa, only_if)
        new = value.exponent.re
        self.tape.assign(
            self.exponent, new if only_if is None else p.If(is_set(only_if), new, self.exponent)
        )


def wide_entry(
    writer: KernelWriter, name: str, table: p.Variable, row: Expression, k: int
) -> WideValue:
    """The k-th wide number in a row of a table."""
    re, im, exponent = (
        writer.load(f"{name}_{part}", table[row, 3 * k + j])
        for j, part in enumerate(("re", "im", "exponent"))
    )
    return WideValue(Value(writer, re, im), Value(writer, exponent))


class Stepped(NamedTuple, Generic[Number]):
    #: Delta and its tangents, after the step.
    state: list[Number]
    #: The row from which the step was taken, whether that is by rebasing, and delta there.
    row: p.Variable
    has_rebased: p.Variable
    delta: Number
    #: The columns of the row after that one, if those after the old row were given.
    ahead: Sequence[Number]


class Stepper(ABC, Generic[Number]):
    """Writes a step of the difference formula, in one kind of number."""

    def __init__(
        self,
        writer: KernelWriter,
        difference: Difference,
        directions: Sequence[sp.Expr],
        spans: Sequence[tuple[p.Variable, p.Variable]],
        values: Mapping[sp.Symbol, Number],
    ) -> None:
        """`spans` has the first and last row of the centre's orbit, and of each anchor's."""
        self.writer, self.difference, self.directions = writer, difference, directions
        self.spans = spans
        self.values: dict[sp.Symbol, Number] = dict(values)

    @abstractmethod
    def columns(self, row: Expression, name: str = "reference") -> list[Number]: ...

    @abstractmethod
    def _number(self, number: sp.Expr) -> Number: ...

    @abstractmethod
    def _sizes(self, a: Number, b: Number) -> tuple[Value, Value]:
        """Two floats that compare as the sizes of these do."""

    @abstractmethod
    def _chosen(self, flag: p.Variable, then: Number, otherwise: Number) -> Number: ...

    def evaluate(
        self, formula: sp.Expr, columns: Sequence[Number], more: Mapping[sp.Symbol, Number]
    ) -> Number:
        named = {symbol("column", k): value for k, value in enumerate(columns)}
        return evaluate([factor_sums(formula)], {**self.values, **named, **more}, self._number)[0]

    def step(
        self, state: Sequence[Number], place: p.Variable, columns: Sequence[Number]
    ) -> Stepped[Number]:
        """First rebase, at an orbit's last row or if z is nearer to an anchor than to Z.

        `columns` are those of the row `place`, and maybe then those of the next.
        """
        width = len(self.difference.columns)
        writer, difference, delta, base = self.writer, self.difference, state[0], columns
        row, has_rebased = writer.variable("from", place, INDEX), self.is_last(place)
        for n, ((first, _), k) in enumerate(zip(self.spans[1:], difference.anchors, strict=True)):
            offset = columns[k] + state[0]
            near, far = self._sizes(offset, delta)
            is_nearer = p.If(p.Comparison(near.re, "<", far.re), 1, 0 if n else has_rebased)
            flag = writer.variable("moves", is_nearer, INDEX)
            delta = self._chosen(flag, offset, delta)
            rows = (self.columns(first + j, "anchor") for j in range(len(columns) // width))
            pairs = zip(itertools.chain(*rows), base, strict=True)
            base = [self._chosen(flag, there, here) for there, here in pairs]
            writer.assign(row, p.If(is_set(flag), first, row))
            writer.assign(has_rebased, p.If(is_set(flag), 1, has_rebased) if n else flag)
        new = self.advance(delta, state[1:], base)
        return Stepped(new, row, has_rebased, delta, base[width:])

    def is_last(self, row: p.Variable) -> p.Variable:
        """A new flag for whether an orbit ends at this row."""
        flag = self.writer.variable("rebases", 0, INDEX)
        for _, last in self.spans[1:] if self.difference.starts_at_anchor else self.spans:
            self.writer.assign(flag, p.If(p.Comparison(row, "==", last), 1, flag))
        return flag

    def advance(
        self, delta: Number, tangents: Sequence[Number], columns: Sequence[Number]
    ) -> list[Number]:
        """Delta and its tangents after a step from the row that has these columns."""
        step = self.difference.step
        new = [self.evaluate(step, columns, {DELTA: delta})]
        for direction, tangent in zip(self.directions, tangents, strict=True):
            rate = derivative(step, {DELTA: TANGENT, SHIFT: direction * UNIT})
            new.append(self.evaluate(rate, columns, {DELTA: delta, TANGENT: tangent}))
        return new


def _choice(flag: p.Variable, then: Value, otherwise: Value) -> Value:
    tape, pairs = then.tape, zip(then.parts(True), otherwise.parts(True), strict=True)
    return Value(tape, *(tape.select(flag, "!=", 0, a, b) for a, b in pairs))


class FloatStepper(Stepper[Value]):
    """For a delta within the range of floats."""

    def __init__(self, wide: "WideStepper") -> None:
        values = {name: each.rounded() for name, each in wide.values.items()}
        super().__init__(wide.writer, wide.difference, wide.directions, wide.spans, values)
        self.radius, self.n_rows = wide.radius, wide.n_rows
        self.table = self.writer.input("reference", (wide.n_rows, 2 * len(self.difference.columns)))

    def columns(self, row: Expression, name: str = "reference") -> list[Value]:
        def entry(k: int) -> Value:
            parts = zip(("re", "im"), (2 * k, 2 * k + 1), strict=True)
            loads = (self.writer.load(f"{name}{k}_{x}", self.table[row, j]) for x, j in parts)
            return Value(self.writer, *loads)

        # Only as wide numbers do the parts of Z need columns of their own.
        parts = {sp.re(Z): entry(0).real, sp.im(Z): entry(0).imag}
        return [parts.get(each) or entry(k) for k, each in enumerate(self.difference.columns)]

    def is_well_inside(self, z: Value) -> p.Comparison:
        """Rounding may decide a point that is closer to the circle than this."""
        bound = self.radius * self.radius * (1 - 64 * float(np.finfo(self.writer.real_dtype).eps))
        return p.Comparison(z.norm_squared().named("z_abs2").re, "<=", bound.named("bound").re)

    def _number(self, number: sp.Expr) -> Value:
        return Value.of(self.writer, complex(number))

    def _sizes(self, a: Value, b: Value) -> tuple[Value, Value]:
        return taxicab(a).named("near"), taxicab(b).named("far")

    def _chosen(self, flag: p.Variable, then: Value, otherwise: Value) -> Value:
        return _choice(flag, then, otherwise)


class WideStepper(Stepper[WideValue]):
    def __init__(
        self,
        writer: KernelWriter,
        difference: Difference,
        directions: Sequence[sp.Expr],
        values: Mapping[sp.Symbol, Value],
        images: tuple[Expression, Expression],
    ) -> None:
        """The shift and the unit in `values` lack the spacing's exponent. `images` is the index of
        the image and their number."""
        (image, n_images), n_orbits = images, 1 + len(difference.anchors)
        table = writer.input("spans", (n_images, n_orbits, 2), dtype=INDEX)
        spans: Any = [
            [writer.load(end, table[image, k, j], INDEX) for j, end in enumerate(("first", "last"))]
            for k in range(n_orbits)
        ]
        exponent = writer.number("spacing_exponent", False)
        known = {name: WideValue(values[name], exponent).normal() for name in (SHIFT, UNIT)}
        if count := len(difference.constants):
            table = writer.input("constants", (n_images, 3 * count))
            for k in range(count):
                known[symbol("constant", k)] = wide_entry(writer, "fixed", table, image, k)
        super().__init__(writer, difference, directions, spans, known)
        self.radius, self.n_rows = values[RADIUS], writer.size("n_reference")
        self.table = writer.input("wide_reference", (self.n_rows, 3 * len(difference.columns) + 2))

    def columns(self, row: Expression, name: str = "wide_reference") -> list[WideValue]:
        count = len(self.difference.columns)
        return [wide_entry(self.writer, f"{name}{k}", self.table, row, k) for k in range(count)]

    def starts(self) -> list[WideValue]:
        """Delta and its tangents at the first row of the centre's orbit."""
        start = self.difference.start
        rates = [derivative(start, {SHIFT: d * UNIT}) for d in self.directions]
        return [_normal(self.evaluate(each, [], {})) for each in (start, *rates)]

    def look(self, row: Expression, delta: WideValue) -> tuple[WideValue, p.Comparison]:
        """z, and whether it is inside."""
        reference, at = self.columns(row)[0], 3 * len(self.difference.columns)
        margin = WideValue(
            *(
                Value(self.writer, self.writer.load(name, self.table[row, at + j]))
                for j, name in enumerate(("margin", "margin_exponent"))
            )
        )
        # |z|^2 - |Z|^2, which tells the pixels apart even where Z is on the circle.
        gain = (delta * (reference.scaled(2) + delta).conjugate()).real
        return reference + delta, p.Comparison((gain + -margin).mantissa.re, "<=", 0.0)

    def _number(self, number: sp.Expr) -> WideValue:
        return WideValue.of(self.writer, complex(number))

    def _sizes(self, a: WideValue, b: WideValue) -> tuple[Value, Value]:
        near = WideValue(taxicab(a.mantissa), a.exponent).rounded(b.exponent)
        return near.named("near"), taxicab(b.mantissa).named("far")

    def _chosen(self, flag: p.Variable, then: WideValue, otherwise: WideValue) -> WideValue:
        return WideValue(
            _choice(flag, then.mantissa, otherwise.mantissa),
            _choice(flag, then.exponent, otherwise.exponent),
        )


def _normal(number: WideValue) -> WideValue:
    return number if number.mantissa.is_zero else number.normal()
