"""C expressions as people write them: a - b and n - 1, where loopy has a + -1.0 * b and -1 + n.

Floating-point operations keep their order, and so their rounding.
"""

from collections.abc import Iterator

import numpy as np
import pymbolic.primitives as p
from pymbolic.mapper import IdentityMapper
from pymbolic.mapper.stringifier import (
    PREC_COMPARISON,
    PREC_NONE,
    PREC_PRODUCT,
    PREC_SHIFT,
    PREC_SUM,
)
from pymbolic.typing import Expression

from kernelgen.transforms.loopy_compat import (
    ArrayBase,
    CExpressionToCodeMapper,
    ExpressionToCExpressionMapper,
    ExpressionToCudaCExpressionMapper,
    ExpressionToOpenCLCExpressionMapper,
    GroupHardwareAxisIndex,
    Literal,
    LocalHardwareAxisIndex,
    SeenFunction,
)

ADDRESS_OF = p.Variable("&")


def _negated(term: Expression) -> Expression | None:
    """-term, if the term is written with a minus sign."""
    if isinstance(term, int | np.floating):
        return -term if term < 0 else None
    if isinstance(term, p.Product) and (first := _negated(term.children[0])) is not None:
        others = term.children[1:]
        return p.Product(others if others and first == 1 else (first, *others))
    if isinstance(term, p.Quotient) and isinstance(term.numerator, np.floating):
        return p.Quotient(-term.numerator, term.denominator) if term.numerator < 0 else None
    return None


def _is_negated_variable(term: Expression) -> bool:
    negated = _negated(term)
    return isinstance(negated, p.Product) and list(map(type, negated.children)) == [p.Variable]


def terms_of(expression: Expression) -> Iterator[Expression]:
    """What C adds from left to right. loopy writes a + (b + c) without the brackets."""
    if isinstance(expression, p.Sum):
        for child in expression.children:
            yield from terms_of(child)
    else:
        yield expression


def _split_constant(index: Expression) -> tuple[list[Expression], int]:
    """An integer's other terms, a positive one first, and its constant."""
    terms = [term for term in terms_of(index) if not isinstance(term, int)]
    first = next((k for k, term in enumerate(terms) if _negated(term) is None), 0)
    constant = sum(term for term in terms_of(index) if isinstance(term, int))
    return [*terms[first : first + 1], *terms[:first], *terms[first + 1 :]], constant


def plus(index: Expression, number: int) -> Expression:
    """An integer expression plus a number, with the constant last."""
    if isinstance(index, p.If):
        return p.If(index.condition, plus(index.then, number), plus(index.else_, number))
    terms, constant = _split_constant(index)
    terms += [constant + number] * bool(constant + number or not terms)
    return p.Sum(tuple(terms)) if len(terms) > 1 else terms[0]


class IndexTidier(IdentityMapper[[]]):
    """For integers: -1 + n becomes n - 1, and -8 + n >= 0 becomes n >= 8."""

    def map_sum(self, expr: p.Sum) -> Expression:
        return plus(p.Sum(tuple(map(self.rec, expr.children))), 0)

    def map_comparison(self, expr: p.Comparison) -> Expression:
        left, right = self.rec(expr.left), self.rec(expr.right)
        if not (isinstance(left, p.Sum) and isinstance(right, int)):
            return p.Comparison(left, expr.operator, right)
        constant = _split_constant(left)[1]
        if expr.operator == ">=" and right - constant == 1:
            return p.Comparison(plus(left, -constant), ">", 0)
        return p.Comparison(plus(left, -constant), expr.operator, right - constant)

    def map_subscript(self, expr: Expression) -> Expression:
        return expr

    # Their operands need not be integers.
    map_literal = map_call = map_subscript

    def map_if(self, expr: p.If) -> Expression:
        return p.If(expr.condition, self.rec(expr.then), self.rec(expr.else_))


class _ToC(ExpressionToCExpressionMapper):
    """From loopy's expressions to C's. It notes each macro that it uses as a seen function."""

    group_macro: str
    thread_macro: str

    def _uses(self, macro: str) -> None:
        self.codegen_state.seen_functions.add(SeenFunction(macro, macro, (), ()))

    def map_group_hw_index(self, expr: GroupHardwareAxisIndex, type_context: str) -> Expression:
        self._uses(self.group_macro)
        return super().map_group_hw_index(expr, type_context)

    def map_local_hw_index(self, expr: LocalHardwareAxisIndex, type_context: str) -> Expression:
        self._uses(self.thread_macro)
        return super().map_local_hw_index(expr, type_context)

    def map_nan(self, expr: p.NaN, type_context: str) -> Expression:
        self._uses("NAN")
        return super().map_nan(expr, type_context)

    def map_sum(self, expr: p.Sum, type_context: str) -> Expression:
        first, *others = expr.children
        if isinstance(first, np.floating) and first == np.inf and others == [-np.inf]:
            # That is how a kernel holds a NaN.
            return self.map_nan(p.NaN(type(first)), type_context)
        return super().map_sum(expr, type_context)

    def map_constant(self, expr: Expression, type_context: str) -> Expression:
        """A float stays a number, so that the printer can see its sign."""
        if type(expr) in (int, float) and type_context in ("f", "d"):
            expr = np.dtype(type_context).type(expr)
        if not isinstance(expr, np.float32 | np.float64) or np.isnan(expr):
            return super().map_constant(expr, type_context)
        if np.isfinite(expr):
            return expr
        self._uses("INFINITY")
        # INFINITY is a float, and a vector of doubles cannot choose between two floats.
        infinity = Literal("(double) INFINITY" if expr.itemsize == 8 else "INFINITY")
        return infinity if expr > 0 else p.Product((-1, infinity))

    def make_subscript(self, array: ArrayBase, base: Expression, index: Expression) -> Expression:
        return super().make_subscript(array, base, IndexTidier()(index))

    def map_comparison(self, expr: p.Comparison, type_context: str) -> Expression:
        comparison = super().map_comparison(expr, type_context)
        is_index = isinstance(expr.left, p.Sum) and self.infer_type(expr.left).is_integral()
        return IndexTidier()(comparison) if is_index else comparison


class ToOpenCL(_ToC, ExpressionToOpenCLCExpressionMapper):
    group_macro, thread_macro = "gid", "lid"


class ToCuda(_ToC, ExpressionToCudaCExpressionMapper):
    group_macro, thread_macro = "bIdx", "tIdx"


class Printer(CExpressionToCodeMapper):
    """From C's expressions to text."""

    def map_constant(self, expr: Expression, enclosing_prec: int) -> str:
        # NumPy gives the fewest digits that read back as the same float.
        is_single = isinstance(expr, np.float32)
        return f"{expr!s}f" if is_single else super().map_constant(expr, enclosing_prec)

    def parts(self, expr: Expression) -> list[str]:
        """An expression's text, cut before each term of a sum or branch of a conditional."""
        if isinstance(expr, p.If):
            condition, then, otherwise = (
                self.rec(part, PREC_COMPARISON) for part in (expr.condition, expr.then, expr.else_)
            )
            return [condition, f"? {then}", f": {otherwise}"]
        first, *others = terms_of(expr)
        if others and _is_negated_variable(first) and _negated(others[0]) is None:
            first, others[0] = others[0], first
        parts = [self.rec(first, PREC_SUM if isinstance(expr, p.Sum) else PREC_NONE)]
        for term in others:
            negated = _negated(term)
            sign, size = ("+", term) if negated is None else ("-", negated)
            parts.append(f"{sign} {self.rec(size, PREC_SUM)}")
        return parts

    def map_sum(self, expr: p.Sum, enclosing_prec: int) -> str:
        return self.parenthesize_if_needed(" ".join(self.parts(expr)), enclosing_prec, PREC_SUM)

    def map_product(self, expr: p.Product, enclosing_prec: int) -> str:
        negated = _negated(expr)
        if negated is None:
            return super().map_product(expr, enclosing_prec)
        # Two minus signs in a row would be a decrement.
        inner = PREC_PRODUCT + (_negated(negated) is not None)
        text = f"-{self.rec(negated, inner)}"
        return self.parenthesize_if_needed(text, enclosing_prec, PREC_PRODUCT)

    def map_comparison(self, expr: p.Comparison, enclosing_prec: int) -> str:
        """loopy goes by Python's precedence, and in C `&`, `|` and `^` bind less than `==` does."""
        left, right = (self.rec(side, PREC_SHIFT) for side in (expr.left, expr.right))
        text = f"{left} {expr.operator} {right}"
        return self.parenthesize_if_needed(text, enclosing_prec, PREC_COMPARISON)

    def map_if(self, expr: p.If, enclosing_prec: int) -> str:
        return self.parenthesize_if_needed(" ".join(self.parts(expr)), enclosing_prec, PREC_NONE)

    def map_call(self, expr: p.Call, enclosing_prec: int) -> str:
        if expr.function == ADDRESS_OF:
            return f"&{self.rec(expr.parameters[0], PREC_PRODUCT + 1)}"
        return super().map_call(expr, enclosing_prec)
