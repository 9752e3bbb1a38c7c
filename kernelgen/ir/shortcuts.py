"""Write a formula twice where its usual form can leave the floating-point range."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from kernelgen.symbolic.growth import Growth
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.scaled import lower_scaled
from kernelgen.symbolic.lowering.tape import Real, Tape
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The share of the range that a product's own factors may use. The rest is for its strengths.
_SHARE = 2 / 3


def lower_in_range(
    tape: Tape,
    expressions: Sequence[sp.Expr],
    bindings: Mapping[sp.Symbol, Value],
    growth: Growth,
    square: sp.Symbol,
) -> list[Value]:
    """As `lower`, with the usual form as a shortcut that a speculating schedule may take."""
    usual = lower(tape, expressions, bindings)
    hazards = [hazard for expression in expressions for hazard in growth.hazards(expression)]
    if not hazards:
        return usual

    shares: dict[tuple[sp.Expr, int], float] = {}
    for limit in (limit for hazard in hazards for limit in growth.limits(hazard, square)):
        key = limit.base, limit.sign
        shares[key] = min(shares.get(key, 1), limit.share)
    sizes = [_size(base, bindings) for base, _ in shares]
    # With the formulas, so that what they share with a size is written alike, and so only once.
    values = lower(tape, [*expressions, *sizes], bindings)[len(expressions) :]
    for ((_, sign), share), size in zip(shares.items(), values, strict=True):
        highest = float(np.finfo(tape.real_dtype).max) ** (_SHARE * share)
        watched = size if sign > 0 else size.select("<", 1 / highest, 2 * highest, 0)
        tape.variable("size", watched.re, role=roles.Limit(highest))

    def replaced(shortcut: Real, safe: Real) -> Real:
        if shortcut == safe:
            return safe
        variable = tape.variable("term", shortcut, role=roles.Shortcut())
        tape.assign(variable, safe, roles.Replacement())
        return tape.read(variable)

    scaled = lower_scaled(tape, expressions, bindings, growth, square)
    return [
        Value(tape, replaced(a.re, b.re), replaced(a.im, b.im))
        for a, b in zip(usual, scaled, strict=True)
    ]


def _size(base: sp.Expr, bindings: Mapping[sp.Symbol, Value]) -> sp.Expr:
    """The absolute value. sympy does not know which symbols are real, as in r^2 + eps^2."""
    squares = {symbol**2 for symbol, value in bindings.items() if value.is_real}
    is_own_size = base.is_nonnegative or all(
        term in squares or term.is_nonnegative for term in sp.Add.make_args(base)
    )
    return base if is_own_size else sp.Abs(base, evaluate=False)
