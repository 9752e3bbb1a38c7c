"""Limits of formulas with a besselk of real order, whose series has powers t^nu.

sympy finds none of them for a symbolic order, and whether one exists depends on that order.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import sympy as sp

from kernelgen.symbolic.formula import substitute
from kernelgen.symbolic.series.laurent import Expansion, Laurent, NoSeries, as_expression, mp
from kernelgen.symbolic.special.functions import besselk_by_order, matern, matern_moment
from kernelgen.symbolic.special.orders import has_real_order

_TERMS = 5
_LOG = sp.Dummy("log_t")
_UNDEFINED = (sp.nan, sp.zoo, sp.oo, -sp.oo)

#: The coefficient of each t^a log(t)^b, by (a, b).
Terms = dict[tuple[sp.Expr, Fraction], sp.Expr]


def branch_points(expression: sp.Expr, t: sp.Symbol) -> list[sp.Expr]:
    """The functions of real order whose argument goes to zero with t."""
    return [
        node
        for node in expression.atoms(sp.besselk, besselk_by_order, matern)
        if (has_real_order(node) or not isinstance(node, sp.besselk))
        and substitute(node.args[-1], {t: sp.S.Zero}) == 0
    ]


def limit_by_powers(
    paths: Sequence[sp.Expr], t: sp.Symbol, typical: Mapping[sp.Symbol, sp.Expr]
) -> sp.Expr | None:
    """The limit that all paths share as t falls, None if there is none, or NaN if it is not found.

    It is infinite for the orders that have none. `typical` values tell which terms cancel.
    """
    limits, exponents = [], set()
    for path in paths:
        try:
            terms = _terms(path, t)
        except NoSeries:
            return sp.nan
        terms = {key: c for key, c in terms.items() if not _is_zero(c, typical)}
        limits.append(terms.pop((sp.S.Zero, Fraction(0)), sp.S.Zero))
        exponents |= {a for a, b in terms if not (a == 0 and b < 0)}
    if any(a.is_number and a <= 0 for a in exponents) or not all(
        _is_zero(other - limits[0], typical) for other in limits[1:]
    ):
        return None
    least: dict[sp.Expr, sp.Expr] = {}
    for number, rest in (a.as_coeff_Add() for a in exponents if not a.is_number):
        least[rest] = min(number, least.get(rest, number))
    exists = sp.And(*(rest + number > 0 for rest, number in least.items()))
    return sp.Piecewise((limits[0], exists), (sp.oo, True))


def _is_zero(total: sp.Expr, typical: Mapping[sp.Symbol, sp.Expr]) -> bool:
    # Orders so high that every moment is finite.
    large = {symbol: value + 64 for symbol, value in typical.items()}
    values = large if total.has(matern_moment) else typical
    terms = [term.xreplace(values).evalf(40) for term in sp.Add.make_args(total)]
    if any(term.free_symbols or term.has(*_UNDEFINED) for term in terms):
        return False
    return bool(abs(sum(terms)) <= 1e-25 * sum(map(abs, terms)))


def _terms(path: sp.Expr, t: sp.Symbol) -> Terms:
    """All that may fail to vanish."""
    path = substitute(path, {node: _near_zero(node) for node in branch_points(path, t)})
    roots: dict[sp.Expr, sp.Dummy] = {}

    def split(node: sp.Expr) -> sp.Expr:
        """With a symbol for log(t), and one for each t^nu."""
        factor, degree = sp.factor_terms(node.args[0]).as_coeff_exponent(t)
        if not degree or factor.has(t):
            return node
        if isinstance(node, sp.log):
            return sp.log(factor) + degree * _LOG
        number, rest = sp.expand(degree * node.exp).as_coeff_Add()
        # A long fraction in an exponent is stored as a decimal, and two such must still cancel.
        number = sp.Rational(f"{float(number):.13f}") if number.is_Float else number
        parts = (term.as_coeff_Mul() for term in sp.Add.make_args(rest) if term != 0)
        powers = (roots.setdefault(name, sp.Dummy(positive=True)) ** n for n, name in parts)
        return factor**node.exp * t**number * sp.Mul(*powers)

    path = path.replace(
        lambda n: isinstance(n, sp.log) or (n.is_Pow and not n.exp.is_Integer and not n.exp.has(t)),
        split,
    )
    moving = {name: Laurent.atom(name) for name in (_LOG, *roots.values())}
    moving[t] = Laurent.term(mp.one, Fraction(1))
    series = Expansion(moving, True, set(), Fraction(2 * _TERMS - 2)).series(path)
    if series.end <= 0:
        raise NoSeries
    terms: Terms = {}
    for (power, monomial), number in series.terms.items():
        atoms = dict(monomial)
        logarithms = atoms.pop(_LOG, Fraction(0))
        exponent = sp.Rational(power) + sum(
            name * sp.Rational(atoms.pop(root, 0)) for name, root in roots.items()
        )
        factor = as_expression(frozenset(atoms.items()))
        if factor.has(t, _LOG, *roots.values()):
            # A function with no series may stand for its value, if no pole magnifies the rest.
            factor = substitute(factor, {t: sp.S.Zero})
            if (exponent.is_number and exponent < 0) or factor.has(
                _LOG, *roots.values(), *_UNDEFINED
            ):
                raise NoSeries
        key = exponent, logarithms
        terms[key] = terms.get(key, sp.S.Zero) + sp.sympify(number) * factor
    return terms


def _near_zero(node: sp.Expr) -> sp.Expr:
    """The first terms of both series of DLMF 10.27.4."""
    nu, z = node.args[-2:]
    weights = [(-(z**2) / 4) ** j / sp.factorial(j) for j in range(_TERMS)]
    if isinstance(node, matern):
        n, k = node.indices
        # The terms that are infinite at zero come after the first singular one.
        moments = (matern_moment(n, k + j, nu, 0) for j in range(_TERMS))
        regular = sp.Add(*(w * m for w, m in zip(weights, moments, strict=True) if m != sp.oo))
        return regular + sp.Dummy() * z ** (2 * (nu - k))
    mu, n = sp.Dummy(), int(node.args[0]) if isinstance(node, besselk_by_order) else 0
    if nu.is_Integer and abs(nu) < _TERMS:
        raise NoSeries
    # For a high integer order, the other series is infinite term by term, and comes too late.
    signs = (sp.sign(nu),) if nu.is_Integer else (1, -1)
    total = sp.Add(
        *(
            weight * sp.gamma(order - j) * 2 ** (order - 1) * z**-order
            for order in (sign * mu for sign in signs)
            for j, weight in enumerate(weights)
        )
    )
    return substitute(total.diff(mu, n), {mu: nu})
