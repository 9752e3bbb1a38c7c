"""The difference formula of a map that takes absolute values, as the Burning Ship does.

Such a map is a different polynomial on each side of a *fold*, where the argument of an `Abs` is
zero. So its difference is derived operation by operation, and `Fold` takes the cases. Only
where several terms or factors have z, whose changes could cancel, is that part expanded.
"""

from collections.abc import Callable, Set
from functools import cache

import sympy as sp

from kernelgen.errors import FormulaError
from kernelgen.fractals.growth import C, Z
from kernelgen.fractals.zoom.formulas.arithmetic import Fold
from kernelgen.fractals.zoom.formulas.expansion import expanded_change
from kernelgen.symbolic.formula import is_complex


def bar(expression: sp.Expr) -> sp.Expr:
    return sp.conjugate(expression, evaluate=False)


def is_whole_power(node: sp.Expr) -> bool:
    return bool(node.is_Pow and node.exp.is_Number and node.exp > 0 and node.exp % 1 == 0)


def is_even_modulus(node: sp.Expr) -> bool:
    """Such a power of a modulus is a polynomial."""
    return is_whole_power(node) and isinstance(node.base, sp.Abs) and int(node.exp) % 2 == 0


def has_fold(node: sp.Expr) -> bool:
    if is_even_modulus(node):
        return has_fold(node.base.args[0])
    return (isinstance(node, sp.Abs) and node.has(Z, C)) or any(map(has_fold, node.args))


def change_of_power(old: sp.Expr, change: sp.Expr, n: int) -> sp.Expr:
    """(old + change)^n - old^n, by repeated squaring."""
    if n < 2:
        return n * change
    new = old + change
    if n % 2:
        return change_of_power(old, change, n - 1) * new + old ** (n - 1) * change
    return change_of_power(old, change, n // 2) * (new ** (n // 2) + old ** (n // 2))


def with_atoms(
    node: sp.Expr, complex_names: Set[str], atom: Callable[[sp.Expr], sp.Expr]
) -> sp.Expr:
    """The formula with a symbol for each part that has neither z nor c, if it can be served."""
    if node.is_Rational or node.is_Float:
        return sp.Rational(node)
    if node in (Z, C, sp.I):
        return node
    if not node.has(Z, C):
        return atom(node)
    inner = node.args[0]
    if is_even_modulus(node):
        value = with_atoms(inner.args[0], complex_names, atom)
        return (value * bar(value)) ** (int(node.exp) // 2)
    if is_whole_power(node):
        return with_atoms(inner, complex_names, atom) ** int(node.exp)
    is_fold = isinstance(node, sp.Abs) and not is_complex(inner, {*complex_names, Z.name, C.name})
    if is_fold or isinstance(node, sp.re | sp.im | sp.conjugate):
        return node.func(with_atoms(inner, complex_names, atom), evaluate=False)
    if node.is_Add or node.is_Mul:
        return node.func(*(with_atoms(part, complex_names, atom) for part in node.args))
    raise not_served(node)


def not_served(node: sp.Expr) -> FormulaError:
    return FormulaError(
        f"{node} is not a polynomial in z, c, their conjugates and the Abs of real values"
    )


class FoldedDifferences:
    def __init__(
        self, changes: dict[sp.Symbol, sp.Expr], tabulated: Callable[[sp.Expr], sp.Expr]
    ) -> None:
        """`tabulated` gives the symbol of a value that the host computes in high precision."""
        self._changes, self._tabulated = changes, tabulated
        #: Each fold's argument on the reference, and that argument as a formula.
        self.folds: dict[sp.Expr, sp.Expr] = {}
        self.change = cache(self._change)

    def _old(self, node: sp.Expr) -> sp.Expr:
        """The value on the reference. What could cancel in floats is tabulated."""
        if node.is_Rational or node is sp.I:
            return node
        if node == Z or not node.has(Z) or (node.is_Add and not _is_two_parts(node)):
            return self._tabulated(node)
        if isinstance(node, sp.Abs):
            return sp.Abs(self._tabulated(node.args[0]), evaluate=False)
        parts = list(map(self._old, node.args))
        return node.func(*parts, evaluate=not node.is_Function)

    def _change(self, node: sp.Expr) -> sp.Expr:
        if not node.has(Z, C):
            return sp.S.Zero
        if node.is_Symbol:
            return self._changes[node]
        moving = [part for part in node.args if part.has(Z)]
        if len(moving) > 1 and not _is_two_parts(node.func(*moving)):
            return expanded_change(node, self._changes, self.change, self._tabulated)
        if node.is_Add:
            return sp.Add(*map(self.change, node.args))
        if node.is_Pow:
            return change_of_power(self._old(node.base), self.change(node.base), int(node.exp))
        if node.is_Mul:
            a, b = node.as_two_terms()
            along_a = self.change(a) * (self._old(b) + self.change(b)) if a.has(Z, C) else 0
            return along_a + (self._old(a) * self.change(b) if b.has(Z, C) else 0)
        (inner,) = node.args
        if not isinstance(node, sp.Abs):
            return node.func(self.change(inner), evaluate=False)
        self.folds[self._tabulated(inner)] = inner
        return Fold(self._tabulated(inner), self.change(inner))


def _is_two_parts(total: sp.Expr) -> bool:
    """Whether this is a real term and an imaginary one, which cannot cancel."""
    if not total.is_Add:
        return False
    real, imaginary = total.as_independent(sp.I, as_Add=True)
    parts = real, imaginary / sp.I
    return all(isinstance(x.as_coeff_Mul()[1], sp.re | sp.im | sp.Abs) for x in parts)
