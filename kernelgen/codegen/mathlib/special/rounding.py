"""Rounding to a whole number, and the remainder of a division. Both are exact."""

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function
from kernelgen.codegen.mathlib.special.lanes import while_any


@function("round")
def _round(c: Dialect, library: Library) -> str:
    """Half to even, as the addition of a number with no fractional bits rounds."""
    rounder = c.number(2.0 ** np.finfo(c.real_dtype).nmant)
    return f"""
        {c.type} a = {library.use("abs", c)}(x), whole = (a + {rounder}) - {rounder};
        return a < {rounder} ? {library.use("copysign", c)}(whole, x) : x;"""


@function("mod", "x y")
def _mod(c: Dialect, library: Library) -> str:
    """With the sign of y. Long division, in digits so short that each remainder is exact."""
    info, zero = np.finfo(c.real_dtype), c.number(0)
    bits = info.nmant - 4
    base, most = c.number(2.0**bits), (info.maxexp - info.minexp + info.nmant) // bits + 2
    widen = f"unit = is_short != 0 ? unit * {base} : unit;"
    digit = f"""
        {c.type} unit = b;
        {while_any(c, f"a > unit * {base}", most, widen, "is_short")}
        {c.type} digit = {library.use("floor", c)}(a / unit + {c.number(0.5)});
        {c.type} rest = {library.use("fma", c)}(-digit, unit, a);
        a = active != 0 ? (rest < {zero} ? rest + unit : rest) : a;"""
    return f"""
        {c.type} a = {library.use("abs", c)}(x), b = {library.use("abs", c)}(y);
        a = (a < {c.infinity}) & (b > {zero}) ? a : NAN;
        {while_any(c, "a >= b", most, digit)}
        a = (a > {zero}) & ((x < {zero}) != (y < {zero})) ? b - a : a;
        return {library.use("copysign", c)}(a, y);"""
