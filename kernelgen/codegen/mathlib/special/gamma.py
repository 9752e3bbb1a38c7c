"""The gamma function, the logarithm of its size, and that logarithm's derivatives."""

import math
from functools import partial

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function
from kernelgen.codegen.mathlib.special.lanes import power, where, while_any
from kernelgen.codegen.mathlib.special.tables import HIGHEST_POLYGAMMA, table


@function("gamma")
def _gamma(c: Dialect, library: Library) -> str:
    """From gamma(1 + r) by the recurrence, whose factors are exact. Stirling's power is not."""
    zero, one = c.number(0), c.number(1)
    # From here on the product overflows.
    most = 190 if c.double else 45
    step = f"""
        factor += direction;
        product = active != 0 ? product * factor : product;
        count -= {one};"""
    return f"""
        {c.type} n = {library.use("round", c)}(x), r = x - n, factor = r;
        {c.type} direction = n > {zero} ? {c.splat(1)} : {c.splat(-1)};
        {c.type} count = n > {zero} ? n - {one} : -n;
        {c.type} product = {c.horner(table(c, "reciprocal_gamma"), "r")};
        product = n > {zero} ? {one} / product : product * r;
        {while_any(c, f"count > {zero}", most, step)}
        product = x == {zero} ? x : product;
        {c.type} left = (r == {zero}) & (n < {zero}) ? NAN : {one} / product;
        return n > {zero} ? (x < {c.number(most)} ? product : {c.infinity}) : left;"""


@function("gammaln")
def _gammaln(c: Dialect, library: Library) -> str:
    """From gamma(2 + r), so that the zeros at 1 and 2 keep their digits, or by Stirling."""
    n, log, switch = c.number, library.use("log", c), table(c, "stirling_switch")
    factors = "\n".join(
        f"product = whole > {n(k)} ? product * (r + {n(k)}) : product;" for k in range(2, switch)
    )
    size = f"{library.use('abs', c)}({library.use('sin', c)}({n(math.pi)} * r))"
    reflected = f"{n(math.log(math.pi))} - {log}({size}) - {log}(a) - result"
    return f"""
        {c.type} a = {library.use("abs", c)}(x), whole = {library.use("round", c)}(a);
        {c.type} r = a - whole, product = whole == {n(1)} ? a : {c.splat(1)};
        product = whole == {n(0)} ? a * (a + {n(1)}) : product;
        {factors}
        {c.type} logarithm = {log}(a < {n(switch)} ? product : a);
        {c.type} near = r * {c.horner(table(c, "log_gamma"), "r")};
        near += whole < {n(2)} ? -logarithm : logarithm;
        {c.type} inverse = {n(1)} / a, u = inverse * inverse;
        {c.type} far = inverse * {c.horner(table(c, "stirling"), "u")};
        far += {n(math.log(2 * math.pi) / 2 - 0.5)};
        {c.type} result = a < {n(switch)} ? near : (a - {n(0.5)}) * (logarithm - {n(1)}) + far;
        {where(c, "is_left", f"x < {n(0)}", "", f"(r == {n(0)} ? {c.infinity} : {reflected})")}
        return a == {c.infinity} ? x : result;"""


def _polygamma(order: int, c: Dialect, library: Library) -> str:
    """The sum of 1 / (x + k)^(order + 1): its first terms, and an asymptotic series of the rest."""
    n, found = c.number, table(c, "polygamma")[order]
    lead = f"{n(1 / order)} +" if order else f"-{library.use('log', c)}(y) +"
    # The derivatives of cot are polynomials in it.
    cot = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        cot = cot.deriv() * np.polynomial.Polynomial([1, 0, 1])
    scale, factorial = math.pi ** (order + 1), n(math.factorial(order))

    def times_power(exponent: int) -> str:
        """With the factorial in the middle, since a whole power underflows before the result."""
        halves = (power("v", k) for k in (exponent // 2, exponent - exponent // 2) if k)
        return f"({factorial} * {') * ('.join(halves)})"

    in_squares = [scale * float(each) for each in cot.coef[1 - order % 2 :: 2]]
    turn = f"""
        {c.type} r = x - {library.use("round", c)}(x), size = {library.use("abs", c)}(r);
        {c.type} cot = {library.use("sin", c)}({n(math.pi)} * ({n(0.5)} - size))
            / {library.use("sin", c)}({n(math.pi)} * r), cot2 = cot * cot;
        {c.type} poles = {"" if order % 2 else "cot * "}{c.horner(in_squares, "cot2")};
        {"" if order % 2 else f"poles = r == {n(0)} ? NAN : poles;"}"""
    return f"""
        {c.type} a = x < {n(0)} ? {n(1)} - x : x, y = a + {n(found["start"])};
        {c.type} v = {n(1)} / y, u = v * v;
        {c.type} result = {lead} v * ({n(0.5)} + v * {c.horner(found["series"], "u")});
        {f"result *= {times_power(order)};" if order else ""}
        for (int k = {found["start"] - 1}; k >= 0; --k)
        {{
          v = {n(1)} / (a + ({"double" if c.double else "float"}) k);
          result += {times_power(order + 1)};
        }}
        {where(c, "is_left", f"x < {n(0)}", turn, f"poles {'-' if order % 2 else '+'} result")}
        return {"" if order % 2 else "-"}result;"""


for _order in range(HIGHEST_POLYGAMMA + 1):
    function(f"polygamma{_order}")(partial(_polygamma, _order))
