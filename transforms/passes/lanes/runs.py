"""Sort a kernel's instructions by how they run once its parallel loop is in SIMD lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.uniformity import varying_temporaries
from kernelgen.transforms.passes.lanes.vector_access import is_contiguous

#: From this many loads and stores of vectors on, one branch for all of them pays.
_MANY_MOVES = 4

#: How an instruction runs: once for all lanes, as a vector, as one load or store of a vector, or
#: for one lane after another.
Kind = Literal["uniform", "vector", "contiguous", "scalar"]


@dataclass(frozen=True)
class Run:
    """Neighbouring instructions that can share their loops over repeats and lanes."""

    kind: Kind
    instructions: list[lp.InstructionBase]
    #: Whether it also runs past the loop's end, and so needs clamps and guards.
    is_padded: bool

    @property
    def is_special(self) -> bool:
        """Whether it may wait for other threads or leave a loop, and so stays single."""
        return self.kind == "uniform" and not all(
            isinstance(insn, lp.Assignment)
            and not insn.tags
            and isinstance(insn.assignee, p.Variable)
            for insn in self.instructions
        )

    def only_if(self, case: Expression, is_padded: bool) -> Run:
        copies = [insn.copy(predicates=insn.predicates | {case}) for insn in self.instructions]
        return Run(self.kind, copies, is_padded)

    @property
    def inputs(self) -> set[str]:
        """The variables that it reads before it writes them."""
        names: set[str] = set()
        for insn in reversed(self.instructions):
            names -= {a.name for a in insn.assignees if isinstance(a, p.Variable)}
            names |= insn.read_dependency_names()
        return names


def runs_of(
    kernel: lp.LoopKernel, loop: str, vectors: Set[str] | None, is_padded: bool
) -> list[Run]:
    """`vectors` are the temporaries that become vectors, or None if there are no lanes."""
    arrays = {arg.name for arg in kernel.args if isinstance(arg, lp.ArrayArg)}
    temporaries = varying_temporaries(kernel, loop)
    scalar = {loop, *temporaries}.difference(vectors or ()) | arrays
    # All that is in a loop whose range differs between threads differs too.
    varying = {loop, *temporaries} | {
        inner
        for domain in kernel.domains
        if temporaries.intersection(domain.get_var_names(isl.dim_type.param))
        for inner in domain.get_var_names(isl.dim_type.set)
    }
    moves = [
        i
        for i in kernel.instructions
        if vectors and is_contiguous(kernel, i, loop, temporaries, vectors)
    ]
    # A few moves around a long sum are not worth the text of their functions.
    depth = max(len(insn.within_inames) for insn in kernel.instructions)
    pays = any(len(insn.within_inames) == depth for insn in moves)
    whole = {insn.id for insn in moves if pays}

    def kind(insn: lp.InstructionBase) -> Kind:
        names = insn.dependency_names() | (insn.within_inames - {loop})
        if nest.has_role(insn, roles.Vote) or varying.isdisjoint(names):
            return "uniform"
        if vectors is None or (scalar.isdisjoint(names) and not nest.has_role(insn, roles.ByLane)):
            return "vector"
        return "contiguous" if insn.id in whole else "scalar"

    alike = groupby(kernel.instructions, lambda i: (kind(i), i.within_inames, i.predicates))
    return [Run(how, list(run), is_padded) for (how, *_), run in alike]


def in_versions(
    kernel: lp.LoopKernel,
    runs: Sequence[Run],
    ends: tuple[Expression, Expression],
    repeat: int,
    is_pointwise: bool,
) -> list[Run]:
    """Let all groups but the last move their data with no clamps, guards or branches.

    load; compute; store   ->   if the group is whole:  load; compute; store
                                else:  the same, padded

    `ends` are those of the group and of the loop.
    """

    def twice(some: Sequence[Run]) -> list[Run]:
        cases = (p.Comparison(ends[0], comparison, ends[1]) for comparison in ("<=", ">"))
        return [run.only_if(case, is_padded=case.operator == ">") for case in cases for run in some]

    def alone(some: Sequence[Run]) -> Iterator[Run]:
        # The compiler then joins the lanes' loads and stores where it can.
        for run in some:
            yield from twice([run]) if run.kind == "scalar" and is_pointwise else [run]

    result: list[Run] = []
    for _, group in groupby(runs, lambda run: (run.instructions[0].within_inames, run.is_special)):
        stretch = list(group)
        moves = [k for k, run in enumerate(stretch) if run.kind == "contiguous"]
        are_many = repeat * sum(len(stretch[k].instructions) for k in moves) >= _MANY_MOVES
        # loopy needs the bound of a loop to be set in one place.
        written = nest.written(insn for run in stretch for insn in run.instructions)
        pays = are_many and kernel.all_params().isdisjoint(written)
        start, stop = (moves[0], moves[-1] + 1) if pays else (0, 0)
        result += [*alone(stretch[:start]), *twice(stretch[start:stop]), *alone(stretch[stop:])]
    return result
