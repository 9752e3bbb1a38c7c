"""What a user's program is made of: its types, its special axes, and the order of its loops."""

from collections.abc import Iterator

import loopy as lp
import pymbolic.primitives as p

from kernelgen.errors import InputError
from kernelgen.transforms import nest, steps
from kernelgen.transforms.analysis.accesses import Statement, name_of, places_in
from kernelgen.transforms.loopy_compat import (
    EnterLoop,
    HardwareConcurrentTag,
    LeaveLoop,
    Reduction,
    RunInstruction,
    SeparateArrayArrayDimTag,
    VectorArrayDimTag,
    get_one_linearized_kernel,
    simplify_using_aff,
    without_loopys_console,
)


def check_program(program: lp.TranslationUnit) -> None:
    if not isinstance(program, lp.TranslationUnit) or len(program.entrypoints) != 1:
        raise InputError(
            f"expected a loopy program with one entry point, as loopy.make_kernel returns, "
            f"not {type(program).__name__}"
        )


def is_scheduled(program: lp.TranslationUnit) -> bool:
    """Whether its author has put loops on groups or threads."""
    kernels = (c.subkernel for c in program.callables_table.values() if hasattr(c, "subkernel"))
    return any(
        kernel.iname_tags_of_type(name, HardwareConcurrentTag)
        for kernel in kernels
        for name in kernel.inames
    )


def has_host_code(program: lp.TranslationUnit) -> bool:
    """Whether loopy launches it. For any other target its user does, and expects one kernel."""
    return isinstance(program.target, lp.PyOpenCLTarget)


def has_barriers(program: lp.TranslationUnit) -> bool:
    return any(
        isinstance(i, lp.BarrierInstruction) for i in program.default_entrypoint.instructions
    )


def why_opaque(program: lp.TranslationUnit) -> str | None:
    """What keeps the analysis from seeing all that the program does."""
    kernel = program.default_entrypoint
    storages = [t.base_storage for t in kernel.temporary_variables.values() if t.base_storage]
    reasons = {
        "its target has no threads": not isinstance(
            program.target, lp.OpenCLTarget | lp.CudaTarget
        ),
        "the kernel is linearized already": kernel.linearization is not None,
        "a domain is empty": any(kernel.get_inames_domain(n).is_empty() for n in kernel.inames),
        "the kernel uses indexof on an array with an offset or a vector axis": calls_indexof(
            kernel
        ),
        "the kernel calls another, which loopy.inline_callable_kernel can take in": sum(
            isinstance(c, lp.CallableKernel) for c in program.callables_table.values()
        )
        > 1,
        "the kernel has C text, which may touch anything": any(
            isinstance(insn, lp.CInstruction) for insn in kernel.instructions
        ),
        "a size is unsigned or narrow, so guards would go wrong. Declare it as int32 or int64": any(
            arg.dtype and arg.dtype.numpy_dtype.name not in ("int32", "int64")
            for arg in kernel.args
            if arg.name in kernel.all_params()
        ),
        "some temporaries share their storage": len({*storages}) < len(storages),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _nodes(kernel: lp.LoopKernel) -> Iterator[object]:
    for insn in kernel.instructions:
        yield from nest.nodes_of(*insn.assignees, getattr(insn, "expression", 0), *insn.predicates)


def calls_indexof(kernel: lp.LoopKernel) -> bool:
    calls = (node for node in _nodes(kernel) if isinstance(node, p.Call))
    return any(call.function.name in ("indexof", "indexof_vec") for call in calls)


def is_typed(program: lp.TranslationUnit) -> bool:
    kernel = program.default_entrypoint
    return all(
        arg.dtype is not None
        for arg in kernel.args
        if arg.is_input and arg.name not in kernel.all_params()
    )


def with_explicit_loops(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """With its types inferred if they can be, its rules written out and its reductions as loops."""
    if program.default_entrypoint.substitutions:
        program = steps.expand_subst(program)
    if typed := is_typed(program):
        program = steps.infer_unknown_types(program, expect_completion=True)
    if any(isinstance(node, Reduction) for node in _nodes(program.default_entrypoint)):
        program = settle_dependencies(steps.realize_reduction(program, unknown_types_ok=True))
        program = steps.infer_unknown_types(program, expect_completion=True) if typed else program
    return program


@steps.step("Keep loopy from making a reduction wait for a store that comes after it.")
def settle_dependencies(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """It lets each new instruction depend on the only writer of what that reads."""
    kernel = program.default_entrypoint
    if all(
        len(writers) > 1 or writers <= {insn.id, *kernel.recursive_insn_dep_map()[insn.id]}
        for insn in kernel.instructions
        for writers in filter(None, map(kernel.writer_map().get, insn.read_dependency_names()))
        if not insn.depends_on_is_final
    ):
        return program
    settled = [insn.copy(depends_on_is_final=True) for insn in kernel.instructions]
    return program.with_kernel(kernel.copy(instructions=settled))


def loops_along_special_axes(kernel: lp.LoopKernel) -> Iterator[tuple[str, type]]:
    """Each loop along a `sep` or a `vec` axis of an array, with the kind of that axis."""
    special = [
        (array.name, axis, type(tag))
        for array in (*kernel.args, *kernel.temporary_variables.values())
        for axis, tag in enumerate(getattr(array, "dim_tags", None) or ())
        if isinstance(tag, SeparateArrayArrayDimTag | VectorArrayDimTag)
    ]
    for name, axis, kind in special:
        for insn in kernel.instructions:
            for place in places_in(*insn.assignees, getattr(insn, "expression", 0)):
                if isinstance(place, p.Subscript) and name_of(place) == name:
                    index = simplify_using_aff(kernel, place.index_tuple[axis])
                    loops = nest.get_dependencies(index) & kernel.all_inames()
                    yield from ((loop, kind) for loop in sorted(loops))


def in_order_of_execution(program: lp.TranslationUnit) -> Iterator[Statement]:
    """The assignments, as loopy would order them. On one thread a barrier does nothing."""
    kernel = program.default_entrypoint
    private = {
        name: t.copy(address_space=lp.AddressSpace.PRIVATE) if t.address_space is lp.auto else t
        for name, t in kernel.temporary_variables.items()
    }
    ready = kernel.copy(state=lp.KernelState.PREPROCESSED, temporary_variables=private)
    with lp.CacheMode(False), without_loopys_console():
        items = get_one_linearized_kernel(ready, program.callables_table).linearization
    loops: list[str] = []
    for item in items:
        if isinstance(item, EnterLoop):
            loops.append(item.iname)
        elif isinstance(item, LeaveLoop):
            loops.pop()
        elif isinstance(item, RunInstruction) and kernel.id_to_insn[item.insn_id].assignees:
            yield Statement(kernel.id_to_insn[item.insn_id], tuple(loops))
