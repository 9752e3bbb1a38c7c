"""Let one load serve several rows of a table, such as a matrix of distances."""

import loopy as lp
import pymbolic.primitives as p

from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.analysis.uniformity import varying_temporaries


def row_invariants(kernel: lp.LoopKernel) -> list[lp.InstructionBase]:
    """What a kernel of just two parallel loops does alike in every row, if that includes a load."""
    parallel = nest.loops_with(kernel, roles.Parallel)
    if len(parallel) != 2 or kernel.all_inames() != {*parallel}:
        return []
    row, column = parallel
    before, body, after = nest.around(kernel, column)
    before = [insn for insn in before if row in insn.within_inames]
    assigned = [name for insn in kernel.instructions for name in insn.assignee_var_names()]
    by_row = {row, *varying_temporaries(kernel, row), *kernel.arg_dict.keys() & assigned}
    by_row |= {*nest.written(before), *(name for name in assigned if assigned.count(name) > 1)}
    shared = []
    for insn in body:
        if by_row.isdisjoint(insn.dependency_names()) and not insn.predicates:
            shared.append(insn)
        else:
            by_row.update(insn.assignee_var_names())
    # A row's own start is done again for each column, so it must be cheap and change no argument.
    is_simple = not any(isinstance(insn, lp.CallInstruction) for insn in before) and not (
        after or kernel.arg_dict.keys() & {*nest.written(before)}
    )
    limits = nest.get_dependencies(nest.bounds(kernel, column))
    by_column = {column, *varying_temporaries(kernel, column)}
    loads = any(
        isinstance(getattr(insn, "expression", 0), p.Subscript)
        and by_column & insn.read_dependency_names()
        for insn in shared
    )
    return shared if loads and is_simple and limits <= kernel.arg_dict.keys() else []


@steps.step("Let several rows share their loads.")
def unroll_and_jam(kernel: lp.LoopKernel, rows: int) -> tuple[lp.LoopKernel, list[str]]:
    """Split the rows, and move the inner part inside the columns. Also returns the parallel loops.

    for i, j                        for i_outer, j
        b = y[j]              ->        b = y[j]
        out[i, j] = f(x[i], b)          for i_row:  out[i, j] = f(x[i], b)

    `prioritize_loops` alone would leave the shared loads inside `i_row`.
    """
    row, column = nest.loops_with(kernel, roles.Parallel)
    shared, fresh = {insn.id for insn in row_invariants(kernel)}, kernel.get_var_name_generator()
    outer, within = fresh(f"{row}_outer"), fresh(f"{row}_row")
    kernel = steps.split_iname(kernel, row, rows, outer_iname=outer, inner_iname=within)
    once, each, others = [], [], []
    for insn in kernel.instructions:
        if outer not in insn.within_inames:
            others.append(insn)
        elif insn.id in shared:
            once.append(insn.copy(within_inames=frozenset({outer, column})))
        else:
            each.append(insn.copy(within_inames=frozenset({outer, column, within})))
    kernel = nest.in_order(
        kernel, [*others, *once, *each], loop_priority=frozenset({(outer, column, within)})
    )
    return lp.tag_inames(kernel, {within: roles.Jammed()}), [outer, column]
