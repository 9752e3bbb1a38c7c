"""Lay any loop nest on a CPU: cores outside, and inside a loop that the compiler can vectorise."""

import math
from collections.abc import Iterator

import loopy as lp

from kernelgen.transforms import steps
from kernelgen.transforms.analysis.loops import PRIVATE_BYTES, LoopAnalysis
from kernelgen.transforms.nests.grids import AXES, has_vector_axis, nested_as, on_grid, split
from kernelgen.transforms.nests.interchange import kept_across_runs, may_sink, sink_loop
from kernelgen.transforms.nests.reductions.partial_sums import add_in_lanes, lanes_for
from kernelgen.transforms.nests.transposes import crossing_loop

#: Starting a group costs as much as some twenty operations.
_GROUP_WORK = 4096
#: What a loop of unknown length counts for in that, since it may well be short, and in a
#: version for short rows.
_SOME, _FEW = 64, 4
#: The iterations of a loop that moves inside another. They read a page or so of each row.
_STRIP = 1024
_CHAINS = 4
_UNROLLED_WORK = 512
#: Shorter rows are sorted into vectors by shuffles.
_WIDE_ROW = 8
#: A transpose's tile, along the output's rows and across them.
_TILE = (512, 64)


def lay_on_cpu(
    program: lp.TranslationUnit,
    analysis: LoopAnalysis,
    repeat: int,
    may_rewrite: bool,
    is_narrow: bool,
) -> lp.TranslationUnit:
    """`repeat` multiplies the work of a group. A narrow kernel gets no partial sums.

    for i, j:  out[i, j] = ...        ->   i_group (g.0), i_each, j
    for i, j:  out[i] += a[j, i]      ->   i_group (g.0), j, i_each
    for i, j:  out[i, j] = a[j, i]    ->   j_group (g.0), i_group (g.1), i_each, j_each
    """
    sunk = dict(_loops_to_sink(analysis, is_narrow)) if may_rewrite else {}
    sizes = _chunks(analysis, sunk, repeat * _GROUP_WORK, _FEW if is_narrow else _SOME)
    groups, inside = [], {loop: loop for loop in analysis.loops}
    for loop, size in list(sizes.items())[:AXES]:
        group = loop
        if size == 1:
            del inside[loop]
        else:
            is_chained = sunk.get(loop) == _CHAINS and analysis.is_box(loop)
            peels = is_chained or has_vector_axis(program, analysis)
            program, group, inside[loop] = split(program, loop, size, "group", "each", peels)
        groups.append(group)

    def renamed(loops: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(inside[loop] for loop in loops if loop in inside)

    if may_rewrite:
        perfect = [n for n in sunk if len({loops for _, loops in analysis.inside(n)}) == 1]
        orders = (sorted(loops, key=perfect.__contains__) for _, loops in analysis.ordered)
        has_sums = not is_narrow and any(lanes_for(analysis, loop) > 1 for loop in analysis.loops)
        # The passes below must find the groups outside.
        outer = [
            n for n in groups[::-1] if _holds_all(program, n) and (has_sums or [*sunk] != perfect)
        ]
        program = nested_as(program, ((*outer, *renamed(tuple(order))) for order in orders))
        for loop in (loop for loop in sunk if loop not in perfect):
            program = sink_loop(program, inside[loop])
        program = _with_short_loops_unrolled(
            _with_partial_sums(program) if has_sums else program, groups
        )
    else:
        # A loop that the kernel's author has tagged may be no loop in the end.
        ordered = [n for n in analysis.loops if analysis.dependences(n) or n in analysis.parallel]
        nests = (renamed(tuple(n for n in loops if n in ordered)) for _, loops in analysis.ordered)
        program = nested_as(program, nests)
    return (
        on_grid(program, LoopAnalysis(program) if may_rewrite else analysis, groups, [])
        if groups
        else program
    )


def _holds_all(program: lp.TranslationUnit, loop: str) -> bool:
    return all(loop in insn.within_inames for insn in program.default_entrypoint.instructions)


def _with_partial_sums(program: lp.TranslationUnit) -> lp.TranslationUnit:
    analysis = LoopAnalysis(program)
    for loop, lanes in [(loop, lanes_for(analysis, loop)) for loop in analysis.loops]:
        program = add_in_lanes(program, loop, lanes) if lanes > 1 else program
    return program


def _with_short_loops_unrolled(
    program: lp.TranslationUnit, groups: list[str]
) -> lp.TranslationUnit:
    """PoCL leaves them rolled, and with them keeps private arrays in memory."""
    analysis = LoopAnalysis(program)
    short = [
        loop
        for loop in analysis.loops
        if loop not in groups and analysis.is_short(loop) and not analysis.is_tagged(loop)
        if analysis.is_box(loop) or analysis.count([loop]) <= _CHAINS
        if analysis.work(analysis.inside(loop), analysis.around(loop), math.inf) <= _UNROLLED_WORK
    ]
    # Only loopy can write out a loop whose length varies.
    tags = {loop: "unr_hint" if analysis.is_box(loop) else "unr" for loop in short}
    tags |= {loop: "unr_hint.1" for loop in short if _walks_a_row(analysis, loop)}
    return steps.tag_inames(program, tags) if tags else program


def _walks_a_row(analysis: LoopAnalysis, loop: str) -> bool:
    """Whether it is innermost, goes once along an argument's wide row, and has no private array.

    Were it unrolled, the compiler would make vectors across the rows, with slow gathers.
    """
    body, length = analysis.inside(loop), analysis.count([loop])
    moving = [a for a in analysis.accesses if a.statement in body and analysis.stride(a, loop)]
    return (
        length >= _WIDE_ROW
        and analysis.with_inner_loops(loop) == {loop}
        and all(access.name in analysis.kernel.arg_dict for access in moving)
        and any(
            analysis.stride(access, loop) == 1
            and all(analysis.stride(access, outer) >= length for outer in analysis.around(loop))
            for access in moving
        )
    )


def _loops_to_sink(analysis: LoopAnalysis, is_narrow: bool) -> Iterator[tuple[str, int]]:
    """For each nest, the independent loop that is better innermost, and its iterations there."""
    taken: set[str] = set()
    for statement in sorted(analysis.ordered, key=lambda each: -analysis.work([each])):
        long = [loop for loop in statement.loops if not analysis.is_short(loop)]
        if taken & {*statement.loops} or not statement.loops:
            continue
        is_small = (
            analysis.count(statement.loops[statement.loops.index(long[-1]) + 1 :] if long else ())
            <= _SOME
        )
        walk = long[-1] if long and is_small else statement.loops[-1]
        body = analysis.inside(walk)
        # A dependence keeps a loop from vectors, unless partial sums break it.
        is_serial = analysis.dependences(walk) and lanes_for(analysis, walk) == 1
        limit = analysis.misses(walk, body) + (1 if is_serial else -0.01)
        candidates = [
            loop
            for loop in statement.loops[: statement.loops.index(walk)]
            if may_sink(analysis, loop) and not analysis.is_tagged(loop) and _strip(analysis, loop)
            if analysis.count([loop]) >= 4
            and not taken & {n for _, ns in analysis.inside(loop) for n in ns}
        ]
        best = min(candidates[::-1], key=lambda loop: analysis.misses(loop, body), default=None)
        # A few iterations are worth moving inside only to spare a walk down the columns.
        if best is None or (is_narrow and analysis.misses(walk, body) < 1):
            continue
        is_along_rows = analysis.misses(best, body) < min(limit, len(body))
        # Else a few recurrences side by side at least overlap their waits.
        if is_along_rows or (
            is_serial and long and best in analysis.parallel and not analysis.reductions(walk)
        ):
            taken |= analysis.with_inner_loops(best)
            yield best, _strip(analysis, best) if is_along_rows else _CHAINS


def _strip(analysis: LoopAnalysis, loop: str) -> int:
    """How many iterations of a loop may move inside together, or 0."""
    temporaries = analysis.kernel.temporary_variables
    each = sum(temporaries[name].nbytes for name in kept_across_runs(analysis, loop))
    most = min(2 ** int(math.log2(max(PRIVATE_BYTES // 4 // max(each, 1), 1))), _STRIP)
    if not each or analysis.count([loop], math.inf) <= most:
        return _STRIP
    return most if loop in analysis.parallel and most >= 8 else 0


def _chunks(analysis: LoopAnalysis, sunk: dict[str, int], wanted: int, some: int) -> dict[str, int]:
    """The loops that go to groups, the innermost first, and a group's iterations of each."""
    hot = analysis.inside(analysis.hottest.loops[-1]) if analysis.hottest.loops else []
    loops = [*reversed(analysis.parallel)]
    loops.sort(key=lambda loop: loop not in sunk)
    if across := crossing_loop(analysis):
        tile = dict(zip((analysis.parallel[-1], across), _TILE, strict=True))
        return tile | {loop: 1 for loop in loops if loop not in tile}
    sizes: dict[str, int] = {}
    work = 0.0
    for k, loop in enumerate(loops):
        around = (*analysis.around(loop), loop)
        own = analysis.work(analysis.inside(loop), (*around, *analysis.parallel), some)
        work = max(work, own)
        size = 2 ** max(math.ceil(math.log2(wanted / work)), 0)
        if analysis.work(analysis.inside(loop), around, math.inf) == math.inf:
            # With little known of the work, a few iterations should each be a group.
            size = min(size, max(int(analysis.count([loop], 2**31)) // _SOME, 1))
        has_more = analysis.count(loops[k + 1 :], math.inf) >= _SOME
        if loop in sunk:
            size = sunk[loop]
            is_whole = (
                has_more
                and size > _CHAINS
                and (
                    analysis.count([loop], math.inf) <= size or not kept_across_runs(analysis, loop)
                )
            )
        else:
            is_whole = has_more and size > 1 and (k == 0 or analysis.count([loop], some) <= size)
            # A loop that walks memory should do so in long runs.
            is_walk = hot and hot[0].loops[-1] == loop
            is_whole |= bool(is_walk and has_more)
        if not is_whole:
            sizes[loop] = size
        work *= analysis.count([loop], some) if is_whole else size
    return sizes
