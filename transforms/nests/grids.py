"""Tag a user's loops as groups and threads, with loopy's own transforms alone."""

from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

import islpy as isl
import loopy as lp
from constantdict import constantdict
from pymbolic.primitives import is_constant

from kernelgen.transforms import nest, steps
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.analysis.programs import loops_along_special_axes
from kernelgen.transforms.loopy_compat import (
    GroupInameTag,
    HardwareConcurrentTag,
    InameImplementationTag,
    VectorArrayDimTag,
    pw_aff_to_expr,
    static_max_of_pw_aff,
)
from kernelgen.transforms.passes.lanes.wide_vectors import may_call_with_wide_vectors

#: A grid has at most so many, and so has a group.
AXES = 3


def has_vectors(program: lp.TranslationUnit) -> bool:
    """Whether the loops along its arrays' `vec` axes may be vectors."""
    return not (isinstance(program.target, lp.CudaTarget) or may_call_with_wide_vectors(program))


def has_vector_axis(program: lp.TranslationUnit, analysis: LoopAnalysis) -> bool:
    """If so, only the last group should have guards, which make loopy give up on vectors."""
    return has_vectors(program) and VectorArrayDimTag in analysis.along_axes.values()


def unroll_along_axes(
    program: lp.TranslationUnit, in_lanes: Collection[str] = ()
) -> lp.TranslationUnit:
    """Write out the loops along `sep` and `vec` axes. Those `in_lanes` may be vectors instead."""
    kernel = program.default_entrypoint
    tags = {
        loop: "vec" if axis is VectorArrayDimTag and loop in in_lanes else "unr"
        for loop, axis in loops_along_special_axes(kernel)
        if not kernel.iname_tags_of_type(loop, InameImplementationTag)
    }
    return steps.tag_inames(program, tags) if tags else program


@steps.step("Take these loops out of the priorities, to which loopy can only add.")
def forget_priorities(program: lp.TranslationUnit, loops: Collection[str]) -> lp.TranslationUnit:
    kernel = program.default_entrypoint
    is_named = any(loop in order for order in kernel.loop_priority for loop in loops)
    return program.with_kernel(nest.without_priorities(kernel, loops)) if is_named else program


def nested_as(program: lp.TranslationUnit, nests: Iterable[tuple[str, ...]]) -> lp.TranslationUnit:
    """With the loops of each nest in that order. Without priorities, loopy may choose any."""
    nests = [*dict.fromkeys(loops for loops in nests if len(loops) > 1)]
    wanted = {pair for loops in nests for pair in combinations(loops, 2)}
    given = {pair for o in program.default_entrypoint.loop_priority for pair in combinations(o, 2)}
    if inverted := {loop for pair in given if pair[::-1] in wanted for loop in pair}:
        program, given = forget_priorities(program, inverted), set()
    for loops in nests:
        is_part = any(loops == other[: len(loops)] for other in nests if other != loops)
        if not (is_part or {*combinations(loops, 2)} <= given):
            program = steps.prioritize_loops(program, loops)
    return program


def split(
    program: lp.TranslationUnit, loop: str, size: int, outer: str, inner: str, peels: bool = False
) -> tuple[lp.TranslationUnit, str, str]:
    """Also returns the two loops, named with these endings. `peels` sets the last turn apart."""
    kernel = program.default_entrypoint
    outer, inner = map(kernel.get_var_name_generator(), (f"{loop}_{outer}", f"{loop}_{inner}"))
    options: dict[str, object] = {"outer_iname": outer, "inner_iname": inner}
    # loopy fails if peeling leaves nothing.
    if peels and not (
        is_constant(n := pw_aff_to_expr(kernel.get_iname_bounds(loop).size)) and n <= 2 * size
    ):
        options["slabs"] = (0, 1)
    return steps.split_iname(program, loop, size, **options), outer, inner


@steps.step("Add idle groups, since at the smallest sizes loopy would count fewer than none.")
def pad_grid(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """An axis is as long as its longest loop, so a loop that does nothing can lengthen it.

    for 1 <= i < n - 1 (g.0)   ->   that, and for 0 <= i_idle < n (g.0):  nothing
    """
    kernel = program.default_entrypoint
    for loop in sorted(kernel.inames):
        if not (tags := kernel.iname_tags_of_type(loop, GroupInameTag)):
            continue
        count = static_max_of_pw_aff(kernel.get_iname_bounds(loop).size, constants_only=False)
        sizes = isl.Set.universe(count.get_domain_space())
        for position in range(sizes.dim(isl.dim_type.param)):
            sizes = sizes.lower_bound_val(isl.dim_type.param, position, 0)
        least = sizes.intersect_params(kernel.assumptions).min_val(count)
        if least.is_int() and least.is_neg():
            idle = kernel.get_var_name_generator()(f"{loop}_idle")
            last = next(insn for insn in kernel.instructions[::-1] if loop in insn.within_inames)
            axes = {
                n for n in last.within_inames if kernel.iname_tags_of_type(n, HardwareConcurrentTag)
            }
            nothing = lp.NoOpInstruction(
                id=idle,
                within_inames=frozenset(axes - {loop} | {idle}),
                depends_on=frozenset({last.id}),
            )
            length = pw_aff_to_expr(count) - int(least.to_python())
            kernel = kernel.copy(
                instructions=[*kernel.instructions, nothing],
                domains=[*kernel.domains, nest.interval(idle, 0, length)],
                # loopy peels no iteration off a loop that shares its axis.
                iname_slab_increments=constantdict({**kernel.iname_slab_increments, loop: (0, 0)}),
            )
            kernel = lp.tag_inames(kernel, [(idle, *tags)])
    return program if kernel is program.default_entrypoint else program.with_kernel(kernel)


def on_grid(
    program: lp.TranslationUnit,
    analysis: LoopAnalysis,
    groups: Sequence[str],
    threads: Sequence[str],
) -> lp.TranslationUnit:
    """Each list is from axis 0 on. Each thread runs what lay outside them, for itself."""
    kernel = program.default_entrypoint
    tags = {loop: f"g.{axis}" for axis, loop in enumerate(groups)}
    tags |= {loop: f"l.{axis}" for axis, loop in enumerate(threads)}
    program = steps.tag_inames(forget_priorities(program, [*tags]), tags)
    if any(tags.keys() - insn.within_inames for insn in kernel.instructions):
        program = steps.add_inames_for_unused_hw_axes(program)
    # loopy would take an array whose index names a thread for one that the threads share.
    for name, temporary in kernel.temporary_variables.items():
        if temporary.shape and temporary.address_space is lp.auto and analysis.can_be_private(name):
            program = steps.set_temporary_address_space(program, name, "private")
    # It would also ask for a barrier between any two uses of an output.
    for name in sorted(kernel.get_written_variables()):
        users = [loops for insn, loops in analysis.ordered if name in insn.dependency_names()]
        if len(users) > 1 and not analysis.can_be_private(name):
            uses = f"reads:{name} or writes:{name}"
            program = steps.add_nosync(
                program, "global", uses, uses, bidirectional=True, force=True
            )
    return program
