"""exp and log as inline polynomials. PoCL's own vector forms are several times slower."""

import math

import numpy as np

from kernelgen.mathlib import primitives  # noqa: F401  (registers first, so that it is asked last)
from kernelgen.mathlib.dialect import Dialect, Library, function


def _power_of_two(c: Dialect, unit: float, reduction: str) -> str:
    """2^(x / unit) as 2^n 2^f, with 2^n in two halves so that subnormal results come out right.

    `reduction` defines t, whose low bits hold n plus twice the exponent's bias, and f.
    """
    info = np.finfo(c.real)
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
        return {c.horner(c.table("exp2"), "f")} * {c.from_bits("first")} * second;"""


@function("exp2")
def _exp2(c: Dialect, library: Library) -> str | None:
    if c.plain or (c.width == 1 and c.double):
        return None
    if c.width == 1:
        return f"""
            #if {c.nvidia}
            asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
            return x;
            #else
            return {c.builtin("exp2")}(x);
            #endif"""
    return _power_of_two(c, 1, f"{c.type} t = x + rounder, f = x - (t - rounder);")


@function("exp")
def _exp(c: Dialect, library: Library) -> str | None:
    if c.plain or c.width == 1:
        return None
    high, low = c.table("log2_e")
    return _power_of_two(
        c,
        math.log(2),
        (
            f"{c.type} t = x * {c.number(high)} + rounder, "
            f"f = {library.use('fma', c)}(x, {c.splat(high)}, rounder - t) + x * {c.number(low)};"
        ),
    )


@function("quick_log")
def _quick_log(c: Dialect, library: Library) -> str | None:
    """x = 2^k m with m near 1, and log m = 2 atanh s for s = (m - 1) / (m + 1)."""
    if c.width == 1:
        return None
    info = np.finfo(c.real)
    one, edge, unit = c.pattern(1), c.pattern(math.sqrt(0.5)), 2.0**info.nmant
    return f"""
        {c.bits_type} bits = {c.to_bits("x")} + ({one} - {edge});
        {c.type} k = {c.from_bits(f"(bits >> {info.nmant}) | {c.pattern(unit)}")}
            - {c.number(unit + info.maxexp - 1)};
        {c.type} m = {c.from_bits(f"(bits & ({c.pattern(info.tiny)} - 1)) + {edge}")};
        {c.type} s = (m - {c.number(1)}) / (m + {c.number(1)}), s2 = s * s;
        {c.type} result = k * {c.number(math.log(2))} + s * {c.horner(c.table("log"), "s2")};
        return (x >= {c.number(info.tiny)}) & (x <= {c.number(info.max)}) ? result : NAN;"""


@function("log")
def _log(c: Dialect, library: Library) -> str | None:
    if c.plain or c.width == 1:
        return None
    tiny = c.number(np.finfo(c.real).tiny)
    return f"""
        {c.type} result = {library.use("quick_log", c)}(x < {tiny} ? x * {c.number(2.0**64)} : x);
        result = x < {tiny} ? result - {c.number(64 * math.log(2))} : result;
        return x == {c.number(0)} ? -INFINITY : x == INFINITY ? x : result;"""
