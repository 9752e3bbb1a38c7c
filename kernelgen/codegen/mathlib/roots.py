"""Square roots from the hardware's estimate of 1 / sqrt(x), which spares the slow divider."""

from dataclasses import replace

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, first_of, function
from kernelgen.codegen.mathlib.nvidia import instruction
from kernelgen.codegen.mathlib.primitives import by_intrinsic


@function("rsqrt_estimate")
def _estimate(c: Dialect, library: Library) -> str:
    """At least 11 bits in a vector of floats, and 14 in one of doubles."""
    return by_intrinsic(
        c,
        library,
        "rsqrt_estimate",
        {
            "float4": "rsqrtps(x)",
            "float8": "rsqrtps256(x)",
            "float16": "rsqrt14ps512_mask(x, x, 0xffff)",
            "double8": "rsqrt14pd512_mask(x, x, 0xff)",
        },
        f"{c.number(1)} / {library.use('sqrt', c)}(x)",
    )


def _refined(c: Dialect, terms: int, returned: str = "{}") -> str:
    """Correct the estimate y by the series of (1 - e)^(-1/2). Zero and infinity turn to NaN."""
    series = c.horner([1 / 2, 3 / 8, 5 / 16, 35 / 128][:terms], "e")
    result = returned.format(f"y + y * e * {series}")
    return f"{c.type} e = {c.number(1)} - x * y * y;\nreturn {result};"


@function("rsqrt")
def _rsqrt(c: Dialect, library: Library) -> str | None:
    """AVX-512's estimate covers subnormal numbers, and is exact where the correction fails."""
    if c.plain or c.width * c.real_dtype.itemsize < 64:
        return None
    return f"""
        #ifdef __AVX512F__
        {c.type} y = {library.use("rsqrt_estimate", c)}(x);
        {_refined(c, 3 if c.double else 1, "e == e ? {} : y")}
        #else
        return {c.number(1)} / {library.use("sqrt", c)}(x);
        #endif"""


@function("quick_rsqrt")
def _quick_rsqrt(c: Dialect, library: Library) -> str | None:
    usual = f"return {library.use('rsqrt', c)}(x);"
    if c.width == 1:
        ptx = (
            'asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));'
            if c.double
            else 'asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));'
        )
        result = _refined(c, 2) if c.double else "return y;"
        return c.on_nvidia(f"{c.type} y;\n{ptx}\n{result}", usual)
    if not c.double:
        # Halving in the exponent's bits spares the multipliers, which set the pace.
        half = c.from_bits(f"{c.to_bits('y')} - {c.pattern(np.finfo(c.real_dtype).tiny)}")
        return f"""
            #ifdef __SSE4_1__
            {c.type} y = {library.use("rsqrt_estimate", c)}(x);
            return {half} * ({c.number(3)} - x * y * y);
            #else
            {usual}
            #endif"""
    if c.width >= 8:
        # Without AVX-512, half the lanes go to the divider, which would otherwise stand idle.
        quick, exact = (library.use(name, c.half()) for name in ("quick_rsqrt", "rsqrt"))
        return f"""
            #ifdef __AVX512F__
            {c.type} y = {library.use("rsqrt_estimate", c)}(x);
            {_refined(c, 3)}
            #else
            return ({c.type}) ({quick}(x.lo), {exact if c.width == 8 else quick}(x.hi));
            #endif"""
    single = replace(c, real_dtype=np.dtype(np.float32))
    return f"""
        #ifdef __SSE4_1__
        {single.type} s = __builtin_convertvector(x, {single.type});
        {single.type} e0 = {library.use("rsqrt_estimate", single)}(s);
        // Beyond float32's range one of the two is infinite, which this turns to NaN.
        {c.type} y = __builtin_convertvector(e0 + (s + e0) * 0.0f, {c.type});
        {_refined(c, 4)}
        #else
        {usual}
        #endif"""


@function("rough_quick_rsqrt")
def _rough_rsqrt(c: Dialect, library: Library) -> str | None:
    """Beyond float32's range the Newton step gives NaN or an infinity."""
    if not c.double or c.width < 4:
        return None
    single = replace(c, real_dtype=np.dtype(np.float32))
    return f"""
        #ifdef __SSE4_1__
        {single.type} s = __builtin_convertvector(x, {single.type});
        return __builtin_convertvector({library.use("quick_rsqrt", single)}(s), {c.type});
        #else
        return {library.use("quick_rsqrt", c)}(x);
        #endif"""


@function("quick_sqrt_rsqrt", also_returns="inverse")
def _quick_sqrt_rsqrt(c: Dialect, library: Library) -> str:
    # The last step makes the root of a perfect square exact, which sin(r) and r <= 1 can tell.
    estimate = f"""{c.type} y = {library.use("quick_rsqrt", c)}(x), root = x * y;
        *inverse = y;
        return root + {c.number(0.5)} * y * {library.use("fma", c)}(-root, root, x);"""
    # On other processors the divider is fast enough to work beside the multipliers.
    usual = f"return {library.use('sqrt_rsqrt', c)}(x, inverse);"
    if c.width == 1:
        return c.on_nvidia(estimate, usual)
    return first_of({"defined(__AVX512F__)": estimate}, usual)


@function("quick_sqrt")
def _quick_sqrt(c: Dialect, library: Library) -> str:
    return f"""
        {c.type} unused;
        return {library.use("quick_sqrt_rsqrt", c)}(x, &unused);"""


@function("approximate_quick_sqrt_rsqrt", also_returns="inverse")
def _approximate_sqrt_rsqrt(c: Dialect, library: Library) -> str:
    estimate = f"*inverse = {library.use('quick_rsqrt', c)}(x);\nreturn x * *inverse;"
    usual = f"return {library.use('sqrt_rsqrt', c)}(x, inverse);"
    if c.width == 1:
        return c.on_nvidia(estimate, usual)
    return first_of({"defined(__AVX512F__)": estimate}, usual)


@function("approximate_quick_sqrt")
def _approximate_sqrt(c: Dialect, library: Library) -> str | None:
    if c.width == 1 and not c.double:
        usual = f"return {library.use('sqrt', c)}(x);"
        return c.on_nvidia(f"{instruction(c, 'sqrt.approx', 'root', 'x')}\nreturn root;", usual)
    if c.width * c.real_dtype.itemsize != 64:
        return None
    # Without AVX-512, half the lanes take the estimate, which works beside the divider.
    quick, exact = (library.use(name, c.half()) for name in ("quick_rsqrt", "sqrt"))
    halves = f"return ({c.type}) (x.lo * {quick}(x.lo), {exact}(x.hi));"
    rounded = f"return {library.use('quick_sqrt', c)}(x);"
    return first_of({"defined(__AVX__) && !defined(__AVX512F__)": halves}, rounded)
