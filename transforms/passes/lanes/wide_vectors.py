"""What PoCL needs in a kernel with vectors of 64 bytes or more."""

import loopy as lp
import pymbolic.primitives as p

from kernelgen.transforms import nest

_SAFE_BYTES = 32

# loopy has no place for a kernel's attributes, so this one rides on the one that it writes.
_WHOLE_REGISTERS = """
#if defined(__clang__) && defined(__AVX512F__)
#define reqd_work_group_size(...) reqd_work_group_size(__VA_ARGS__), min_vector_width(512)
#endif"""


def _is_wide(variable: lp.ArrayArg | lp.TemporaryVariable) -> bool:
    lanes = nest.lanes_of(variable)
    return lanes > 1 and (variable.dtype is None or lanes * variable.dtype.itemsize > _SAFE_BYTES)


def use_whole_registers(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Unless told, LLVM cuts each vector in two for some AVX-512 processors, and then spills."""
    if not any(map(_is_wide, kernel.temporary_variables.values())):
        return kernel
    return kernel.copy(preambles=(*kernel.preambles, ("40_kernelgen", _WHOLE_REGISTERS)))


def may_call_with_wide_vectors(program: lp.TranslationUnit) -> bool:
    """For a kernel whose arrays have `vec` axes of the user's choice.

    On a processor with AVX-512 that its compiler takes for one without, such as AMD's Zen 4, PoCL
    links functions that expect 64 bytes in a register, and passes them in memory.
    """
    kernel = program.default_entrypoint
    arrays = [a for a in kernel.args if isinstance(a, lp.ArrayArg)]
    if not any(map(_is_wide, [*arrays, *kernel.temporary_variables.values()])):
        return False
    nodes = nest.nodes_of(*(getattr(insn, "expression", None) for insn in kernel.instructions))
    return any(isinstance(node, p.Call | p.Power) for node in nodes)
