"""Limits of formulas with many functions, on which sympy's own `limit` can take hours."""

from contextlib import suppress
from fractions import Fraction

import sympy as sp

from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.formula import names_in, substitute
from kernelgen.symbolic.parse import apply
from kernelgen.symbolic.series.laurent import Expansion, Laurent, NoSeries, as_expression, mp

_FEW_FUNCTIONS = 4
_MOST_PARTS = 64
_DEPTHS = (4, 16)
_TAYLOR_TERMS = 5


def limit_at_zero(expression: sp.Expr, t: sp.Symbol) -> sp.Expr:
    """A candidate for the limit as a positive `t` falls, or NaN. Compare it with numbers."""
    known: dict[sp.Expr, sp.Expr] = {}

    def limit(node: sp.Expr) -> sp.Expr:
        if not node.has(t):
            return node
        if node not in known:
            known[node] = sp.nan
            if len(known) <= _MOST_PARTS:
                known[node] = find(node)
        return known[node]

    def find(node: sp.Expr) -> sp.Expr:
        is_short = sum(function.has(t) for function in node.atoms(sp.Function)) <= _FEW_FUNCTIONS
        # sympy has no series for polygamma at its pole.
        if is_short and not node.has(sp.polygamma):
            return sp.limit(node, t, 0, "+")
        if (term := _constant_term(node, t)) is not None:
            return term
        if node.is_Mul:
            regular, others = sp.sift(node.args, lambda f: bool(_value(f, t)), binary=True)
            if regular:
                return sp.Mul(*map(limit, regular), limit(sp.Mul(*others)))
        return apply(node.func, *map(limit, node.args))

    return limit(expression)


def _value(node: sp.Expr, t: sp.Symbol) -> sp.Expr | None:
    """At t = 0, if it is defined there."""
    value = substitute(node, {t: sp.S.Zero})
    return None if value.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.AccumBounds) else value


def _constant_term(expression: sp.Expr, t: sp.Symbol) -> sp.Expr | None:
    """That of the series in t, if the series has no pole."""
    moving, names = {t: Laurent.term(mp.one, Fraction(1))}, names_in([expression]) - {t.name}
    polynomials = {
        node: polynomial
        for node in expression.atoms(sp.Pow, *vocabulary.ELEMENTARY, *vocabulary.BESSEL)
        if (polynomial := _taylor(node, t)) is not None
    }
    expression = substitute(expression, polynomials)
    with suppress(NoSeries):
        for depth in _DEPTHS:
            series = Expansion(moving, True, names, Fraction(depth)).series(expression)
            if series.end > 0:
                terms = [
                    sp.sympify(number) * t ** sp.Rational(power) * as_expression(monomial)
                    for (power, monomial), number in series.terms.items()
                    if power <= 0
                ]
                return None if any(term.has(t) for term in terms) else sp.Add(*terms)
    return None


def _taylor(node: sp.Expr, t: sp.Symbol) -> sp.Expr | None:
    """The first terms of a function about a symbolic point, for which `Expansion` has no rule."""
    if node.is_Pow and (node.exp.has(t) or (node.exp.is_Integer and node.exp > 0)):
        return None
    inner, z = node.base if node.is_Pow else node.args[-1], sp.Dummy()
    if not inner.has(t) or (point := _value(inner, t)) is None or point.is_number:
        return None
    slope, terms = z**node.exp if node.is_Pow else node.func(*node.args[:-1], z), []
    for n in range(_TAYLOR_TERMS):
        terms.append(substitute(slope, {z: point}) * (inner - point) ** n / sp.factorial(n))
        slope = slope.diff(z)
    return sp.Add(*terms)
