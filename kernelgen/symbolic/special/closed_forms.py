"""Special functions in terms of simpler ones, and the first terms of their series at zero."""

from collections.abc import Callable

import sympy as sp
from sympy.codegen.cfunctions import expm1, hypot, log1p

from kernelgen.symbolic.special import functions as special

#: Up to here, an order that is half an odd number gives a polynomial times an exponential.
_HIGHEST_HALF_ORDER = 33

#: The same values, though not the same digits.
DEFINITIONS: dict[type, Callable[..., sp.Expr]] = {
    expm1: lambda x: sp.exp(x) - 1,
    log1p: lambda x: sp.log(1 + x),
    hypot: lambda x, y: sp.sqrt(x**2 + y**2),
    special.Mod: lambda x, y: x - y * sp.floor(x / y),
    special.cbrt: lambda x: sp.sign(x) * sp.Abs(x) ** sp.Rational(1, 3),
    special.sigmoid: lambda x: 1 / (1 + sp.exp(-x)),
    special.gammaln: lambda x: sp.log(sp.Abs(sp.gamma(x))),
    special.erfcx: lambda x: sp.exp(x**2) * sp.erfc(x),
    special.erfcx_derivative: lambda n, x: _by_differentiation(special.erfcx, n, x),
    sp.jn: lambda n, x: sp.expand_func(sp.jn(n, x)),
    sp.yn: lambda n, x: sp.expand_func(sp.yn(n, x)),
}


def _by_differentiation(function: type, order: sp.Integer, x: sp.Expr) -> sp.Expr:
    z = sp.Dummy()
    return DEFINITIONS[function](z).diff(z, order).xreplace({z: x})


def is_half_odd(order: sp.Expr) -> bool:
    return bool(order.is_Number and float(order) % 1 == 0.5 and abs(order) < _HIGHEST_HALF_ORDER)


def half_order_coefficients(order: sp.Expr) -> list[sp.Rational]:
    """besselk(order, z) is sqrt(pi / 2z) exp(-z) times this polynomial in 1 / z (DLMF 10.49.12)."""
    n, factorial = int(abs(order)), sp.factorial
    return [factorial(n + k) / (2**k * factorial(k) * factorial(n - k)) for k in range(n + 1)]


def half_order_besselk(order: sp.Expr, z: sp.Expr) -> sp.Expr:
    polynomial = sp.Add(*(c / z**k for k, c in enumerate(half_order_coefficients(order))))
    return sp.sqrt(sp.pi / 2) * polynomial * sp.exp(-z) / sp.sqrt(z)


def maclaurin(node: sp.Expr) -> Callable[[int], sp.Expr] | None:
    """The coefficient of z^n in a function of z, its last argument, as a function of n."""
    half, factorial = sp.S.Half, sp.factorial
    order = int(node.args[0]) if node.args[1:] and node.args[0].is_Integer else 0
    match node:
        case sp.jn():
            return lambda n: _spherical(order, n - order)
        case sp.elliptic_k() | special.elliptic_k_derivative():
            return lambda n: (
                sp.pi / 2 * sp.rf(half, n + order) ** 2 / factorial(n + order) / factorial(n)
            )
        case sp.elliptic_e():
            return lambda n: sp.pi / 2 * sp.rf(half, n) * sp.rf(-half, n) / factorial(n) ** 2
        case special.erfcx() | special.erfcx_derivative():
            return lambda n: (
                (-1) ** (n + order) * sp.rf(n + 1, order) / sp.gamma(1 + half * (n + order))
            )
    return None


def spherical_y_coefficient(order: int, n: int) -> sp.Expr:
    """That of z^n in z^(order + 1) yn(order, z)."""
    return (-1) ** (order + 1) * _spherical(-order - 1, n)


def _spherical(order: int, n: int) -> sp.Expr:
    """The coefficient of z^n in jn(order, z) / z^order (DLMF 10.53.1)."""
    k, is_odd = divmod(n, 2)
    if is_odd or k < 0:
        return sp.S.Zero
    scale = sp.sqrt(sp.pi) / sp.S(2) ** (order + n + 1)
    return (-1) ** k * scale / (sp.factorial(k) * sp.gamma(order + k + sp.Rational(3, 2)))
