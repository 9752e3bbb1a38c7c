"""The functions that a formula may use."""

from collections.abc import Callable
from functools import reduce

import sympy as sp
from sympy.codegen import cfunctions
from sympy.codegen.cfunctions import expm1, hypot, log1p

from kernelgen.symbolic.special import functions as special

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
    expm1,
    log1p,
    special.erfcx,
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
    special.sigmoid: lambda x: 1 / (1 + sp.exp(-x)),
    sp.Heaviside: lambda x, middle: sp.Piecewise((0, x < 0), (1, x > 0), (middle, True)),
}

#: The order comes first. Only besselk's need not be an integer.
BESSEL = (sp.besselj, sp.bessely, sp.besseli, sp.besselk, sp.hankel1, sp.hankel2)

SPHERICAL_BESSEL = (sp.jn, sp.yn)
GAMMA = (sp.gamma, sp.loggamma, sp.polygamma)

#: These take no complex argument.
OF_REALS = (
    hypot,
    special.cbrt,
    special.Mod,
    special.gammaln,
    sp.expint,
    sp.Ei,
    sp.elliptic_k,
    sp.elliptic_e,
    special.matern,
)

#: Derivatives bring these into a formula.
DERIVED = (
    special.erfcx_derivative,
    special.elliptic_k_derivative,
    special.besselk_by_order,
    special.matern_moment,
)

#: sympy's classes that a stored formula has in another form.
REPLACED: dict[Callable[..., sp.Expr], type] = {sp.Mod: special.Mod, cfunctions.Cbrt: special.cbrt}

#: Real for any argument.
REAL_VALUED = (sp.re, sp.im, sp.Abs, sp.arg)

_OTHERS = (sp.atan2, sp.Min, sp.Max, sp.sign, sp.floor, special.rint, sp.conjugate, sp.Piecewise)

COMPARISONS = {sp.Lt: "<", sp.Le: "<=", sp.Gt: ">", sp.Ge: ">=", sp.Eq: "==", sp.Ne: "!="}
CONNECTIVES = (sp.And, sp.Or, sp.Not)

FUNCTIONS = (
    *ELEMENTARY,
    *REWRITTEN,
    *BESSEL,
    *SPHERICAL_BESSEL,
    *GAMMA,
    *OF_REALS,
    *REAL_VALUED,
    *_OTHERS,
)

#: What each function's name means in text, NumPy's spellings included.
BY_NAME: dict[str, Callable[..., sp.Basic]] = {
    **{function.__name__: function for function in (*FUNCTIONS, *DERIVED, *CONNECTIVES)},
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
    "round": special.rint,
    "mod": special.Mod,
    "remainder": special.Mod,
    "expit": special.sigmoid,
    "lgamma": special.gammaln,
    "expi": sp.Ei,
    "expn": sp.expint,
    "ellipk": sp.elliptic_k,
    "ellipe": sp.elliptic_e,
    "spherical_jn": sp.jn,
    "spherical_yn": sp.yn,
    "kv": sp.besselk,
}

#: Names for short formulas. Each is given the way to apply a function, and then its arguments.
SHORTHANDS: dict[str, Callable[..., sp.Expr]] = {
    "where": lambda _, condition, a, b: sp.Piecewise((a, condition), (b, True)),
    "relu": lambda apply, x: apply(sp.Max, x, sp.S.Zero),
    "clip": lambda apply, x, low, high: apply(sp.Min, apply(sp.Max, x, low), high),
    "hypot": lambda apply, x, y, *more: reduce(lambda a, b: apply(hypot, a, b), (y, *more), x),
    "ellipkm1": lambda apply, p: apply(sp.elliptic_k, 1 - p),
    "trigamma": lambda apply, x: apply(sp.polygamma, sp.S.One, x),
    **dict.fromkeys(("digamma", "psi"), lambda apply, x: apply(sp.polygamma, sp.S.Zero, x)),
    **dict.fromkeys(("E1", "exp1"), lambda apply, x: apply(sp.expint, sp.S.One, x)),
}

NAMES = (*BY_NAME, *SHORTHANDS)


# No formula has the two below. They are written into one just before it is lowered.


class Polynomial(sp.Function):
    """Polynomial(z, c0, c1, ...) is c0 + c1 z + ..., for numbers c."""


class Switch(sp.Function):
    """Switch(size, near, far) is `near` where size < 1, and else `far`."""
