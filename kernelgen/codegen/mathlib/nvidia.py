"""Quick float32 forms from NVIDIA's estimates, corrected to a few units in the last place.

PTX promises about 2^-22 of the result for each estimate. But for `lg2` from 1/2 to 2 that error is
absolute, and `ex2` magnifies the rounding of its argument.
"""

import math
from collections.abc import Callable

from kernelgen.codegen.mathlib.builtin import lane_by_lane
from kernelgen.codegen.mathlib.dialect import QUICK, Dialect, Library, fallback

#: The exponent multiplies the error of `lg2`, so the quick `pow` gives NaN for a larger one.
_LARGEST_POWER = 3


def instruction(c: Dialect, name: str, result: str, argument: str) -> str:
    """Define `result`. Only CUDA may flush subnormal numbers, which saves it their scaling."""
    name += ".ftz.f32" if c.language == "cuda" else ".f32"
    return f'float {result};\nasm("{name} %0, %1;" : "=f"({result}) : "f"({argument}));'


def _quick(name: str, arguments: str = "x") -> Callable[[Callable[[Dialect], str]], None]:
    """Register a form for single floats on NVIDIA. Other devices keep the compiler's own."""

    def register(write: Callable[[Dialect], str]) -> None:
        @fallback(QUICK + name, arguments.replace(",", ""))
        def on_nvidia(c: Dialect, library: Library) -> str | None:
            if c.double or c.width > 1:
                return None
            return c.on_nvidia(write(c), f"return {lane_by_lane(c, name, arguments)};")

    return register


def _exponential(c: Dialect) -> str:
    """Define `power` and `rest`, for which exp(x) = power (1 + rest)."""
    high, low = c.table("log_2")
    # Rounding towards zero leaves a rest of the sign of x, so an overflow stays an infinity.
    return f"""
        float t;
        asm("mul.rz.f32 %0, %1, %2;" : "=f"(t) : "f"(x), "f"({c.number(c.table("log2_e")[0])}));
        {instruction(c, "ex2.approx", "power", "t")}
        float rest = {c.builtin("fma")}(t, {c.number(-high)}, x) + t * {c.number(-low)};"""


@_quick("exp")
def _exp(c: Dialect) -> str:
    return f"""{_exponential(c)}
        return power * rest + power;"""


@_quick("expm1")
def _expm1(c: Dialect) -> str:
    """Near zero it is (exp(x) + 1) tanh(x / 2)."""
    halved = [coefficient / 2 / 4**n for n, coefficient in enumerate(c.table("tanh_to_half"))]
    return f"""{_exponential(c)}
        float x2 = x * x, ratio = {c.horner(halved, "x2")};
        float near = x * (power * ratio + ratio), far = power * rest + (power - 1.0f);
        return {c.builtin("fabs")}(x) < 1.0f ? near : far;"""


def _logarithm(c: Dialect, argument: str, excess: str) -> str:
    """Near 1 it is the argument's excess over 1, times a factor that a rough logarithm decides."""
    second, fourth = map(c.number, c.table("log_over_excess"))
    return f"""
        {instruction(c, "lg2.approx", "t", argument)}
        float excess = {excess};
        float slope = ({fourth} * (t * t) + {second}) * t - {c.number(math.log(2) / 2)};
        return {c.builtin("fabs")}(t) < 1.0f
            ? excess * (slope * t) + excess : t * {c.number(math.log(2))};"""


@_quick("log")
def _log(c: Dialect) -> str:
    return _logarithm(c, "x", "x - 1.0f")


@_quick("log1p")
def _log1p(c: Dialect) -> str:
    return _logarithm(c, "1.0f + x", "x")


def _power(c: Dialect, logarithm: str) -> str:
    """Define `result` = 2^(power (k + log2_m)), for base = 2^k m with m from 1 to 2.

    `logarithm` defines log2_m. A base that is subnormal or not finite gives NaN.
    """
    fma = c.builtin("fma")
    return f"""
        int shrink = ~{c.to_bits("base")} & {c.pattern(math.inf)};
        float k = {c.number(128)} - (float) shrink * {c.number(2.0**-23)};
        float m = 0.5f * ({c.from_bits("shrink")} * base);
        {logarithm}
        float t = power * (k + log2_m), rest = {fma}(power, log2_m, {fma}(power, k, -t));
        {instruction(c, "ex2.approx", "result", "t")}
        result += result * (rest * {c.number(math.log(2))});
        // A compact support has a base of zero at most pairs.
        {instruction(c, "ex2.approx", "at_zero", "power * -INFINITY")}
        result = {c.to_bits("base")} == 0 ? at_zero : result;"""


@_quick("pow", "base, power")
def _quick_pow(c: Dialect) -> str:
    return f"""
        power = {c.builtin("fabs")}(power) <= {c.number(_LARGEST_POWER)} ? power : NAN;
        {_power(c, instruction(c, "lg2.approx", "log2_m", "m"))}
        return result;"""


def careful_pow(c: Dialect) -> str:
    """For any exponent, by a polynomial. The compiler's own is left with the special values."""
    first, *others = c.table("log2_near_one")
    logarithm = f"""
        m = {c.builtin("fabs")}(m);
        bool is_high = m > {c.number(math.sqrt(2))};
        k += is_high ? 1.0f : 0.0f;
        float f = (is_high ? 0.5f * m : m) - 1.0f;
        float log2_m = {c.builtin("fma")}(f, {c.number(first)}, f * f * {c.horner(others, "f")});"""
    usual, floor = f"return {c.builtin('pow')}(base, power);", c.builtin("floor")
    body = f"""{_power(c, logarithm)}
        float odd = {floor}(power) == power ? -1.0f : NAN;
        result *= base < 0.0f && {floor}(0.5f * power) != 0.5f * power ? odd : 1.0f;
        if (result == result)
          return result;
        {usual}"""
    return c.on_nvidia(body, usual)


@_quick("tanh")
def _tanh(c: Dialect) -> str:
    """One reciprocal serves both 1 - 2 / (exp(2x) + 1) and a rational function near zero."""
    reach, constant, residue, pole = map(c.number, c.table("tanh_fraction"))
    return f"""
        float a = {c.builtin("fabs")}(x), inverse;
        {instruction(c, "ex2.approx", "power", f"a * {c.number(2 / math.log(2))}")}
        float below = a < {reach} ? x * x + {pole} : power + 1.0f;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(below));
        float near = x - x * x * x * ({residue} * inverse + {constant});
        return a < {reach} ? near : {c.builtin("copysign")}(1.0f - 2.0f * inverse, x);"""


@fallback("approximate_reciprocal")
def _reciprocal(c: Dialect, library: Library) -> str:
    return f"{instruction(c, 'rcp.approx', 'y', 'x')}\nreturn y;"
