"""Count a plan's work with loopy's statistics."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import islpy as isl
import loopy as lp
from pymbolic import evaluate

from kernelgen.codegen import compiler
from kernelgen.codegen.binding import bind_functions
from kernelgen.execution.inspection.walks import outline_in
from kernelgen.execution.scope import Scope
from kernelgen.ir.plan import Launch, Plan, Scalars, shape_of
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime.backend import LOOPY_LOCK
from kernelgen.transforms import nest, roles
from kernelgen.transforms.loopy_compat import ignoring_loopy_warnings


@dataclass(frozen=True)
class Cost:
    """The work of a call, before any schedule. A loop with an early exit counts in full."""

    #: Floating-point additions, multiplications and divisions, and one for each function call.
    operations: int
    #: The calls of each math function.
    functions: Mapping[str, int]
    #: The bytes of the inputs and outputs, which must pass through memory at least once.
    bytes: int
    #: The bytes of every load and store that the plain kernel makes.
    bytes_accessed: int


def cost_of(plan: Plan, scope: Scope) -> Cost:
    """The work of the kernels after the setup, which has run in this scope."""
    counts = Counter[str]()
    for step, at in outline_in(replace(plan, setup=()), scope, None):
        if isinstance(step, Launch):
            sizes = step.scalars_in(at.scalars) | step.spec.typical_bounds(at) | step.typical
            counts += _counts(step.spec, _bounds_among(step.spec, sizes))
    functions = {
        name.removeprefix("func:kg_").rpartition("_")[0]: count
        for name, count in counts.items()
        if name.startswith("func:")
    }
    arrays = [(shape_of(source), dtype) for source, dtype in plan.inputs.values()]
    return Cost(
        counts["add"] + counts["mul"] + counts["div"] + sum(functions.values()),
        functions,
        sum(
            math.prod(shape) * dtype.itemsize for shape, dtype in (*arrays, *plan.outputs.values())
        ),
        counts["bytes"],
    )


def _bounds_among(spec: KernelSpec, sizes: Scalars) -> frozenset[tuple[str, int]]:
    with LOOPY_LOCK:
        names = compiler.plain_program(spec).default_entrypoint.all_params()
    return frozenset((name, sizes[name]) for name in names & sizes.keys())


@lru_cache(maxsize=64)
def _counts(spec: KernelSpec, bounds: frozenset[tuple[str, int]]) -> Counter[str]:
    """Floating-point operations by loopy's names, and the "bytes" of all loads and stores."""
    sizes = dict(bounds)
    with LOOPY_LOCK, ignoring_loopy_warnings(), lp.CacheMode(False):
        program = compiler.plain_program(spec)
        kernel = program.default_entrypoint
        # loopy cannot count in nested domains, so an inner loop gets its length at the middle.
        domains = []
        for loop in nest.outermost_first(kernel, kernel.inames):
            lower, upper = map(int, evaluate(nest.bounds(kernel, loop), sizes))
            sizes[loop] = (lower + upper) // 2
            domains.append(nest.interval(loop, lower, upper))
        kernel = kernel.copy(domains=domains, assumptions=isl.BasicSet("{ : }"))
        usual = [insn for insn in kernel.instructions if not nest.has_role(insn, roles.Repair)]
        usual = nest.without_unused(usual, kernel.arg_dict)
        program = bind_functions(
            program.with_kernel(nest.pruned(nest.in_order(kernel, usual))), "opencl", plain=True
        )

        counts = Counter[str]()
        for op, count in lp.get_op_map(program, count_redundant_work=True, subgroup_size=1).items():
            if not op.dtype.is_integral():
                counts[op.name] += count.eval_with_dict({})
        accesses = lp.get_mem_access_map(program, count_redundant_work=True, subgroup_size=1)
        counts["bytes"] = sum(
            access.dtype.itemsize * count.eval_with_dict({})
            for access, count in accesses.items()
            if access.variable in kernel.arg_dict
        )
    return counts
