"""From a scheduled loopy program to source text and launch data."""

import warnings
from functools import reduce
from typing import Any

import cgen
import loopy as lp
import pymbolic.primitives as p
from pymbolic.mapper.stringifier import PREC_PRODUCT, PREC_SUM

from kernelgen.runtime.code import Argument, Code, Count, Stage
from kernelgen.transforms import nest
from kernelgen.transforms.loopy_compat import (
    CallKernel,
    CExpressionToCodeMapper,
    CUDACASTBuilder,
    DummyHostASTBuilder,
    OpenCLCASTBuilder,
    get_insn_ids_for_block_at,
    get_subkernel_arg_info,
)


def printed_as_emitted(program: Any) -> Any:
    """The program with a target under which loopy's own tools run the very text of `emit`."""
    return program.copy(target=_PyOpenCLLanesTarget() if _has_lanes(program) else _PyOpenCLTarget())


def _has_lanes(program: Any) -> bool:
    return any(
        nest.lanes_of(t) > 1 for t in program.default_entrypoint.temporary_variables.values()
    )


def emit(program: Any, language: str) -> Code:
    opencl = _LanesTarget if _has_lanes(program) else _OpenCLTarget
    # These two checks are slow. `verify` and the tests run with them on.
    program = lp.set_options(
        program.copy(target=_CudaTarget() if language == "cuda" else opencl()),
        enforce_variable_access_ordered="no_check",
        enforce_array_accesses_within_bounds="no_check",
    )
    with lp.CacheMode(False), warnings.catch_warnings():
        warnings.simplefilter("ignore", lp.LoopyWarning)
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="loopy")
        warnings.filterwarnings("error", message=".*vectorize_failed")
        program = lp.linearize(lp.preprocess_kernel(program))
        source = lp.generate_code_v2(program).device_code()
    kernel = program.default_entrypoint
    stages = [
        _stage(program, position)
        for position, item in enumerate(kernel.linearization)
        if isinstance(item, CallKernel)
    ]
    scratch = {
        name: _count(p.Product((temporary.dtype.itemsize, *temporary.shape)))
        for name, temporary in kernel.temporary_variables.items()
        if temporary.address_space == lp.AddressSpace.GLOBAL
    }
    return Code(source + "\n", stages, scratch)


def _stage(program: Any, position: int) -> Stage:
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
        [*map(_count, groups), *[1] * axes][:axes],
        [*map(int, threads), *[1] * axes][:axes],
    )


def _count(expression: Any) -> Count:
    if isinstance(expression, p.Variable):
        return expression.name
    if isinstance(expression, p.FloorDiv):
        return "//", _count(expression.numerator), _count(expression.denominator)
    if isinstance(expression, p.Sum | p.Product | p.Min | p.Max):
        symbol = {p.Sum: "+", p.Product: "*", p.Min: "min", p.Max: "max"}[type(expression)]
        return reduce(lambda a, b: (symbol, a, b), map(_count, expression.children))
    return int(expression)


class _Printer(CExpressionToCodeMapper):
    """Writes a - b where loopy writes a + -1.0 * b."""

    def map_sum(self, expr: Any, enclosing_prec: int) -> str:
        first, *others = (self.rec(term, PREC_SUM) for term in expr.children)
        text = first + "".join(f" - {t[1:]}" if t.startswith("-") else f" + {t}" for t in others)
        return str(self.parenthesize_if_needed(text, enclosing_prec, PREC_SUM))

    def map_product(self, expr: Any, enclosing_prec: int) -> str:
        text = str(super().map_product(expr, PREC_PRODUCT))
        factor, _, rest = text.partition(" * ")
        if factor in ("-1", "-1.0", "-1.0f") and not rest.startswith("-"):
            text = f"-{rest}"
        return str(self.parenthesize_if_needed(text, enclosing_prec, PREC_PRODUCT))


class _OpenCLBuilder(OpenCLCASTBuilder):
    def get_c_expression_to_code_mapper(self) -> _Printer:
        return _Printer()

    def emit_unroll_hint(self, value: int | None) -> Any:
        # loopy's own hint is an attribute of OpenCL 2, which older compilers ignore.
        return cgen.Pragma(f"unroll {value or ''}".strip())


class _LanesBuilder(_OpenCLBuilder):
    def emit_unroll_hint(self, value: int | None) -> Any:
        if not value:
            return super().emit_unroll_hint(value)
        # With its vectoriser left on, PoCL 7 computes a partly unrolled sum of vectors twice.
        return cgen.Pragma(f"clang loop unroll_count({value}) vectorize(disable)")


class _CudaBuilder(CUDACASTBuilder):
    def wrap_decl_for_address_space(self, decl: Any, address_space: Any) -> Any:
        # loopy marks a scratch array __global__, which in CUDA is only for functions.
        if address_space == lp.AddressSpace.GLOBAL:
            return decl
        return super().wrap_decl_for_address_space(decl, address_space)

    def get_c_expression_to_code_mapper(self) -> _Printer:
        return _Printer()


class _NoHost(DummyHostASTBuilder):
    """Writes no host code. loopy's own stops after the first stage."""

    can_implement_conditionals = True

    def emit_if(self, condition_str: str, ast: Any) -> Any:
        return ast

    def emit_blank_line(self) -> None:
        return None


class _OpenCLTarget(lp.OpenCLTarget):
    def get_host_ast_builder(self) -> _NoHost:
        return _NoHost(self)

    def get_device_ast_builder(self) -> _OpenCLBuilder:
        return _OpenCLBuilder(self)


class _LanesTarget(_OpenCLTarget):
    def get_device_ast_builder(self) -> _LanesBuilder:
        return _LanesBuilder(self)


class _PyOpenCLTarget(lp.PyOpenCLTarget):
    def get_device_ast_builder(self) -> _OpenCLBuilder:
        return _OpenCLBuilder(self)


class _PyOpenCLLanesTarget(lp.PyOpenCLTarget):
    def get_device_ast_builder(self) -> _LanesBuilder:
        return _LanesBuilder(self)


class _CudaTarget(lp.CudaTarget):
    def get_host_ast_builder(self) -> _NoHost:
        return _NoHost(self)

    def get_device_ast_builder(self) -> _CudaBuilder:
        return _CudaBuilder(self)
