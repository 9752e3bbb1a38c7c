"""The kernel of a sum's forward-mode derivative."""

from functools import lru_cache

import sympy as sp

from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.kernels.symbols import components
from kernelgen.symbolic.formula import substitute


@lru_cache(maxsize=128)
def tangent_kernel(adjoint: Kernel, cotangents: str, rates: str, of_sources: bool) -> Kernel:
    """A column with the tangent of each of a target's results, in the place of the `cotangents`.

    Row k of `adjoint` is the derivative of g . G q in direction k. So with a unit vector for g, and
    weighted by the per-point data `rates`, the rows add up to one result's tangent.
    """
    rows = [row for (row,) in adjoint._entries]
    target_data, source_data = dict(adjoint._target_data), dict(adjoint._source_data)
    g = components(cotangents, target_data.pop(cotangents))
    (source_data if of_sources else target_data)[rates] = len(rows)
    tangents = []
    for chosen in g:
        unit = {symbol: sp.Integer(symbol == chosen) for symbol in g}
        weighted = zip(components(rates, len(rows)), rows, strict=True)
        tangents.append(sp.Add(*(rate * substitute(row, unit) for rate, row in weighted)))
    return Kernel(tangents, adjoint.dim, source_data=source_data, target_data=target_data)
