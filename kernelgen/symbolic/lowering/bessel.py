"""Bessel functions of any integer order, from the math library's of order 0 and 1."""

import math

import numpy as np

from kernelgen.errors import FormulaError
from kernelgen.symbolic.lowering.elementary import apply, polynomial
from kernelgen.symbolic.lowering.value import Value

#: Off the real axis, J's continued fraction must reach out to the square of the order.
MAX_COMPLEX_ORDER = 10

Pair = tuple[Value, Value]


def bessel(name: str, order: int, z: Value) -> Value:
    """`name` is sympy's: besselj, bessely, besseli, besselk, hankel1 or hankel2."""
    if order < 0:
        return bessel(name, -order, z) * (1 if name in ("besseli", "besselk") else (-1) ** order)
    if order > MAX_COMPLEX_ORDER and (name == "besseli" or not z.is_real):
        raise FormulaError(
            f"{name} of order {order}: for besseli or a complex argument the limit is "
            f"{MAX_COMPLEX_ORDER}"
        )
    if name == "besselk":
        return _upward(_k(z), order, z, sign=1)
    if name == "besseli":
        result = _j(order, 1j * z) * (-1j) ** order
        return result.real if z.is_real else result
    if name == "besselj":
        return _j(order, z)
    if z.is_real:
        first = _upward(_hankel(z), order, z)
        j = _j(order, z) if name != "bessely" else first.real
        return {"bessely": first.imag, "hankel1": j + 1j * first.imag}.get(
            name, j - 1j * first.imag
        )
    first, second = _upward(_hankel(z), order, z), _upward(_second_hankel(z), order, z)
    return {"hankel1": first, "hankel2": second}.get(name, (first - second) * -0.5j)


def spherical_bessel(name: str, order: int, z: Value) -> Value:
    """`name` is sympy's: jn or yn."""
    if order > MAX_COMPLEX_ORDER and not z.is_real:
        raise FormulaError(
            f"{name} of order {order}: for a complex argument the limit is {MAX_COMPLEX_ORDER}"
        )
    if name == "yn" and not z.is_real:
        # Off the real axis, the recurrence is stable only for the Hankel function that decays.
        turn = 1j * z.imag.select("<", 0, -1, 1)
        zero = -turn * apply("exp", turn * z) / z
        hankel = _upward((zero, zero * (1 / z - turn)), order, z, shift=1)
        return turn * (spherical_bessel("jn", order, z) - hankel)
    angle = z.call("abs").select("==", math.inf, 0, z) if z.is_real else z
    sine, cosine = apply("sin", angle), apply("cos", angle)
    if name == "yn":
        zero = -cosine / z
        result = _upward((zero, (zero - sine) / z), order, z, shift=1)
        if order < 2:
            return result
        # Near the pole, the recurrence subtracts one infinity from another.
        pole = z.select("<", 0, (-1) ** order * math.inf, -math.inf)
        return z.call("abs").select("<", order, result.select("==", result, result, pole), result)
    # Near zero, the two terms of j1 cancel.
    terms = [(-1) ** k * (2 * k + 2) / math.factorial(2 * k + 3) for k in range(10)]
    zero = (z if z.is_real else z.norm_squared()).select("==", 0, 1, sine / z)
    one = z.norm_squared().select("<", 1, z * polynomial(terms, z * z), (zero - cosine) / z)
    return _first_kind((zero, one), order, z, shift=1)


def _upward(start: Pair, order: int, z: Value, sign: int = -1, shift: int = 0) -> Value:
    """`shift` is 1 for the spherical functions, whose orders lie one half higher."""
    previous, present = start
    for n in range(1, order):
        previous, present = present, (1 / z) * (2 * n + shift) * present + sign * previous
    return present if order else previous


def _k(w: Value) -> Pair:
    return (w.call("besselk0"), w.call("besselk1")) if w.is_real else _complex_k(w)


def _complex_k(w: Value) -> Pair:
    parts = w.tape.calls("besselk_complex", 4, w.re, w.im)
    return Value(w.tape, *parts[:2]), Value(w.tape, *parts[2:])


def _hankel(z: Value) -> Pair:
    """H0 and H1 of the first kind."""
    if z.is_real:
        zero, one = (Value(z.tape, *z.tape.calls(f"hankel{n}", 2, z.re)) for n in (0, 1))
        return zero, one
    return _continued(z, upper_edge=True)


def _second_hankel(z: Value) -> Pair:
    zero, one = _continued(z.conjugate(), upper_edge=False)
    return zero.conjugate(), one.conjugate()


def _continued(z: Value, upper_edge: bool) -> Pair:
    """H(z) from K(-iz), which in the third quadrant has crossed its cut and needs K(iz) too.

    `upper_edge` says to which half plane the negative real axis belongs.
    """
    # Just off its cut, -iz stays on the side from which the fourth quadrant comes.
    # Zero itself is the pole, and stays.
    nudge = z.imag.select("<", 0, float(np.finfo(z.tape.real_dtype).tiny), 0)
    across = z.real.select("==", 0, nudge, z.real)
    (k0, k1), (m0, m1) = (_complex_k(s * (z.imag - 1j * across)) for s in (1, -1))
    is_third = z.real.select("<", 0, z.imag.select("<" if upper_edge else "<=", 0, 1, 0), 0)
    # One more turn about zero makes K(w) into 2 (-1)^n K(-w) - K(w).
    zero = is_third.select("==", 0, k0, 2 * m0 - k0)
    one = is_third.select("==", 0, k1, -2 * m1 - k1)
    return zero * (-2j / math.pi), one * (-2 / math.pi)


def _j(order: int, z: Value) -> Value:
    return _first_kind(_low_j(z), order, z)


def _first_kind(start: Pair, order: int, z: Value, shift: int = 0) -> Value:
    if order < 2:
        return start[order]
    # Upward recurrence loses J once the order passes |z|. The ratios J[n] / J[n - 1] then come
    # from a continued fraction, downward.
    reach = order if z.is_real else max(order, order**2 // 3)
    ratio, product = Value(z.tape, 0.0), Value(z.tape, 1.0)
    for n in range(reach + 8 + 4 * math.isqrt(reach + 2), 0, -1):
        below = 2 * n + shift - z * ratio
        if n <= reach:
            # Right at a zero of J[n - 1], two ratios would be infinity and zero.
            below = below.norm_squared().select(
                "==", 0, float(np.finfo(z.tape.real_dtype).eps), below
            )
        ratio = z / below
        product = product * ratio if 2 <= n <= order else product
    # Whichever of J0 and J1 is not near a zero.
    anchor = (
        start[0].norm_squared().select(">", start[1].norm_squared(), start[0] * ratio, start[1])
    )
    far = _upward(start, order, z, shift=shift)
    return z.norm_squared().select("<=", reach**2, anchor * product, far)


def _low_j(z: Value) -> Pair:
    if z.is_real:
        zero, one = _hankel(z)
        return zero.real, one.real

    def series(order: int) -> Value:
        terms = [1 / (math.factorial(n) * math.factorial(n + order)) for n in range(13)]
        return polynomial(terms, z * z * -0.25) * (z * 0.5) ** order

    # Near zero the two Hankel functions cancel.
    zero, one = (
        z.norm_squared().select("<", 4, series(order), (first + second) * 0.5)
        for order, first, second in zip((0, 1), _hankel(z), _second_hankel(z), strict=True)
    )
    return zero, one
