"""Sine and cosine as inline polynomials, after taking off a multiple of pi / 2."""

import math

import numpy as np

from kernelgen.codegen.mathlib.builtin import lane_by_lane
from kernelgen.codegen.mathlib.dialect import QUICK, Dialect, Library, function


def _limit(c: Dialect) -> str:
    """Three pieces of pi / 2 reduce arguments up to this size without loss."""
    return c.number(1e12 if c.double else 1e6)


def _reduction(c: Dialect, library: Library, quarters: int, pieces: int) -> str:
    """Define r = x - n * quarters * pi / 2, and t, whose low bits hold n."""
    rounder = c.number(1.5 * 2.0 ** np.finfo(c.real_dtype).nmant)
    remainder = "x"
    for piece in c.table("half_pi")[:pieces]:
        remainder = f"{library.use('fma', c)}(n, {c.splat(-quarters * piece)}, {remainder})"
    return f"""
        x = {library.use("abs", c)}(x) <= {_limit(c)} ? x : NAN;
        {c.type} t = x * {c.number(2 / math.pi / quarters)} + {rounder}, n = t - {rounder};
        {c.type} r = {remainder};"""


@function("quick_sincos", also_returns="cosine")
def _quick_sincos(c: Dialect, library: Library) -> str:
    to_sign = 8 * c.real_dtype.itemsize - 2
    return f"""{_reduction(c, library, 1, 3)}
        {c.type} r2 = r * r, s = r * {c.horner(c.table("sin"), "r2")};
        {c.type} k = {c.horner(c.table("cos"), "r2")};
        {c.bits_type} quadrant = {c.to_bits("t")};
        {c.type} sine = (quadrant & 1) != 0 ? k : s, other = (quadrant & 1) != 0 ? s : k;
        *cosine = {c.from_bits(f"{c.to_bits('other')} ^ (((quadrant + 1) & 2) << {to_sign})")};
        return {c.from_bits(f"{c.to_bits('sine')} ^ ((quadrant & 2) << {to_sign})")};"""


@function("quick_sin")
def _quick_sin(c: Dialect, library: Library) -> str:
    """Without its cosine, one polynomial serves for half a turn."""
    sign = f"({c.to_bits('t')} << {8 * c.real_dtype.itemsize - 1})"
    return f"""{_reduction(c, library, 2, 3)}
        // An odd multiple of pi changes the sign.
        r = {c.from_bits(f"{c.to_bits('r')} + {sign}")};
        {c.type} r2 = r * r;
        return r + r * r2 * {c.horner(c.table("half_turn_sin")[1:], "r2")};"""


@function("sincos", also_returns="cosine")
def _sincos(c: Dialect, library: Library) -> str | None:
    if c.plain:
        return None
    far = f"{library.use('abs', c)}(x) > {_limit(c)}"
    return f"""
        {c.type} sine = {library.use("quick_sincos", c)}(x, cosine);
        {c.bits_type} far = {c.to_bits(f"{far} ? x : {c.splat(0)}")};
        if ({c.any("far")})
        {{
          *cosine = far != 0 ? {lane_by_lane(c, "cos")} : *cosine;
          sine = far != 0 ? {lane_by_lane(c, "sin")} : sine;
        }}
        return sine;"""


@function("quick_cis", also_returns="sine")
def _quick_cis(c: Dialect, library: Library) -> str:
    portable = f"*sine = {library.use('quick_sincos', c)}(x, &cosine);"
    if c.double or c.width > 1:
        return f"{c.type} cosine;\n{portable}\nreturn cosine;"
    # The hardware's sine errs by 5e-7 on [-pi, pi], whatever the size of the result.
    ptx = f"""{_reduction(c, library, 4, 2)}
        asm("sin.approx.ftz.f32 %0, %1;" : "=f"(*sine) : "f"(r));
        asm("cos.approx.ftz.f32 %0, %1;" : "=f"(cosine) : "f"(r));"""
    return f"{c.type} cosine;\n{c.on_nvidia(ptx, portable)}\nreturn cosine;"


@function("cis", also_returns="sine")
def _cis(c: Dialect, library: Library) -> str | None:
    if c.plain or c.double or c.width > 1:
        return None
    return f"""
        if ({library.use("abs", c)}(x) <= {_limit(c)})
          return {library.use("quick_cis", c)}(x, sine);
        *sine = {c.builtin("sin")}(x);
        return {c.builtin("cos")}(x);"""


def _register_halves(prefix: str) -> None:
    def half(c: Dialect, library: Library, which: str) -> str | None:
        both = None if c.plain else library.use(prefix + "sincos", c)
        return both and f"{c.type} cosine, sine = {both}(x, &cosine);\nreturn {which};"

    if prefix != QUICK:
        function("sin")(lambda c, library: half(c, library, "sine"))
    function(prefix + "cos")(lambda c, library: half(c, library, "cosine"))
    function(prefix + "tan")(lambda c, library: half(c, library, "sine / cosine"))


_register_halves("")
_register_halves(QUICK)
