"""erf and erfc of a vector. tools/fit_coefficients.py says what each table approximates."""

from kernelgen.codegen.mathlib.dialect import Dialect, Library, vector_function

#: erfc is zero from here on, in either precision.
_LAST = 28


@vector_function("erfc")
def _erfc(c: Dialect, library: Library) -> str:
    middle, one = c.number(c.table("erfc_middle")), c.number(1)
    # exp would magnify the rounding error of a * a, so that comes off again.
    return f"""
        {c.type} a = {library.use("abs", c)}(x);
        a = a > {c.number(_LAST)} ? {c.splat(_LAST)} : a;
        {c.type} t = (a - {middle}) / (a + {middle}), a2 = a * a;
        {c.type} scaled = {c.horner(c.table("erfc"), "t")} / ({one} + {c.number(2)} * a);
        scaled -= scaled * {library.use("fma", c)}(a, a, -a2);
        {c.type} right = scaled * {library.use("exp", c)}(-a2);
        return x < {c.number(0)} ? {c.number(2)} - right : right;"""


@vector_function("erf")
def _erf(c: Dialect, library: Library) -> str:
    one = c.number(1)
    return f"""
        {c.type} a = {library.use("abs", c)}(x), x2 = x * x;
        {c.type} far = {library.use("copysign", c)}({one} - {library.use("erfc", c)}(a), x);
        return a < {one} ? x * {c.horner(c.table("erf"), "x2")} : far;"""
