"""Find the roots and reciprocals whose last bit nothing can tell."""

from collections.abc import Collection, Iterator, Sequence

import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest, roles

#: Functions with no jump, no pole and no end to their domain, and with no zero but at zero.
_SMOOTH = ("abs", "min", "max", "exp", "exp2", "expm1", "tanh", "erf", "erfc", "atan")
#: These can tell the root of a perfect square, which NVIDIA's own estimate of a root has exactly.
_PERIODIC = ("sin", "cos", "sincos", "cis")


def approximated(body: Sequence[lp.InstructionBase], divider: bool) -> list[lp.InstructionBase]:
    """Give the role `Approximate` to the instructions that may use the hardware's estimates.

    r = sqrt(r2);  term = exp(-r)        ->   r = approximate_sqrt(r2)
    r = sqrt(r2);  term = r <= 5 ? 1 : 0      stays, since the root of 25 must be 5
    """

    def feeding(harmless: Collection[str]) -> set[str]:
        parts = tuple(part for insn in body for part in _exact_parts(insn, harmless))
        return {insn.id for insn in nest.without_unused(body, nest.get_dependencies(parts))}

    exact, exact_roots = feeding(_SMOOTH), feeding(_SMOOTH + _PERIODIC)

    def may_be_approximate(insn: lp.InstructionBase) -> bool:
        # The role holds for all of an instruction.
        if _has_reciprocal(*_exact_parts(insn, _SMOOTH)):
            return False
        name = insn.expression.function.name if isinstance(insn, lp.CallInstruction) else None
        if name in ("sqrt", "sqrt_rsqrt"):
            return not divider and insn.id not in (exact_roots if name == "sqrt" else exact)
        return insn.id not in exact and _has_reciprocal(insn.expression)

    return [insn.tagged(roles.Approximate()) if may_be_approximate(insn) else insn for insn in body]


def _has_reciprocal(*parts: Expression) -> bool:
    return any(isinstance(n, p.Quotient) and n.numerator == 1 for n in nest.nodes_of(*parts))


def _exact_parts(insn: lp.InstructionBase, harmless: Collection[str]) -> Iterator[Expression]:
    """The subexpressions in which one unit in the last place can change the result outright."""
    for node in nest.nodes_of(insn.expression):
        if isinstance(node, p.Comparison):
            yield node
        elif isinstance(node, p.Quotient):
            yield node.denominator
        elif isinstance(node, p.Call) and node.function.name not in harmless:
            yield from node.parameters
