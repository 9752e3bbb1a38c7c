"""Read a kernel with two `Tiled` loops as rows, columns and the sums that join them."""

from __future__ import annotations

from dataclasses import dataclass

import loopy as lp
import pymbolic.primitives as p

from kernelgen.errors import InputError
from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.uniformity import varying_temporaries


@dataclass(frozen=True)
class Operand:
    """What the sums read that depends on one of the two loops alone."""

    loop: str
    #: The temporaries that the sums read, and the instructions that compute them.
    values: list[str]
    instructions: list[lp.InstructionBase]
    #: Whether neighbouring terms lie side by side in memory, rather than neighbouring lines.
    terms_adjoin: bool


@dataclass(frozen=True)
class ProductAnalysis:
    #: The parallel loops outside the tiled ones.
    outer: list[str]
    row: Operand
    column: Operand
    term: str
    totals: list[str]
    #: Instructions that depend on neither tiled loop, on both, and those after the sums.
    common: list[lp.InstructionBase]
    products: list[lp.InstructionBase]
    finish: list[lp.InstructionBase]
    #: What the sums read that is loaded for each entry of the result, and what loads it.
    entry_values: list[str]
    entry_loads: list[lp.InstructionBase]

    @property
    def is_multiply_add(self) -> bool:
        """Whether a term is only multiplied and added, from one number of each operand."""
        return (
            not self.entry_values
            and all(nest.has_role(insn, roles.Sum) for insn in self.products)
            and max(len(self.row.values), len(self.column.values)) <= len(self.totals) <= 2
        )

    @staticmethod
    def of(kernel: lp.LoopKernel) -> ProductAnalysis:
        tiled = nest.loops_with(kernel, roles.Tiled)
        (term,) = nest.loops_with(kernel, roles.Reduction)
        before, body, after = nest.around(kernel, term)
        by_row, by_column = ({loop, *varying_temporaries(kernel, loop)} for loop in tiled)

        def varies(insn: lp.InstructionBase, names: set[str]) -> bool:
            return not names.isdisjoint(insn.dependency_names())

        totals = nest.written(insn for insn in body if nest.has_role(insn, roles.Sum))
        before = [insn for insn in before if not varies(insn, {*totals})]
        # Each entry has totals of its own, even for terms that are alike along a row.
        by_row, by_column = by_row | {*totals}, by_column | {*totals}
        on_both = [i for i in before + body if varies(i, by_row) and varies(i, by_column)]
        loads = [insn for insn in on_both if insn in before and varies(insn, {*tiled})]
        products = [insn for insn in on_both if insn not in loads]
        common = [insn for insn in before if not varies(insn, by_row | by_column)]
        others = [insn for insn in before + body if insn not in common + on_both]
        read = {name for insn in products for name in insn.read_dependency_names()}
        if read & {*tiled, term}:
            raise InputError("a load in the sum depends on both of the loops marked Tiled")
        entry_values = [name for name in nest.written(loads) if name in read]
        ahead = [insn for insn in before if insn in others + loads]

        def operand(loop: str, is_column: bool) -> Operand:
            values = [
                name
                for name in nest.written(others)
                if name in read and (name in by_column) == is_column
            ]
            instructions = nest.without_unused(others, values)
            return Operand(loop, values, instructions, not _adjoins(instructions, loop))

        return ProductAnalysis(
            [loop for loop in nest.loops_with(kernel, roles.Parallel) if loop not in tiled],
            operand(tiled[0], is_column=False),
            operand(tiled[1], is_column=True),
            term,
            totals,
            common,
            products,
            nest.without_unused(others + loads + after, nest.written(after)),
            entry_values,
            nest.without_unused(ahead, entry_values),
        )


def _adjoins(instructions: list[lp.InstructionBase], loop: str) -> bool:
    """Whether `loop` is the last index that varies in some load."""
    for insn in instructions:
        if isinstance(insn.expression, p.Subscript):
            indices = [k for k in insn.expression.index_tuple if not isinstance(k, int)]
            if indices and loop in nest.get_dependencies(indices[-1]):
                return True
    return False


def most_iterations(kernel: lp.LoopKernel, loop: str) -> int:
    return min((tag.length for tag in kernel.iname_tags_of_type(loop, roles.AtMost)), default=2**31)
