"""Real or complex numbers on a tape, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from kernelgen.symbolic.lowering.tape import Expression, Real, Tape


@dataclass(frozen=True)
class Value:
    """A number as two real operands. A part that is known to be zero costs nothing."""

    tape: Tape
    re: Real
    im: Real = 0.0

    @staticmethod
    def of(tape: Tape, number: Value | complex) -> Value:
        if isinstance(number, Value):
            return number
        return Value(tape, float(number.real), float(number.imag))

    @property
    def is_real(self) -> bool:
        return self.im == 0

    @property
    def is_zero(self) -> bool:
        return self.re == 0 and self.im == 0

    @property
    def depth(self) -> int:
        return self.tape.depth((self.re, self.im))

    @property
    def delay(self) -> int:
        return self.tape.delay((self.re, self.im))

    @property
    def real(self) -> Value:
        return Value(self.tape, self.re)

    @property
    def imag(self) -> Value:
        return Value(self.tape, self.im)

    def parts(self, as_complex: bool) -> tuple[Real, ...]:
        return (self.re, self.im) if as_complex else (self.re,)

    def named(self, name: str) -> Value:
        """The same value, which the code will call `name`, or `name_re` and `name_im`."""
        for part, suffix in zip(
            self.parts(True), [""] if self.is_real else ["_re", "_im"], strict=False
        ):
            self.tape.label(part, name + suffix)
        return self

    def map(self, function: Callable[[Real], Real]) -> Value:
        """Apply a function that keeps zero at zero to each part."""
        return Value(
            self.tape, *(part if part == 0 else function(part) for part in self.parts(True))
        )

    def call(self, function: str, *others: Value) -> Value:
        """Apply a function of the math library to real values."""
        return Value(self.tape, self.tape.call(function, self.re, *(other.re for other in others)))

    def select(self, comparison: str, other: Operand, then: Operand, otherwise: Operand) -> Value:
        """`then if self <comparison> other else otherwise`, for a real `self`."""
        tape = self.tape
        bound, a, b = (Value.of(tape, operand) for operand in (other, then, otherwise))
        return Value(
            tape,
            tape.select(self.re, comparison, bound.re, a.re, b.re),
            tape.select(self.re, comparison, bound.re, a.im, b.im),
        )

    def add_to(self, totals: Sequence[Expression], *roles: Hashable) -> None:
        """Add each part that is not zero to its own variable."""
        for total, part in zip(totals, self.parts(True), strict=False):
            if part != 0:
                self.tape.assign(total, total + part, *roles)

    def conjugate(self) -> Value:
        return Value(self.tape, self.re, self.tape.negate(self.im))

    def norm_squared(self) -> Value:
        return self.real * self.real + self.imag * self.imag

    def __neg__(self) -> Value:
        return self.map(self.tape.negate)

    def __add__(self, other: Operand) -> Value:
        tape, b = self.tape, Value.of(self.tape, other)
        return Value(tape, tape.add(self.re, b.re), tape.add(self.im, b.im))

    def __sub__(self, other: Operand) -> Value:
        return self + -other

    def __rsub__(self, other: complex) -> Value:
        return -self + other

    def __mul__(self, other: Operand) -> Value:
        tape, b = self.tape, Value.of(self.tape, other)
        times = tape.multiply
        re = tape.add(times(self.re, b.re), tape.negate(times(self.im, b.im)))
        if b == self:
            return Value(tape, re, times(times(2.0, self.re), self.im) if self.im != 0 else 0.0)
        return Value(tape, re, tape.add(times(self.re, b.im), times(self.im, b.re)))

    def __truediv__(self, other: Operand) -> Value:
        tape, b = self.tape, Value.of(self.tape, other)
        if b.is_real:
            return self.map(lambda part: tape.divide(part, b.re))
        if b.re == 0:
            return self * -1j / b.imag
        # Scaled, since |b|^2 may leave the float range where the quotient does not.
        scale = 1 / (b.real.call("abs") + b.imag.call("abs"))
        unit = b * scale
        return self * (unit.conjugate() * (scale / unit.norm_squared()))

    def __rtruediv__(self, other: complex) -> Value:
        return Value.of(self.tape, other) / self

    def __pow__(self, exponent: int) -> Value:
        if exponent < 0:
            return (1 / self) ** -exponent
        if exponent < 2:
            return self if exponent else Value(self.tape, 1.0)
        if exponent % 2:
            return self ** (exponent - 1) * self
        half = self ** (exponent // 2)
        return half * half

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Value | complex
