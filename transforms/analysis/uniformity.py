"""Tell the values that differ between a loop's iterations from those that do not."""

import loopy as lp

from kernelgen.transforms import nest, roles


def varying_temporaries(kernel: lp.LoopKernel, loop: str) -> set[str]:
    """The private variables whose value depends on a loop's index."""
    varying, before = {loop}, 0
    while len(varying) != before:
        before = len(varying)
        for insn in kernel.instructions:
            if not (nest.has_role(insn, roles.Vote) or varying.isdisjoint(insn.dependency_names())):
                varying |= kernel.temporary_variables.keys() & insn.assignee_var_names()
    return varying - {loop}
