"""Derive the Bessel functions' constants with mpmath, and write mathlib's bessel.json.

    python -m tools.fit_bessel

Real arguments get polynomials on [-1, 1], one set below a switching point and one above. Complex
arguments get the power series near zero, and a rational function in 1 / w beyond it.
"""

import json

import mpmath as mp
import numpy as np

from tools.fit_coefficients import OUTPUT, fit

HANKEL_SWITCH, K_SWITCH, COMPLEX_SWITCH = 5, 1.5, 2


def real_tables(order, eps):
    """Below the switch the variable is 2 (x / switch)^2 - 1. Above it, see each table."""

    def below(function, switch, tolerance):
        def mapped(t):
            x = switch * mp.sqrt(max((t + 1) / 2, mp.mpf("1e-24")))
            return function(x) / x**order

        return fit(mapped, -1, 1, tolerance)

    def above(function, switch, power, tolerance):
        def mapped(t):
            return function(switch / max((t + 1) / 2, mp.mpf("1e-20")) ** (mp.mpf(1) / power))

        return fit(mapped, -1, 1, tolerance)

    def smooth_y(x):
        return mp.bessely(order, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)

    def smooth_k(x):
        return mp.besselk(order, x) + (-1) ** order * mp.log(x) * mp.besseli(order, x) - order / x

    def envelope(x):
        """P + iQ, where H(x) = (P + iQ) exp(i (x - order pi / 2 - pi / 4)) sqrt(2 / pi x)."""
        return scaled_k(order, -1j * x)

    return {
        "j": below(lambda x: mp.besselj(order, x), HANKEL_SWITCH, eps / 16),
        "y": below(smooth_y, HANKEL_SWITCH, eps / 16),
        # In 2 (switch / x)^2 - 1.
        "p": above(lambda x: envelope(x).real, HANKEL_SWITCH, 2, eps / 2),
        "q": above(lambda x: x * envelope(x).imag, HANKEL_SWITCH, 2, 2 * eps),
        "i": below(lambda x: mp.besseli(order, x), K_SWITCH, eps / 8),
        "k": below(smooth_k, K_SWITCH, eps / 8),
        # In 2 switch / x - 1.
        "far": above(lambda x: mp.sqrt(mp.pi / 2) * scaled_k(order, x), K_SWITCH, 1, eps / 2),
    }


def scaled_k(order, w):
    """K(w) without its asymptotic form sqrt(pi / 2w) exp(-w)."""
    return mp.besselk(order, w) * mp.exp(w) * mp.sqrt(w) * mp.sqrt(2 / mp.pi)


def series_tables(order, eps):
    """K(w) = order / w + w^order (k(w^2) - (-1)^order log(w) i(w^2))."""
    i, k = [], []
    while not i or i[-1] * COMPLEX_SWITCH ** (2 * len(i)) > eps / 8:
        n = len(i)
        i.append(1 / (mp.mpf(2) ** (2 * n + order) * mp.factorial(n) * mp.factorial(n + order)))
        k.append(
            (-1) ** order * i[-1] * (mp.log(2) + (mp.psi(0, n + 1) + mp.psi(0, n + order + 1)) / 2)
        )
    return {"series_i": list(map(float, i)), "series_k": list(map(float, k))}


def rational_tables(order, eps):
    """scaled_k as a ratio of polynomials in s = switch / w, for Im w >= 0 and |s| <= 1.

    The error is largest on the region's edge, so it is fitted there, by least squares that are
    reweighted with the last denominator.
    """
    line = [(k / mp.mpf(30)) ** 2 for k in range(1, 30)]
    arc = [mp.expjpi(-k / mp.mpf(40)) for k in range(41)]
    points = [*line, *arc, *(-s for s in line)]
    values = [
        scaled_k(order, mp.mpc(mp.re(w := COMPLEX_SWITCH / s), abs(mp.im(w)))) for s in points
    ]
    for degree in range(3, 20):
        weights = [1] * len(points)
        for _ in range(3):
            rows = [
                [weight * factor * s**k for factor in (1, -value) for k in range(1, degree + 1)]
                for s, value, weight in zip(points, values, weights, strict=True)
            ]
            matrix = mp.matrix(rows)
            wanted = mp.matrix([w * (value - 1) for w, value in zip(weights, values, strict=True)])
            with mp.workdps(120):
                solution = list(mp.lu_solve(matrix.H * matrix, matrix.H * wanted))
            above, below = [1, *solution[:degree]], [1, *solution[degree:]]
            weights = [1 / abs(mp.polyval(below[::-1], s)) for s in points]
        error = max(
            abs(mp.polyval(above[::-1], s) / mp.polyval(below[::-1], s) - value)
            for s, value in zip(points, values, strict=True)
        )
        if error < eps:
            return {
                name: [[float(mp.re(c)), float(mp.im(c))] for c in polynomial]
                for name, polynomial in (("numerator", above), ("denominator", below))
            }
    raise ArithmeticError("no rational function is close enough")


def tables():
    result = {}
    with mp.workdps(50):
        for dtype in (np.float32, np.float64):
            eps = float(np.finfo(dtype).eps)
            switches = {"hankel": HANKEL_SWITCH, "k": K_SWITCH, "complex": COMPLEX_SWITCH}
            result.setdefault("bessel_switches", {})[dtype.__name__] = switches
            for order in (0, 1):
                for derive in (real_tables, series_tables, rational_tables):
                    for name, table in derive(order, eps).items():
                        result.setdefault(f"bessel{order}_{name}", {})[dtype.__name__] = table
    return result


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(table)}" for name, table in tables().items())
    OUTPUT.with_name("bessel.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
