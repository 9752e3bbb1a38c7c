"""Derive the weights of expm's five products with mpmath, and write kernelgen/linalg/taylor.json.

python tools/fit_expm.py

The scheme is that of Bader, Blanes and Casas (2019). With five sums of 1, x, x^2, x^3 and x^6,

    (a b + left) (a b + right) + rest + 1  =  the Taylor polynomial of exp(x) of degree 18.

Here `right` and `rest` have no constant, so that exp(x) - 1 is accurate for a small x.
"""

import json
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parent.parent / "kernelgen" / "linalg" / "taylor.json"
POWERS = [0, 1, 2, 3, 6]
DEGREE = 18
# The equations have several solutions. This leads to the one that those authors chose.
START = [-0.0676, 0.0676, 0.0388, 2.44e-3, 2.18e-4, 1.19e-6, 1.41e-6, 1.12e-7, 1.25e-8]
START += [-11.1, 1.68, 0.0572, -6.98e-3, 3.35e-5]


def factors(unknowns):
    """a b + left and a b + right, from the second's coefficients and their difference's."""
    second = np.array([0, *unknowns[:9]], object)
    first = second.copy()
    first[POWERS] += unknowns[9:]
    return first, second


def rest(unknowns):
    series = np.array([0, *(1 / mp.factorial(k) for k in range(1, DEGREE + 1))])
    return series - np.convolve(*factors(unknowns))


def equations(*unknowns):
    return [x * mp.factorial(k) for k, x in enumerate(rest(unknowns)) if k not in POWERS]


def weights():
    unknowns = list(mp.findroot(equations, START, maxsteps=200))
    first, second = factors(unknowns)
    # a b has to supply the powers 4, 5, 7, 8 and 9.
    a = np.array([0, *second[7:], 0, 0, 0], object)
    b2, b3 = mp.lu_solve([[a[2], a[1]], [a[3], a[2]]], list(second[4:6]))
    b = np.array([0, 0, b2, b3, 0, 0, 1], object)
    product = np.convolve(a, b)[:10]
    # Of one size, so that neither overflows early in a derivative.
    sums = {"a": a * 2**13, "b": b / 2**13, "left": first - product, "right": second - product}
    return {
        name: [float(x) for x in polynomial[POWERS]]
        for name, polynomial in (sums | {"rest": rest(unknowns)}).items()
    }


if __name__ == "__main__":
    with mp.workdps(60):
        OUTPUT.write_text(json.dumps(weights(), indent=1) + "\n")
