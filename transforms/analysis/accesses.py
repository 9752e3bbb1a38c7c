"""Which entries a kernel's statements touch, and how far apart those lie in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import loopy as lp
import pymbolic.primitives as p
from pymbolic import evaluate
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.loopy_compat import FixedStrideArrayDimTag, WalkMapper

#: What a size stands for where only its symbol is known.
LARGE = 1000


class Statement(NamedTuple):
    insn: lp.InstructionBase
    #: From the outermost in.
    loops: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Access:
    #: That of the statement, in the order of execution.
    position: int
    statement: Statement
    #: A scalar, an entry, or an array as a whole where the entry is not known.
    place: p.Variable | p.Subscript
    is_write: bool

    @property
    def name(self) -> str:
        return name_of(self.place)

    @property
    def loops(self) -> tuple[str, ...]:
        return self.statement.loops


def name_of(place: p.Variable | p.Subscript) -> str:
    name: str = place.aggregate.name if isinstance(place, p.Subscript) else place.name
    return name


def index_of(place: Expression) -> tuple[Expression, ...]:
    return tuple(place.index_tuple) if isinstance(place, p.Subscript) else ()


class _Places(WalkMapper):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[p.Variable | p.Subscript] = []

    def map_subscript(self, expr: p.Subscript) -> None:
        self.found.append(expr)
        self.rec(expr.index)

    def map_variable(self, expr: p.Variable) -> None:
        self.found.append(expr)

    map_tagged_variable = map_variable


def places_in(*expressions: Expression) -> list[p.Variable | p.Subscript]:
    """The variables and entries that are named. An entry comes before those in its index."""
    finder = _Places()
    for expression in expressions:
        finder(expression)
    return finder.found


def bounds_of(kernel: lp.LoopKernel, loop: str) -> set[str]:
    """The temporaries among the parameters of a loop's domain."""
    domain = nest.home_domain(kernel, loop)
    return domain.get_var_dict().keys() & kernel.temporary_variables.keys()


def accesses_of(kernel: lp.LoopKernel, ordered: Sequence[Statement]) -> Iterator[Access]:
    """Those to arguments and temporaries. A statement also reads the bounds of its loops."""
    variables = kernel.arg_dict.keys() | kernel.temporary_variables.keys()
    for position, statement in enumerate(ordered):
        insn = statement.insn
        writes, reads = [], places_in(insn.expression, *insn.predicates)
        for assignee in insn.assignees:
            written, *indices = places_in(assignee)
            writes.append(written)
            reads += indices
        reads += (p.Variable(n) for loop in statement.loops for n in bounds_of(kernel, loop))
        for places, is_write in ((reads, False), (writes, True)):
            for place in dict.fromkeys(places):
                if name_of(place) in variables:
                    yield Access(position, statement, place, is_write)


def strides_of(array: lp.ArrayArg | lp.TemporaryVariable, axes: int) -> list[Expression | None]:
    """In entries. It is None for a stride that only the call tells, or an axis of another kind."""
    if array.dim_tags is None:
        return [1] if axes == 1 else [None] * axes
    return [
        tag.stride
        if isinstance(tag, FixedStrideArrayDimTag) and tag.stride is not lp.auto
        else None
        for tag in array.dim_tags
    ]


def stride_along(kernel: lp.LoopKernel, entry: p.Subscript, loop: str) -> Expression | None:
    """The entries between those of two neighbouring iterations, or None if that is not known."""
    strides = strides_of(kernel.get_var_descriptor(name_of(entry)), len(entry.index_tuple))
    steps = []
    for index, stride in zip(entry.index_tuple, strides, strict=True):
        if loop in nest.get_dependencies(index):
            if stride is None or (factor := slope(index, loop)) is None:
                return None
            steps.append(p.flattened_product([factor, stride]))
    total = p.flattened_sum(steps)
    return total if nest.get_dependencies(total) else evaluate(total)


def nominal(size: Expression) -> int:
    """Its value if each symbol and each entry in it is large."""
    if any(isinstance(place, p.Subscript) for place in places_in(size)):
        return LARGE
    return int(evaluate(size, dict.fromkeys(nest.get_dependencies(size), LARGE)))


def slope(index: Expression, loop: str) -> Expression | None:
    """The factor of a loop's index in an expression that has it, or None if that is not linear."""
    if isinstance(index, p.Variable):
        return 1
    children = getattr(index, "children", ())
    moving = [child for child in children if loop in nest.get_dependencies(child)]
    slopes = [each for child in moving if (each := slope(child, loop)) is not None]
    if isinstance(index, p.Sum) and len(slopes) == len(moving):
        return sum(slopes)
    if isinstance(index, p.Product) and len(slopes) == len(moving) == 1:
        return p.flattened_product([*slopes, *(c for c in children if c is not moving[0])])
    return None


def subtracts_a_symbol(length: Expression) -> bool:
    return any(nominal(slope(length, name) or 0) < 0 for name in nest.get_dependencies(length))
