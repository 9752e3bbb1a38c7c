"""Derive the special functions' constants with mpmath, and write mathlib's special/tables.json.

python -m tools.fit_special
"""

import itertools
import json

import mpmath as mp
import numpy as np

from tools.fit_coefficients import OUTPUT, fit, fit_from, pieces

TABLES = OUTPUT.parent / "special" / "tables.json"
HIGHEST_ORDER, HIGHEST_POLYGAMMA = 8, 16
EXPM1_SWITCH, STIRLING_SWITCH = 0.75, 8


def on_interval(function, lower, upper, tolerance):
    """A polynomial in the variable that runs from -1 to 1."""
    return fit(lambda t: function((lower + upper + t * (upper - lower)) / 2), -1, 1, tolerance)


def until_small(terms, x, tolerance):
    """The coefficients of a series, as far as they matter at x."""
    kept = itertools.takewhile(lambda term: abs(term[1]) * x ** term[0] > tolerance, terms)
    return [float(coefficient) for _, coefficient in kept]


def nonzero(x):
    return x if abs(x) > 1e-25 else mp.mpf("1e-25")


def gamma_tables(eps):
    def stirling(u):
        """x times what log gamma(x) has beyond Stirling's formula, in u = 1 / x^2."""
        x = 1 / mp.sqrt(max(u, mp.mpf("1e-20")))
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    def polygamma(n):
        """The asymptotic series' terms in 1 / y^2, and the y from which it is enough."""
        start = (10 if eps < 1e-10 else 4) + n
        terms = (
            (k, mp.bernoulli(2 * k + 2) * mp.rf(n + 1, 2 * k + 1) / mp.factorial(2 * k + 2))
            for k in itertools.count()
        )
        return {"start": start, "series": until_small(terms, mp.mpf(start) ** -2, eps)}

    return {
        "reciprocal_gamma": fit_from(1.0, lambda r: mp.rgamma(1 + r), -0.5, 0.5, eps / 4),
        "log_gamma": fit(lambda r: mp.loggamma(2 + nonzero(r)) / nonzero(r), -0.5, 0.5, eps / 8),
        "stirling": fit(stirling, 0, mp.mpf(STIRLING_SWITCH) ** -2, eps),
        "stirling_switch": STIRLING_SWITCH,
        "polygamma": [polygamma(n) for n in range(HIGHEST_POLYGAMMA + 1)],
    }


def erfcx_table(order, eps):
    """The derivative times (x + shift)^(order + 1), in t = (x - middle) / (x + middle)."""
    at_infinity = (-1) ** order * mp.factorial(order) / mp.sqrt(mp.pi)

    def derivative(x):
        with mp.extradps(250):
            values = [-1 / mp.sqrt(mp.pi), mp.exp(x * x) * mp.erfc(x)]
            for n in range(order):
                values.append(2 * x * values[-1] + 2 * max(n, 1) * values[-2])
        return values[-1]

    # With this shift the product is the same at both ends, and nearly so between them.
    shift = round(8 * float((at_infinity / derivative(0)) ** (mp.mpf(1) / (order + 1)))) / 8
    middle = 3 + order / 4

    def scaled(t):
        x = middle * (1 + t) / (1 - t) if t < 1 else mp.inf
        return derivative(x) * (x + shift) ** (order + 1) / at_infinity if t < 1 else mp.mpf(1)

    return {"shift": shift, "middle": middle, "series": fit(scaled, -1, 1, eps / 2)}


def scaled_pieces(function, edges, eps):
    """Between two edges a polynomial in log x, and beyond the last one in 1 / x."""
    middle = [
        on_interval(lambda s: function(mp.exp(s)), mp.log(lower), mp.log(upper), eps / 2)
        for lower, upper in itertools.pairwise(edges)
    ]
    far = on_interval(lambda u: function(1 / nonzero(u)), 0, mp.mpf(1) / edges[-1], eps / 2)
    return {"edges": edges, "pieces": [*middle, far]}


def integral_tables(dtype, eps):
    root = mp.findroot(mp.ei, 0.37)

    def smooth_ei(x):
        return (mp.ei(nonzero(x)) - mp.log(nonzero(x) / root)) / (x - root)

    def scaled_expint(n):
        return lambda x: (x + n) * mp.exp(x) * mp.expint(n, x) if x < 1e12 else mp.mpf(1)

    return {
        "e1_near": fit(lambda x: mp.e1(nonzero(x)) + mp.log(nonzero(x)), 0, 1, eps / 8),
        "expint": [
            scaled_pieces(scaled_expint(n), [1, 8], eps) for n in range(1, HIGHEST_ORDER + 1)
        ],
        "ei_root": pieces(root, dtype, 2),
        "ei_near": fit(smooth_ei, 0, 4, eps),
        "ei": scaled_pieces(lambda x: x * mp.exp(-x) * mp.ei(x), [4, 14, 48], eps),
    }


def tables():
    result = {}
    with mp.workdps(60):
        for dtype in (np.float32, np.float64):
            eps = float(np.finfo(dtype).eps)
            reach = EXPM1_SWITCH
            found = {
                "expm1": fit_from(1.0, lambda x: mp.expm1(x) / x, -reach, reach, eps / 4),
                "expm1_switch": reach,
                **gamma_tables(eps),
                "erfcx": [erfcx_table(order, eps) for order in range(HIGHEST_ORDER + 1)],
                **integral_tables(dtype, eps),
            }
            for name, table in found.items():
                result.setdefault(name, {})[dtype.__name__] = table
    return result


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(table)}" for name, table in tables().items())
    TABLES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
