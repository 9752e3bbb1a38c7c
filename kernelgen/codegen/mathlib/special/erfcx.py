"""exp(x^2) erfc(x) and its derivatives, each of which has its own table."""

import math
from functools import partial

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function
from kernelgen.codegen.mathlib.special.lanes import power, where
from kernelgen.codegen.mathlib.special.tables import HIGHEST_ORDER, table


def _erfcx(order: int, c: Dialect, library: Library) -> str:
    n, found = c.number, table(c, "erfcx")[order]
    at_infinity = (-1) ** order * math.factorial(order) / math.sqrt(math.pi)
    # On the left the recurrence of the derivatives does not cancel, as it does on the right.
    steps = "\n".join(
        f"next = {n(2)} * x * present + {n(2 * max(k, 1))} * previous;\n"
        "previous = present;\npresent = next;"
        for k in range(order)
    )
    recurrence = f"""
        {c.type} previous = {c.splat(-1 / math.sqrt(math.pi))}, next;
        {c.type} present = {library.use("erfcx0", c) if order else ""}(x);
        {steps}"""
    # exp would magnify the rounding error of a * a, so that goes in again.
    mirrored = f"""
        a = a > {n(28)} ? {c.splat(28)} : a;
        {c.type} a2 = a * a, error = {library.use("fma", c)}(a, a, -a2);
        {c.type} present = {library.use("exp", c)}(a2) * ({n(2)} + {n(2)} * error) - result;"""
    return f"""
        {c.type} a = {library.use("abs", c)}(x), v = {n(1)} / (a + {n(found["shift"])});
        {c.type} t = {n(1)} - {n(2 * found["middle"])} / (a + {n(found["middle"])});
        {c.type} result = {n(at_infinity)} * {c.horner(found["series"], "t")};
        result = result * v{f" * {power('v', order)}" if order else ""};
        {where(c, "is_left", f"x < {n(0)}", recurrence if order else mirrored, "present")}
        return result;"""


for _order in range(HIGHEST_ORDER + 1):
    function(f"erfcx{_order}")(partial(_erfcx, _order))
