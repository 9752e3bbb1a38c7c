"""What PoCL needs in a kernel with vectors of 64 bytes or more."""

import loopy as lp
import pymbolic.primitives as p

from kernelgen.transforms import nest
from kernelgen.transforms.loopy_compat import ResolvedFunction

_SAFE_BYTES = 32

# loopy has no place for a kernel's attributes, so this one rides on the one that it writes.
_WHOLE_REGISTERS = """
#if defined(__clang__) && defined(__AVX512F__)
#define reqd_work_group_size(...) reqd_work_group_size(__VA_ARGS__), min_vector_width(512)
#endif"""

_DEFINITION = """
static inline {real}{lanes} {symbol}({real}{lanes} x)
{{
#if defined(__x86_64__) && !defined(__AVX512F__)
  return ({real}{lanes}) ({parts});
#else
  return {function}(x);
#endif
}}"""


def _is_wide(variable: lp.ArrayArg | lp.TemporaryVariable) -> bool:
    lanes = nest.lanes_of(variable)
    return lanes > 1 and (variable.dtype is None or lanes * variable.dtype.itemsize > _SAFE_BYTES)


def use_whole_registers(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Unless told, LLVM cuts each vector in two for some AVX-512 processors, and then spills."""
    if not any(map(_is_wide, kernel.temporary_variables.values())):
        return kernel
    return kernel.copy(preambles=(*kernel.preambles, ("40_kernelgen", _WHOLE_REGISTERS)))


def may_call_with_wide_vectors(program: lp.TranslationUnit) -> bool:
    """For a kernel whose arrays have `vec` axes of the user's choice."""
    kernel = program.default_entrypoint
    arrays = [a for a in kernel.args if isinstance(a, lp.ArrayArg)]
    if not any(map(_is_wide, [*arrays, *kernel.temporary_variables.values()])):
        return False
    nodes = nest.nodes_of(*(getattr(insn, "expression", None) for insn in kernel.instructions))
    return any(isinstance(node, p.Call | p.Power) for node in nodes)


def call_by_halves(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """For a scheduled kernel in which each call has one argument and an instruction of its own.

    t = exp(x)   ->   t = (float16) (exp(x.lo), exp(x.hi))

    On a processor with AVX-512 that its compiler takes for one without, such as AMD's Zen 4, PoCL
    links functions that expect 64 bytes in a register, and passes them in memory.
    """
    kernel = program.default_entrypoint
    instructions, definitions = [], {}
    for insn in kernel.instructions:
        is_call = isinstance(insn, lp.CallInstruction)
        if is_call and _is_wide(result := kernel.get_var_descriptor(insn.assignee_var_names()[0])):
            function = program.callables_table[insn.expression.function.name]
            lanes, size = nest.lanes_of(result), result.dtype.itemsize
            real = "float" if size == 4 else "double"
            symbol = f"kg_wide_{function.name_in_target}_{real}{lanes}"
            parts = ["x"]
            while lanes * size > _SAFE_BYTES * len(parts):
                parts = [f"{part}.{half}" for part in parts for half in ("lo", "hi")]
            definitions[f"50_{symbol}"] = _DEFINITION.format(
                real=real,
                lanes=lanes,
                symbol=symbol,
                function=function.name_in_target,
                parts=", ".join(f"{function.name_in_target}({part})" for part in parts),
            )
            by_halves = nest.DefinedFunction(
                symbol, function.arg_id_to_dtype, name_in_target=symbol
            )
            program = lp.register_callable(program, symbol, by_halves)
            resolved = ResolvedFunction(p.Variable(symbol))
            insn = insn.copy(expression=p.Call(resolved, insn.expression.parameters))
        instructions.append(insn)
    return program.with_kernel(
        kernel.copy(instructions=instructions, preambles=(*kernel.preambles, *definitions.items()))
    )
