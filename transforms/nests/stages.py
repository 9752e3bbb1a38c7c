"""Cut a kernel into stages, each launched on a grid of its own, and join them again."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import groupby, pairwise

import islpy as isl
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from pymbolic import parse
from pymbolic.typing import Expression

from kernelgen.transforms import nest, steps
from kernelgen.transforms.analysis.accesses import Statement
from kernelgen.transforms.analysis.liveness import is_set_before_use
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.loopy_compat import HardwareConcurrentTag
from kernelgen.transforms.nests.draft import Draft, Extended, domains_of, only_if
from kernelgen.transforms.passes.grid import without_global_sync

_NOTHING = Statement(lp.NoOpInstruction(id="new"), ())


def _in_global_memory(analysis: LoopAnalysis, names: Collection[str]) -> lp.TranslationUnit:
    """With these temporaries as arguments, which is how a stage sees them."""
    draft, arguments, statements = Draft(analysis.program), [], analysis.ordered
    for name in sorted(names):
        old = draft.temporaries.pop(name)
        # The host's Python will know it by this name, which must not be one of its own.
        new = name if old.address_space is lp.AddressSpace.GLOBAL else draft.fresh(f"{name}_kept")
        layout = {"dim_tags": old.dim_tags} if old.shape else {"order": "C"}
        arguments.append(
            lp.GlobalArg(new, old.dtype, old.shape or (1,), is_input=True, is_output=True, **layout)
        )
        moved = Extended({name: p.Variable(new)}, *[0] * (not old.shape))
        statements = [*map(moved.of, statements)]
    return draft.result(statements, args=[*analysis.kernel.args, *arguments])


def _shared(analysis: LoopAnalysis, spans: Sequence[range], same: Sequence[str]) -> set[str]:
    """The temporaries that no thread can keep, or that bring a value into some stage."""
    written = analysis.kernel.get_written_variables() & analysis.kernel.temporary_variables.keys()

    def enters(name: str, span: range) -> bool:
        uses = [use for use in analysis.accesses if use.name == name]
        inside = [use for use in uses if use.position in span]
        may_come = same or any(use.is_write and use.position < span.start for use in uses)
        return bool(may_come) and not is_set_before_use(analysis.regions, inside, same)

    return {
        n for n in written if not analysis.can_be_private(n) or any(enters(n, s) for s in spans)
    }


@steps.step("List the statements in the order that they run, without barriers.")
def sort_statements(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """Joining stages keeps only that order of theirs."""
    analysis = LoopAnalysis(program)
    is_sorted = [insn for insn, _ in analysis.ordered] == list(analysis.kernel.instructions)
    return program if is_sorted or not analysis.ordered else Draft(program).result(analysis.ordered)


def cut_into_stages(program: lp.TranslationUnit, *starts: int) -> list[lp.TranslationUnit]:
    """A program for each stage. `starts` counts the statements before each but the first."""
    analysis = LoopAnalysis(program)
    spans = [range(*ends) for ends in pairwise([0, *starts, len(analysis.ordered)])]
    analysis = LoopAnalysis(_in_global_memory(analysis, _shared(analysis, spans, ())))
    draft = Draft(analysis.program)
    return [draft.result(analysis.ordered[span.start : span.stop]) for span in spans]


def _barrier() -> lp.InstructionBase:
    return lp.BarrierInstruction("new", synchronization_kind="global", mem_kind="global")


def _with_conditions_on_device(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """loopy would test in Python a condition that all of a launch's instructions have."""

    def is_barrier(insn: lp.InstructionBase) -> bool:
        return getattr(insn, "synchronization_kind", None) == "global"

    outer = {n for n in kernel.inames if kernel.iname_tags_of_type(n, HardwareConcurrentTag)}
    outer |= {n for insn in filter(is_barrier, kernel.instructions) for n in insn.within_inames}
    instructions = []
    for _, group in groupby(kernel.instructions, is_barrier):
        instructions += (launch := list(group))
        if frozenset.intersection(*(insn.predicates for insn in launch)):
            loops = launch[-1].within_inames & outer
            instructions.append(lp.NoOpInstruction(id="new", within_inames=loops))
    return nest.in_order(kernel, instructions)


def _with_temporaries_back(kernel: lp.LoopKernel, whole: lp.LoopKernel) -> lp.LoopKernel:
    temporaries = {
        arg.name: lp.TemporaryVariable(
            arg.name, arg.dtype, arg.shape, lp.AddressSpace.GLOBAL, dim_tags=arg.dim_tags
        )
        for arg in kernel.args
        if arg.name not in whole.arg_dict and isinstance(arg, lp.ArrayArg)
    }
    temporaries |= kernel.temporary_variables
    kernel = _with_conditions_on_device(kernel)
    return without_global_sync(kernel.copy(args=whole.args, temporary_variables=temporaries))


def join_stages(whole: lp.TranslationUnit, *stages: lp.TranslationUnit) -> lp.TranslationUnit:
    """One program with the arguments of `whole`, and a global barrier between any two stages."""
    kernel, callables = stages[0].default_entrypoint, dict(stages[0].callables_table)
    for stage in stages[1:]:
        other = _without_names_of(stage.default_entrypoint, kernel)
        callables |= stage.callables_table
        kernel = nest.in_order(
            kernel,
            [*kernel.instructions, _barrier(), *other.instructions],
            domains=[*kernel.domains, *other.domains],
            inames={**kernel.inames, **other.inames},
            temporary_variables={**kernel.temporary_variables, **other.temporary_variables},
            loop_priority=kernel.loop_priority | other.loop_priority,
            preambles=tuple(dict.fromkeys([*kernel.preambles, *other.preambles])),
            # loopy peels no iteration off a loop whose axis another stage also uses.
            iname_slab_increments=constantdict(),
            state=min(kernel.state, other.state),
        )
    kernel = _with_temporaries_back(kernel, whole.default_entrypoint)
    return whole.copy(callables_table=constantdict(callables)).with_kernel(kernel)


def _without_names_of(kernel: lp.LoopKernel, other: lp.LoopKernel) -> lp.LoopKernel:
    fresh = kernel.get_var_name_generator()
    fresh.add_names(other.all_variable_names() - kernel.all_variable_names(), conflicting_ok=True)
    own = kernel.inames.keys() | kernel.temporary_variables.keys() & kernel.get_written_variables()
    return _renamed(
        kernel, {name: fresh(name) for name in sorted(own & other.all_variable_names())}
    )


def _renamed(kernel: lp.LoopKernel, new: Mapping[str, str]) -> lp.LoopKernel:
    """loopy has no transform that renames a temporary, or a word in a C instruction."""

    def renamed(name: str) -> str:
        return new.get(name, name)

    def in_instruction(insn: lp.InstructionBase) -> lp.InstructionBase:
        insn = nest.substitution({old: p.Variable(name) for old, name in new.items()})(insn)
        if isinstance(insn, lp.CInstruction):
            code = re.sub(r"(?<![.\w])\w+", lambda word: renamed(word[0]), insn.code)
            insn = insn.copy(code=code, read_variables=frozenset(map(renamed, insn.read_variables)))
        return insn.copy(within_inames=frozenset(map(renamed, insn.within_inames)))

    domains = []
    for domain in kernel.domains:
        for name, place in domain.get_var_dict().items():
            domain = domain.set_dim_name(*place, renamed(name))
        domains.append(domain)
    return kernel.copy(
        instructions=list(map(in_instruction, kernel.instructions)),
        domains=domains,
        inames={renamed(n): iname.copy(name=renamed(n)) for n, iname in kernel.inames.items()},
        temporary_variables={
            renamed(n): t.copy(name=renamed(n)) for n, t in kernel.temporary_variables.items()
        },
        loop_priority=frozenset(tuple(map(renamed, order)) for order in kernel.loop_priority),
    )


def body_of_loop(program: lp.TranslationUnit, loop: str) -> lp.TranslationUnit:
    """One iteration of a loop around the whole kernel, whose index bounds no other."""
    analysis = LoopAnalysis(program)
    shared = _shared(analysis, [range(len(analysis.ordered))], (loop,))
    analysis = LoopAnalysis(_in_global_memory(analysis, shared))
    index = lp.ValueArg(loop, analysis.kernel.index_dtype)
    statements = [s._replace(loops=s.loops[1:]) for s in analysis.ordered]
    return Draft(analysis.program).result(statements, args=[*analysis.kernel.args, index])


def _on_host(kernel: lp.LoopKernel, loop: str, domains: Sequence[isl.BasicSet]) -> lp.LoopKernel:
    """Within one more loop. It holds a global barrier, so loopy launches in each turn."""
    instructions = [*kernel.instructions, _barrier()]
    return nest.in_order(
        kernel,
        [insn.copy(within_inames=insn.within_inames | {loop}) for insn in instructions],
        args=[arg for arg in kernel.args if arg.name != loop],
        domains=[*domains, *kernel.domains],
    )


def loop_on_host(
    whole: lp.TranslationUnit, body: lp.TranslationUnit, loop: str, least: Mapping[str, int]
) -> lp.TranslationUnit:
    """Put that loop back. Below the lengths in `least`, one thread runs `whole` instead."""
    (domain,) = domains_of(whole.default_entrypoint.domains, [loop])
    for length, value in least.items():
        domain = _where(domain, loop, value - 1, parse(length))
    kernel = _on_host(body.default_entrypoint, loop, [domain])
    kernel = _renamed(kernel, {loop: kernel.get_var_name_generator()(f"{loop}_on_host")})
    is_small = p.LogicalOr(tuple(p.Comparison(parse(n), "<", value) for n, value in least.items()))
    small = [only_if(statement, is_small) for statement in LoopAnalysis(whole).ordered if least]
    # Even with nothing to do this is launched, since loopy's host code fails if nothing is.
    return join_stages(whole, body.with_kernel(kernel), Draft(whole).result(small or [_NOTHING]))


def _where(domain: isl.BasicSet, loop: str, less: Expression, more: Expression) -> isl.BasicSet:
    """A loop's domain, at just those sizes for which one formula is less than another."""
    domain, holds = isl.align_two(domain, nest.interval(loop, less, more))
    return domain.intersect_params(holds.params())


def choose_by_length(
    wide: lp.TranslationUnit, narrow: lp.TranslationUnit, length: str, least: int, rows: str
) -> lp.TranslationUnit:
    """One program that launches `wide` if a formula of the sizes reaches `least`, or else `narrow`.

    Each lies in a loop of one turn or none, since around a barrier loopy leaves a predicate to each
    thread. Its host code fails on a loop that it knows to have one turn. So the turns go up to a
    quotient that is always zero: another size, `rows`, over the largest index.
    """
    versions, largest = [], np.iinfo(wide.default_entrypoint.index_dtype.numpy_dtype).max
    for program, name, ends in (
        (wide, "if_wide", (least - 1, parse(length))),
        (narrow, "if_narrow", (parse(length), least)),
    ):
        kernel = program.default_entrypoint
        loop = kernel.get_var_name_generator()(name)
        turns = nest.interval(loop, 0, p.Variable(rows) + 1, largest)
        domain = _where(turns, loop, *ends)
        versions.append(program.with_kernel(_on_host(kernel, loop, [domain])))
    return join_stages(wide, *versions)


@steps.step("Launch nothing unless this length is positive, since loopy fails on a negative grid.")
def skip_if_empty(program: lp.TranslationUnit, length: str, rows: str) -> lp.TranslationUnit:
    nothing = Draft(program).result([_NOTHING])
    return choose_by_length(program, nothing, length, 1, rows)


def record(
    results: Sequence[str], function: Callable[..., object], *arguments: object, purpose: str
) -> None:
    """As a step of the explanation, for a function above that takes or gives several programs."""
    call = f"{function.__name__}({', '.join(map(str, arguments))})"
    steps.record(steps.Step(f"{', '.join(results)} = {call}", purpose, steps.import_of(function)))
