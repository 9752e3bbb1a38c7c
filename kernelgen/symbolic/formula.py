"""What counts as a formula, and its one stored form: sympy with plain symbols."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence, Set

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import Cbrt
from sympy.core.function import AppliedUndef
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import BooleanAtom

from kernelgen.errors import FormulaError
from kernelgen.symbolic import notation, vocabulary
from kernelgen.symbolic.advice import known_functions
from kernelgen.symbolic.effort import check_effort, too_intricate
from kernelgen.symbolic.parse import (
    MAX_EXPONENT,
    MAX_NESTING,
    apply,
    apply_named,
    check_constant,
    parse,
)
from kernelgen.symbolic.special.orders import check_orders

MAX_OPERATIONS = 20_000
MAX_TOGETHER = 100_000

# Of a sympy Derivative: its order, and the size of what may be differentiated once more.
_HIGHEST_ORDER = 64
_LARGEST_DIFFERENTIATED = 3000
_LONGEST_FRACTION = 2**4096

Formula = str | sp.Expr | complex
ChainRule = Callable[[sp.Derivative], sp.Expr]

_APPLIED_AGAIN: tuple[type, ...] = (
    sp.Mod,
    Cbrt,
    *vocabulary.SPHERICAL_BESSEL,
    sp.besselk,
    sp.expint,
)
_ALLOWED: tuple[type, ...] = (
    sp.Symbol,
    sp.Number,
    sp.NumberSymbol,
    type(sp.I),
    sp.Add,
    sp.Mul,
    sp.Pow,
    ExprCondPair,
    BooleanAtom,
    sp.ITE,
    notation.Resolved,
    *vocabulary.FUNCTIONS,
    *vocabulary.DERIVED,
    *vocabulary.COMPARISONS,
    *vocabulary.CONNECTIVES,
)


def as_formula(value: object, chain_rule: ChainRule | None = None) -> sp.Expr:
    """Check text, a number or a sympy expression, and return it with plain symbols.

    Plain symbols carry no assumptions, so two of one name are equal. `chain_rule` takes the place
    of each `Derivative`, where some symbols depend on others.
    """
    if isinstance(value, str):
        expression = parse(value)
    elif isinstance(value, sp.Expr) and not value.is_Matrix:
        expression = value
    elif isinstance(value, numbers.Complex) and not isinstance(value, bool):
        expression = sp.sympify(value.item() if isinstance(value, np.generic) else value)
    else:
        raise FormulaError(
            f"a formula is text, a number or a sympy expression, not {type(value).__name__}"
        )
    return _checked(expression, isinstance(value, str), chain_rule)


def as_condition(value: object) -> sp.Basic:
    """Check a condition such as "r < 1", as text or sympy, and return it with plain symbols."""
    if isinstance(value, str):
        return _checked(parse(value, is_condition=True), True)
    if not isinstance(value, (*vocabulary.COMPARISONS, *vocabulary.CONNECTIVES, BooleanAtom)):
        raise FormulaError(
            f"a condition is text or a sympy comparison, such as r < 1, not {type(value).__name__}"
        )
    return _checked(value, False)


def _checked(expression: sp.Expr, is_text: bool, chain_rule: ChainRule | None = None) -> sp.Expr:
    _check_size(expression)
    if not is_text:
        expression = _with_own_functions(expression)
    if expression.has(sp.Derivative):
        _check_constants(expression)
        _check_derivatives(expression)
        if chain_rule:
            expression = expression.replace(lambda n: isinstance(n, sp.Derivative), chain_rule)
        expression = expression.doit()
        _check_size(expression)
    for node in sp.preorder_traversal(expression):
        _check_node(node)
    plain = {s: sp.Symbol(s.name) for s in expression.atoms(sp.Symbol)}
    long = {n: sp.Float(n, 20) for n in expression.atoms(sp.Rational) if n.q > _LONGEST_FRACTION}
    _check_constants(expression)
    return substitute(expression, plain | long)


def _with_own_functions(expression: sp.Expr) -> sp.Expr:
    """Apply functions as text does. An undefined one is matched by name, as a symbol is."""
    if not expression.has(AppliedUndef, *_APPLIED_AGAIN):
        return expression
    _check_constants(expression)

    def rebuilt(node: sp.Basic) -> sp.Basic:
        node = substitute(node, {each: rebuilt(each) for each in node.args})
        if isinstance(node, AppliedUndef) and node.name in vocabulary.NAMES:
            return apply_named(node.name, *node.args)
        return apply(node.func, *node.args) if type(node) in _APPLIED_AGAIN else node

    try:
        return rebuilt(expression)
    except FormulaError:
        raise
    except (TypeError, ValueError) as error:
        raise FormulaError(f"the formula has no value: {error}") from None


def as_formulas(values: Sequence[object], chain_rule: ChainRule | None = None) -> list[sp.Expr]:
    """Formulas that go into one kernel, and so share a limit on their size."""
    check_together(values)
    return [as_formula(value, chain_rule) for value in values]


def check_together(values: Sequence[object]) -> None:
    length = sum(len(value) for value in values if isinstance(value, str))
    if length > MAX_TOGETHER:
        raise FormulaError(
            f"the formulas have {length} characters together, and the limit is {MAX_TOGETHER}"
        )
    operations = 0
    for value in values:
        operations += _check_size(value) if isinstance(value, sp.Basic) else 0
        if operations > MAX_TOGETHER:
            raise FormulaError(f"the formulas have more than {MAX_TOGETHER} operations together")


def substitute(
    expression: sp.Basic, replacements: Mapping[sp.Basic, sp.Basic], *, checked: bool = False
) -> sp.Expr:
    """Like `xreplace`, but without sympy's slowest evaluations.

    A user's replacements must be `checked`, since they can give the formula any shape.
    """
    if expression in replacements:
        return replacements[expression]
    arguments = tuple(substitute(each, replacements, checked=checked) for each in expression.args)
    if arguments == expression.args:
        return expression
    if expression.is_Pow or expression.is_Function:
        for argument in arguments:
            check_constant(argument)
    for argument in arguments if checked else ():
        if not isinstance(argument, ExprCondPair):
            check_effort(argument, not (expression.is_Add or expression.is_Mul))
    return apply(expression.func, *arguments)


def with_fractions(expression: sp.Expr) -> sp.Expr:
    """Write decimals as fractions, so that poles which cancel still do after arithmetic on them."""
    decimals = expression.atoms(sp.Float)
    return substitute(expression, {n: sp.Rational(repr(float(n))) for n in decimals})


def weight(expressions: Iterable[sp.Basic]) -> int:
    """Roughly the arithmetic operations in evaluating the expressions together."""
    nodes = {node for expression in expressions for node in sp.preorder_traversal(expression)}
    return sum(
        100
        if node.is_Function or (node.is_Pow and not (2 * node.exp).is_Integer)
        else 2 * len(node.args)
        for node in nodes
    )


def _check_size(expression: sp.Basic) -> int:
    """Also returns the operations."""
    level, total = [expression], 0
    # sympy spends up to two levels on one of the text's, as in a / b = a * b**-1.
    for _ in range(2 * MAX_NESTING):
        total += len(level)
        if total > MAX_OPERATIONS:
            raise FormulaError(f"the formula has more than {MAX_OPERATIONS} operations")
        level = [argument for node in level for argument in node.args]
    if level:
        raise FormulaError(f"the formula is nested more than {MAX_NESTING} deep")
    return total


def _check_constants(expression: sp.Basic) -> None:
    for constant in dict.fromkeys(n for n in sp.postorder_traversal(expression) if n.is_number):
        check_effort(constant)
        check_constant(constant)


def _check_derivatives(expression: sp.Expr) -> None:
    """Take each derivative one order at a time, since `doit` cannot be stopped as it grows."""
    for node in sp.preorder_traversal(expression):
        # `doit` would also try integrals and sums. An unknown function is named afterwards.
        if not (node.is_Function or isinstance(node, sp.Derivative | sp.Tuple)):
            _check_node(node)

    def differentiated(inner: sp.Expr, *orders: sp.Tuple) -> sp.Expr:
        if not all(n.is_Integer for _, n in orders) or sum(n for _, n in orders) > _HIGHEST_ORDER:
            raise FormulaError(f"a Derivative's order must be an integer up to {_HIGHEST_ORDER}")
        for variable, order in orders:
            for _ in range(order):
                if _check_size(inner) > _LARGEST_DIFFERENTIATED:
                    raise too_intricate("a Derivative grows too large; lower its order")
                check_effort(inner)
                inner = inner.diff(variable)
        return inner

    check_effort(expression)
    expression.replace(sp.Derivative, differentiated)


def _check_node(node: sp.Basic) -> None:
    if node is sp.zoo or node is sp.nan:
        raise FormulaError("the formula divides by zero or is undefined everywhere")
    if isinstance(node, notation.Written):
        raise FormulaError(f"{node} is vector notation, which only a particle kernel can have")
    check_orders(type(node), node.args)
    if not isinstance(node, _ALLOWED):
        name = type(node).__name__
        raise FormulaError(f"unknown function {name}; a formula may use {known_functions()}")
    if isinstance(node, sp.Pow) and node.exp.is_Number and abs(node.exp) > MAX_EXPONENT:
        raise FormulaError(f"an exponent is {node.exp}, and the limit is {MAX_EXPONENT}")


def names_in(expressions: Iterable[sp.Basic]) -> set[str]:
    return {symbol.name for expression in expressions for symbol in expression.free_symbols}


def is_complex(expression: sp.Basic, complex_names: Set[str]) -> bool:
    """Whether the value has an imaginary part when the named symbols have one.

    As in NumPy, the root or logarithm of a negative real variable is NaN and not complex.
    """
    if expression.is_Symbol:
        return expression.name in complex_names
    if expression.is_number:
        return bool(complex(expression).imag) and expression is not sp.nan
    if isinstance(expression, vocabulary.REAL_VALUED):
        return False
    if isinstance(expression, sp.hankel1 | sp.hankel2):
        return True
    if isinstance(expression, sp.Piecewise):
        return any(is_complex(piece.expr, complex_names) for piece in expression.args)
    return any(is_complex(argument, complex_names) for argument in expression.args)
