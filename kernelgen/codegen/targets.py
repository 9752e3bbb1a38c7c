"""loopy's OpenCL and CUDA targets, made to write code that people can read and paste together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cgen
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.codegen import mathlib
from kernelgen.codegen.expressions import IndexTidier, Printer, ToCuda, ToOpenCL, plus
from kernelgen.codegen.scopes import localize
from kernelgen.codegen.statements import CountedLoop, Nest, Reader, written_out
from kernelgen.runtime.code import Definition
from kernelgen.transforms import nest, roles
from kernelgen.transforms.loopy_compat import (
    POD,
    Barrier,
    CFamilyASTBuilder,
    CodeGenerationResult,
    CodeGenerationState,
    CUDACASTBuilder,
    DummyHostASTBuilder,
    LoopyType,
    OpenCLCASTBuilder,
    PreambleInfo,
    gather_schedule_block,
)

Preambles = Iterator[tuple[str, str]]

#: C allows a macro to be defined again in the same words.
_GRID_MACROS = {
    "gid": "#define gid(N) (({}) get_group_id(N))",
    "lid": "#define lid(N) (({}) get_local_id(N))",
    "bIdx": "#define bIdx(N) (({}) blockIdx.N)",
    "tIdx": "#define tIdx(N) (({}) threadIdx.N)",
}
#: loopy's own come four at a time, from macros. These divide by a positive number.
_DIVISIONS = {
    "loopy_floor_div_pos_b": "(a < 0 ? a - (b - 1) : a) / b",
    "loopy_mod_pos_b": "a % b < 0 ? a % b + b : a % b",
}


def target_for(program: lp.TranslationUnit, language: str) -> lp.TargetBase:
    """For "opencl", "cuda", or "pyopencl", under which loopy's own tools can run the code."""
    temporaries = program.default_entrypoint.temporary_variables.values()
    if language == "cuda":
        return _CudaTarget()
    has_lanes = any(nest.lanes_of(temporary) > 1 for temporary in temporaries)
    return _OpenCLTarget(has_lanes) if language == "opencl" else _PyOpenCLTarget(has_lanes)


class KernelFunction(cgen.FunctionBody):
    """A function that also keeps its parts."""

    definition: Definition


class _Signature(cgen.FunctionDeclaration):
    def get_decl_pair(self) -> tuple[list[str], str]:
        lines, name = self.subdecl.get_decl_pair()
        arguments = ",".join(f"\n    {argument.inline()}" for argument in self.arg_decls)
        return lines, f"{name}({arguments})"


class _Builder(CFamilyASTBuilder):
    language: str

    def get_c_expression_to_code_mapper(self) -> Printer:
        return Printer()

    def preamble_generators(self) -> list[Callable[[PreambleInfo], Preambles]]:
        return [self._preambles]

    def _preambles(self, info: PreambleInfo) -> Preambles:
        """Only what the code uses, and all of it safe to meet twice in a file."""
        type_name = self.target.dtype_to_typename
        for used in info.seen_functions:
            if used.name in _GRID_MACROS:
                macro = _GRID_MACROS[used.name].format(type_name(info.kernel.index_dtype))
                yield f"00_{used.name}", macro
            elif used.name in _DIVISIONS:
                kind = type_name(used.result_dtypes[0])
                head = f"{self.preamble_function_qualifier} {kind} {used.c_name}"
                text = f"{head}({kind} a, {kind} b) {{ return {_DIVISIONS[used.name]}; }}"
                yield f"60_{used.c_name}", mathlib.guarded(used.c_name, text)
            elif used.name in mathlib.CUDA_CONSTANTS and self.language == "cuda":
                yield f"10_{used.name}", mathlib.CUDA_CONSTANTS[used.name]
        others = {used for used in info.seen_functions if used.name not in _DIVISIONS}
        for generator in super().preamble_generators():
            for tag, text in generator(replace(info, seen_functions=others)):
                if tag.startswith(("04_", "07_", "08_")):
                    yield tag, mathlib.guarded(f"kg_{tag}", text)
                elif tag != "00_declare_gid_lid":
                    yield tag, text

    def emit_barrier(
        self, synchronization_kind: str, mem_kind: str, comment: str
    ) -> cgen.Generable:
        # loopy's comment names any one of the barrier's reasons, in the order of a set.
        return super().emit_barrier(synchronization_kind, mem_kind, "")

    def emit_assignment(self, state: CodeGenerationState, insn: lp.Assignment) -> cgen.Generable:
        written = state.kernel.temporary_variables.get(insn.assignee_name)
        if written and written.address_space == lp.AddressSpace.LOCAL:
            insn = insn.tagged(roles.Comment("The group's threads fill the tiles that they share."))
        return _with_comments(insn, super().emit_assignment(state, insn))

    def emit_multiple_assignment(
        self, state: CodeGenerationState, insn: lp.CallInstruction
    ) -> cgen.Generable:
        return _with_comments(insn, super().emit_multiple_assignment(state, insn))

    def emit_sequential_loop(
        self,
        state: CodeGenerationState,
        iname: str,
        iname_dtype: LoopyType,
        lbound: Expression,
        ubound: Expression,
        inner: cgen.Generable,
        hints: Sequence[cgen.Generable],
    ) -> CountedLoop:
        start, last = (
            IndexTidier()(state.expression_to_code_mapper(bound, type_context="i").expr)
            for bound in (lbound, ubound)
        )
        index = POD(self, iname_dtype, iname)
        return CountedLoop(Nest((), plus(last, 1), p.Variable(iname), start, index, hints), inner)

    def get_function_definition(
        self,
        state: CodeGenerationState,
        result: CodeGenerationResult,
        position: int,
        declaration: cgen.NestedDeclarator,
        body: cgen.Block,
    ) -> cgen.Generable:
        kernel = state.kernel
        declarators = [node for node in body.contents if isinstance(node, cgen.Declarator)]
        spaces = {name: t.address_space for name, t in kernel.temporary_variables.items()}
        local = {d.name: d for d in declarators if spaces[d.name] == lp.AddressSpace.LOCAL}
        private = {d.name: d for d in declarators if d.name not in local}
        others = cgen.Block(
            [node for node in body.contents if not isinstance(node, cgen.Declarator)]
        )
        index = POD(self, kernel.index_dtype, "")
        nodes = written_out(localize(Reader(kernel).read(others), private, kernel, index))

        holder = declaration
        while not isinstance(holder.subdecl, cgen.FunctionDeclaration):
            holder = holder.subdecl
        holder.subdecl = _Signature(holder.subdecl.subdecl, holder.subdecl.arg_decls)
        body = cgen.Block([*local.values(), *[cgen.Line()] * bool(local), *nodes])
        whole = super().get_function_definition(state, result, position, declaration, body)
        if not isinstance(whole, cgen.FunctionBody):
            # It has tables of constants before it, which no builder of ours makes.
            return whole
        function = KernelFunction(declaration, body)
        items = gather_schedule_block(kernel.linearization, position)[0]
        function.definition = Definition(
            [argument.inline() for argument in holder.subdecl.arg_decls],
            str(cgen.Block(nodes)),
            {name: str(declarator) for name, declarator in local.items()},
            has_barriers=any(isinstance(item, Barrier) for item in items),
        )
        return function


def _with_comments(insn: lp.InstructionBase, statement: cgen.Generable) -> cgen.Generable:
    texts = sorted(tag.text for tag in insn.tags_of_type(roles.Comment))
    return cgen.Block([*map(cgen.LineComment, texts), statement]) if texts else statement


class _OpenCLBuilder(_Builder, OpenCLCASTBuilder):
    language = "opencl"

    def get_expression_to_c_expression_mapper(self, state: CodeGenerationState) -> ToOpenCL:
        return ToOpenCL(state)

    def emit_unroll_hint(self, value: int | None) -> cgen.Pragma:
        if value and self.target.has_lanes:
            # With its vectoriser left on, PoCL 7 computes a partly unrolled sum of vectors twice.
            return cgen.Pragma(f"clang loop unroll_count({value}) vectorize(disable)")
        # loopy's own hint is an attribute of OpenCL 2, which older compilers ignore.
        return cgen.Pragma(f"unroll {value or ''}".strip())


class _CudaBuilder(_Builder, CUDACASTBuilder):
    language = "cuda"

    def get_expression_to_c_expression_mapper(self, state: CodeGenerationState) -> ToCuda:
        return ToCuda(state)

    def wrap_decl_for_address_space(
        self, decl: cgen.Declarator, address_space: lp.AddressSpace
    ) -> cgen.Declarator:
        # loopy marks a scratch array __global__, which in CUDA is only for functions.
        if address_space == lp.AddressSpace.GLOBAL:
            return decl
        return super().wrap_decl_for_address_space(decl, address_space)


class _NoHost(DummyHostASTBuilder):
    """Writes no host code. loopy's own stops after the first stage."""

    can_implement_conditionals = True

    def emit_if(self, condition_str: str, ast: cgen.Generable) -> cgen.Generable:
        return ast

    def emit_blank_line(self) -> None:
        return None


class _OpenCLDeviceCode(lp.OpenCLTarget):
    hash_fields = comparison_fields = (*lp.OpenCLTarget.hash_fields, "has_lanes")

    def __init__(self, has_lanes: bool) -> None:
        super().__init__()
        self.has_lanes = has_lanes

    def get_device_ast_builder(self) -> _OpenCLBuilder:
        return _OpenCLBuilder(self)


class _OpenCLTarget(_OpenCLDeviceCode):
    def get_host_ast_builder(self) -> _NoHost:
        return _NoHost(self)


class _PyOpenCLTarget(_OpenCLDeviceCode, lp.PyOpenCLTarget):
    """The same device code, with loopy's own host code."""


class _CudaTarget(lp.CudaTarget):
    def get_host_ast_builder(self) -> _NoHost:
        return _NoHost(self)

    def get_device_ast_builder(self) -> _CudaBuilder:
        return _CudaBuilder(self)
