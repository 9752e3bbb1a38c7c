"""The functions that a formula may use."""

from collections.abc import Callable

import sympy as sp

#: Functions that have the same name in sympy and in the math library.
ELEMENTARY = (
    sp.exp,
    sp.log,
    sp.sin,
    sp.cos,
    sp.tan,
    sp.asin,
    sp.acos,
    sp.atan,
    sp.sinh,
    sp.cosh,
    sp.tanh,
    sp.asinh,
    sp.acosh,
    sp.atanh,
    sp.erf,
    sp.erfc,
)

#: Functions that are lowered as a short formula in the others.
REWRITTEN: dict[type, Callable[..., sp.Expr]] = {
    sp.cot: lambda x: 1 / sp.tan(x),
    sp.sec: lambda x: 1 / sp.cos(x),
    sp.csc: lambda x: 1 / sp.sin(x),
    sp.coth: lambda x: 1 / sp.tanh(x),
    sp.sech: lambda x: 1 / sp.cosh(x),
    sp.csch: lambda x: 1 / sp.sinh(x),
    sp.acot: lambda x: sp.atan(1 / x),
    sp.asec: lambda x: sp.acos(1 / x),
    sp.acsc: lambda x: sp.asin(1 / x),
    sp.acoth: lambda x: sp.atanh(1 / x),
    sp.asech: lambda x: sp.acosh(1 / x),
    sp.acsch: lambda x: sp.asinh(1 / x),
    sp.ceiling: lambda x: -sp.floor(-x, evaluate=False),
    sp.sinc: lambda x: sp.Piecewise((1, sp.Eq(x, 0)), (sp.sin(x) / x, True)),
    sp.Heaviside: lambda x, middle: sp.Piecewise((0, x < 0), (1, x > 0), (middle, True)),
}

#: Of integer order, which comes first.
BESSEL = (sp.besselj, sp.bessely, sp.besseli, sp.besselk, sp.hankel1, sp.hankel2)

#: Real for any argument.
REAL_VALUED = (sp.re, sp.im, sp.Abs, sp.arg)

_OTHERS = (sp.atan2, sp.Min, sp.Max, sp.sign, sp.floor, sp.conjugate, sp.Piecewise)

COMPARISONS = {sp.Lt: "<", sp.Le: "<=", sp.Gt: ">", sp.Ge: ">=", sp.Eq: "==", sp.Ne: "!="}
CONNECTIVES = (sp.And, sp.Or, sp.Not)

FUNCTIONS = (*ELEMENTARY, *REWRITTEN, *BESSEL, *REAL_VALUED, *_OTHERS)

#: What each function's name means in text, NumPy's spellings included.
BY_NAME: dict[str, Callable[..., sp.Basic]] = {
    **{function.__name__: function for function in (*FUNCTIONS, *CONNECTIVES)},
    **{
        "arc" + function.__name__[1:]: function
        for function in (sp.asin, sp.acos, sp.atan, sp.atan2, sp.asinh, sp.acosh, sp.atanh)
    },
    "sqrt": sp.sqrt,
    "Eq": sp.Eq,
    "Ne": sp.Ne,
    "ln": sp.log,
    "abs": sp.Abs,
    "min": sp.Min,
    "max": sp.Max,
    "ceil": sp.ceiling,
    "conj": sp.conjugate,
    "real": sp.re,
    "imag": sp.im,
    "log2": lambda x: sp.log(x, 2),
    "log10": lambda x: sp.log(x, 10),
}


# No formula has the two below. They are written into one just before it is lowered.


class Polynomial(sp.Function):
    """Polynomial(z, c0, c1, ...) is c0 + c1 z + ..., for numbers c."""


class Switch(sp.Function):
    """Switch(size, near, far) is `near` where size < 1, and else `far`."""
