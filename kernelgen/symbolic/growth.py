"""Which products have factors that leave the floating-point range before the product does.

d / r^3 is an ordinary number for r = 1e15 in float32, and 1 / r^3 is not. Squares are taken to be
in range, so the question is how fast each factor grows or shrinks as the symbols do.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import expm1, hypot, log1p

from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.special import functions as special

_SAFE_DEGREE = 2
_KEEP_SIZE = (sp.Abs, sp.re, sp.im, sp.conjugate)
_EXPONENTIAL = (sp.exp, expm1, sp.sinh, sp.cosh, sp.sech, sp.csch)
_OF_RECIPROCAL = (sp.acot, sp.acsc, sp.acoth, sp.acsch)
_DECAYING = (sp.erfc, sp.besselk, sp.expint, special.sigmoid, special.matern)
#: Functions with a zero or a pole at zero. A Bessel function's is of its own order.
_ORDER_AT_ZERO = {
    **dict.fromkeys((sp.sin, sp.tan, sp.sinh, sp.tanh, sp.erf, sp.besselj, sp.besseli), 1),
    **dict.fromkeys((sp.asin, sp.atan, sp.asinh, sp.atanh, expm1, log1p, sp.jn), 1),
    **dict.fromkeys((sp.cot, sp.csc, sp.coth, sp.csch), -1),
    **dict.fromkeys((sp.bessely, sp.besselk, sp.hankel1, sp.hankel2, sp.yn), -1),
}


@dataclass(frozen=True)
class Limit:
    """The usual order of operations is right while |base|^sign is at most `range`^`share`."""

    base: sp.Expr
    sign: int
    share: float


class Growth:
    """`lengths` has the degree of each symbol that scales with the distance.

    `data` are the symbols of per-point values, and `parameters` those that no pair changes.
    """

    def __init__(
        self, lengths: Mapping[sp.Symbol, int], data: Set[sp.Symbol], parameters: Set[sp.Symbol]
    ) -> None:
        self.lengths, self._data, self._parameters = lengths, data, parameters
        self.rates, self.is_hazard = cache(self._rates), cache(self._is_hazard)
        self.exponentials = cache(self._exponentials)

    def _rates(self, node: sp.Basic) -> np.ndarray:
        """The degree of growth as lengths grow, as they shrink, and as all other units do too."""
        if node in self.lengths:
            return self.lengths[node] * np.array([1.0, -1, 1, -1])
        if node in self._data or node in self._parameters:
            return np.array([0.0, 0, 1, -1])
        if node.is_Mul:
            return np.sum([self.rates(factor) for factor in node.args], axis=0)
        if node.is_Pow:
            return float(node.exp.as_coeff_Add()[0]) * self.rates(node.base)
        if isinstance(node, special.cbrt):
            return self.rates(node.args[0]) / 3
        if node.is_Add or isinstance(node, (*_KEEP_SIZE, hypot)):
            return np.max([self.rates(term) for term in node.args], axis=0)
        if isinstance(node, sp.Piecewise | sp.Min | sp.Max):
            cases = np.array([self.rates(getattr(case, "expr", case)) for case in node.args])
            return cases[np.abs(cases).argmax(axis=0), np.arange(4)]
        if isinstance(node, sp.atan2):
            return np.minimum(self.rates(node.args[0]) - self.rates(node.args[1]), 0)
        if isinstance(node, _OF_RECIPROCAL):
            return self.rates(vocabulary.REWRITTEN[type(node)](*node.args))
        if type(node) in _ORDER_AT_ZERO:
            order = abs(complex(node.args[0].as_coeff_Add()[0])) if node.args[1:] else 1
            order += isinstance(node, sp.yn)
            return _ORDER_AT_ZERO[type(node)] * order * np.minimum(self.rates(node.args[-1]), 0)
        return np.zeros(4)

    def _exponentials(self, node: sp.Basic) -> frozenset[sp.Expr]:
        """Those that change from pair to pair, and set the node's size."""
        if node.free_symbols <= self._parameters:
            return frozenset()
        if isinstance(node, _EXPONENTIAL) or (node.is_Pow and node.base.is_number):
            only_turns = isinstance(node, sp.exp) and sp.I in sp.Mul.make_args(node.args[0])
            return frozenset(() if only_turns else (node,))
        return frozenset().union(*map(self.exponentials, _operands(node)))

    def is_moderate(self, node: sp.Basic) -> bool:
        """Whether the node is no larger or smaller than a square, and so are its parts."""
        return not self.exponentials(node) and all(
            np.abs(self.rates(part)).max() <= _SAFE_DEGREE
            and not (part.is_Mul and self._opposed_degree(part) >= _SAFE_DEGREE)
            for part in _parts(node)
        )

    def _is_root_of_large(self, node: sp.Basic) -> bool:
        """Such as that of 1 + r^4, which leaves the range before its root does."""
        is_root = node.is_Pow and abs(node.exp) == sp.S.Half
        return bool(is_root and np.abs(self.rates(node.base)[:2]).max() > _SAFE_DEGREE)

    def _opposed_degree(self, node: sp.Mul) -> float:
        """The degree by which some factors grow or shrink while others do the opposite."""
        rates = np.array([self.rates(factor) for factor in node.args])
        growing, shrinking = np.maximum(rates, 0).sum(axis=0), np.maximum(-rates, 0).sum(axis=0)
        may_vanish = self.exponentials(node) or any(f.has(*_DECAYING) for f in node.args)
        is_opposed = (growing > 0) & ((shrinking > 0) | bool(may_vanish))
        return float(np.max(np.maximum(growing, shrinking) * is_opposed))

    def _is_hazard(self, node: sp.Basic) -> bool:
        if not node.is_Mul or node.is_number:
            return self._is_root_of_large(node)
        exponential = [factor for factor in node.args if self.exponentials(factor)]
        # A weight of zero must be able to silence an exponential that overflows.
        is_weighted = exponential and not self._data.isdisjoint(node.args)
        return bool(is_weighted or exponential[1:]) or self._opposed_degree(node) > _SAFE_DEGREE

    def hazards(self, expression: sp.Basic) -> list[sp.Expr]:
        nodes = dict.fromkeys(sp.preorder_traversal(expression))
        return [node for node in nodes if self.is_hazard(node)]

    def limits(self, hazard: sp.Expr, square: sp.Symbol) -> Iterator[Limit]:
        """What keeps the product's factors from underflowing. An overflow shows by itself."""
        if hazard.is_Pow:
            rates = self.rates(hazard.base)[:2]
            signs = (sign for sign in (1, -1) if (sign * rates).max() > _SAFE_DEGREE)
            yield from (Limit(hazard.base, sign, 1) for sign in signs)
            return
        powers = [part for part in _parts(hazard) if part.is_Pow and not part.base.is_number]
        if sum(bool(self.exponentials(factor)) for factor in hazard.args) > 1:
            degree = 1 + sum(abs(_degree(p)) for p in powers if self.exponentials(p.base))
            yield from (
                Limit(e, 1, 1 / max(degree, 3)) for e in sp.ordered(self.exponentials(hazard))
            )
        if (degree := self._opposed_degree(hazard)) <= _SAFE_DEGREE:
            return
        rates = np.array([self.rates(factor)[:2] for factor in hazard.args])
        near_growth, near_decay = (
            np.maximum(rates[:, 1], 0).sum(),
            np.maximum(-rates[:, 1], 0).sum(),
        )
        if near_decay > _SAFE_DEGREE and near_decay >= near_growth > 0:
            yield Limit(square, -1, 2 / degree)
        for power in powers:
            rates = self.rates(power.base)
            if _degree(power) < 0 < rates.max():
                yield Limit(power.base, 1, rates.max() / degree)
            elif _degree(power) * rates.min() < -_SAFE_DEGREE and power.base not in self.lengths:
                yield Limit(power.base, -1, -rates.min() / degree)


def _degree(power: sp.Pow) -> float:
    return float(power.exp.as_coeff_Add()[0])


def _operands(node: sp.Basic) -> tuple[sp.Basic, ...]:
    """The arguments that set a node's size by plain arithmetic."""
    if node.is_Pow:
        return (node.base,)
    if isinstance(node, sp.Piecewise):
        return tuple(case.expr for case in node.args)
    return tuple(node.args) if node.is_Add or node.is_Mul or isinstance(node, _KEEP_SIZE) else ()


def _parts(node: sp.Basic) -> Iterator[sp.Basic]:
    yield node
    for operand in _operands(node):
        yield from _parts(operand)
