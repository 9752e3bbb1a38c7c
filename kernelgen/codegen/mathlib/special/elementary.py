"""expm1 and the cube root."""

from kernelgen.codegen.mathlib.builtin import lane_by_lane
from kernelgen.codegen.mathlib.dialect import Dialect, Library, fallback, vector_function
from kernelgen.codegen.mathlib.special.tables import table


@fallback("expm1")
def _compilers_expm1(c: Dialect, library: Library) -> str:
    return f"return {lane_by_lane(c, 'expm1')};"


@vector_function("expm1")
def _expm1(c: Dialect, library: Library) -> str:
    return f"""
        {c.type} near = x * {c.horner(table(c, "expm1"), "x")};
        {c.type} far = {library.use("exp", c)}(x) - {c.number(1)};
        return {library.use("abs", c)}(x) < {c.number(table(c, "expm1_switch"))} ? near : far;"""


@fallback("cbrt")
def _compilers_cbrt(c: Dialect, library: Library) -> str:
    return f"return {lane_by_lane(c, 'cbrt')};"


@vector_function("cbrt")
def _cbrt(c: Dialect, library: Library) -> str:
    """exp magnifies the logarithm's rounding error, which a step of Newton's then removes."""
    third = c.number(1 / 3)
    return f"""
        {c.type} a = {library.use("abs", c)}(x);
        {c.type} y = {library.use("exp", c)}({third} * {library.use("log", c)}(a));
        y += {third} * (a / (y * y) - y);
        return y == y ? {library.use("copysign", c)}(y, x) : x;"""
