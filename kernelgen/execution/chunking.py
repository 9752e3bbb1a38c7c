"""Where to cut a plan, so that each chunk takes under a second and fits the device."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelgen.codegen import compiler
from kernelgen.execution import targets
from kernelgen.execution.scope import Scope
from kernelgen.execution.workspace import MOST_NUMBERS
from kernelgen.ir.plan import ChunkAxis, Launch, Plan, Scratch, typical_steps, value_of
from kernelgen.runtime.backend import Device


class Load(NamedTuple):
    """What a plan's own steps ask of the device. A plan among them is cut by itself."""

    operations: float
    #: The operations as a share of a second.
    seconds: float
    iterations: int
    #: The bytes that shrink with the chunk.
    size: int


class Cut(NamedTuple):
    axis: ChunkAxis
    #: The bounds of the chunks, from 0 to the axis's length.
    edges: Sequence[int]
    #: The axes that are left to cut a chunk by.
    inner: Sequence[ChunkAxis]
    #: Whether a chunk takes so long that Ctrl-C should get its turn afterwards.
    is_long: bool


def load_of(plan: Plan, scope: Scope, device: Device) -> Load:
    operations = iterations = size = 0
    scalars, at_once = scope.scalars, math.inf
    for step in typical_steps(plan.steps):
        if type(step) is Launch and step.weight:
            count = value_of(step.iterations, scalars)
            operations += step.weight * count * value_of(step.terms, scalars)
            if count > iterations:
                iterations, at_once = count, targets.work_at_once(device, step.spec.real_dtype)
        elif type(step) is Scratch:
            for shape, dtype in step.arrays.values():
                size += value_of(shape, scalars) * dtype.itemsize
    for name in plan.axes[0].arrays:
        buffer = scope.buffers[name]
        size += math.prod(buffer.shape) * buffer.dtype.itemsize
    return Load(operations, operations / at_once, iterations, size)


def next_cut(plan: Plan, axes: Sequence[ChunkAxis], scope: Scope, device: Device) -> Cut | None:
    """The first of the axes that needs cutting, or None if the scope can run at once."""
    load = None
    for k, axis in enumerate(axes):
        if axis.edges and len(edges := scope.scalars.get(axis.edges, ())) > 2:
            return Cut(axis, edges, axes[k + 1 :], is_long=True)
        if not axis.edges and (length := scope.length_of(axis)) > 1:
            load = load or load_of(plan, scope, device)
            if (step := chunk_length(axis, length, load, device)) < length:
                is_long = load.seconds * step / length > 0.01
                return Cut(axis, [*range(0, length, step), length], axes[k + 1 :], is_long)
    return None


def chunk_length(axis: ChunkAxis, length: int, load: Load, device: Device) -> int:
    room = min(device.largest_array, device.memory // 4, 4 * MOST_NUMBERS)
    most = min(axis.most, axis.most_per_core * device.cores)
    most = most if most == axis.most else max(most // axis.least, 1) * axis.least
    if load.seconds <= 1 and load.size <= room and length <= most:
        return length
    # A reduction's chunks all need the same outputs, and the same threads.
    share = 1.0 if axis.merged else room / max(load.size, 1)
    if load.seconds > 1:
        # However long it takes, a chunk must keep the device busy.
        to_fill = 32 * compiler.describe(device).cores if device.kind == "cpu" else 2048
        share = min(share, max(1 / load.seconds, 0 if axis.merged else to_fill / load.iterations))
    step = min(share * length, axis.most)
    if step < length:
        # A power of two leaves no lane or thread idle.
        step = max(2 ** int(math.log2(max(step, 1))), axis.least)
    return max(int(min(step, length, most)), 1)


def first_chunks(plan: Plan, scope: Scope, device: Device) -> Iterator[Scope]:
    """The first chunk of the plan, the first of that one, and so on."""
    axes = plan.axes
    while cut := next_cut(plan, axes, scope, device):
        scope, axes = scope.cut(cut.axis, 0, cut.edges[1], cut.edges[1]), cut.inner
        yield scope
