"""Write kernels as factors of the target, a core that has only d, and factors of the source.

A double layer n(y) . grad G has the core (dG/dy0, dG/dy1, dG/dy2), whose strengths are n q. The
tree code sees only the core.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple, TypeAlias

import sympy as sp

from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.kernels.symbols import R, axes, data_symbols
from kernelgen.particles.kernels.vectors import MAX_ENTRIES
from kernelgen.symbolic.formula import substitute
from kernelgen.symbolic.notation import Lookup

_MOST_TERMS = 4096
_HIGHEST_POWER = 8
_ONE = sp.S.One

#: The core of each product of a target's factor and a source's.
Terms: TypeAlias = dict[tuple[sp.Expr, sp.Expr], sp.Expr]


class Inseparable(Exception):
    """The message says which part of the formula does not factor."""


class Feed(NamedTuple):
    """A share of a column's strength: a factor times one component of strengths of some width."""

    width: int
    component: int
    factor: sp.Expr


@dataclass(frozen=True)
class Separation:
    #: One kernel, with no per-point data.
    core: Interaction
    #: For each column of the core, what its strength is the sum of.
    feeds: tuple[tuple[Feed, ...], ...]
    #: For each kernel and each of its rows, the core's rows that it is the sum of, with factors.
    yields: tuple[tuple[tuple[tuple[int, sp.Expr], ...], ...], ...]

    @property
    def shape(self) -> tuple[int, int]:
        (entries,) = self.core.kernels
        return len(entries), len(entries[0])


@lru_cache(maxsize=64)
def separated(interaction: Interaction) -> Separation:
    """Raises `Inseparable`."""
    if any(entry.has(Lookup) for entry in interaction.entries):
        raise Inseparable("it looks values up in a table")
    splitter = _Splitter(interaction)
    cores: dict[tuple[int, int, sp.Expr], dict[Feed, sp.Expr]] = defaultdict(dict)
    for g, kernel in enumerate(interaction.kernels):
        for a, row in enumerate(kernel):
            for b, entry in enumerate(row):
                for (of_target, of_source), core in splitter.split(entry).items():
                    cores[g, a, of_target][Feed(len(row), b, of_source)] = core
    if not cores:
        cores[0, 0, _ONE][Feed(len(interaction.kernels[0][0]), 0, _ONE)] = sp.S.Zero
    feeds = list(dict.fromkeys(feed for row in cores.values() for feed in row))
    rows, of_rows = _distinct([row.get(f, sp.S.Zero) for f in feeds] for row in cores.values())
    columns, of_columns = _distinct(zip(*rows, strict=True))
    if len(rows) * len(columns) > MAX_ENTRIES:
        raise Inseparable(f"its per-point data make a matrix of more than {MAX_ENTRIES} entries")

    fed: list[list[Feed]] = [[] for _ in columns]
    for feed, (column, number) in zip(feeds, of_columns, strict=True):
        fed[column].append(feed._replace(factor=number * feed.factor))
    yielded: list[list[list[tuple[int, sp.Expr]]]] = [[[] for _ in k] for k in interaction.kernels]
    for (g, a, factor), (place, number) in zip(cores, of_rows, strict=True):
        yielded[g][a].append((place, number * factor))
    core = replace(
        interaction,
        kernels=(tuple(zip(*columns, strict=True)),),
        source_data=(),
        target_data=(),
        complex_names=interaction.complex_names & {*interaction.parameters},
    )
    return Separation(core, tuple(map(tuple, fed)), tuple(tuple(map(tuple, k)) for k in yielded))


@lru_cache(maxsize=64)
def in_gaps(interaction: Interaction) -> Interaction:
    """The kernels of points that are apart, with d in the place of x - y."""
    apart = _Splitter(interaction).apart
    kernels = tuple(tuple(tuple(map(apart, row)) for row in rows) for rows in interaction.kernels)
    return replace(interaction, kernels=kernels)


def _distinct(
    lines: Iterable[Sequence[sp.Expr]],
) -> tuple[list[tuple[sp.Expr, ...]], list[tuple[int, sp.Expr]]]:
    """The lines that are no number times an earlier one, and each line as (place, number)."""
    kept: list[tuple[sp.Expr, ...]] = []
    known: dict[tuple[sp.Expr, ...], tuple[int, sp.Expr]] = {}
    places = []
    for line in lines:
        first = next((entry for entry in line if entry != 0), _ONE)
        number = sp.Mul(*(factor for factor in sp.Mul.make_args(first) if factor.is_number))
        place, other = known.setdefault(tuple(e / number for e in line), (len(kept), number))
        kept += [tuple(line)] * (place == len(kept))
        places.append((place, _ONE if number == other else number / other))
    return kept, places


class _Splitter:
    def __init__(self, interaction: Interaction) -> None:
        self.x, self.y, self.d = (axes(letter, interaction.dim) for letter in "xyd")
        self.of_target = {*self.x, *data_symbols(interaction.target_data)}
        self.of_source = {*self.y, *data_symbols(interaction.source_data)}
        self.of_gap = {R, *self.d}

    def split(self, entry: sp.Expr) -> Terms:
        terms = self._terms(self.apart(entry))
        return {factors: core for factors, core in terms.items() if core != 0}

    def apart(self, entry: sp.Expr) -> sp.Expr:
        known = dict.fromkeys((R > 0, R**2 > 0, sp.Ne(R, 0)), sp.true)
        return self._in_gaps(substitute(entry, known))

    def _in_gaps(self, node: sp.Basic) -> sp.Basic:
        """With d wherever a polynomial in x and y depends on x - y alone."""
        if not (node.has(*self.x) and node.has(*self.y)):
            return node
        node = substitute(node, {each: self._in_gaps(each) for each in node.args})
        if not node.is_Add:
            return node
        points = {*self.x, *self.y}
        terms = [t for t in node.args if t.has(*points) and _is_short_monomial(t, points)]
        moved = {x: y + d for x, y, d in zip(self.x, self.y, self.d, strict=True)}
        total = sp.expand(substitute(sp.Add(*terms), moved), deep=True, power_base=False)
        return node if total.has(*self.y) else sp.Add(total, *{*node.args}.difference(terms))

    def _terms(self, node: sp.Expr) -> Terms:
        names = node.free_symbols
        sides = [not names.isdisjoint(s) for s in (self.of_target, self.of_gap, self.of_source)]
        if not (sides[0] or sides[2]):
            return {(_ONE, _ONE): node}
        if sum(sides) == 1:
            # Numbers go to the core, so that n0 and -n0 are one factor.
            number, rest = node.as_coeff_Mul()
            return {(rest, _ONE) if sides[0] else (_ONE, rest): number}
        if node.is_Add:
            return _sum(term for each in node.args for term in self._terms(each).items())
        if node.is_Mul:
            return reduce(_product, map(self._terms, node.args))
        if node.is_Pow and node.exp.is_Integer:
            base = self._terms(node.base)
            if len(base) == 1:
                ((a, b), core), n = *base.items(), node.exp
                return {(a**n, b**n): core**n}
            if 0 < node.exp <= _HIGHEST_POWER:
                return reduce(_product, [base] * int(node.exp))
        if isinstance(node, sp.exp) and (exponent := sp.expand_mul(node.exp)).is_Add:
            return reduce(_product, (self._terms(sp.exp(term)) for term in exponent.args))
        if isinstance(node, sp.Piecewise):
            return self._cases(node)
        raise Inseparable(f"{_shown(node)} is no sum of products of x - y, x alone and y alone")

    def _cases(self, node: sp.Piecewise) -> Terms:
        """Cases that the gap decides go into the core, and others into a point's factor."""
        names = set().union(*(case.cond.free_symbols for case in node.args))
        sides = [not names.isdisjoint(s) for s in (self.of_target, self.of_gap, self.of_source)]
        if sum(sides) > 1:
            raise Inseparable("a condition in the formula depends on both points")
        terms = []
        for chosen in node.args:

            def only(value: sp.Expr, chosen: sp.Basic = chosen) -> sp.Expr:
                return sp.Piecewise(*((value if c is chosen else 0, c.cond) for c in node.args))

            for (a, b), core in self._terms(chosen.expr).items() if chosen.expr != 0 else ():
                parts = [a, core, b]
                side = sides.index(True) if any(sides) else 1
                parts[side] = only(parts[side])
                terms.append(((parts[0], parts[2]), parts[1]))
        return _sum(terms)


def _is_short_monomial(term: sp.Expr, points: set[sp.Symbol]) -> bool:
    powers = (factor.as_base_exp() for factor in sp.Mul.make_args(term) if factor.has(*points))
    return all(base in points and n.is_Integer and 0 < n <= _HIGHEST_POWER for base, n in powers)


def _sum(terms: Iterable[tuple[tuple[sp.Expr, sp.Expr], sp.Expr]]) -> Terms:
    cores = defaultdict(list)
    for factors, core in terms:
        cores[factors].append(core)
    return {factors: sp.Add(*each) for factors, each in cores.items()}


def _product(first: Terms, second: Terms) -> Terms:
    if len(first) * len(second) > _MOST_TERMS:
        raise Inseparable(f"multiplied out, it has more than {_MOST_TERMS} terms")
    pairs = product(first.items(), second.items())
    return _sum(((a * c, b * d), k * m) for ((a, b), k), ((c, d), m) in pairs)


def _shown(node: sp.Expr) -> str:
    text = str(node)
    return text if len(text) <= 80 else f"{text[:77]}..."
