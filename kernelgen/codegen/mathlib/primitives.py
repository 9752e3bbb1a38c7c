"""Single instructions on vectors, written so that they stay single instructions.

PoCL does not inline its own vector functions, and a call spills every register.
"""

from kernelgen.codegen.mathlib.builtin import lane_by_lane
from kernelgen.codegen.mathlib.dialect import Dialect, Library, first_of, function

# `__has_builtin` is of no use here: PoCL 3.0 claims AVX-512 through it on processors without.
_X86_MACROS = {16: "__SSE4_1__", 32: "__AVX__", 64: "__AVX512F__"}


def by_intrinsic(
    c: Dialect,
    library: Library,
    name: str,
    intrinsics: dict[str, str],
    portable: str,
    is_elementwise: bool = False,
) -> str:
    """The body of `name`: an x86 intrinsic for this type, else two halves, else portable code."""
    size, cases = c.width * c.real_dtype.itemsize, {}
    if is_elementwise:
        # Newer clang has these for every processor, and clang 22 has dropped some of x86's own.
        cases["__clang_major__ >= 18"] = f"return __builtin_elementwise_{name}(x);"
    if c.type in intrinsics:
        cases[f"defined({_X86_MACROS[size]})"] = f"return __builtin_ia32_{intrinsics[c.type]};"
    if size > 16:
        half = library.use(name, c.half())
        cases["defined(__SSE4_1__)"] = f"return ({c.type}) ({half}(x.lo), {half}(x.hi));"
    return first_of(cases, f"return {portable};")


@function("abs")
def _abs(c: Dialect, library: Library) -> str | None:
    if c.width == 1:
        return None
    magnitude = f"{c.to_bits('x')} & ~{c.pattern(-0.0)}"
    return f"return {c.from_bits(magnitude)};"


def _inlined(c: Dialect, name: str, arguments: str) -> str | None:
    """One instruction for a single number, where PoCL would call a function."""
    if c.plain or c.language != "opencl":
        return None
    instruction = f"return __builtin_{name}{'f' * (not c.double)}({arguments});"
    usual = f"return {name}({arguments});"
    return first_of({"defined(__clang__) && defined(__FMA__)": instruction}, usual)


@function("fma", "x y z")
def _fma(c: Dialect, library: Library) -> str | None:
    if c.width == 1:
        return _inlined(c, "fma", "x, y, z")
    return f"""
        #if defined(__clang__) && (defined(__FMA__) || defined(__ARM_FEATURE_FMA))
        #pragma clang fp contract(on)
        return x * y + z;
        #else
        return {lane_by_lane(c, "fma", "x, y, z")};
        #endif"""


@function("sqrt")
def _sqrt(c: Dialect, library: Library) -> str | None:
    if c.width == 1:
        return None
    intrinsics = {
        "float4": "sqrtps(x)",
        "float8": "sqrtps256(x)",
        "float16": "sqrtps512(x, 4)",
        "double2": "sqrtpd(x)",
        "double4": "sqrtpd256(x)",
        "double8": "sqrtpd512(x, 4)",
    }
    return by_intrinsic(
        c, library, "sqrt", intrinsics, lane_by_lane(c, "sqrt"), is_elementwise=True
    )


@function("floor")
def _floor(c: Dialect, library: Library) -> str | None:
    if c.width == 1:
        return _inlined(c, "floor", "x")
    intrinsics = {
        "float4": "roundps(x, 9)",
        "float8": "roundps256(x, 9)",
        "double2": "roundpd(x, 9)",
        "double4": "roundpd256(x, 9)",
    }
    return by_intrinsic(
        c, library, "floor", intrinsics, lane_by_lane(c, "floor"), is_elementwise=True
    )


@function("copysign", "x y")
def _copysign(c: Dialect, library: Library) -> str:
    sign = c.pattern(-0.0)
    bits = f"({c.to_bits('x')} & ~{sign}) | ({c.to_bits('y')} & {sign})"
    return f"return {c.from_bits(bits)};"
