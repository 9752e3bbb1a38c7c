"""Run a block without its handling of rare cases, and again with it if that went wrong."""

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.loopy_compat import with_ids
from kernelgen.transforms.passes.sums.approximate import approximated

_CHECK = roles.Comment("The quick pass above leaves a NaN or an infinity where it met a rare case.")
_AGAIN = roles.Comment(
    "Rare: redo the block with care for coincident points and extreme arguments."
)


#: Functions whose usual form has no rare case to leave out.
_NEVER_QUICK = ("abs", "min", "max", "floor", "exp2")


def _may_be_quick(insn: lp.InstructionBase, divider: bool) -> bool:
    return (
        isinstance(insn, lp.CallInstruction)
        and insn.expression.function.name not in (*_NEVER_QUICK, *["rsqrt"] * divider)
        and not nest.has_role(insn, roles.Careful)
    )


@steps.step("Run a block with quick functions, and again with care if its sum is not finite.")
def speculate(
    kernel: lp.LoopKernel, terms: str, partials: list[str], divider: bool
) -> lp.LoopKernel:
    """loopy has no transform that versions a loop on a condition that is known only as it runs.

    for j_term                    for j_term
        term = f(...)                 partial += quick_f(...)
        repair term       ->      if partial is not finite
        partial += term               partial = 0
                                      for j_again:  the loop as it was

    A NaN stays in a sum, so one test covers the whole block.
    """
    before, careful, after = nest.around(kernel, terms)
    is_flat = len({insn.within_inames for insn in careful}) == 1
    if not partials or not is_flat:
        return kernel
    limits = {
        insn.assignee: limit.highest for insn in careful for limit in insn.tags_of_type(roles.Limit)
    }
    quick = [
        insn.tagged(roles.Quick())
        if _may_be_quick(insn, divider)
        else insn.without_tags(insn.tags_of_type(roles.Shortcut))
        for insn in nest.without_unused(
            [insn for insn in careful if not nest.has_role(insn, roles.Repair)],
            [*partials, *map(str, limits)],
        )
    ]
    has_rare_cases = quick != careful
    quick = approximated(quick, divider)
    if not has_rare_cases:
        return nest.in_order(kernel, [*before, *quick, *after])
    # A limit on a parameter needs one look for the whole block.
    fixed = [
        insn.copy(within_inames=insn.within_inames - {terms})
        for insn in quick
        if insn.assignees[0] in limits
        and insn.read_dependency_names().isdisjoint([terms, *nest.written(quick)])
    ]
    quick = [insn for insn in quick if insn.id not in {each.id for each in fixed}]
    before += fixed
    careful = nest.without_role(careful, roles.Shortcut)

    fresh = kernel.get_var_name_generator()
    suspect, redo = p.Variable(fresh("suspect")), p.Variable(fresh("redo"))
    real_dtype = np.dtype(f"f{nest.real_bytes(kernel)}")
    kernel = nest.declared(nest.declared(kernel, suspect.name, real_dtype), redo.name, np.int32)
    zero, one, largest = real_dtype.type(0), real_dtype.type(1), np.finfo(real_dtype).max
    inside = careful[0].within_inames
    per_block = inside - {terms}
    resets = [insn for insn in before if not {*partials}.isdisjoint(insn.assignee_var_names())]

    # A fold can lose a NaN, so its terms are summed too.
    watched = nest.written(insn for insn in careful if nest.has_role(insn, roles.Sum))
    folded = {tag.terms[0][1] for i in careful for tag in i.tags if isinstance(tag, roles.Fold)}
    if folded:
        watched.append(suspect.name)
        before.append(nest.assignment(suspect, zero, per_block))
        total = p.flattened_sum(map(p.Variable, [suspect.name, *sorted(folded)]))
        quick.append(nest.assignment(suspect, total, inside))
    is_finite = p.If(p.Comparison(suspect, ">=", -largest), zero, one)
    check = [
        nest.assignment(suspect, p.flattened_sum(map(p.Variable, watched)), per_block),
        nest.assignment(
            suspect, p.If(p.Comparison(suspect, "<=", largest), is_finite, one), per_block
        ),
    ]
    for variable, highest in limits.items():
        reach = variable
        if variable.name not in nest.written(fixed):
            # One addition for each term is the cheapest bound on their largest.
            reach = p.Variable(fresh("reach"))
            kernel = nest.declared(kernel, reach.name, real_dtype)
            before.append(nest.assignment(reach, zero, per_block))
            quick.append(nest.assignment(reach, reach + variable, inside))
        is_within = p.Comparison(reach, "<=", real_dtype.type(highest))
        check.append(nest.assignment(suspect, p.If(is_within, suspect, one), per_block))
    check.append(nest.assignment(redo, suspect, per_block, roles.Vote()))
    check[0] = check[0].tagged(_CHECK)
    again = [
        insn.copy(predicates=insn.predicates | {p.Comparison(redo, "!=", 0)})
        for insn in (*resets, *careful)
    ]

    again[0] = again[0].tagged(_AGAIN)

    kernel = nest.in_order(kernel, [*before, *quick, *check, *again, *after])
    copies = [insn.id for insn in kernel.instructions[-len(careful) - len(after) :][: len(careful)]]
    return steps.duplicate_inames(
        kernel,
        terms,
        within=with_ids(copies),
        new_inames=[fresh(f"{terms}_again")],
    )


def without_shortcuts(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Drop the shortcuts that no speculating block has taken.

    term = shortcut(...);  term = replacement(...)   ->   term = replacement(...)
    """
    if not any(nest.has_role(insn, roles.Shortcut) for insn in kernel.instructions):
        return kernel
    return nest.pruned(
        nest.in_order(kernel, nest.without_role(kernel.instructions, roles.Shortcut))
    )
