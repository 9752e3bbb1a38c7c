"""Prove that a temporary is set before each use, so that no value of it comes from outside."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import islpy as isl
import pymbolic.primitives as p

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.accesses import Access, bounds_of
from kernelgen.transforms.analysis.regions import Regions

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


def shared_loops(*nests: Sequence[str]) -> tuple[str, ...]:
    """The outer loops that all have."""
    levels = takewhile(lambda level: len({*level}) == 1, zip(*nests, strict=False))
    return tuple(level[0] for level in levels)


def is_set_before_use(regions: Regions, accesses: Sequence[Access], same: Sequence[str]) -> bool:
    """Whether each read among a temporary's accesses follows a write to its entry among them.

    The write must lie in the same iteration of those loops of `same` that are around the read.
    """
    writes = list(_sure_writes(regions, accesses))
    shape = regions.kernel.temporary_variables[accesses[0].name].shape if accesses else ()
    for read in (access for access in accesses if not access.is_write):
        if len(regions.indices(read)) != len(shape):
            return False
        unset = regions.touched(read)
        for axis, length in enumerate(shape):
            unset = unset.lower_bound_val(_OUT, axis, 0)
            unset = unset.upper_bound_val(_OUT, axis, length - 1) if type(length) is int else unset
        for write in writes:
            for earlier in _earlier(regions, read, write, len(shared_loops(same, read.loops))):
                unset -= earlier.apply_range(regions.touched(write))
            if unset.is_empty():
                break
        if not unset.is_empty():
            return False
    return True


def _sure_writes(regions: Regions, accesses: Sequence[Access]) -> Iterator[Access]:
    """Those to known entries. Two branches that both write one also count as a write after them."""
    seen: list[Access] = []
    for write in accesses:
        is_whole = write.is_write and write.place in write.statement.insn.assignees
        if not is_whole or any(index is None for index in regions.indices(write)):
            continue
        merged: Access | None = write
        while merged:
            yield merged
            seen.append(merged)
            merged = next(filter(None, (_merged(regions, other, merged) for other in seen)), None)


def _merged(regions: Regions, first: Access, second: Access) -> Access | None:
    a, b = (access.statement.insn.predicates for access in (first, second))
    if (first.place, first.loops, len(a - b), len(b - a)) != (second.place, second.loops, 1, 1):
        return None
    (one,), (other,) = a - b, b - a
    are_opposite = one == p.LogicalNot(other) or other == p.LogicalNot(one)
    if not (are_opposite and _keeps_its_condition(regions, first, len(first.loops))):
        return None
    insn = second.statement.insn.copy(predicates=a & b)
    return replace(second, statement=second.statement._replace(insn=insn))


def _keeps_its_condition(regions: Regions, write: Access, depth: int) -> bool:
    """Whether its predicates hold to the end of the iteration of its outer `depth` loops."""
    names = nest.get_dependencies(tuple(write.statement.insn.predicates))
    return all(
        position < write.position and len(shared_loops(loops, write.loops)) <= depth
        for position, (insn, loops) in enumerate(regions.ordered)
        if not names.isdisjoint(insn.assignee_var_names())
    )


def _earlier(regions: Regions, read: Access, write: Access, equal: int) -> Iterator[isl.Map]:
    """Maps from the read's iterations to those of the write that surely ran before."""
    shared = len(shared_loops(read.loops, write.loops))
    ragged = [k + 1 for k, loop in enumerate(write.loops) if bounds_of(regions.kernel, loop)]
    equal = max([equal, *ragged])
    if conditions := write.statement.insn.predicates:
        is_implied = conditions <= read.statement.insn.predicates
        if not (is_implied and _keeps_its_condition(regions, write, shared)):
            return
        equal = max(equal, shared)
    if equal > shared:
        return
    pairs = isl.Map.from_domain_and_range(*map(regions.iterations, (read.loops, write.loops)))
    for depth in range(shared):
        if depth >= equal:
            yield pairs.order_gt(_IN, depth, _OUT, depth)
        pairs = pairs.equate(_IN, depth, _OUT, depth)
    if write.position < read.position:
        yield pairs
