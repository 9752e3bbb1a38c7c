"""Which arguments of a function are whole numbers that choose its code, and their limits."""

from collections.abc import Callable

import sympy as sp

from kernelgen.errors import FormulaError
from kernelgen.symbolic.special import functions as special

MAX_ORDER = 32
#: The math library has a function for each order up to these.
_TABULATED, _POLYGAMMA = 8, 16

_BESSEL = (sp.besselj, sp.bessely, sp.besseli, sp.hankel1, sp.hankel2, sp.jn, sp.yn)
#: The lowest and highest value of each leading argument.
_ORDERS: dict[Callable[..., sp.Expr], list[tuple[int, int]]] = {
    **{function: [(-MAX_ORDER, MAX_ORDER)] for function in _BESSEL},
    sp.expint: [(0, _TABULATED)],
    sp.polygamma: [(0, _POLYGAMMA)],
    special.erfcx_derivative: [(1, _TABULATED)],
    special.elliptic_k_derivative: [(1, _TABULATED)],
    special.besselk_by_order: [(0, _TABULATED)],
    special.matern_moment: [(0, _TABULATED), (0, MAX_ORDER)],
}


def takes_order(function: object) -> bool:
    return function in _ORDERS


def check_orders(function: Callable[..., sp.Expr], arguments: tuple[sp.Basic, ...]) -> None:
    for order, (lowest, highest) in zip(arguments, _ORDERS.get(function, ()), strict=False):
        if not (order.is_Integer and lowest <= order <= highest):
            raise FormulaError(
                f"the order of {function.__name__} must be an integer from {lowest} to {highest}, "
                f"not {order}"
            )
    if function is sp.elliptic_e and arguments[1:]:
        raise FormulaError("only the complete integral elliptic_e(m) exists")


def has_real_order(node: sp.Basic) -> bool:
    """Whether this is a besselk that the recurrence from the orders 0 and 1 does not give."""
    return isinstance(node, sp.besselk) and not (
        node.order.is_Integer and abs(node.order) <= MAX_ORDER
    )
