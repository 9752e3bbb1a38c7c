"""Recognise `total = total + term` and its kin, whose terms may come in any order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.accesses import index_of, name_of
from kernelgen.transforms.loopy_compat import ResolvedFunction, TypeReader

_EXTREMES = {"min": "minimum", "fmin": "minimum", "max": "maximum", "fmax": "maximum"}


@dataclass(frozen=True)
class Operation:
    #: "sum", "product", "minimum" or "maximum".
    name: str
    dtype: np.dtype
    #: What the kernel calls for a minimum or a maximum.
    function: Expression = field(default=None, compare=False)

    @property
    def neutral(self) -> Expression:
        if self.function is None:
            return self.dtype.type(self.name == "product")
        if self.dtype.kind == "f":
            return self.dtype.type(np.inf if self.name == "minimum" else -np.inf)
        limits, typed = np.iinfo(self.dtype), self.dtype.type
        if self.name == "minimum":
            return typed(limits.max)
        # C has no literal for the least integer.
        return p.Sum((typed(limits.min + 1), -1)) if limits.min else typed(0)

    def of(self, *operands: Expression) -> Expression:
        if self.function is not None:
            return reduce(lambda *pair: p.Call(self.function, pair), operands)
        return (p.Sum if self.name == "sum" else p.Product)(operands)


def dtype_of(
    program: lp.TranslationUnit,
    expression: Expression,
    temporaries: Mapping[str, lp.TemporaryVariable] | None = None,
) -> np.dtype:
    """`temporaries` are those that the program does not have yet."""
    reader = TypeReader(program.default_entrypoint, program.callables_table, temporaries)
    return reader(expression).numpy_dtype


def _operands(expression: Expression, kind: type[p.Sum | p.Product]) -> list[Expression]:
    if not isinstance(expression, kind):
        return [expression]
    return [part for child in expression.children for part in _operands(child, kind)]


def _widened(program: lp.TranslationUnit, operand: Expression, dtype: np.dtype) -> Expression:
    own = dtype_of(program, operand)
    is_narrower = own != dtype and (
        np.can_cast(own, dtype) or (own.kind in "biu" and dtype.kind == "f")
    )
    return lp.TypeCast(dtype, operand) if is_narrower and not p.is_constant(operand) else operand


def accumulation(
    program: lp.TranslationUnit, insn: lp.InstructionBase
) -> tuple[Operation, Expression] | None:
    """The operation and the term, if the instruction reads its variable only to combine them."""
    if len(insn.assignees) != 1 or not isinstance(insn.assignees[0], p.Variable | p.Subscript):
        return None
    (total,), value, function = insn.assignees, insn.expression, None
    if isinstance(value, p.Call) and isinstance(value.function, ResolvedFunction):
        name = _EXTREMES.get(program.callables_table[value.function.name].name)
        operands, function = list(value.parameters), value.function
    else:
        name = {p.Sum: "sum", p.Product: "product"}.get(type(value))
        operands = _operands(value, type(value)) if name else []
    if name is None or total not in operands or len(operands) < 2:
        return None
    operands.remove(total)
    dtype, term = dtype_of(program, total), operands[0]
    if operands[1:]:
        # Beside the total, narrower operands were combined in its type.
        term = type(value)(tuple(_widened(program, operand, dtype) for operand in operands))
    others = (term, index_of(total), *insn.predicates)
    # An integer total would round or wrap a term of another type at each step.
    is_strict, own = function and dtype.kind in "iu", dtype_of(program, term)
    is_exact = dtype.kind in "iufc" and np.can_cast(
        own, dtype, "safe" if is_strict else "same_kind"
    )
    if name_of(total) in nest.get_dependencies(others) or not is_exact:
        return None
    return Operation(name, dtype, function), term


def operation_on(
    program: lp.TranslationUnit, name: str, instructions: Sequence[lp.InstructionBase]
) -> Operation | None:
    """The one operation by which the instructions add to a variable, if they do no more with it."""
    users = [insn for insn in instructions if name in insn.dependency_names()]
    found = [
        accumulation(program, insn) if insn.assignee_var_names() == (name,) else None
        for insn in users
    ]
    operations = {each and each[0] for each in found}
    operation = operations.pop() if len(operations) == 1 else None
    rounds = operation and operation.function is None and operation.dtype.kind in "fc"
    return (
        None if rounds and not program.default_entrypoint.options.allow_fp_reordering else operation
    )
