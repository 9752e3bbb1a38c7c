"""Derivatives along a real direction.

sympy's own need assumptions on the symbols to see through Abs, re or floor, and cannot be told
that `r` moves with `x0`.
"""

from collections.abc import Callable, Mapping
from functools import cache

import sympy as sp

from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.formula import with_fractions
from kernelgen.symbolic.parse import apply
from kernelgen.symbolic.special import functions as special
from kernelgen.symbolic.special.orders import has_real_order

#: By way of 1 / x or exp(-x), their derivatives would be NaN at zero or far from it.
_NOT_AS_REWRITTEN = (sp.acot, sp.acoth, special.sigmoid)

#: By the last argument, where sympy's own formulas cancel or divide by zero.
_SLOPES: dict[type, Callable[..., sp.Expr]] = {
    sp.jn: lambda n, z: (n * sp.jn(abs(n - 1), z) - (n + 1) * sp.jn(n + 1, z)) / (2 * n + 1),
    sp.yn: lambda n, z: sp.yn(n - 1, z) - (n + 1) * sp.yn(n, z) / z if n else -sp.yn(1, z),
    sp.elliptic_k: lambda m: special.elliptic_k_derivative(1, m),
    sp.elliptic_e: lambda m: (1 - m) * special.elliptic_k_derivative(1, m) - sp.elliptic_k(m) / 2,
}


def derivative(expression: sp.Expr, rates: Mapping[sp.Symbol, sp.Expr]) -> sp.Expr:
    """Return d(expression)/dt for a real t, given d(symbol)/dt for each symbol that moves.

    Jumps contribute nothing.
    """

    @cache
    def rate(node: sp.Expr) -> sp.Expr:
        if node.free_symbols.isdisjoint(rates):
            return sp.S.Zero
        if node.is_Symbol:
            return sp.S(rates[node])
        if node.is_Add:
            return sp.Add(*map(rate, node.args))
        if node.is_Mul and any(map(has_real_order, node.args)):
            return _with_besselk(node, rate)
        if node.is_Mul:
            return sp.Add(
                *(
                    sp.Mul(*node.args[:k], rate(factor), *node.args[k + 1 :])
                    for k, factor in enumerate(node.args)
                )
            )
        if node.is_Pow:
            base, exponent = node.args
            if isinstance(base, sp.Abs) and exponent == 2:
                (inner,) = base.args
                return 2 * apply(sp.re, sp.conjugate(inner, evaluate=False) * rate(inner))
            along_base = exponent * base ** (exponent - 1) * rate(base)
            moves = rate(exponent) != 0
            return along_base + (node * sp.log(base) * rate(exponent) if moves else 0)
        if isinstance(node, sp.Piecewise):
            return sp.Piecewise(*((rate(value), condition) for value, condition in node.args))
        if isinstance(node, sp.Min | sp.Max):
            first, rest = node.args[0], apply(node.func, *node.args[1:])
            wins = first <= rest if isinstance(node, sp.Min) else first >= rest
            return sp.Piecewise((rate(first), wins), (rate(rest), True))
        if isinstance(node, sp.sinc):
            return rate(_smooth_sinc(*node.args))
        if isinstance(node, sp.coth):
            return -rate(*node.args) / sp.sinh(*node.args) ** 2
        if type(node) in vocabulary.REWRITTEN and not isinstance(node, _NOT_AS_REWRITTEN):
            return rate(vocabulary.REWRITTEN[type(node)](*node.args))
        if has_real_order(node):
            return _with_besselk(node, rate)
        if type(node) in _SLOPES:
            return _SLOPES[type(node)](*node.args) * rate(node.args[-1])
        if isinstance(node, vocabulary.BESSEL):
            return _bessel_slope(node.func, node.order, node.argument) * rate(node.argument)
        return function_rate(node, node.args[0])

    def function_rate(node: sp.Expr, inner: sp.Expr) -> sp.Expr:
        if isinstance(node, sp.floor):
            return sp.S.Zero
        if isinstance(node, sp.tanh):
            # sympy's 1 - tanh^2 cancels for a large argument.
            return rate(inner) / sp.cosh(inner) ** 2
        if isinstance(node, sp.re | sp.im | sp.conjugate):
            return node.func(rate(inner), evaluate=rate(inner).is_number)
        if isinstance(node, sp.Abs):
            return sp.re(sp.conjugate(sp.sign(inner), evaluate=False) * rate(inner), evaluate=False)
        if isinstance(node, sp.arg):
            return sp.im(rate(inner) / inner, evaluate=False)
        if isinstance(node, sp.sign):
            # i sign(f) Im(f'/f), written without i so that a real f keeps a real result.
            ratio = rate(inner) / inner
            turn = node * (ratio - sp.conjugate(ratio, evaluate=False)) / 2
            return sp.Piecewise(
                (
                    0,
                    sp.Eq(sp.im(inner, evaluate=False), 0)
                    & sp.Eq(sp.im(rate(inner), evaluate=False), 0),
                ),
                (turn, True),
            )
        return sp.Add(
            *(
                node.fdiff(k + 1) * rate(argument)
                for k, argument in enumerate(node.args)
                if rate(argument) != 0
            )
        )

    return rate(with_fractions(expression))


def _with_besselk(product: sp.Expr, rate: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """The rate of a product with a K of real order.

    By the product rule, that of z^nu K(nu, z) would have two large terms that cancel. So the terms
    that are multiples of the product itself are added up as symbols.
    """
    others = list(sp.Mul.make_args(product))
    bessel = next(filter(has_real_order, others))
    others.remove(bessel)
    nu, z = bessel.args
    powers = [
        each
        for each in others
        if each.is_Pow
        and not (each.exp.is_Integer and each.exp > 0)
        and each.base.free_symbols <= z.free_symbols
    ]
    multiples: dict[sp.Expr, sp.Expr] = {}
    for base, exponent in [(z, -nu), *(power.args for power in powers)]:
        number, ratio = sp.factor_terms(rate(base) / base).as_coeff_Mul()
        multiples[ratio] = multiples.get(ratio, 0) + number * exponent
    multiple = sp.Add(
        # A long fraction in an exponent is stored as a decimal, and leaves a trace.
        *(ratio * n for ratio, n in multiples.items() if not (n.is_Float and abs(n) < 1e-17)),
        *(sp.log(power.base) * rate(power.exp) for power in powers if rate(power.exp) != 0),
    )
    by_order = special.besselk_by_order(1, nu, z) * rate(nu)
    return (
        product * multiple
        + sp.Mul(*others) * (by_order - apply(sp.besselk, nu - 1, z) * rate(z))
        + sp.Mul(bessel, *powers) * rate(sp.Mul(*(each for each in others if each not in powers)))
    )


def _smooth_sinc(x: sp.Expr) -> sp.Expr:
    """With a series near zero, where the quotient's derivatives cancel and a constant has none."""
    series = sp.Add(*((-1) ** n * x ** (2 * n) / sp.factorial(2 * n + 1) for n in range(10)))
    return sp.Piecewise((series, apply(sp.Abs, x) < sp.S.Half), (sp.sin(x) / x, True))


def _bessel_slope(function: type[sp.Function], order: sp.Integer, z: sp.Expr) -> sp.Expr:
    """In orders no higher than it must, since those of order 0 and 1 are the cheap ones."""
    sign = -1 if function is sp.besselk else 1
    if order == 0:
        return function(1, z) if function is sp.besseli else -function(1, z)
    if function in (sp.besselj, sp.besseli):
        # Finite at zero, as the form below is not.
        return function(order, z).fdiff()
    return sign * function(order - 1, z) - order * function(order, z) / z
