"""Find kernels that only scale with the size of a box, so that one expansion serves all levels."""

from functools import lru_cache

import numpy as np
import sympy as sp

from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.fmm.compression.mirrors import as_outer_sum
from kernelgen.particles.kernels.symbols import R, axes


@lru_cache(maxsize=64)
def degrees_of(core: Interaction) -> tuple[np.ndarray, np.ndarray] | None:
    """Powers with K(s d)[a, b] = s**rows[a] K(d)[a, b] s**columns[b], if there are any."""
    lengths, (entries,) = {R, *axes("d", core.dim)}, core.kernels
    found = [[np.nan if e == 0 else _degree(e, lengths) for e in row] for row in entries]
    return None if any(None in row for row in found) else as_outer_sum(np.array(found, float))


def _degree(node: sp.Basic, lengths: set[sp.Symbol]) -> sp.Expr | None:
    if node.is_Atom:
        return sp.Integer(node in lengths)
    inner = [_degree(each, lengths) for each in node.args]
    if None in inner:
        return None
    if node.is_Mul:
        return sp.Add(*inner)
    if node.is_Pow and node.exp.is_Number:
        return inner[0] * node.exp
    if node.is_Add or isinstance(node, sp.Abs):
        return inner[0] if len(set(inner)) == 1 else None
    return None if any(inner) else sp.S.Zero
