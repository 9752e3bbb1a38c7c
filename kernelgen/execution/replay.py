"""Repeat the launches of an earlier call of the same kind. Its checks take longer than they do."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from kernelgen.codegen import compiler
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.scope import Buffer, Scope
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.dtypes import DOUBLE
from kernelgen.ir.plan import Scalars, Shape
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime import arrays, forks, selection
from kernelgen.runtime.backend import Array, ArrayLike, Backend, Launcher

_MOST_KINDS = 32


#: All that a call's checks look at, and its arrays.
Kind: TypeAlias = tuple[Hashable, list[ArrayLike]]
#: Calls a library on a backend's arrays, and returns whether the replay may go on.
Action: TypeAlias = Callable[..., bool]
#: That, or a kernel to launch.
Work: TypeAlias = Action | tuple[KernelSpec, compiler.Target]


def kind_of(names: Iterable[str], values: Iterable[object]) -> Kind | None:
    """None if the checks may look into an array, or one needs converting."""
    kind: list[Hashable] = [*names]
    found: list[Array] = []
    for value in values:
        cls = type(value)
        if value is None or cls is int or cls is str:
            kind.append(value)
        elif cls is float or cls is complex:
            # As numbers, 0.0, -0.0 and 0j would be one key.
            kind.append((cls, repr(value)))
        elif (layout := arrays.plain_layout(value)) is None:
            return None
        else:
            # The place of an array that is passed twice stands for its layout.
            for k, other in enumerate(found):
                if other is value:
                    kind.append((k,))
                    break
            else:
                kind.append(layout)
                found.append(value)
    return tuple(kind), found


@dataclass
class Ending:
    """How to run a plan's last host step, and what its scope held when it began."""

    resume: Callable[[Scope], None]
    scalars: Scalars
    buffers: Mapping[str, Buffer]


@dataclass
class Recording:
    """What an executor did, if that was only to run kernels and libraries on whole arrays."""

    actions: list[tuple[Work, Scalars, Mapping[str, Buffer]]] = field(default_factory=list)
    results: list[Buffer] = field(default_factory=list)
    ending: Ending | None = None


@dataclass
class Handover:
    """An ending whose arrays are numbered. Its scope is made while the device is busy."""

    resume: Callable[[Scope], None]
    real_dtype: np.dtype
    scalars: Scalars
    numbers: list[tuple[str, int]] = field(default_factory=list)
    #: The arrays that no launch has used so far.
    scratch: dict[str, tuple[Shape, np.dtype]] = field(default_factory=dict)

    def run(self, backend: Backend, numbered: list[ArrayLike]) -> None:
        call = CallArrays(self.real_dtype)
        call.array(numbered[0], "the first array")
        scope = Scope(Workspace(call, backend))
        scope.scalars |= self.scalars
        scope.declare(self.scratch)
        for name, k in self.numbers:
            array = arrays.as_array(numbered[k], name)
            scope.buffers[name] = buffer = Buffer(name, array.shape, array.dtype, array)
            buffer.staged = array
        self.resume(scope)


@dataclass
class Replay:
    """A recording whose arrays are numbered: the caller's, then the results, then the scratch."""

    backend: Backend
    launcher: Launcher
    on_host: bool
    #: The arguments for `selection.select`, where that chose the backend.
    choice: tuple[selection.Request, bool] | None
    #: Whether the host reads scratch arrays, which must then be where an executor puts them.
    is_read: bool
    actions: list[tuple[Work, Scalars, list[tuple[str, int]]]]
    results: list[tuple[Shape, np.dtype]]
    scratch: list[tuple[Shape, np.dtype]]
    handover: Handover | None

    def run(self, given: list[Array]) -> list[Array] | None:
        """The results, or None if the device has changed, or a size that is read back."""
        if forks.is_lost(self.backend.name) or (
            self.choice and selection.select(*self.choice) is not self.backend
        ):
            return None
        launcher = self.launcher
        results = [(np.empty if self.on_host else launcher.empty)(*each) for each in self.results]
        empty = np.empty if self.on_host and self.is_read else launcher.empty
        numbered = given + results
        first_scratch = len(numbered)
        for work, fixed, numbers in self.actions:
            values = fixed.copy()
            for name, k in numbers:
                # Scratch is numbered by its first use, so no launch waits for a later one's.
                if k == len(numbered):
                    numbered.append(empty(*self.scratch[k - first_scratch]))
                values[name] = numbered[k]
            if isinstance(work, tuple):
                # The code is not kept, since tuning may replace it.
                launcher.run(compiler.tuned_code(*work), values)
            elif not work(self.backend, *map(arrays.as_array, values.values(), values)):
                return None
        if self.handover:
            self.handover.run(self.backend, numbered)
        return results


class Replays(dict[Hashable, Replay]):
    """The recent kinds of call."""

    def run(self, kind: Kind | None) -> list[Array] | None:
        """The results of a call of a known kind."""
        return replay.run(kind[1]) if kind and (replay := self.get(kind[0])) else None

    def keep(
        self,
        kind: Kind | None,
        recording: Recording | None,
        workspace: Workspace,
        request: selection.Request = None,
        bound: Scope | None = None,
    ) -> None:
        """Keep a call, unless it converted an array. `bound` has the arrays that every call has."""
        call, backend = workspace.call, workspace.backend
        is_widened = call.real_dtype != call.result_real_dtype
        if not (kind and recording) or is_widened or call.reads_values:
            return
        # An array of one number may be a parameter, whose value the launches hold.
        if len(set(map(type, kind[1]))) != 1 or any(array.shape == (1,) for array in kind[1]):
            return
        # The caller's arrays as the plan has them, each with its number.
        given = {id(value): k for k, value in enumerate(kind[1])}
        numbers = {id(array): given.get(id(value)) for value, array in call.conversions}
        fixed = set(bound.buffers.values() if bound else ())
        made, actions = [*recording.results], []

        def number_of(buffer: Buffer) -> int | None:
            if buffer.is_whole and not buffer.is_input:
                if buffer not in made:
                    made.append(buffer)
                return len(given) + made.index(buffer)
            k = numbers.get(id(buffer.array))
            return None if k is None or buffer.array.dtype != buffer.dtype else k

        for work, values, buffers in recording.actions:
            numbered = []
            for name, buffer in buffers.items():
                if buffer in fixed or buffer.is_constant:
                    values[name] = buffer.staged
                elif (k := number_of(buffer)) is None:
                    return
                else:
                    numbered.append((name, k))
            actions.append((work, values, numbered))
        is_read = bool(recording.ending) or any(callable(work) for work, _, _ in actions)
        # Each launch would send the host's arrays to a GPU anew.
        if is_read and workspace.on_host and backend.device.kind != "cpu":
            return
        handover = None
        if ending := recording.ending:
            handover = Handover(ending.resume, call.real_dtype, ending.scalars)
            for name, buffer in ending.buffers.items():
                if not buffer.is_input and buffer not in made:
                    handover.scratch[name] = buffer.shape, buffer.dtype
                elif (k := number_of(buffer)) is None:
                    return
                else:
                    handover.numbers.append((name, k))
        if len(self) >= _MOST_KINDS:
            self.clear()
        layouts, count = [(buffer.shape, buffer.dtype) for buffer in made], len(recording.results)
        results, scratch, on_host = layouts[:count], layouts[count:], workspace.on_host
        choice = (request, call.real_dtype == DOUBLE) if on_host and not bound else None
        launcher = backend.launcher_for(call.tensor)
        self[kind[0]] = Replay(
            backend, launcher, on_host, choice, is_read, actions, results, scratch, handover
        )
