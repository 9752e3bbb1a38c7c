"""Lower hazardous products with each factor's power of two kept apart from its mantissa.

    d / r^3   ->   2^(-2n) * d' / r'^3,   where d' = d / 2^n and r' = r / 2^n is near 1

Scaling by a power of two is exact, so this rounds as the usual form does wherever that is in range.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce

import sympy as sp
from sympy.codegen.cfunctions import expm1

from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.growth import Growth
from kernelgen.symbolic.lowering import elementary
from kernelgen.symbolic.lowering.lower import LARGEST_PRODUCT_POWER, Lowering
from kernelgen.symbolic.lowering.tape import Tape
from kernelgen.symbolic.lowering.value import Value

#: Beyond this, sinh and cosh are exponentials.
_FAR = 20.0
_NO_EXPONENT = -1e35


@dataclass(frozen=True)
class _Scaled:
    mantissa: Value
    #: A sum of symbols that stand for whole numbers, so that equal exponents are seen to be equal.
    exponent: sp.Expr = sp.S.Zero

    def __mul__(self, other: _Scaled) -> _Scaled:
        return _Scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)


def lower_scaled(
    tape: Tape,
    expressions: Sequence[sp.Expr],
    bindings: Mapping[sp.Symbol, Value],
    growth: Growth,
    square: sp.Symbol,
) -> list[Value]:
    """As `lower`. `square` is the symbol of the squared distance."""
    return list(
        map(_ScaledLowering(tape, expressions, bindings, growth, square).value, expressions)
    )


class _ScaledLowering(Lowering):
    def __init__(
        self,
        tape: Tape,
        expressions: Sequence[sp.Expr],
        bindings: Mapping[sp.Symbol, Value],
        growth: Growth,
        square: sp.Symbol,
    ) -> None:
        super().__init__(tape, expressions, bindings)
        self._expressions, self._bindings = expressions, bindings
        self._growth, self._square = growth, square
        self._scaled, self._degree = cache(self._scale), cache(self._homogeneous_degree)
        self._names: dict[Value, sp.Symbol] = {}

    def _lower(self, node: sp.Basic) -> Value:
        if not self._growth.is_hazard(node):
            return super()._lower(node)
        scaled = self._scaled(node)
        return self._shifted(scaled.mantissa, self.value(scaled.exponent))

    def _shifted(self, mantissa: Value, exponent: Value) -> Value:
        if exponent.is_zero:
            return mantissa
        first, second = self._calls("power_of_two", exponent)
        return mantissa * first * second

    def _calls(self, function: str, argument: Value) -> list[Value]:
        return [Value(self.tape, part) for part in self.tape.calls(function, 2, argument.re)]

    def _named(self, exponent: Value) -> sp.Symbol:
        name = self._names.setdefault(
            exponent, sp.Symbol(f"exponent {len(self._names)}", real=True)
        )
        self.values[name] = exponent
        return name

    def _normalised(self, mantissa: Value, exponent: sp.Expr = sp.S.Zero) -> _Scaled:
        n, shrink = self._calls("exponent", _size(mantissa))
        return _Scaled(mantissa * shrink * shrink, exponent + 2 * self._named(n))

    @cached_property
    def _at_unit_distance(self) -> tuple[Lowering, sp.Symbol]:
        """The lowering with every length divided by 2^n, and n."""
        n, shrink = self._calls("exponent", self.values[self._square])
        lengths = {
            symbol: reduce(Value.__mul__, [shrink] * degree, self.values[symbol])
            for symbol, degree in self._growth.lengths.items()
        }
        return Lowering(self.tape, self._expressions, {**self._bindings, **lengths}), self._named(n)

    def _homogeneous_degree(self, node: sp.Basic) -> sp.Expr | None:
        """The k for which scaling all lengths by s scales the node by s^k, if there is one."""
        if node in self._growth.lengths:
            return sp.S(self._growth.lengths[node])
        if node.free_symbols.isdisjoint(self._growth.lengths):
            return sp.S.Zero if self._growth.is_moderate(node) else None
        if node.is_Pow and node.exp.is_Rational and (degree := self._degree(node.base)) is not None:
            degree *= node.exp
            return degree if degree.is_Integer and abs(degree) <= LARGEST_PRODUCT_POWER else None
        if not (node.is_Add or node.is_Mul or isinstance(node, sp.Abs)):
            return None
        degrees = list(map(self._degree, node.args))
        if None in degrees:
            return None
        return sp.Add(*degrees) if node.is_Mul else degrees[0] if len({*degrees}) == 1 else None

    def _scale(self, node: sp.Expr) -> _Scaled:
        growth, degree = self._growth, self._degree(node)
        rates = growth.rates(node)
        # Strengths and one per-point value may ride in a mantissa, and more could overflow it.
        is_light = max(abs(rates[2:] - rates[:2])) <= 1
        if degree is not None and is_light and node.has(*growth.lengths):
            lowering, n = self._at_unit_distance
            return _Scaled(lowering.value(node), degree * n)
        if node.is_Mul:
            factors = sorted(map(self._scaled, node.args), key=lambda each: each.mantissa.depth)
            return reduce(_Scaled.__mul__, factors)
        if not growth.is_moderate(node) and (scaled := self._large(node)):
            return scaled
        value = self.value(node)
        return _Scaled(value) if node.is_Symbol and not rates.any() else self._split(value)

    def _split(self, value: Value) -> _Scaled:
        is_constant = all(isinstance(part, float) for part in value.parts(True))
        return _Scaled(value) if is_constant else self._normalised(value)

    def _large(self, node: sp.Expr) -> _Scaled | None:
        match node:
            case sp.Add():
                return self._sum(list(map(self._scaled, node.args)))
            case sp.Pow() if node.base.is_number:
                return (
                    self._exponential(self.value(node.exp * sp.log(node.base)))
                    if node.base.is_positive
                    else None
                )
            case sp.Pow():
                return self._raised(*node.args)
            case sp.exp():
                return self._exponential(self.value(node.args[0]))
            case sp.sinh() | sp.cosh():
                z = self.value(node.args[0])
                near = z.real.select(">", _FAR, _FAR, z.real.select("<", -_FAR, -_FAR, z.real))
                rest = self._exponential((z.real - near).call("abs"))
                return self._split(elementary.apply(type(node).__name__, near + 1j * z.imag)) * rest
            case expm1():
                z = self.value(node.args[0])
                near = z.real.select(">", 2 * _FAR, 2 * _FAR, z.real)
                rest = self._exponential(z.real.select(">", 2 * _FAR, z.real - near, 0))
                return self._split(elementary.apply("expm1", near + 1j * z.imag)) * rest
            case sp.Piecewise():
                cases = [(self._scaled(piece), condition) for piece, condition in node.args]
                mantissa, exponent = Value(self.tape, math.nan), Value(self.tape, 0.0)
                for piece, condition in reversed(cases):
                    mantissa = self.exact.choose(condition, piece.mantissa, mantissa)
                    exponent = self.exact.choose(condition, self.value(piece.exponent), exponent)
                return _Scaled(mantissa, self._named(exponent))
            case sp.sech() | sp.csch():
                return self._scaled(vocabulary.REWRITTEN[type(node)](*node.args))
            case sp.re() | sp.im() | sp.conjugate() | sp.Abs():
                inner, name = self._scaled(node.args[0]), sp.Dummy()
                part = Lowering(self.tape, (), {name: inner.mantissa})
                return _Scaled(part.value(node.func(name, evaluate=False)), inner.exponent)
        return None

    def _exponential(self, z: Value) -> _Scaled:
        if z.re == 0:
            return _Scaled(elementary.exp(z))
        mantissa, exponent = self._calls("scaled_exp", z.real)
        return _Scaled(mantissa * elementary.cis(z.imag), self._named(exponent))

    def _sum(self, terms: list[_Scaled]) -> _Scaled:
        groups: dict[sp.Expr, Value] = {}
        for term in terms:
            groups[term.exponent] = term.mantissa + groups.get(term.exponent, 0)
        if len(groups) == 1:
            return _Scaled(*groups.values(), *groups)
        # A zero must not push the other terms out of range.
        exponents = [
            _size(m).select("==", 0, _NO_EXPONENT, self.value(e)) for e, m in groups.items()
        ]
        largest = reduce(lambda a, b: a.select(">", b, a, b), exponents)
        aligned = map(self._shifted, groups.values(), [each - largest for each in exponents])
        return _Scaled(reduce(Value.__add__, aligned), self._named(largest))

    def _raised(self, base: sp.Expr, exponent: sp.Expr) -> _Scaled | None:
        number, rest = exponent.as_coeff_Add()
        if abs(number) > LARGEST_PRODUCT_POWER:
            return None
        number = sp.Rational(number)
        if rest or number.q > 2:
            # Where another base is zero, its two powers could be zero and infinity.
            whole = int(number) if base == self._square or not rest else 0
            if not whole:
                return None
            remainder = self.value(sp.Pow(base, exponent - whole, evaluate=False))
            return self._split(remainder) * self._scaled(sp.Pow(base, whole))
        scaled = self._scaled(base)
        mantissa, power = scaled.mantissa, scaled.exponent
        if any(
            not (term * number).as_coeff_Mul()[0].is_Integer for term in sp.Add.make_args(power)
        ):
            half = (self.value(power) * 0.5).call("floor")
            mantissa, power = mantissa * (self.value(power) - 2 * half + 1), 2 * self._named(half)
        # A sum may have cancelled, and one component of d may be far below the distance.
        if base != self._square and (self._degree(base) or not self._growth.is_moderate(base)):
            scaled = self._normalised(mantissa, power)
            mantissa, power = scaled.mantissa, scaled.exponent
        return _Scaled(self.raised(mantissa, number, self._is_complex(base)), power * number)


def _size(value: Value) -> Value:
    """Zero only for zero, and else within a factor of two of the modulus, up to its sign."""
    return value if value.is_real else value.real.call("abs") + value.imag.call("abs")
