"""Tile a kernel that reads an array across the rows that it writes."""

import loopy as lp

from kernelgen.transforms import nest, steps
from kernelgen.transforms.analysis.accesses import Access, slope
from kernelgen.transforms.analysis.loops import SHORT, LoopAnalysis
from kernelgen.transforms.nests.grids import AXES, forget_priorities, on_grid, split

TILE = 32


def _crossing_reads(analysis: LoopAnalysis, across: str) -> list[Access]:
    along = analysis.parallel[-1]
    return [
        access
        for access in analysis.accesses
        if analysis.stride(access, across) == 1 and analysis.stride(access, along) > SHORT
    ]


def crossing_loop(analysis: LoopAnalysis) -> str | None:
    """In a kernel of parallel loops alone, the one along such an array's rows."""
    if len(analysis.parallel) < max(len(analysis.loops), 2) or analysis.is_short(
        analysis.parallel[-1]
    ):
        return None
    others = (loop for loop in analysis.parallel[:-1] if not analysis.is_short(loop))
    return next((loop for loop in others if _crossing_reads(analysis, loop)), None)


def _tiled_arrays(analysis: LoopAnalysis, across: str) -> dict[str, tuple[int, int]]:
    """The inputs that one tile can serve, with their axes along and across the output's rows."""
    found = {}
    for name in dict.fromkeys(access.name for access in _crossing_reads(analysis, across)):
        uses = [access for access in analysis.accesses if access.name == name]
        place = uses[0].place
        axes = [
            [k for k, index in enumerate(place.index_tuple) if loop in nest.get_dependencies(index)]
            for loop in (analysis.parallel[-1], across)
        ]
        if (
            name in analysis.kernel.arg_dict
            and all(use.place == place and not use.is_write for use in uses)
            and [*map(len, axes)] == [1, 1]
            and axes[0] != axes[1]
            and slope(place.index_tuple[axes[0][0]], analysis.parallel[-1]) == 1
            and slope(place.index_tuple[axes[1][0]], across) == 1
            and analysis.regions.is_in_bounds(place, uses[0].loops)
        ):
            found[name] = axes[0][0], axes[1][0]
    return found


def may_tile(analysis: LoopAnalysis) -> bool:
    across = crossing_loop(analysis)
    return bool(
        across
        and len(analysis.loops) <= AXES
        and all(map(analysis.is_box, analysis.loops))
        and len({loops for _, loops in analysis.ordered}) == 1
        and 0 < len(_tiled_arrays(analysis, across)) <= 3
    )


@steps.step("Make each row of the tile one entry longer, so that a column lies in many banks.")
def pad_rows(program: lp.TranslationUnit, tile: str) -> lp.TranslationUnit:
    """loopy's `add_padding` changes the strides, but does not make room for them."""
    kernel = program.default_entrypoint
    old = kernel.temporary_variables[tile]
    new = old.copy(shape=(old.shape[0], old.shape[1] + 1), dim_tags=None, order="C")
    return program.with_kernel(
        kernel.copy(temporary_variables={**kernel.temporary_variables, tile: new})
    )


def tile_transpose(
    program: lp.TranslationUnit, analysis: LoopAnalysis, threads: int
) -> lp.TranslationUnit:
    """A group's threads read a tile along its rows, and then write it along the output's.

    for i, j                      for i_group (g.1), j_group (g.0)
        out[i, j] = a[j, i]  ->       all threads together:  a_tile[:, :] = a[tile]
                                      for i_each, i_thread, j_thread:  out[...] = a_tile[...]
    """
    # Unless the tiles start where the loops do, loopy finds no fixed size for them.
    for loop in analysis.loops:
        if (lower := nest.bounds(analysis.kernel, loop)[0]) != 0:
            new = program.default_entrypoint.get_var_name_generator()(f"{loop}_shifted")
            program = forget_priorities(program, [loop])
            program = steps.affine_map_inames(program, loop, new, f"{new} = {loop} - ({lower})")
    analysis = LoopAnalysis(program)
    along, across = analysis.parallel[-1], crossing_loop(analysis)
    assert across
    rows = min(max(threads // TILE, 2), TILE // 2)
    program, column_group, column = split(program, along, TILE, "group", "thread")
    program, row_group, row_tile = split(program, across, TILE, "group", "tile")
    program, each, row = split(program, row_tile, rows, "each", "thread")
    groups = [column_group, row_group, *(n for n in analysis.parallel if n not in (along, across))]
    program = steps.tag_inames(on_grid(program, analysis, groups, [column, row]), {each: "unr"})
    for name, (slow, fast) in _tiled_arrays(analysis, across).items():
        fresh = program.default_entrypoint.get_var_name_generator()
        axes = [fresh(f"{name}_axis{k}") for k in range(len(analysis.kernel.arg_dict[name].shape))]
        tile = fresh(f"{name}_tile")
        program = steps.add_prefetch(
            program,
            name,
            [column, each, row],
            dim_arg_names=axes,
            temporary_name=tile,
            fetch_outer_inames=", ".join(groups),
            default_tag=None,
            temporary_address_space=lp.AddressSpace.LOCAL,
        )
        program = steps.split_iname(program, axes[slow], rows, outer_tag="unr", inner_tag="l.1")
        program = pad_rows(steps.tag_inames(program, {axes[fast]: "l.0"}), tile)
    return program
