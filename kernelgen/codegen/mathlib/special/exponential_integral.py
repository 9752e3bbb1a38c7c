"""The exponential integrals E_n and Ei."""

import math
from functools import partial
from typing import Any

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function
from kernelgen.codegen.mathlib.special.lanes import where
from kernelgen.codegen.mathlib.special.tables import HIGHEST_ORDER, table


def _scaled(c: Dialect, library: Library, found: dict[str, Any]) -> str:
    """Set `result` beyond the first edge to the function without its asymptotic form."""
    n, edges, text = c.number, found["edges"], ""
    for k, (lower, upper) in enumerate(zip(edges, [*edges[1:], None], strict=True)):
        if upper:
            half = math.log(upper / lower) / 2
            t = f"{n(1 / half)} * {library.use('log', c)}({n(1 / lower)} * x) - {n(1)}"
        else:
            t = f"{n(2 * lower)} / x - {n(1)}"
        inside = f"(x > {n(lower)}) & (x <= {n(upper) if upper else c.infinity})"
        text += where(
            c, f"piece{k}", inside, f"{c.type} t = {t};", c.horner(found["pieces"][k], "t")
        )
    return text


def _expint(order: int, c: Dialect, library: Library) -> str:
    """NaN for a negative argument. Up to 1, the recurrence from E_1 is stable."""
    n, found = c.number, table(c, "expint")[order - 1]
    near = f"{c.type} e = {c.horner(table(c, 'e1_near'), 'x')} - {library.use('log', c)}(x);"
    for k in range(1, order):
        near += f"\ne = {n(1 / k)} * (decay - (x == {n(0)} ? x : x * e));"
    return f"""
        {c.type} result = NAN, decay = {library.use("exp", c)}(-x);
        {_scaled(c, library, found)}
        result = result / (x + {n(order)}) * decay;
        {where(c, "near", f"x <= {n(found['edges'][0])}", near, "e")}
        return result;"""


for _order in range(1, HIGHEST_ORDER + 1):
    function(f"expint{_order}")(partial(_expint, _order))


@function("ei")
def _ei(c: Dialect, library: Library) -> str:
    """Near zero it is written about its root, to keep the digits there."""
    n, found, (root, rest) = c.number, table(c, "ei"), table(c, "ei_root")
    near = f"""
        {c.type} gap = (x - {n(root)}) - {n(rest)}, ratio = x * {n(1 / (root + rest))};
        // What rounding took from the ratio.
        {c.type} error = gap * {n(1 / (root + rest))} - (ratio - {n(1)});
        {c.type} e = {library.use("log", c)}(ratio) + (ratio > {n(0.5)} ? error / ratio : {n(0)});
        e += gap * {c.horner(table(c, "ei_near"), "x")};"""
    return f"""
        {c.type} result = NAN, half_way = {library.use("exp", c)}({n(0.5)} * x);
        {_scaled(c, library, found)}
        result = x == {c.infinity} ? x : result / x * half_way * half_way;
        {where(c, "near", f"(x >= {n(0)}) & (x <= {n(found['edges'][0])})", near, "e")}
        {where(c, "is_left", f"x < {n(0)}", "", f"-{library.use('expint1', c)}(-x)")}
        return result;"""
