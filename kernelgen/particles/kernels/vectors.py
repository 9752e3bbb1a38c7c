"""Give vector notation its meaning: components where vectors are short, and loops where not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeAlias

import numpy as np
import sympy as sp

from kernelgen.errors import FormulaError
from kernelgen.particles.kernels import symbols
from kernelgen.particles.kernels.declarations import Declarations
from kernelgen.particles.kernels.long_vectors import at, component_sum, in_gaps, linear_terms
from kernelgen.particles.kernels.symbols import LONGEST_WRITTEN_OUT, R, running
from kernelgen.symbolic.formula import is_complex, names_in
from kernelgen.symbolic.notation import LongColumn, Lookup, Range, Resolved, Subscript, Written
from kernelgen.symbolic.parse import apply
from kernelgen.symbolic.special.functions import Mod

MAX_ENTRIES = 256

#: One formula, a `LongColumn` of any length, or an array of formulas with one or two axes.
Term: TypeAlias = "sp.Basic | np.ndarray"


def resolved(formula: sp.Expr, declared: Declarations) -> Term:
    """One formula, a long column, or an array of formulas."""
    if not formula.has(Written, LongColumn, Lookup):
        return formula
    resolver = _Resolver(declared)
    for lookup in formula.atoms(Lookup):
        # `subs` may have changed an index.
        resolver.entry(symbols.stem_of(lookup.args[0]), lookup.args[1:])
    term = resolver.term(formula, False)
    is_short = isinstance(term, LongColumn) and term.args[1] <= LONGEST_WRITTEN_OUT
    return written_out(term) if is_short else term


def shape_of(term: Term) -> tuple[int, ...]:
    if isinstance(term, LongColumn):
        return (int(term.args[1]),)
    return term.shape if isinstance(term, np.ndarray) else ()


def written_out(term: Term) -> Term:
    if not isinstance(term, LongColumn):
        return term
    entry, length = term.args
    check_entries(length)
    return _array([at(entry, place) for place in range(length)])


def check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise FormulaError(f"the kernel has {count} entries, and the limit is {MAX_ENTRIES}")


def _array(entries: list[sp.Basic]) -> np.ndarray:
    return np.fromiter(entries, object, len(entries))


def by_component(function: Callable[..., sp.Basic], *terms: Term) -> Term:
    shapes = {shape_of(term) for term in terms} - {()}
    if len(shapes) > 1:
        raise FormulaError(f"shapes {' and '.join(map(str, sorted(shapes)))} cannot be combined")
    if not shapes:
        return function(*terms)
    (shape,) = shapes
    if not any(isinstance(term, np.ndarray) for term in terms):
        entries = (t.args[0] if isinstance(t, LongColumn) else t for t in terms)
        # A condition may stand here for a while, which `Function` would refuse.
        return sp.Basic.__new__(LongColumn, function(*entries), sp.Integer(*shape))
    arrays = list(map(written_out, terms))
    places = np.ndindex(shape)
    results = [function(*(a[k] if shape_of(a) else a for a in arrays)) for k in places]
    return _array(results).reshape(shape)


class _Resolver:
    def __init__(self, declared: Declarations) -> None:
        self.declared, self.shared = declared, dict(declared.shared_data)
        self.term = cache(self._term)

    def _term(self, node: sp.Basic, is_inside: bool) -> Term:
        """Inside a function of vectors, a vector's bare name is the whole of it."""
        if node.is_Symbol:
            is_array = node.name in self.declared.vectors or node.name in self.shared
            return self._whole(node.name) if is_inside and is_array else node
        if isinstance(node, Resolved) or not node.args:
            return node
        if isinstance(node, Range):
            name, ends = node.args[0].name, (None if e is sp.nan else int(e) for e in node.args[1:])
            places = range(self._shape(name)[0])[slice(*ends)]
            check_entries(len(places))
            if not places or self._shape(name)[1:]:
                raise FormulaError(f"{node} is not a part of a vector")
            return _array([self.entry(name, [sp.Integer(k)]) for k in places])
        if isinstance(node, Subscript):
            array, *indices = node.args
            return self.entry(array.name, [self.term(index, False) for index in indices])
        if isinstance(node, Written):
            function = getattr(self, f"_{type(node).__name__}")
            return function(*(self.term(each, True) for each in node.args))
        parts = [self.term(each, is_inside) for each in node.args]
        if all(new is old and not shape_of(new) for new, old in zip(parts, node.args, strict=True)):
            return node
        term = by_component(partial(apply, node.func), *parts)
        if node.is_Add and isinstance(term, LongColumn):
            return LongColumn(in_gaps(term.args[0], ["[:]"]), term.args[1])
        return term

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.shared and name not in self.declared.vectors:
            raise FormulaError(
                f"{name} is no vector or table; declare it in shared_data, source_data or "
                "target_data"
            )
        return self.shared.get(name) or (self.declared.vectors[name],)

    def _whole(self, name: str) -> Term:
        shape = self._shape(name)
        if name in ("x", "y", "d") and name in self.declared.names:
            raise FormulaError(f"the name {name} has two meanings in a vector; rename the data")
        if shape == (1,) and name in self.declared.names:
            return sp.Symbol(name)
        if not shape[1:]:
            return LongColumn(running(name), *shape)
        check_entries(int(np.prod(shape)))
        entries = [Lookup(symbols.table(name), *place) for place in np.ndindex(shape)]
        return _array(entries).reshape(shape)

    def entry(self, name: str, indices: Sequence[sp.Expr]) -> Term:
        if not indices:
            return self._whole(name)
        shape = self._shape(name)
        if len(indices) == len(shape) - 1:
            check_entries(shape[-1])
            return _array([self.entry(name, [*indices, sp.Integer(k)]) for k in range(shape[-1])])
        if len(indices) != len(shape):
            raise FormulaError(f"{name} has shape {shape}, and is given {len(indices)} indices")
        for index, length in zip(indices, shape, strict=True):
            self._check_index(name, index, length)
        if shape[1:] or not indices[0].is_Integer:
            return Lookup(symbols.table(name), *indices)
        is_number = shape == (1,) and name in self.declared.names
        return sp.Symbol(name if is_number else f"{name}{indices[0]}")

    def _check_index(self, name: str, index: sp.Expr, length: int) -> None:
        whole = {s: sp.Dummy(integer=True) for s in map(sp.Symbol, self.declared.integers)}
        if shape_of(index) or not index.xreplace(whole).replace(Mod, sp.Mod).is_integer:
            raise FormulaError(
                f"the index {index} of {name} must be made of whole numbers and of per-point data "
                "that are declared as int"
            )
        if index.is_Integer and not 0 <= index < length:
            raise FormulaError(f"{name} has no index {index}; its range is 0 to {length - 1}")
        if not index.is_Integer and name not in self.shared:
            raise FormulaError(f"only shared_data can be indexed by {index}, and {name} is not")

    # The functions, by their names

    def _vector(self, *parts: Term) -> Term:
        if parts[1:] and not any(map(shape_of, parts)):
            return _array([*parts])
        if len(parts) != 1 or len(shape_of(parts[0])) > 1:
            raise FormulaError("vector takes one vector, or its components")
        return parts[0] if shape_of(parts[0]) else _array([*parts])

    def _sum(self, term: Term) -> Term:
        if isinstance(term, LongColumn):
            return component_sum(term.args[0], int(term.args[1]))
        if isinstance(term, np.ndarray):
            return sp.Add(*term.flat)
        # sympy may have cancelled a vector, as in x / x, which leaves the length open.
        if term != 0 and names_in([term]).isdisjoint(self.declared.names):
            raise FormulaError(f"expected a vector, and {term} is a single number")
        return term

    def _dot(self, a: Term, b: Term) -> Term:
        first, second = shape_of(a) or (1,), shape_of(b) or (1,)
        if first[-1] != second[0]:
            raise FormulaError(f"dot cannot multiply shapes {shape_of(a)} and {shape_of(b)}")
        if first[1:] or second[1:]:
            return np.dot(written_out(a), written_out(b))
        return self._sum(by_component(sp.Mul, a, b))

    def _sqnorm(self, term: Term) -> Term:
        size, rest = self._scaled(term)
        return size**2 * self._sum(by_component(self._square, rest))

    def _norm(self, term: Term) -> Term:
        size, rest = self._scaled(term)
        square = self._sum(by_component(self._square, rest))
        return size * (R if square == R**2 else sp.sqrt(square))

    def _scaled(self, term: Term) -> tuple[sp.Expr, Term]:
        """The size of the factor that all components share, and the rest."""
        if not isinstance(term, LongColumn) or len(terms := linear_terms(term.args[0])) != 1:
            return sp.S.One, term
        ((rest, factor),) = terms.items()
        sizes = (
            (base if base == R else apply(sp.Abs, base)) ** n
            if n.is_Number
            else apply(sp.Abs, base**n)
            for base, n in (each.as_base_exp() for each in sp.Mul.make_args(factor))
        )
        return sp.Mul(*sizes), LongColumn(rest, term.args[1])

    def _square(self, entry: sp.Expr) -> sp.Expr:
        """Data and parameters may turn out to be complex."""
        points = {f"{name}[:]" for name in "xyd"}
        names = {n for n in names_in([entry]) - points if not symbols.is_geometric(n)}
        return (apply(sp.Abs, entry) if is_complex(entry, names) else entry) ** 2

    def _cross(self, a: Term, b: Term) -> Term:
        if shape_of(a) != shape_of(b) or shape_of(a) not in ((2,), (3,)):
            raise FormulaError("cross needs two vectors of 3 components, or two of 2")
        a, b = written_out(a), written_out(b)
        if len(a) == 2:
            return a[0] * b[1] - a[1] * b[0]
        return _array([a[j] * b[k] - a[k] * b[j] for j, k in ((1, 2), (2, 0), (0, 1))])

    def _outer(self, a: Term, b: Term) -> Term:
        first, second = shape_of(a) or (1,), shape_of(b) or (1,)
        if first[1:] or second[1:]:
            raise FormulaError("outer needs two vectors")
        check_entries(first[0] * second[0])
        return np.outer(written_out(a), written_out(b))
