"""What one step does to small differences, along the rows of a reference orbit."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
import sympy as sp

from kernelgen.fractals.growth import C, Z
from kernelgen.fractals.zoom.formulas.arithmetic import evaluate
from kernelgen.fractals.zoom.formulas.difference import (
    C_BAR,
    DELTA,
    SHIFT,
    Z_BAR,
    Difference,
    symbol,
)
from kernelgen.fractals.zoom.wide import NOTHING, Wide, WideArray
from kernelgen.symbolic.derivative import derivative
from kernelgen.symbolic.formula import substitute

AnyWide = TypeVar("AnyWide", bound=Wide)


def applied(linear: Sequence[AnyWide], x: AnyWide) -> AnyWide:
    """A linear map is a complex factor, or a 2 x 2 matrix as its images of 1 and i."""
    if len(linear) == 1:
        return linear[0] * x
    return linear[0] * x.real + linear[1] * x.imag


def stretches(linear: Sequence[WideArray]) -> tuple[np.ndarray, np.ndarray]:
    """log2 of the least and the greatest factor by which a linear map changes a length."""
    if len(linear) == 1:
        bits = linear[0].bits()
        return bits, bits
    # The map is a x + b conjugate(x).
    a, b = (abs(linear[0] + linear[1].scaled(turn)).scaled(0.5) for turn in (-1j, 1j))
    return (a + -b).bits(), (a + b).bits()


@lru_cache(maxsize=64)
def _linear_part(difference: Difference, moving: sp.Symbol) -> list[sp.Expr]:
    at_rest = dict.fromkeys((DELTA, SHIFT), sp.S.Zero)
    directions = [sp.S.One] if difference.is_holomorphic else [sp.S.One, sp.I]
    return [substitute(derivative(difference.step, {moving: d}), at_rest) for d in directions]


@lru_cache(maxsize=256)
def _derivative(expression: sp.Expr, *variables: sp.Symbol) -> sp.Expr:
    return expression.diff(*variables)


@lru_cache(maxsize=64)
def _majorant(node: sp.Expr) -> sp.Expr:
    """A polynomial in |z| and |c|, whose derivatives bound those of the formula."""
    if node.is_Symbol:
        return {Z_BAR: Z, C_BAR: C}.get(node, node)
    if node.is_Atom:
        return abs(node)
    parts = list(map(_majorant, node.args))
    return parts[0] if node.is_Function else node.func(*parts)


def degree_of(node: sp.Expr) -> int:
    """In z and its conjugate together."""
    if node.is_Atom:
        return int(node in (Z, Z_BAR))
    if node.is_Pow:
        return degree_of(node.base) * int(node.exp)
    return (sum if node.is_Mul else max)(map(degree_of, node.args))


class Slopes:
    """Each result has an entry for each row. Sizes are given as their log2."""

    def __init__(
        self, difference: Difference, values: Mapping[sp.Symbol, WideArray], rows: WideArray
    ) -> None:
        self.difference, self.rows, self.length = difference, rows, len(rows.mantissa)
        columns = {symbol("column", k): rows[:, k] for k in range(len(difference.columns))}
        self._known = {**values, **columns, Z: rows[:, 0]}

    def values(
        self, expressions: Sequence[sp.Expr], more: Mapping[sp.Symbol, WideArray] | None = None
    ) -> list[WideArray]:
        known = {**self._known, **(more or {})}
        found = evaluate(expressions, known, lambda number: WideArray.of(complex(number)))
        return [each.normal().filled(self.length) for each in found]

    @cached_property
    def by_delta(self) -> list[WideArray]:
        return self.values(_linear_part(self.difference, DELTA))

    @cached_property
    def by_shift(self) -> list[WideArray]:
        return self.values(_linear_part(self.difference, SHIFT))

    def taylor(self, order: int) -> WideArray:
        """The coefficient of delta^order, for a holomorphic formula."""
        slope = _derivative(self.difference.formula, *[Z] * order)
        return self.values([slope / sp.factorial(order)])[0]

    def to_anchors(self) -> np.ndarray:
        """The distance to each anchor, along a second axis."""
        return self.rows[:, [*self.difference.anchors]].bits()

    def reach(self, shift: WideArray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """The delta at which the terms of higher order match the linear one, and that at which a
        fold could be crossed. The second is NOTHING where this shift is too large for either."""
        formula, least = self.difference.formula, stretches(self.by_delta)[0]
        sizes = {name: abs(value) for name, value in self._known.items()}
        sizes[C] += shift

        def bound(expression: sp.Expr, *variables: sp.Symbol) -> np.ndarray:
            slope = _derivative(_majorant(expression), *variables)
            if slope.is_number:
                return WideArray.of(complex(slope)).bits()
            return self.values([slope], sizes)[0].bits()

        scale = least + 1 - bound(formula, Z, Z)
        if (degree := degree_of(formula)) > 2:
            # Within this, each term of Taylor's series is smaller than the one before.
            scale = np.minimum(scale, sizes[Z].bits() - np.log2(degree - 2))
        widest, folds = shift.bits(), np.full(self.length, -NOTHING)
        is_linear = widest + bound(formula, Z, C) <= tolerance + least
        is_linear &= widest + bound(formula, C, C) <= tolerance + stretches(self.by_shift)[0]
        for value, argument in self.difference.folds:
            room = self.values([value])[0].bits() - 2
            folds = np.minimum(folds, room - bound(argument, Z))
            is_linear &= widest + bound(argument, C) <= room
        return scale, np.where(is_linear, folds, NOTHING)
