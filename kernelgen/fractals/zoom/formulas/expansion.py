"""Taylor's series of a formula with folds, for terms that cancel at a critical point.

Each |u| is written as s u + e, where s is the sign of u on the reference. So e is zero until a
pixel crosses the fold, and the formula is a polynomial whose coefficients the host can tabulate.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, reduce

import sympy as sp
from sympy.polys.rings import PolyElement

from kernelgen.errors import FormulaError
from kernelgen.fractals.zoom.formulas.arithmetic import Side

MOST_TERMS = 200
LONGEST_EXPANSION = 10 * MOST_TERMS


def too_many_terms() -> FormulaError:
    return FormulaError(f"it expands to more than {MOST_TERMS} terms")


def expanded_change(
    node: sp.Expr,
    changes: Mapping[sp.Symbol, sp.Expr],
    change_of: Callable[[sp.Expr], sp.Expr],
    tabulated: Callable[[sp.Expr], sp.Expr],
) -> sp.Expr:
    """`changes` has that of each symbol that moves, and `change_of` gives that of any part."""
    symbols, folds = [*sp.ordered(node.free_symbols)], [*sp.ordered(node.atoms(sp.Abs))]
    # The real variables of the polynomial: first those of the reference, then the small ones.
    fixed = {(x, part): part(x, evaluate=False) for x in symbols for part in (sp.re, sp.im)}
    fixed |= {(fold, Side): Side(fold.args[0]) for fold in folds}
    small = {(x, part): part(changes[x], evaluate=False) for x, part in fixed if x in changes}
    for fold in folds:
        excess = change_of(fold) - tabulated(fixed[fold, Side]) * change_of(fold.args[0])
        small[fold, Side] = sp.re(excess, evaluate=False)
    ring, *variables = sp.ring([f"v{k}" for k in range(len(fixed) + len(small))], sp.QQ_I)
    old, new = (
        dict(zip(fixed, variables, strict=False)),
        dict(zip(small, variables[len(fixed) :], strict=True)),
    )
    i = ring(sp.I)

    def times(a: PolyElement, b: PolyElement) -> PolyElement:
        if len(a) * len(b) > 100 * LONGEST_EXPANSION or len(product := a * b) > LONGEST_EXPANSION:
            raise too_many_terms()
        return product

    @cache
    def polynomial(part: sp.Expr) -> PolyElement:
        if part.is_Symbol:
            x, y = (old[part, each] + new.get((part, each), 0) for each in (sp.re, sp.im))
            return x + i * y
        if part.is_Atom:
            return ring(part)
        if part.is_Pow:
            return reduce(times, [polynomial(part.base)] * int(part.exp))
        first, *others = map(polynomial, part.args)
        if part.is_Add or part.is_Mul:
            return sum(others, first) if part.is_Add else reduce(times, others, first)
        if isinstance(part, sp.Abs):
            return old[part, Side] * real(first) + new[part, Side]
        parts = {sp.re: real(first), sp.im: real(-i * first)}
        return parts.get(part.func, parts[sp.re] - i * parts[sp.im])

    def real(value: PolyElement) -> PolyElement:
        return ring({powers: sp.QQ_I(number.x) for powers, number in value.items()})

    series: dict[sp.Expr, sp.Expr] = defaultdict(int)
    for powers, number in polynomial(node).terms():
        pairs = zip(fixed.values(), powers, strict=False)
        factor = sp.Mul(*(x ** (n % 2 if isinstance(x, Side) else n) for x, n in pairs))
        term = sp.Mul(*map(pow, small.values(), powers[len(fixed) :]))
        series[term] += sp.QQ_I.to_sympy(number) * factor
    if len(series) > MOST_TERMS:
        raise too_many_terms()
    return sp.Add(
        *((a if a.is_number else tabulated(a)) * term for term, a in series.items() if term != 1)
    )
