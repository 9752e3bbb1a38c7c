"""Bessel's K of a real order, and the Matern functions that are made of it.

2 K(nu, x) is the integral of exp(nu t - x cosh t) over all t. The math library integrates that
about its peak, as a number near 1, and the height of the peak is put in here.
"""

import math

import mpmath
import numpy as np
import sympy as sp

from kernelgen.symbolic.lowering import elementary, fixed_order
from kernelgen.symbolic.lowering.complex_gamma import STIRLING
from kernelgen.symbolic.lowering.value import Value
from kernelgen.symbolic.special.closed_forms import half_order_coefficients

#: Beyond this order, exp(-x) underflows long before a Matern function does.
_HIGHEST_RECURRENCE = 10
_STIRLING_FROM = 8


def half_order_besselk(order: sp.Expr, z: Value) -> Value:
    """For an order that is half an odd number, and a real or complex z."""
    root = z.call("rsqrt") if z.is_real else 1 / elementary.sqrt(z)
    scaled = [float(c) * math.sqrt(math.pi / 2) for c in half_order_coefficients(order)]
    return elementary.polynomial(scaled, root * root) * root * elementary.exp(-z)


def _roots(order: Value, x: Value) -> tuple[Value, Value, Value]:
    """c = hypot(order, x), and the square roots of (c + order) / 2 and (c - order) / 2."""
    c = x.call("hypot", order)
    larger = (0.5 * c + 0.5 * order.select("<", 0, -order, order)).call("sqrt")
    smaller = 0.5 * x / larger
    return c, order.select("<", 0, smaller, larger), order.select("<", 0, larger, smaller)


def besselk(n: int, order: Value, x: Value) -> Value:
    """The nth derivative of K by its order."""
    if not n and fixed_order.is_fixed(order):
        value = fixed_order.besselk(order.re, x)
    else:
        value = _besselk_by_quadrature(n, order, x)
    value = x.select("==", 0, _pole(n, order), x.select("==", math.inf, 0, value))
    return order.select("==", order, x.select(">=", 0, value, math.nan), order)


def _pole(n: int, order: Value) -> Value:
    return order.select("<", 0, (-1) ** n * math.inf, math.inf)


def _besselk_by_quadrature(n: int, order: Value, x: Value) -> Value:
    c, a, b = _roots(order, x)
    peak = (order / x).call("asinh")
    rise = order * (peak - order / (c + x))
    # exp would magnify the rounding error of the difference, so that goes in again.
    exponent = rise - x
    half_way = (0.5 * exponent).call("exp")
    correction = exponent.select(">", -2000, 0.5 + 0.5 * (rise - (exponent + x)), 0)
    value = correction * a.call(f"bessel_integral{n}", b, peak) * half_way * half_way
    # A quotient that overflows has an order above 2 or a subnormal x.
    return peak.call("abs").select("==", math.inf, _pole(n, order), value)


def matern(n: int, k: int, nu: Value, x: Value) -> Value:
    """What `matern_moment` defines."""
    order = nu - k
    is_short = isinstance(order.re, float) and 0 < order.re <= _HIGHEST_RECURRENCE
    if is_short and not n and (2 * order.re).is_integer():
        # Far out, a power of x would overflow while the exponential is zero.
        far = -2 * math.log(np.finfo(x.tape.real_dtype).tiny)
        value = _by_recurrence(order.re, x.select(">", far, far, x)) * (1 / math.gamma(nu.re))
    elif not n and fixed_order.is_fixed(order) and nu.re > 0:
        value = fixed_order.times_power(order.re, x, 1 / math.gamma(nu.re))
    else:
        value = _matern_by_quadrature(n, k, nu, x)
    value = x.select("==", 0, _at_zero(n, k, nu), x.select("==", math.inf, 0, value))
    return nu.select(">", 0, x.select(">=", 0, value, math.nan), math.nan)


def _by_recurrence(order: float, x: Value) -> Value:
    """G = 2 (x / 2)^order K, for which G[m + 1] = m G[m] + (x / 2)^2 G[m - 1]."""
    if order % 1:
        lowest, present = 0.5, math.sqrt(math.pi) * (-x).call("exp")
        rest = 0.5 * x * present
    else:
        lowest, present = 1, x * x.call("besselk1")
        rest = 0.5 * x * x * x.call("besselk0")
    for step in range(int(order - lowest)):
        present, rest = (lowest + step) * present + rest, 0.25 * x * x * present
    return present


def _matern_by_quadrature(n: int, k: int, nu: Value, x: Value) -> Value:
    """In log w. The peak is at w = a^2, and a^2 - b^2 is nu - k."""
    order = nu - k
    _, a, b = _roots(order, x.select("==", 0, 1, x))
    excess = (b * b - k) / nu
    peak = excess.call("log1p")
    if k:
        peak = excess.select("<", -0.5, 2 * (a * nu.call("rsqrt")).call("log"), peak)
    height = (order * peak + (k - 2 * b * b)).call("exp")
    return a.call(f"bessel_integral{n}", b, peak) * height * (1 / (nu**k * _scaled_gamma(nu)))


def _scaled_gamma(nu: Value) -> Value:
    """gamma(nu) (e / nu)^nu."""
    if isinstance(nu.re, float) and nu.re > 0:
        with mpmath.workdps(30 + max(int(math.log10(nu.re)), 0)):
            exact = mpmath.gamma(nu.re) * (mpmath.e / nu.re) ** nu.re
        return Value(nu.tape, float(exact))
    inverse = 1 / nu
    series = inverse * elementary.polynomial(STIRLING, inverse * inverse)
    far = (2 * math.pi * inverse).call("sqrt") * series.call("exp")
    near = nu.call("gamma") * nu.call("exp") / nu.call("pow", nu)
    return nu.select("<", _STIRLING_FROM, near, far)


def _at_zero(n: int, k: int, nu: Value) -> Value:
    """The moments of log(w / nu) follow from its cumulants, which are polygamma functions."""
    order = nu - k
    moments, cumulants = [Value(nu.tape, 1.0)], []
    for j in range(n):
        cumulants.append(order.call(f"polygamma{j}") - (0 if j else nu.call("log")))
        terms = (math.comb(j, i) * cumulants[i] * moments[j - i] for i in range(j + 1))
        moments.append(sum(terms, Value(nu.tape, 0.0)))
    value = moments[n]
    for j in range(1, k + 1):
        value = value / (nu - j)
    return order.select(">", 0, value, (-1) ** n * math.inf)
