"""Repeat the launches of an earlier call of the same kind. Its checks take longer than they do."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from kernelgen.codegen import compiler
from kernelgen.execution.scope import Buffer
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.dtypes import DOUBLE
from kernelgen.ir.plan import Scalars
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime import arrays, forks, selection
from kernelgen.runtime.backend import Array

_MOST_KINDS = 32


def kind_of(names: Iterable[str], values: Iterable[object]) -> tuple[Hashable, list[Array]] | None:
    """All that a call's checks look at, and its arrays. None if they may look into an array."""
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
class Recording:
    """What an executor did, if that was only to launch kernels on whole arrays."""

    launches: list[tuple[KernelSpec, compiler.Target, Scalars, Mapping[str, Buffer]]] = field(
        default_factory=list
    )
    results: list[Buffer] = field(default_factory=list)


class Replay:
    """A recording whose arrays are numbered: the caller's, then the results, then the scratch."""

    def __init__(self, workspace: Workspace, request: selection.Request) -> None:
        self._backend = workspace.backend
        self._launcher = self._backend.launcher_for(workspace.call.tensor)
        self._empty = np.empty if workspace.on_host else self._launcher.empty
        self._choice = request, workspace.call.real_dtype == DOUBLE
        self._follows_choice = workspace.on_host
        self._launches: list[
            tuple[KernelSpec, compiler.Target, Scalars, list[tuple[str, int]]]
        ] = []
        self._results: list[tuple[tuple[int, ...], np.dtype]] = []
        self._scratch: list[tuple[tuple[int, ...], np.dtype]] = []

    @staticmethod
    def of(
        recording: Recording,
        workspace: Workspace,
        given: list[Array],
        request: selection.Request,
        kept: Iterable[Buffer] | None = None,
    ) -> Replay | None:
        """None if an array had to be converted. `kept` has the buffers of a bound call."""
        call, replay = workspace.call, Replay(workspace, request)
        if len(set(map(type, given))) != 1 or call.real_dtype != call.result_real_dtype:
            return None
        replay._follows_choice &= kept is None
        places = {id(value): k for k, value in enumerate(given)}
        places = {id(array): places.get(id(value), -1) for value, array in call.conversions}
        made, fixed = list(recording.results), set(kept or ())
        for spec, target, values, buffers in recording.launches:
            numbers = []
            for name, buffer in buffers.items():
                if buffer in fixed:
                    values[name] = buffer.staged
                elif type(buffer) is Buffer and buffer.is_input:
                    place = places.get(id(buffer.array), -1)
                    if place < 0 or buffer.array.dtype != buffer.dtype:
                        return None
                    numbers.append((name, place))
                elif buffer.is_whole:
                    made += [buffer] * (buffer not in made)
                    numbers.append((name, len(given) + made.index(buffer)))
                else:
                    return None
            replay._launches.append((spec, target, values, numbers))
        layouts, count = [(buffer.shape, buffer.dtype) for buffer in made], len(recording.results)
        replay._results, replay._scratch = layouts[:count], layouts[count:]
        return replay

    def run(self, given: list[Array]) -> list[Array] | None:
        """The results, or None if a fork or KERNELGEN_DEVICE has changed the device."""
        backend, launcher = self._backend, self._launcher
        if forks.is_lost(backend.name) or (
            self._follows_choice and selection.select(*self._choice) is not backend
        ):
            return None
        results = [self._empty(*layout) for layout in self._results]
        numbered = given + results + [launcher.empty(*layout) for layout in self._scratch]
        for spec, target, fixed, numbers in self._launches:
            values = fixed.copy()
            for name, k in numbers:
                values[name] = numbered[k]
            # The code is not kept, since tuning may replace it.
            launcher.run(compiler.tuned_code(spec, target), values)
        return results


class Replays(dict[Hashable, Replay]):
    """The recent kinds of call."""

    def keep(self, kind: Hashable, replay: Replay | None) -> None:
        if len(self) >= _MOST_KINDS:
            self.clear()
        if replay:
            self[kind] = replay
