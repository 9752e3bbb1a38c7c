"""The integral behind Bessel's K of any real order, and behind its derivatives by that order.

It is that of (shift + u)^n exp(-a^2 g(u) - b^2 g(-u)) over all u, where g(u) = exp(u) - 1 - u.
The integrand is analytic and peaks at zero, so the trapezoidal rule converges geometrically.
"""

import math
from functools import partial

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function
from kernelgen.codegen.mathlib.special.lanes import power, while_any
from kernelgen.codegen.mathlib.special.tables import HIGHEST_ORDER

#: Enough to cross the whole floating-point range twice, as the least a and b need.
_MOST_NODES = 12_000


def _integral(order: int, c: Dialect, library: Library) -> str:
    n, T = c.number, c.type
    # Both the rule's error and the last term are about exp(-depth).
    depth = 1 - math.log(np.finfo(c.real_dtype).eps) + 2 * order
    series = [1 / math.factorial(k) for k in range(2, 14 if c.double else 10)]

    def side(rising: str, falling: str, sign: str) -> str:
        """g(u + h) = g(u) + g(h) + expm1(u) expm1(h), whose terms are all positive.

        Each carries one factor of its a or b, which keeps it in range.
        """
        weight = f" * {power(f'(shift {sign} u)', order)}" if order else ""
        step = f"""
            g_rise += {rising} * g_up + e_rise * e_up;
            g_fall += {falling} * g_down + e_fall * e_down;
            e_rise += ({rising} + e_rise) * e_up;
            e_fall += ({falling} + e_fall) * e_down;
            exponent = {rising} * g_rise + {falling} * g_fall;
            {f"count += {n(1)};{chr(10)}{T} u = count * h;" if order else ""}
            {T} term = {library.use("exp", c)}(-exponent){weight} - lost;
            {T} next = total + term;
            lost = exponent < {n(depth)} ? (next - total) - term : lost;
            total = exponent < {n(depth)} ? next : total;"""
        return f"""
            exponent = g_rise = g_fall = e_rise = e_fall = {"count = " * bool(order)}{c.splat(0)};
            {while_any(c, f"exponent < {n(depth)}", _MOST_NODES, step)}"""

    return f"""
        {T} curvature = a * a + b * b;
        {T} h = {n(2 * math.pi)}
            / {library.use("sqrt", c)}({n(0.5 * depth**2)} + {n(2.25 * depth)} * curvature);
        {T} minus_h = -h, total = {power("shift", order) if order else c.splat(1)};
        {T} g_up = h * h * {c.horner(series, "h")}, e_up = g_up + h;
        {T} g_down = h * h * {c.horner(series, "minus_h")}, e_down = g_down - h;
        {T} lost = {c.splat(0)}, exponent, g_rise, g_fall, e_rise, e_fall{", count" * bool(order)};
        // A NaN, or a width of zero, must end the loops at once.
        a = h > {n(0)} ? a : NAN;
        {side("a", "b", "+")}{side("b", "a", "-")}
        return h * total;"""


for _order in range(HIGHEST_ORDER + 1):
    function(f"bessel_integral{_order}", "a b shift")(partial(_integral, _order))
