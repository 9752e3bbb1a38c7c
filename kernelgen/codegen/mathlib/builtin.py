"""Every function in terms of the compiler's own. The other modules add faster forms."""

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, fallback, first_of

_SAME_NAME = {
    "x": "sqrt exp exp2 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc floor",
    "x, y": "atan2 hypot",
    "base, power": "pow",
    "x, y, z": "fma",
}


def lane_by_lane(c: Dialect, name: str, arguments: str = "x") -> str:
    """A call of the compiler's function on one number at a time.

    No driver's function gets a vector. In PoCL's, an infinity in one lane spoils another's `pow`,
    a huge argument another's `sin`, and on AMD's Zen 4 a vector of 64 bytes is passed wrongly.
    """
    if c.width == 1:
        return f"{c.builtin(name)}({arguments})"
    lanes = (", ".join(f"{x}.s{k:x}" for x in arguments.split(", ")) for k in range(c.width))
    return f"({c.type}) ({', '.join(f'{name}({lane})' for lane in lanes)})"


def _register_builtin(name: str, arguments: str) -> None:
    @fallback(name, arguments.replace(",", ""))
    def compilers_own(c: Dialect, library: Library) -> str:
        return f"return {lane_by_lane(c, name, arguments)};"


for _arguments, _names in _SAME_NAME.items():
    for _name in _names.split():
        _register_builtin(_name, _arguments)


@fallback("abs")
def _abs(c: Dialect, library: Library) -> str:
    return f"return {c.builtin('fabs')}(x);"


@fallback("finite")
def _finite(c: Dialect, library: Library) -> str:
    largest = c.number(float(np.finfo(c.real_dtype).max))
    return f"return {library.use('abs', c)}(x) <= {largest} ? {c.splat(1)} : {c.splat(0)};"


# Unlike fmin and fmax, these pass a NaN on.


def _extreme(c: Dialect, name: str, comparison: str) -> str:
    portable = f"return (x {comparison} y || x != x) ? x : y;"
    if c.plain or c.double or c.language != "cuda":
        return portable
    ptx = f'asm("{name}.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));\nreturn x;'
    return first_of({"__CUDA_ARCH__ >= 800": ptx}, portable)


@fallback("min", "x y")
def _min(c: Dialect, library: Library) -> str:
    return _extreme(c, "min", "<")


@fallback("max", "x y")
def _max(c: Dialect, library: Library) -> str:
    return _extreme(c, "max", ">")


@fallback("rsqrt")
def _rsqrt(c: Dialect, library: Library) -> str:
    if c.width > 1:
        return f"return {c.number(1)} / {library.use('sqrt', c)}(x);"
    return f"return {c.builtin('rsqrt')}(x);"


@fallback("sqrt_rsqrt", also_returns="inverse")
def _sqrt_rsqrt(c: Dialect, library: Library) -> str:
    return f"""
        {c.type} root = {library.use("sqrt", c)}(x);
        *inverse = {c.number(1)} / root;
        return root;"""


@fallback("sincos", also_returns="cosine")
def _sincos(c: Dialect, library: Library) -> str:
    return f"""
        *cosine = {c.builtin("cos")}(x);
        return {c.builtin("sin")}(x);"""


@fallback("cis", also_returns="sine")
def _cis(c: Dialect, library: Library) -> str:
    """exp(ix). Accurate as a complex number, while a small part alone need not be."""
    return f"""
        {c.type} cosine;
        *sine = {library.use("sincos", c)}(x, &cosine);
        return cosine;"""
