"""Elementary functions of real or complex values, in terms of the real math library."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kernelgen.symbolic.lowering.value import Value


def apply(name: str, z: Value) -> Value:
    return z.call(name) if z.is_real else _COMPLEX[name](z)


def magnitude(z: Value) -> Value:
    if z.re == 0 or z.im == 0:
        return (z.real + z.imag).call("abs")
    return z.real.call("hypot", z.imag)


def phase(z: Value) -> Value:
    return z.imag.call("atan2", z.real)


def sign(z: Value) -> Value:
    if z.is_real:
        return z.select(">", 0, 1, z.select("<", 0, -1, z))
    size = magnitude(z)
    return size.select("==", 0, 0, z / size)


def cis(angle: Value) -> Value:
    """exp(i angle), for a real angle."""
    if angle.is_zero:
        return angle + 1
    return Value(angle.tape, *angle.tape.calls("cis", 2, angle.re))


def exp(z: Value) -> Value:
    return cis(z.imag) if z.re == 0 else z.real.call("exp") * cis(z.imag)


def log(z: Value) -> Value:
    """The principal logarithm, also of a negative real value."""
    return magnitude(z).call("log") + 1j * phase(z)


def log1p(z: Value) -> Value:
    """The principal logarithm of 1 + z."""
    x, y, far = z.real, z.imag, log(1 + z)
    near = 0.5 * (x * (2 + x) + y * y).call("log1p")
    return z.norm_squared().select("<", 0.25, near, far.real) + 1j * far.imag


def _expm1(z: Value) -> Value:
    turn, versine = cis(z.imag), 2 * (0.5 * z.imag).call("sin") ** 2
    if z.re == 0:
        return 1j * z.imag.call("sin") - versine
    real = z.real.call("expm1") * turn.real - versine
    return real + 1j * (z.real.call("exp") * z.imag.call("sin"))


def sqrt(z: Value) -> Value:
    """The principal root, also of a negative real value."""
    larger = ((magnitude(z) + z.real.call("abs")) * 0.5).call("sqrt")
    smaller = larger.select("==", 0, 0, z.imag * 0.5 / larger)
    left = z.imag.select("<", 0, -smaller - 1j * larger, smaller + 1j * larger)
    return z.real.select(">=", 0, larger + 1j * smaller, left)


def power(z: Value, exponent: Value) -> Value:
    """The principal power, where the base or the exponent is complex."""
    if exponent.is_real:
        return Value(z.tape, *z.tape.calls("complex_pow", 2, z.re, z.im, exponent.re))
    size = magnitude(z)
    general = exp(exponent * (size.call("log") + 1j * phase(z)))
    at_zero = exponent.real.select(">", 0, 0, magnitude(exponent).select("==", 0, 1, math.inf))
    return size.select("==", 0, at_zero, general)


def _sinh(z: Value) -> Value:
    x, y = z.real, z.imag
    return x.call("sinh") * y.call("cos") + 1j * (x.call("cosh") * y.call("sin"))


def _cosh(z: Value) -> Value:
    x, y = z.real, z.imag
    return x.call("cosh") * y.call("cos") + 1j * (x.call("sinh") * y.call("sin"))


def _tanh(z: Value) -> Value:
    # From real tanh and tan, which do not overflow.
    a, b = z.real.call("tanh"), z.imag.call("tan")
    sech = 1 / z.real.call("cosh")
    return (a * (1 + b * b) + 1j * (b * sech * sech)) / (1 + (a * b) ** 2)


# Kahan's forms, which keep their accuracy near zero and far from it.


def _asin(z: Value) -> Value:
    below, above = sqrt(1 - z), sqrt(1 + z)
    return z.real.call("atan2", (below * above).real) + 1j * (below.conjugate() * above).imag.call(
        "asinh"
    )


def _acos(z: Value) -> Value:
    below, above = sqrt(1 - z), sqrt(1 + z)
    return 2 * below.real.call("atan2", above.real) + 1j * (above.conjugate() * below).imag.call(
        "asinh"
    )


def _acosh(z: Value) -> Value:
    below, above = sqrt(z - 1), sqrt(z + 1)
    return (below.conjugate() * above).real.call("asinh") + 2j * below.imag.call(
        "atan2", above.real
    )


def _atanh(z: Value) -> Value:
    x, y = z.real.call("abs"), z.imag
    size = 0.25 * (4 * x / ((1 - x) ** 2 + y * y)).call("log1p")
    return sign(z.real) * size + 0.5j * (2 * y).call("atan2", (1 - x) * (1 + x) - y * y)


def polynomial(coefficients: Sequence[complex], z: Value) -> Value:
    total = Value.of(z.tape, 0)
    for coefficient in reversed(coefficients):
        total = total * z + coefficient
    return total


def _scaled_erfc_right(z: Value, scale: Value | float) -> Value:
    """scale * erfcx(z) for Re z >= 0, by Weideman's rational series for the Faddeeva function."""
    terms = 40 if z.tape.real_dtype == np.float64 else 18
    length = math.sqrt(terms / math.sqrt(2))
    angles = np.arange(-2 * terms + 1, 2 * terms) * np.pi / (2 * terms)
    t = length * np.tan(angles / 2)
    samples = np.exp(-t * t) * (length**2 + t * t) / (4 * terms)
    coefficients = [float(samples @ np.cos(n * angles)) for n in range(1, terms + 1)]
    inverse = 1 / (length + z)
    series = polynomial(coefficients, (length - z) * inverse)
    return scale * inverse * (2 * series * inverse + 1 / math.sqrt(math.pi))


def erfcx(z: Value) -> Value:
    if z.is_real:
        return z.call("erfcx0")
    right = _scaled_erfc_right(z.real.select("<", 0, -z, z), 1)
    return z.real.select("<", 0, 2 * exp(z * z) - right, right)


def _erfc(z: Value) -> Value:
    w = z.real.select("<", 0, -z, z)
    right = _scaled_erfc_right(w, exp(-(w * w)))
    return z.real.select("<", 0, 2 - right, right)


def _erf(z: Value) -> Value:
    # 1 - erfc cancels near zero, where Taylor's series is short.
    taylor = [
        (-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(13)
    ]
    return z.norm_squared().select("<", 0.25, z * polynomial(taylor, z * z), 1 - _erfc(z))


_COMPLEX: dict[str, Callable[[Value], Value]] = {
    "exp": exp,
    "expm1": _expm1,
    "log": log,
    "sqrt": sqrt,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: -1j * _sinh(1j * z),
    "cos": lambda z: _cosh(1j * z),
    "tan": lambda z: -1j * _tanh(1j * z),
    "asin": _asin,
    "acos": _acos,
    "acosh": _acosh,
    "atanh": _atanh,
    "asinh": lambda z: -1j * _asin(1j * z),
    "atan": lambda z: -1j * _atanh(1j * z),
    "erf": _erf,
    "erfc": _erfc,
}
