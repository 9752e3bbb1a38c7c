"""Prove with isl that a loop's iterations do not touch each other's data."""

from collections.abc import Iterator, Sequence

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.loopy_compat import (
    ExpressionToAffineConversionError,
    WalkMapper,
    guarded_pwaff_from_expr,
)

#: An instruction with the indices at which it touches an array, or None if they are unknown.
Access = tuple[lp.InstructionBase, tuple[Expression, ...] | None]


def is_independent(kernel: lp.LoopKernel, ordered: Sequence[lp.InstructionBase], loop: str) -> bool:
    """Whether the loop may run in parallel, outermost. `ordered` is the order of execution."""
    inside = [insn for insn in ordered if loop in insn.within_inames]
    changed = set(nest.written(inside))
    if not inside or not can_be_outermost(kernel, ordered, loop):
        return False
    for name in changed:
        users = [insn for insn in ordered if name in insn.dependency_names()]
        if any(loop not in insn.within_inames for insn in users):
            return False
        if not (_is_set_before_use(kernel, users, name) or _are_apart(kernel, users, name, loop)):
            return False
    return True


def can_be_outermost(
    kernel: lp.LoopKernel, ordered: Sequence[lp.InstructionBase], loop: str
) -> bool:
    """Every thread repeats what is outside the loop, so that may only set private values."""
    domain = kernel.domains[kernel.get_home_domain_index(loop)]
    outside = [insn for insn in ordered if loop not in insn.within_inames]
    return (
        set(domain.get_var_names(isl.dim_type.param)) <= kernel.arg_dict.keys()
        and all(isinstance(insn, lp.Assignment | lp.CallInstruction) for insn in ordered)
        and all(_is_private(kernel, name) for name in nest.written(outside))
    )


def _is_private(kernel: lp.LoopKernel, name: str) -> bool:
    temporary = kernel.temporary_variables.get(name)
    return temporary is not None and temporary.address_space in (lp.auto, lp.AddressSpace.PRIVATE)


def _is_set_before_use(
    kernel: lp.LoopKernel, users: Sequence[lp.InstructionBase], name: str
) -> bool:
    first = users[0]
    return (
        _is_private(kernel, name)
        and kernel.temporary_variables[name].shape == ()
        and not first.predicates
        and name not in first.read_dependency_names()
        and all(first.within_inames <= insn.within_inames for insn in users)
    )


def _are_apart(
    kernel: lp.LoopKernel, users: Sequence[lp.InstructionBase], name: str, loop: str
) -> bool:
    """Whether only one iteration touches each entry that is written."""
    writes = [(insn, index) for insn in users for index in indices_of(name, insn.assignees)]
    reads = [
        (insn, index)
        for insn in users
        for index in indices_of(name, (insn.expression, *insn.assignees, *insn.predicates))
    ]
    maps = {access: _touched(kernel, access, loop) for access in writes + reads}
    for write in writes:
        for other in reads:
            a, b = maps[write], maps[other]
            if a is None or b is None:
                return False
            a, b = a.align_params(b.space), b.align_params(a.space)
            meetings = a.apply_range(b.reverse())
            if not meetings.is_subset(isl.Map.identity(meetings.space)):
                return False
    return True


def _touched(kernel: lp.LoopKernel, access: Access, loop: str) -> isl.Map | None:
    """The map from the loop's index to the entries. An index that is not affine may be anything."""
    insn, indices = access
    if indices is None:
        return None
    domain = isl.Set.from_basic_set(kernel.get_inames_domain(insn.within_inames))
    domain = domain.eliminate_except(insn.within_inames, [isl.dim_type.set])
    for name, (kind, position) in domain.get_var_dict(isl.dim_type.param).items():
        # A bound that is read from memory differs from one iteration to the next.
        if name not in kernel.arg_dict:
            domain = domain.eliminate(kind, position, 1)
    known = {*insn.within_inames, *kernel.all_params() & kernel.arg_dict.keys()}
    for name in sorted(known - domain.get_var_dict().keys()):
        count = domain.dim(isl.dim_type.param)
        domain = domain.add_dims(isl.dim_type.param, 1).set_dim_name(
            isl.dim_type.param, count, name
        )

    def as_map(expression: Expression) -> isl.Map:
        try:
            if nest.get_dependencies(expression) <= known:
                return isl.Map.from_pw_aff(guarded_pwaff_from_expr(domain.space, expression, ()))
        except ExpressionToAffineConversionError:
            pass
        return isl.Map.from_domain(domain).add_dims(isl.dim_type.out, 1)

    entries = isl.Map.from_domain(domain)
    for index in indices:
        entries = entries.flat_range_product(as_map(index))
    return as_map(p.Variable(loop)).reverse().apply_range(entries)


class _Indices(WalkMapper):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.found: list[tuple[Expression, ...] | None] = []

    def map_subscript(self, expr: p.Subscript) -> None:
        if expr.aggregate.name == self.name:
            self.found.append(expr.index_tuple)
        self.rec(expr.index)

    def map_variable(self, expr: p.Variable) -> None:
        if expr.name == self.name:
            self.found.append(None)

    map_tagged_variable = map_variable


def indices_of(
    name: str, expressions: Sequence[Expression]
) -> Iterator[tuple[Expression, ...] | None]:
    finder = _Indices(name)
    finder(tuple(expressions))
    yield from finder.found
