"""Give each call in a loopy program its definition from the math library."""

import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict

from kernelgen.codegen import mathlib
from kernelgen.transforms import nest, roles

# Without it clang fuses a multiplication and an addition only within one statement.
# NVIDIA's compiler does better by itself, and with it stops fusing at all.
_CONTRACT = """
#if defined(__clang__) && !defined(__NVPTX__)
#pragma clang fp contract(fast)
#endif"""


def bind_functions(
    program: lp.TranslationUnit, language: str, plain: bool = False
) -> lp.TranslationUnit:
    """Each call gets the form for its own SIMD width, so this comes after the schedule."""
    kernel = program.default_entrypoint
    library, instructions, functions = mathlib.Library(language), [], {}
    quick = mathlib.ROUGH * bool(kernel.tags_of_type(roles.Rough)) + mathlib.QUICK
    for insn in kernel.instructions:
        if isinstance(insn, lp.CallInstruction):
            result = kernel.temporary_variables[insn.assignee_var_names()[0]]
            dialect = mathlib.Dialect(
                language, result.dtype.numpy_dtype, nest.lanes_of(result), plain
            )
            prefix = quick if nest.has_role(insn, roles.Quick) else ""
            symbol = library.use(prefix + insn.expression.function.name, dialect)
            places = range(-len(insn.assignees), len(insn.expression.parameters))
            functions[symbol] = nest.DefinedFunction(
                symbol, constantdict(dict.fromkeys(places, result.dtype)), name_in_target=symbol
            )
            insn = insn.copy(expression=p.Call(p.Variable(symbol), insn.expression.parameters))
        instructions.append(insn)
    preambles = [("50_kernelgen", f"\n\n{library.text(functions)}")] * bool(functions)
    preambles += [("45_contract", _CONTRACT)] * (language == "opencl")
    program = program.with_kernel(
        kernel.copy(
            instructions=instructions,
            # Its functions now have one width, so no schedule may put them in lanes again.
            tags=kernel.tags - {roles.Plain()},
            preambles=(*kernel.preambles, *preambles),
        )
    )
    for symbol, function in functions.items():
        program = lp.register_callable(program, symbol, function)
    return program
