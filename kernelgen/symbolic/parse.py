"""Text to sympy, by walking Python's syntax tree. The text is never evaluated."""

import ast
import inspect
import keyword
import operator
import re
import sys
import warnings
from collections.abc import Callable

import sympy as sp

from kernelgen.errors import FormulaError
from kernelgen.symbolic import notation, vocabulary
from kernelgen.symbolic.advice import advice_on
from kernelgen.symbolic.effort import check_effort
from kernelgen.symbolic.special.orders import check_orders, takes_order

MAX_LENGTH = 20_000
MAX_NESTING = 50
MAX_EXPONENT = 1024

# sympy does exact arithmetic on larger rationals, at a cost that has no bound.
_LARGEST_EXACT = 2**20
_LARGEST_NUMBER = sp.Float(sys.float_info.max)

#: At a larger or longer fraction, sympy's exact values of the gamma functions take too long.
_LARGEST_EXACT_ARGUMENT = 64

_CONSTANTS = {"I": sp.I, "pi": sp.pi, "oo": sp.oo}
_ARITHMETIC: dict[type, Callable[..., sp.Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LOGIC = {
    ast.BitAnd: sp.And,
    ast.And: sp.And,
    ast.BitOr: sp.Or,
    ast.Or: sp.Or,
    ast.Invert: sp.Not,
    ast.Not: sp.Not,
}
_COMPARISONS = {
    ast.Lt: sp.Lt,
    ast.LtE: sp.Le,
    ast.Gt: sp.Gt,
    ast.GtE: sp.Ge,
    ast.Eq: sp.Eq,
    ast.NotEq: sp.Ne,
}
_SIGNS = str.maketrans({"^": "**", "\u2212": "-", "\u00d7": "*", "\u00b7": "*", "\u03c0": "pi"})

# Python's keywords, such as `lambda`, pass through its parser under this suffix.
_ESCAPE = "__keyword"
_KEYWORDS = re.compile(
    r"\b(" + "|".join(sorted(set(keyword.kwlist) - {"and", "or", "not", "True", "False"})) + r")\b"
)


def parse(text: str, is_condition: bool = False) -> sp.Expr:
    """Return the sympy form of `text`, with plain symbols."""
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"the formula has {len(text)} characters, and the limit is {MAX_LENGTH}")
    shown = repr(text if len(text) <= 80 else text[:77] + "...")
    if "#" in text:
        raise FormulaError(f"cannot read the formula {shown}: '#' has no meaning in a formula")
    source = _KEYWORDS.sub(r"\1" + _ESCAPE, " ".join(text.translate(_SIGNS).split()))
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(source, mode="eval")
    except (SyntaxError, ValueError) as error:
        raise FormulaError(
            f"cannot read the formula {shown}: {getattr(error, 'msg', error)}. "
            "Write it like 'exp(-r**2 / (2*sigma**2))', with * for every product"
        ) from None
    except (RecursionError, MemoryError):
        raise FormulaError(f"the formula {shown} is nested too deeply") from None
    try:
        return _condition(tree.body, 0) if is_condition else _number(tree.body, 0, False)
    except FormulaError as error:
        raise FormulaError(f"in the formula {shown}: {error}") from None
    except (TypeError, ValueError, ArithmeticError, RecursionError, NotImplementedError) as error:
        raise FormulaError(f"the formula {shown} has no value: {error}") from None


def _number(node: ast.expr, depth: int, is_inspected: bool = True) -> sp.Expr:
    result = _convert(node, depth + 1)
    if not isinstance(result, sp.Expr):
        raise FormulaError("a condition stands where a number is expected; use Piecewise")
    check_effort(result, is_inspected)
    return _tamed(result)


def _condition(node: ast.expr, depth: int) -> sp.Basic:
    result = _convert(node, depth + 1)
    if isinstance(result, sp.Expr):
        raise FormulaError(f"{result} stands where a condition such as r < 1 is expected")
    check_effort(result)
    return result


def _convert(node: ast.expr, depth: int) -> sp.Basic:
    if depth > MAX_NESTING:
        raise FormulaError(f"it is nested more than {MAX_NESTING} deep")
    match node:
        case ast.Constant(value=bool(value)):
            return sp.true if value else sp.false
        case ast.Constant(value=int(value)):
            return sp.Integer(value)
        case ast.Constant(value=float() | complex() as value):
            if abs(value) > sys.float_info.max:
                raise FormulaError("a number is too large for float64")
            return sp.Float(value) if isinstance(value, float) else _imaginary(value.imag)
        case ast.Name(id=name):
            name = name.removesuffix(_ESCAPE)
            return _CONSTANTS.get(name) or sp.Symbol(name)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            return _long_sum(node, depth)
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            return _power(_number(left, depth, type(left) is not ast.Call), _number(right, depth))
        case ast.BinOp(left=left, op=ast.Mod(), right=right):
            return apply(sp.Mod, _number(left, depth), _number(right, depth))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            is_divided_by_sum = type(op) is not ast.Mult and type(right) is not ast.Call
            operands = _number(left, depth, False), _number(right, depth, is_divided_by_sum)
            if 0 in operands:
                # Zero times a function is zero only if that is finite.
                check_effort(operands[operands[0] == 0])
            return _ARITHMETIC[type(op)](*operands)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](_number(operand, depth, False))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _LOGIC:
            return _LOGIC[type(op)](_condition(left, depth), _condition(right, depth))
        case ast.UnaryOp(op=op, operand=operand):
            return _LOGIC[type(op)](_condition(operand, depth))
        case ast.BoolOp(op=op, values=values):
            return _LOGIC[type(op)](*(_condition(value, depth) for value in values))
        case ast.Compare(left=left, ops=ops, comparators=others) if all(
            type(op) in _COMPARISONS for op in ops
        ):
            sides = [_number(side, depth) for side in (left, *others)]
            return sp.And(
                *(
                    _COMPARISONS[type(op)](a, b)
                    for op, a, b in zip(ops, sides, sides[1:], strict=False)
                )
            )
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return _call(name.removesuffix(_ESCAPE), arguments, depth)
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Slice(None, None, None)):
            return notation.Subscript(sp.Symbol(name.removesuffix(_ESCAPE)))
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Slice(start, stop, None)):
            ends = [sp.nan if end is None else _number(end, depth) for end in (start, stop)]
            if not all(end is sp.nan or end.is_Integer for end in ends):
                raise FormulaError("the ends of a slice must be whole numbers")
            return notation.Range(sp.Symbol(name.removesuffix(_ESCAPE)), *ends)
        case ast.Subscript(value=ast.Name(id=name), slice=index):
            indices = index.elts if isinstance(index, ast.Tuple) else [index]
            array = sp.Symbol(name.removesuffix(_ESCAPE))
            return notation.Subscript(array, *(_number(each, depth) for each in indices))
        case ast.Call(func=ast.Attribute(attr=name)) if name in vocabulary.NAMES:
            raise FormulaError(f"write {name}(...) with no module in front")
    raise FormulaError(
        f"{type(node).__name__} syntax is not part of a formula, which has numbers, names, "
        "+ - * / % **, comparisons and function calls"
    )


def _imaginary(value: float) -> sp.Expr:
    return sp.I * (sp.Integer(int(value)) if value.is_integer() else sp.Float(value))


def _long_sum(node: ast.expr, depth: int) -> sp.Expr:
    """Python nests a + b + c to the left, which should not count as nesting."""
    terms = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        term = _number(node.right, depth, False)
        terms.append(term if isinstance(node.op, ast.Add) else -term)
        node = node.left
    return sp.Add(_number(node, depth, False), *terms)


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if exponent.is_number and exponent.is_finite and abs(exponent.evalf()) > MAX_EXPONENT:
        raise FormulaError(f"an exponent is {exponent.evalf(6)}, and the limit is {MAX_EXPONENT}")
    return apply(sp.Pow, base, exponent)


def _call(name: str, arguments: list[ast.expr], depth: int) -> sp.Basic:
    if name in vocabulary.SHORTHANDS:
        first = _condition if name == "where" else _number
        values = [(_number if k else first)(each, depth) for k, each in enumerate(arguments)]
        return apply_named(name, *values)
    function = vocabulary.BY_NAME.get(name) or notation.BY_NAME.get(name)
    if function is None:
        raise FormulaError(f"unknown function {name}; {advice_on(name)}")
    if function is sp.Piecewise:
        return sp.Piecewise(*(_piece(argument, depth) for argument in arguments))
    if function in vocabulary.CONNECTIVES:
        return function(*(_condition(argument, depth) for argument in arguments))
    values = [_number(argument, depth) for argument in arguments]
    if not values or (function is sp.sqrt and len(values) > 1):
        raise FormulaError(f"{name} cannot take {len(values)} arguments")
    if takes_order(function) and not values[0].is_Integer:
        raise FormulaError(f"{name} takes an integer order first, as in {name}(1, k*r)")
    return apply(function, *values)


def apply_named(name: str, *arguments: sp.Basic) -> sp.Expr:
    """The function that text knows by this name, of these arguments."""
    if name not in vocabulary.SHORTHANDS:
        return apply(vocabulary.BY_NAME[name], *arguments)
    shorthand = vocabulary.SHORTHANDS[name]
    try:
        inspect.signature(shorthand).bind(apply, *arguments)
    except TypeError:
        raise FormulaError(f"{name} cannot take {len(arguments)} arguments") from None
    if name == "where" and isinstance(arguments[0], sp.Expr):
        raise FormulaError(f"{arguments[0]} stands where a condition such as r < 1 is expected")
    return shorthand(apply, *arguments)


def apply(function: Callable[..., sp.Expr], *arguments: sp.Basic) -> sp.Expr:
    """`function(*arguments)`, without the evaluations that could take sympy minutes."""
    function = vocabulary.REPLACED.get(function, function)
    check_orders(function, arguments)
    if (value := _special_value(function, *arguments)) is not None:
        return value
    if function is sp.Pow:
        return sp.Pow(arguments[0], _rounded_exponent(arguments[1]))
    if function is sp.exp and len(arguments) == 1 and arguments[0].has(sp.log):
        terms = (term.as_coeff_Mul() for term in sp.Add.make_args(arguments[0]))
        return sp.exp(sp.Add(*(_rounded_exponent(number) * rest for number, rest in terms)))
    # sympy would multiply these arguments out, or compare every pair of them.
    if function in vocabulary.REAL_VALUED and not arguments[0].is_number:
        return function(*arguments, evaluate=False)
    if function in (sp.Min, sp.Max) and sum(not each.is_number for each in arguments) > 1:
        if any(each.is_number and not each.is_extended_real for each in arguments):
            raise FormulaError(f"{function.__name__} needs real values")
        return function(*arguments, evaluate=False)
    return function(*arguments)


def _special_value(function: Callable[..., sp.Expr], *arguments: sp.Basic) -> sp.Expr | None:
    """Where sympy's own value is wrong, is left open or takes too long."""
    match arguments:
        case order, z if function is sp.besselk:
            if order.is_Float and float(order).is_integer():
                return function(int(order), z)
            return sp.zoo if z.is_zero and order.free_symbols else None
        case order, z if function in vocabulary.SPHERICAL_BESSEL and order < 0:
            # sympy's own derivatives have these.
            other, sign = (sp.yn, 1) if function is sp.jn else (sp.jn, -1)
            return sign * (-1) ** order * apply(other, -order - 1, z)
        case order, z if function in vocabulary.SPHERICAL_BESSEL and z.is_number:
            if sp.re(z).is_negative:
                return (-1) ** (order + int(function is sp.yn)) * function(order, -z)
            return -sp.oo if z.is_zero and function is sp.yn else None
        case order, z if function is sp.expint and z.is_zero:
            return 1 / (order - 1) if order > 1 else sp.oo
        case *orders, z if function in vocabulary.GAMMA and z.is_Rational:
            is_long = max(abs(z), z.q) > _LARGEST_EXACT_ARGUMENT
            return function(*orders, sp.Float(z, 40)) if is_long else None
    return None


def _rounded_exponent(exponent: sp.Expr) -> sp.Expr:
    is_long = exponent.is_Rational and max(abs(exponent.p), exponent.q) > MAX_EXPONENT
    return sp.Float(exponent, 20) if is_long else exponent


def check_constant(node: sp.Basic) -> None:
    """Check a constant's parts before it, or merely estimating it may never end."""
    if node.is_number and not node.has(sp.oo, -sp.oo, sp.zoo, sp.nan):
        size = abs(node.evalf())
        if size.is_Float and size > _LARGEST_NUMBER:
            raise FormulaError("a constant is too large for float64")


def _piece(node: ast.expr, depth: int) -> tuple[sp.Expr, sp.Basic]:
    match node:
        case ast.Tuple(elts=[value, condition]):
            return _number(value, depth, False), _condition(condition, depth)
    raise FormulaError("Piecewise takes pairs, as in Piecewise((1 - r, r < 1), (0, True))")


def _tamed(expression: sp.Expr) -> sp.Expr:
    """Refuse constants beyond float64, and round rationals too large for exact arithmetic."""
    check_constant(expression)
    coefficients = {term.as_coeff_Mul()[0] for term in sp.Add.make_args(expression)}
    return expression.xreplace(
        {
            number: sp.Float(number, 20)
            for number in coefficients
            if number.is_Rational and max(abs(number.p), number.q) > _LARGEST_EXACT
        }
    )
