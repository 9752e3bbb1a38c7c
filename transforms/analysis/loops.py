"""Find out what may be done to a loopy kernel that a user wrote."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import loopy as lp
import pymbolic.primitives as p
from pymbolic import evaluate

from kernelgen.errors import InputError
from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.independence import can_be_outermost, indices_of, is_independent
from kernelgen.transforms.loopy_compat import (
    EnterLoop,
    FixedStrideArrayDimTag,
    HardwareConcurrentTag,
    InameImplementationTag,
    LeaveLoop,
    RunInstruction,
    SeparateArrayArrayDimTag,
    VectorArrayDimTag,
    get_one_linearized_kernel,
    simplify_using_aff,
)

_LARGE = 1000


def check_program(program: lp.TranslationUnit) -> None:
    if not isinstance(program, lp.TranslationUnit) or len(program.entrypoints) != 1:
        raise InputError(
            f"expected a loopy program with one entry point, as loopy.make_kernel returns, "
            f"not {type(program).__name__}"
        )


@dataclass(frozen=True)
class LoopAnalysis:
    #: The program, with its types inferred if they can be, and its reductions as loops.
    program: lp.TranslationUnit
    is_typed: bool
    #: The instructions in their order of execution, each with its loops from the outermost in.
    ordered: list[tuple[lp.InstructionBase, tuple[str, ...]]]
    #: The loops that may run in parallel. The one with the smallest stride in the output is last.
    parallel: list[str]
    #: These and the other loops whose iterations are independent.
    independent: list[str]
    #: The loops along a `sep` or a `vec` axis of an array, with the kind of that axis.
    along_axes: dict[str, type]

    @property
    def kernel(self) -> lp.LoopKernel:
        return self.program.default_entrypoint

    @staticmethod
    def of(program: lp.TranslationUnit) -> LoopAnalysis:
        kernel = program.default_entrypoint
        along_axes = dict(loops_along_special_axes(kernel))
        is_scheduled = kernel.linearization is not None or any(
            kernel.iname_tags_of_type(name, HardwareConcurrentTag) for name in kernel.inames
        )
        if (
            is_scheduled
            or any(domain.is_empty() for domain in kernel.domains)
            or calls_indexof(kernel)
            or sum(isinstance(c, lp.CallableKernel) for c in program.callables_table.values()) > 1
        ):
            return LoopAnalysis(program, False, [], [], [], along_axes)

        program = lp.expand_subst(program)
        is_typed = all(
            arg.dtype is not None
            for arg in kernel.args
            if arg.is_input and arg.name not in kernel.all_params()
        )
        if is_typed:
            program = lp.infer_unknown_types(program, expect_completion=True)
        program = lp.realize_reduction(program, unknown_types_ok=True)
        if is_typed:
            program = lp.infer_unknown_types(program, expect_completion=True)
        kernel = program.default_entrypoint

        ordered = list(_in_order_of_execution(program))
        instructions = [insn for insn, _ in ordered]
        marked = nest.loops_with(kernel, roles.Parallel)
        for loop in marked:
            if not can_be_outermost(kernel, instructions, loop):
                raise InputError(
                    f"the loop {loop} is marked Parallel, but its bounds are not arguments, or the "
                    "kernel writes an array outside it"
                )
        independent = [
            name
            for name in sorted(kernel.inames)
            if name in marked or is_independent(kernel, instructions, name)
        ]
        parallel = [
            name
            for name in independent
            if name not in along_axes
            and not kernel.iname_tags_of_type(name, InameImplementationTag)
        ]
        parallel.sort(key=lambda loop: -_output_stride(kernel, loop))
        return LoopAnalysis(program, is_typed, ordered, parallel, independent, along_axes)

    def length(self, loop: str) -> int | None:
        """The most iterations of a loop, if that is a constant."""
        size = self.kernel.get_iname_bounds(loop).size
        pieces = [aff for _, aff in size.get_pieces()]
        if not pieces or not all(aff.is_cst() for aff in pieces):
            return None
        return max(int(aff.get_constant_val().to_python()) for aff in pieces)


def calls_indexof(kernel: lp.LoopKernel) -> bool:
    return any(
        isinstance(node, p.Call) and node.function.name in ("indexof", "indexof_vec")
        for insn in kernel.instructions
        for node in nest.nodes_of(*insn.assignees, getattr(insn, "expression", 0), *insn.predicates)
    )


def loops_along_special_axes(kernel: lp.LoopKernel) -> Iterator[tuple[str, type]]:
    for array in (*kernel.args, *kernel.temporary_variables.values()):
        for axis, tag in enumerate(getattr(array, "dim_tags", None) or ()):
            if isinstance(tag, SeparateArrayArrayDimTag | VectorArrayDimTag):
                for insn in kernel.instructions:
                    parts = (*insn.assignees, getattr(insn, "expression", 0))
                    for index in filter(None, indices_of(array.name, parts)):
                        for loop in sorted(
                            nest.get_dependencies(simplify_using_aff(kernel, index[axis]))
                            & kernel.all_inames()
                        ):
                            yield loop, type(tag)


def _in_order_of_execution(
    program: lp.TranslationUnit,
) -> Iterator[tuple[lp.InstructionBase, tuple[str, ...]]]:
    kernel = program.default_entrypoint
    private = {
        name: t.copy(address_space=lp.AddressSpace.PRIVATE) if t.address_space is lp.auto else t
        for name, t in kernel.temporary_variables.items()
    }
    ready = kernel.copy(state=lp.KernelState.PREPROCESSED, temporary_variables=private)
    with lp.CacheMode(False):
        items = get_one_linearized_kernel(ready, program.callables_table).linearization
    loops: list[str] = []
    for item in items:
        if isinstance(item, EnterLoop):
            loops.append(item.iname)
        elif isinstance(item, LeaveLoop):
            loops.pop()
        elif isinstance(item, RunInstruction):
            yield kernel.id_to_insn[item.insn_id], tuple(loops)
    # A barrier is no item of that kind, and must still keep every loop sequential.
    yield from ((i, ()) for i in kernel.instructions if isinstance(i, lp.BarrierInstruction))


def _output_stride(kernel: lp.LoopKernel, loop: str) -> float:
    """The step in the last output for one iteration, with every size taken as large."""
    for insn in reversed(kernel.instructions):
        for place in insn.assignees:
            array = (
                kernel.arg_dict.get(place.aggregate.name)
                if isinstance(place, p.Subscript)
                else None
            )
            for index, tag in (
                zip(place.index_tuple, array.dim_tags or (), strict=False) if array else ()
            ):
                if loop in nest.get_dependencies(index) and isinstance(tag, FixedStrideArrayDimTag):
                    stride = _LARGE if tag.stride is lp.auto else tag.stride
                    return abs(
                        evaluate(stride, dict.fromkeys(nest.get_dependencies(stride), _LARGE))
                    )
    return float("inf")
