"""Special functions on a tape, from the math library's."""

import math
from collections.abc import Callable

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import hypot

from kernelgen.symbolic.lowering.elementary import polynomial
from kernelgen.symbolic.lowering.value import Value
from kernelgen.symbolic.special import functions as special


def _hypot(x: Value, y: Value) -> Value:
    # C's is infinite if one is, even beside a NaN.
    return x.select("==", x, y.select("==", y, x.call("hypot", y), y), x)


def _elliptic_parts(complement: Value) -> tuple[Value, Value]:
    """B and D, whose sum is K."""
    tape = complement.tape
    b, d = tape.calls("elliptic", 2, complement.re)
    return Value(tape, b), Value(tape, d)


def elliptic_e(complement: Value) -> Value:
    """As a function of 1 - m, which a formula may have with more digits than m."""
    b, d = _elliptic_parts(complement)
    return complement.select(
        "==", 0, b, complement.select("==", math.inf, math.inf, b + complement * d)
    )


def elliptic_k(order: int, m: Value, complement: Value) -> Value:
    """K's derivative of this order, by its differential equation or, near zero, by its series."""
    b, d = _elliptic_parts(complement)
    previous, present = b + d, 0.5 * b / complement
    if order < 2:
        return present if order else previous
    for n in range(order - 1):
        following = (n + 0.5) ** 2 * previous + (n + 1) * (m - complement) * present
        previous, present = present, following / m / complement
    terms = [math.pi / 2 * math.prod((k + 0.5) ** 2 / (k + 1) for k in range(order))]
    while terms[-1] * 0.5 ** len(terms) > terms[0] * np.finfo(m.tape.real_dtype).eps / 8:
        k = len(terms) + order
        terms.append(terms[-1] * (k - 0.5) ** 2 / (k * len(terms)))
    return m.call("abs").select("<", 0.5, polynomial(terms, m), present)


#: Each function, of real values. An order comes as an int.
OF_REALS: dict[type, Callable[..., Value]] = {
    hypot: _hypot,
    special.cbrt: lambda x: x.call("cbrt"),
    sp.gamma: lambda x: x.call("gamma"),
    special.gammaln: lambda x: x.call("gammaln"),
    sp.loggamma: lambda x: x.select("<", 0, math.nan, x.call("gammaln")),
    sp.Ei: lambda x: x.call("ei"),
    sp.polygamma: lambda n, x: x.call(f"polygamma{n}"),
    sp.expint: lambda n, x: x.call(f"expint{n}"),
    special.erfcx_derivative: lambda n, x: x.call(f"erfcx{n}"),
}
