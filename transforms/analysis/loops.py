"""Find out what may be done to a loopy kernel that a user wrote."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.accesses import (
    LARGE,
    Access,
    Statement,
    accesses_of,
    bounds_of,
    nominal,
    stride_along,
)
from kernelgen.transforms.analysis.accumulations import Operation, accumulation, operation_on
from kernelgen.transforms.analysis.dependences import Dependence, dependence
from kernelgen.transforms.analysis.liveness import is_set_before_use
from kernelgen.transforms.analysis.programs import (
    in_order_of_execution,
    is_typed,
    loops_along_special_axes,
    with_explicit_loops,
)
from kernelgen.transforms.analysis.regions import Regions
from kernelgen.transforms.device import CACHE_LINE_BYTES
from kernelgen.transforms.loopy_compat import InameImplementationTag, simplify_via_aff

#: A loop of at most so many iterations is short: a compiler writes it out.
SHORT = 16
#: The most bytes of a temporary of which each thread may have its own.
PRIVATE_BYTES = 2**16


class LoopAnalysis:
    """Of a program as `with_explicit_loops` returns it."""

    def __init__(self, program: lp.TranslationUnit) -> None:
        self.program, self.kernel = program, program.default_entrypoint
        self.ordered = list(in_order_of_execution(program))
        #: The outer ones first.
        self.loops = list(dict.fromkeys(loop for _, loops in self.ordered for loop in loops))
        self.regions = Regions(self.kernel, self.ordered)
        self.length = cache(self.regions.length)
        self.private = cache(self._private)
        self.dependences = cache(self._dependences)

    @staticmethod
    def of(program: lp.TranslationUnit) -> LoopAnalysis:
        return LoopAnalysis(with_explicit_loops(program))

    @cached_property
    def accesses(self) -> list[Access]:
        return list(accesses_of(self.kernel, self.ordered))

    def inside(self, loop: str) -> list[Statement]:
        return [statement for statement in self.ordered if loop in statement.loops]

    def with_inner_loops(self, loop: str) -> set[str]:
        return {name for _, loops in self.inside(loop) for name in loops[loops.index(loop) :]}

    def around(self, loop: str) -> tuple[str, ...]:
        loops = self.inside(loop)[0].loops
        return loops[: loops.index(loop)]

    def nests(self, outside: Iterable[str] = ()) -> Iterator[list[Statement]]:
        """Each outermost loop but those `outside`, and each statement between them, alone."""

        def top(numbered: tuple[int, Statement]) -> str | int:
            return next((loop for loop in numbered[1].loops if loop not in outside), numbered[0])

        return ([s for _, s in run] for _, run in groupby(enumerate(self.ordered), top))

    # Sizes

    def extent(self, loop: str) -> Expression:
        """The length of a loop that `is_box`, as a formula."""
        lower, upper = nest.bounds(self.kernel, loop)
        return simplify_via_aff(upper - lower)

    def is_short(self, loop: str) -> bool:
        return (self.length(loop) or math.inf) <= SHORT

    def count(self, loops: Iterable[str], unknown: float = LARGE) -> float:
        """The iterations of a nest of these loops."""
        return math.prod(self.length(loop) or unknown for loop in loops)

    def work(
        self, statements: Iterable[Statement], without: Iterable[str] = (), unknown: float = LARGE
    ) -> float:
        """Roughly the operations of these statements in one iteration of the loops `without`."""
        return sum(
            _operations(insn) * self.count({*loops}.difference(without), unknown)
            for insn, loops in statements
        )

    @cached_property
    def hottest(self) -> Statement:
        return max(self.ordered, key=lambda statement: self.work([statement]))

    def stride(self, access: Access, loop: str) -> float:
        """The entries between those of neighbouring iterations, with every size taken as large."""
        if not isinstance(access.place, p.Subscript):
            return 0
        place = self.regions.written_out(access.place, access)
        for name in nest.get_dependencies(place.index) & self.kernel.temporary_variables.keys():
            writers = map(self.kernel.id_to_insn.get, self.kernel.writer_map().get(name, ()))
            if any(loop in insn.within_inames for insn in writers):
                return LARGE
        stride = stride_along(self.kernel, place, loop)
        return LARGE if stride is None else abs(nominal(stride))

    def misses(
        self, loop: str, statements: Sequence[Statement], in_arguments: bool = False
    ) -> float:
        """The new cache lines that statements touch in a step of this loop, were it innermost."""
        return sum(
            min(8 * self.stride(access, loop) / CACHE_LINE_BYTES, 1)
            for access in self.accesses
            if access.statement in statements
            if access.name in self.kernel.arg_dict or not in_arguments
        )

    # Dependences

    def can_be_private(self, name: str) -> bool:
        temporary = self.kernel.temporary_variables.get(name)
        if temporary is None or not all(type(length) is int for length in temporary.shape):
            return False
        is_shared = temporary.address_space in (lp.AddressSpace.LOCAL, lp.AddressSpace.GLOBAL)
        size = math.prod(temporary.shape) * getattr(temporary.dtype, "itemsize", 8)
        return temporary.address_space is lp.AddressSpace.PRIVATE or not (
            is_shared or size > PRIVATE_BYTES
        )

    def _private(self, loop: str) -> list[str]:
        """The temporaries of which each iteration may have its own."""
        inside, around = self.inside(loop), self.around(loop)
        start = self.ordered.index(inside[0])

        def is_private(name: str) -> bool:
            uses = [access for access in self.accesses if access.name == name]
            before = [use for use in uses if use.position < start]
            within = [use for use in uses if loop in use.loops]
            after = [use for use in uses if use.position >= start + len(inside)]
            parts = (within, (*around, loop)), (after, around), (before, around)
            return all(is_set_before_use(self.regions, *part) for part in parts[: 2 + bool(around)])

        names = nest.written(insn for insn, _ in inside)
        return [name for name in names if self.can_be_private(name) and is_private(name)]

    def _dependences(self, loop: str, fixed: int = 0) -> dict[str, Dependence]:
        """For each variable through which the loop's iterations meet, one way in which they do.

        They count as meeting only within one iteration of the outer `fixed` loops.
        """
        if self.is_marked(loop):
            return {}
        instructions, found = [insn for insn, _ in self.inside(loop)], {}
        for name in nest.written(instructions):
            if name not in self.private(loop) and not self._is_atomic(name, instructions):
                uses = [use for use in self.accesses if use.name == name and loop in use.loops]
                found[name] = dependence(self.regions, uses, loop, fixed)
        return {name: meeting for name, meeting in found.items() if meeting}

    def _is_atomic(self, name: str, instructions: Sequence[lp.InstructionBase]) -> bool:
        users = (insn for insn in instructions if name in insn.dependency_names())
        return (
            all(getattr(insn, "atomicity", ()) for insn in users)
            and is_typed(self.program)
            and operation_on(self.program, name, instructions) is not None
        )

    def reductions(self, loop: str) -> dict[str, Operation] | None:
        """The totals that a loop adds to, or None if its iterations also meet in other ways."""
        instructions = [insn for insn, _ in self.inside(loop)]
        found = {n: operation_on(self.program, n, instructions) for n in self.dependences(loop)}
        operations = {name: operation for name, operation in found.items() if operation}
        return operations if len(operations) == len(found) else None

    def term_of(self, insn: lp.InstructionBase) -> Expression:
        found = accumulation(self.program, insn)
        assert found
        return found[1]

    def is_ragged(self, loop: str) -> bool:
        return bool(bounds_of(self.kernel, loop))

    def inner_bounds(self, loop: str) -> list[str]:
        """The parameters of its domain that are no arguments."""
        domain = nest.home_domain(self.kernel, loop)
        return sorted({*domain.get_var_names(isl.dim_type.param)} - self.kernel.arg_dict.keys())

    def is_marked(self, loop: str) -> bool:
        return bool(self.kernel.iname_tags_of_type(loop, roles.Parallel))

    def is_tagged(self, loop: str) -> bool:
        """Whether its author, or the axis of an array, has settled how it runs."""
        tags = self.kernel.iname_tags_of_type(loop, InameImplementationTag)
        return bool(tags) or loop in self.along_axes

    def bounds_others(self, loop: str) -> bool:
        """Whether it is a parameter of another domain."""
        return any(loop in d.get_var_names(isl.dim_type.param) for d in self.kernel.domains)

    def is_box(self, loop: str) -> bool:
        """Whether it has one lower and one upper bound, which no other loop has a part in."""
        domain = nest.home_domain(self.kernel, loop)
        limits = [c.get_coefficients_by_name() for c in domain.get_constraints()]
        limits = [limit for limit in limits if loop in limit]
        return (
            not (domain.dim(isl.dim_type.div) or self.bounds_others(loop))
            and sorted(limit[loop].to_python() for limit in limits) == [-1, 1]
            and all(limit.keys() <= {1, loop, *self.kernel.arg_dict} for limit in limits)
        )

    def subtracts_size(self, loop: str) -> bool:
        """Whether a bound does. isl writes (n - m) / k with (k - 1) m, which may overflow."""
        domain = nest.home_domain(self.kernel, loop)
        limits = (each.get_coefficients_by_name() for each in domain.get_constraints())
        return any(
            (limit[loop] * limit[size]).is_pos()
            for limit in limits
            for size in (limit.keys() & self.kernel.arg_dict.keys() if loop in limit else ())
        )

    def may_start_empty(self, loop: str) -> bool:
        """Whether a split of the loop could run where it is empty.

        loopy's quotient in the new bound rounds toward zero if that is right wherever the loop is
        not empty. Elsewhere it is wrong if an outer index is negative.
        """
        least = (self.regions.iterations((outer,)).dim_min_val(0) for outer in self.around(loop))
        return not self.is_box(loop) and any(value.is_neg() for value in least)

    def may_split(self, loop: str) -> bool:
        """Whether it may be split, with the outer part a loop whose bounds the device works out."""
        return not (self.is_tagged(loop) or self.subtracts_size(loop) or self.may_start_empty(loop))

    def why_not_outermost(self, loop: str) -> str | None:
        """Every thread repeats what is outside the loop, so that may only set private values."""
        if bounds := self.inner_bounds(loop):
            return f"its bounds depend on {', '.join(bounds)}, which no launch knows"
        outside = [statement for statement in self.ordered if loop not in statement.loops]
        for name in nest.written(insn for insn, _ in outside):
            if not self.can_be_private(name):
                return f"{name} is written outside it, which only one thread may do"
        if self.is_marked(loop):
            return None
        for name in nest.written(insn for insn, _ in self.inside(loop)):
            is_used = any(name in insn.dependency_names() for insn, _ in outside)
            if is_used and name not in self.private(loop):
                return f"{name} is also used outside it, so its iterations must all have ended"
        around = self.around(loop)
        own = self.work(self.inside(loop), (*around, loop))
        if self.work(outside, around) > (max(own, SHORT) if self.is_short(loop) else SHORT**2):
            return "each of its threads would repeat too much that lies outside it"
        return None

    @cached_property
    def independent(self) -> list[str]:
        """The loops that may run in parallel, outside all others."""
        return [
            loop
            for loop in sorted(self.loops)
            if not (self.why_not_outermost(loop) or self.dependences(loop))
        ]

    @cached_property
    def along_axes(self) -> dict[str, type]:
        """The loops along a `sep` or a `vec` axis of an array, with the kind of that axis."""
        return dict(loops_along_special_axes(self.kernel))

    @cached_property
    def parallel(self) -> list[str]:
        """Those of them that are ours to tag. That of the smallest stride in the output is last."""
        free = [loop for loop in self.independent if not self.is_tagged(loop)]
        stores = [a for a in self.accesses[::-1] if a.is_write and a.name in self.kernel.arg_dict]

        def stride(loop: str) -> float:
            return next(filter(None, (self.stride(store, loop) for store in stores)), math.inf)

        return sorted(free, key=lambda loop: -stride(loop))


def _operations(insn: lp.InstructionBase) -> int:
    costs = {p.Sum: 1, p.Product: 1, p.Subscript: 1, p.If: 1, p.Quotient: 4, p.Call: 10, p.Power: 4}
    nodes = nest.nodes_of(insn.expression)
    indices = sum(len(nest.nodes_of(n.index)) > 2 for n in nodes if isinstance(n, p.Subscript))
    return max(sum(costs.get(type(node), 0) for node in nodes) - indices, 1)
