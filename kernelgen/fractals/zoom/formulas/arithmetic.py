"""Evaluate a deep zoom's formulas in any kind of number: floats, wide ones or fixed point."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import sympy as sp

from kernelgen.fractals.zoom.wide import Wide


class Fold(sp.Function):
    """|u + d| - |u| for real u and d."""

    @classmethod
    def eval(cls, u: sp.Expr, d: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if d == 0 else None

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        assert argindex == 2, "the reference does not move"
        return Side(sp.Add(*self.args))


class Side(sp.Function):
    """-1 for a negative number, and else 1."""


def evaluate(
    expressions: Sequence[sp.Expr],
    known: Mapping[sp.Symbol, Any],
    number: Callable[[sp.Expr], Any],
) -> list[Any]:
    """The numbers have Python's arithmetic, and a `select` as `Value` has."""

    @cache
    def value(node: sp.Expr) -> Any:
        if node.is_Atom:
            return known[node] if node.is_Symbol else number(node)
        if node.is_Pow:
            return value(node.base) ** int(node.exp)
        first, *others = map(value, node.args)
        match node:
            case sp.Add() | sp.Mul():
                return reduce(operator.add if node.is_Add else operator.mul, others, first)
            case sp.conjugate():
                return first.conjugate()
            case sp.re() | sp.im():
                part = first.real if isinstance(node, sp.re) else first.imag
                # It may be far smaller than the other part, whose exponent it has.
                return part.normal() if isinstance(part, Wide) else part
            case sp.Abs():
                return first.select("<", 0, -first.real, first.real)
            case Side():
                return first.select("<", 0, -number(sp.S.One), number(sp.S.One))
        assert isinstance(node, Fold), node
        return _fold(first.real, others[0].real)

    return list(map(value, expressions))


def _fold(u: Any, d: Any) -> Any:
    """By cases, none of which cancels: d where the sign stays, and 2u + d where it changes."""
    moved = u + d
    across = moved + u
    return moved.select("<", 0, u.select("<", 0, -d, -across), u.select("<", 0, across, d))
