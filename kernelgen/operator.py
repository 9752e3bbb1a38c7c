"""What every operator has: its options, its launch, and the means to inspect it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from kernelgen import transforms
from kernelgen.codegen import compiler
from kernelgen.errors import DeviceError, InputError
from kernelgen.execution import launch, tuning, verify
from kernelgen.execution.call_arrays import CallArrays, precision_of
from kernelgen.execution.cluster import run_on_cluster
from kernelgen.execution.cost import Cost, cost_of
from kernelgen.execution.job import Job
from kernelgen.execution.repeats import Repeats
from kernelgen.execution.workspace import Workspace
from kernelgen.interop.eager import eager_methods
from kernelgen.runtime import selection
from kernelgen.runtime.backend import Array
from kernelgen.transforms.tuning.search import Report

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# With no call to go by, inspection speaks of a job that fills any device.
_LARGE = 2**24


@eager_methods
class Operator(ABC):
    """A subclass describes a call as a job, and offers an example call."""

    def __init_subclass__(cls) -> None:
        eager_methods(cls)

    @property
    def _is_differentiable(self) -> bool:
        """Whether a call gives torch its derivatives."""
        return False

    def __init__(
        self,
        device: selection.Request = None,
        dtype: Any = None,
        schedule: launch.Choice = None,
    ) -> None:
        launch.check_options(device, schedule)
        self._device = device
        self._dtype = None if dtype is None else precision_of(dtype)
        self._schedule = schedule

    @abstractmethod
    def _job(self, given: CallArrays, /, *arguments: Any, **keywords: Any) -> Job:
        """Check a call's arguments, taking each array through `given`."""

    @abstractmethod
    def _example(self) -> Arguments:
        """The arguments of a small call, at sizes that divide by nothing."""

    def _run(self, given: CallArrays, job: Job, client: Any = None) -> list[Any]:
        if client is not None:
            if given.resident:
                raise InputError(
                    "client= takes arrays on the host, since each worker has its own device"
                )
            job.destinations = given.results(self._wanted(job), np.empty)
            run_on_cluster(self, job, client)
            return given.hand_over(job.destinations)
        if not (given.resident or selection.has_started()):
            with selection.starting(self._device) as device:
                if device and self._runs_whole(job) and not launch.rows_at_once(job, device):
                    target = launch.target_on(job, device, self._schedule, None)
                    compiler.tuned_code(job.spec, target)
        workspace = Workspace(given, self._device, job.spec.real_dtype)
        job.destinations = workspace.results(self._wanted(job))
        return given.hand_over(self._launch(self._completed(job, workspace), workspace))

    @cached_property
    def _repeats(self) -> Repeats:
        return Repeats(self._device, self._dtype, self._schedule)

    def _runs_whole(self, job: Job) -> bool:
        """Whether `_launch` runs the job's own spec."""
        return True

    def _wanted(self, job: Job) -> list[Any]:
        """The shape and type of each output that the caller gets."""
        return list(job.outputs.values())

    def _completed(self, job: Job, workspace: Workspace) -> Job:
        """The job with those inputs that only a device can make."""
        return job

    def _launch(self, job: Job, workspace: Workspace) -> list[Array]:
        return launch.launch(job, workspace, self._schedule)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_device": selection.portable(self._device)}
        state.pop("_repeats", None)
        return state

    def source(
        self,
        language: str = "opencl",
        *arguments: Any,
        device: Any = None,
        dtype: Any = None,
        **keywords: Any,
    ) -> str:
        """Return the OpenCL or CUDA code.

        `device` may be "cpu" or "gpu" for a typical one, which need not be present. Like the other
        methods of inspection, this also takes the arguments of a call, and then speaks of the
        kernel that this call would run.
        """
        if language not in ("opencl", "cuda"):
            raise InputError(f"language must be 'opencl' or 'cuda', not {language!r}")
        given, job = self._inspected(arguments, keywords, dtype)
        target = self._target(given, job, bool(arguments), language, device)
        return compiler.tuned_code(job.spec, target).source

    def reference_kernel(self, *arguments: Any, dtype: Any = None, **keywords: Any) -> Any:
        """Return the plain, sequential loopy program."""
        return compiler.reference_program(self._inspected(arguments, keywords, dtype)[1].spec)

    def tuned_kernel(
        self,
        *arguments: Any,
        device: Any = None,
        dtype: Any = None,
        **keywords: Any,
    ) -> Any:
        """Return the scheduled loopy program, for OpenCL. It has the reference's arguments."""
        given, job = self._inspected(arguments, keywords, dtype)
        target = self._target(given, job, bool(arguments), "opencl", device)
        return compiler.tuned_program(job.spec, target)

    def verify(self, *arguments: Any, dtype: Any = None, **keywords: Any) -> None:
        """Run the tuned kernel and the reference, and raise `VerificationError` if they differ.

        A particle sum also checks single pairs against mpmath.
        """
        given, job = self._inspected(arguments, keywords, dtype)
        workspace = Workspace(given, self._device, job.spec.real_dtype)
        target = self._target(given, job, bool(arguments), workspace.queue.device.language, None)
        verify.verify(self._completed(job, workspace), workspace, target, is_example=not arguments)
        self._check_independently(job, workspace, target)

    def _check_independently(self, job: Job, workspace: Workspace, target: compiler.Target) -> None:  # noqa: B027
        """Compare with values that owe nothing to generated code."""

    def tune(
        self,
        *arguments: Any,
        budget: float = 30,
        progress: bool = True,
        dtype: Any = None,
        **keywords: Any,
    ) -> Report:
        """Search for `budget` seconds for a faster schedule, and return a table of those tried.

        Later calls and processes use the winner for this formula, precision, size class, device
        and driver, unless they pass `schedule=`.
        """
        given, job = self._inspected(arguments, keywords, dtype)
        workspace = Workspace(given, self._device, job.spec.real_dtype)
        if not arguments:
            large = self._workload(workspace.queue.device.kind)
            job = self._inspected(arguments, keywords, dtype, large)[1]
        return tuning.tune(self._completed(job, workspace), workspace, budget, progress)

    def _workload(self, kind: str) -> Arguments:
        """The arguments of a call that keeps a "cpu" or a "gpu" busy."""
        return self._example()

    def cost(self, *arguments: Any, dtype: Any = None, **keywords: Any) -> Cost:
        """Return the `operations`, `functions`, `bytes` and `bytes_accessed` of a call."""
        given, job = self._inspected(arguments, keywords, dtype)
        return self._cost(given, job)

    def _cost(self, given: CallArrays, job: Job) -> Cost:
        return cost_of(job, {})

    def _inspected(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        dtype: Any,
        stand_in: Arguments | None = None,
    ) -> tuple[CallArrays, Job]:
        keywords = dict(keywords)
        real_dtype: np.dtype | None = self._dtype if dtype is None else precision_of(dtype)
        given = CallArrays(real_dtype, keywords.pop("out", None))
        if not arguments:
            arguments, example = stand_in or self._example()
            chosen = {*keywords, *map(str, keywords.get("parameters") or ())}
            values = {k: v for k, v in example.pop("parameters", {}).items() if k not in chosen}
            keywords = {
                **example,
                **keywords,
                "parameters": {**values, **(keywords.get("parameters") or {})},
            }
        return given, self._job(given, *arguments, **keywords)

    def _target(
        self,
        given: CallArrays,
        job: Job,
        is_call: bool,
        language: str,
        request: Any,
    ) -> compiler.Target:
        """The target on the device that the call would use, or else on a typical one."""
        sizes = (job.iterations, job.terms) if is_call else (_LARGE, _LARGE)
        kind = request if request in ("cpu", "gpu") else None
        if kind is None:
            selection.check_request(request)
            try:
                device = Workspace(given, request or self._device, job.spec.real_dtype).queue.device
            except DeviceError:
                wanted = str(request or self._device)
                kind = "gpu" if language == "cuda" or wanted.startswith(("gpu", "cuda")) else "cpu"
            else:
                if is_call and device.language == language:
                    rows = launch.rows_at_once(job, device)
                    return launch.target_on(job, device, self._schedule, rows)
                if language == "opencl" or device.kind == "gpu":
                    described = compiler.describe(device)
                    return launch.target_for(language, described, self._schedule, *sizes)
                kind = "gpu"
        return launch.target_for(language, transforms.Device.typical(kind), self._schedule, *sizes)
