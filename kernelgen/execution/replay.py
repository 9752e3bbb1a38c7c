"""Repeat the launches of an earlier call of the same kind. Its checks take longer than they do."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from kernelgen.codegen import compiler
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
class Recording:
    """What an executor did, if that was only to launch kernels on whole arrays."""

    launches: list[tuple[KernelSpec, compiler.Target, Scalars, Mapping[str, Buffer]]] = field(
        default_factory=list
    )
    results: list[Buffer] = field(default_factory=list)


@dataclass
class Replay:
    """A recording whose arrays are numbered: the caller's, then the results, then the scratch."""

    backend: Backend
    launcher: Launcher
    on_host: bool
    #: The arguments for `selection.select`, where that chose the backend.
    choice: tuple[selection.Request, bool] | None
    launches: list[tuple[KernelSpec, compiler.Target, Scalars, list[tuple[str, int]]]]
    results: list[tuple[Shape, np.dtype]]
    scratch: list[tuple[Shape, np.dtype]]

    def run(self, given: list[Array]) -> list[Array] | None:
        """The results, or None if a fork or KERNELGEN_DEVICE has changed the device."""
        if forks.is_lost(self.backend.name) or (
            self.choice and selection.select(*self.choice) is not self.backend
        ):
            return None
        launcher = self.launcher
        results = [(np.empty if self.on_host else launcher.empty)(*each) for each in self.results]
        numbered = given + results + [launcher.empty(*each) for each in self.scratch]
        for spec, target, fixed, numbers in self.launches:
            values = fixed.copy()
            for name, k in numbers:
                values[name] = numbered[k]
            # The code is not kept, since tuning may replace it.
            launcher.run(compiler.tuned_code(spec, target), values)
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
        made, launches = [*recording.results], []
        for spec, target, values, buffers in recording.launches:
            numbered = []
            for name, buffer in buffers.items():
                if buffer in fixed:
                    values[name] = buffer.staged
                elif buffer.is_whole and not buffer.is_input:
                    if buffer not in made:
                        made.append(buffer)
                    numbered.append((name, len(given) + made.index(buffer)))
                else:
                    k = numbers.get(id(buffer.array))
                    if k is None or buffer.array.dtype != buffer.dtype:
                        return
                    numbered.append((name, k))
            launches.append((spec, target, values, numbered))
        if len(self) >= _MOST_KINDS:
            self.clear()
        layouts, count = [(buffer.shape, buffer.dtype) for buffer in made], len(recording.results)
        choice = (request, call.real_dtype == DOUBLE) if workspace.on_host and not bound else None
        launcher = backend.launcher_for(call.tensor)
        self[kind[0]] = Replay(
            backend, launcher, workspace.on_host, choice, launches, layouts[:count], layouts[count:]
        )
