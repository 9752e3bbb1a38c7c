"""The named arrays and scalars of a plan while it runs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelgen.execution import targets
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.plan import (
    ChunkAxis,
    Launch,
    Plan,
    Scalars,
    Shape,
    Size,
    Source,
    shape_of,
)
from kernelgen.runtime.backend import Array, Device


class Buffer:
    """A named array. Nothing is allocated, converted or sent until a step needs it."""

    #: The copy that kernels use, once there is one. It may be `array` itself.
    staged: Array = None
    is_dirty = False
    is_whole = True
    is_constant = False

    def __init__(
        self, name: str, shape: Shape, dtype: np.dtype, array: Source = None, is_input: bool = False
    ) -> None:
        self.name, self.shape, self.dtype, self.array = name, shape, dtype, array
        self.is_input = is_input

    def allocate(self, workspace: Workspace) -> Source:
        return workspace.result(self.shape, self.dtype)

    def current(self, workspace: Workspace) -> Source:
        """The array that holds the values now."""
        if self.staged is not None:
            return self.staged
        if self.array is None:
            self.array = self.allocate(workspace)
        return self.array

    def stage(self, workspace: Workspace, writes: bool = False) -> Array:
        """The array as kernels take it. One that is first staged to be written starts empty."""
        if self.staged is None:
            workspace.check_fits(self.shape, self.dtype, self.name)
            is_blank = writes and not self.is_dirty
            prepare = workspace.writable if is_blank else workspace.readable
            self.staged = prepare(self.current(workspace), self.dtype)
        self.is_dirty |= writes
        return self.staged

    def adopt(self, array: Array) -> None:
        """Take an array that a library has filled. The buffer must not be staged."""
        self.array, self.is_dirty = array, True

    def update(self, workspace: Workspace) -> Array:
        """Stage the array with its values, for a step that changes them."""
        self.stage(workspace)
        return self.stage(workspace, writes=True)

    def close(self, workspace: Workspace) -> None:
        """Complete the array with what was written to its staged copy."""
        if self.is_dirty and self.staged is not None and self.staged is not self.array:
            workspace.copy(self.array, self.staged)


class _ScratchBuffer(Buffer):
    def allocate(self, workspace: Workspace) -> Source:
        return workspace.scratch(self.shape, self.dtype)

    def stage(self, workspace: Workspace, writes: bool = False) -> Array:
        if self.staged is None:
            if self.array is not None:
                return super().stage(workspace, writes)
            workspace.check_fits(self.shape, self.dtype, self.name)
            self.staged = self.array = workspace.scratch(self.shape, self.dtype)
        return self.staged

    def close(self, workspace: Workspace) -> None:
        if workspace.reuses_scratch and self.array is not None:
            workspace.release(self.array)


class _Part(Buffer):
    """The entries `start` to `stop` of `length` along a dimension, as in `ChunkAxis.arrays`."""

    is_whole = False

    def __init__(
        self, whole: Buffer, dimension: int | None, start: int, stop: int, length: int
    ) -> None:
        shape = [length, math.prod(whole.shape) // length] if dimension is None else [*whole.shape]
        self._flat_shape = tuple(shape) if dimension is None else None
        dimension = (dimension or 0) % len(shape)
        each = shape[dimension] // length
        shape[dimension] = each * (stop - start)
        super().__init__(whole.name, tuple(shape), whole.dtype, None, whole.is_input)
        self._whole = whole
        self._index = (*[slice(None)] * dimension, slice(each * start, each * stop))

    def allocate(self, workspace: Workspace) -> Source:
        if self._flat_shape:
            staged = self._whole.stage(workspace, writes=not self.is_input)
            return staged.reshape(self._flat_shape)[self._index]
        array = self._whole.current(workspace)
        return tuple(c[self._index] for c in array) if type(array) is tuple else array[self._index]

    def close(self, workspace: Workspace) -> None:
        super().close(workspace)
        self._whole.is_dirty |= self.is_dirty


class Scope:
    """What a plan or one of its chunks sees. It is also the `Host` of a host step."""

    def __init__(self, workspace: Workspace | None, outer: Scope | None = None) -> None:
        """Inspection that runs nothing has no workspace."""
        self.workspace: Workspace = workspace  # type: ignore[assignment]
        self.buffers: dict[str, Buffer] = dict(outer.buffers) if outer else {}
        self.scalars: Scalars = dict(outer.scalars) if outer else {}
        #: The sizes of a full chunk. They choose the schedule, so the last chunk has no other.
        self.nominal: Scalars = outer.nominal if outer else {}
        self._own: list[Buffer] = []

    @property
    def device(self) -> Device:
        return self.workspace.device

    @property
    def is_sample(self) -> bool:
        return self.workspace.is_sample

    def nominal_scalars(self) -> Scalars:
        """The scalars as they are in a full chunk."""
        return self.scalars | self.nominal if self.nominal else self.scalars

    def _add(self, name: str, buffer: Buffer) -> None:
        self.buffers[name] = buffer
        self._own.append(buffer)

    def enter(self, plan: Plan) -> Scope:
        """The scope of a plan within this one."""
        return Scope.of(plan, self.workspace, self)

    @staticmethod
    def of(
        plan: Plan,
        workspace: Workspace | None,
        outer: Scope | None = None,
        out: Sequence[Array] = (),
    ) -> Scope:
        """`out` has the caller's arrays for the plan's outputs."""
        scope = Scope(workspace, outer)
        scope.scalars |= plan.scalars
        around = outer.buffers if outer else {}
        for name, view in plan.views.items():
            if isinstance(view, str):
                scope.buffers[name] = around[view]
            else:
                whole = around[view.name]
                scope._add(name, _Part(whole, *view[1:], whole.shape[view.dimension]))
        for name, (source, dtype) in plan.inputs.items():
            scope.buffers[name] = Buffer(name, shape_of(source), dtype, source, True)
        for name in plan.constants:
            scope.buffers[name].is_constant = True
        for k, (name, (shape, dtype)) in enumerate(plan.outputs.items()):
            scope._add(name, Buffer("the result", shape, dtype, out[k] if out else None))
        return scope

    def declare(self, arrays: Mapping[str, tuple[Size, np.dtype]]) -> None:
        for name, (shape, dtype) in arrays.items():
            lengths: Any = tuple([self.scalars[n] if type(n) is str else n for n in shape])
            self.buffers[name] = buffer = _ScratchBuffer(name, lengths, dtype)
            self._own.append(buffer)

    def length_of(self, axis: ChunkAxis) -> int:
        name, dimension = next(iter(axis.arrays.items()))
        return int(
            self.scalars[axis.count] if dimension is None else self.buffers[name].shape[dimension]
        )

    def cut(self, axis: ChunkAxis, start: int, stop: int, full: int | None = None) -> Scope:
        """The scope of one chunk. `full` is the length of all but the last."""
        chunk, length = Scope(self.workspace, self), self.length_of(axis)
        each = self.scalars[axis.count] // length
        chunk.scalars[axis.count] = each * (stop - start)
        chunk.nominal = self.nominal | {
            axis.count: each * full if full else self.nominal_scalars()[axis.count]
        }
        if axis.first:
            chunk.scalars[axis.first] += start
        for name, dimension in axis.arrays.items():
            chunk._add(name, _Part(self.buffers[name], dimension, start, stop, length))
        chunk.declare({n: (self.buffers[n].shape, self.buffers[n].dtype) for n in axis.merged})
        for name in axis.indices if start else ():
            if name in self.buffers:
                dtype = self.buffers[name].dtype
                chunk.define(name, self.fetch(name).astype(dtype) - start, dtype)
            elif name in self.scalars:
                chunk.scalars[name] -= start
        return chunk

    def close(self) -> None:
        for buffer in self._own:
            buffer.close(self.workspace)

    def stage(self, name: str) -> Array:
        return self.buffers[name].stage(self.workspace)

    def stage_for(self, launch: Launch, is_written: Mapping[str, bool]) -> dict[str, Array]:
        """A launch's arrays, by the names that its kernel has for them."""
        return {
            name: self.buffers[launch.arrays.get(name, name)].stage(self.workspace, writes)
            for name, writes in is_written.items()
        }

    def source(self, name: str) -> Source:
        return self.buffers[name].current(self.workspace)

    def fetch(self, name: str, count: int | None = None) -> np.ndarray:
        source = self.source(name)
        return self.workspace.fetch(source if count is None else source[:count])

    def extremes(self, name: str) -> tuple[int, int]:
        return self.workspace.extremes(self.source(name))

    def define(self, name: str, array: Array, dtype: np.dtype) -> None:
        self.buffers[name] = Buffer(name, array.shape, dtype, array, True)

    def rename(self, old: str, new: str) -> None:
        self.buffers[new] = self.buffers.pop(old)

    def forget(self, *names: str) -> None:
        gone = [self.buffers.pop(name) for name in names]
        self._own = [buffer for buffer in self._own if buffer not in gone]

    def resize(self, name: str, rows: int) -> None:
        buffer = self.buffers[name]
        buffer.shape = rows, *buffer.shape[1:]

    def write(self, name: str, array: np.ndarray) -> None:
        buffer = self.buffers[name]
        self.workspace.copy(buffer.current(self.workspace), array.reshape(buffer.shape))
        buffer.is_dirty = True

    def warn(self, message: str) -> None:
        self.workspace.warn(message)

    def check_room(self, shape: Shape, dtype: np.dtype, copies: int, what: str) -> None:
        self.workspace.check_room(shape, dtype, copies, what)

    def work_at_once(self) -> float:
        return targets.work_at_once(self.workspace.device, self.workspace.call.real_dtype)
