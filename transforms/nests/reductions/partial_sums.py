"""Give an innermost reduction a partial result for each SIMD lane of a CPU."""

import math
from functools import partial

import islpy as isl
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import steps
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.loopy_compat import set_to_cond_expr
from kernelgen.transforms.nests.draft import Draft, assign, in_loops, only_if
from kernelgen.transforms.nests.reductions.totals import Total, diverted, totals_of

#: Four registers of AVX2, whose additions overlap.
_BYTES = 128
_LEAST_WORK = 2**14


def _totals(analysis: LoopAnalysis, loop: str) -> list[Total]:
    body, outside = analysis.inside(loop), analysis.around(loop)
    return totals_of(analysis, body, outside, analysis.reductions(loop)) or []


def lanes_for(analysis: LoopAnalysis, loop: str) -> int:
    """How many partial results pay for a loop, or 1. The compiler itself reorders integers."""
    inner = analysis.with_inner_loops(loop)
    kernel = analysis.kernel
    if (
        analysis.is_short(loop)
        or not analysis.may_split(loop)
        or analysis.work(analysis.inside(loop), unknown=math.inf) < _LEAST_WORK
        or not all(map(analysis.is_short, inner - {loop}))
        or any(map(analysis.is_ragged, inner))
        or any(map(analysis.bounds_others, inner))
        or kernel.get_inames_domain(loop).dim(isl.dim_type.div)
    ):
        return 1
    totals = _totals(analysis, loop)
    if any(total.shape for total in totals) or all(t.operation.dtype.kind != "f" for t in totals):
        return 1
    lanes = _BYTES // max(total.operation.dtype.itemsize for total in totals)
    lanes = max(lanes >> (len(totals) - 1).bit_length() // 2 * 2, 4)
    while 4 * lanes > (analysis.length(loop) or 4 * lanes):
        lanes //= 2
    return lanes


@steps.step("Add each whole block's terms to partial results, which the compiler keeps in vectors.")
def add_in_lanes(program: lp.TranslationUnit, loop: str, lanes: int) -> lp.TranslationUnit:
    """
    for j                       for j_block
        total += a[j]     ->        if the block is whole:  for lane:  partial[lane] += a[...]
                                    else:  for j_rest:  total += a[...]
                                if a block was whole:  total += the sum of the partial results

    loopy's `split_reduction_outward` takes no total that is written by hand, and leaves the lanes
    a length that varies, with which they cannot stay in registers.
    """
    totals, fresh = _totals(LoopAnalysis(program), loop), Draft(program).fresh
    block, rest = fresh(f"{loop}_block"), fresh(f"{loop}_rest")
    program = steps.split_iname(program, loop, lanes, outer_iname=block, inner_iname=rest)
    analysis, draft = LoopAnalysis(program), Draft(program)
    body, outside = analysis.inside(block), analysis.around(block)
    is_whole = _is_whole(analysis, (*outside, block, rest), lanes)

    inner = {name for _, loops in body for name in loops[len(outside) + 2 :]}
    new = draft.copies_of(sorted(inner)) | {rest: draft.loop(f"{loop}_lane", lanes)}
    arrays = {t: draft.array(f"{t.name}_lanes", t.operation.dtype, (lanes,)) for t in totals}
    partials = {t: partial(array.__getitem__, p.Variable(rest)) for t, array in arrays.items()}
    was_whole = draft.array("was_whole", np.int32)
    starts = [assign(was_whole, 0, outside)]
    whole = [assign(was_whole, 1, (*outside, block))]
    for statement in body:
        whole += (in_loops(s, new) for s in diverted(analysis, draft, statement, partials, True))
    merges = []
    for total, array in arrays.items():
        lane = draft.loop(f"{loop}_lane", lanes)
        starts.append(assign(array[p.Variable(lane)], total.operation.neutral, (*outside, lane)))
        length = lanes
        while length > 4:
            length //= 2
            index = p.Variable(draft.loop(f"{loop}_half", length))
            pair = total.operation.of(array[index], array[index + length])
            merges.append(assign(array[index], pair, (*outside, index.name)))
        merges.append(total.plus(total.operation.of(*(array[k] for k in range(length))), outside))

    first = analysis.ordered.index(body[0])
    program = draft.result(
        [
            *analysis.ordered[:first],
            *starts,
            *(only_if(statement, *is_whole) for statement in whole),
            *(only_if(s, p.LogicalNot(p.LogicalAnd(is_whole))) for s in body if is_whole),
            *(only_if(statement, p.Comparison(was_whole, "!=", 0)) for statement in merges),
            *analysis.ordered[first + len(body) :],
        ]
    )
    # LLVM makes whole vectors of a rolled loop. Once unrolled, the lanes may end up in gathers.
    return steps.tag_inames(program, {new[rest]: "unr_hint.1"})


def _is_whole(analysis: LoopAnalysis, loops: tuple[str, ...], lanes: int) -> tuple[Expression, ...]:
    """The conditions under which the last of the loops has both its ends."""
    iterations, last = analysis.regions.iterations(loops), (isl.dim_type.set, len(loops) - 1)
    ends = [iterations.fix_val(*last, end).project_out(*last, 1) for end in (0, lanes - 1)]
    whole, blocks = ends[0] & ends[1], iterations.project_out(*last, 1)
    if whole.is_empty():
        return (p.Comparison(0, "!=", 0),)
    return () if blocks <= whole else (set_to_cond_expr(whole.gist(blocks).compute_divs()),)
