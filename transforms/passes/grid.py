"""Put loops on the device's grid of groups and threads. Every schedule does so through here."""

from collections.abc import Mapping, Sequence
from math import prod

import loopy as lp

from kernelgen.transforms import nest, steps
from kernelgen.transforms.loopy_compat import LocalInameTag


def has_threads(kernel: lp.LoopKernel, insn: lp.InstructionBase) -> bool:
    return any(kernel.iname_tags_of_type(name, LocalInameTag) for name in insn.within_inames)


def map_to_grid(
    kernel: lp.LoopKernel, groups: Sequence[str], threads: Sequence[str]
) -> lp.LoopKernel:
    """Tag the loops, each list from axis 0 on, and let every thread run what lay outside them.

    s = 2*a                         for i (g.0), j (l.0)
    for i, j                  ->        s = 2*a
        out[i, j] = s                   out[i, j] = s

    `add_inames_for_unused_hw_axes` refuses a kernel in which two loops share an axis, as a
    prefetch's loop does with the threads'.
    """

    def on_grid(insn: lp.InstructionBase) -> lp.InstructionBase:
        own = () if has_threads(kernel, insn) else threads
        return insn.copy(within_inames=insn.within_inames.union(groups, own))

    tags = {loop: f"g.{axis}" for axis, loop in enumerate(groups)}
    tags |= {loop: f"l.{axis}" for axis, loop in enumerate(threads)}
    mapped = kernel.copy(instructions=list(map(on_grid, kernel.instructions)))
    return steps.tag_inames(nest.without_priorities(mapped, tags), tags)


def split_into_whole_groups(
    kernel: lp.LoopKernel, loop: str, group: str, inner: Mapping[str, int]
) -> lp.LoopKernel:
    """Split a loop from 0 into `group` and loops of fixed lengths, the outermost first.

    for i < n     ->     for group < ceil(n / 32), a < 4, b < 8:  i = 32*group + 8*a + b

    The last group runs past the end, so the caller must have clamped or guarded the index.
    """
    length, names, lengths = nest.bounds(kernel, loop)[1], [group, *inner], [*inner.values()]
    # `split_iname` would cut the last group short, by a constraint that ties the loops together.
    domains = nest.with_domains(kernel, loop, [nest.interval(group, 0, length, prod(lengths))])
    domains += [nest.interval(name, 0, size) for name, size in inner.items()]
    fresh = kernel.get_var_name_generator()
    for k, outer in enumerate(names[:-1]):
        rest = names[-1] if outer == names[-2] else fresh(f"{outer}_rest")
        kernel = steps.split_iname(
            kernel, loop, prod(lengths[k:]), outer_iname=outer, inner_iname=rest
        )
        loop = rest
    return kernel.copy(domains=domains)


def without_global_sync(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Tell loopy that no two threads meet in an output, which the `Parallel` role has promised."""
    temporaries = kernel.temporary_variables.values()
    shared = {t.name for t in temporaries if t.address_space is lp.AddressSpace.GLOBAL}
    outputs = (kernel.arg_dict.keys() | shared) & kernel.get_written_variables()
    users = {i.id for i in kernel.instructions if not outputs.isdisjoint(i.dependency_names())}
    others = frozenset((user, "global") for user in users)
    return kernel.copy(
        instructions=[
            insn.copy(no_sync_with=others) if insn.id in users else insn
            for insn in kernel.instructions
        ],
        silenced_warnings=frozenset({*kernel.silenced_warnings, "write_race(*)"}),
    )
