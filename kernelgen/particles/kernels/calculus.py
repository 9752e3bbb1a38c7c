"""Derivatives of a kernel's entries, in which d, r and sums over components move with x and y."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import sympy as sp

from kernelgen.particles.kernels.declarations import Declarations
from kernelgen.particles.kernels.long_vectors import at, component_sum, only_at, outermost
from kernelgen.particles.kernels.symbols import (
    LONGEST_WRITTEN_OUT,
    R,
    axes,
    is_running,
    running,
    stem_of,
    table,
)
from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.derivative import derivative
from kernelgen.symbolic.formula import substitute
from kernelgen.symbolic.notation import ComponentSum, LongColumn, Lookup
from kernelgen.symbolic.parse import apply

#: The rate of each symbol that moves. That of a table is another table.
Direction: TypeAlias = Mapping[sp.Symbol, sp.Expr]
#: The rate of a symbol, a lookup or a sum over components.
Rate: TypeAlias = Callable[[sp.Expr], sp.Expr]

_ZERO = sp.S.Zero
_NOT_ANALYTIC = (*vocabulary.REAL_VALUED, sp.sign, sp.conjugate)


def _atoms(node: sp.Expr) -> list[sp.Expr]:
    return list(dict.fromkeys(outermost(node, sp.Symbol, Lookup, ComponentSum)))


def _chain(node: sp.Expr, rate: Rate) -> sp.Expr:
    """The chain rule, with lookups and sums over components taken as symbols."""
    held = {atom: atom if atom.is_Symbol else sp.Dummy() for atom in _atoms(node)}
    rates = {symbol: rate(atom) for atom, symbol in held.items()}
    rates = {symbol: value for symbol, value in rates.items() if value != 0}
    result = derivative(substitute(node, held), rates)
    return substitute(result, {symbol: atom for atom, symbol in held.items() if symbol != atom})


def along(entry: sp.Expr, direction: Direction, declared: Declarations) -> sp.Expr:
    """The derivative by a real t. A running component stands for all of its vector's."""
    rates, dim = dict(direction), declared.dim
    if dim <= LONGEST_WRITTEN_OUT:
        for letter in "xy":
            if (whole := rates.pop(running(letter), None)) is not None:
                rates |= {symbol: at(whole, k) for k, symbol in enumerate(axes(letter, dim))}
    places = {
        "[:]" if is_running(s) else declared.owners[s.name][1] for s in _points(rates, declared)
    }
    for x, y, d in ([sp.Symbol(f"{letter}{place}") for letter in "xyd"] for place in places):
        rates[d] = rates.get(d, _ZERO) + rates.get(x, 0) - rates.get(y, 0)
    if R not in rates:
        gaps = [sp.Symbol(f"d{place}") for place in places]
        terms = (component_sum(d * rates[d], dim) if is_running(d) else d * rates[d] for d in gaps)
        rates[R] = sp.factor_terms(sp.Add(*terms)) / R
    #: The rates of single components, by the running one of their vector.
    singles = [
        (running(own[0]), own[1], rate)
        for symbol, rate in rates.items()
        if (own := declared.owners.get(symbol.name)) and own[0] != symbol.name
    ]

    def fixed_rate(atom: sp.Expr) -> sp.Expr:
        """Single components do not count in a running one's."""
        if isinstance(atom, Lookup):
            return _lookup_rate(atom, rates, declared)
        if isinstance(atom, ComponentSum):
            term, length = atom.args
            total = component_sum(_chain(term, fixed_rate), int(length))
            moving = ((v, place, rate) for v, place, rate in singles if term.has(v))
            return total + sp.Add(*(at(_chain(term, _only(v, rate)), k) for v, k, rate in moving))
        own = declared.owners.get(atom.name)
        whole = rates.get(running(own[0])) if own else None
        return rates.get(atom, _ZERO) + (at(whole, own[1]) if own and whole is not None else 0)

    if not isinstance(entry, LongColumn):
        return _chain(entry, fixed_rate)

    def column_rate(atom: sp.Expr) -> sp.Expr:
        return fixed_rate(atom) + sp.Add(*(only_at(k, rate) for v, k, rate in singles if v == atom))

    return LongColumn(_chain(entry.args[0], column_rate), entry.args[1])


def _points(rates: Direction, declared: Declarations) -> list[sp.Symbol]:
    """The symbols of x, y and d among those that move."""
    stems = {
        s: stem_of(s) if is_running(s) else declared.owners.get(s.name, ("",))[0] for s in rates
    }
    return [s for s, stem in stems.items() if stem in ("x", "y", "d") and s.name != stem]


def _only(moving: sp.Expr, rate: sp.Expr) -> Rate:
    return lambda atom: rate if atom == moving else _ZERO


def _lookup_rate(lookup: sp.Expr, rates: Direction, declared: Declarations) -> sp.Expr:
    array, *indices = lookup.args
    if array in rates:
        return Lookup(rates[array], *indices)
    total = _ZERO
    for symbol, rate in rates.items():
        stem, place = declared.owners.get(symbol.name, ("", 0))
        if table(stem) == array:
            total += sp.Piecewise((rate, sp.Eq(indices[0], place)), (0, True))
    return total


def slope(entry: sp.Expr, name: str, unit: sp.Expr, declared: Declarations) -> sp.Expr:
    """The derivative by the running component of an array, whose entries are counted row by row.

    `unit` is 1, or I for the imaginary parts. `name` is not that of a short x or y.
    """
    is_point = name in ("x", "y") and name not in declared.names
    seeds = {name: unit} | ({"d": unit if name == "x" else -unit} if is_point else {})

    def rate(atom: sp.Expr) -> sp.Expr:
        if isinstance(atom, ComponentSum):
            term, length = atom.args
            direct = _chain(term, lambda each: rate(each) if is_running(each) else _ZERO)
            inner = (each for each in _atoms(term) if not is_running(each))
            total = partial(component_sum, length=int(length))
            return direct + sp.Add(*(_through(term, each, rate(each), total) for each in inner))
        if isinstance(atom, Lookup):
            if atom.args[0] != table(name):
                return _ZERO
            place = _ZERO
            for index, length in zip(atom.args[1:], declared.names[name], strict=True):
                place = place * length + index
            return only_at(place, unit)
        if atom == R:
            return seeds["d"] * running("d") / R if is_point else _ZERO
        if is_running(atom):
            return seeds.get(stem_of(atom), _ZERO)
        stem, place = declared.owners.get(atom.name, ("", 0))
        return only_at(place, seeds[stem]) if stem in seeds else _ZERO

    return _chain(entry, rate)


def _through(term: sp.Expr, inner: sp.Expr, rate: sp.Expr, total: Rate) -> sp.Expr:
    """What a sum gains from a value that all of its terms have. The rate has another index."""
    if rate == 0:
        return _ZERO
    by_real = total(_chain(term, _only(inner, sp.S.One)))
    if inner == R or not any(each.has(inner) for each in term.atoms(*_NOT_ANALYTIC)):
        return by_real * rate
    by_imaginary = total(_chain(term, _only(inner, sp.I)))
    return by_real * apply(sp.re, rate) + by_imaginary * apply(sp.im, rate)
