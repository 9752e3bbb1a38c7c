"""Pull common factors out of sums. Nothing is expanded, so no cancellation is introduced."""

from collections import Counter
from collections.abc import Set

import sympy as sp

Powers = dict[sp.Expr, sp.Expr]


def factor_sums(expression: sp.Expr) -> sp.Expr:
    """Apply Horner's rule greedily, the most widely shared factor first.

        q0/r + d0*d0*q0/r**3 + d0*d1*q1/r**3   ->   (q0 + d0*(d0*q0 + d1*q1)/r**2) / r

    The result is unevaluated, and only fit for lowering.
    """
    if isinstance(expression, sp.log):
        base, exponent = expression.args[0].as_base_exp()
        if exponent == sp.S.Half and base.is_nonnegative:
            # So that the half can join a scale.
            return _product([exponent, sp.log(base, evaluate=False)])
    if expression.is_Mul:
        return _product([factor_sums(factor) for factor in expression.args])
    if expression.is_Add:
        return _horner([_powers(term) for term in expression.args])
    return expression


def split_scale(expression: sp.Expr, varying: Set[sp.Symbol]) -> tuple[sp.Expr, sp.Expr]:
    """Return (scale, rest), where the scale has all the factors free of `varying`."""
    factors = sp.Mul.make_args(expression)
    fixed = [factor for factor in factors if factor.free_symbols.isdisjoint(varying)]
    return sp.Mul(*fixed), _product([factor for factor in factors if factor not in fixed])


def _product(factors: list[sp.Expr]) -> sp.Expr:
    flat = [part for factor in factors for part in sp.Mul.make_args(factor) if part != 1]
    return sp.Mul(*sorted(flat, key=sp.default_sort_key), evaluate=False)


def _powers(term: sp.Expr) -> Powers:
    powers: Powers = {}
    for factor in sp.Mul.make_args(term):
        if factor.is_Number and factor.is_negative and factor != -1:
            powers[sp.S.NegativeOne] = powers[-factor] = sp.S.One
        elif factor.is_Pow and factor.exp.is_Rational and not factor.is_number:
            powers[factor.base] = factor.exp
        else:
            powers[factor] = sp.S.One
    return powers


def _horner(terms: list[Powers]) -> sp.Expr:
    parts = []
    while True:
        counts = Counter(
            (base, bool(exponent > 0))
            for term in terms
            for base, exponent in term.items()
            if base not in (1, -1)
        )
        # A number is worth pulling out only of the whole sum.
        shared = [
            key
            for key, count in counts.items()
            if count > 1 and (count == len(terms) or not key[0].is_number)
        ]
        if not shared:
            break
        base, upward = min(shared, key=lambda key: (-counts[key], sp.default_sort_key(key[0])))
        inside = [term for term in terms if base in term and bool(term[base] > 0) == upward]
        terms = [term for term in terms if term not in inside]
        least = min((term[base] for term in inside), key=abs)
        reduced = [
            {b: e for b, e in {**term, base: term[base] - least}.items() if e != 0}
            for term in inside
        ]
        parts.append(_product([_raised(base, least), _horner(reduced)]))
    parts += [_product([_raised(*power) for power in term.items()]) for term in terms]
    # In one order, so that a sum that comes up twice is lowered once.
    return sp.Add(*sorted(parts, key=sp.default_sort_key), evaluate=False)


def _raised(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    return factor_sums(base) if exponent == 1 else sp.Pow(base, exponent, evaluate=False)
