"""The hyperbolic functions of a vector and their inverses, from exp and log."""

import math

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, vector_function

#: Beyond this, exp(-x) is lost beside exp(x).
_FAR = 20


def _from_exp(c: Dialect, library: Library, sign: str) -> str:
    """Define a = |x| and (exp(a) + or - exp(-a)) / 2, which is finite a little beyond exp(a)."""
    half = c.number(0.5)
    return f"""
        {c.type} a = {library.use("abs", c)}(x);
        {c.type} e = {library.use("exp", c)}(a > {c.number(_FAR)} ? {half} * a : a);
        {c.type} result = a > {c.number(_FAR)} ? {half} * e * e : {half} * e {sign} {half} / e;"""


@vector_function("cosh")
def _cosh(c: Dialect, library: Library) -> str:
    return f"""{_from_exp(c, library, "+")}
        return result;"""


@vector_function("sinh")
def _sinh(c: Dialect, library: Library) -> str:
    return f"""{_from_exp(c, library, "-")}
        {c.type} x2 = x * x, near = x * {c.horner(c.table("sinh"), "x2")};
        return a < {c.number(1)} ? near : {library.use("copysign", c)}(result, x);"""


@vector_function("tanh")
def _tanh(c: Dialect, library: Library) -> str:
    one = c.number(1)
    return f"""
        {c.type} a = {library.use("abs", c)}(x), x2 = x * x;
        {c.type} far = {one} - {c.number(2)} / ({library.use("exp", c)}(a + a) + {one});
        {c.type} near = x * {c.horner(c.table("tanh"), "x2")};
        return a < {c.number(0.625)} ? near : {library.use("copysign", c)}(far, x);"""


def _log_of_twice(c: Dialect, library: Library, x: str, moderate: str) -> str:
    """Define log(1 + moderate), which is log(2 x) for an x so large that its square may not fit."""
    huge = f"{x} > {c.number(1 / math.sqrt(np.finfo(c.real_dtype).eps))}"
    return f"""
        {c.type} result = {library.use("log1p", c)}({huge} ? {x} - {c.number(1)} : {moderate});
        result += {huge} ? {c.splat(math.log(2))} : {c.splat(0)};"""


@vector_function("asinh")
def _asinh(c: Dialect, library: Library) -> str:
    one = c.number(1)
    moderate = f"a + a * a / ({one} + {library.use('sqrt', c)}({one} + a * a))"
    return f"""
        {c.type} a = {library.use("abs", c)}(x);{_log_of_twice(c, library, "a", moderate)}
        return {library.use("copysign", c)}(result, x);"""


@vector_function("acosh")
def _acosh(c: Dialect, library: Library) -> str:
    one = c.number(1)
    moderate = f"t + {library.use('sqrt', c)}(t * (x + {one}))"
    return f"""
        {c.type} t = x - {one};{_log_of_twice(c, library, "x", moderate)}
        return x < {one} ? NAN : result;"""


@vector_function("atanh")
def _atanh(c: Dialect, library: Library) -> str:
    return f"""
        {c.type} a = {library.use("abs", c)}(x);
        {c.type} twice = {library.use("log1p", c)}((a + a) / ({c.number(1)} - a));
        return {library.use("copysign", c)}({c.number(0.5)} * twice, x);"""
