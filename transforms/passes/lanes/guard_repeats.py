"""Let each of a thread's repeats decide for itself whether a term enters its list."""

import loopy as lp
import pymbolic.primitives as p

from kernelgen.transforms import nest, roles, steps


@steps.step("Let each repeat decide whether a term enters its list.")
def guard_repeats(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """For a schedule with no lanes, which can branch on a flag that differs among its repeats.

    if any flag                                if any flag
        for slot, repeat:  insert      ->          for repeat
                                                       if flag:  for slot:  insert

    `vectorize` then keeps what has one guard in one loop over the repeats.
    """
    guards = {
        p.Comparison(insn.assignee, "!=", 0): p.Comparison(insn.expression, "!=", 0)
        for insn in kernel.instructions
        if nest.has_role(insn, roles.Vote)
    }
    lists = {n for n in nest.fold_terms(kernel.instructions) if kernel.temporary_variables[n].shape}
    inserting = (i for i in kernel.instructions if not lists.isdisjoint(i.assignee_var_names()))
    votes = {vote for insn in inserting for vote in insn.predicates & guards.keys()}
    return kernel.copy(
        instructions=[
            insn.copy(predicates=insn.predicates | {guards[v] for v in insn.predicates & votes})
            for insn in kernel.instructions
        ]
    )
