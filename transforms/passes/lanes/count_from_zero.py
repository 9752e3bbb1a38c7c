"""Give a loop whose range is read from memory a length of its own."""

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.transforms import nest


def count_from_zero(kernel: lp.LoopKernel, loop: str) -> lp.LoopKernel:
    """Leaves any other loop as it is.

    for start <= j < end            count = end - start
        use a[j]              ->    for 0 <= j < count:  use a[start + j]

    A short range is then one block, and not the ends of two. And isl would write the number of
    blocks with a multiple of `start`, which overflows.
    """
    lower, upper = nest.bounds(kernel, loop)
    if lower == 0 or not nest.is_ragged(kernel, loop):
        return kernel
    before, body, after = nest.around(kernel, loop)
    count = p.Variable(kernel.get_var_name_generator()(f"{loop}_count"))
    outside = frozenset.intersection(*(insn.within_inames for insn in body)) - {loop}
    moved = nest.substitution({loop: lower + p.Variable(loop)})
    return nest.in_order(
        nest.declared(kernel, count.name, np.int32),
        [*before, nest.assignment(count, upper - lower, outside), *map(moved, body), *after],
        domains=nest.with_domains(kernel, loop, [nest.interval(loop, 0, count)]),
    )
