"""The formula for how far an orbit is from a nearby one, derived so that nothing cancels.

With z = Z + delta and c = C + shift, the step of z**2 + c is

    delta -> (2 Z + delta) delta + shift.

A coefficient that is a sum over powers of Z vanishes somewhere, and would cancel there in floats.
It becomes a *column*, which is tabulated along the reference orbit in high precision.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache, partial

import sympy as sp

from kernelgen.errors import FormulaError
from kernelgen.fractals.growth import C, Z
from kernelgen.fractals.zoom.formulas.expansion import LONGEST_EXPANSION, MOST_TERMS, too_many_terms
from kernelgen.fractals.zoom.formulas.folds import (
    FoldedDifferences,
    bar,
    change_of_power,
    has_fold,
    is_even_modulus,
    is_whole_power,
    not_served,
    with_atoms,
)
from kernelgen.ir.spec import key_of

# No formula's text can spell these names.
Z_BAR, C_BAR, DELTA, SHIFT = sp.symbols("#z_bar #c_bar #delta #shift")
_GENERATORS = (Z, Z_BAR, C, C_BAR)

#: Taylor's series of a higher degree cancels once delta is as large as Z.
HIGHEST_DEGREE = 32
_MOST_ANCHORS = 8


def symbol(kind: str, index: int) -> sp.Symbol:
    return sp.Symbol(f"#{kind}{index}")


@dataclass(frozen=True)
class Difference:
    #: The next delta and the first, in DELTA, SHIFT and the symbols "column" and "constant".
    step: sp.Expr
    start: sp.Expr
    #: Polynomials in Z, C, their conjugates and the symbols "atom" and "anchor". The first column
    #: is Z, and constants do not have Z.
    columns: tuple[sp.Expr, ...]
    constants: tuple[sp.Expr, ...]
    #: For each anchor, the column that holds Z - anchor. Anchors are the critical points, where
    #: differences collapse. A pixel that comes near one goes on from that point's own orbit.
    anchors: tuple[int, ...]
    #: The formula and its start, as such polynomials.
    formula: sp.Expr
    first: sp.Expr
    #: The parts of the formula that have neither z nor c.
    atoms: tuple[sp.Expr, ...]
    #: The coefficients, highest first, whose roots are the critical points other than zero.
    critical: tuple[sp.Expr, ...]
    #: Whether the formula is in the conjugate of z alone, so that those roots are conjugates.
    mirrored: bool
    #: For each `Abs`, the symbol of its argument on the reference, and that argument.
    #: With these, the formula and the columns are polynomials only piecewise.
    folds: tuple[tuple[sp.Expr, sp.Expr], ...]
    #: Where the critical points are not known, the points that stand in for them as anchors.
    guesses: tuple[sp.Expr, ...]

    def tuning_key(self) -> str:
        # Records are filed under a key that has no guessed anchors.
        known = slice(-len(self.guesses) or None)
        return key_of(
            "Difference",
            self.step,
            self.start,
            self.columns[known],
            self.constants,
            self.anchors[known],
            self.formula,
            self.first,
            self.atoms,
            self.critical,
            self.mirrored,
        )

    @property
    def is_holomorphic(self) -> bool:
        return not self.step.atoms(sp.Function)

    @property
    def starts_at_anchor(self) -> bool:
        """Whether the centre's orbit is sure to be the first anchor's."""
        return self.first == 0 and self.anchors[0] == 0


@lru_cache(maxsize=32)
def difference_of(
    formula: sp.Expr, start: sp.Expr, complex_names: frozenset[str] = frozenset()
) -> Difference:
    """Raises `FormulaError` unless both are polynomials in z, c, their conjugates and the `Abs` of
    real values."""
    parts = _Parts()
    if has_fold(formula):
        polynomial, step, folds = _folded(parts, formula, complex_names)
    else:
        polynomial, folds = parts.polynomial(formula), ()
        step = _step(parts, polynomial)
    first, first_delta = _start(parts, start, complex_names)

    mirrored = not (folds or polynomial.has(Z))
    critical, guesses = [], []
    if not folds and (mirrored or not polynomial.has(Z_BAR)):
        variable = Z_BAR if mirrored else Z
        critical = sp.Poly(_expanded(polynomial).diff(variable).as_expr(), variable).all_coeffs()
    elif first != 0 and not first.has(C, C_BAR):
        # People start at a critical point, and a fold mirrors it.
        guesses = [first] if first.is_Rational or not folds else [first, bar(first)]
        guesses += [-each for each in guesses] if folds else []
    anchors = [0] if len(critical) < 2 or critical[-1] == 0 else []
    while critical and critical[-1] == 0:
        critical.pop()
    for k in range(len(guesses) or min(len(critical) - 1, _MOST_ANCHORS)):
        anchors.append(_index(parts.columns, Z - symbol("anchor", k)))
    return Difference(
        step,
        first_delta,
        tuple(parts.columns),
        tuple(parts.constants),
        tuple(anchors),
        polynomial,
        first,
        tuple(parts.atoms),
        tuple(critical),
        mirrored,
        folds,
        tuple(guesses),
    )


def _step(parts: "_Parts", polynomial: sp.Expr) -> sp.Expr:
    expanded = _expanded(polynomial)
    powers = {monomial[:2] for monomial in expanded.monoms()} - {(0, 0)}
    if len(powers) == 1:
        ((i, j),) = powers
        terms = (a * C**k * C_BAR**m for (*n, k, m), a in expanded.terms() if any(n))
        factor = sp.Add(*terms)
        scale = parts.coefficient(factor) + parts.change(_expanded(factor), moves_z=False)
        return scale * _change_of_monomial(i, j) + parts.change(expanded, moves_z=False)
    if max(map(sum, powers), default=0) > HIGHEST_DEGREE:
        raise FormulaError(f"it has several powers of z, and a degree above {HIGHEST_DEGREE}")
    return parts.change(expanded, moves_z=True)


def _start(
    parts: "_Parts", start: sp.Expr, complex_names: frozenset[str]
) -> tuple[sp.Expr, sp.Expr]:
    """The first z, and the first delta."""
    if has_fold(start):
        return _folded(parts, start, complex_names)[:2]
    first = parts.polynomial(start)
    return first, parts.change(_expanded(first), moves_z=False)


def _folded(
    parts: "_Parts", formula: sp.Expr, complex_names: frozenset[str]
) -> tuple[sp.Expr, sp.Expr, tuple[tuple[sp.Expr, sp.Expr], ...]]:
    """The formula with its atoms named, its change and its folds."""
    named = with_atoms(formula, complex_names, parts.atom)
    if (size := sum(1 for _ in sp.preorder_traversal(named))) > MOST_TERMS:
        raise FormulaError(f"it has {size} operations, and with Abs the limit is {MOST_TERMS}")
    differences = FoldedDifferences({Z: DELTA, C: SHIFT}, parts.tabulated)
    return named, differences.change(named), tuple(differences.folds.items())


def _change_of_monomial(i: int, j: int) -> sp.Expr:
    """Of z**i conjugate(z)**j."""
    old = symbol("column", 0)
    change = partial(change_of_power, old, DELTA)
    if not j:
        return change(i)
    return change(i) * bar((old + DELTA) ** j) + old**i * bar(change(j))


def _index(known: list[sp.Expr], expression: sp.Expr) -> int:
    if expression not in known:
        known.append(expression)
    return known.index(expression)


def _expanded(polynomial: sp.Expr) -> sp.Poly:
    def length(node: sp.Expr) -> int:
        """No fewer than the terms that expanding gives."""
        if node.is_Pow:
            count = math.comb(length(node.base) + int(node.exp) - 1, int(node.exp))
        else:
            count = (sum if node.is_Add else math.prod)(map(length, node.args))
        if count > LONGEST_EXPANSION:
            raise too_many_terms()
        return count

    length(polynomial)
    return sp.Poly(polynomial, *_GENERATORS)


class _Parts:
    """Names what the host evaluates, as a derivation meets it."""

    def __init__(self) -> None:
        self.atoms: list[sp.Expr] = []
        self.columns: list[sp.Expr] = [Z]
        self.constants: list[sp.Expr] = []

    def atom(self, node: sp.Expr) -> sp.Symbol:
        return symbol("atom", _index(self.atoms, node))

    def tabulated(self, node: sp.Expr) -> sp.Symbol:
        kind, known = ("column", self.columns) if node.has(Z) else ("constant", self.constants)
        return symbol(kind, _index(known, node))

    def polynomial(self, node: sp.Expr, conjugated: bool = False) -> sp.Expr:
        if node.is_Rational or node.is_Float:
            return sp.Rational(node)
        if not node.has(Z, C):
            return self.atom(bar(node) if conjugated else node)
        if node.is_Symbol:
            return {Z: Z_BAR, C: C_BAR}[node] if conjugated else node
        if node.is_Add or node.is_Mul:
            return node.func(*(self.polynomial(part, conjugated) for part in node.args))
        inner = node.args[0]
        if isinstance(node, sp.conjugate):
            return self.polynomial(inner, not conjugated)
        if isinstance(node, sp.re):
            return (self.polynomial(inner) + self.polynomial(inner, True)) / 2
        if isinstance(node, sp.im):
            gap = self.polynomial(inner, True) - self.polynomial(inner)
            return self.polynomial(sp.I) * gap / 2
        if is_even_modulus(node):
            both = self.polynomial(inner.args[0]) * self.polynomial(inner.args[0], True)
            return both ** (int(node.exp) // 2)
        if is_whole_power(node):
            return self.polynomial(inner, conjugated) ** int(node.exp)
        raise not_served(node)

    def coefficient(self, polynomial: sp.Expr) -> sp.Expr:
        """The same value, in terms that the device can evaluate without cancellation."""
        if polynomial.is_Rational:
            return polynomial
        terms = sp.Poly(polynomial, Z, Z_BAR).terms()
        if len(terms) > 1:
            return symbol("column", _index(self.columns, polynomial))
        (((i, j), factor),) = terms
        if not factor.is_Rational:
            factor = symbol("constant", _index(self.constants, factor))
        return factor * symbol("column", 0) ** i * bar(symbol("column", 0)) ** j

    def change(self, polynomial: sp.Poly, moves_z: bool) -> sp.Expr:
        """Taylor's series about Z and C, without its constant term."""
        series: dict[tuple[int, ...], sp.Expr] = defaultdict(int)
        for powers, factor in polynomial.terms():
            moving = powers if moves_z else (0, 0, *powers[2:])
            for orders in itertools.product(*(range(n + 1) for n in moving)):
                each = zip(_GENERATORS, powers, orders, strict=True)
                series[orders] += factor * sp.Mul(
                    *(math.comb(n, k) * g ** (n - k) for g, n, k in each)
                )
                if len(series) > MOST_TERMS:
                    raise too_many_terms()
        small = (DELTA, bar(DELTA), SHIFT, bar(SHIFT))
        return sp.Add(
            *(
                self.coefficient(factor) * sp.Mul(*map(pow, small, orders))
                for orders, factor in series.items()
                if any(orders)
            )
        )
