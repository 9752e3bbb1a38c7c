"""Stage what all threads of a group read through local memory."""

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest, steps
from kernelgen.transforms.analysis.accesses import nominal, slope


def shared_arrays(kernel: lp.LoopKernel, loop: str, lane_loop: str) -> list[str]:
    """The arrays that only `loop` reads, at indices that are the same in every thread."""
    before, body, after = nest.around(kernel, loop)
    temporaries = kernel.temporary_variables.keys()
    shared: set[str] = set()
    rows: dict[str, tuple[Expression | None, ...]] = {}
    other = {n for insn in before + after for n in insn.dependency_names()}
    for insn in body:
        names = insn.dependency_names() - set(insn.assignee_var_names())
        is_shared = lane_loop not in names and temporaries.isdisjoint(names)
        is_shared = is_shared and _is_one_row(insn.expression, loop, rows)
        (shared if is_shared else other).update(names)
    return [
        arg.name
        for arg in kernel.args
        if isinstance(arg, lp.ArrayArg) and arg.name in shared - other
    ]


def _is_one_row(
    load: Expression, loop: str, rows: dict[str, tuple[Expression | None, ...]]
) -> bool:
    """Whether this reads its array where all earlier loads did, with one axis following `loop`.

    The tile of a diagonal, or of rows far apart, would not fit. `rows` remembers those loads.
    """
    if not isinstance(load, p.Subscript):
        return False
    row = tuple(None if isinstance(index, int) else index for index in load.index_tuple)
    moving = [k for k in row if k is not None and loop in nest.get_dependencies(k)]
    is_dense = len(moving) == 1 and nominal(slope(moving[0], loop) or 0) in (-2, -1, 1, 2)
    return is_dense and rows.setdefault(load.aggregate.name, row) == row


def prefetch_tiles(
    kernel: lp.LoopKernel, terms: str, lane_loop: str, threads: int, transposed: bool
) -> lp.LoopKernel:
    """`add_prefetch` for each shared array, with the fetch spread over the threads.

    for j_block                   for j_block
        for j_term        ->          all threads together:  y_tile[:] = y[this block]
            use y[j]                  for j_term:  use y_tile[j_term]
    """
    # add_prefetch scrambles a domain when the assumptions name a size that the domain lacks.
    assumptions, kernel = kernel.assumptions, kernel.copy(assumptions=isl.BasicSet("{ : }"))
    for array in shared_arrays(kernel, terms, lane_loop):
        body = nest.around(kernel, terms)[1]
        outer = frozenset.intersection(*(insn.within_inames for insn in body)) - {terms, lane_loop}
        fresh = kernel.get_var_name_generator()
        tile = fresh(f"{array}_tile")
        axes = [fresh(f"{array}_axis{k}") for k in range(len(kernel.arg_dict[array].shape))]
        loads = [insn for insn in body if array in insn.read_dependency_names()]
        inner = {name for insn in loads for name in insn.within_inames} - outer - {lane_loop}
        kernel = steps.add_prefetch(
            lp.make_program(kernel),
            array,
            sorted(inner),
            dim_arg_names=axes,
            temporary_name=tile,
            fetch_outer_inames=outer,
            fetch_bounding_box=True,
            default_tag=None,
            temporary_address_space=lp.AddressSpace.LOCAL,
            prefetch_insn_id="fetch",
        )[kernel.name]

        fetch = kernel.id_to_insn["fetch"]
        others = kernel.copy(instructions=[i for i in kernel.instructions if i is not fetch])
        before, body, after = nest.around(others, terms)
        # Aligned, so that the compiler reads four numbers at once.
        aligned = kernel.temporary_variables[tile].copy(alignment=16)
        kernel = nest.in_order(
            kernel,
            [*before, fetch, *body, *after],
            temporary_variables={**kernel.temporary_variables, tile: aligned},
        )

        if transposed and len(aligned.shape) > 1:
            kernel = steps.tag_array_axes(kernel, tile, ["f"] * len(aligned.shape))

        loops = [axis for axis in axes if axis in fetch.within_inames]
        # Neighbouring threads fetch neighbouring terms.
        indices = dict(zip(axes, loads[0].expression.index_tuple, strict=True))
        loops.sort(key=lambda axis: terms not in nest.get_dependencies(indices[axis]))
        if loops:
            kernel = steps.split_iname(kernel, loops[0], threads, inner_tag="l.0")
            kernel = steps.tag_inames(kernel, dict.fromkeys(loops[1:], "unr"))
    return kernel.copy(assumptions=assumptions)
