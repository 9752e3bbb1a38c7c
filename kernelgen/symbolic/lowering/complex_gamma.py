"""The gamma function of a complex value, its logarithm and the polygamma functions.

Each takes Stirling's series some steps to the right, and the left half plane mirrors the right.
"""

import math

import mpmath
import numpy as np

from kernelgen.symbolic.lowering import elementary
from kernelgen.symbolic.lowering.value import Value

#: The Bernoulli numbers B2, B4, ..., which are enough for float64 after so many steps.
_BERNOULLI = [float(mpmath.bernoulli(2 * k)) for k in range(1, 11)]
_STEPS = 8
#: Stirling's series of log gamma(x), as 1 / x times a polynomial in 1 / x^2.
STIRLING = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]


def _folded(z: Value) -> tuple[Value, Value, Value]:
    """z in the upper half plane, its mirror image in the right one, and 2 pi i z in one period."""
    upper = z.real + 1j * z.imag.call("abs")
    turn = 2j * math.pi * (upper - z.real.call("round"))
    return upper, z.real.select("<", 0, 1 - upper, upper), turn


def _unfolded(z: Value, left: Value, right: Value) -> Value:
    upper = z.real.select("<", 0, left, right)
    return z.imag.select("<", 0, upper.conjugate(), upper)


def loggamma(z: Value) -> Value:
    """The principal branch."""
    upper, w, turn = _folded(z)
    y = w + _STEPS
    right = (y - 0.5) * elementary.log(y) - y + math.log(2 * math.pi) / 2
    right += (1 / y) * elementary.polynomial(STIRLING, (1 / y) ** 2)
    # Two factors in the right half plane cannot turn past the logarithm's cut.
    right -= sum(elementary.log((w + k) * (w + k + 1)) for k in range(0, _STEPS, 2))
    poles = elementary.log(-elementary.apply("expm1", turn))
    left = math.log(2 * math.pi) + 1j * math.pi * (upper - 0.5) - poles - right
    return _unfolded(z, left, right)


def gamma(z: Value) -> Value:
    return elementary.exp(loggamma(z))


def polygamma(order: int, z: Value) -> Value:
    """From the sum of 1 / (z + k)^(order + 1)."""
    _, w, turn = _folded(z)
    steps = _STEPS + 2 * order
    v = 1 / (w + steps)
    series = [
        b * math.comb(2 * k + 1 + order, order) / (2 * k + 2) for k, b in enumerate(_BERNOULLI)
    ]
    right = v * (0.5 + v * elementary.polynomial(series, v * v))
    right = (right + 1 / order) * v**order if order else right - elementary.log(w + steps)
    right += sum((w + k) ** -(order + 1) for k in reversed(range(steps)))

    # The derivatives of cot are polynomials in it, times a csc^2 that 1 + cot^2 would cancel.
    inverse = 1 / elementary.apply("expm1", turn)
    poles = cot = 1j * (1 + 2 * inverse)
    if order:
        factor = np.polynomial.Polynomial([1])
        for _ in range(order - 1):
            factor = (factor * np.polynomial.Polynomial([1, 0, 1])).deriv()
        squared_csc = -4 * elementary.exp(turn) * inverse * inverse
        poles = squared_csc * elementary.polynomial(list(map(complex, factor.coef)), cot)
    left = poles * (math.pi ** (order + 1) / math.factorial(order)) + (-1) ** order * right
    return _unfolded(z, left, right) * ((-1) ** (order + 1) * math.factorial(order))
