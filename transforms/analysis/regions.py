"""The entries that each access touches in each iteration, as isl's maps."""

from collections.abc import Sequence
from functools import cache

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.accesses import Access, Statement, name_of
from kernelgen.transforms.loopy_compat import (
    ExpressionToAffineConversionError,
    guarded_pwaff_from_expr,
)

_SET, _PARAMETER = isl.dim_type.set, isl.dim_type.param


class Regions:
    """What is not affine, such as an index or a bound that is read from memory, may be anything."""

    def __init__(self, kernel: lp.LoopKernel, ordered: Sequence[Statement]) -> None:
        self.kernel, self.ordered = kernel, ordered
        self.sizes = sorted(
            arg.name
            for arg in kernel.args
            if isinstance(arg, lp.ValueArg)
            and (arg.name in kernel.all_params() or (arg.dtype and arg.dtype.is_integral()))
        )
        self.iterations = cache(self._iterations)
        self.touched = cache(self._touched)

    def _iterations(self, loops: tuple[str, ...]) -> isl.Set:
        """The values that these loops take together, in this order."""
        space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=loops, params=self.sizes)
        found = isl.Set.universe(space)
        for known in (self.kernel.get_inames_domain(frozenset(loops)), self.kernel.assumptions):
            known = isl.Set.from_basic_set(known)
            known = known.project_out_except([*loops, *self.sizes], [_SET, _PARAMETER])
            found &= isl.align_spaces(known.from_params() if known.is_params() else known, found)
        return found

    def length(self, loop: str) -> int | None:
        """The most iterations of a loop, if that is a constant."""
        iterations = self.iterations((loop,))
        least, most = iterations.dim_min_val(0), iterations.dim_max_val(0)
        return int(most.to_python() - least.to_python()) + 1 if (most - least).is_int() else None

    def affine(self, expression: Expression, loops: tuple[str, ...]) -> isl.PwAff | None:
        if not nest.get_dependencies(expression) <= {*loops, *self.sizes}:
            return None
        try:
            return guarded_pwaff_from_expr(self.iterations(loops).space, expression, ())
        except ExpressionToAffineConversionError:
            return None

    def indices(self, access: Access) -> list[isl.PwAff | None]:
        """One for each axis."""
        if not isinstance(access.place, p.Subscript):
            return []
        indices = (self.written_out(index, access) for index in access.place.index_tuple)
        return [self.affine(index, access.loops) for index in indices]

    def written_out(self, index: Expression, access: Access) -> Expression:
        """With the values of the integers that have been set, once, in the loops around it."""
        for name in nest.get_dependencies(index) & self.kernel.temporary_variables.keys():
            writers = self.kernel.writer_map().get(name, ())
            dtype = self.kernel.temporary_variables[name].dtype
            is_index = dtype and dtype.is_integral() and dtype.itemsize >= 4
            for insn, loops in self.ordered[: access.position] if len(writers) == 1 else ():
                if (
                    is_index
                    and insn.assignees == (p.Variable(name),)
                    and not insn.predicates
                    and loops == access.loops[: len(loops)]
                    and name not in insn.read_dependency_names()
                ):
                    value = self.written_out(insn.expression, access)
                    index = nest.substituted(index, {name: value})
        return index

    def _touched(self, access: Access) -> isl.Map:
        """From the iterations of its loops to the entries."""
        iterations = self.iterations(access.loops)
        entries = isl.Map.from_domain(iterations)
        for index in self.indices(access):
            entries = entries.flat_range_product(_as_map(index, iterations))
        return entries

    def comparable(self, accesses: Sequence[Access]) -> list[isl.Map]:
        """`touched` for accesses to one variable, in one space of entries."""
        if len({len(self.indices(access)) for access in accesses}) > 1:
            return [isl.Map.from_domain(self.iterations(access.loops)) for access in accesses]
        if all(any(k is None for k in self.indices(access)) for access in accesses):
            return self._by_rows(accesses) or [*map(self.touched, accesses)]
        return [*map(self.touched, accesses)]

    def _by_rows(self, accesses: Sequence[Access]) -> list[isl.Map] | None:
        """Read `a[n*i + j]` as `a[i, j]`, if each access has that form with 0 <= j < n."""
        maps, widths = [], set()
        for access in accesses:
            index, *others = access.place.index_tuple
            axes = None if others else self._axes(self.written_out(index, access), access.loops)
            if axes is None:
                return None
            iterations = self.iterations(access.loops)
            maps.append(isl.Map.from_domain(iterations))
            for digit, _ in axes:
                maps[-1] = maps[-1].flat_range_product(_as_map(digit, iterations))
            widths.add(tuple(width for _, width in axes))
        return maps if len(widths) == 1 else None

    def _axes(
        self, index: Expression, loops: tuple[str, ...]
    ) -> list[tuple[isl.PwAff, str]] | None:
        """The index along each axis, with the name of that axis's length."""
        if (whole := self.affine(index, loops)) is not None:
            return [(whole, "")]
        for width in sorted(nest.get_dependencies(index) & {*self.sizes}):
            if (parts := _divided(index, width)) is None:
                continue
            rows, column = self._axes(parts[0], loops), self.affine(parts[1], loops)
            if rows and column is not None and self._is_within(column, p.Variable(width), loops):
                return [*rows, (column, width)]
        return None

    def _is_within(self, index: isl.PwAff, length: Expression, loops: tuple[str, ...]) -> bool:
        end = self.affine(length, loops)
        return end is not None and self.iterations(loops) <= index.nonneg_set() & index.lt_set(end)

    def is_in_bounds(self, entry: p.Subscript, loops: tuple[str, ...]) -> bool:
        """Whether it may be read in each iteration of these loops."""
        shape = self.kernel.get_var_descriptor(name_of(entry)).shape
        indices = [self.affine(index, loops) for index in entry.index_tuple]
        return isinstance(shape, tuple) and all(
            index is not None and length is not None and self._is_within(index, length, loops)
            for index, length in zip(indices, shape, strict=True)
        )


def _as_map(index: isl.PwAff | None, iterations: isl.Set) -> isl.Map:
    anything = isl.Map.from_domain(iterations).add_dims(isl.dim_type.out, 1)
    return anything if index is None else isl.Map.from_pw_aff(index)


def _divided(index: Expression, width: str) -> tuple[Expression, Expression] | None:
    """The a and b of `a*width + b`, if neither holds the width."""
    if width not in nest.get_dependencies(index):
        return 0, index
    if isinstance(index, p.Variable):
        return 1, 0
    parts = [_divided(child, width) for child in getattr(index, "children", ())]
    pairs = [part for part in parts if part is not None]
    if len(pairs) < len(parts):
        return None
    if isinstance(index, p.Sum):
        return p.flattened_sum([a for a, _ in pairs]), p.flattened_sum([b for _, b in pairs])
    moving, others = [pair for pair in pairs if pair[0] != 0], [b for a, b in pairs if a == 0]
    if isinstance(index, p.Product) and len(moving) == 1:
        a, b = (p.flattened_product([part, *others]) for part in moving[0])
        return a, b
    return None
