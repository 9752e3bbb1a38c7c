"""Change which of a kernel's loops lies inside which."""

from itertools import combinations, groupby

import loopy as lp
import pymbolic.primitives as p

from kernelgen.transforms import steps
from kernelgen.transforms.analysis.accesses import Statement
from kernelgen.transforms.analysis.liveness import is_set_before_use
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.nests.draft import Draft, Extended, in_loops
from kernelgen.transforms.nests.grids import nested_as


def _runs(analysis: LoopAnalysis, loop: str) -> list[list[Statement]]:
    return [list(run) for _, run in groupby(analysis.inside(loop), lambda s: s.loops)]


def kept_across_runs(analysis: LoopAnalysis, loop: str) -> list[str]:
    """The private temporaries that need an entry for each iteration once the loop is innermost."""

    def stays_in_its_runs(name: str) -> bool:
        uses = [use for use in analysis.accesses if use.name == name]
        return all(
            is_set_before_use(
                analysis.regions, [u for u in uses if u.statement in run], run[0].loops
            )
            for run in _runs(analysis, loop)
        )

    return [name for name in analysis.private(loop) if not stays_in_its_runs(name)]


def may_sink(analysis: LoopAnalysis, loop: str) -> bool:
    inner = analysis.with_inner_loops(loop)
    return not (
        analysis.dependences(loop)
        or analysis.bounds_others(loop)
        or any(map(analysis.is_ragged, inner))
    )


@steps.step("Move the loop inside all others, with an entry of each temporary for each iteration.")
def sink_loop(program: lp.TranslationUnit, loop: str) -> lp.TranslationUnit:
    """For a loop of fixed length, or one that keeps no temporary, whose iterations are independent.

    for i                                for i_0:  total[i] = 0
        total = 0                  ->    for j, i:  total[i] += a[j, i]
        for j:  total += a[j, i]         for i_1:  out[i] = total[i]
        out[i] = total

    That is loopy's `privatize_temporaries_with_inames`, then `duplicate_inames` for each run of
    instructions, and `prioritize_loops`. The first cannot take a temporary that has other uses.
    """
    analysis, draft = LoopAnalysis(program), Draft(program)
    runs, arrays = _runs(analysis, loop), {}
    for name in kept_across_runs(analysis, loop):
        old = analysis.kernel.temporary_variables[name]
        arrays[name] = draft.array(f"{name}_each", old.dtype, (*old.shape, analysis.length(loop)))
    least = analysis.regions.iterations((loop,)).dim_min_val(0)
    index = p.Variable(loop) - int(least.to_python()) if arrays and least != 0 else p.Variable(loop)
    principal, sunk = max(runs, key=analysis.work), []
    for run in runs:
        new = {} if run is principal else draft.copies_of([loop])
        for insn, loops in map(Extended(arrays, index).of, run):
            sunk.append(in_loops(Statement(insn, (*(n for n in loops if n != loop), loop)), new))
    first = analysis.ordered.index(runs[0][0])
    return draft.result([*analysis.ordered[:first], *sunk, *analysis.ordered[first + len(sunk) :]])


def along_rows(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """Sort loops that hold only each other by their strides, if they do no more than reduce.

    for j, i:  total += a[i, j]   ->   for i, j:  total += a[i, j]
    """
    analysis = LoopAnalysis(program)

    def chain_of(loop: str) -> object:
        is_free = not (analysis.bounds_others(loop) or analysis.is_ragged(loop))
        is_free = is_free and analysis.reductions(loop) is not None
        return [insn.id for insn, _ in analysis.inside(loop)] if is_free else loop

    def strides(loop: str) -> tuple[float, float]:
        inside = (access for access in analysis.accesses if loop in access.loops)
        misses = analysis.misses(loop, analysis.inside(loop))
        return misses, sum(analysis.stride(access, loop) for access in inside)

    def in_order(chain: list[str]) -> list[str]:
        reduces = any(map(analysis.dependences, chain))
        return sorted(chain, key=strides, reverse=True) if reduces else chain

    nests = [
        tuple(loop for _, chain in groupby(loops, chain_of) for loop in in_order([*chain]))
        for _, loops in analysis.ordered
    ]
    is_changed = nests != [loops for _, loops in analysis.ordered]
    return nested_as(program, nests) if is_changed else program


def fuse_reductions(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """Let reductions over one range share their loop, if they read the same array.

    for i:  least = min(least, a[i])    ->    for i:  least = min(least, a[i])
    for j:  most = max(most, a[j])                    most = max(most, a[i])
    """
    analysis = LoopAnalysis(program)
    kernel, iterations = analysis.kernel, analysis.regions.iterations
    lone = [
        loop
        for loop in analysis.loops
        if all(loops == (loop,) for _, loops in analysis.inside(loop))
        and not analysis.is_ragged(loop)
        and analysis.reductions(loop)
    ]
    for pair in combinations(lone, 2):
        bodies = [[insn for insn, _ in analysis.inside(loop)] for loop in pair]
        a, b = ({name for insn in body for name in insn.dependency_names()} for body in bodies)
        needed = {name for insn in bodies[1] for name in kernel.recursive_insn_dep_map()[insn.id]}
        if (
            iterations(pair[:1]) == iterations(pair[1:])
            and any(isinstance(kernel.arg_dict.get(name), lp.ArrayArg) for name in a & b)
            and kernel.get_written_variables().isdisjoint(a & b)
            and needed.isdisjoint(insn.id for insn in bodies[0])
            and not any(kernel.id_to_insn[name].within_inames - {pair[1]} for name in needed)
        ):
            return fuse_reductions(steps.rename_iname(program, *pair[::-1], existing_ok=True))
    return program
