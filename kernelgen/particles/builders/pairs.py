"""The part of every particle kernel that loads a target and a source and evaluates the pair."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias

import pymbolic.primitives as p
import sympy as sp

from kernelgen.ir import parameters
from kernelgen.ir.shortcuts import lower_in_range
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.kernels import coincidence, symbols
from kernelgen.particles.kernels.entries import Entries
from kernelgen.particles.kernels.symbols import LONGEST_WRITTEN_OUT, Data, R, axes
from kernelgen.symbolic import formula
from kernelgen.symbolic.factor import factor_sums, split_scale
from kernelgen.symbolic.growth import Growth
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import INDEX, Expression, Real, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.symbolic.notation import Lookup
from kernelgen.symbolic.series.removable import with_series
from kernelgen.transforms import roles

# Its assumption keeps it apart from any symbol of the user's.
R_SQUARED = sp.Symbol("r_squared", nonnegative=True)

#: A sum of kernel entries, each times a strength's symbol or 1.
Row = Sequence[tuple[sp.Expr, sp.Expr]]
#: Arrays with a row for each point, and the symbols of the components to load.
Arrays = list[tuple[p.Variable, dict[int, sp.Symbol]]]


class Beyond(NamedTuple):
    """A pair is dropped if its r^2 is above the limit. Such pairs come in no order."""

    squared: Value
    limit: Value


#: What drops a pair: its source's having this index, or its distance, or nothing.
Excluded: TypeAlias = "Expression | Beyond | None"


class PairWriter:
    def __init__(
        self,
        writer: KernelWriter,
        interaction: Interaction,
        n_targets: Expression,
        n_sources: Expression,
    ) -> None:
        self.writer, self.interaction, self.dim = writer, interaction, interaction.dim
        self._target_arrays = self._declare("target", "x", n_targets, interaction.target_data)
        self._source_arrays = self._declare("source", "y", n_sources, interaction.source_data)
        self._tables = {
            symbols.table(name): (
                writer.input(stem, shape, name in interaction.complex_names),
                shape,
            )
            for name, (stem, shape) in interaction.tables.items()
        }
        #: The value of each symbol that is loaded so far.
        self.values = parameters.declare(writer, interaction.parameters, interaction.complex_names)
        #: A symbol for each part of the formulas that is read from memory, pair by pair.
        self.stand_ins = {
            part: sp.Symbol(f"stand-in {k}") for k, part in enumerate(self._loaded_parts())
        }
        #: The formulas with those symbols.
        self.kernels: list[Entries] = [
            tuple(tuple(formula.substitute(e, self.stand_ins) for e in row) for row in kernel)
            for kernel in interaction.kernels
        ]

    def _loaded_parts(self) -> list[sp.Expr]:
        return [*sp.ordered({part for e in self.interaction.entries for part in e.atoms(Lookup)})]

    def _declare(self, side: str, letter: str, count: Expression, data: Data) -> Arrays:
        points = self.writer.input(f"{side}s", (count, self.dim))
        arrays = [(points, self._named(letter, self.dim))]
        for k, (name, width) in enumerate(data):
            stem = parameters.code_name(side, k, name)
            array = self.writer.input(stem, (count, width), name in self.interaction.complex_names)
            arrays.append((array, self._named(name, width) if width > 1 else {0: sp.Symbol(name)}))
        return arrays

    def _named(self, stem: str, width: int) -> dict[int, sp.Symbol]:
        """The components to load. Of a long vector, only those that a formula names."""
        if width <= LONGEST_WRITTEN_OUT:
            return dict(enumerate(axes(stem, width)))
        stems, owners = (
            (stem, "d" if stem in ("x", "y") else stem),
            self.interaction.declared.owners,
        )
        used = (owners[name] for name in self.interaction.used if name in owners)
        return {k: sp.Symbol(f"{stem}{k}") for k in sorted(k for own, k in used if own in stems)}

    def _load(self, arrays: Arrays, at: Expression, index: str) -> None:
        for array, names in arrays:
            for k, symbol in names.items():
                name = parameters.value_name(symbol.name, index)
                self.values[symbol] = self.writer.fetch(name, array, at, k)

    def _look_up(self) -> None:
        """An index that is out of range gives NaN."""
        for lookup, symbol in self.stand_ins.items():
            if not isinstance(lookup, Lookup):
                continue
            (array, shape), is_inside = self._tables[lookup.args[0]], Value(self.writer, 1.0)
            places: list[Expression] = []
            for index, length in zip(lookup.args[1:], shape, strict=True):
                if index.is_Integer:
                    places.append(int(index))
                    continue
                (place,) = lower(self.writer, [index], self.values)
                if index not in self.values:
                    is_inside = place.select(">=", 0, place.select("<", length, is_inside, 0), 0)
                    place = place.select(">=", 0, place.select("<", length, place, 0), 0)
                places.append(self.writer.load("place", place.re, INDEX))
            entry = self.writer.fetch("entry", array, *places)
            self.values[symbol] = is_inside.select("!=", 0, entry, math.nan)

    def load_target(self, index: Expression) -> None:
        self._load(self._target_arrays, index, "i")

    def load_source(self, index: Expression) -> None:
        self._load(self._source_arrays, index, "j")

    def vector(self, letter: str) -> list[Value]:
        return [self.values[symbol] for symbol in axes(letter, self.dim)]

    def measure(self, gaps: Iterable[Value] | None = None) -> Value:
        """Define d, by default as x - y, and return r^2. Comes after all of a pair's loads."""
        self._look_up()
        gaps = list(gaps or map(Value.__sub__, self.vector("x"), self.vector("y")))
        self.values |= {
            d: gap.named(d.name) for d, gap in zip(axes("d", self.dim), gaps, strict=True)
        }
        self.values[R_SQUARED] = reduce(Value.__add__, (gap * gap for gap in gaps)).named("r2")
        return self.values[R_SQUARED]

    def _distance(self) -> sp.Expr:
        return sp.Abs(axes("d", 1)[0]) if self.dim == 1 else sp.sqrt(R_SQUARED)

    def in_squares(self, expression: sp.Expr) -> sp.Expr:
        """With r as a root, sympy leaves that root only where it is needed."""
        return formula.substitute(expression, {R: self._distance()})

    @property
    def _gaps(self) -> tuple[sp.Symbol, ...]:
        return tuple(axes("d", self.dim))

    @cached_property
    def _complex_symbols(self) -> frozenset[str]:
        names = self.interaction.complex_symbols
        return names | {
            s.name for part, s in self.stand_ins.items() if formula.is_complex(part, names)
        }

    def _near_zero(self, entry: sp.Expr) -> tuple[sp.Expr, int]:
        """A formula that has the entry's limit where the points meet, and its dimension."""
        return entry, self.dim

    def _without_false_limit(self, entry: sp.Expr) -> sp.Expr:
        return coincidence.without_false_limit(entry, self.dim)

    def _apart(self) -> Value:
        """Zero only where the points coincide."""
        return reduce(lambda a, b: a.select("==", 0, b, a).named("apart"), self.vector("d"))

    def conditioned(self, entry: sp.Expr) -> sp.Expr:
        """The entry in a form that keeps its digits, and is not finite where it is dropped."""
        gaps, names = self._gaps, self._complex_symbols
        entry = self._without_false_limit(entry)
        if self.dim == 1:
            # So that 1/r - d0^2/r^3, which every second derivative has, is exactly zero.
            powers = (n for n in entry.atoms(sp.Pow) if n.base in gaps and n.exp.is_Integer)
            even = {
                n: R ** (n.exp - n.exp % 2) * n.base ** (n.exp % 2) for n in powers if n.exp > 0
            }
            entry = formula.substitute(entry, even)
        return with_series(entry, self.writer.real_dtype, R, gaps, names)

    def factored(self, row: Row) -> tuple[sp.Expr, sp.Expr]:
        """A row as (scale, rest), where the scale holds only numbers and parameters."""
        # Spreading strengths over a matrix's sums lets its entries share work. Elsewhere it could
        # only spoil an exact subtraction.
        total = sp.Add(
            *(
                self.in_squares(term) * strength
                for entry, strength in ((self.conditioned(e), q) for e, q in row)
                for term in (_radial_terms(entry) if len(row) > 1 else (entry,))
            )
        )
        total, fixed = factor_sums(total), set(map(sp.Symbol, self.interaction.parameters))
        if self._growth.is_hazard(total):
            # On its own, the power in (sigma / r)**12 may be out of range.
            large = (
                f for f in total.args if f.free_symbols <= fixed and not self._growth.is_moderate(f)
            )
            fixed -= {symbol for factor in large for symbol in factor.free_symbols}
        return split_scale(total, total.free_symbols - fixed)

    @cached_property
    def _growth(self) -> Growth:
        fixed = set(map(sp.Symbol, self.interaction.parameters))
        loaded = (
            s for _, names in self._target_arrays + self._source_arrays for s in names.values()
        )
        lengths = {R_SQUARED: 2, **dict.fromkeys(self._gaps, 1)}
        return Growth(lengths, {*loaded, *self.stand_ins.values()}, fixed)

    def evaluate(self, expressions: Sequence[sp.Expr]) -> list[Value]:
        """Formulas of the measured pair, with no factor out of range where its product is not."""
        return lower_in_range(self.writer, expressions, self.values, self._growth, R_SQUARED)

    def terms(self, rows: Sequence[Row]) -> list[tuple[Value, Value]]:
        """Each row's (scale, term) for the measured pair. The row is their product."""
        scales, rests = zip(*map(self.factored, rows), strict=True)
        values = zip(lower(self.writer, scales, self.values), self.evaluate(rests), strict=True)
        return [
            (scale.named("scale"), self._repaired(term, row, symbolic))
            for row, symbolic, (scale, term) in zip(rows, scales, values, strict=True)
        ]

    def blocks(self) -> list[list[list[Value]]]:
        """Each kernel's rows of entries for the measured pair."""
        terms = self.terms([[(e, sp.S.One)] for rows in self.kernels for row in rows for e in row])
        values = iter([scale * term for scale, term in terms])
        return [[[next(values) for _ in row] for row in rows] for rows in self.kernels]

    def may_be_singular(self, row: Row) -> bool:
        return any(coincidence.may_be_singular(*self._near_zero(entry)) for entry, _ in row)

    def limit(self, entry: sp.Expr, scale: sp.Expr) -> tuple[Value, Value]:
        """The limit of entry / scale where the points meet, or zero, and 1 if it has one."""
        zero, at_zero = Value(self.writer, 0.0), coincidence.value_at_zero(*self._near_zero(entry))
        if at_zero is None:
            return zero, zero
        if coincidence.leaves_domain(*self._near_zero(entry), self._complex_symbols):
            at_zero = sp.nan
        value = lower(self.writer, [at_zero / scale], self.values)[0]
        # A parameter can make a kernel singular, as a softening length of zero does.
        exists = zero + 1 if at_zero is sp.nan or (at_zero / scale).is_number else _finite(value)
        return exists.select("!=", 0, value, 0), exists

    def is_regular(self, term: Value) -> Value:
        """Zero where the points coincide and the term is not finite, else 1."""
        return self._apart().select("==", 0, _finite(term), 1).named("is_regular")

    def repair(self, variable: p.Variable, keep: Value, fallback: Real) -> None:
        self.writer.assign(variable, if_(keep.re, "!=", 0.0, variable, fallback), roles.Repair())

    def _repaired(self, term: Value, row: Row, scale: sp.Expr) -> Value:
        if not self.may_be_singular(row):
            return term.named("term")
        writer, keep = self.writer, self.is_regular(term.named("value"))
        strengths = lower(writer, [strength for _, strength in row], self.values)
        limits = (self.limit(entry, scale)[0] for entry, _ in row)
        limit = reduce(Value.__add__, map(Value.__mul__, limits, strengths)).named("limit")

        def repaired(part: Real, fallback: Real, name: str) -> Real:
            if part == 0:
                return part
            variable = writer.variable(name, part)
            self.repair(variable, keep, fallback)
            return writer.read(variable)

        real = repaired(term.re, limit.re, "term" if term.is_real else "term_re")
        return Value(writer, real, repaired(term.im, limit.im, "term_im")).named("term")


def _radial_terms(entry: sp.Expr) -> list[sp.Expr]:
    """The entry as a sum, with its outermost brackets around powers of r multiplied out."""
    if entry.is_Add:
        return [term for part in entry.args for term in _radial_terms(part)]
    brackets = [factor for factor in sp.Mul.make_args(entry) if factor.is_Add and factor.has(R)]
    if len(brackets) != 1:
        return [entry]
    rest = sp.Mul(*(factor for factor in entry.args if factor != brackets[0]))
    return [rest * term for term in brackets[0].args]


def load_excluded(
    writer: KernelWriter, exclusion: str, n_targets: Expression, target: Expression
) -> Expression | None:
    """The index of the source that this target leaves out."""
    if exclusion == "same":
        return writer.load("excluded", writer.size("first_target") + target, INDEX)
    if exclusion == "listed":
        array = writer.input("target_to_source", (n_targets,), dtype=INDEX)
        return writer.load("excluded", writer.entry(array, target), INDEX)
    return None


def unless_excluded(term: Value, excluded: Excluded, source: Expression) -> Value:
    if excluded is None:
        return term
    if isinstance(excluded, Beyond):
        return excluded.squared.select(">", excluded.limit, 0, term).named("included")
    # A variable, since a schedule may put the sources in lanes.
    index = Value(term.tape, term.tape.load("index", source, INDEX))
    return Value(term.tape, excluded).select("==", index, 0, term).named("included")


def _finite(value: Value) -> Value:
    return reduce(
        Value.__mul__,
        (part.call("finite") for part in (value.real, value.imag) if not part.is_zero),
        Value(value.tape, 1.0),
    )
