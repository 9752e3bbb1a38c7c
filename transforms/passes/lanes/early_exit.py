"""Leave a loop early. loopy has no `while`, so the exit is a C instruction."""

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.transforms import nest, roles, steps


@steps.step("Leave the loop once every lane is done.")
def exit_early(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """
    for step                  for step
        flag = ...     ->         flag = ...
        ...                       if flag is zero in every lane:  break
                                  ...
    """
    fresh = kernel.get_var_name_generator()
    instructions = []
    for insn in kernel.instructions:
        instructions.append(insn)
        if nest.has_role(insn, roles.Exit):
            going = fresh("going")
            kernel = nest.declared(kernel, going, np.int32)
            instructions += [
                nest.assignment(p.Variable(going), insn.assignee, insn.within_inames, roles.Vote()),
                lp.CInstruction(
                    (),
                    f"if (!{going}) break;",
                    read_variables=frozenset({going}),
                    id="new",
                    within_inames=insn.within_inames,
                ),
            ]
    is_changed = len(instructions) > len(kernel.instructions)
    return nest.in_order(kernel, instructions) if is_changed else kernel
