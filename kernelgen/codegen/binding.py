"""Give each call in a loopy program its definition from the math library."""

from collections.abc import Callable
from functools import partial

import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict
from pymbolic.typing import Expression

from kernelgen.codegen import mathlib
from kernelgen.transforms import nest, roles
from kernelgen.transforms.loopy_compat import IdentityMapper

# Without it clang fuses a multiplication and an addition only within one statement.
# NVIDIA's compiler does better by itself, and with it stops fusing at all.
_CONTRACT = """
#if defined(__clang__) && !defined(__NVPTX__)
#pragma clang fp contract(fast)
#endif"""


class _Reciprocals(IdentityMapper):
    """Writes each 1 / x as a call."""

    def __init__(self, call: Callable[[Expression], Expression]) -> None:
        super().__init__()
        self._call = call

    def map_quotient(self, expr: p.Quotient) -> Expression:
        if expr.numerator != 1:
            return super().map_quotient(expr)
        return self._call(self.rec(expr.denominator))


def bind_functions(
    program: lp.TranslationUnit, language: str, plain: bool = False
) -> lp.TranslationUnit:
    """Each call gets the form for its own SIMD width, so this comes after the schedule."""
    kernel = program.default_entrypoint
    library, instructions, functions = mathlib.Library(language), [], {}
    quick = mathlib.ROUGH * bool(kernel.tags_of_type(roles.Rough)) + mathlib.QUICK

    def bound(name: str, dialect: mathlib.Dialect, results: int, *arguments: Expression) -> p.Call:
        symbol, dtype = library.use(name, dialect), lp.to_loopy_type(dialect.real_dtype)
        types = constantdict(dict.fromkeys(range(-results, len(arguments)), dtype))
        functions[symbol] = nest.DefinedFunction(symbol, types, name_in_target=symbol)
        return p.Call(p.Variable(symbol), arguments)

    for insn in kernel.instructions:
        is_approximate = nest.has_role(insn, roles.Approximate)
        if isinstance(insn, lp.CallInstruction) or is_approximate:
            result = kernel.temporary_variables[insn.assignee_var_names()[0]]
            dialect = mathlib.Dialect(
                language, result.dtype.numpy_dtype, nest.lanes_of(result), plain
            )
        if is_approximate and dialect.divides_slowly:
            reciprocal = partial(bound, mathlib.APPROXIMATE + "reciprocal", dialect, 1)
            insn = insn.copy(expression=_Reciprocals(reciprocal)(insn.expression))
        if isinstance(insn, lp.CallInstruction):
            prefix = mathlib.APPROXIMATE * is_approximate + quick * nest.has_role(insn, roles.Quick)
            name, arguments = prefix + insn.expression.function.name, insn.expression.parameters
            insn = insn.copy(expression=bound(name, dialect, len(insn.assignees), *arguments))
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
