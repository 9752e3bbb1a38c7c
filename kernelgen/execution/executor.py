"""Run a plan: stage its arrays, cut its work into chunks and launch its kernels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, repeat
from typing import TypeAlias

import numpy as np

from kernelgen.codegen import compiler
from kernelgen.execution import chunking, fourier, targets
from kernelgen.execution.progress import ProgressBar, ProgressOption
from kernelgen.execution.replay import Action, Ending, Recording
from kernelgen.execution.scope import Scope
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.plan import (
    Add,
    ChunkAxis,
    Fourier,
    HostStep,
    Launch,
    Plan,
    Progress,
    Readback,
    Scalars,
    Scan,
    Scratch,
    Sort,
    Step,
    value_of,
)
from kernelgen.runtime.backend import Array, Backend

#: Each launch in its turn, with the scope that has its arguments.
Launches: TypeAlias = Iterator[tuple[Launch, Scope]]
#: The part of the whole call's progress that some steps stand for.
Span: TypeAlias = tuple[float, float]

#: A copy to the device waits for the kernels before it, so inputs up to this size go first.
_SMALL_INPUT = 2**12
_REPLAYED = Scratch, Plan, Sort, Scan, Readback


class Executor:
    def __init__(
        self,
        workspace: Workspace,
        schedule: targets.Choice = None,
        progress: ProgressOption = False,
        recording: Recording | None = None,
    ) -> None:
        self.workspace, self.schedule, self._progress = workspace, schedule, ProgressBar(progress)
        #: It is dropped at the first step that cannot be replayed, unless that is the last.
        self.recording = recording
        self._last_step: Step | None = None

    def run(self, plan: Plan, bound: Scope | None = None) -> list[Array]:
        """Return the plan's outputs. `bound` has what an earlier setup has left."""
        out = self.workspace.call.checked_out(plan.outputs.values())
        scope = Scope.of(plan, self.workspace, bound, out)
        if self.recording and plan.steps and not bound:
            self._last_step = plan.steps[-1]
        self.complete(plan, scope)
        results = [scope.buffers[name] for name in plan.outputs]
        if self.recording:
            self.recording.results = results
        return [r.allocate(self.workspace) if r.array is None else r.array for r in results]

    def complete(self, plan: Plan, scope: Scope) -> Scope:
        try:
            for launch, arguments in self.launches(plan, scope):
                self.launch(launch, arguments)
        finally:
            self._progress.close()
        return scope

    def launch(self, launch: Launch, scope: Scope) -> None:
        if not value_of(launch.iterations, scope.scalars):
            return
        values, target = launch.scalars_in(scope.scalars), self.target_of(launch, scope)
        code = compiler.tuned_code(launch.spec, target)
        if self.recording:
            used = {name: scope.buffers[launch.arrays.get(name, name)] for name in code.arrays}
            self.recording.actions.append(((launch.spec, target), values.copy(), used))
        values |= scope.stage_for(launch, code.arrays)
        self.workspace.backend.run(code, values)

    def target_of(self, launch: Launch, scope: Scope) -> compiler.Target:
        sizes = scope.nominal_scalars()
        return targets.target_on(self.workspace.device, launch, sizes, self.schedule)

    def launches(self, plan: Plan, scope: Scope, span: Span = (0, 1)) -> Launches:
        """Do all of a plan but its launches, which are the caller's to run, check or time."""
        if plan.setup:
            middle = _within(span, plan.setup_share)
            yield from self.steps(plan.setup, scope, (span[0], middle))
            span = middle, span[1]
        if len(plan.steps) > 1 and self.workspace.device.kind == "gpu":
            for name in plan.inputs.keys() - {name for axis in plan.axes for name in axis.arrays}:
                if math.prod(scope.buffers[name].shape) <= _SMALL_INPUT:
                    scope.stage(name)
        yield from self.chunks(plan, plan.axes, scope, span)
        scope.close()

    def chunks(self, plan: Plan, axes: Sequence[ChunkAxis], scope: Scope, span: Span) -> Launches:
        if cut := chunking.next_cut(plan, axes, scope, self.workspace.device):
            return self._each_chunk(plan, cut, scope, span)
        return self.steps(plan.steps, scope, span)

    def _each_chunk(self, plan: Plan, cut: chunking.Cut, scope: Scope, span: Span) -> Launches:
        self.recording, self.workspace.reuses_scratch = None, True
        axis, length = cut.axis, cut.edges[-1]
        totals: dict[str, np.ndarray] = {}
        for name in axis.arrays if axis.merged else ():
            scope.stage(name)
        for start, stop in pairwise(cut.edges):
            chunk = scope.cut(axis, start, stop, cut.edges[1])
            part = _within(span, start / length), _within(span, stop / length)
            yield from self.chunks(plan, cut.inner, chunk, part)
            for name in axis.merged:
                # In float64, so that many chunks lose nothing.
                term = chunk.fetch(name)
                term = term.astype(np.result_type(term, float))
                totals[name] = axis.merge(totals[name], term) if start else term
            chunk.close()
            if cut.is_long:
                self.workspace.backend.finish()
            self._progress.show(part[1])
        for name, total in totals.items():
            scope.write(name, total)

    def steps(self, steps: Iterable[Step], scope: Scope, span: Span) -> Launches:
        workspace, shares = self.workspace, _shares(span, steps)
        for step in steps:
            if type(step) is Launch:
                yield step, scope
                continue
            if step is self._last_step and type(step) is HostStep and step.is_reusable:
                yield from self._ending(step, scope, span)
                continue
            if not (type(step) in _REPLAYED or (type(step) is HostStep and step.is_settled)):
                self.recording = None
            match step:
                case Scratch():
                    scope.declare(step.arrays)
                case Plan():
                    yield from self.launches(step, scope.enter(step), next(shares))
                case HostStep():
                    yield from self.steps(step.decide(scope) or (), scope, span)
                case Progress():
                    self._progress.show(_within(span, step.done))
                case Add():
                    total = scope.buffers[step.total].update(workspace)
                    workspace.add(total, scope.stage(step.source))
                case Sort():
                    self._call(partial(_sort, step.is_stable), scope, step.keys, step.order)
                case Scan():
                    self._call(_scan, scope, step.terms, step.sums)
                case Readback():
                    found = _read(step, workspace.backend, scope.stage(step.array))
                    scope.scalars |= found
                    self._record(partial(_reads_alike, step, found), scope, step.array)
                case Fourier():
                    source, result = scope.buffers[step.source], scope.buffers[step.result]
                    fourier.transform_rows(workspace, step.transform, source, result)

    def _call(self, action: Action, scope: Scope, source: str, result: str) -> None:
        written = scope.buffers[result].stage(self.workspace, writes=True)
        action(self.workspace.backend, scope.stage(source), written)
        self._record(action, scope, source, result)

    def _record(self, action: Action, scope: Scope, *arrays: str) -> None:
        if self.recording:
            self.recording.actions.append((action, {}, {n: scope.buffers[n] for n in arrays}))

    def _ending(self, step: HostStep, scope: Scope, span: Span) -> Launches:
        """Run the last step, and record only how to run it again."""
        recording, self.recording = self.recording, None
        if recording:
            resume = partial(_resume, step, self.schedule)
            recording.ending = Ending(resume, scope.scalars.copy(), scope.buffers.copy())
        yield from self.steps(step.decide(scope) or (), scope, span)
        self.recording = recording


def _sort(is_stable: bool, backend: Backend, keys: Array, order: Array) -> bool:
    backend.sort(keys, order, is_stable)
    return True


def _scan(backend: Backend, terms: Array, sums: Array) -> bool:
    backend.scan(terms, sums)
    return True


def _read(step: Readback, backend: Backend, array: Array) -> Scalars:
    rows = array[step.rows]
    return step.decide(rows if isinstance(rows, np.ndarray) else backend.download(rows))


def _reads_alike(step: Readback, found: Scalars, backend: Backend, array: Array) -> bool:
    return _read(step, backend, array) == found


def _resume(step: HostStep, schedule: targets.Choice, scope: Scope) -> None:
    executor = Executor(scope.workspace, schedule)
    for launch, arguments in executor.steps(step.decide(scope) or (), scope, (0, 1)):
        executor.launch(launch, arguments)


def _within(span: Span, share: float) -> float:
    return span[0] + share * (span[1] - span[0])


def _shares(span: Span, steps: Iterable[Step]) -> Iterator[Span]:
    """The span of each plan in turn. Only a list can be counted ahead, to share it equally."""
    if not isinstance(steps, list):
        yield from repeat(span)
    count = sum(type(step) is Plan for step in steps)
    for k in range(count):
        yield _within(span, k / count), _within(span, (k + 1) / count)
