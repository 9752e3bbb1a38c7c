"""Share a reduction that is a kernel's only long loop among parts, which run in parallel."""

from functools import partial

import islpy as isl
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.analysis.accesses import Statement
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.loopy_compat import pw_aff_to_expr
from kernelgen.transforms.nests.draft import Draft, assign, entry, in_loops, only_if
from kernelgen.transforms.nests.reductions.totals import Total, diverted, totals_of

#: A copy of an array pays if it gets this many terms for each of its entries.
_TERMS_EACH = 8


def nest_and_totals(
    analysis: LoopAnalysis, loop: str
) -> tuple[list[Statement], list[Total] | None]:
    body = analysis.inside(loop)
    return body, totals_of(analysis, body, (), analysis.reductions(loop))


@steps.step("Let each part reduce its own blocks of the loop, and merge the parts afterwards.")
def reduce_in_parts(
    program: lp.TranslationUnit, loop: str, parts: int, block: int
) -> lp.TranslationUnit:
    """For a loop that holds all of its nest, and adds to few values.

    total = 0                     for part
    for i                   ->        partial = 0
        total += a[i]                 for i_round, i_term:  partial += a[...]
                                      total_parts[part] = partial
                                  total = 0
                                  for part:  total += total_parts[part]

    loopy's `split_reduction_outward` and `precompute` do this for a `Reduction` expression alone.
    """
    analysis, fresh = LoopAnalysis(program), Draft(program).fresh
    totals, (lower, length) = nest_and_totals(analysis, loop)[1] or [], _extent(analysis, loop)
    blocks, term, turn, part = (fresh(f"{loop}_{n}") for n in ("block", "term", "round", "part"))
    program = steps.split_iname(program, loop, block, outer_iname=blocks, inner_iname=term)
    program = steps.split_iname(program, blocks, parts, outer_iname=turn, inner_iname=part)
    analysis, draft = LoopAnalysis(program), Draft(program)
    body = analysis.inside(part)
    # A part with no block must still leave its result, so its loop gets a domain of its own. The
    # rounds get bounds of ours, since isl's would overflow.
    draft.set_apart({name for _, loops in body for name in loops})
    home, span = draft.home_of(part), parts * block
    ends = [draft.array(f"{turn}_{stem}", analysis.kernel.index_dtype) for stem in ("first", "end")]
    rounds = nest.interval(turn, *ends)
    if isinstance(lower, int):
        rounds = rounds.lower_bound_val(isl.dim_type.set, 0, lower // span)
    within = _nested_in(_nested_in(draft.domains[home], part), turn)
    draft.domains[home : home + 1] = [nest.interval(part, 0, parts), rounds, within]

    values = lower // span, (lower + (length - 1)) // span + 1
    starts = [assign(end, value, [part]) for end, value in zip(ends, values, strict=True)]
    saves, merges, partials = [], [], {}
    for total in totals:
        dtype, shape = total.operation.dtype, total.shape
        own = partials[total] = partial(entry, draft.array(f"{total.name}_partial", dtype, shape))
        saved = draft.array(f"{total.name}_parts", dtype, (*shape, parts), lp.AddressSpace.GLOBAL)
        starts.append(total.cleared(draft, own, [part]))
        loops, index = total.entries(draft)
        saves.append(assign(saved[(*index, p.Variable(part))], own(*index), [part, *loops]))
        (loops, index), other = total.entries(draft), draft.loop(part, parts)
        merges.append(total.plus(saved[(*index, p.Variable(other))], [*loops, other], *index))
    shares = [
        Statement(insn, (part, turn, *(name for name in loops if name not in (part, turn))))
        for statement in body
        for insn, loops in diverted(analysis, draft, statement, partials)
    ]

    # What starts the totals can wait for the merge, which spares a launch.
    first = end = analysis.ordered.index(body[0])
    names, written = {total.name for total in totals}, {*nest.written(i for i, _ in body)}
    while first and _only_starts(analysis, first - 1, names, written):
        first -= 1
    before, waiting = analysis.ordered[:first], analysis.ordered[first:end]
    after = analysis.ordered[end + len(body) :]
    return draft.result([*before, *starts, *shares, *saves, *waiting, *merges, *after])


def _nested_in(domain: isl.BasicSet, loop: str) -> isl.BasicSet:
    return domain.move_dims(isl.dim_type.param, 0, *domain.get_var_dict()[loop], 1)


def _only_starts(
    analysis: LoopAnalysis, position: int, totals: set[str], written: set[str]
) -> bool:
    """Whether all of this statement's nest sets totals, from nothing that the reduction changes."""
    statement = analysis.ordered[position]
    body = analysis.inside(statement.loops[0]) if statement.loops else [statement]
    return all(
        {*insn.assignee_var_names()} <= totals and written.isdisjoint(insn.read_dependency_names())
        for insn, _ in body
    )


def _extent(analysis: LoopAnalysis, loop: str) -> tuple[Expression, Expression]:
    """The first index and the length. Where the loop is empty, they may be anything."""
    bounds = analysis.kernel.get_iname_bounds(loop)
    return pw_aff_to_expr(bounds.lower_bound_pw_aff), pw_aff_to_expr(bounds.size)


def _parts_that_pay(terms: list[Expression], entries: Expression, most: int) -> Expression:
    """For the device. The first of the lengths `terms` has 64 bits."""
    worth = p.Product(tuple(terms)) // (p.Product((np.int64(_TERMS_EACH), entries)) + 1)
    return p.If(p.Comparison(worth, "<", 2), 1, nest.least(worth, most))


def _has_terms_for(copies: int, terms: list[Expression], entries: Expression) -> Expression:
    """In floats, which the host's own integers might overflow."""
    return p.Comparison(
        p.Product((1.0, *terms)), ">", p.Product((1.0 * copies * _TERMS_EACH, entries))
    )


@steps.step(
    "Let each part add to its own copy of the array, in as many parts as the sizes pay for."
)
def reduce_in_copies(program: lp.TranslationUnit, loop: str, most: int) -> lp.TranslationUnit:
    """For an outermost loop that adds to any entries of an array, as a histogram does.

    for i                            for part
        counts[bin[i]] += 1    ->        copies[part, :] = 0
                                         for i in its share:  copies[part, bin[i]] += 1
                                     for b, part:  counts[b] += copies[part, b]

    Part 0 adds to the array itself. So where the array is large beside the loop, and there is only
    that part, nothing is copied.
    """
    analysis, draft = LoopAnalysis(program), Draft(program)
    body, totals = nest_and_totals(analysis, loop)
    assert totals
    lower, length = _extent(analysis, loop)
    deepest = max((loops for _, loops in body), key=len)
    terms = [_extent(analysis, name)[1] for name in deepest[:3] if not analysis.is_ragged(name)]
    entries = p.flattened_sum([p.flattened_product(total.shape) for total in totals])
    # The host makes room for up to four times the copies that the device will use.
    room: Expression = 1
    for some in (4**k for k in range(most.bit_length() // 2 + 1) if 4**k < most):
        room = p.If(_has_terms_for(some, terms, entries), min(4 * some, most), room)
    count = draft.array(f"{loop}_count", np.int64)
    parts = _parts_that_pay([count, *terms[1:]], entries, most)

    draft.set_apart({name for _, loops in body for name in loops})
    part, wide = draft.fresh(f"{loop}_part"), analysis.kernel.index_dtype
    used, copy, first, end = (
        draft.array(f"{loop}_{stem}", wide) for stem in ("parts", "copy", "first", "end")
    )
    home, own = draft.home_of(loop), draft.fresh(f"{loop}_share")
    for k, domain in enumerate(draft.domains):
        if place := domain.get_var_dict().get(loop):
            draft.domains[k] = domain.set_dim_name(*place, own)
    if analysis.is_box(loop):
        within = draft.domains[home]
        draft.domains[home] = within.drop_constraints_involving_dims(*within.get_var_dict()[own], 1)
    within, share = isl.align_two(draft.domains[home], nest.interval(own, first, end))
    draft.domains[home : home + 1] = [nest.interval(part, 0, most), within & share]

    def start_of(k: Expression) -> Expression:
        return lower + count * nest.least(k, used) // used

    has_copy = p.Comparison(p.Variable(part), ">", 0), p.Comparison(p.Variable(part), "<", used)
    starts = [
        assign(count, length, [part]),
        assign(used, parts, [part]),
        assign(copy, p.Variable(part) - 1, [part]),
        assign(first, start_of(p.Variable(part)), [part]),
        assign(end, start_of(p.Variable(part) + 1), [part]),
    ]
    merges, partials = [], {}
    for total in totals:
        shape, dtype = (room, *total.shape), total.operation.dtype
        copies = draft.array(f"{total.name}_copies", dtype, shape, lp.AddressSpace.GLOBAL)
        partials[total] = partial(entry, copies, copy)
        starts.append(only_if(total.cleared(draft, partials[total], [part]), *has_copy))
        (loops, index), filled = total.entries(draft), draft.array(f"{loop}_copies", wide)
        other = draft.loop(part, filled)
        merges += [assign(count, length, loops), assign(filled, parts - 1, loops)]
        merges.append(total.plus(copies[(p.Variable(other), *index)], [*loops, other], *index))
    shares = []
    for statement in body:
        (to_copy,) = diverted(analysis, draft, statement, partials)
        if to_copy is statement:
            shares.append(statement)
        else:
            shares += [only_if(statement, p.LogicalNot(has_copy[0])), only_if(to_copy, has_copy[0])]
    shares = [in_loops(Statement(insn, (part, *loops)), {loop: own}) for insn, loops in shares]
    merges = [only_if(statement, _has_terms_for(1, terms, entries)) for statement in merges]
    at = analysis.ordered.index(body[0])
    before, after = analysis.ordered[:at], analysis.ordered[at + len(body) :]
    program = draft.result([*before, *starts, *shares, *merges, *after])
    return lp.tag_inames(program, {part: roles.Parallel()})
