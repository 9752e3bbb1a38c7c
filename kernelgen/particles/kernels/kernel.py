"""A kernel G(x, y): formulas in a target, a source and parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from kernelgen.errors import FormulaError, InputError
from kernelgen.interop.eager import eager_methods
from kernelgen.interop.pickling import Constructed
from kernelgen.particles.kernels import calculus, symbols, vectors
from kernelgen.particles.kernels.declarations import Declarations, Shapes, Widths, two_meanings
from kernelgen.particles.kernels.entries import Entries, Formulas, as_entries
from kernelgen.particles.kernels.long_vectors import at, tidied
from kernelgen.particles.kernels.symbols import LONGEST_WRITTEN_OUT, axes, components, running
from kernelgen.symbolic.formula import Formula, names_in, substitute, with_fractions
from kernelgen.symbolic.notation import LongColumn

MAX_DERIVATIVES = 16


@eager_methods
class Kernel(Constructed):
    """A kernel G(x, y): a formula, a column of formulas or a matrix of them.

    In a formula, `x0, x1, ...` is the target, `y0, y1, ...` is the source, `d0, d1, ...` is x - y,
    and `r` is |d|. Every other name is a parameter, unless it is declared as data. Inside `dot`,
    `norm`, `sqnorm`, `sum`, `cross`, `outer` and `vector`, the names `x`, `y`, `d` and those of
    declared vectors stand for whole vectors.

    A kernel never changes. `+`, `-`, `*` and `/` make a new one. The terms of a sum must have one
    shape, and one factor of a product must be a single formula. `G[i]` and `G[i, j]` pick rows and
    entries, as for an array.

    Args:
        formula: Text, a number or a sympy expression. A list of `a` of them is a column, of shape
            (a,). `a` lists of `b`, or a sympy matrix, is a matrix of shape (a, b).
        dim: The number of coordinates of a point.
        source_data: The names of values that each source carries, with their widths. With
            `{"m": 1, "v": 3}`, a formula may use `m`, `v0`, `v1` and `v2`, and a call passes `m=`
            of shape (n,) and `v=` of shape (n, 3). With `int` for a width, the values are integers
            that can index a table.
        target_data: The same for the targets.
        shared_data: The names of arrays that are alike for all pairs, with their lengths or shapes.
            With `{"scale": 3, "depth": (2, 2)}`, `scale` is a vector and `depth[ti, tj]` an entry.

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
        source_data: Widths | None = None,
        target_data: Widths | None = None,
        shared_data: Shapes | None = None,
    ) -> None:
        declared = Declarations.checked(dim, source_data, target_data, shared_data)
        self._define(*as_entries(formula, declared), declared)

    def _define(self, entries: Entries, is_scalar: bool, declared: Declarations) -> None:
        self._entries, self._is_scalar, self._declared = entries, is_scalar, declared
        self._parameters = declared.parameters_among(names_in(e for row in entries for e in row))

    @staticmethod
    def _derived(entries: Entries, is_scalar: bool, declared: Declarations) -> Kernel:
        """A kernel that the library has worked out, to which the limits on size do not apply."""
        kernel = object.__new__(Kernel)
        kernel._define(entries, is_scalar, declared)
        return kernel

    @property
    def dim(self) -> int:
        """The number of coordinates of a point."""
        return self._declared.dim

    @property
    def shape(self) -> tuple[int, ...]:
        """() for one formula, (a,) for a column and (a, b) for a matrix."""
        rows, columns = len(self._entries), len(self._entries[0])
        if self._is_scalar:
            return vectors.shape_of(self._entries[0][0])
        return (rows,) if columns == 1 else (rows, columns)

    @property
    def T(self) -> Kernel:
        """The transposed matrix, with the targets and the sources in their own places.

        A column of shape (a,) and a matrix of shape (1, a) are each other's transpose.
        """
        return self._like(zip(*self._rows(), strict=True), False) if self.shape else self

    def _rows(self) -> Entries:
        """The entries, with those of a long column written out."""
        if self._is_scalar and self.shape:
            return tuple((entry,) for entry in vectors.written_out(self._entries[0][0]))
        return self._entries

    def __getitem__(self, index: Any) -> Kernel:
        if self._is_scalar and self.shape:
            places = np.arange(*self.shape)[index]
            vectors.check_entries(places.size)
            chosen = np.frompyfunc(at, 2, 1)(self._entries[0][0].args[0], places)
        else:
            chosen = np.array(self._entries, object).reshape(self.shape)[index]
        return Kernel(chosen, self.dim, **self._declared.as_keywords())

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
        options = "".join(f", {key}={value}" for key, value in self._declared.as_keywords().items())
        return f"Kernel({shown!r}, dim={self.dim}{options.replace(repr(int), 'int')})"

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        formula = self._entries[0][0] if self._is_scalar else self._entries
        return (formula, self.dim), {**self._declared.as_keywords()}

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
        if self.dim > LONGEST_WRITTEN_OUT and not self.shape:
            slope = calculus.slope(self.expression, "x", sp.S.One, self._declared)
            return self._like([[LongColumn(slope, self.dim)]], True)
        vectors.check_entries(self.dim * int(np.prod(self.shape)))
        parts = [self.diff(x)._rows() for x in axes("x", self.dim)]
        return self._like([part[row] for row in range(len(parts[0])) for part in parts], False)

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
        return self._along_normals("y", "source_data", symbols.SOURCE_NORMALS)

    def normal_derivative(self) -> Kernel:
        """The derivative along the target's normal, n(x) . grad_x G, of the same shape.

        A call passes the normals as `target_normals=`, of shape (m, dim).

        Raises:
            FormulaError: The kernel already uses that name for something else.
        """
        return self._along_normals("x", "target_data", symbols.TARGET_NORMALS)

    def _along_normals(self, point: str, side: str, name: str) -> Kernel:
        with_normals = self + Kernel(0, self.dim, **{side: {name: self.dim}})
        normal = running(name) if self.dim > 1 else components(name, 1)[0]
        return with_normals._along({running(point): normal})

    def _along(self, direction: calculus.Direction) -> Kernel:
        return self._map(lambda entry: calculus.along(entry, direction, self._declared))

    def _check_known(self, symbol: sp.Symbol) -> None:
        if symbol.name not in (*self.parameters, "r") and symbol.name not in self._declared.owners:
            raise FormulaError(
                f"this kernel has no {symbol}; its parameters are "
                f"{', '.join(self.parameters) or 'none'}"
            )

    def _swapped(self, transpose: bool) -> Kernel:
        """The kernel with sources and targets in each other's place."""
        rows = tuple(zip(*self._rows(), strict=True)) if transpose else self._entries
        swap: dict[sp.Symbol, sp.Expr] = {}
        for name in names_in(entry for row in rows for entry in row) - {"r"}:
            if symbols.is_geometric(name) or name in ("x[:]", "y[:]", "d[:]"):
                x, y, d = (sp.Symbol(letter + name[1:]) for letter in "xyd")
                swap |= {x: y, y: x, d: -d}
        entries = tuple(tuple(tidied(substitute(entry, swap)) for entry in row) for row in rows)
        return Kernel._derived(entries, self._is_scalar and not transpose, self._declared.swapped())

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
            sp.Symbol(str(name)): with_fractions(self._number(value))
            for name, value in {**(values or {}), **more}.items()
        }
        for symbol in replacements:
            self._check_known(symbol)
            stem = self._declared.owners.get(symbol.name, ("",))[0]
            if {running(stem), symbols.table(stem)} & self.expression.free_symbols:
                raise FormulaError(f"{symbol} cannot be replaced, since all of {stem} is used")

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
        is_whole = self._is_scalar and addend._is_scalar
        both = (kernel._entries if is_whole else kernel._rows() for kernel in (self, addend))
        sums = [
            map(partial(vectors.by_component, sp.Add), a, b) for a, b in zip(*both, strict=True)
        ]
        return self._like(sums, is_whole, addend)

    def __mul__(self, other: Kernel | Formula) -> Kernel:
        factor, rest = sorted((self._as_kernel(other), self), key=lambda kernel: len(kernel.shape))
        if factor.shape:
            raise FormulaError("one of two kernels in a product must be a single formula")
        scale = with_fractions(factor.expression)
        products = [
            [vectors.by_component(sp.Mul, scale, with_fractions(entry)) for entry in row]
            for row in rest._entries
        ]
        return rest._like(products, rest._is_scalar, factor)

    def __truediv__(self, other: Formula) -> Kernel:
        return self * (1 / with_fractions(self._number(other)))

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
            if isinstance(other, list | tuple | np.ndarray | sp.MatrixBase):
                raise FormulaError(
                    f"a formula is text, a number or a sympy expression, not {type(other).__name__}"
                )
            return self._like([[other]], True)
        if other.dim != self.dim:
            raise FormulaError(f"kernels in {self.dim} and {other.dim} dimensions cannot combine")
        return other

    def _number(self, value: Formula) -> sp.Expr:
        rows, is_scalar = as_entries(value, self._declared)
        if not is_scalar or isinstance(rows[0][0], LongColumn):
            raise FormulaError(f"expected a single formula, and {value} has several entries")
        return rows[0][0]

    def _map(self, function: Callable[[sp.Expr], sp.Expr]) -> Kernel:
        return self._like([map(function, row) for row in self._entries], self._is_scalar)

    def _like(self, rows: Iterable[Iterable[sp.Expr]], is_scalar: bool, *others: Kernel) -> Kernel:
        entries = [list(row) for row in rows]
        declared = merged_declarations([self, *others])
        return Kernel(entries[0][0] if is_scalar else entries, self.dim, **declared.as_keywords())


def merged_declarations(kernels: Sequence[Kernel]) -> Declarations:
    """Those of kernels that are used together, and so must agree."""
    declared = kernels[0]._declared.joined(*(kernel._declared for kernel in kernels[1:]))
    for name in sorted({name for kernel in kernels for name in kernel.parameters}):
        if name in declared.owners or name in declared.names:
            raise two_meanings(name)
    return declared
