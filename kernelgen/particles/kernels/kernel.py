"""A kernel G(x, y): formulas in a target, a source and parameters."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import sympy as sp

from kernelgen.errors import FormulaError, InputError
from kernelgen.execution.checks import as_count
from kernelgen.interop.eager import eager_methods
from kernelgen.interop.pickling import Constructed
from kernelgen.particles.kernels import symbols
from kernelgen.particles.kernels.symbols import Data, R, axes, components
from kernelgen.symbolic.derivative import derivative
from kernelgen.symbolic.formula import (
    ChainRule,
    Formula,
    as_formula,
    as_formulas,
    names_in,
    substitute,
    with_fractions,
)

MAX_DIM = 16
MAX_COMPONENTS = 64
MAX_ENTRIES = 256
MAX_DERIVATIVES = 16

Entries = tuple[tuple[sp.Expr, ...], ...]
Formulas: TypeAlias = "Formula | Sequence[Formula | Sequence[Formula]] | sp.MatrixBase | np.ndarray"


@eager_methods
class Kernel(Constructed):
    """A kernel G(x, y): a formula, a column of formulas or a matrix of them.

    In a formula, `x0, x1, ...` is the target, `y0, y1, ...` is the source, `d0, d1, ...` is x - y,
    and `r` is |d|. Every other name is a parameter, unless it is declared as per-point data.

    A kernel never changes. `+`, `-`, `*` and `/` make a new one. The terms of a sum must have one
    shape, and one factor of a product must be a single formula.

    Args:
        formula: Text, a number or a sympy expression. A list of `a` of them is a column, of shape
            (a,). `a` lists of `b`, or a sympy matrix, is a matrix of shape (a, b).
        dim: The number of coordinates of a point.
        source_data: The names of values that each source carries, with their widths. With
            `{"m": 1, "v": 3}`, a formula may use `m`, `v0`, `v1` and `v2`, and a call passes `m=`
            of shape (n,) and `v=` of shape (n, 3).
        target_data: The same for the targets.

    Raises:
        FormulaError: A formula cannot be read, is too large, or uses an unknown function. Or a name
            has two meanings, or is a coordinate beyond `dim`.
        InputError: `dim` or a width is not a whole number within its limits.

    >>> import kernelgen as kg
    >>> G = kg.Kernel("exp(-k*r)/r", 3)
    >>> G.parameters, G.gradient().shape
    (('k',), (3,))
    >>> 2 * G.subs(k=0)
    Kernel('2/r', dim=3)
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel comes to __rmul__

    def __init__(
        self,
        formula: Formulas,
        dim: int,
        *,
        source_data: Mapping[str, int] | None = None,
        target_data: Mapping[str, int] | None = None,
    ) -> None:
        self._dim = as_count(dim, "dim", 1, MAX_DIM)
        self._entries, self._is_scalar = _as_entries(formula, partial(_with_chain_rule, self._dim))
        self._source_data = _as_data(source_data, "source_data")
        self._target_data = _as_data(target_data, "target_data")
        self._parameters = self._find_parameters()

    @property
    def dim(self) -> int:
        """The number of coordinates of a point."""
        return self._dim

    @property
    def shape(self) -> tuple[int, ...]:
        """() for one formula, (a,) for a column and (a, b) for a matrix."""
        rows, columns = len(self._entries), len(self._entries[0])
        return () if self._is_scalar else (rows,) if columns == 1 else (rows, columns)

    @property
    def expression(self) -> sp.Expr | sp.ImmutableMatrix:
        """The sympy form, whose symbols carry no assumptions."""
        return self._entries[0][0] if self._is_scalar else sp.ImmutableMatrix(self._entries)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the numbers that a call must give."""
        return self._parameters

    def __repr__(self) -> str:
        rows = [[str(entry) for entry in row] for row in self._entries]
        shown = rows[0][0] if self._is_scalar else rows if rows[0][1:] else [r[0] for r in rows]
        data = {"source_data": self._source_data, "target_data": self._target_data}
        options = "".join(f", {key}={dict(value)}" for key, value in data.items() if value)
        return f"Kernel({shown!r}, dim={self.dim}{options})"

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        formula = self._entries[0][0] if self._is_scalar else self._entries
        data = {"source_data": dict(self._source_data), "target_data": dict(self._target_data)}
        return (formula, self.dim), {**data}

    def _find_parameters(self) -> tuple[str, ...]:
        data = (*self._source_data, *self._target_data)
        per_point = [symbol.name for symbol in symbols.data_symbols(data)]
        declared = [*per_point, *(name for name, width in data if width > 1)]
        for name in declared:
            if symbols.is_geometric(name) or name in ("I", "pi") or declared.count(name) > 1:
                raise FormulaError(f"the name {name} has two meanings; rename the per-point data")
        used = names_in(entry for row in self._entries for entry in row)
        parameters = sorted(used - {*per_point, *(s.name for s in symbols.geometry(self.dim))})
        for name in parameters:
            if symbols.is_geometric(name):
                raise FormulaError(
                    f"{name} does not exist in {self.dim} dimensions, where the last is "
                    f"{name[0]}{self.dim - 1}"
                )
            for stem, width in data:
                if width > 1 and re.fullmatch(re.escape(stem) + "[0-9]*", name):
                    raise FormulaError(
                        f"{name} does not exist: the components are {stem}0 to {stem}{width - 1}"
                    )
        return tuple(parameters)

    # Derivatives

    def diff(self, name: str | sp.Symbol, *more: str | sp.Symbol) -> Kernel:
        """Differentiate by each name in turn. The result has the same shape.

        `r` and `d` move with the coordinates, so `G.diff("x0", "x0")` is the second derivative
        along the first axis at the target.

        Args:
            name: A coordinate, a parameter or a component of per-point data.
            *more: Up to 15 further names.

        Raises:
            FormulaError: The kernel has no such name, or the derivative is too large.
        """
        if len(more) >= MAX_DERIVATIVES:
            raise FormulaError(
                f"{1 + len(more)} derivatives were asked for, and the limit is {MAX_DERIVATIVES}"
            )
        kernel = self
        for symbol in (sp.Symbol(str(each)) for each in (name, *more)):
            self._check_known(symbol)
            kernel = kernel._along({symbol: sp.S.One})
        return kernel

    def gradient(self) -> Kernel:
        """The gradient at the target. Each row becomes `dim` rows, one for each axis.

        So shape () becomes (dim,), (a,) becomes (a * dim,), and (a, b) becomes (a * dim, b).

        Raises:
            FormulaError: The result has too many entries, or is too large.
        """
        parts = [self.diff(x)._entries for x in axes("x", self.dim)]
        return self._like([part[row] for row in range(len(self._entries)) for part in parts], False)

    def double_layer(self) -> Kernel:
        """The derivative along the source's normal, n(y) . grad_y G, of the same shape.

        A call passes the normals as `source_normals=`, of shape (n, dim).

        Raises:
            FormulaError: The kernel is a matrix, whose double layer is a traction.
        """
        if len(self.shape) == 2:
            raise FormulaError(
                "the double layer of a matrix kernel is its traction and not its normal "
                "derivative; for Stokes flow use kernelgen.stresslet(dim)"
            )
        normals = components(symbols.SOURCE_NORMALS, self.dim)
        with_normals = Kernel(0, self.dim, source_data={symbols.SOURCE_NORMALS: self.dim})
        return (self + with_normals)._along(dict(zip(axes("y", self.dim), normals, strict=True)))

    def normal_derivative(self) -> Kernel:
        """The derivative along the target's normal, n(x) . grad_x G, of the same shape.

        A call passes the normals as `target_normals=`, of shape (m, dim).

        Raises:
            FormulaError: The kernel already uses that name for something else.
        """
        normals = components(symbols.TARGET_NORMALS, self.dim)
        with_normals = Kernel(0, self.dim, target_data={symbols.TARGET_NORMALS: self.dim})
        return (self + with_normals)._along(dict(zip(axes("x", self.dim), normals, strict=True)))

    def _along(self, direction: Mapping[sp.Symbol, sp.Expr]) -> Kernel:
        rates, gaps = dict(direction), axes("d", self.dim)
        for x, y, d in zip(axes("x", self.dim), axes("y", self.dim), gaps, strict=True):
            rates[d] = direction.get(d, sp.S.Zero) + direction.get(x, 0) - direction.get(y, 0)
        rates.setdefault(R, sp.factor_terms(sp.Add(*(d * rates[d] for d in gaps))) / R)
        return self._map(lambda entry: derivative(entry, rates))

    def _check_known(self, symbol: sp.Symbol) -> None:
        per_point = symbols.data_symbols(self._source_data + self._target_data)
        if symbol.name not in self.parameters and symbol not in {
            *symbols.geometry(self.dim),
            *per_point,
        }:
            raise FormulaError(
                f"this kernel has no {symbol}; its parameters are "
                f"{', '.join(self.parameters) or 'none'}"
            )

    def _swapped(self, transpose: bool) -> Kernel:
        """The kernel with sources and targets in each other's place."""
        swap: dict[sp.Symbol, sp.Expr] = {}
        for x, y, d in zip(*(axes(letter, self.dim) for letter in "xyd"), strict=True):
            swap |= {x: y, y: x, d: -d}
        rows = zip(*self._entries, strict=True) if transpose else self._entries
        return Kernel(
            [[substitute(entry, swap) for entry in row] for row in rows],
            self.dim,
            source_data=dict(self._target_data),
            target_data=dict(self._source_data),
        )

    # Algebra

    def subs(
        self, values: Mapping[str | sp.Symbol, Formula] | None = None, /, **more: Formula
    ) -> Kernel:
        """Replace names by numbers, other names or formulas, all at once.

        Args:
            values: The replacement for each name or sympy symbol.
            **more: Further replacements, as in `G.subs(k=2)`.

        Raises:
            FormulaError: The kernel has no such name, or the result is undefined or too large.
            InputError: `values` is not a mapping.
        """
        if not isinstance(values, Mapping | None):
            raise InputError(f"write subs(k=2) or subs({{'k': 2}}), not subs({values!r})")
        replacements = {
            sp.Symbol(str(name)): with_fractions(as_formula(value))
            for name, value in {**(values or {}), **more}.items()
        }
        for symbol in replacements:
            self._check_known(symbol)

        try:
            return self._map(
                lambda entry: substitute(with_fractions(entry), replacements, checked=True)
            )
        except (TypeError, ValueError, ArithmeticError) as error:
            raise FormulaError(f"the formula has no value with {replacements}: {error}") from None

    def __add__(self, other: Kernel | Formula) -> Kernel:
        addend = self._as_kernel(other)
        if not addend.shape and addend.expression.is_zero:
            return self._like(self._entries, self._is_scalar, addend)
        if addend.shape != self.shape:
            raise FormulaError(f"kernels of shapes {self.shape} and {addend.shape} cannot be added")
        sums = [map(sp.Add, a, b) for a, b in zip(self._entries, addend._entries, strict=True)]
        return self._like(sums, self._is_scalar, addend)

    def __mul__(self, other: Kernel | Formula) -> Kernel:
        factor, rest = sorted((self._as_kernel(other), self), key=lambda kernel: len(kernel.shape))
        if factor.shape:
            raise FormulaError("one of two kernels in a product must be a single formula")
        scale = with_fractions(factor.expression)
        products = [[scale * with_fractions(entry) for entry in row] for row in rest._entries]
        return rest._like(products, rest._is_scalar, factor)

    def __truediv__(self, other: Formula) -> Kernel:
        return self * (1 / with_fractions(as_formula(other)))

    def __neg__(self) -> Kernel:
        return self * -1

    def __sub__(self, other: Kernel | Formula) -> Kernel:
        return self + -self._as_kernel(other)

    def __rsub__(self, other: Formula) -> Kernel:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def _as_kernel(self, other: Kernel | Formula) -> Kernel:
        if not isinstance(other, Kernel):
            return self._like([[as_formula(other)]], True)
        if other.dim != self.dim:
            raise FormulaError(f"kernels in {self.dim} and {other.dim} dimensions cannot combine")
        return other

    def _map(self, function: Callable[[sp.Expr], sp.Expr]) -> Kernel:
        return self._like([map(function, row) for row in self._entries], self._is_scalar)

    def _like(self, rows: Iterable[Iterable[sp.Expr]], is_scalar: bool, *others: Kernel) -> Kernel:
        entries = [list(row) for row in rows]
        source_data, target_data = merged_data([self, *others])
        return Kernel(
            entries[0][0] if is_scalar else entries,
            self.dim,
            source_data=dict(source_data),
            target_data=dict(target_data),
        )


def merged_data(kernels: Sequence[Kernel]) -> tuple[Data, Data]:
    """The source and target data of kernels that are used together, and so must agree."""
    sources = tuple(sorted({entry for kernel in kernels for entry in kernel._source_data}))
    targets = tuple(sorted({entry for kernel in kernels for entry in kernel._target_data}))
    names = [name for name, _ in sources + targets]
    per_point = {symbol.name for symbol in symbols.data_symbols(sources + targets)}
    parameters = {name for kernel in kernels for name in kernel.parameters}
    for name in sorted({n for n in names if names.count(n) > 1} | (per_point & parameters)):
        raise FormulaError(
            f"{name} means different things in these kernels; declare it alike, or rename it"
        )
    return sources, targets


def _with_chain_rule(dim: int, node: sp.Derivative) -> sp.Expr:
    """To sympy, r and d0 do not move with x0."""
    coordinates = [str(v) for v in node.variables if symbols.is_geometric(str(v)) and str(v) != "r"]
    if not coordinates:
        return node
    others = [variable for variable in node.variables if str(variable) not in coordinates]
    inner = sp.Derivative(node.expr, *others) if others else node.expr
    return Kernel(inner, dim).diff(*coordinates).expression


def _as_entries(formula: Formulas, chain_rule: ChainRule) -> tuple[Entries, bool]:
    if isinstance(formula, sp.MatrixBase | np.ndarray):
        formula = formula.tolist()
    if not isinstance(formula, list | tuple):
        return ((as_formula(formula, chain_rule),),), True
    rows = [row if isinstance(row, list | tuple) else [row] for row in formula]
    if not rows or not rows[0] or any(len(row) != len(rows[0]) for row in rows):
        raise FormulaError("a matrix of formulas needs rows of one length, and at least one entry")
    if len(rows) * len(rows[0]) > MAX_ENTRIES:
        raise FormulaError(
            f"the kernel has {len(rows) * len(rows[0])} entries, and the limit is {MAX_ENTRIES}"
        )
    formulas = iter(as_formulas([entry for row in rows for entry in row], chain_rule))
    return tuple(tuple(next(formulas) for _ in row) for row in rows), False


def _as_data(data: Mapping[str, int] | None, option: str) -> Data:
    if not isinstance(data, Mapping | None):
        raise InputError(f"{option} maps names to widths, as in {{'m': 1, 'v': 3}}, not {data!r}")
    return tuple(
        sorted(
            (str(name), as_count(width, f"the width of {name}", 1, MAX_COMPONENTS))
            for name, width in (data or {}).items()
        )
    )
