"""From a scheduled loopy program to source text and launch data."""

import re
import warnings
from collections.abc import Iterator
from functools import reduce

import cgen
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.codegen.targets import KernelFunction, target_for
from kernelgen.errors import InputError
from kernelgen.runtime.code import Argument, Code, Count, Definition, Stage
from kernelgen.transforms.loopy_compat import (
    CallKernel,
    get_insn_ids_for_block_at,
    get_subkernel_arg_info,
    ignoring_loopy_warnings,
    process_preambles,
    without_loopys_prompt,
)

#: Keywords of C, C++ and OpenCL, and the functions and macros that generated code calls.
_RESERVED = re.compile(
    r"""(kg|loopy|as|convert|get|cl|native)_\w*
    | (u?(char|short|int|long)|half|float|double|bool)\d*
    | alignas | alignof | and | asm | auto | bitand | bitor | break | case | catch | class | compl
    | const | constant | constexpr | continue | decltype | default | delete | do | else | enum
    | explicit | export | extern | false | for | friend | generic | global | goto | if | inline
    | kernel | local | main | mutable | namespace | new | noexcept | not | nullptr | operator | or
    | pipe | private | protected | public | read_only | read_write | register | restrict | return
    | signed | size_t | sizeof | static | struct | switch | template | this | throw | true | try
    | typedef | typeid | typename | typeof | union | unsigned | using | virtual | void | volatile
    | while | write_only | xor | barrier | gid | lid | bIdx | tIdx | blockIdx | threadIdx
    | INFINITY | NAN | (a?(sin|cos|tan)h? | atan2 | copysign | erfc? | exp2? | f?abs | floor | fma
    | abs_diff | all | any | ceil | clamp | cross | distance | dot | length | mad | mix | normalize
    | rotate | round | select | shuffle | sign | smoothstep | step | trunc | upsample
    | cbrt | expm1 | f?max | f?min | hypot | log(1p)? | pow | r?sqrt)f?""",
    re.VERBOSE,
)


def printed_as_emitted(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """The program with a target under which loopy's own tools run the very text of `emit`."""
    return program.copy(target=target_for(program, "pyopencl"))


def emit(program: lp.TranslationUnit, language: str, name: str | None = None) -> Code:
    """The functions are called `name`, `name_stage2`, ..., by default after the kernel.

    Sources with different names compile together in one file. Raises `InputError` for a name that
    no function can have.
    """
    if name is not None:
        check_name(name)
    # These two checks are slow. `verify` and the tests run with them on.
    program = lp.set_options(
        program.copy(target=target_for(program, language)),
        enforce_variable_access_ordered="no_check",
        enforce_array_accesses_within_bounds="no_check",
    )
    with lp.CacheMode(False), ignoring_loopy_warnings(), without_loopys_prompt():
        warnings.filterwarnings("error", message=".*vectorize_failed")
        program = _with_stage_names(lp.linearize(lp.preprocess_kernel(program)), name)
        generated = lp.generate_code_v2(program)
    definitions = (f.definition for part in generated.device_programs for f in _functions(part.ast))
    kernel = program.default_entrypoint
    stages = [
        _stage(program, position, next(definitions))
        for position, item in enumerate(kernel.linearization)
        if isinstance(item, CallKernel)
    ]
    scratch = {
        name: count_of(p.Product((temporary.dtype.itemsize, *temporary.shape)))
        for name, temporary in kernel.temporary_variables.items()
        if temporary.address_space == lp.AddressSpace.GLOBAL
    }
    preamble = "".join(process_preambles(generated.device_preambles))
    return Code(generated.device_code() + "\n", stages, scratch, preamble)


def check_name(name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise InputError(f"a name is a letter and then letters, digits or _, not {name!r}")
    if _RESERVED.fullmatch(name):
        raise InputError(f"{name!r} already has a meaning in the code; choose another name")


def _with_stage_names(program: lp.TranslationUnit, name: str | None) -> lp.TranslationUnit:
    """`rename_callable` would not do: loopy numbers a function that has a variable's name."""
    kernel = program.default_entrypoint
    name, items = name or kernel.name, list(kernel.linearization)
    calls = [k for k, item in enumerate(items) if isinstance(item, CallKernel)]
    for stage, k in enumerate(calls, start=1):
        items[k] = CallKernel(name if stage == 1 else f"{name}_stage{stage}")
    return program.with_kernel(kernel.copy(linearization=items))


def _functions(node: cgen.Generable) -> Iterator[KernelFunction]:
    for item in node.contents if isinstance(node, cgen.Collection) else [node]:
        assert isinstance(item, KernelFunction)
        yield item


def _stage(program: lp.TranslationUnit, position: int, definition: Definition) -> Stage:
    kernel = program.default_entrypoint
    function = kernel.linearization[position].kernel_name
    passed = get_subkernel_arg_info(kernel, function)
    variables = [kernel.get_var_descriptor(name) for name in passed.passed_names]
    groups, threads = kernel.get_grid_sizes_for_insn_ids_as_exprs(
        get_insn_ids_for_block_at(kernel.linearization, position), program.callables_table
    )
    axes = max(len(groups), len(threads), 1)
    return Stage(
        function,
        [
            Argument(
                v.name,
                v.dtype.numpy_dtype.name,
                not isinstance(v, lp.ValueArg),
                v.name in passed.written_names,
            )
            for v in variables
        ],
        [*map(count_of, groups), *[1] * axes][:axes],
        [*map(int, threads), *[1] * axes][:axes],
        definition,
    )


def count_of(expression: Expression) -> Count:
    if isinstance(expression, p.Variable):
        return expression.name
    if isinstance(expression, p.FloorDiv):
        return "//", count_of(expression.numerator), count_of(expression.denominator)
    if isinstance(expression, p.Sum | p.Product | p.Min | p.Max):
        symbol = {p.Sum: "+", p.Product: "*", p.Min: "min", p.Max: "max"}[type(expression)]
        return reduce(lambda a, b: (symbol, a, b), map(count_of, expression.children))
    return int(expression)
