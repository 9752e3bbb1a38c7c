"""Remove from a user's kernel what loopy prints wrongly once loops lie on groups and threads."""

import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import steps
from kernelgen.transforms.analysis.programs import calls_indexof
from kernelgen.transforms.loopy_compat import FixedStrideArrayDimTag, IdentityMapper


@steps.step("Write indexof out as a sum of strides, and switch annotate_inames off.")
def lower_indexof(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """
    out[i, j] = indexof(a[i, j])   ->   out[i, j] = n*i + j

    loopy prints the argument of `indexof` with the loops' own names, which threads do not have.
    With `annotate_inames` it prints a thread's index, such as `200 + lid(0)`, without parentheses.
    """
    for name, function in program.callables_table.items():
        if isinstance(function, lp.CallableKernel):
            kernel = program[name]
            kernel = kernel.copy(options=kernel.options.copy(annotate_inames=False))
            program = program.with_kernel(_with_plain_indices(kernel))
    return program


def _with_plain_indices(kernel: lp.LoopKernel) -> lp.LoopKernel:
    expanded = lp.expand_subst(kernel)
    if not calls_indexof(expanded):
        return kernel
    instructions = []
    for insn in expanded.instructions:
        insn = insn.with_transformed_expressions(_IndexOf(expanded))
        if isinstance(insn, lp.CallInstruction) and not isinstance(insn.expression, p.Call):
            return expanded
        instructions.append(insn)
    return expanded.copy(instructions=instructions)


class _IndexOf(IdentityMapper):
    """Writes the index out, for an array whose strides are known."""

    def __init__(self, kernel: lp.LoopKernel) -> None:
        super().__init__()
        self.kernel = kernel

    def map_call(self, expr: p.Call) -> Expression:
        call = super().map_call(expr)
        if call.function.name not in ("indexof", "indexof_vec"):
            return call
        if len(call.parameters) != 1 or not isinstance(entry := call.parameters[0], p.Subscript):
            return call
        array = self.kernel.get_var_descriptor(entry.aggregate.name)
        tags = array.dim_tags or ()
        known = [
            t for t in tags if isinstance(t, FixedStrideArrayDimTag) and t.stride is not lp.auto
        ]
        if array.offset != 0 or len(known) != len(entry.index_tuple):
            return call
        return sum(tag.stride * index for tag, index in zip(known, entry.index_tuple, strict=True))
