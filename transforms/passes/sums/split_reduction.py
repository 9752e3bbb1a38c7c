"""Share one long reduction among several groups, and merge their results in a second stage."""

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression
from pytools.tag import Tag

from kernelgen.transforms import nest, roles, steps


def may_split(kernel: lp.LoopKernel) -> bool:
    """Whether one reduction sits right in the parallel loops, with bounds that are arguments."""
    parallel, reductions = (nest.loops_with(kernel, r) for r in (roles.Parallel, roles.Reduction))
    if not 1 <= len(parallel) <= 2 or len(reductions) != 1:
        return False
    loops = {*parallel, *reductions}
    limits = [nest.bounds(kernel, loop) for loop in loops]
    body = nest.around(kernel, reductions[0])[1]
    return (
        frozenset.intersection(*(insn.within_inames for insn in body)) == loops
        and all(lower == 0 for lower, _ in limits)
        and nest.get_dependencies(tuple(limits)) <= kernel.arg_dict.keys()
    )


@steps.step("Share the reduction among groups, and merge their results in a second stage.")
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
    rows, (loop,) = (nest.loops_with(kernel, r) for r in (roles.Parallel, roles.Reduction))
    before, body, after = nest.around(kernel, loop)
    fresh = kernel.get_var_name_generator()
    part = fresh("part")

    sums = nest.written(insn for insn in body if nest.has_role(insn, roles.Sum))
    terms = {name: fresh(f"{name}_term") for name in sums}
    kernel = nest.with_temporaries_like(kernel, {term: name for name, term in terms.items()})
    terms |= nest.fold_terms(body)
    scratch = {name: fresh(f"{name}_parts") for name in terms}
    lengths = tuple(nest.bounds(kernel, row)[1] for row in rows)
    # A state of arrays is saved entry by entry, and each of those is a term.
    (shape,) = {kernel.temporary_variables[name].shape for name in terms}
    saving, merging = ([fresh(stem)] * len(shape) for stem in ("saved_entry", "entry"))
    kernel = kernel.copy(
        args=[
            *kernel.args,
            *(
                lp.GlobalArg(
                    array,
                    kernel.temporary_variables[name].dtype,
                    shape=(parts, *shape, *lengths),
                    order="C",
                )
                for name, array in scratch.items()
            ),
        ],
        domains=[*kernel.domains, *(nest.interval(name, 0, *shape) for name in saving + merging)],
    )

    def saved(name: str, *indices: str) -> p.Subscript:
        return p.Variable(scratch[name])[tuple(map(p.Variable, (*indices, *rows)))]

    def state(name: str) -> Expression:
        return p.Variable(name)[tuple(map(p.Variable, saving))] if saving else p.Variable(name)

    stores = [nest.assignment(saved(n, part, *saving), state(n), {*rows, *saving}) for n in scratch]
    first = nest.pruned(
        nest.in_order(kernel, nest.without_unused([*before, *body, *stores], scratch.values()))
    )

    inside = {*rows, loop, *merging}
    totals = [(p.Variable(name), p.Variable(terms[name])) for name in sums]
    merge = [
        *(
            nest.assignment(p.Variable(t), saved(n, loop, *merging), inside)
            for n, t in terms.items()
        ),
        *(insn.copy(within_inames=insn.within_inames | inside) for insn in nest.fold_steps(body)),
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
        preambles=tuple(dict.fromkeys([*first.preambles, *second.preambles])),
    )
