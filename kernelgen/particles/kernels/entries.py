"""From what a user gives as a kernel's formula to the rows of its entries."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from kernelgen.errors import FormulaError
from kernelgen.particles.kernels import calculus, from_sympy, symbols, vectors
from kernelgen.particles.kernels.declarations import Declarations
from kernelgen.symbolic.formula import Formula, as_formula, as_formulas, check_together
from kernelgen.symbolic.notation import LongColumn
from kernelgen.symbolic.parse import parse

#: A long column is one entry, a `LongColumn`.
Entries = tuple[tuple[sp.Expr, ...], ...]
Formulas: TypeAlias = "Formula | Sequence[Formula | Sequence[Formula]] | sp.MatrixBase | np.ndarray"


def as_entries(formula: Formulas, declared: Declarations) -> tuple[Entries, bool]:
    """Also returns whether it is one entry and no list of them."""
    chain_rule = partial(_with_chain_rule, declared)
    if isinstance(formula, sp.MatrixExpr) and not isinstance(formula, sp.MatrixBase):
        formula = from_sympy.entries_of(formula, declared)
    if isinstance(formula, sp.MatrixBase | np.ndarray):
        formula = formula.tolist()
    if not isinstance(formula, list | tuple):
        formula = _resolved(formula, declared)
        if not isinstance(formula, np.ndarray):
            return ((as_formula(formula, chain_rule),),), True
        formula = formula.tolist()
    rows = [row if isinstance(row, list | tuple) else [row] for row in formula]
    if not rows or not rows[0] or any(len(row) != len(rows[0]) for row in rows):
        raise FormulaError("a matrix of formulas needs rows of one length, and at least one entry")
    vectors.check_entries(len(rows) * len(rows[0]))
    given = [entry for row in rows for entry in row]
    check_together(given)
    entries = [_resolved(entry, declared) for entry in given]
    for entry, text in zip(entries, given, strict=True):
        if isinstance(entry, np.ndarray | LongColumn) and not isinstance(text, np.ndarray):
            raise FormulaError(f"an entry of a list must be one formula, and {text} is a vector")
    formulas = iter(as_formulas(entries, chain_rule))
    return tuple(tuple(next(formulas) for _ in row) for row in rows), False


def _resolved(formula: Any, declared: Declarations) -> Any:
    """What is neither text nor sympy's is left for `as_formula` to take or refuse."""
    formula = parse(formula) if isinstance(formula, str) else formula
    if not isinstance(formula, sp.Expr) or formula.is_Matrix:
        return formula
    check_together([formula])
    try:
        if not from_sympy.is_spelled_out(formula):
            return vectors.resolved(formula, declared)
        term = vectors.resolved(from_sympy.in_notation(formula, declared), declared)
        return vectors.by_component(partial(from_sympy.contracted, declared=declared), term)
    except FormulaError:
        raise
    except (TypeError, ValueError, ArithmeticError) as error:
        raise FormulaError(f"the formula has no value: {error}") from None


def _with_chain_rule(declared: Declarations, node: sp.Derivative) -> sp.Expr:
    """To sympy, r and d0 do not move with x0."""
    coordinates = [str(v) for v in node.variables if symbols.is_geometric(str(v)) and str(v) != "r"]
    if not coordinates:
        return node
    declared.parameters_among(coordinates)
    others = [variable for variable in node.variables if str(variable) not in coordinates]
    result = as_formula(sp.Derivative(node.expr, *others) if others else node.expr)
    for name in coordinates:
        result = as_formula(calculus.along(result, {sp.Symbol(name): sp.S.One}, declared))
    return result
