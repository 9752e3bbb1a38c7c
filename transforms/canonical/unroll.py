"""Write short loops out, so that each entry of a private array becomes a scalar."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, product

import pymbolic.primitives as p
from pymbolic import evaluate
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.accesses import Statement, name_of
from kernelgen.transforms.analysis.accumulations import operation_on
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.loopy_compat import IdentityMapper
from kernelgen.transforms.nests.draft import Draft, entry
from kernelgen.transforms.nests.reductions.totals import diverted, totals_of


class NotPlain(Exception):
    """The kernel has more in it than the passes know."""


def require(condition: object) -> None:
    if not condition:
        raise NotPlain


def in_parallel_loops(analysis: LoopAnalysis) -> list[Statement]:
    """Each statement within all parallel loops, and those outermost."""
    outer = analysis.parallel
    return [
        Statement(insn, (*outer, *(loop for loop in loops if loop not in outer)))
        for insn, loops in analysis.ordered
    ]


def with_sums_in_temporaries(
    draft: Draft, statements: list[Statement], outer: tuple[str, ...]
) -> list[Statement]:
    """
    for j:  out[i] += a[j, i]   ->   partial = 0;  for j:  partial += a[j, i];  out[i] += partial
    """
    inner = (insn for insn, loops in statements if loops != outer)
    if draft.kernel.arg_dict.keys().isdisjoint(nest.written(inner)):
        return statements
    analysis = LoopAnalysis(draft.result(statements))
    changed: list[Statement] = []
    for body in analysis.nests(outer):
        instructions = [insn for insn, loops in body if loops != outer]
        outputs = [name for name in nest.written(instructions) if name in draft.kernel.arg_dict]
        found = {name: operation_on(analysis.program, name, instructions) for name in outputs}
        sums = {name: operation for name, operation in found.items() if operation}
        partials = {
            total: partial(entry, draft.array(f"{total.name}_partial", total.operation.dtype))
            for total in totals_of(analysis, body, outer, sums) or ()
            if not total.shape
        }
        changed += (total.cleared(draft, own, outer) for total, own in partials.items())
        changed += (s for each in body for s in diverted(analysis, draft, each, partials))
        changed += (total.plus(own(), outer) for total, own in partials.items())
    return changed


def unrolled(
    analysis: LoopAnalysis, draft: Draft, statements: Sequence[Statement], loops: Collection[str]
) -> list[Statement]:
    """Of `loops`, the sequential ones must hold only each other.

    for j, k < 2:  d[k] = x[k] - y[k, j]   ->   for j:  d_0 = x[0] - y[0, j];  d_1 = x[1] - y[1, j]

    The iterations of the parallel ones share the loops inside, with temporaries of their own.
    """
    values = {loop: range(*nest.bounds(analysis.kernel, loop)) for loop in loops}
    jammed = [loop for loop in analysis.parallel if loop in loops]
    copies = [
        _Scalars(draft, dict(zip(jammed, at, strict=True)))
        for at in product(*(values[loop] for loop in jammed))
    ]

    def expanded(
        body: Sequence[Statement], depth: int, at: Mapping[str, int]
    ) -> Iterator[Statement]:
        for here, group in groupby(body, lambda statement: statement.loops[depth:][:1]):
            run = list(group)
            if not here:
                for (insn, nested), scalars in product(run, copies):
                    fixed = nest.substitution({**at, **scalars.at})(insn)
                    kept = tuple(loop for loop in nested if loop not in loops)
                    yield Statement(fixed.with_transformed_expressions(scalars), kept)
            elif here[0] in loops and here[0] not in jammed:
                for value in values[here[0]]:
                    yield from expanded(run, depth + 1, {**at, here[0]: value})
            else:
                yield from expanded(run, depth + 1, at)

    return list(expanded(statements, 0, {}))


class _Scalars(IdentityMapper):
    """Gives each entry of a temporary a scalar, for one iteration `at` of the parallel loops."""

    def __init__(self, draft: Draft, at: Mapping[str, int]) -> None:
        super().__init__()
        self.draft, self.at = draft, at
        self.scalars: dict[tuple[str, tuple[int, ...]], p.Variable] = {}

    def _scalar(self, name: str, index: tuple[int, ...]) -> Expression:
        temporary = self.draft.temporaries[name]
        require(len(index) == len(temporary.shape))
        if temporary.initializer is not None:
            require(
                temporary.read_only
                and all(0 <= k < n for k, n in zip(index, temporary.shape, strict=True))
            )
            value = temporary.initializer[index]
            return int(value) if value.dtype.name == "int32" else value
        if (name, index) not in self.scalars:
            stem = "_".join(map(str, (name, *(k for k in index if k >= 0))))
            self.scalars[name, index] = self.draft.array(stem, temporary.dtype)
        return self.scalars[name, index]

    def map_variable(self, expr: p.Variable) -> Expression:
        return self._scalar(expr.name, ()) if expr.name in self.draft.temporaries else expr

    map_tagged_variable = map_variable

    def map_subscript(self, expr: p.Subscript) -> Expression:
        index = tuple(
            k if nest.get_dependencies(k) else evaluate(k) for k in self.rec(expr.index_tuple)
        )
        if name_of(expr) not in self.draft.temporaries:
            return p.Variable(name_of(expr))[index]
        require(not nest.get_dependencies(index))
        return self._scalar(name_of(expr), tuple(map(int, index)))
