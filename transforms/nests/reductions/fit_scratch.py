"""Fit the parts' results of a split reduction to sizes that were not known when it was split."""

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic import parse
from pymbolic.typing import Expression

from kernelgen.transforms import nest, steps
from kernelgen.transforms.passes.grid import without_global_sync


@steps.step("Keep room for no more parts than there are blocks, and index it with 64 bits.")
def fit_scratch(program: lp.TranslationUnit, blocks: str) -> lp.TranslationUnit:
    """`blocks` is a formula for their number. The parts' results outnumber the kernel's own."""
    kernel, count, instructions = program.default_entrypoint, parse(blocks), []
    scratch = {}
    for name, array in kernel.temporary_variables.items():
        if array.address_space is lp.AddressSpace.GLOBAL:
            parts, *others = array.shape
            used = nest.least(count, parts)
            scratch[name] = array.copy(shape=tuple(map(_at_least_one, (used, *others))))
    part = p.Variable(kernel.get_var_name_generator()("wide_part"))
    for insn in kernel.instructions:
        for side in ("assignee", "expression"):
            place = getattr(insn, side, None)
            if isinstance(place, p.Subscript) and place.aggregate.name in scratch:
                first, *rest = place.index_tuple
                instructions.append(nest.assignment(part, first, insn.within_inames))
                insn = insn.copy(**{side: place.aggregate[(part, *rest)]})
        instructions.append(insn)
    kernel = nest.in_order(
        kernel, instructions, temporary_variables={**kernel.temporary_variables, **scratch}
    )
    return program.with_kernel(without_global_sync(nest.declared(kernel, part.name, np.int64)))


def _at_least_one(length: Expression) -> Expression:
    """The length of an empty loop may be negative."""
    return p.If(p.Comparison(length, "<", 1), 1, length)
