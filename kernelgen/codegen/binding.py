"""Give each call in a loopy program its definition from the math library."""

import string
from collections.abc import Callable, Iterator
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

# pyopencl turns a compiler's remarks, on wide vectors and rolled loops for one, into warnings.
_QUIET = """
#ifdef __clang__
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wpsabi"
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wbitwise-conditional-parentheses"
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


class _LibraryFunction(nest.DefinedFunction):
    """It brings its definition, in the language of whatever target the program has by then."""

    def generate_preambles(self, target: lp.TargetBase) -> Iterator[tuple[str, str]]:
        language = "cuda" if isinstance(target, lp.CudaTarget) else "opencl"
        name, _, vector = self.name.removeprefix("kg_").rpartition("_")
        lanes = int(vector.lstrip(string.ascii_lowercase) or 1)
        library, dtype = mathlib.Library(language), self.arg_id_to_dtype[-1].numpy_dtype
        symbol = library.use(name, mathlib.Dialect(language, dtype, lanes))
        alias = f"\n#define {self.name} {symbol}" * (symbol != self.name)
        yield f"50_{self.name}", f"\n{library.text([symbol])}{alias}"


def bind_for_stock_loopy(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """For a user's program, whose target may change after it has been scheduled."""
    kernel = program.default_entrypoint
    is_cuda = isinstance(program.target, lp.CudaTarget)
    bound = bind_functions(program, "cuda" if is_cuda else "opencl")
    functions = {
        name: _LibraryFunction(name, function.arg_id_to_dtype, name_in_target=name)
        for name, function in bound.callables_table.items()
        if isinstance(function, nest.DefinedFunction)
    }
    contracts = [("44_quiet", _QUIET), ("45_contract", _CONTRACT)] * (not is_cuda)
    kernel = bound.default_entrypoint.copy(
        preambles=(*kernel.preambles, *contracts), state=lp.KernelState.INITIAL
    )
    table = constantdict({**bound.callables_table, **functions})
    return bound.copy(callables_table=table).with_kernel(kernel)
