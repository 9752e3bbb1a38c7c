"""Every function in terms of the compiler's own. The other modules add faster forms."""

import numpy as np

from kernelgen.mathlib.dialect import Dialect, Library, function

_SAME_NAME = {
    "x": "sqrt exp exp2 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc floor",
    "x, y": "atan2 hypot pow",
    "x, y, z": "fma",
}


def compilers_own(name: str, c: Dialect, library: Library) -> str:
    """What to call for the compiler's function, at any width.

    On a processor with AVX-512 that its compiler takes for one without, such as AMD's Zen 4, PoCL
    links functions that expect 64 bytes in a register, and passes them in memory.
    """
    is_wide = c.width * c.real.itemsize > 32
    return library.use(f"wide_{name}", c) if is_wide else c.builtin(name)


def _register_builtin(name: str, arguments: str) -> None:
    names = arguments.split(", ")

    @function(name, " ".join(names))
    def whole(c: Dialect, library: Library) -> str:
        return f"return {compilers_own(name, c, library)}({arguments});"

    @function(f"wide_{name}", " ".join(names))
    def by_halves(c: Dialect, library: Library) -> str:
        half = compilers_own(name, c.half(), library)
        low, high = (", ".join(f"{x}.{side}" for x in names) for side in ("lo", "hi"))
        return f"""
            #if defined(__x86_64__) && !defined(__AVX512F__)
            return ({c.type}) ({half}({low}), {half}({high}));
            #else
            return {name}({arguments});
            #endif"""


for _arguments, _names in _SAME_NAME.items():
    for _name in _names.split():
        _register_builtin(_name, _arguments)


@function("abs")
def _abs(c: Dialect, library: Library) -> str:
    return f"return {c.builtin('fabs')}(x);"


@function("finite")
def _finite(c: Dialect, library: Library) -> str:
    largest = c.number(float(np.finfo(c.real).max))
    return f"return {library.use('abs', c)}(x) <= {largest} ? {c.splat(1)} : {c.splat(0)};"


# Unlike fmin and fmax, these pass a NaN on.


@function("min", "x y")
def _min(c: Dialect, library: Library) -> str:
    return "return (x < y || x != x) ? x : y;"


@function("max", "x y")
def _max(c: Dialect, library: Library) -> str:
    return "return (x > y || x != x) ? x : y;"


@function("rsqrt")
def _rsqrt(c: Dialect, library: Library) -> str:
    if c.width > 1:
        return f"return {c.number(1)} / {library.use('sqrt', c)}(x);"
    return f"return {c.builtin('rsqrt')}(x);"


@function("sqrt_rsqrt", also_returns="inverse")
def _sqrt_rsqrt(c: Dialect, library: Library) -> str:
    return f"""
        {c.type} root = {library.use("sqrt", c)}(x);
        *inverse = {c.number(1)} / root;
        return root;"""


@function("sincos", also_returns="cosine")
def _sincos(c: Dialect, library: Library) -> str:
    return f"""
        *cosine = {c.builtin("cos")}(x);
        return {c.builtin("sin")}(x);"""


@function("cis", also_returns="sine")
def _cis(c: Dialect, library: Library) -> str:
    """exp(ix). Accurate as a complex number, while a small part alone need not be."""
    return f"""
        {c.type} cosine;
        *sine = {library.use("sincos", c)}(x, &cosine);
        return cosine;"""
