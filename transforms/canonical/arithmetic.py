"""Write a user's expression with what lanes have: arithmetic, selections and the math library."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from fractions import Fraction

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic import evaluate
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.canonical.unroll import require

#: The functions that loopy and the math library both have, each with the library's name for it.
FUNCTIONS = {"fabs": "abs"} | {
    name: name
    for name in [
        "abs",
        "sqrt",
        "rsqrt",
        "exp",
        "exp2",
        "log",
        "log1p",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
        "erf",
        "erfc",
        "floor",
        "hypot",
        "pow",
    ]
}
_EXTREMES = {"min": True, "fmin": True, "max": False, "fmax": False}
_HIGHEST_POWER = 12


def extreme(is_least: bool, a: Expression, b: Expression) -> Expression:
    """As C's fmin or fmax, which pass over a NaN."""
    otherwise = p.If(p.Comparison(b, "==", b), b, a)
    return p.If(p.Comparison(a, "<" if is_least else ">", b), a, otherwise)


class Arithmetic(ABC):
    """All in one precision. What has another type is converted to it, in one lane after another."""

    def __init__(self, callables: Mapping[str, lp.ScalarCallable], real_dtype: np.dtype) -> None:
        self.callables, self.real_dtype = callables, real_dtype
        #: What each variable that holds a root is the root of.
        self.radicands: dict[Expression, Expression] = {}

    @abstractmethod
    def dtype(self, expr: Expression) -> np.dtype: ...

    @abstractmethod
    def value_of(self, variable: p.Variable) -> Expression: ...

    @abstractmethod
    def is_safe(self, expr: Expression) -> bool:
        """Whether it may be worked out even where the condition around it fails."""

    @abstractmethod
    def by_lane(self, expr: Expression, dtype: np.dtype) -> Expression:
        """A variable that holds the user's expression, which stays as it is."""

    @abstractmethod
    def named(self, expr: Expression, stem: str = "t") -> Expression:
        """A variable that holds what `real` has returned."""

    def atom(self, expr: Expression, stem: str = "t") -> Expression:
        return self.named(self.real(expr), stem)

    def real(self, expr: Expression) -> Expression:
        dtype = self.dtype(expr)
        require(dtype.kind in "biu" or np.can_cast(dtype, self.real_dtype))
        if dtype == self.real_dtype or isinstance(expr, p.If):
            match expr:
                case p.Variable():
                    return self.value_of(expr)
                case p.Sum() | p.Product():
                    return type(expr)(tuple(map(self.real, expr.children)))
                case p.Quotient():
                    return self._quotient(self.real(expr.numerator), expr.denominator)
                case p.Power():
                    return self._power(expr)
                case p.If() if self.is_safe(expr):
                    return self._selection(
                        expr.condition, self.real(expr.then), self.real(expr.else_)
                    )
                case p.Call():
                    name = self.callables[expr.function.name].name
                    if name in FUNCTIONS:
                        return self._call(FUNCTIONS[name], *map(self.atom, expr.parameters))
                    if name in _EXTREMES:
                        operands = map(self.atom, expr.parameters)
                        return self.named(extreme(_EXTREMES[name], *operands))
        return self.by_lane(expr, self.real_dtype)

    def _call(self, name: str, *arguments: Expression) -> Expression:
        result = self.named(p.Call(p.Variable(name), arguments), f"{name}_value")
        if name == "sqrt":
            self.radicands[result] = arguments[0]
        return result

    def _quotient(self, numerator: Expression, denominator: Expression) -> Expression:
        """A root that divides becomes 1 / sqrt, for which the hardware has a quick estimate."""
        factors = list(self._factors(self.real(denominator)))
        squares = [self.radicands[f] for f in factors if f in self.radicands]
        inverses, others = [self._call("rsqrt", square) for square in squares], []
        for factor in (factor for factor in factors if factor not in self.radicands):
            if factor in squares:
                inverses += [self._call("rsqrt", factor)] * 2
            else:
                others.append(factor)
        if not inverses:
            return p.Quotient(numerator, p.Product(tuple(others)) if others[1:] else others[0])
        if others:
            # Such as 4 pi, which then leaves the loop.
            numerator = self.named(p.Quotient(numerator, self.named(p.Product(tuple(others)))))
        return p.Product((numerator, *inverses))

    def _factors(self, expr: Expression) -> Iterator[Expression]:
        if isinstance(expr, p.Product):
            yield from (factor for child in expr.children for factor in self._factors(child))
        else:
            yield expr

    def _power(self, power: p.Power) -> Expression:
        base = self.atom(power.base)
        is_number = not any(isinstance(node, p.Leaf) for node in nest.nodes_of(power.exponent))
        exponent = float(evaluate(power.exponent)) if is_number else np.nan
        if not 0 < abs(exponent) <= _HIGHEST_POWER or (2 * exponent) % 1:
            return self._call("pow", base, self.atom(power.exponent))
        count, halves = Fraction(abs(exponent)).as_integer_ratio()
        if exponent < 0 and (halves == 2 or base in self.radicands):
            return p.Product(
                (self._call("rsqrt", base if halves == 2 else self.radicands[base]),) * count
            )
        factors = (base,) * (count // halves) + ((self._call("sqrt", base),) if halves == 2 else ())
        return (
            p.Product(factors)
            if exponent > 0
            else p.Quotient(self.real_dtype.type(1), p.Product(factors))
        )

    def _selection(
        self, condition: Expression, then: Expression, otherwise: Expression
    ) -> Expression:
        """loopy's `vec` has no `and`, `or` or `not`, and compares only what has one width."""
        match condition:
            case p.LogicalNot():
                return self._selection(condition.child, otherwise, then)
            case p.LogicalAnd() | p.LogicalOr() if len(condition.children) == 1:
                return self._selection(condition.children[0], then, otherwise)
            case p.LogicalAnd() | p.LogicalOr():
                first, *rest = condition.children
                then, otherwise = self.named(then), self.named(otherwise)
                inner = self._selection(type(condition)(tuple(rest)), then, otherwise)
                is_and = isinstance(condition, p.LogicalAnd)
                return self._selection(first, *((inner, otherwise) if is_and else (then, inner)))
            case p.Variable() if isinstance(
                flag := self.value_of(condition),
                p.Comparison | p.LogicalAnd | p.LogicalOr | p.LogicalNot,
            ):
                return self._selection(flag, then, otherwise)
            case p.Comparison():
                sides = condition.left, condition.right
                dtypes = {self.dtype(side) for side in sides}
                if self.real_dtype in dtypes:
                    left, right = map(self.real, sides)
                    return p.If(p.Comparison(left, condition.operator, right), then, otherwise)
                if dtypes == {np.dtype(np.int32)}:
                    left, right = (self.by_lane(side, np.dtype(np.int32)) for side in sides)
                    return p.If(p.Comparison(left, condition.operator, right), then, otherwise)
        flag = self.by_lane(p.If(condition, 1, 0), self.real_dtype)
        return p.If(p.Comparison(flag, "!=", self.real_dtype.type(0)), then, otherwise)
