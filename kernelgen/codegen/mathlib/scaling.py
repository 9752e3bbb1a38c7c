"""Numbers as a mantissa and a power of two, for values beyond the floating-point range.

An exponent is a whole number, held as a real one so that it has the mantissa's lanes.
"""

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function


def _clamp(c: Dialect, name: str, lowest: float, highest: float) -> str:
    return f"""
        {name} = {name} < {c.number(lowest)} ? {c.splat(lowest)} : {name};
        {name} = {name} > {c.number(highest)} ? {c.splat(highest)} : {name};"""


@function("exponent", also_returns="shrink")
def _exponent(c: Dialect, library: Library) -> str:
    """The n for which x / 4^n is from 1/2 to 2, and 2^-n."""
    info = np.finfo(c.real_dtype)
    unit, offset = 2.0**info.nmant, info.maxexp // 2
    return f"""
        x = {library.use("abs", c)}(x);
        x = x < {c.number(info.max / 4)} ? x : {c.splat(info.max / 4)};
        {c.bits_type} n = {c.to_bits("x")} >> {info.nmant + 1};
        *shrink = {c.from_bits(f"({3 * offset - 1} - n) << {info.nmant}")};
        return {c.from_bits(f"n | {c.pattern(unit)}")} - {c.number(unit + offset)};"""


@function("power_of_two", also_returns="second")
def _power_of_two(c: Dialect, library: Library) -> str:
    """2^x as two factors, each of them a normal number."""
    info = np.finfo(c.real_dtype)
    rounder = 1.5 * 2.0**info.nmant + 2 * (info.maxexp - 1)
    return f"""{_clamp(c, "x", 2 * info.minexp, 2 * (info.maxexp - 1))}
        {c.bits_type} n = {c.to_bits(f"x + {c.number(rounder)}")}, first = n >> 1 << {info.nmant};
        *second = {c.from_bits(f"(n << {info.nmant}) - first")};
        return {c.from_bits("first")};"""


@function("binade", also_returns="shrink")
def _binade(c: Dialect, library: Library) -> str:
    """For an x that is not negative: the n for which x / 2^n is from 1 to 2, and 2^-n."""
    info = np.finfo(c.real_dtype)
    unit, bias = 2.0**info.nmant, info.maxexp - 1
    return f"""
        x = x < {c.number(info.max / 4)} ? x : {c.splat(info.max / 4)};
        {c.bits_type} n = {c.to_bits("x")} >> {info.nmant};
        *shrink = {c.from_bits(f"({2 * bias} - n) << {info.nmant}")};
        return {c.from_bits(f"n | {c.pattern(unit)}")} - {c.number(unit + bias)};"""


@function("two_to")
def _two_to(c: Dialect, library: Library) -> str:
    """2^x for a whole x. Outside the range of the normal numbers, zero or infinity."""
    info = np.finfo(c.real_dtype)
    rounder = 1.5 * 2.0**info.nmant + info.maxexp - 1
    return f"""{_clamp(c, "x", info.minexp - 1, info.maxexp)}
        return {c.from_bits(f"{c.to_bits(f'x + {c.number(rounder)}')} << {info.nmant}")};"""


@function("scaled_exp", also_returns="exponent")
def _scaled_exp(c: Dialect, library: Library) -> str:
    """exp(x) / 2^n, and the whole number n that brings it near 1."""
    high, low = c.table("log2_e")
    fma = library.use("fma", c)
    # Where x is so large that its rounding error is above 1, the mantissa means nothing.
    return f"""{_clamp(c, "x", -1e30, 1e30)}
        {c.type} n = {library.use("floor", c)}(x * {c.number(high)} + {c.number(0.5)});
        {c.type} f = {fma}(x, {c.splat(high)}, -n) + x * {c.number(low)};{_clamp(c, "f", -2, 2)}
        *exponent = n;
        return {library.use("exp2", c)}(f);"""
