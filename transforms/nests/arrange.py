"""Schedule a loopy program that a user wrote. Each step is on the whole, or on each stage.

step                  what it does
with_explicit_loops   infers the types, and turns reductions into loops
fuse_reductions       lets reductions of one array share their loop
sort_statements       fixes the order of the statements
along_rows            puts the loop of the smallest stride innermost in a reduction
with_parts            gives a reduction to few values a parallel loop
cut_into_stages       gives each large nest a launch of its own
Layout                lays a stage on groups, threads and lanes
"""

import math
from dataclasses import dataclass, field

import loopy as lp

from kernelgen.errors import InputError
from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.analysis.programs import (
    check_program,
    has_barriers,
    has_host_code,
    is_scheduled,
    is_typed,
    loops_along_special_axes,
    why_opaque,
    with_explicit_loops,
)
from kernelgen.transforms.analysis.regions import Regions
from kernelgen.transforms.analysis.verdicts import verdict_on
from kernelgen.transforms.device import Device
from kernelgen.transforms.loopy_compat import (
    InameImplementationTag,
    UnrollTag,
    VectorArrayDimTag,
    ignoring_loopy_warnings,
    without_loopys_console,
)
from kernelgen.transforms.nests import stages
from kernelgen.transforms.nests.grids import unroll_along_axes
from kernelgen.transforms.nests.interchange import along_rows, fuse_reductions
from kernelgen.transforms.nests.layout import Layout
from kernelgen.transforms.nests.lower_indexof import lower_indexof
from kernelgen.transforms.nests.stage_plan import (
    LAUNCH,
    host_loop,
    is_large,
    stage_starts,
    with_parts,
)
from kernelgen.transforms.schedule import Schedule


@dataclass
class Arrangement:
    program: lp.TranslationUnit
    #: Why the kernel could not be given all that it might have been.
    remarks: list[str] = field(default_factory=list)
    #: Why each loop that one thread runs stays so.
    sequential: dict[str, str] = field(default_factory=dict)
    #: Those of them that hold a large stage, with no parallel loop around or inside.
    stranded: list[str] = field(default_factory=list)
    #: That of the stage with the most work.
    principal: Layout | None = None


def arrange(
    program: lp.TranslationUnit, device: Device, schedule: Schedule | None = None
) -> Arrangement:
    """`schedule` is for the stage with the most work. The others take the device's defaults."""
    check_program(program)
    with ignoring_loopy_warnings():
        program = lower_indexof(program)
        if is_scheduled(program):
            remark = "The kernel has group or thread tags already, and keeps them."
            return Arrangement(unroll_along_axes(program), [remark])
        if reason := why_opaque(program):
            return _left_alone(program, reason, [])
        limit = _limit(program)
        if has_barriers(program) and (limit or not has_host_code(program)):
            return _left_alone(program, "the kernel has barriers", [])
        remarks = [f"Loops were only split and tagged, since {limit}."] if limit else []
        if not has_host_code(program):
            remarks.append("It stays one launch, since loopy has no host code for its target.")
        for may_rewrite in (False,) if limit else (True, False):
            try:
                with steps.recording() as taken:
                    result = _Arranger(device, schedule, may_rewrite).result(program)
                # loopy lets no one change the target of a kernel in a later state.
                state = program.default_entrypoint.state
                kernel = result.program.default_entrypoint.copy(state=state)
                result.program = result.program.with_kernel(kernel)
                _check_that_it_builds(result.program, program)
            except InputError:
                raise
            except Exception as error:  # loopy and isl have many kinds
                cause = str(error).strip().partition("\n")[0]
                remarks.append(f"A schedule was given up, since loopy failed on it: {cause}")
            else:
                steps.record(*taken)
                result.remarks[:0] = remarks
                return result
        return _left_alone(program, "loopy failed on every schedule", remarks)


def _left_alone(program: lp.TranslationUnit, reason: str, remarks: list[str]) -> Arrangement:
    kernel = program.default_entrypoint
    loops = sorted(kernel.all_inames())
    length = Regions(kernel, []).length
    counts = (
        math.prod(length(n) or math.inf for n in i.within_inames) for i in kernel.instructions
    )
    is_small = sum(counts) < LAUNCH or any(domain.is_empty() for domain in kernel.domains)
    sequential = dict.fromkeys(loops, reason)
    return Arrangement(unroll_along_axes(program), remarks, sequential, [] if is_small else loops)


def _limit(program: lp.TranslationUnit) -> str | None:
    """What forbids any change to the kernel's instructions."""
    kernel = program.default_entrypoint
    tags = (kernel.iname_tags_of_type(name, InameImplementationTag) for name in kernel.inames)
    axes = {kind for _, kind in loops_along_special_axes(kernel)}
    options = kernel.options
    limits = {
        "some input has no type, which loopy.add_dtypes gives": not is_typed(program),
        "some loop has a tag other than unr": any(own - {UnrollTag()} for own in tags),
        "some array has a vec axis": VectorArrayDimTag in axes,
        "it traces its assignments": options.trace_assignments or options.trace_assignment_values,
    }
    return next((limit for limit, holds in limits.items() if holds), None)


def _check_that_it_builds(result: lp.TranslationUnit, program: lp.TranslationUnit) -> None:
    """Raise if loopy makes code for the program as it was, but not for the result."""
    if not is_typed(program):
        return
    with steps.recording(), without_loopys_console():
        try:
            lp.generate_code_v2(result)
        except Exception:
            if _builds(unroll_along_axes(program)):
                raise


def _builds(program: lp.TranslationUnit) -> bool:
    try:
        lp.generate_code_v2(program)
    except Exception:
        return False
    return True


class _Arranger:
    def __init__(self, device: Device, schedule: Schedule | None, may_rewrite: bool) -> None:
        self.device, self.schedule, self.may_rewrite = device, schedule, may_rewrite

    def result(self, program: lp.TranslationUnit) -> Arrangement:
        self.found, self.own = Arrangement(program), program.default_entrypoint.all_inames()
        if self.may_rewrite:
            program = fuse_reductions(with_explicit_loops(program))
            program = along_rows(stages.sort_statements(program))
            if has_host_code(program):
                self.found.program = self._in_stages(with_parts(program, self.device), True)
            else:
                self.found.program = self._laid_out(program, LoopAnalysis(program), True)
        else:
            with steps.recording():
                analysis = LoopAnalysis.of(program)
            self.found.program = self._laid_out(program, analysis, is_principal=True)
        return self.found

    def _in_stages(self, program: lp.TranslationUnit, is_principal: bool) -> lp.TranslationUnit:
        analysis, whole = LoopAnalysis(program), steps.subject()
        starts = stage_starts(analysis, self.device)
        written = analysis.kernel.get_written_variables() - analysis.kernel.arg_dict.keys()
        if not starts and all(map(analysis.can_be_private, written)):
            return self._stage(program, analysis, is_principal)
        parts = stages.cut_into_stages(program, *starts)
        stem = "stage" if whole == "program" else whole
        names = [f"{stem}_{k + 1}" for k in range(len(parts))]
        purpose = (
            "Give each large nest a launch of its own. What passes between them lies in memory."
        )
        stages.record(
            [*names, *[""] * (not starts)], stages.cut_into_stages, whole, *starts, purpose=purpose
        )
        analyses = list(map(LoopAnalysis, parts))
        heaviest = max(analyses, key=lambda each: each.work(each.ordered))
        for k, (name, each) in enumerate(zip(names, analyses, strict=True)):
            with steps.applied_to(name):
                parts[k] = self._stage(parts[k], each, is_principal and each is heaviest)
        purpose = "Join them, as loopy.add_barrier would, with global barriers."
        stages.record([whole], stages.join_stages, whole, *names, purpose=purpose)
        return stages.join_stages(program, *parts)

    def _stage(
        self, program: lp.TranslationUnit, analysis: LoopAnalysis, is_principal: bool
    ) -> lp.TranslationUnit:
        nests = list(analysis.nests())
        is_serial = len(nests) == 1 and not analysis.parallel
        found = host_loop(analysis, nests[0], self.device) if is_serial else None
        if found is None:
            return self._laid_out(program, analysis, is_principal)
        loop, least = found
        whole, name = steps.subject(), f"{steps.subject()}_body".removeprefix("program_")
        self.found.sequential[loop] = f"{verdict_on(analysis, loop)}. The host runs it"
        purpose = "Take one turn of the loop, within which others can run in parallel."
        stages.record([name], stages.body_of_loop, whole, f'"{loop}"', purpose=purpose)
        with steps.applied_to(name):
            body = self._in_stages(
                with_parts(stages.body_of_loop(program, loop), self.device), is_principal
            )
        purpose = "Put the loop back around a global barrier, for sizes that pay for the launches."
        stages.record(
            [whole], stages.loop_on_host, whole, name, f'"{loop}"', least, purpose=purpose
        )
        return stages.loop_on_host(program, body, loop, least)

    def _laid_out(
        self, program: lp.TranslationUnit, analysis: LoopAnalysis, is_principal: bool
    ) -> lp.TranslationUnit:
        if not analysis.ordered:
            return program
        for loop in nest.loops_with(analysis.kernel, roles.Parallel):
            if loop in analysis.loops and (reason := analysis.why_not_outermost(loop)):
                raise InputError(f"the loop {loop} is marked Parallel, but {reason}")
        layout = Layout(program, analysis, self.device, self.may_rewrite)
        schedule = (is_principal and self.schedule) or layout.default()
        if is_principal:
            self.found.principal = layout
        least = layout.least_length(schedule)
        result = self._versions(layout, schedule, *least) if least else layout.apply(schedule)
        for length in layout.doubtful_lengths():
            result = stages.skip_if_empty(result, *length)

        shared = layout.shared_loops(schedule)
        untagged = [n for n, iname in result.default_entrypoint.inames.items() if not iname.tags]
        for loop in (loop for loop in analysis.loops if loop in self.own):
            if loop not in shared or (loop in untagged and not least):
                self.found.sequential[loop] = verdict_on(analysis, loop)
        for body in () if shared else analysis.nests():
            if is_large(analysis, body):
                self.found.stranded += [loop for loop in body[0].loops[:1] if loop in self.own]
        return result

    def _versions(
        self, layout: Layout, schedule: Schedule, length: str, least: int, rows: str
    ) -> lp.TranslationUnit:
        whole, name = steps.subject(), f"{steps.subject()}_narrow".removeprefix("program_")
        steps.record(
            steps.Step(f"{name} = {whole}", f"A second version serves while {length} < {least}.")
        )
        with steps.applied_to(name):
            narrow = layout.apply(schedule, is_narrow=True)
        wide = layout.apply(schedule)
        purpose = "Let the host choose between the two."
        stages.record(
            [whole],
            stages.choose_by_length,
            whole,
            name,
            f'"{length}"',
            least,
            f'"{rows}"',
            purpose=purpose,
        )
        return stages.choose_by_length(wide, narrow, length, least, rows)
