"""How |f(z)| grows: its degree, and bounds which prove that an orbit never comes back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import sympy as sp

Z, C = sp.symbols("z c")


@dataclass(frozen=True)
class Growth:
    """|f(z)| >= |leading| |z|^degree - the sum of |a| |z|^k over (a, k) in `lower`."""

    leading: sp.Expr
    degree: sp.Expr
    lower: tuple[tuple[sp.Expr, sp.Expr], ...]

    def slack(self, radius: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """(room, need): if room >= 0 and room^2 >= need, then |z| > radius implies |f(z)| >= |z|.

        The lower terms are summed in squares, by Cauchy-Schwarz, to spare a root for each pixel.
        """
        room = sp.Abs(self.leading, evaluate=False) * radius**self.degree - radius
        need = sp.Add(*(sp.Abs(a, evaluate=False) ** 2 * radius ** (2 * k) for a, k in self.lower))
        return room, len(self.lower) * need


def growth_of(formula: sp.Expr) -> Growth | None:
    """The bound for a sum of powers of z with one highest, or None for any other formula."""
    terms = _terms(formula)
    if not terms:
        return None
    (leading, degree, is_exact), *others = sorted(terms, key=lambda term: -term[1])
    if not is_exact or degree < 1 or any(k == degree for _, k, _ in others):
        return None
    return Growth(leading, degree, tuple((a, k) for a, k, _ in others))


def asymptote_of(formula: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """(a, d) with |f(z)| about a |z|^d far out, or None. Both may depend on the parameters."""
    if not formula.has(Z):
        return sp.Abs(formula, evaluate=formula.is_number), sp.S.Zero
    if formula == Z:
        return sp.S.One, sp.S.One
    if isinstance(formula, sp.conjugate | sp.Abs | sp.re | sp.im):
        return asymptote_of(formula.args[0])
    if formula.is_Pow:
        base = None if formula.exp.has(Z) else asymptote_of(formula.base)
        power = sp.re(formula.exp, evaluate=formula.exp.is_number)
        return base and (base[0] ** power, base[1] * power)
    parts = list(map(asymptote_of, formula.args)) if formula.is_Add or formula.is_Mul else [None]
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    if formula.is_Mul:
        return sp.Mul(*(a for a, _ in known)), sp.Add(*(d for _, d in known))
    return reduce(_dominant, known)


def _dominant(
    first: tuple[sp.Expr, sp.Expr], second: tuple[sp.Expr, sp.Expr]
) -> tuple[sp.Expr, sp.Expr]:
    (a, j), (b, k) = first, second
    if j == k:
        return sp.Piecewise((a, a >= b), (b, True)), j
    return sp.Piecewise((a, j > k), (b, True)), sp.Piecewise((j, j > k), (k, True))


def _terms(formula: sp.Expr) -> list[tuple[sp.Expr, sp.Expr, bool]] | None:
    """Terms (a, k, is_exact) that are each at most |a| |z|^k, or exactly that."""
    if not formula.has(Z):
        return [(formula, sp.S.Zero, True)]
    if isinstance(formula, sp.Piecewise):
        return None
    if formula == Z or _is_reflection(formula):
        return [(sp.S.One, sp.S.One, True)]
    if formula.is_Pow and not (formula.exp.is_Number and formula.exp > 0):
        return None
    parts = [_terms(argument) for argument in formula.args]
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    if formula.is_Add:
        return [term for part in known for term in part]
    if formula.is_Mul:
        return _product(known)
    if formula.is_Pow and len(known[0]) == 1:
        ((a, k, is_exact),) = known[0]
        return [(sp.Abs(a) ** formula.exp, k * formula.exp, is_exact)]
    if formula.is_Pow and formula.exp.is_Integer:
        return _product([known[0]] * int(formula.exp))
    if isinstance(formula, sp.conjugate | sp.Abs):
        return known[0]
    if isinstance(formula, sp.re | sp.im):
        return [(a, k, False) for a, k, _ in known[0]]
    return None


def _product(
    factors: list[list[tuple[sp.Expr, sp.Expr, bool]]],
) -> list[tuple[sp.Expr, sp.Expr, bool]] | None:
    terms = factors[0]
    for factor in factors[1:]:
        terms = [(a * b, j + k, p and q) for a, j, p in terms for b, k, q in factor]
        if len(terms) > 16:
            return None
    return terms


def _is_reflection(formula: sp.Expr) -> bool:
    """Whether this is z with the signs of its parts changed, as |Re z| + i |Im z| is."""

    def bare(part: sp.Expr) -> sp.Expr:
        part = -part if part.could_extract_minus_sign() else part
        return part.args[0] if isinstance(part, sp.Abs) else part

    real, imaginary = formula.as_independent(sp.I, as_Add=True)
    return {bare(real), bare(imaginary / sp.I)} == {sp.re(Z), sp.im(Z)}
