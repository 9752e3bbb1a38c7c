"""What a loop adds to, and how its terms go to partial results instead."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, prod

import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.accesses import Statement, index_of, name_of
from kernelgen.transforms.analysis.accumulations import Operation
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.nests.draft import Draft, assign, entry

#: The most entries of which each thread keeps partial results in registers or on its stack.
FEW = 64


@dataclass(frozen=True)
class Total:
    #: One number, or an array as a whole if the terms go to several of its entries.
    place: p.Variable | p.Subscript
    shape: tuple[Expression, ...]
    operation: Operation

    @property
    def name(self) -> str:
        return name_of(self.place)

    @property
    def size(self) -> float:
        return prod(length if isinstance(length, int) else inf for length in self.shape)

    def entries(self, draft: Draft) -> tuple[list[str], list[p.Variable]]:
        """New loops over its entries, and their indices."""
        loops = draft.loops_over(self.name, self.shape)
        return loops, list(map(p.Variable, loops))

    def cleared(
        self, draft: Draft, at: Callable[..., Expression], loops: Sequence[str]
    ) -> Statement:
        """Start a partial result, whose entries `at` gives."""
        inner, index = self.entries(draft)
        return assign(at(*index), self.operation.neutral, [*loops, *inner])

    def plus(self, value: Expression, loops: Sequence[str], *index: Expression) -> Statement:
        place = entry(self.place, *index)
        # A minimum that starts as NaN stays so if it gets no term.
        has_terms = [p.Comparison(value, "!=", self.operation.neutral)]
        may_be_nan = self.operation.function is not None and self.operation.dtype.kind == "f"
        return assign(place, self.operation.of(place, value), loops, *has_terms * may_be_nan)


def totals_of(
    analysis: LoopAnalysis,
    body: Sequence[Statement],
    outside: tuple[str, ...],
    operations: Mapping[str, Operation] | None,
) -> list[Total] | None:
    """The totals of the statements within the loops `outside`, if each has a known extent."""
    if operations is None:
        return None
    moving = {loop for _, loops in body for loop in loops} - {*outside}
    moving |= {*nest.written(insn for insn, _ in body)}
    totals = []
    for name, operation in operations.items():
        places = dict.fromkeys(i.assignees[0] for i, _ in body if name in i.assignee_var_names())
        shape = analysis.kernel.get_var_descriptor(name).shape
        if all(
            moving.isdisjoint(nest.get_dependencies(index_of(place)))
            and (not index_of(place) or analysis.regions.is_in_bounds(place, outside))
            for place in places
        ):
            totals += [Total(place, (), operation) for place in places]
        elif isinstance(shape, tuple) and None not in shape:
            totals.append(Total(p.Variable(name), shape, operation))
        else:
            return None
    return totals


def diverted(
    analysis: LoopAnalysis,
    draft: Draft,
    statement: Statement,
    partials: Mapping[Total, Callable[..., Expression]],
    selects: bool = False,
) -> Iterator[Statement]:
    """The statement, with its term going to a partial result if it adds to one of the totals.

    With `selects` a comparison takes the place of min and max, which some drivers do not inline.
    It too passes over a NaN.
    """
    insn, loops = statement
    for total, at in partials.items():
        is_whole = total.shape and insn.assignee_var_names() == (total.name,)
        if is_whole or insn.assignees == (total.place,):
            place = at(*index_of(insn.assignees[0])) if is_whole else at()
            term, operation = analysis.term_of(insn), total.operation
            value = operation.of(place, term)
            if selects and operation.function is not None:
                held = draft.array(f"{total.name}_term", operation.dtype)
                yield assign(held, term, loops, *insn.predicates)
                wins = p.Comparison(held, "<" if operation.name == "minimum" else ">", place)
                value = p.If(wins, held, place)
            yield assign(place, value, loops, *insn.predicates)
            return
    yield statement
