"""Refuse by its shape a short formula on which sympy would spend hours.

Whenever an expression becomes part of a larger one, sympy asks whether it is real, finite or zero.
For three shapes, the time to answer grows exponentially. So each part of a formula is checked
before anything is built on it.
"""

import math
from functools import lru_cache

import sympy as sp

from kernelgen.errors import FormulaError
from kernelgen.symbolic import vocabulary

#: Each is set so that sympy needs seconds at most.
_LARGEST_EXPANSION = 30_000
_DEEPEST_CONSTANT = 10
_LARGEST_CASES = 1000

#: To tell whether one is real, sympy expands the real and imaginary part of its argument.
_HYPERBOLIC = (sp.sinh, sp.cosh, sp.tanh, sp.sech, sp.csch)
_SLOW_TO_EVALUATE = (*vocabulary.BESSEL, *vocabulary.SPHERICAL_BESSEL, *vocabulary.DERIVED)
#: The factor by which a function enlarges that expansion, where it is not 4.
_GROWTH = {
    sp.Pow: 6,
    **dict.fromkeys((sp.erf, sp.erfc, sp.tanh, sp.coth), 5),
    **dict.fromkeys((sp.sec, sp.csc, sp.sech, sp.csch), 20),
}


def too_intricate(cause: str) -> FormulaError:
    return FormulaError(f"the formula is too intricate for sympy: {cause}")


def check_effort(node: sp.Basic, is_inspected: bool = True) -> None:
    """Raise FormulaError if sympy could run away on an expression that has `node` as a part.

    sympy inspects the arguments of functions, and the sums in powers, but not terms and factors.
    """
    if node.is_number and _function_depth(node) > _DEEPEST_CONSTANT:
        raise too_intricate("a constant's functions are nested too deeply; write it as a number")
    for function in node.atoms(*_HYPERBOLIC) if is_inspected else ():
        if not function.is_number and _expansion(function.args[0])[1] > _LARGEST_EXPANSION:
            raise too_intricate(
                f"the argument of {function.func} is too deeply nested, or of too high a degree; "
                "write the function with exp"
            )
    # sympy writes such a condition out for each combination of cases.
    if not isinstance(node, sp.Expr) and (inner := node.atoms(sp.Piecewise)):
        size = sum(1 for _ in sp.preorder_traversal(node))
        if size * math.prod(len(each.args) for each in inner) > _LARGEST_CASES:
            raise too_intricate("a condition has too many cases of Piecewise; use & and | instead")


@lru_cache(maxsize=4096)
def _function_depth(node: sp.Basic) -> int:
    """sympy evaluates a function's argument several times, in rising precision."""
    own = 2 if isinstance(node, _SLOW_TO_EVALUATE) else int(node.is_Function)
    return own + max(map(_function_depth, node.args), default=0)


@lru_cache(maxsize=4096)
def _expansion(node: sp.Basic) -> tuple[int, int]:
    """Roughly the terms and the leaves of the real and imaginary part, once multiplied out."""
    if node.is_number or not node.args:
        return (2, 2) if node.is_Symbol else (1, 1)
    terms, leaves = zip(*map(_expansion, node.args), strict=True)
    if max(leaves) > _LARGEST_EXPANSION:
        return 1, max(leaves)
    if node.is_Add:
        return sum(terms), sum(leaves)
    if node.is_Mul:
        count = math.prod(terms)
        return count, sum(size * count // own for own, size in zip(terms, leaves, strict=True))
    if node.is_Pow and node.exp.is_Integer:
        degree = min(abs(int(node.exp)), _LARGEST_EXPANSION)
        count = math.comb(terms[0] + degree - 1, degree)
        # A reciprocal's two parts are divided by the squared modulus, and not multiplied out.
        if node.exp < 0:
            return 2, 3 * count * degree * leaves[0] // terms[0]
        return count, count * degree * leaves[0] // terms[0]
    return 2, _GROWTH.get(type(node), 4) * sum(leaves)
