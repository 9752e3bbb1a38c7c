"""Rewrite a user's kernel as a plain one with roles, so that every schedule applies to it."""

from collections.abc import Callable

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression
from pytools.tag import Tag

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.loopy_compat import (
    IdentityMapper,
    InameImplementationTag,
    LoopyType,
    ResolvedFunction,
)

#: OpenCL has these under the same name for vectors. PoCL's sin, cos and tan are left out, since
#: a huge argument in one lane spoils a tiny one in another.
_VECTOR_FUNCTIONS = {"sqrt", "rsqrt", "exp", "log", "log10", "fabs", "abs", "floor", "ceil"}
_VECTOR_FUNCTIONS |= {"asin", "acos", "atan", "sinh", "cosh", "tanh"}
_SHORT_LOOP = 16


class _NotPlain(Exception):
    pass


def canonicalize(analysis: LoopAnalysis) -> lp.TranslationUnit | None:
    """The plain program, or None where the kernel has more in it than the transforms know.

    for i                                   for i (Parallel)
        u[i] = sum(j, exp(x[i]*y[j]))   ->      total = 0
                                                for j (Reduction)
                                                    a = x[i];  b = y[j];  t = exp(a*b)
                                                    total = total + t  (Sum)
                                                u[i] = total

    loopy's `realize_reduction` has made the loop. This gives each load and call an instruction
    of its own, since `vec` turns an assignment that mixes them with arithmetic into scalars.
    """
    try:
        return analysis.program.with_kernel(_plain_kernel(analysis))
    except _NotPlain:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlain


def _plain_kernel(analysis: LoopAnalysis) -> lp.LoopKernel:
    kernel, parallel = analysis.kernel, analysis.parallel
    # A trace should show the user's own assignments, and blocked sums add in another order.
    options = kernel.options
    _require(not (options.trace_assignments or options.trace_assignment_values))
    _require(options.allow_fp_reordering)
    _require(analysis.is_typed and 0 < len(parallel) <= 3 and not analysis.along_axes)
    _require((analysis.length(parallel[-1]) or _SHORT_LOOP + 1) > _SHORT_LOOP)
    _require(
        not any(kernel.iname_tags_of_type(name, InameImplementationTag) for name in kernel.inames)
    )
    _require(
        all(t.shape == () and t.initializer is None for t in kernel.temporary_variables.values())
    )
    types = {t.dtype for t in kernel.temporary_variables.values()}
    types |= {
        kernel.arg_dict[name].dtype for name in kernel.get_written_variables() & {*kernel.arg_dict}
    }
    _require(len(types) == 1 and (real_dtype := types.pop()).numpy_dtype.kind == "f")

    fresh, temporaries, instructions = kernel.get_var_name_generator(), {}, []
    nests = [(*parallel, *(n for n in loops if n not in parallel)) for _, loops in analysis.ordered]
    for insn, _ in analysis.ordered:
        _require(isinstance(insn, lp.Assignment) and not insn.predicates and not insn.atomicity)

        def named(expression: Expression, insn: lp.InstructionBase = insn) -> p.Variable:
            variable = p.Variable(fresh("t"))
            temporaries[variable.name] = lp.TemporaryVariable(variable.name, real_dtype, shape=())
            step = nest.assignment(variable, expression, insn.within_inames)
            if isinstance(expression, p.Call):
                step = lp.CallInstruction(
                    (variable,), expression, id="new", within_inames=insn.within_inames
                )
            instructions.append(step)
            return variable

        value = _Flattener(analysis.program, real_dtype, named)(insn.expression)
        is_store = isinstance(insn.assignee, p.Subscript)
        instructions.append(
            nest.assignment(insn.assignee, named(value) if is_store else value, insn.within_inames)
        )

    loops = list(dict.fromkeys(name for order in nests for name in order))
    kernel = nest.in_order(
        kernel,
        instructions,
        domains=_own_domains(analysis, loops),
        inames={name: kernel.inames[name].copy(tags=frozenset()) for name in loops},
        temporary_variables={
            name: temporary.copy(address_space=lp.AddressSpace.PRIVATE)
            for name, temporary in (temporaries | dict(kernel.temporary_variables)).items()
        },
        loop_priority=frozenset(order for order in nests if len(order) > 1),
    )
    return _with_roles(kernel, analysis).tagged(roles.Plain())


def _own_domains(analysis: LoopAnalysis, loops: list[str]) -> list[isl.BasicSet]:
    """One interval for each loop, where the kernel's domains are products of intervals."""
    kernel, domains = analysis.kernel, {}
    for domain in kernel.domains:
        _require(not domain.dim(isl.dim_type.div))
        _require({*domain.get_var_names(isl.dim_type.param)} <= kernel.arg_dict.keys())
        names = domain.get_var_names(isl.dim_type.set)
        limits: dict[str, list[int]] = {name: [] for name in names}
        for constraint in domain.get_constraints():
            involved = {
                n: c for n, c in constraint.get_coefficients_by_name().items() if n in names
            }
            _require(len(involved) == 1 and not constraint.is_equality())
            ((name, coefficient),) = involved.items()
            limits[name].append(coefficient.to_python())
        for name in names:
            _require(sorted(limits[name]) == [-1, 1])
            domains[name] = nest.interval(name, *nest.bounds(kernel, name))
    return [domains[name] for name in loops]


class _Flattener(IdentityMapper):
    """Gives each load and call an instruction, and admits only what can go in SIMD lanes."""

    def __init__(
        self,
        program: lp.TranslationUnit,
        real_dtype: LoopyType,
        named: Callable[[Expression], p.Variable],
    ) -> None:
        super().__init__()
        self.program, self.real_dtype, self.named = program, real_dtype, named

    def rec(self, expr: Expression) -> Expression:
        known = (p.Sum, p.Product, p.Quotient, p.Power, p.Call, p.Subscript, p.Variable)
        _require(isinstance(expr, known) or p.is_constant(expr))
        return super().rec(expr)

    __call__ = rec

    def map_constant(self, expr: Expression) -> Expression:
        _require(
            not isinstance(expr, complex)
            and getattr(expr, "dtype", self.real_dtype.numpy_dtype).itemsize
            <= self.real_dtype.itemsize
        )
        return expr

    def map_variable(self, expr: p.Variable) -> Expression:
        kernel = self.program.default_entrypoint
        _require(
            expr.name not in kernel.inames
            and kernel.get_var_descriptor(expr.name).dtype == self.real_dtype
        )
        return expr

    def map_subscript(self, expr: p.Subscript) -> Expression:
        self.map_variable(expr.aggregate)
        return self.named(expr)

    def map_power(self, expr: p.Power) -> Expression:
        _require(isinstance(expr.exponent, int) and 2 <= expr.exponent <= 8)
        return self.named(p.Product((self.named(self.rec(expr.base)),) * expr.exponent))

    def map_call(self, expr: p.Call) -> Expression:
        _require(isinstance(expr.function, ResolvedFunction))
        function = self.program.callables_table[expr.function.name]
        _require(
            function.name in _VECTOR_FUNCTIONS and function.arg_id_to_dtype[-1] == self.real_dtype
        )
        return self.named(p.Call(expr.function, tuple(map(self.rec, expr.parameters))))


def _with_roles(kernel: lp.LoopKernel, analysis: LoopAnalysis) -> lp.LoopKernel:
    parallel = analysis.parallel
    sequential = [name for name in kernel.inames if name not in parallel]
    lengths = {name: analysis.length(name) for name in kernel.inames}
    tags: list[tuple[str, Tag]] = [(name, roles.Parallel()) for name in parallel]
    sums = _sums(kernel, sequential[0]) if len(sequential) == 1 else []
    is_short = [name for name in sequential if (lengths[name] or _SHORT_LOOP + 1) <= _SHORT_LOOP]
    if sums and len(parallel) > 1 and _separates(kernel, sequential[0], parallel[-2:]):
        tags += [(name, roles.Tiled()) for name in parallel[-2:]]
        tags += [(name, roles.AtMost(length)) for name, length in lengths.items() if length]
    elif is_short or not sums:
        return lp.tag_inames(kernel, tags + [(name, roles.Unrolled()) for name in is_short])
    kernel = kernel.copy(
        instructions=[
            insn.tagged(roles.Sum()) if insn in sums else insn for insn in kernel.instructions
        ]
    )
    return lp.tag_inames(kernel, [*tags, (sequential[0], roles.Reduction())])


def _sums(kernel: lp.LoopKernel, loop: str) -> list[lp.InstructionBase]:
    """The instructions `total = total + term`, if those are all that the loop carries or leaves."""
    before, body, after = nest.around(kernel, loop)
    defined: set[str] = set()
    sums = []
    for insn in body:
        name, terms = insn.assignee_var_names()[0], list(getattr(insn.expression, "children", ()))
        starts = [i.expression for i in before if name in i.assignee_var_names()]
        is_sum = isinstance(insn.expression, p.Sum) and terms[0] == p.Variable(name)
        if is_sum and starts == [0] and name not in nest.get_dependencies(tuple(terms[1:])):
            sums.append(insn)
        elif (
            insn.read_dependency_names() & {*nest.written(body)}
        ) - defined or name in kernel.arg_dict:
            return []
        else:
            defined.add(name)
    totals = nest.written(sums)
    is_private = all(defined.isdisjoint(insn.read_dependency_names()) for insn in after)
    is_alone = all(len([i for i in body if name in i.dependency_names()]) == 1 for name in totals)
    is_nested = len({insn.within_inames for insn in body}) == 1
    return sums if is_private and is_alone and is_nested else []


def _separates(kernel: lp.LoopKernel, loop: str, pair: list[str]) -> bool:
    """Whether this is a matrix product in kind: no load in the sum depends on both loops."""
    before, body, _ = nest.around(kernel, loop)
    loads = [insn for insn in before + body if isinstance(insn.expression, p.Subscript)]
    outputs = kernel.get_written_variables() & {*kernel.arg_dict}
    return (
        all(nest.bounds(kernel, name)[0] == 0 for name in (loop, *pair))
        and outputs.isdisjoint(nest.written(before))
        and not any({*pair} <= insn.read_dependency_names() for insn in loads)
        and all(any(name in insn.read_dependency_names() for insn in loads) for name in pair)
    )
