"""exp, log and pow as inline polynomials. PoCL's own vector forms are several times slower."""

import math

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function, vector_function


def _power_of_two(c: Dialect, unit: float, reduction: str) -> str:
    """Define `result` = 2^(x / unit) as 2^n 2^f, with 2^n in two halves for subnormal results.

    `reduction` defines t, whose low bits hold n plus twice the exponent's bias, and f.
    """
    info = np.finfo(c.real_dtype)
    lowest, highest = (unit * n for n in (info.minexp - info.nmant - 2, info.maxexp + 1))
    return f"""
        const {c.type} rounder = {c.splat(1.5 * 2.0**info.nmant + 2 * (info.maxexp - 1))};
        {c.type} lowest = {c.splat(lowest)}, highest = {c.splat(highest)}, given = x;
        x = lowest > x ? lowest : x;
        x = highest < x ? highest : x;
        {reduction}
        {c.bits_type} n = {c.to_bits("t")}, first = n >> 1 << {info.nmant};
        {c.type} second = {c.from_bits(f"(n << {info.nmant}) - first")};
        // An exact zero, since underflow is slow on some processors.
        second = given < lowest ? {c.splat(0)} : second;
        {c.type} result = {c.horner(c.table("exp2"), "f")} * {c.from_bits("first")} * second;"""


@function("exp2")
def _exp2(c: Dialect, library: Library) -> str | None:
    if c.plain or (c.width == 1 and c.double):
        return None
    if c.width == 1:
        ptx = 'asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));\nreturn x;'
        return c.on_nvidia(ptx, f"return {c.builtin('exp2')}(x);")
    reduction = f"{c.type} t = x + rounder, f = x - (t - rounder);"
    return f"""{_power_of_two(c, 1, reduction)}
        return result;"""


@function("exp")
def _exp(c: Dialect, library: Library) -> str | None:
    if c.plain or c.width == 1:
        return None
    high, low = c.table("log2_e")
    reduction = (
        f"{c.type} t = x * {c.number(high)} + rounder, "
        f"f = {library.use('fma', c)}(x, {c.splat(high)}, rounder - t) + x * {c.number(low)};"
    )
    return f"""{_power_of_two(c, math.log(2), reduction)}
        return result;"""


def _log_in_parts(c: Dialect) -> str:
    """Define k and log_m, for a normal x = 2^k m with m near 1.

    log m = 2 atanh s for s = (m - 1) / (m + 1).
    """
    info = np.finfo(c.real_dtype)
    one, edge, unit = c.pattern(1), c.pattern(math.sqrt(0.5)), 2.0**info.nmant
    return f"""
        {c.bits_type} bits = {c.to_bits("x")} + ({one} - {edge});
        {c.type} k = {c.from_bits(f"(bits >> {info.nmant}) | {c.pattern(unit)}")}
            - {c.number(unit + info.maxexp - 1)};
        {c.type} m = {c.from_bits(f"(bits & ({c.pattern(info.tiny)} - 1)) + {edge}")};
        {c.type} s = (m - {c.number(1)}) / (m + {c.number(1)}), s2 = s * s;
        {c.type} log_m = s * {c.horner(c.table("log"), "s2")};"""


@vector_function("quick_log")
def _quick_log(c: Dialect, library: Library) -> str:
    info = np.finfo(c.real_dtype)
    return f"""{_log_in_parts(c)}
        {c.type} result = k * {c.number(math.log(2))} + log_m;
        return (x >= {c.number(info.tiny)}) & (x <= {c.number(info.max)}) ? result : NAN;"""


@function("log")
def _log(c: Dialect, library: Library) -> str | None:
    if c.plain or c.width == 1:
        return None
    tiny = c.number(np.finfo(c.real_dtype).tiny)
    return f"""
        {c.type} result = {library.use("quick_log", c)}(x < {tiny} ? x * {c.number(2.0**64)} : x);
        result = x < {tiny} ? result - {c.number(64 * math.log(2))} : result;
        return x == {c.number(0)} ? -{c.infinity} : x == {c.infinity} ? x : result;"""


@vector_function("log1p")
def _log1p(c: Dialect, library: Library) -> str:
    """The logarithm of the rounded sum, corrected to first order for that rounding."""
    one = c.number(1)
    return f"""
        {c.type} u = {one} + x, correction = (x - (u - {one})) / u;
        return {library.use("log", c)}(u) + (correction == correction ? correction : {c.splat(0)});
        """


@vector_function("pow", "base power")
def _pow(c: Dialect, library: Library) -> str:
    """As in C. The whole part of power * k comes off exactly, so a huge base costs no digits."""
    tiny, floor = c.number(np.finfo(c.real_dtype).tiny), library.use("floor", c)
    zero, one, half = map(c.number, (0, 1, 0.5))
    fraction = f"{library.use('fma', c)}(power, k, rounder - t) + power * log2_m"
    reduction = f"{c.type} t = x + rounder, f = x == given ? {fraction} : x - (t - rounder);"
    return f"""
        {c.type} size = {library.use("abs", c)}(base);
        {c.type} x = size < {tiny} ? size * {c.number(2.0**64)} : size;
        {_log_in_parts(c)}
        {c.type} log2_m = log_m * {c.number(1 / math.log(2))};
        k = size < {tiny} ? k - {c.number(64)} : k;
        k = size == {zero} ? -{c.infinity} : size < {c.infinity} ? k : size;
        x = power * (k + log2_m);
        {_power_of_two(c, 1, reduction)}
        result = (power == {zero}) | (size == {one}) ? {c.splat(1)} : result;
        {c.type} halved = {half} * power, odd = {library.use("copysign", c)}(result, base);
        {c.type} whole = {floor}(halved) == halved ? result : odd;
        result = (base < {zero}) & (size < {c.infinity}) ? NAN : result;
        return {floor}(power) == power ? whole : result;"""
