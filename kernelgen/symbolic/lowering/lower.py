"""Record sympy expressions on a tape as real arithmetic.

A NaN in an operand reaches the result, through comparisons too. The schedules rely on that.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import reduce

import sympy as sp
from sympy.codegen.cfunctions import log1p

from kernelgen.errors import FormulaError
from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.formula import is_complex, names_in
from kernelgen.symbolic.lowering import complex_gamma, elementary, real_order, special
from kernelgen.symbolic.lowering.bessel import bessel, spherical_bessel
from kernelgen.symbolic.lowering.tape import Tape
from kernelgen.symbolic.lowering.value import Value
from kernelgen.symbolic.special import functions, near_one
from kernelgen.symbolic.special.closed_forms import is_half_odd
from kernelgen.symbolic.special.orders import check_orders, has_real_order, takes_order

_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_SPECIAL = (*vocabulary.GAMMA, *vocabulary.OF_REALS, *vocabulary.DERIVED)
LARGEST_PRODUCT_POWER = 64
_ODD_POWERS = {sp.Rational(-n, 2) for n in range(3, LARGEST_PRODUCT_POWER, 2)}


def lower(
    tape: Tape,
    expressions: Sequence[sp.Expr],
    bindings: Mapping[sp.Symbol, Value],
) -> list[Value]:
    """Return the value of each expression, given the value of each symbol."""
    return list(map(Lowering(tape, expressions, bindings).value, expressions))


class Lowering:
    def __init__(
        self,
        tape: Tape,
        expressions: Iterable[sp.Expr],
        bindings: Mapping[sp.Symbol, Value],
        exact: bool = False,
    ) -> None:
        self.tape = tape
        self.values: dict[sp.Basic, Value] = dict(bindings)
        self.complex_names: Set[str] = names_in(s for s, v in bindings.items() if not v.is_real)
        # Where a jump follows, x / h must be a division: 49 * (1 / 49) is below 1.
        self.exact = self if exact else Lowering(tape, (), bindings, exact=True)

        nodes = {node for expression in expressions for node in sp.preorder_traversal(expression)}
        self.inverse_roots = {
            node.base
            for node in nodes
            if node.is_Pow
            and node.exp.is_Rational
            and node.exp.q == 2
            and node.exp < 0
            and node.base.is_nonnegative
        }
        self.popularity = Counter(f for n in nodes if n.is_Mul for f in self._pieces(n.args))

    def value(self, node: sp.Basic) -> Value:
        if node not in self.values:
            self.values[node] = self._lower(node)
        return self.values[node]

    def real(self, node: sp.Basic, purpose: str) -> Value:
        value = self.value(node)
        if not value.is_real:
            raise FormulaError(f"{purpose} needs real values, and {node} is complex")
        return value

    def _lower(self, node: sp.Basic) -> Value:
        if node.is_number:
            return Value.of(self.tape, math.nan if node is sp.nan else complex(node))
        if (exact_form := near_one.with_expm1(node)) is not node:
            return self.value(exact_form)
        if node.is_Add:
            return reduce(Value.__add__, sorted(map(self.value, node.args), key=lambda v: v.depth))
        if node.is_Mul:
            return self._product(node.args)
        if node.is_Pow:
            return self._power(*node.args)
        if isinstance(node, sp.Piecewise):
            result = Value(self.tape, math.nan)
            for piece, condition in reversed(node.args):
                result = self.exact.choose(condition, self.value(piece), result)
            return result
        if isinstance(node, vocabulary.Switch):
            size, near, far = map(self.value, node.args)
            return size.select("<", 1, near, far)
        if isinstance(node, vocabulary.Polynomial):
            variable, *coefficients = node.args
            return elementary.polynomial(list(map(complex, coefficients)), self.value(variable))
        if type(node) in vocabulary.REWRITTEN:
            return self.value(vocabulary.REWRITTEN[type(node)](*node.args))
        if isinstance(node, sp.Min | sp.Max | sp.atan2):
            name = type(node).__name__
            operands = [self.real(argument, name) for argument in node.args]
            return reduce(lambda a, b: a.call(name.lower(), b), operands)
        if isinstance(node, _SPECIAL) or has_real_order(node):
            return self._special(node)
        if isinstance(node, vocabulary.SPHERICAL_BESSEL):
            return spherical_bessel(type(node).__name__, int(node.order), self.value(node.argument))
        if isinstance(node, vocabulary.BESSEL):
            return bessel(type(node).__name__, int(node.order), self.value(node.argument))
        return self._function(node, *node.args)

    def _function(self, node: sp.Basic, argument: sp.Expr) -> Value:
        match node:
            case sp.exp():
                return self._exp(argument)
            case sp.log() if argument.is_Pow and argument.exp == sp.S.Half:
                return 0.5 * self.value(sp.log(argument.base, evaluate=False))
            case sp.log() if (excess := near_one.excess_over_one(argument)) is not None:
                exact_sum = near_one.with_expm1(argument)
                return self.value(
                    near_one.log_of_sum(excess, None if exact_sum is argument else exact_sum)
                )
            case log1p() if self._is_complex(argument):
                return elementary.log1p(self.value(argument))
            case functions.erfcx():
                return elementary.erfcx(self.value(argument))
            case functions.rint():
                return self.exact.value(argument).map(lambda part: self.tape.call("round", part))
            case sp.log() if self._is_complex(argument):
                return elementary.log(self.value(argument))
            case sp.re():
                return self.value(argument).real
            case sp.im():
                z = self.value(argument)
                return z.select("<=", math.inf, 0, math.nan) if z.is_real else z.imag
            case sp.conjugate():
                return self.value(argument).conjugate()
            case sp.Abs():
                return elementary.magnitude(self.value(argument))
            case sp.arg():
                return elementary.phase(self.value(argument))
            case sp.sign():
                return elementary.sign(self.exact.value(argument))
            case sp.floor():
                return self.exact.value(argument).map(lambda part: self.tape.call("floor", part))
        return elementary.apply(type(node).__name__, self.value(argument))

    def _special(self, node: sp.Expr) -> Value:
        check_orders(type(node), node.args)
        name = "besselk of this order" if has_real_order(node) else type(node).__name__
        if has_real_order(node) and is_half_odd(node.order):
            return real_order.half_order_besselk(node.order, self.value(node.argument))
        if isinstance(node, vocabulary.GAMMA) and self._is_complex(node.args[-1]):
            function = getattr(complex_gamma, name)
            return function(*map(int, node.args[:-1]), self.value(node.args[-1]))
        lowering = self.exact if isinstance(node, functions.Mod) else self
        values = [lowering.real(argument, name) for argument in node.args]
        order = int(node.args[0]) if takes_order(type(node)) else 0
        match node:
            case functions.Mod():
                return values[0].call("mod", values[1])
            case sp.besselk() | functions.besselk_by_order():
                return real_order.besselk(order, *values[-2:])
            case functions.matern():
                return real_order.matern(node.indices[0], node.indices[1], *values[-2:])
            case sp.elliptic_e():
                return special.elliptic_e(self.value(1 - node.args[-1]))
            case sp.elliptic_k() | functions.elliptic_k_derivative():
                return special.elliptic_k(order, values[-1], self.value(1 - node.args[-1]))
        arguments = (order, values[1]) if takes_order(type(node)) else values
        return special.OF_REALS[type(node)](*arguments)

    def _is_complex(self, node: sp.Expr) -> bool:
        return is_complex(node, self.complex_names)

    def _product(self, factors: Sequence[sp.Expr]) -> Value:
        numbers = sp.Mul(*(factor for factor in factors if factor.is_number))
        factors = [numbers, *(factor for factor in factors if not factor.is_number)]
        if self.exact is self:
            above, below = sp.fraction(sp.Mul(*factors), exact=True)
            if below != 1:
                return self._ordered(sp.Mul.make_args(above)) / self.value(below)
        return self._ordered(factors)

    def _ordered(self, factors: Sequence[sp.Expr]) -> Value:
        """Multiply what can be hoisted first, then what others share, then what is ready."""

        def order(factor: sp.Expr) -> tuple[int, int, bool, int]:
            value = self.value(factor)
            return value.depth, -self.popularity[factor], not value.is_real, value.delay

        return reduce(Value.__mul__, map(self.value, sorted(self._pieces(factors), key=order)))

    def _pieces(self, factors: Iterable[sp.Expr]) -> Iterator[sp.Expr]:
        """So that q / r^3 can be (q / r) / r^2, a shorter chain that a potential shares."""
        for f in factors:
            if f.is_Pow and f.exp in _ODD_POWERS and not f.is_number:
                root = sp.Pow(f.base, -sp.S.Half, evaluate=False)
                yield from (root, sp.Pow(root, -f.exp.p - 1, evaluate=False))
            else:
                yield f

    def _exp(self, argument: sp.Expr) -> Value:
        value = self.value(argument)
        factors = sp.Mul.make_args(argument)
        hoisted = [factor for factor in factors if self.value(factor).depth < value.depth]
        is_rounded = any(f not in (1, -1) for f in hoisted) or len(factors) > len(hoisted) + 1
        if value.is_real and is_rounded:
            # The change of base joins a product that is rounded anyway.
            return self._product([*factors, 1 / sp.log(2)]).call("exp2")
        return elementary.exp(value)

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Value:
        if exponent.is_Float and (2 * float(exponent)).is_integer():
            exponent = sp.Rational(exponent)
        if isinstance(base, sp.Abs) and exponent.is_Integer and exponent.is_even:
            return self.value(base.args[0]).norm_squared() ** (int(exponent) // 2)
        value, is_complex = self.value(base), self._is_complex(base)
        if exponent.is_Integer and (is_complex or abs(exponent) <= LARGEST_PRODUCT_POWER):
            if exponent < 0 and base in self.inverse_roots:
                return value.call("rsqrt") ** (-2 * int(exponent))
            return value ** int(exponent)
        if exponent.is_Rational and exponent.q == 2 and abs(exponent) <= LARGEST_PRODUCT_POWER:
            return self.raised(value, exponent, is_complex)
        if base.is_number and base.is_positive:
            return self._exp(exponent * sp.log(base).evalf(20))
        if is_complex or self._is_complex(exponent):
            return elementary.power(value, self.value(exponent))
        return value.call("pow", self.value(exponent))

    @staticmethod
    def raised(value: Value, exponent: sp.Rational, is_complex: bool) -> Value:
        """A whole or half-integer power, by products."""
        if exponent.is_Integer:
            return value ** int(exponent)
        if is_complex:
            return elementary.sqrt(value) ** int(exponent.p)
        if exponent < 0:
            return value.call("rsqrt") ** int(-exponent.p)
        return value.call("sqrt") * value ** int(exponent.p // 2)

    def choose(self, condition: sp.Basic, then: Value, otherwise: Value) -> Value:
        """`then if condition else otherwise`, and NaN where a NaN leaves that open."""
        if condition in (sp.true, sp.false):
            return then if condition else otherwise
        if type(condition) in vocabulary.COMPARISONS:
            return self._compare(condition, then, otherwise, math.nan)
        truth = self._truth(condition)
        return truth.select("==", 1, then, truth.select("==", 0, otherwise, math.nan))

    def _compare(self, condition: sp.Basic, then: Value, otherwise: Value, unknown: float) -> Value:
        comparison = vocabulary.COMPARISONS[type(condition)]
        if comparison in ("==", "!="):
            gap = elementary.magnitude(self.value(condition.lhs) - self.value(condition.rhs))
            equal, unequal = (then, otherwise) if comparison == "==" else (otherwise, then)
            return gap.select("==", 0, equal, gap.select(">", 0, unequal, unknown))
        a, b = (self.real(side, "a comparison") for side in condition.args)
        # A case that is NaN with both sides can take the NaN, which saves a comparison.
        for test, first, last in (
            (comparison, then, otherwise),
            (_OPPOSITE[comparison], otherwise, then),
        ):
            parts = last.parts(not (first.is_real and last.is_real))
            if all(self.tape.is_nan_with(part, side.re) for part in parts for side in (a, b)):
                return a.select(test, b, first, last)
        return a.select(comparison, b, then, a.select(_OPPOSITE[comparison], b, otherwise, unknown))

    def _truth(self, condition: sp.Basic) -> Value:
        """1, 0, or one half for unknown, so that `False and unknown` is false."""
        if isinstance(condition, sp.ITE):
            return self._truth(condition.to_nnf())
        if isinstance(condition, sp.Not):
            return 1 - self._truth(condition.args[0])
        if isinstance(condition, sp.And | sp.Or):
            keep = "<" if isinstance(condition, sp.And) else ">"
            return reduce(lambda a, b: a.select(keep, b, a, b), map(self._truth, condition.args))
        return self._compare(condition, Value(self.tape, 1.0), Value(self.tape, 0.0), 0.5)
