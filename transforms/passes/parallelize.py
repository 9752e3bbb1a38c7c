"""Lay any loopy kernel's parallel loops on groups and threads, with loopy's own transforms."""

from collections.abc import Collection

import loopy as lp

from kernelgen.transforms.analysis.loops import LoopAnalysis, loops_along_special_axes
from kernelgen.transforms.loopy_compat import InameImplementationTag, VectorArrayDimTag
from kernelgen.transforms.passes.grid import map_to_grid
from kernelgen.transforms.passes.wide_vectors import may_call_with_wide_vectors

_AXES = 3


def unroll_along_axes(
    program: lp.TranslationUnit, in_lanes: Collection[str] = ()
) -> lp.TranslationUnit:
    """Write out the loops along `sep` and `vec` axes. Those `in_lanes` may be vectors instead."""
    kernel = program.default_entrypoint
    return lp.tag_inames(
        program,
        {
            loop: "vec" if axis is VectorArrayDimTag and loop in in_lanes else "unr"
            for loop, axis in loops_along_special_axes(kernel)
            if not kernel.iname_tags_of_type(loop, InameImplementationTag)
        },
    )


def parallelize(
    program: lp.TranslationUnit, analysis: LoopAnalysis, threads: int, each: int
) -> lp.TranslationUnit:
    """A group has up to `threads` threads, and a thread takes `each` neighbouring iterations.

    for e, j, k  (j and k short)   ->   e (g.0), j (l.1), k (l.0)
    for i                          ->   i_group (g.0), i_thread (l.0), i_each
    """
    is_cuda = isinstance(program.target, lp.CudaTarget)
    has_vectors = not (is_cuda or may_call_with_wide_vectors(program))
    program = unroll_along_axes(program, analysis.independent if has_vectors else ())
    kernel = program.default_entrypoint
    local: list[str] = []
    loops, room, grid = list(analysis.parallel), threads, []
    if not loops:
        return program
    while (
        len(loops) > 1
        and len(local) < _AXES
        and (analysis.length(loops[-1]) or threads * each + 1) <= max(room, each)
    ):
        loop = loops.pop()
        if threads > 1:
            local.append(loop)
            room //= analysis.length(loop) or 1
        each = 1
    if local or threads * each == 1:
        grid.append(loops.pop())
    else:
        fresh, loop = kernel.get_var_name_generator(), loops.pop()
        grid.append(fresh(f"{loop}_group"))
        inner = fresh(f"{loop}_thread" if threads > 1 else f"{loop}_each")
        # Only the last group needs the guard, which makes loopy give up on vectors.
        has_slab = has_vectors and VectorArrayDimTag in analysis.along_axes.values()
        program = lp.split_iname(
            program,
            loop,
            threads if threads > 1 else each,
            outer_iname=grid[0],
            inner_iname=inner,
            slabs=(0, int(has_slab)),
        )
        local += [inner] * (threads > 1)
    grid += loops[::-1][: _AXES - 1]
    # A GPU's first axis is its only long one.
    grid.sort(key=lambda loop: loop in analysis.parallel and analysis.length(loop) is not None)
    return program.with_kernel(map_to_grid(program.default_entrypoint, grid, local))
