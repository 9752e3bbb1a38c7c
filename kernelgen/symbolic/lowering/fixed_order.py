"""Bessel's K of a fractional order that is known while a kernel is built.

Its polynomials are then worked out for that order, and are several times quicker than a quadrature.
"""

import math
from functools import lru_cache

import mpmath
import numpy as np

from kernelgen.symbolic.lowering.elementary import polynomial
from kernelgen.symbolic.lowering.value import Value

#: Much beyond this, the recurrence overflows in float32.
_HIGHEST_ORDER = 16
_LEAST_FRACTION = 1e-20
_SWITCH = 1.5
_NODES = 40

_mp = mpmath.mp.clone()
_mp.dps = 60


def is_fixed(order: Value) -> bool:
    size = abs(order.re) if isinstance(order.re, float) else math.inf
    return size <= _HIGHEST_ORDER and size % 1 > _LEAST_FRACTION


def besselk(order: float, x: Value) -> Value:
    size = abs(order)
    root = (0.5 * x).call("pow", Value(x.tape, -size / 2))
    near = _near(size, x, 0.5) * root * root
    far = _far(size, x) * x.call("rsqrt") * (-x).call("exp")
    return x.select("<=", _SWITCH, near, far)


def times_power(order: float, x: Value, scale: float) -> Value:
    """scale * 2 (x / 2)^order K(order, x)."""
    near = _near(abs(order), x, scale)
    if order < 0:
        near = near * (0.5 * x).call("pow", Value(x.tape, 2 * order))
    height = ((order - 0.5) * (0.5 * x).call("log") - x).call("exp")
    return x.select("<=", _SWITCH, near, _far(abs(order), x) * (math.sqrt(2) * scale) * height)


def _near(order: float, x: Value, scale: float) -> Value:
    """scale * 2 (x / 2)^order K(order, x)."""
    whole, u = round(order), 0.25 * x * x
    regular, singular = (
        polynomial([scale * c for c in each], u) for each in _series(order, _eps(x))
    )
    excess = (2 * (order - whole) * (0.5 * x).call("log")).call("expm1")
    return regular + u**whole * singular * excess


def _far(order: float, x: Value) -> Value:
    """sqrt(x) exp(x) K(order, x), upward from the two orders nearest zero."""
    inverse, (steps, fraction) = 1 / x, divmod(order, 1)
    previous, present = (
        polynomial(_interpolant(each, _eps(x)), 2 * _SWITCH * inverse - 1)
        for each in (1 - fraction, fraction)
    )
    for step in range(int(steps)):
        previous, present = present, 2 * (fraction + step) * inverse * present + previous
    return present


def _eps(x: Value) -> float:
    return float(np.finfo(x.tape.real_dtype).eps)


@lru_cache(maxsize=256)
def _series(order: float, eps: float) -> tuple[list[float], list[float]]:
    """A and B in A(u) + u^n B(u) (u^(order - n) - 1), for u = (x / 2)^2 and the nearest integer n.

    The two series of DLMF 10.27.4 cancel for an order near n. Here that happens in many digits.
    """
    mp, whole, u = _mp, round(order), _SWITCH**2 / 4
    regular, singular = (
        [(-1) ** j * mp.gamma(sign * mp.mpf(order) - j) / mp.factorial(j) for j in range(_NODES)]
        for sign in (1, -1)
    )
    for j in range(whole, _NODES):
        regular[j] += singular[j - whole]
    least = eps / 64 * abs(regular[0])
    return (
        _leading(regular, u, least),
        _leading(singular, u, least / u**whole / abs(order - whole)),
    )


@lru_cache(maxsize=256)
def _interpolant(order: float, eps: float) -> list[float]:
    """sqrt(x) exp(x) K(order, x) as a polynomial in 2 switch / x - 1."""
    mp = _mp
    angles = [mp.pi * (k + 0.5) / _NODES for k in range(_NODES)]
    with mp.workdps(22):
        points = [2 * _SWITCH / (1 + mp.cos(angle)) for angle in angles]
        values = [mp.sqrt(x) * mp.exp(x) * mp.besselk(order, x) for x in points]
    chebyshev = [
        mp.fdot(values, [mp.cos(n * angle) for angle in angles]) * (2 if n else 1) / _NODES
        for n in range(_NODES)
    ]
    return np.polynomial.chebyshev.cheb2poly(np.array(_leading(chebyshev, 1, eps / 4))).tolist()


def _leading(coefficients: list[mpmath.mpf], u: float, least: float) -> list[float]:
    """Up to the last one whose term matters at u."""
    count = max((j + 1 for j, c in enumerate(coefficients) if abs(c) * u**j > least), default=0)
    return [float(c) for c in coefficients[:count]]
