"""Two ways through a plan that do less than a call: its outline, and a sample of its work."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from kernelgen.codegen import compiler
from kernelgen.errors import InputError
from kernelgen.execution import chunking, targets
from kernelgen.execution.executor import Executor, Launches, Span
from kernelgen.execution.scope import Scope
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.plan import ChunkAxis, HostStep, Launch, Plan, Scratch, Shape, Step
from kernelgen.runtime.backend import Array, Device

#: What a launch is compiled for.
TargetOf: TypeAlias = Callable[[Launch, Scope], compiler.Target]


def outline(plan: Plan, device: Device | None = None) -> Iterator[tuple[Step, Scope]]:
    """Each step with its scope, in the first chunk on this device. Nothing runs."""
    return outline_in(plan, Scope.of(plan, None), device)


def outline_in(plan: Plan, scope: Scope, device: Device | None) -> Iterator[tuple[Step, Scope]]:
    yield from _outline_of(plan.setup, scope, device)
    chunks = chunking.first_chunks(plan, scope, device) if device else ()
    yield from _outline_of(plan.steps, [scope, *chunks][-1], device)


def _outline_of(
    steps: Sequence[Step], scope: Scope, device: Device | None
) -> Iterator[tuple[Step, Scope]]:
    for step in steps:
        if isinstance(step, HostStep):
            yield step, scope
            # A scope has a workspace only if its setup has run.
            is_known = step.is_settled and scope.workspace
            following = [*(step.decide(scope) or ())] if is_known else step.outline
            yield from _outline_of(following, scope, device)
        elif isinstance(step, Plan):
            yield from [(step, scope)] if step.views else []
            yield from outline_in(step, scope.enter(step), device)
        elif isinstance(step, Scratch):
            scope.declare(step.arrays)
        else:
            yield step, scope


def first_principal(steps: Iterator[tuple[Step, Scope]]) -> tuple[Launch, Scope] | None:
    """The first launch that is not auxiliary."""
    return next(((s, at) for s, at in steps if isinstance(s, Launch) and not s.is_auxiliary), None)


def principal(steps: Iterator[tuple[Step, Scope]]) -> tuple[Launch, Scope]:
    if found := first_principal(steps):
        return found
    raise InputError("this call runs no kernel, since its arrays are empty")


class _Zeroed(Workspace):
    """A sample leaves most entries unwritten, and later steps may read them."""

    is_sample = True

    def result(self, shape: Shape, dtype: np.dtype) -> Array:
        return np.zeros(shape, dtype)

    def scratch(self, shape: Shape, dtype: np.dtype) -> Array:
        self.check_fits(shape, dtype, "an array between kernels")
        return self.readable(np.zeros(shape, dtype), dtype)


class Sampler(Executor):
    """Runs only the start of each plan: at most its first chunk, and so many operations."""

    def __init__(self, workspace: Workspace, schedule: targets.Choice, operations: float) -> None:
        super().__init__(_Zeroed(workspace.call, workspace.backend), schedule)
        self._operations = operations

    def sample(self, plan: Plan) -> Launches:
        """Yield each launch, and run it afterwards. The caller's `out` is left alone."""
        for launch, scope in self.launches(plan, Scope.of(plan, self.workspace)):
            yield launch, scope
            self.launch(launch, scope)

    def chunks(self, plan: Plan, axes: Sequence[ChunkAxis], scope: Scope, span: Span) -> Launches:
        device = self.workspace.device
        scopes = [scope, *chunking.first_chunks(plan, scope, device)]
        for axis in (axis for axis in axes if not (axis.merged or axis.edges)):
            excess = chunking.load_of(plan, scopes[-1], device).operations / self._operations
            if excess > 1:
                scopes.append(
                    scopes[-1].cut(axis, 0, int(scopes[-1].length_of(axis) / excess) or 1)
                )
        yield from self.steps(plan.steps, scopes[-1], span)
        for chunk in reversed(scopes[1:]):
            chunk.close()
