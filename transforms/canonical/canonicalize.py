"""Rewrite a user's kernel as a plain one with roles, so that every schedule applies to it."""

import islpy as isl
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression
from pytools.tag import Tag

from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.analysis.accesses import Statement, subtracts_a_symbol
from kernelgen.transforms.analysis.loops import SHORT, LoopAnalysis
from kernelgen.transforms.canonical.flatten import Flattener
from kernelgen.transforms.canonical.unroll import (
    NotPlain,
    in_parallel_loops,
    require,
    unrolled,
    with_sums_in_temporaries,
)
from kernelgen.transforms.loopy_compat import set_to_cond_expr
from kernelgen.transforms.nests.draft import Draft, assign, only_if

#: loopy takes seconds to build a kernel of more operations than this.
_MOST_OPERATIONS = 600


@steps.step("Write short loops out, and give each load and each call an instruction of its own.")
def canonicalize(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """The plain program, or this one if it has more in it than the passes know.

    for i                                       for i (Parallel)
        for j                                       total = 0;  x_0 = x[0, i];  x_1 = x[1, i]
            for k < 2                               for j (Reduction)
                d[k] = x[k, i] - y[k, j]    ->          y_0 = y[0, j];  d_0 = x_0 - y_0;  ...
            total += 1/sqrt(d[0]**2 + ...)              t = rsqrt(d_0*d_0 + d_1*d_1)
        u[i] = total                                    total = total + t  (Sum)
                                                    u[i] = total

    Its calls are to the math library, which gives them their definitions after the schedule.
    """
    analysis = LoopAnalysis(program)
    # A matrix product keeps even a short sum as a loop.
    is_product = len(analysis.loops) - len(analysis.parallel) == 1 < len(analysis.parallel)
    for longest in (*[0] * is_product, 2 * SHORT, SHORT, 4, 0):
        try:
            kernel = _plain_kernel(analysis, longest)
        except NotPlain:
            continue
        if not is_product or nest.loops_with(kernel, roles.Tiled):
            return program.with_kernel(kernel)
        is_product = False
    return program


def _short_loops(analysis: LoopAnalysis, statements: list[Statement], longest: int) -> set[str]:
    def is_short(loop: str) -> bool:
        most = min(longest, SHORT) if loop in analysis.parallel else longest
        bounds = nest.bounds(analysis.kernel, loop)
        return all(isinstance(bound, int) for bound in bounds) and analysis.count([loop]) <= most

    return {
        loop
        for loop in filter(is_short, analysis.loops)
        if loop in analysis.parallel
        or all(all(map(is_short, ns[ns.index(loop) :])) for _, ns in statements if loop in ns)
    }


def _plain_kernel(analysis: LoopAnalysis, longest: int) -> lp.LoopKernel:
    kernel, draft = analysis.kernel, Draft(analysis.program)
    require(analysis.parallel and all(map(analysis.is_box, analysis.loops)))
    real_dtype = _real_dtype(kernel)
    statements = in_parallel_loops(analysis)
    short = _short_loops(analysis, statements, longest)
    parallel = [loop for loop in analysis.parallel if loop not in short]
    require(0 < len(parallel) <= 3 and not analysis.is_short(parallel[-1]))
    require(not short or analysis.work(statements, {*analysis.loops} - short) <= _MOST_OPERATIONS)

    # loopy's domains also bound the sizes, as they do once one of their loops has gone.
    statements = [only_if(s, *_conditions_on_sizes(analysis, s)) for s in statements]
    statements = unrolled(analysis, draft, statements, short)
    statements = with_sums_in_temporaries(draft, statements, tuple(parallel))
    statements = Flattener(draft, statements, len(parallel), real_dtype).result()
    numbered = [insn.copy(id=str(k)) for k, (insn, _) in enumerate(statements)]
    statements = [
        statements[int(insn.id)] for insn in nest.without_unused(numbered, kernel.arg_dict)
    ]
    require(statements)

    loops = dict.fromkeys(loop for _, loops in statements for loop in loops)
    bounds = {loop: nest.bounds(kernel, loop) for loop in loops}
    draft.domains = [nest.interval(loop, 0, end - start) for loop, (start, end) in bounds.items()]
    shift = nest.substitution({n: p.Variable(n) + a for n, (a, _) in bounds.items() if a != 0})
    statements = [Statement(shift(insn), loops) for insn, loops in statements]
    statements = _with_counts(
        draft, statements, {n: b - a for n, (a, b) in bounds.items() if n not in parallel}
    )
    untagged = {loop: kernel.inames[loop].copy(tags=frozenset()) for loop in loops}
    kernel = draft.result(statements, inames=untagged).default_entrypoint
    return _with_roles(_with_careful_calls(kernel), analysis, parallel).tagged(roles.Plain())


def _with_counts(
    draft: Draft, statements: list[Statement], lengths: dict[str, Expression]
) -> list[Statement]:
    """A lone inner loop whose length subtracts a size gets that length in a variable.

    isl would write the number of its blocks with a multiple of that size, which overflows.
    """
    for loop, length in lengths.items() if len(lengths) == 1 else ():
        if subtracts_a_symbol(length):
            count = draft.array(f"{loop}_count", draft.kernel.index_dtype)
            draft.domains[draft.home_of(loop)] = nest.interval(loop, 0, count)
            first = next(k for k, (_, loops) in enumerate(statements) if loop in loops)
            counted = assign(count, length, statements[first].loops[:-1])
            return [*statements[:first], counted, *statements[first:]]
    return statements


def _real_dtype(kernel: lp.LoopKernel) -> np.dtype:
    written = (kernel.get_var_descriptor(name).dtype for name in kernel.get_written_variables())
    dtypes = [dtype.numpy_dtype for dtype in written]
    require({dtype.kind for dtype in dtypes} <= {*"biuf"} and "f" in {d.kind for d in dtypes})
    real_dtype = max((dtype for dtype in dtypes if dtype.kind == "f"), key=lambda d: d.itemsize)
    require(real_dtype.itemsize in (4, 8))
    return real_dtype


def _conditions_on_sizes(analysis: LoopAnalysis, statement: Statement) -> list[Expression]:
    """For a store, the constraints of its loops' domains that name no loop."""
    kernel = analysis.kernel
    if kernel.arg_dict.keys().isdisjoint(statement.insn.assignee_var_names()):
        return []
    homes = sorted(
        {kernel.get_home_domain_index(loop) for loop in statement.loops if loop in kernel.inames}
    )
    return [
        set_to_cond_expr(isl.Set.universe(domain.space).add_constraint(constraint))
        for domain in map(kernel.domains.__getitem__, homes)
        for constraint in domain.get_constraints()
        if not constraint.involves_dims(isl.dim_type.set, 0, domain.dim(isl.dim_type.set))
    ]


def _with_careful_calls(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """A comparison loses a NaN, and so may a power or a function that we do not know."""
    hiding: list[Expression] = []
    for insn in kernel.instructions:
        is_power = isinstance(insn, lp.CallInstruction) and insn.expression.function.name in (
            "pow",
            "hypot",
        )
        nodes = nest.nodes_of(insn.expression)
        hiding += nodes[:1] if is_power or nest.has_role(insn, roles.ByLane) else []
        hiding += (node for node in nodes if isinstance(node, p.Comparison | p.Subscript))
    feeding = nest.without_unused(kernel.instructions, nest.get_dependencies(tuple(hiding)))
    calls = {insn.id for insn in feeding if isinstance(insn, lp.CallInstruction)}
    return kernel.copy(
        instructions=[
            i.tagged(roles.Careful()) if i.id in calls else i for i in kernel.instructions
        ]
    )


def _with_roles(
    kernel: lp.LoopKernel, analysis: LoopAnalysis, parallel: list[str]
) -> lp.LoopKernel:
    sequential = [name for name in kernel.inames if name not in parallel]
    tags: list[tuple[str, Tag]] = [(name, roles.Parallel()) for name in parallel]
    short = [name for name in sequential if analysis.is_short(name)]
    reduces = len(sequential) == 1 and _only_reduces(kernel, sequential[0])
    if reduces and len(parallel) > 1 and _separates(kernel, sequential[0], parallel[-2:]):
        tags += [(name, roles.Tiled()) for name in parallel[-2:]]
    elif short or not reduces:
        reduces = False
        tags += [(name, roles.Unrolled()) for name in short]
    tags += [(n, roles.AtMost(length)) for n in kernel.inames if (length := analysis.length(n))]
    if reduces:
        return lp.tag_inames(kernel, [*tags, (sequential[0], roles.Reduction())])
    plain = [
        i.copy(tags=i.tags - {roles.Sum(), *i.tags_of_type(roles.Fold)})
        for i in kernel.instructions
    ]
    return lp.tag_inames(kernel.copy(instructions=plain), tags)


def _only_reduces(kernel: lp.LoopKernel, loop: str) -> bool:
    """Whether its sums, which start at zero, and its folds are all that it carries or leaves."""
    before, body, after = nest.around(kernel, loop)
    merges = [i for i in body if nest.has_role(i, roles.Sum) or nest.has_role(i, roles.Fold)]
    totals, others = nest.written(merges), [insn for insn in body if insn not in merges]
    for name in totals:
        users = [insn for insn in before + body if name in insn.dependency_names()]
        start, *updates = users
        is_sum = all(nest.has_role(insn, roles.Sum) for insn in updates)
        if start not in before or not all(insn in merges for insn in updates):
            return False
        if not (start.expression == 0 if is_sum else len(updates) == 1):
            return False
        if any(insn.assignee_var_names() != (name,) for insn in users):
            return False
    defined: set[str] = set()
    for insn in body:
        if insn.read_dependency_names() & {*nest.written(others)} - defined:
            return False
        defined |= {*insn.assignee_var_names()} - {*totals}
    leaves = any(defined & insn.read_dependency_names() for insn in after)
    return bool(totals) and not leaves and defined.isdisjoint(kernel.arg_dict)


def _separates(kernel: lp.LoopKernel, loop: str, pair: list[str]) -> bool:
    """Whether this is a matrix product in kind: no load in the sum depends on both loops."""
    before, body, _ = nest.around(kernel, loop)
    summed = nest.without_unused(before + body, nest.written(body))
    loads = [insn for insn in summed if isinstance(insn.expression, p.Subscript)]
    outputs = kernel.get_written_variables() & {*kernel.arg_dict}
    return (
        len({temporary.dtype for temporary in kernel.temporary_variables.values()}) == 1
        and not any(i.predicates or i.tags_of_type(roles.Fold) for i in kernel.instructions)
        and not any(nest.has_role(insn, roles.ByLane) for insn in summed)
        and outputs.isdisjoint(nest.written(before))
        and not any({*pair} <= insn.read_dependency_names() for insn in loads)
        and all(any(name in insn.read_dependency_names() for insn in loads) for name in pair)
    )
