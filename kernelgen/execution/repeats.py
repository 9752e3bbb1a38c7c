"""Recall what the checks of a small call decided, since they take longer than its kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelgen.codegen import compiler
from kernelgen.execution import launch
from kernelgen.execution.call_arrays import DOUBLE, CallArrays
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.runtime import arrays, selection
from kernelgen.runtime.backend import Backend

#: With more numbers in an array, a call does not feel its checks.
_SMALL = 2**14
_MOST_KINDS = 32

#: Checks a call's arguments and returns its job, or None if that is more than one launch.
Planner = Callable[[CallArrays, Mapping[str, Any]], Job | None]


def _kind_of(arguments: Mapping[str, Any]) -> Hashable | None:
    """All that the checks look at, or None if that may include the entries of an array."""
    kind: list[Hashable] = [*arguments]
    for value in arguments.values():
        if type(value) is np.ndarray:
            is_small = value.ndim and value.size <= _SMALL
            if not (is_small and value.dtype.kind in "fc" and arrays.is_contiguous(value)):
                return None
            kind.append((value.shape, value.dtype))
        elif value is None or type(value) is int:
            kind.append(value)
        elif type(value) is float or type(value) is complex:
            # As numbers, 0.0, -0.0 and 0j would be one key.
            kind.append(repr(value))
        else:
            return None
    return tuple(kind)


@dataclass(frozen=True)
class _Launch:
    queue: Backend
    #: Without its arrays.
    job: Job
    target: compiler.Target
    #: For each input of the kernel, the name of the call's argument.
    inputs: dict[str, str]

    def run(self, arguments: Mapping[str, Any]) -> list[np.ndarray]:
        values, results = dict(self.job.scalars), []
        for name, argument in self.inputs.items():
            values[name] = arguments[argument]
        for name, (shape, dtype) in self.job.outputs.items():
            values[name] = np.empty(shape, dtype)
            results.append(values[name])
        # The code is not kept, since tuning may replace it.
        self.queue.run(compiler.tuned_code(self.job.spec, self.target), values)
        return results


class Repeats:
    """One operator's recent kinds of call that are a single launch on the caller's own arrays."""

    def __init__(
        self, device: selection.Request, dtype: np.dtype | None, schedule: launch.Choice
    ) -> None:
        self._device, self._dtype, self._schedule = device, dtype, schedule
        self._launches: dict[Hashable, _Launch | None] = {}

    def run(self, arguments: Mapping[str, Any], plan: Planner) -> list[np.ndarray] | None:
        """The call's results, or None if it is of no such kind."""
        kind = _kind_of(arguments)
        if kind is None:
            return None
        known = self._launches.get(kind, ...)
        if known is ... or (known and known.queue is not self._queue_for(known.job)):
            # A process's first call starts the driver while it generates its code.
            if not selection.has_started():
                return None
            if len(self._launches) >= _MOST_KINDS:
                self._launches.clear()
            known = self._launches[kind] = self._launch_of(arguments, plan)
        return known.run(arguments) if known else None

    def _queue_for(self, job: Job) -> Backend:
        """It changes with a fork, or with KERNELGEN_DEVICE."""
        return selection.select(self._device, job.spec.real_dtype == DOUBLE)

    def _launch_of(self, arguments: Mapping[str, Any], plan: Planner) -> _Launch | None:
        # Views tell the arguments apart where one array is passed twice.
        views = {k: v.view() for k, v in arguments.items() if isinstance(v, np.ndarray)}
        given = CallArrays(self._dtype)
        job = plan(given, {**arguments, **views})
        if job is None or not job.iterations or given.real_dtype != given.result_real_dtype:
            return None
        workspace = Workspace(given, self._device, job.spec.real_dtype)
        device, names = workspace.queue.device, {id(view): name for name, view in views.items()}
        is_direct = all(id(a) in names and workspace.is_ready(a, t) for a, t in job.inputs.values())
        if not is_direct or launch.rows_at_once(job, device):
            return None
        inputs = {name: names[id(array)] for name, (array, _) in job.inputs.items()}
        job.inputs = {}
        return _Launch(
            workspace.queue, job, launch.target_on(job, device, self._schedule, None), inputs
        )
