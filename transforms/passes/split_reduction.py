"""Share one long reduction among several groups, and merge their results in a second stage."""

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pytools.tag import Tag

from kernelgen.transforms import nest, roles


def may_split(kernel: lp.LoopKernel) -> bool:
    """Whether one reduction sits right in the parallel loops, with bounds that are arguments."""
    parallel, reductions = (nest.loops_with(kernel, r) for r in (roles.Parallel, roles.Reduction))
    if len(parallel) != 1 or len(reductions) != 1:
        return False
    loops = {*parallel, *reductions}
    limits = [nest.bounds(kernel, loop) for loop in loops]
    body = nest.around(kernel, reductions[0])[1]
    return (
        frozenset.intersection(*(insn.within_inames for insn in body)) == loops
        and all(lower == 0 for lower, _ in limits)
        and nest.get_dependencies(tuple(limits)) <= kernel.arg_dict.keys()
    )


def split_reduction(
    kernel: lp.LoopKernel,
    parts: int,
    block: int,
) -> tuple[lp.LoopKernel, lp.LoopKernel, str, list[str]]:
    """Return both stages, the name of the part, and the scratch arrays between the stages.

    for i                         for part, i
        for j:  total += f            for j:  total += f
        out[i] = total     ->         total_parts[part, i] = total
                                  for i
                                      for part:  total += total_parts[part, i]
                                      out[i] = total

    The loop over parts comes later, from a split of the blocks. A part with no block does not run.
    loopy's `split_reduction_outward` takes only a `Reduction` expression, and so no `Fold`.
    """
    (row,), (loop,) = (nest.loops_with(kernel, r) for r in (roles.Parallel, roles.Reduction))
    before, body, after = nest.around(kernel, loop)
    fresh = kernel.get_var_name_generator()
    part = fresh("part")

    sums = nest.written(insn for insn in body if nest.has_role(insn, roles.Sum))
    terms = {name: fresh(f"{name}_term") for name in sums}
    kernel = nest.with_temporaries_like(kernel, {term: name for name, term in terms.items()})
    terms |= nest.fold_terms(body)
    scratch = {name: fresh(f"{name}_parts") for name in terms}
    kernel = kernel.copy(
        args=[
            *kernel.args,
            *(
                lp.GlobalArg(
                    array,
                    kernel.temporary_variables[name].dtype,
                    shape=(parts, nest.bounds(kernel, row)[1]),
                    order="C",
                )
                for name, array in scratch.items()
            ),
        ]
    )

    def saved(name: str, index: str) -> p.Subscript:
        return p.Variable(scratch[name])[p.Variable(index), p.Variable(row)]

    stores = [nest.assignment(saved(name, part), p.Variable(name), {row}) for name in scratch]
    first = nest.pruned(
        nest.in_order(kernel, nest.without_unused([*before, *body, *stores], scratch.values()))
    )

    inside = {row, loop}
    totals = [(p.Variable(name), p.Variable(terms[name])) for name in sums]
    merge = [
        *(nest.assignment(p.Variable(t), saved(name, loop), inside) for name, t in terms.items()),
        *nest.fold_steps(body),
        *(nest.assignment(total, total + term, inside, roles.Sum()) for total, term in totals),
    ]
    filled = isl.align_two(
        nest.interval(loop, 0, parts), nest.interval(loop, *nest.bounds(kernel, loop), block)
    )
    second = nest.in_order(
        kernel,
        nest.without_unused(
            [*before, *merge, *after], set(nest.written(after)) & {*kernel.arg_dict}
        ),
        domains=nest.with_domains(kernel, loop, [filled[0] & filled[1]]),
    )
    return first, _renamed(nest.pruned(second), "merge_"), part, list(scratch.values())


def _renamed(kernel: lp.LoopKernel, prefix: str) -> lp.LoopKernel:
    """Put a prefix before every loop and temporary, so that the stages share no name."""
    priorities = frozenset(tuple(prefix + n for n in order) for order in kernel.loop_priority)
    for iname in sorted(kernel.inames):
        kernel = lp.rename_iname(kernel, iname, prefix + iname)

    # loopy has no transform that renames a temporary.
    new = {name: prefix + name for name in kernel.temporary_variables}
    substitute = nest.substitution({old: p.Variable(name) for old, name in new.items()})

    def renamed(tag: Tag) -> Tag:
        if isinstance(tag, roles.Fold):
            return roles.Fold(tuple((new[state], new[term]) for state, term in tag.terms))
        return tag

    return kernel.copy(
        instructions=[
            substitute(insn).copy(tags=frozenset(map(renamed, insn.tags)))
            for insn in kernel.instructions
        ],
        temporary_variables={
            new[name]: temporary.copy(name=new[name])
            for name, temporary in kernel.temporary_variables.items()
        },
        loop_priority=priorities,
    )


def concatenate(first: lp.LoopKernel, second: lp.LoopKernel, scratch: list[str]) -> lp.LoopKernel:
    """One kernel that runs both across a global barrier, with the scratch arrays as temporaries."""
    barrier = lp.BarrierInstruction("new", synchronization_kind="global", mem_kind="global")
    between = {
        name: lp.TemporaryVariable(
            name, arg.dtype, shape=arg.shape, address_space=lp.AddressSpace.GLOBAL, order="C"
        )
        for name, arg in first.arg_dict.items()
        if name in scratch
    }
    return nest.in_order(
        first,
        [*first.instructions, barrier, *second.instructions],
        args=[arg for arg in first.args if arg.name not in scratch],
        domains=[*first.domains, *second.domains],
        inames={**first.inames, **second.inames},
        temporary_variables={**first.temporary_variables, **second.temporary_variables, **between},
        loop_priority=first.loop_priority | second.loop_priority,
    )
