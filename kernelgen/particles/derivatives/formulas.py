"""The kernels of a sum's derivatives, worked out from its formula.

To first order, a result changes as the sum over the sources of a term H does. For a plain sum H is
G q. The tangent is the sum of a derivative of H. With cotangents g, each gradient is the sum of a
derivative of g . H: over the sources for what belongs to a target, and over the targets for what
belongs to a source.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import sympy as sp

from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.long.limits import has_no_limit
from kernelgen.particles.kernels import calculus
from kernelgen.particles.kernels.declarations import Declarations
from kernelgen.particles.kernels.from_sympy import contracted
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.kernels.long_vectors import at, component_sum, real_form
from kernelgen.particles.kernels.symbols import (
    LONGEST_WRITTEN_OUT,
    R,
    axes,
    components,
    running,
    table,
)
from kernelgen.particles.kernels.vectors import MAX_ENTRIES
from kernelgen.symbolic.notation import ComponentSum, LongColumn


class Names(NamedTuple):
    """Names for the derivatives' own data, which no name of the forward pass has."""

    cotangents: str
    strengths: str
    results: str
    normalisers: str
    excluded: str
    own_index: str
    #: The points once more, since the algebra may take x - y for d.
    targets: str
    sources: str
    #: The first component of a piece of a long column.
    first: str
    mark: str

    @staticmethod
    def beside(interaction: Interaction) -> Names:
        mark = "'" * (1 + max((name.count("'") for name in interaction.names), default=0))
        return Names(*(stem + mark for stem in (*"gqunejXYk", "")))

    def rate_of(self, variable: Variable) -> str:
        return f"{'rate of points' if variable.is_point else 'rate'} {variable.name}{self.mark}"

    def rates_of_strain(self, dim: int) -> list[str]:
        """One for each row."""
        return [f"rate of strain {row}{self.mark}" for row in range(dim)]


class Variable(NamedTuple):
    """What a sum is differentiated by: "x" or "y", data, strengths or a parameter."""

    name: str
    is_point: bool
    is_complex: bool
    #: Whether it is the matrix by which each image's offset, x - y - d, is stretched.
    is_strain: bool = False


@dataclass(frozen=True)
class Term:
    """H, for the one kernel of an interaction and so many right-hand sides."""

    interaction: Interaction
    sides: int
    reduction: str
    #: Whether each target leaves out a source that is given by its index.
    is_listed: bool

    @cached_property
    def names(self) -> Names:
        return Names.beside(self.interaction)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The rows and the columns of the kernel."""
        (rows,) = self.interaction.kernels
        is_column = isinstance(rows[0][0], LongColumn)
        return int(rows[0][0].args[1]) if is_column else len(rows), len(rows[0])

    @cached_property
    def declared(self) -> Declarations:
        names, (height, width) = self.names, self.shape
        targets = {names.results: height * self.sides} if self.reduction != "sum" else {}
        targets |= {names.normalisers: height} if self.reduction == "softmax" else {}
        sources = {names.strengths: width * self.sides}
        if self.is_listed:
            targets[names.excluded] = sources[names.own_index] = 1
        return self.interaction.declared.with_data("source", sources).with_data("target", targets)

    @cached_property
    def is_long(self) -> bool:
        """Whether H is one formula with a running component, and not a list of them."""
        return self.shape[0] * self.sides > LONGEST_WRITTEN_OUT and (
            self.interaction.is_long and len(self.interaction.entries) == 1
        )

    @cached_property
    def parts(self) -> dict[bool, list[sp.Expr]]:
        """H as a sum of two: what is dropped where the points meet, and what is not."""
        (rows,), names, sides = self.interaction.kernels, self.names, self.sides
        count, dim = 1 if self.is_long else self.shape[0] * sides, self.interaction.dim

        def named(name: str, place: int) -> sp.Symbol:
            width = self.declared.vectors.get(name, 1)
            return running(name) if self.is_long and width > 1 else components(name, width)[place]

        parts = {drops: [sp.S.Zero] * count for drops in (True, False)}
        for a, row in enumerate(rows):
            for b, whole in enumerate(row):
                entry = whole.args[0] if isinstance(whole, LongColumn) else whole
                entry, drops = (
                    _with_flat_tips(self.real(self._rolled_up(entry))),
                    has_no_limit(entry, dim),
                )
                for k in range(1 if self.is_long else sides):
                    q, i = named(names.strengths, b * sides + k), a * sides + k
                    if self.reduction == "sum":
                        parts[drops][i] += q * entry
                    elif self.reduction == "logsumexp":
                        parts[drops][i] += q * sp.exp(entry - named(names.results, i))
                    else:
                        weight = sp.exp(entry - named(names.normalisers, a))
                        parts[drops][i] += weight * (q - named(names.results, i))
        return parts

    def _rolled_up(self, entry: sp.Expr) -> sp.Expr:
        """A long dot product that is spelled out would have a formula for each component."""
        declared = self.interaction.declared
        has_long_data = max(declared.vectors.values()) > LONGEST_WRITTEN_OUT
        return (
            contracted(entry, declared) if has_long_data and not self.interaction.is_long else entry
        )

    def real(self, formula: sp.Expr, also_complex: Iterable[str] = ()) -> sp.Expr:
        """Without the care for complex values, where the call has none."""
        own = {self.names.cotangents, self.names.strengths, *also_complex}
        maybe = {s.name for s in formula.free_symbols if s.name.startswith(tuple(own))}
        return real_form(formula, self.interaction.complex_symbols | maybe)

    def derivative(self, of_part: Callable[[bool], sp.Expr]) -> sp.Expr:
        """A pair that the forward pass dropped stays dropped, even with a finite derivative."""
        total = of_part(False) + sp.Piecewise((of_part(True), R**2 > 0), (0, True))
        is_excluded = sp.Eq(sp.Symbol(self.names.excluded), sp.Symbol(self.names.own_index))
        return sp.Piecewise((0, is_excluded), (total, True)) if self.is_listed else total

    def with_points(self, declared: Declarations) -> Declarations:
        """With the data that `strains` needs."""
        dim, names = self.interaction.dim, self.names
        return declared.with_data("target", {names.targets: dim}).with_data(
            "source", {names.sources: dim}
        )

    @cached_property
    def strains(self) -> list[tuple[sp.Symbol, sp.Expr]]:
        """For each entry of a strain, the component of d that it moves, and how fast."""
        dim = self.interaction.dim
        x, y = (components(name, dim) for name in (self.names.targets, self.names.sources))
        gaps = axes("d", dim)
        return [(moved, gaps[row] - (x[row] - y[row])) for row in range(dim) for moved in gaps]

    def width_of(self, variable: Variable) -> int:
        if variable.is_strain:
            return len(self.strains)
        size = (
            self.interaction.dim if variable.is_point else self.declared.names.get(variable.name, 1)
        )
        return math.prod(size) if isinstance(size, tuple) else size


def _with_flat_tips(entry: sp.Expr) -> sp.Expr:
    """A norm of data then has the slope zero at its kink, as r has, and not NaN."""

    def is_norm(node: sp.Basic) -> bool:
        if not (node.is_Pow and node.exp == sp.S.Half):
            return False
        terms = (
            t.args[0] if isinstance(t, ComponentSum) else t for t in sp.Add.make_args(node.base)
        )
        factors = (factor for term in terms for factor in sp.Mul.make_args(term))
        return all(f.is_positive or (f.is_Pow and f.exp.is_even) for f in factors)

    return entry.replace(is_norm, lambda norm: sp.Piecewise((norm, norm.base > 0), (0, True)))


class Gradients(NamedTuple):
    kernels: list[Kernel]
    #: For each variable, its real part's kernel and first row, and then its imaginary part's.
    places: list[list[tuple[int, int]]]


@lru_cache(maxsize=128)
def gradient_kernels(term: Term, variables: tuple[Variable, ...]) -> Gradients:
    """Columns with the derivatives of g . H. All that are short share the first."""
    name, count = term.names.cotangents, term.shape[0] * term.sides
    declared = term.declared.with_data("target", {name: count})
    if any(variable.is_strain for variable in variables):
        declared = term.with_points(declared)
    pairing = {
        drops: component_sum(running(name) * rows[0], count)
        if term.is_long
        else sp.Add(*map(sp.Mul, components(name, count), rows))
        for drops, rows in term.parts.items()
    }

    def derived(rule: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
        return term.derivative(lambda drops: term.real(rule(pairing[drops])))

    short: list[sp.Expr] = []
    long: list[sp.Expr] = []
    places: list[list[tuple[int, int]]] = []
    for variable in variables:
        width = term.width_of(variable)
        is_table = not variable.is_point and any(
            p.has(table(variable.name)) for p in pairing.values()
        )
        runs = variable.is_point or any(p.has(running(variable.name)) for p in pairing.values())
        is_long = width > (LONGEST_WRITTEN_OUT if runs or is_table else MAX_ENTRIES)
        places.append([])
        for unit in (sp.S.One, sp.I)[: 1 + variable.is_complex]:
            places[-1].append((len(long) + 1, 0) if is_long else (0, len(short)))
            if is_long or is_table:
                rule = partial(calculus.slope, name=variable.name, unit=unit, declared=declared)
                slope = derived(rule)
                long += [LongColumn(slope, width)] if is_long else []
                short += [] if is_long else [at(slope, k) for k in range(width)]
                continue
            named = (
                axes(variable.name, width)
                if variable.is_point
                else components(variable.name, width)
            )
            moves = term.strains if variable.is_strain else [(symbol, unit) for symbol in named]
            rules = (partial(calculus.along, direction={s: v}, declared=declared) for s, v in moves)
            short += map(derived, rules)
    kernels = [Kernel._derived(((column,),), True, declared) for column in long]
    if short:
        return Gradients([_column(short, declared), *kernels], places)
    return Gradients(kernels, [[(k - 1, row) for k, row in each] for each in places])


@lru_cache(maxsize=128)
def tangent_kernel(term: Term, variables: tuple[Variable, ...]) -> Kernel:
    """A column with the derivative of H, along the data that `Names.rate_of` names."""
    declared, direction = term.declared, dict[sp.Symbol, sp.Expr]()
    rates = {variable: term.names.rate_of(variable) for variable in variables}
    for variable, rate in rates.items():
        name, width = variable.name, term.width_of(variable)
        form = running if width > 1 else sp.Symbol
        if variable.is_strain:
            rows = dict.fromkeys(term.names.rates_of_strain(declared.dim), declared.dim)
            declared = term.with_points(declared).with_data("target", rows)
            entries = (entry for row in rows for entry in components(row, declared.dim))
            for (moved, speed), entry in zip(term.strains, entries, strict=True):
                direction[moved] = direction.get(moved, 0) + speed * entry
        elif variable.is_point:
            declared = declared.with_data("target" if name == "x" else "source", {rate: width})
            direction[running(name)] = form(rate)
        else:
            declared = declared.with_like(name, rate)
            direction |= {form(name): form(rate), table(name): table(rate)}
    moving = [rate for variable, rate in rates.items() if variable.is_complex]

    def derived(row: int) -> sp.Expr:
        along = partial(calculus.along, direction=direction, declared=declared)
        return term.derivative(lambda drops: term.real(along(term.parts[drops][row]), moving))

    if term.is_long:
        column = LongColumn(derived(0), term.shape[0] * term.sides)
        return Kernel._derived(((column,),), True, declared)
    return _column(list(map(derived, range(len(term.parts[True])))), declared)


def _column(entries: list[sp.Expr], declared: Declarations) -> Kernel:
    return Kernel._derived(tuple((entry,) for entry in entries), False, declared)
