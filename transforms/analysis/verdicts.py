"""Say why a loop is left to one thread."""

from collections.abc import Iterator, Mapping

import loopy as lp

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.dependences import Dependence
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.analysis.programs import is_typed

_HAS_WORK = "its iterations are independent, but the threads have their work from other loops"


def _builds_on(totals: str) -> str:
    return f"each iteration reads and writes {totals}"


def _listed(dependences: Mapping[str, Dependence]) -> str:
    first, *others = dependences
    also = f". Its iterations also meet in {', '.join(others)}" if others else ""
    return f"{dependences[first]}{also}"


def verdict_on(analysis: LoopAnalysis, loop: str) -> str:
    if dependences := analysis.dependences(loop):
        totals = analysis.reductions(loop) if is_typed(analysis.program) else None
        if totals:
            kinds = (f"the {operation.name} in {name}" for name, operation in totals.items())
            return _builds_on(" and ".join(kinds))
        return _listed(dependences)
    if analysis.is_tagged(loop):
        return "it has a tag already, or runs along a sep or a vec axis"
    is_inner = any(outer in analysis.parallel for outer in analysis.around(loop))
    if not is_inner and (reason := analysis.why_not_outermost(loop)):
        return f"its iterations are independent, but {reason}"
    return _HAS_WORK


def verdicts_on_plain(program: lp.TranslationUnit) -> Iterator[tuple[str, str]]:
    """For each loop that has not been marked as parallel."""
    analysis = LoopAnalysis(program)
    for loop in (loop for loop in analysis.loops if not analysis.is_marked(loop)):
        body = [insn for insn, _ in analysis.inside(loop)]
        sums = nest.written(insn for insn in body if nest.has_role(insn, roles.Sum))
        if analysis.kernel.iname_tags_of_type(loop, roles.Reduction):
            yield loop, _builds_on(", ".join([*sums, *nest.fold_terms(body)]))
        elif dependences := analysis.dependences(loop):
            yield loop, _listed(dependences)
        else:
            yield loop, _HAS_WORK
