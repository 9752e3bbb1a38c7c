"""The C text of each math function, by name, precision, SIMD width and language.

A function's *quick* form is as accurate as its usual one where it gives a finite result, but may
give NaN for rare arguments: zero, infinite, subnormal or very large ones. A schedule that uses it
checks for that afterwards.
"""

from kernelgen.codegen.mathlib import (
    bessel,
    builtin,
    error_function,
    exponential,
    hyperbolic,
    roots,
    scaling,
    trigonometric,
)
from kernelgen.codegen.mathlib.dialect import QUICK, Dialect, Library

__all__ = [
    "QUICK",
    "Dialect",
    "Library",
    "bessel",
    "builtin",
    "error_function",
    "exponential",
    "hyperbolic",
    "roots",
    "scaling",
    "trigonometric",
]
