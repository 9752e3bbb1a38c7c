"""Small tools for reading and rewriting plain kernels, shared by the transforms."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Self

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from numpy.typing import DTypeLike
from pymbolic.mapper import Mapper
from pymbolic.mapper.substitutor import make_subst_func
from pymbolic.typing import Expression
from pytools.tag import Tag

from kernelgen.transforms import roles
from kernelgen.transforms.loopy_compat import (
    CallablesInferenceContext,
    LoopyType,
    SubstitutionMapper,
    UncachedWalkMapper,
    VectorArrayDimTag,
    aff_from_expr,
    get_dependencies,
    simplify_via_aff,
)


class DefinedFunction(lp.ScalarCallable):
    """A function from the kernel's preamble. It comes with its types."""

    def with_types(
        self,
        arg_id_to_dtype: Mapping[int | str, LoopyType],
        clbl_inf_ctx: CallablesInferenceContext,
    ) -> tuple[Self, CallablesInferenceContext]:
        return self, clbl_inf_ctx


class _Nodes(UncachedWalkMapper):
    # Despite its name, the base class has a cache, which would skip repeats.
    rec = __call__ = Mapper.__call__

    def __init__(self) -> None:
        self.found: list[Expression] = []

    def visit(self, expr: Expression) -> bool:
        self.found.append(expr)
        return True


def nodes_of(*expressions: Expression | None) -> list[Expression]:
    """Every subexpression, as often as it occurs."""
    walker = _Nodes()
    for expression in expressions:
        if expression is not None:
            walker(expression)
    return walker.found


def loops_with(kernel: lp.LoopKernel, role: type[Tag]) -> list[str]:
    """The loops that have a role, outermost first."""
    found = [name for name, iname in kernel.inames.items() if iname.tags_of_type(role)]
    return outermost_first(kernel, found)


def outermost_first(kernel: lp.LoopKernel, inames: Iterable[str]) -> list[str]:
    return sorted(inames, key=kernel.get_home_domain_index)


def has_role(instruction: lp.InstructionBase, role: type[Tag]) -> bool:
    return any(isinstance(tag, role) for tag in instruction.tags)


def real_bytes(kernel: lp.LoopKernel) -> int:
    """The size of the widest floating-point temporary."""
    types = (temporary.dtype for temporary in kernel.temporary_variables.values())
    return max((dtype.itemsize for dtype in types if not dtype.is_integral()), default=4)


def lanes_of(array: lp.ArrayArg | lp.TemporaryVariable) -> int:
    """The length of an array's `vec` axis, or 1."""
    tags = enumerate(array.dim_tags or ())
    return next((int(array.shape[k]) for k, tag in tags if isinstance(tag, VectorArrayDimTag)), 1)


def written(instructions: Iterable[lp.InstructionBase]) -> list[str]:
    return list(dict.fromkeys(name for insn in instructions for name in insn.assignee_var_names()))


def around(kernel: lp.LoopKernel, iname: str) -> tuple[list[lp.InstructionBase], ...]:
    """The instructions before a loop, in it, and after it."""
    inside = [k for k, insn in enumerate(kernel.instructions) if iname in insn.within_inames]
    start, stop = inside[0], inside[-1] + 1
    return tuple(
        list(kernel.instructions[part])
        for part in (slice(start), slice(start, stop), slice(stop, None))
    )


def in_order(
    kernel: lp.LoopKernel, instructions: Sequence[lp.InstructionBase], **changes: object
) -> lp.LoopKernel:
    """The kernel with these instructions, each depending on the one before."""
    chained = [
        insn.copy(
            id=f"insn_{k}",
            depends_on=frozenset({f"insn_{k - 1}"} if k else ()),
            depends_on_is_final=True,
        )
        for k, insn in enumerate(instructions)
    ]
    return kernel.copy(instructions=chained, **changes)


def assignment(
    assignee: Expression, expression: Expression, inames: Iterable[str], *tags: Tag
) -> lp.InstructionBase:
    return lp.Assignment(
        assignee, expression, id="new", within_inames=frozenset(inames), tags=frozenset(tags)
    )


def least(a: Expression, b: Expression) -> Expression:
    """The smaller of two integers. PoCL's `min` is a function call, which spills every register."""
    return p.If(p.Comparison(a, "<", b), a, b)


def substituted(expression: Expression, replacements: Mapping[str, Expression]) -> Expression:
    return SubstitutionMapper(make_subst_func(replacements))(expression)


def substitution(
    replacements: Mapping[str, Expression],
) -> Callable[[lp.InstructionBase], lp.InstructionBase]:
    """Return a function that replaces variables in an instruction, where they are written too."""
    mapper = SubstitutionMapper(make_subst_func(replacements))
    return lambda insn: insn.with_transformed_expressions(mapper)


def without_unused(
    instructions: Sequence[lp.InstructionBase], keep: Iterable[str]
) -> list[lp.InstructionBase]:
    """Drop the instructions that the variables in `keep` do not depend on."""
    needed, before = set(keep), -1
    while len(needed) != before:
        before = len(needed)
        for insn in reversed(instructions):
            if not needed.isdisjoint(insn.assignee_var_names()):
                needed |= insn.read_dependency_names()
    return [insn for insn in instructions if not needed.isdisjoint(insn.assignee_var_names())]


def without_role(
    instructions: Sequence[lp.InstructionBase], role: type[Tag]
) -> list[lp.InstructionBase]:
    """Drop the instructions that have a role, and those that only they depend on."""
    kept = [insn for insn in instructions if not has_role(insn, role)]
    if len(kept) == len(instructions):
        return kept
    read = {name for insn in instructions for name in insn.read_dependency_names()}
    # What feeds itself, or a fold's state, has a reader that may lie outside these instructions.
    results = [
        name
        for insn in kept
        for name in insn.assignee_var_names()
        if name not in read or name in insn.read_dependency_names() or has_role(insn, roles.Fold)
    ]
    return without_unused(kept, results)


def fold_terms(body: Iterable[lp.InstructionBase]) -> dict[str, str]:
    """Each variable of a fold's state, with the variable that holds a term's value for it."""
    folds = (tag for insn in body for tag in insn.tags if isinstance(tag, roles.Fold))
    return dict(pair for fold in folds for pair in fold.terms)


def fold_steps(body: Sequence[lp.InstructionBase]) -> list[lp.InstructionBase]:
    """The instructions that merge a term into the state, without those that make the term."""
    terms = fold_terms(body)
    others = [insn for insn in body if {*terms.values()}.isdisjoint(insn.assignee_var_names())]
    return without_unused(others, terms)


def with_temporaries_like(kernel: lp.LoopKernel, originals: Mapping[str, str]) -> lp.LoopKernel:
    """Add a temporary for each key, of the same type as the one that it maps to."""
    temporaries = kernel.temporary_variables
    added = {new: temporaries[old].copy(name=new) for new, old in originals.items()}
    return kernel.copy(temporary_variables={**temporaries, **added})


def interval(iname: str, lower: Expression, upper: Expression, stride: int = 1) -> isl.BasicSet:
    """The domain `lower <= stride * iname < upper`, for affine bounds."""
    space = isl.Space.create_from_names(
        isl.DEFAULT_CONTEXT, set=[iname], params=sorted(get_dependencies((lower, upper)))
    )
    index = stride * p.Variable(iname)
    domain = isl.BasicSet.universe(space)
    for slack in (index - lower, upper - 1 - index):
        domain = domain.add_constraint(
            isl.Constraint.inequality_from_aff(aff_from_expr(space, slack))
        )
    return domain


def home_domain(kernel: lp.LoopKernel, iname: str) -> isl.BasicSet:
    return kernel.domains[kernel.get_home_domain_index(iname)]


def bounds(kernel: lp.LoopKernel, iname: str) -> tuple[Expression, Expression]:
    """The `lower` and `upper` of a loop `lower <= iname < upper` with a domain of its own."""
    domain = home_domain(kernel, iname)
    lower = upper = None
    for constraint in domain.get_constraints():
        coefficients = {k: v.to_python() for k, v in constraint.get_coefficients_by_name().items()}
        sign = coefficients.pop(iname, 0)
        rest = p.flattened_sum(
            [
                value if name == 1 else p.flattened_product([value, p.Variable(name)])
                for name, value in coefficients.items()
            ]
        )
        if constraint.is_equality() and sign:
            return -sign * rest, -sign * rest + 1
        if sign == 1:
            lower = simplify_via_aff(-rest)
        elif sign == -1:
            upper = simplify_via_aff(rest + 1)
    return lower, upper


def is_ragged(kernel: lp.LoopKernel, iname: str) -> bool:
    """Whether a bound of the loop is read from memory."""
    return not get_dependencies(bounds(kernel, iname)).isdisjoint(kernel.temporary_variables)


def with_domains(
    kernel: lp.LoopKernel, iname: str, domains: Sequence[isl.BasicSet]
) -> list[isl.BasicSet]:
    """The kernel's domains, with `domains` in the place of the one of `iname`."""
    home = kernel.get_home_domain_index(iname)
    return [*kernel.domains[:home], *domains, *kernel.domains[home + 1 :]]


def without_priorities(kernel: lp.LoopKernel, inames: Collection[str]) -> lp.LoopKernel:
    """The kernel with these loops free to nest anywhere."""
    orders = (tuple(n for n in order if n not in inames) for order in kernel.loop_priority)
    return kernel.copy(loop_priority=frozenset(order for order in orders if len(order) > 1))


def declared(kernel: lp.LoopKernel, name: str, dtype: DTypeLike) -> lp.LoopKernel:
    """The kernel with one more private scalar."""
    temporary = lp.TemporaryVariable(name, dtype, shape=(), address_space=lp.AddressSpace.PRIVATE)
    return kernel.copy(temporary_variables={**kernel.temporary_variables, name: temporary})


def pruned(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """The kernel without the loops and temporaries that no instruction uses."""
    loops = {name for insn in kernel.instructions for name in insn.within_inames}
    used = set(written(kernel.instructions))
    return kernel.copy(
        domains=[
            d for d in kernel.domains if not loops.isdisjoint(d.get_var_names(isl.dim_type.set))
        ],
        temporary_variables={n: t for n, t in kernel.temporary_variables.items() if n in used},
        loop_priority=frozenset(order for order in kernel.loop_priority if loops.issuperset(order)),
    )
