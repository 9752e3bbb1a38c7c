"""The size and angle of a complex number, and the inverse trigonometric functions."""

import json
import math
from functools import cache
from importlib import resources

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function, vector_function


@cache
def _arctangent(precision: str) -> list[float]:
    """atan(t) / t as a polynomial in t^2, from tools/fit_arctangent.py."""
    tables = json.loads((resources.files(__package__) / "arctangent.json").read_text())
    return list(tables[precision])


@function("atan2", "x y")
def _atan2(c: Dialect, library: Library) -> str | None:
    """As in C, the first argument is the imaginary part."""
    if c.plain or (c.width == 1 and c.double):
        return None
    magnitude, sign = library.use("abs", c), c.pattern(-0.0)
    divide = "t = low / high;"
    if c.width == 1:
        ptx = 'asm("div.full.f32 %0, %1, %2;" : "=f"(t) : "f"(low), "f"(high));'
        divide = c.on_nvidia(ptx, divide)
    return f"""
        {c.type} up = {magnitude}(x), across = {magnitude}(y), t;
        {c.type} low = up > across ? across : up, high = up > across ? up : across;
        {divide}
        // Two zeros, or two infinities.
        t = low == high ? (high == {c.number(0)} ? high : {c.splat(1)}) : t;
        {c.type} t2 = t * t, angle = t * {c.horner(_arctangent(c.real_dtype.name), "t2")};
        angle = up > across ? {c.number(math.pi / 2)} - angle : angle;
        angle = ({c.to_bits("y")} & {sign}) != 0 ? {c.number(math.pi)} - angle : angle;
        return {c.from_bits(f"{c.to_bits('angle')} | ({c.to_bits('x')} & {sign})")};"""


@vector_function("atan")
def _atan(c: Dialect, library: Library) -> str:
    return f"return {library.use('atan2', c)}(x, {c.splat(1)});"


def _other_leg(c: Dialect, library: Library) -> str:
    return f"{library.use('sqrt', c)}(({c.number(1)} - x) * ({c.number(1)} + x))"


@vector_function("asin")
def _asin(c: Dialect, library: Library) -> str:
    return f"return {library.use('atan2', c)}(x, {_other_leg(c, library)});"


@vector_function("acos")
def _acos(c: Dialect, library: Library) -> str:
    return f"return {library.use('atan2', c)}({_other_leg(c, library)}, x);"


@function("hypot", "x y")
def _hypot(c: Dialect, library: Library) -> str | None:
    """Scaled by a power of two, so that the squares stay in range and nothing more is rounded."""
    if c.plain or c.width == 1:
        return None
    tiny, magnitude = float(np.finfo(c.real_dtype).tiny), library.use("abs", c)
    return f"""
        {c.type} size = {magnitude}(x) + {magnitude}(y);
        size = size > {c.number(tiny)} ? size : {c.splat(tiny)};
        size = size < {c.number(1 / tiny)} ? size : {c.splat(1 / tiny)};
        {c.bits_type} unit = {c.to_bits("size")} & {c.pattern(math.inf)};
        {c.type} inverse = {c.from_bits(f"2 * {c.pattern(1)} - unit")};
        x *= inverse;
        y *= inverse;
        return {library.use("sqrt", c)}(x * x + y * y) * {c.from_bits("unit")};"""


@function("complex_pow", "x y power", also_returns="imaginary")
def _complex_pow(c: Dialect, library: Library) -> str:
    """The principal value of (x + iy)^power, for a real power."""
    hypot, log, exp, atan2, cis = (
        library.use(f, c) for f in ("hypot", "log", "exp", "atan2", "cis")
    )
    on_gpu = not (c.plain or c.double or c.width > 1)
    return f"""{c.on_nvidia(_hardware_pow(c)) if on_gpu else ""}
        {c.type} size = {exp}(power == {c.number(0)} ? power : power * {log}({hypot}(x, y))), sine;
        {c.type} cosine = {cis}(power * {atan2}(y, x), &sine);
        *imaginary = sine == {c.number(0)} ? sine : size * sine;
        return size * cosine;"""


def _hardware_pow(c: Dialect) -> str:
    """The hardware's absolute errors in the logarithm and the angle are relative ones in the power,
    and no larger than those of rounding the two."""
    return f"""
        float square = x * x + y * y;
        if (square > 1e-30f && square < 1e30f)
        {{
          float up = {c.builtin("fabs")}(y), across = {c.builtin("fabs")}(x), t, scale, u, v;
          asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(t) : "f"({c.builtin("fmax")}(up, across)));
          t *= {c.builtin("fmin")}(up, across);
          float t2 = t * t, angle = t * {c.horner(_arctangent("float32"), "t2")};
          angle = up > across ? {c.number(math.pi / 2)} - angle : angle;
          angle = x < 0.0f ? {c.number(math.pi)} - angle : angle;
          angle = power * {c.builtin("copysign")}(angle, y);
          asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(scale) : "f"(square));
          asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(scale) : "f"(0.5f * power * scale));
          asm("cos.approx.ftz.f32 %0, %1;" : "=f"(u) : "f"(angle));
          asm("sin.approx.ftz.f32 %0, %1;" : "=f"(v) : "f"(angle));
          *imaginary = scale * v;
          return scale * u;
        }}"""
