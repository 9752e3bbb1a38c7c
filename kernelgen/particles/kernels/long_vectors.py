"""Algebra on formulas with a running component, such as `x[:]`, in the place of a long vector."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache, lru_cache

import sympy as sp

from kernelgen.particles.kernels.symbols import (
    COMPONENT,
    LONGEST_WRITTEN_OUT,
    R,
    is_running,
    running,
    stem_of,
)
from kernelgen.symbolic.formula import is_complex, substitute
from kernelgen.symbolic.notation import ComponentSum, LongColumn, Lookup

_ONE = sp.S.One
#: A polynomial beyond these is not multiplied out in search of x - y.
_LONGEST_EXPANDED, _HIGHEST_POWER = 400, 8


@lru_cache(maxsize=4096)
def runs(node: sp.Basic) -> bool:
    """Whether the node differs from component to component, as a sum over them does not."""
    return is_running(node) or (not isinstance(node, ComponentSum) and any(map(runs, node.args)))


def outermost(node: sp.Basic, *kinds: type) -> Iterator[sp.Expr]:
    """The parts of these kinds that lie in no sum over components."""
    if isinstance(node, kinds):
        yield node
    elif not isinstance(node, ComponentSum):
        for argument in node.args:
            yield from outermost(argument, *kinds)


def fixed_parts(node: sp.Basic) -> Iterator[sp.Expr]:
    """The largest parts that are alike for all components."""
    if isinstance(node, sp.Expr) and not runs(node):
        yield node
    else:
        for argument in node.args:
            yield from fixed_parts(argument)


def sums_in(nodes: Iterable[sp.Basic]) -> list[sp.Expr]:
    return list(dict.fromkeys(each for node in nodes for each in outermost(node, ComponentSum)))


def with_running(node: sp.Basic, replacements: dict[sp.Basic, sp.Expr]) -> sp.Expr:
    """Replace symbols or parts, except within sums over components, which have their own."""
    return substitute(node, {each: each for each in sums_in([node])} | replacements)


def at(entry: sp.Expr, place: int) -> sp.Expr:
    """One component of a formula with running ones."""
    names = {s: sp.Symbol(f"{stem_of(s)}{place}") for s in entry.free_symbols if is_running(s)}
    return with_running(entry, names | {COMPONENT: sp.Integer(place)})


def only_at(place: sp.Expr, value: sp.Expr) -> sp.Expr:
    """A value in one component, and zero in the others."""
    return value * sp.Piecewise((1, sp.Eq(COMPONENT, place)), (0, True))


def in_gaps(node: sp.Expr, places: Sequence[str]) -> sp.Expr:
    """With d at each of these places where the terms in x and y depend on x - y alone."""
    if not places or node.count_ops() > _LONGEST_EXPANDED:
        return node
    for x, y, d in ([sp.Symbol(letter + place) for letter in "xyd"] for place in places):
        rest, moving = node.as_independent(x, y, as_Add=True)
        if moving.has(x) and moving.has(y) and _is_low_polynomial(moving, x, y):
            moved = sp.expand(moving.xreplace({y: x - d}), power_base=False)
            node = node if moved.has(x) else rest + moved
    return node


def _is_low_polynomial(node: sp.Expr, *points: sp.Symbol) -> bool:
    factors = (f for term in sp.Add.make_args(node) for f in sp.Mul.make_args(term))
    powers = (factor.as_base_exp() for factor in factors if factor.has(*points))
    return all(base in points and n.is_Integer and 0 < n <= _HIGHEST_POWER for base, n in powers)


def linear_terms(node: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """The node as a sum of running parts, each with a factor that is alike for all components.

    A sum such as x - y stays whole, since its terms may be far larger than it is.
    """
    if not runs(node):
        return {_ONE: node} if node != 0 else {}
    if node.is_Mul:
        fixed = sp.Mul(*(factor for factor in node.args if not runs(factor)))
        moving = [factor for factor in node.args if runs(factor)]
        mixed = [f for f in moving if _mixes_in_pair(f) and (f.is_Add or f.is_Piecewise)]
        if len(mixed) != 1:
            return {sp.Mul(*moving): fixed}
        rest = sp.Mul(*(factor for factor in moving if factor != mixed[0]))
        return _collected((rest * p, fixed * f) for p, f in linear_terms(mixed[0]).items())
    if node.is_Add and _mixes_in_pair(node):
        return _collected(term for each in node.args for term in linear_terms(each).items())
    if node.is_Piecewise and not any(runs(case.cond) for case in node.args):
        cases = [(linear_terms(case.expr), case.cond) for case in node.args]
        parts = dict.fromkeys(part for terms, _ in cases for part in terms)
        return {p: sp.Piecewise(*((t.get(p, 0), holds) for t, holds in cases)) for p in parts}
    return {node: _ONE}


def _mixes_in_pair(node: sp.Expr) -> bool:
    return bool(node.is_Piecewise or node.has(R, ComponentSum, Lookup))


def _collected(terms: Iterable[tuple[sp.Expr, sp.Expr]]) -> dict[sp.Expr, sp.Expr]:
    factors = defaultdict(list)
    for part, factor in terms:
        factors[part].append(factor)
    return {part: sp.Add(*each) for part, each in factors.items()}


def component_sum(term: sp.Expr, length: int) -> sp.Expr:
    """The sum over all components, written out if they are few. The squares of d make r**2."""

    def total(part: sp.Expr) -> sp.Expr:
        if part in (_ONE, running("d") ** 2):
            return sp.Integer(length) if part == 1 else R**2
        if length > LONGEST_WRITTEN_OUT:
            return ComponentSum(part, length)
        return sp.Add(*(at(part, place) for place in range(length)))

    return sp.Add(*(factor * total(part) for part, factor in linear_terms(term).items()))


def tidied(node: sp.Basic) -> sp.Expr:
    """With each sum over components in the form that `component_sum` gives it."""
    sums = {
        each: component_sum(tidied(each.args[0]), int(each.args[1])) for each in sums_in([node])
    }
    return substitute(node, sums) if sums else node


def real_form(node: sp.Basic, complex_names: Set[str]) -> sp.Expr:
    """Without the conjugates and sizes of real values, which would hide factors and squares."""

    @cache
    def plain(part: sp.Basic) -> sp.Basic:
        part = substitute(part, {each: plain(each) for each in part.args})
        is_square = part.is_Pow and isinstance(part.base, sp.Abs) and part.exp.is_even
        inner = part.base if is_square else part
        if not isinstance(inner, sp.Abs | sp.re | sp.im | sp.conjugate):
            return part
        if is_complex(inner.args[0], complex_names) or isinstance(part, sp.Abs):
            return part
        return (
            sp.S.Zero
            if isinstance(part, sp.im)
            else inner.args[0] ** (part.exp if is_square else 1)
        )

    return tidied(plain(node))


def is_long(entries: Iterable[sp.Expr], dim: int) -> bool:
    """Whether a kernel needs loops over components."""
    return dim > LONGEST_WRITTEN_OUT or any(e.has(ComponentSum, LongColumn) for e in entries)
