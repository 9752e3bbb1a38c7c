"""What every operator has: its options, its call, binding, and the means to inspect it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import loopy as lp
from numpy.typing import DTypeLike

from kernelgen import transforms
from kernelgen.codegen import compiler
from kernelgen.errors import DeviceError, InputError
from kernelgen.execution import targets
from kernelgen.execution.call_arrays import CallArrays, precision_of
from kernelgen.execution.cluster import run_on_cluster
from kernelgen.execution.executor import Executor
from kernelgen.execution.inspection import tuning
from kernelgen.execution.inspection.cost import Cost, cost_of
from kernelgen.execution.inspection.explain import explain
from kernelgen.execution.inspection.export import Export, export
from kernelgen.execution.inspection.verify import REFERENCE_WORK, KernelArguments, Runner, verify
from kernelgen.execution.inspection.walks import (
    Sampler,
    TargetOf,
    first_principal,
    outline,
    principal,
)
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.replay import Recording, Replays, kind_of
from kernelgen.execution.scope import Scope
from kernelgen.execution.workspace import Workspace, backend_for
from kernelgen.interop.dask import Client
from kernelgen.interop.eager import eager_methods
from kernelgen.interop.pickling import Constructed
from kernelgen.ir.plan import Launch, Plan, value_of
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime import selection
from kernelgen.runtime.backend import ArrayLike, Device
from kernelgen.transforms.tuning.search import Report

#: The positional arguments and the keywords of a call.
Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

# With no call to go by, inspection speaks of sizes that fill any device.
_LARGE = 2**24


@eager_methods
class Operator(Constructed, ABC):
    """A subclass turns a call into a plan, and offers an example call."""

    #: Whether a call gives torch its derivatives.
    _is_differentiable = False
    #: The names that the formula gives a meaning to. They win over a call's newer keywords.
    _names: Sequence[str] = ()

    def __init_subclass__(cls) -> None:
        eager_methods(cls)

    def __init__(
        self,
        device: selection.Request = None,
        dtype: DTypeLike | None = None,
        schedule: targets.Choice = None,
    ) -> None:
        targets.check_options(device, schedule)
        self._device = device
        self._dtype = None if dtype is None else precision_of(dtype)
        self._schedule = schedule
        self._replays = Replays()

    @abstractmethod
    def _plan(self, call: CallArrays, /, *arguments: Any, **keywords: Any) -> Plan:
        """Check a call's arguments, taking each array through `call`."""

    @abstractmethod
    def _example(self) -> Arguments:
        """The arguments of a small call, at sizes that divide by nothing."""

    def _workload(self, kind: str) -> Arguments:
        """The arguments of a call that keeps a "cpu" or a "gpu" busy."""
        return self._example()

    def _options(self) -> dict[str, Any]:
        """The constructor's keywords that all operators have, where they were given."""
        device = selection.portable(self._device)
        dtype = None if self._dtype is None else self._dtype.name
        options = {"device": device, "dtype": dtype, "schedule": self._schedule}
        return {name: value for name, value in options.items() if value is not None}

    def __getstate__(self) -> dict[str, Any]:
        """For a user's subclass, whose constructor is not known."""
        return vars(self) | {"_device": selection.portable(self._device), "_replays": Replays()}

    # Calling

    def _call(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        out: ArrayLike = None,
        progress: ProgressOption = None,
        client: Client = None,
    ) -> list[ArrayLike]:
        """Plan a call and run it, or repeat the launches of an earlier call of its kind."""
        progress = self._own_progress(progress, keywords)
        is_plain = out is None and client is None
        kind = kind_of(keywords, (*arguments, *keywords.values())) if is_plain else None
        if results := self._replays.run(kind):
            return results

        call = CallArrays(self._dtype, out)
        call.progress = progress
        plan = self._plan(call, *arguments, **keywords)
        if client is not None:
            options = self._device, self._schedule
            return call.hand_over(run_on_cluster(plan, call, options, client, call.progress))
        executor = self._executor(call, plan, self._device, call.progress)
        executor.recording = Recording() if kind else None
        results = executor.run(plan)
        self._replays.keep(kind, executor.recording, executor.workspace, self._device)
        return call.hand_over(results)

    def _own_progress(self, progress: ProgressOption, keywords: dict[str, Any]) -> ProgressOption:
        """A formula may have a parameter of this name. The value then joins the keywords."""
        if progress is None or "progress" not in self._names:
            return progress
        keywords["progress"] = progress
        return None

    def _run(self, call: CallArrays, plan: Plan, progress: ProgressOption) -> list[ArrayLike]:
        return call.hand_over(self._executor(call, plan, self._device, progress).run(plan))

    def _executor(
        self, call: CallArrays, plan: Plan, request: selection.Request, progress: ProgressOption
    ) -> Executor:
        if not (call.resident or selection.has_started()):
            # A process's first call generates its code while the driver starts.
            with selection.starting(request) as device:
                if device and (found := first_principal(outline(plan, device))):
                    compiler.tuned_code(found[0].spec, self._target_on(device, *found))
        return Executor(Workspace(call, backend_for(call, request)), self._schedule, progress)

    def _target_on(self, device: Device, launch: Launch, scope: Scope) -> compiler.Target:
        return targets.target_on(device, launch, scope.nominal_scalars(), self._schedule)

    # Inspection

    def source(
        self,
        language: str = "opencl",
        *arguments: Any,
        device: selection.Request = None,
        dtype: DTypeLike | None = None,
        **keywords: Any,
    ) -> str:
        """Return the code as text: the `source` of `export`, which describes the arguments."""
        return self._export(language, None, arguments, keywords, device, dtype).source

    def export(
        self,
        language: str = "opencl",
        *arguments: Any,
        name: str | None = None,
        device: selection.Request = None,
        dtype: DTypeLike | None = None,
        **keywords: Any,
    ) -> Export:
        """Return the code of every kernel that a call runs, and how to launch each.

        Args:
            language: "opencl" or "cuda".
            *arguments: The arguments of a call, with its `keywords`. Their types and sizes decide
                the code. Without them it is made for a large call of an example's kind.
            name: The name of the principal kernel. The names of the others start with it.
            device: The device to schedule for. "cpu" and "gpu" stand for a typical one, which need
                not be present.
            dtype: The precision, if it is not that of the operator or the arrays.

        Raises:
            InputError: The language, the name or the call's arguments are not valid.
        """
        return self._export(language, name, arguments, keywords, device, dtype)

    def _export(
        self,
        language: str,
        name: str | None,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        request: selection.Request,
        dtype: DTypeLike | None,
    ) -> Export:
        if language not in ("opencl", "cuda"):
            raise InputError(f"language must be 'opencl' or 'cuda', not {language!r}")
        call, plan, is_call = self._inspected(arguments, keywords, dtype)
        device, target_of = self._targets(call, is_call, language, request)
        return export(outline(plan, device), target_of, name)

    def reference_kernel(
        self, *arguments: Any, dtype: DTypeLike | None = None, **keywords: Any
    ) -> lp.TranslationUnit:
        """Return the principal kernel as a plain, sequential loopy program.

        It takes the arguments of a call, or none for an example, and `dtype` as `export` does.
        """
        plan = self._inspected(arguments, keywords, dtype)[1]
        return compiler.reference_program(principal(outline(plan))[0].spec)

    def tuned_kernel(
        self,
        *arguments: Any,
        device: selection.Request = None,
        dtype: DTypeLike | None = None,
        **keywords: Any,
    ) -> lp.TranslationUnit:
        """Return the principal kernel as scheduled for OpenCL. It has the reference's arguments.

        It takes the arguments of a call, or none, and `device` and `dtype` as `export` does.
        """
        call, plan, is_call = self._inspected(arguments, keywords, dtype)
        chunked_on, target_of = self._targets(call, is_call, "opencl", device)
        launch, scope = principal(outline(plan, chunked_on))
        return compiler.tuned_program(launch.spec, target_of(launch, scope))

    def explain(
        self,
        *arguments: Any,
        device: selection.Request = None,
        dtype: DTypeLike | None = None,
        **keywords: Any,
    ) -> str:
        """Return how each kernel of a call is scheduled, as `transforms.explain` says it.

        That is its `Schedule`, the loopy transforms that this called, and why each sequential loop
        stays so. It takes the arguments of a call, or none, and `device` and `dtype` as `export`
        does.
        """
        call, plan, is_call = self._inspected(arguments, keywords, dtype)
        chunked_on, target_of = self._targets(call, is_call, None, device)
        return explain(outline(plan, chunked_on), target_of)

    def verify(self, *arguments: Any, dtype: DTypeLike | None = None, **keywords: Any) -> None:
        """Run each tuned kernel beside its reference, on the values that a call gives it.

        It takes the arguments of a call, or none for an example. A particle sum also checks
        single pairs against mpmath.

        Raises:
            VerificationError: A kernel disagrees.
        """
        call, plan, is_call = self._inspected(arguments, keywords, dtype)
        workspace = Workspace(call, backend_for(call, self._device))
        target_of = self._targets(call, is_call, workspace.device.language, None)[1]
        sampler = Sampler(workspace, self._schedule, REFERENCE_WORK)
        verify(plan, sampler, target_of, self._check_independently, not is_call)

    def _check_independently(
        self, spec: KernelSpec, arguments: KernelArguments, run: Runner
    ) -> None:
        """Compare a kernel with values that owe nothing to generated code."""

    def tune(
        self,
        *arguments: Any,
        budget: float = 30,
        progress: bool = True,
        dtype: DTypeLike | None = None,
        **keywords: Any,
    ) -> Report:
        """Search for a faster schedule of the principal kernel, and return a table of those tried.

        Later calls and processes use the winner for this formula, precision, size class, device
        and driver, unless they pass `schedule=`.

        Args:
            *arguments: The arguments of a call, with its `keywords`, or none for a large one.
            budget: The seconds to search for.
            progress: Whether to show a bar.
            dtype: The precision, if it is not that of the operator or the arrays.

        Raises:
            InputError: The record cannot be stored.
        """
        call, plan, is_call = self._inspected(arguments, keywords, dtype)
        backend = backend_for(call, self._device)
        if not is_call:
            call, plan, _ = self._inspected(
                (), keywords, dtype, self._workload(backend.device.kind)
            )
        return tuning.tune(plan, Workspace(call, backend), budget, progress)

    def cost(self, *arguments: Any, dtype: DTypeLike | None = None, **keywords: Any) -> Cost:
        """Return the `operations`, `functions`, `bytes` and `bytes_accessed` of a call's kernels.

        It takes the arguments of a call, or none for an example. What `bind` would do once, such
        as sorting points into cells, is not counted, and neither is an FFT.
        """
        call, plan, _ = self._inspected(arguments, keywords, dtype)
        workspace = Workspace(call, backend_for(call, self._device)) if plan.setup else None
        scope = Scope.of(plan, workspace)
        if workspace:
            Executor(workspace).complete(Plan(setup=plan.setup), scope)
        return cost_of(plan, scope)

    def _inspected(
        self,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        dtype: DTypeLike | None,
        stand_in: Arguments | None = None,
    ) -> tuple[CallArrays, Plan, bool]:
        """The plan of a call, or of an example with these keywords in the place of its own.

        The last value is whether it is a call.
        """
        keywords = {k: v for k, v in keywords.items() if k != "progress" or k in self._names}
        real_dtype = self._dtype if dtype is None else precision_of(dtype)
        call = CallArrays(real_dtype, keywords.pop("out", None))
        _, first, *_ = inspect.signature(self._plan).parameters
        if not (is_call := bool(arguments) or first in keywords):
            arguments, example = stand_in or self._example()
            if "strengths_each" in keywords:
                example.pop("strengths", None)
            given, values = keywords.get("parameters") or {}, example.pop("parameters", {})
            if values and isinstance(given, Mapping):
                chosen = {*keywords, *map(str, given)}
                keywords["parameters"] = {k: values[k] for k in values.keys() - chosen} | {**given}
            keywords = example | keywords
        return call, self._plan(call, *arguments, **keywords), is_call

    def _targets(
        self, call: CallArrays, is_call: bool, language: str | None, request: selection.Request
    ) -> tuple[Device | None, TargetOf]:
        """The device that would cut the call, if it is known, and the target of each launch.

        With no language, it is that of the device.
        """
        kind = request if request in ("cpu", "gpu") else None
        if kind is None:
            selection.check_request(request)
            try:
                device = backend_for(call, request or self._device).device
            except DeviceError:
                wanted = str(request or self._device)
                kind = "gpu" if language == "cuda" or wanted.startswith(("gpu", "cuda")) else "cpu"
            else:
                language = language or device.language
                if is_call and device.language == language:
                    return device, partial(self._target_on, device)
                kind = None if language == "opencl" or device.kind == "gpu" else "gpu"
        described = transforms.Device.typical(kind) if kind else compiler.describe(device)

        def target_of(launch: Launch, scope: Scope) -> compiler.Target:
            sizes = (launch.iterations, launch.terms)
            counts = [value_of(size, scope.scalars) if is_call else _LARGE for size in sizes]
            choice = targets.choice_for(launch, self._schedule)
            return targets.target_for(language or "opencl", described, choice, *counts)

        return None, target_of
