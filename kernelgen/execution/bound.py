"""An operator whose geometry is on the device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Sized
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from kernelgen.errors import DeviceError, InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.executor import Executor
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.replay import Kind, Recording, Replays, kind_of
from kernelgen.execution.scope import Scope
from kernelgen.execution.workspace import Workspace, backend_for, to_host
from kernelgen.interop.eager import eager_methods
from kernelgen.ir.dtypes import SINGLE
from kernelgen.ir.plan import Plan
from kernelgen.runtime import arrays, forks, selection
from kernelgen.runtime.backend import ArrayLike, Backend


class Binding(NamedTuple):
    """What an operator makes of a call's geometry."""

    #: The inputs, scalars and setup.
    geometry: Plan
    #: The rest of the plan, for `strengths` and `strengths_each`.
    plan: Callable[[CallArrays, ArrayLike, Sequence[ArrayLike] | None], Plan]
    #: What a call returns for the plan's outputs.
    returned: Callable[[list[ArrayLike]], Any] = itemgetter(0)
    #: What else the operator has worked out, for its own later use.
    details: Any = None


@eager_methods
class Bound:
    """What `bind` returns: a sum that lacks only its strengths.

    It has its own copy of the points and their data, on the device, and their precision. A call
    sorts nothing. With device arrays it copies nothing to or from the host, unless it is so long
    that it is cut into sets of sources.

    >>> import kernelgen as kg
    >>> bound = kg.P2P(kg.Kernel("r", 1)).bind([0.0, 1.0], [3.0, 5.0])
    >>> bound([1.0, 0.0]), bound([0.0, 1.0])
    (array([3., 2.]), array([5., 4.]))
    """

    _is_differentiable = False

    def __init__(
        self,
        operator: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        progress: ProgressOption = None,
    ) -> None:
        copies: dict[int, ArrayLike] = {}
        arguments, keywords = _map_arrays(
            lambda a: copies[id(a)] if id(a) in copies else copies.setdefault(id(a), _copy_of(a)),
            (arguments, keywords),
        )
        self._bind_call, self._schedule = (operator, arguments, keywords), operator._schedule
        self._call = call = CallArrays(operator._dtype)
        self._binding: Binding = operator._binding(call, *arguments, **keywords)
        self._backend = backend_for(call, operator._device)
        geometry, workspace = self._binding.geometry, Workspace(call, self._backend)
        self._scope = Scope.of(geometry, workspace)
        Executor(workspace, self._schedule, progress).complete(geometry, self._scope)
        self._staged = [self._scope.stage(name) for name in self._scope.buffers]
        # The calls may come on another stream.
        self._backend.finish()
        self._replays = Replays()

    def __repr__(self) -> str:
        return (
            f"<{self._bind_call[0]!r}, bound in {self._call.real_dtype} on {self._backend.device}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        operator, *call = self._bind_call
        arguments, keywords = _map_arrays(lambda array: to_host(array, "an argument"), call)
        return methodcaller("bind", *arguments, **keywords), (operator,)

    def __call__(
        self,
        strengths: ArrayLike = None,
        *,
        strengths_each: Sequence[ArrayLike] | None = None,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **others: object,
    ) -> ArrayLike:
        """Return the sum, in the bound precision and as the kind of array that the strengths are.

        Args:
            strengths: As in the operator's call. For a layer potential, the density.
            strengths_each: One array of strengths for each kernel of a list.
            out: An array to overwrite with the result, or a list of them.
            progress: False to show no bar in a long call.

        Raises:
            InputError: The strengths have the wrong shape, or are on another device.
        """
        if others:
            raise InputError(f"a bound call takes no {', '.join(others)}; bind again to change it")
        kind = kind_of((), [strengths]) if out is None and strengths_each is None else None
        if not (results := self._replays.run(kind)):
            call = self._call.at_same_precision(out)
            plan = self._binding.plan(call, strengths, strengths_each)
            results = self._run(call, plan, progress, kind)
        return self._binding.returned(results)

    def _run(
        self,
        call: CallArrays,
        plan: Plan,
        progress: ProgressOption = None,
        kind: Kind | None = None,
    ) -> list[ArrayLike]:
        if not call.conversions:
            call.resident, call.tensor = self._call.resident, self._call.tensor
        workspace = Workspace(call, self._backend_for(call))
        executor = Executor(workspace, self._schedule, progress, Recording() if kind else None)
        results = executor.run(plan, self._scope)
        self._replays.keep(kind, executor.recording, workspace, bound=self._scope)
        return call.hand_over(results)

    def _backend_for(self, call: CallArrays) -> Backend:
        if forks.is_lost(self._backend.name):
            raise DeviceError(forks.LOST_DRIVER)
        if not call.resident:
            return self._backend
        backend = selection.holding(call.resident, None, call.tensor)
        homes = {backend.home_of(array) for array in (*call.resident, *self._staged)} - {None}
        if backend.device != self._backend.device or len(homes) > 1:
            raise InputError(
                f"the points are bound on {self._backend.device}, and the strengths are on another "
                "device or context; bind arrays that are where the strengths are"
            )
        return backend


def _map_arrays(function: Callable[[ArrayLike], ArrayLike], value: Any) -> Any:
    """Apply the function to each array in nested lists, tuples and mappings."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
        value = tuple(value)
    if isinstance(value, Mapping):
        return {key: _map_arrays(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        mapped = [_map_arrays(function, each) for each in value]
        return mapped if isinstance(value, list) else tuple(mapped)
    is_array_like = hasattr(value, "__array__") or isinstance(value, Sized)
    return function(value) if is_array_like and not isinstance(value, str) else value


def _copy_of(value: ArrayLike) -> ArrayLike:
    if arrays.is_torch(value):
        return value.clone()
    call = CallArrays(SINGLE)
    if isinstance(array := call.array(value, "an argument"), np.ndarray):
        return array.copy()
    workspace = Workspace(call, backend_for(call, None))
    copy = workspace.backend.empty(value.shape, value.dtype)
    workspace.copy(copy, value)
    return copy
