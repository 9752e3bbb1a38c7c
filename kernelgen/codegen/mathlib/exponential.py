"""exp, log and pow as inline polynomials. PoCL's own vector forms are several times slower."""

import math

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function, vector_function
from kernelgen.codegen.mathlib.nvidia import careful_pow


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


@vector_function("quick_expm1")
def _quick_expm1(c: Dialect, library: Library) -> str:
    """2^n (2^f - 1) + (2^n - 1) takes one polynomial. It is formed by halves, for the largest n."""
    info, fma = np.finfo(c.real_dtype), library.use("fma", c)
    high, low = c.table("log2_e")
    lowest, highest = (math.log(2) * n for n in (-info.nmant - 3, info.maxexp + 0.25))
    return f"""
        const {c.type} rounder = {c.splat(1.5 * 2.0**info.nmant + info.maxexp - 2)};
        {c.type} lowest = {c.splat(lowest)}, highest = {c.splat(highest)};
        x = lowest > x ? lowest : x;
        x = highest < x ? highest : x;
        {c.type} t = x * {c.number(high)} + rounder;
        {c.type} f = {fma}(x, {c.splat(high)}, rounder - t) + x * {c.number(low)};
        {c.type} scale = {c.from_bits(f"{c.to_bits('t')} << {info.nmant}")};
        {c.type} slope = {c.horner(c.table("exp2")[1:], "f")};
        {c.type} halved = scale * f * slope + (scale - {c.number(0.5)});
        return halved + halved;"""


def _log_in_parts(c: Dialect, excess: str = "") -> str:
    """Define k and log_m, for a normal x = 2^k m with m near 1.

    log m = 2 atanh s for s = (m - 1) / (m + 1). `excess` is x - 1, if that has more digits than x.
    """
    info = np.finfo(c.real_dtype)
    one, edge, unit = c.pattern(1), c.pattern(math.sqrt(0.5)), 2.0**info.nmant
    if excess:
        shrink = c.from_bits(
            f"{c.pattern(2.0 ** (info.maxexp - 1))} - (bits & {c.pattern(math.inf)})"
        )
        ratio = f"""{c.type} shrink = {shrink}, f = {excess} * shrink + (shrink - {c.number(1)});
            {c.type} s = f / (f + {c.number(2)}), s2 = s * s;"""
    else:
        ratio = f"""{c.type} m = {c.from_bits(f"(bits & ({c.pattern(info.tiny)} - 1)) + {edge}")};
            {c.type} s = (m - {c.number(1)}) / (m + {c.number(1)}), s2 = s * s;"""
    return f"""
        {c.bits_type} bits = {c.to_bits("x")} + ({one} - {edge});
        {c.type} k = {c.from_bits(f"(bits >> {info.nmant}) | {c.pattern(unit)}")}
            - {c.number(unit + info.maxexp - 1)};
        {ratio}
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


@vector_function("quick_log1p", "excess")
def _quick_log1p(c: Dialect, library: Library) -> str:
    largest = c.number(np.finfo(c.real_dtype).max / 4)
    return f"""
        {c.type} x = {c.number(1)} + excess;{_log_in_parts(c, "excess")}
        {c.type} result = k * {c.number(math.log(2))} + log_m;
        return (x > {c.number(0)}) & (x <= {largest}) ? result : NAN;"""


def _pow_reduction(c: Dialect, library: Library) -> str:
    """The whole part of power * k comes off exactly, so a huge base costs no digits."""
    fraction = f"{library.use('fma', c)}(power, k, rounder - t) + power * log2_m"
    return f"{c.type} t = x + rounder, f = x == given ? {fraction} : x - (t - rounder);"


@vector_function("quick_pow", "base power")
def _quick_pow(c: Dialect, library: Library) -> str:
    """For a normal base, and for the zero that a compact support has at most pairs."""
    info, floor, zero = np.finfo(c.real_dtype), library.use("floor", c), c.number(0)
    sign = f"(base < {zero} ? {c.to_bits('mark')} : 0)"
    return f"""
        {c.type} size = {library.use("abs", c)}(base), x = size;{_log_in_parts(c)}
        {c.type} log2_m = log_m * {c.number(1 / math.log(2))};
        x = power * (k + log2_m);
        {_power_of_two(c, 1, _pow_reduction(c, library))}
        // The bits that a negative base sets.
        {c.type} halved = {c.number(0.5)} * power;
        {c.type} mark = {floor}(power) == power ? {c.splat(-0.0)} : NAN;
        mark = {floor}(halved) == halved ? {c.splat(0)} : mark;
        result = {c.from_bits(f"{c.to_bits('result')} | {sign}")};
        {c.type} rare = ({c.to_bits("base")} == 0) & (power > {zero}) ? {c.splat(0)} : NAN;
        return (size >= {c.number(info.tiny)}) & (size <= {c.number(info.max)}) ? result : rare;"""


@function("pow", "base power")
def _pow(c: Dialect, library: Library) -> str | None:
    """As in C."""
    if c.width == 1:
        return None if c.plain or c.double else careful_pow(c)
    tiny, floor = c.number(np.finfo(c.real_dtype).tiny), library.use("floor", c)
    zero, one, half = map(c.number, (0, 1, 0.5))
    return f"""
        {c.type} size = {library.use("abs", c)}(base);
        {c.type} x = size < {tiny} ? size * {c.number(2.0**64)} : size;
        {_log_in_parts(c)}
        {c.type} log2_m = log_m * {c.number(1 / math.log(2))};
        k = size < {tiny} ? k - {c.number(64)} : k;
        k = size == {zero} ? -{c.infinity} : size < {c.infinity} ? k : size;
        x = power * (k + log2_m);
        {_power_of_two(c, 1, _pow_reduction(c, library))}
        result = (power == {zero}) | (size == {one}) ? {c.splat(1)} : result;
        {c.type} halved = {half} * power, odd = {library.use("copysign", c)}(result, base);
        {c.type} whole = {floor}(halved) == halved ? result : odd;
        result = (base < {zero}) & (size < {c.infinity}) ? NAN : result;
        return {floor}(power) == power ? whole : result;"""
