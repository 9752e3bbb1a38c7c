"""Lay any loop nest on a GPU, so that neighbouring threads touch neighbouring entries."""

import loopy as lp

from kernelgen.transforms import steps
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.nests.grids import AXES, has_vector_axis, nested_as, on_grid, split
from kernelgen.transforms.nests.reductions.cooperate import WARP, pieces_for, share_in_groups
from kernelgen.transforms.nests.transposes import may_tile, tile_transpose


def _grid(analysis: LoopAnalysis, loops: list[str]) -> list[str]:
    """A GPU's first axis is its only long one."""
    return sorted(
        loops, key=lambda loop: loop in analysis.loops and analysis.length(loop) is not None
    )


def shared_in_groups(analysis: LoopAnalysis) -> list[str]:
    """The inner loops that a group's threads should share, because those walk along the rows."""
    pieces = pieces_for(analysis, analysis.parallel) if len(analysis.parallel) <= AXES else None
    shared = [piece for piece in pieces or () if piece.loops]
    if not any(analysis.hottest in piece.body for piece in shared):
        return []
    gain = sum(
        analysis.misses(outer, piece.body, True)
        - analysis.misses(piece.loops[-1], piece.body, True)
        for piece in shared
        for outer in analysis.parallel[-1:]
    )
    is_few = analysis.count(analysis.parallel, unknown=2**31) < WARP**2
    return [loop for piece in shared for loop in piece.loops] if is_few or gain > 0.5 else []


def may_repeat(analysis: LoopAnalysis) -> bool:
    """Whether a thread has so little to do that it should overlap several entries' loads."""
    places = (analysis.regions.indices(a) for a in analysis.accesses if a.is_write)
    return analysis.work(analysis.ordered, analysis.parallel) <= 64 and all(
        index is not None for indices in places for index in indices
    )


def lay_on_gpu(
    program: lp.TranslationUnit,
    analysis: LoopAnalysis,
    threads: int,
    repeat: int,
    may_rewrite: bool,
    is_narrow: bool,
) -> lp.TranslationUnit:
    """A group has up to `threads` threads, and each may take `repeat` iterations.

    In a narrow kernel each thread keeps its inner loops to itself.

    for e, j, k  (j and k short)   ->   e (g.0), j (l.1), k (l.0)
    for i                          ->   i_group (g.0), i_each (unr), i_thread (l.0)
    for i, j                       ->   j_group (g.0), i_group (g.1), i_each (unr), j_thread (l.0)
    """
    if may_rewrite and not is_narrow and shared_in_groups(analysis):
        lengths = [analysis.count(p.loops) for p in pieces_for(analysis, analysis.parallel) or ()]
        size = min(2 ** (threads.bit_length() - 1), 2 ** (int(max(lengths)) - 1).bit_length())
        return share_in_groups(program, _grid(analysis, analysis.parallel[::-1]), size)
    if may_rewrite and may_tile(analysis):
        return tile_transpose(program, analysis, threads)
    if not analysis.parallel:
        return program
    nests = (tuple(n for n in loops if analysis.dependences(n)) for _, loops in analysis.ordered)
    program = nested_as(program, nests)

    loops, room = list(analysis.parallel), threads
    local: list[str] = []
    while len(loops) > 1 and len(local) < AXES and analysis.count(loops[-1:], room + 1) <= room:
        local.append(loops.pop())
        room //= analysis.length(local[-1]) or 1
    groups, each = [], None
    # An author who has tagged some loops may go on with the others, so those keep their names.
    is_ours = not any(map(analysis.is_tagged, analysis.loops))
    repeats = repeat > 1 and is_ours and may_repeat(analysis)
    if len(local) < AXES and room > 1 and (not local or (is_ours and threads // room < WARP)):
        loop = loops.pop()
        peels = has_vector_axis(program, analysis)
        if repeats and not (loops and analysis.count(loops[-1:]) > 4 * repeat):
            program, group, span = split(program, loop, room * repeat, "group", "span")
            program, each, thread = split(program, span, room, "each", "thread")
        else:
            program, group, thread = split(program, loop, room, "group", "thread", peels)
        groups, local = [group], [*local, thread]
    if repeats and not each and loops:
        program, group, each = split(program, loops.pop(), repeat, "group", "each")
        groups.append(group)
    program = steps.tag_inames(program, {each: "unr"}) if each else program
    return on_grid(program, analysis, _grid(analysis, [*groups, *loops[::-1]][:AXES]), local)
