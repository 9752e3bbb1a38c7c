"""Derive the math library's constants with mpmath, and write mathlib's coefficients.json.

    python tools/fit_coefficients.py

Each polynomial interpolates at Chebyshev points, with the fewest terms that meet the precision.
"""

import json
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parent.parent / "kernelgen" / "codegen" / "mathlib" / "coefficients.json"
ERFC_MIDDLE = 3.0


def fit(function, lower, upper, tolerance):
    """Return the coefficients, constant first, of a polynomial within `tolerance`."""
    function = cache(function)
    # The series of a longer interpolant shows where its terms fall below the tolerance.
    nodes = [mp.cospi((k + mp.mpf(0.5)) / 48) for k in range(48)]
    values = [function((lower + upper + node * (upper - lower)) / 2) for node in nodes]
    sizes = [abs(mp.fdot(values, [mp.chebyt(n, x) for x in nodes])) / 24 for n in range(48)]
    fewest = next(n for n in range(2, 48) if max(sizes[n:]) < tolerance)
    for terms in range(fewest, 40):
        coefficients, error = mp.chebyfit(function, [lower, upper], terms, error=True)
        if error < tolerance:
            return [float(coefficient) for coefficient in reversed(coefficients)]
    raise ArithmeticError("no polynomial of fewer than 40 terms is close enough")


def fit_from(constant, function, lower, upper, tolerance):
    """The same, but with exactly `constant` at zero."""

    def slope(x):
        x = x if abs(x) > 1e-25 else mp.mpf("1e-25")
        return (function(x) - constant) / x

    return [constant, *fit(slope, lower, upper, tolerance / max(-lower, upper))]


def pieces(value, dtype, count):
    """Split a constant into floats of falling size that add up to it."""
    result = []
    for _ in range(count):
        result.append(float(dtype(float(value))))
        value -= result[-1]
    return result


def odd(function):
    """f(x) / x as a function of x^2."""
    return lambda u: function(mp.sqrt(u)) / mp.sqrt(u)


def scaled_erfc(t):
    """(1 + 2x) exp(x^2) erfc(x), which is near 1 for all x >= 0, in t = (x - m) / (x + m)."""
    x = ERFC_MIDDLE * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def nodes_after_zero(count):
    """Chebyshev's points up to 1, stretched so that one more of them is at zero."""
    first, *others = (1 - mp.cospi((k + mp.mpf(0.5)) / (count + 1)) for k in range(count + 1))
    return [(node - first) / (2 - first) for node in others]


def log_over_excess():
    """a and b in log(x) / (x - 1) = 1 - t log(2) / 2 + a t^2 + b t^4, for t = log2(x) up to 1."""
    u, v = nodes_after_zero(2)
    halves = (mp.sqrt(square) * mp.log(2) / 2 for square in (u, v))
    at_u, at_v = ((z * mp.coth(z) - 1) / square for z, square in zip(halves, (u, v), strict=True))
    slope = (at_v - at_u) / (v - u)
    return [float(at_u - slope * u), float(slope)]


def tanh_fraction(reach=0.6875):
    """`reach`, and a, b and c in tanh(x) = x - x^3 (a + b / (x^2 + c)) for an x up to it."""
    squares = [reach**2 * node for node in nodes_after_zero(3)]
    values = [(1 - odd(mp.tanh)(u)) / u for u in squares]
    # value (u + c) = a u + (a c + b), which is linear in a, that bracket and c.
    rows = [[u, 1, -value] for u, value in zip(squares, values, strict=True)]
    a, bracket, c = mp.lu_solve(rows, [-row[0] * row[2] for row in rows])
    return [reach, float(a), float(bracket - a * c), float(c)]


def for_nvidia():
    """The corrections of its float32 estimates."""
    eps = float(np.finfo(np.float32).eps)
    return {
        "log_over_excess": log_over_excess(),
        "log2_near_one": fit(lambda f: mp.log(1 + f, 2) / f, -0.3, 0.42, eps / 4),
        "tanh_fraction": tanh_fraction(),
        "tanh_to_half": fit_from(1.0, odd(mp.tanh), 0, 0.25, eps),
    }


def elementary(dtype):
    eps = float(np.finfo(dtype).eps)
    # A little beyond pi / 4, since the multiple that is taken off is itself rounded.
    angle = (mp.pi / 4 * (1.001 if dtype is np.float64 else 1.1)) ** 2
    half_turn = (mp.pi / 2 * (1.001 if dtype is np.float64 else 1.04)) ** 2
    ratio = (3 - 2 * mp.sqrt(2)) ** 2
    return {
        "exp2": fit_from(1.0, lambda f: 2**f, -0.5, 0.5, eps),
        "log": fit_from(2.0, lambda u: 2 * mp.atanh(mp.sqrt(u)) / mp.sqrt(u), 0, ratio, 2 * eps),
        "sin": fit_from(1.0, odd(mp.sin), 0, angle, eps / 2),
        "cos": fit_from(1.0, lambda u: mp.cos(mp.sqrt(u)), 0, angle, eps / 2),
        "half_turn_sin": fit_from(1.0, odd(mp.sin), 0, half_turn, eps / 2),
        "sinh": fit_from(1.0, odd(mp.sinh), 0, 1, eps / 2),
        "tanh": fit_from(1.0, odd(mp.tanh), 0, 0.625**2, eps / 2),
        "erf": fit(odd(mp.erf), 0, 1, eps / 2),
        "erfc": fit(scaled_erfc, -1, 0.81, eps / 2),
        "erfc_middle": ERFC_MIDDLE,
        "log2_e": pieces(1 / mp.log(2), dtype, 2),
        "log_2": pieces(mp.log(2), dtype, 2),
        "half_pi": pieces(mp.pi / 2, dtype, 3),
    } | (for_nvidia() if dtype is np.float32 else {})


def tables():
    result = {}
    with mp.workdps(60):
        for dtype in (np.float32, np.float64):
            for name, table in elementary(dtype).items():
                result.setdefault(name, {})[dtype.__name__] = table
    return result


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(table)}" for name, table in tables().items())
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
