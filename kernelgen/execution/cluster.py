"""Run a plan on the workers of a Dask cluster, each with an executor and a device of its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from kernelgen.errors import InputError, warn_caller
from kernelgen.execution import targets
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.executor import Executor
from kernelgen.execution.progress import ProgressBar, ProgressOption
from kernelgen.execution.scope import Scope
from kernelgen.execution.workspace import Workspace, backend_for
from kernelgen.interop import dask
from kernelgen.ir.plan import Blocks, Plan, Source
from kernelgen.runtime import selection
from kernelgen.runtime.backend import Array

#: A worker's plan, and for each of its outputs an array of the caller's and the place in that.
Piece: TypeAlias = tuple[Plan, list[tuple[np.ndarray, Any]]]


def run_on_cluster(
    plan: Plan,
    call: CallArrays,
    options: tuple[selection.Request, targets.Choice],
    client: dask.Client,
    progress: ProgressOption,
) -> list[Array]:
    """Deal the plan's blocks, or chunks of its first axis, to Dask's workers, from host arrays."""
    if call.resident:
        raise InputError("client= takes arrays on the host, since each worker has its own device")
    count, bar = dask.count_tasks(client), ProgressBar(progress)
    results = call.checked_out(plan.outputs.values()) or [
        call.empty_on_host(shape, call.result_type(dtype)) for shape, dtype in plan.outputs.values()
    ]
    if not any(array.size for array in results):
        return results
    whole = Scope.of(plan, None, out=results)
    if plan.blocks:
        # Each repeats the setup, so there are only enough to even out the load.
        pieces = [*_blocks(plan, plan.blocks, whole, max(count // 4, 1))]
    else:
        pieces = [*_chunks(plan, whole, count)]
    shared = {name: each for name, each in plan.inputs.items() if name not in pieces[0][0].inputs}
    task = partial(_run_piece, call.real_dtype, selection.portable(options[0]), options[1])
    remarks: dict[str, None] = {}
    try:
        finished = dask.each_result(client, task, [piece for piece, _ in pieces], shared)
        for done, (k, (arrays, warned)) in enumerate(finished, 1):
            for (result, rows), array in zip(pieces[k][1], arrays, strict=True):
                result[rows] = array
            remarks |= dict.fromkeys(warned)
            bar.show(done / len(pieces))
    finally:
        bar.close()
    for remark in remarks:
        warn_caller(remark, RuntimeWarning)
    return results


def _chunks(plan: Plan, whole: Scope, count: int) -> Iterator[Piece]:
    chunks, own = [whole], plan.axes[0].arrays.keys() if plan.axes else set()
    if plan.axes:
        length = whole.length_of(plan.axes[0])
        edges = [*range(0, length, -(-length // count)), length]
        chunks = [whole.cut(plan.axes[0], *bounds) for bounds in pairwise(edges)]
    for chunk in chunks:
        buffers = chunk.buffers
        inputs = {n: (chunk.source(n), buffers[n].dtype) for n in own & plan.inputs.keys()}
        outputs = {n: (buffers[n].shape, buffers[n].dtype) for n in plan.outputs}
        piece = replace(plan, scalars=chunk.scalars, inputs=inputs, outputs=outputs)
        yield piece, [(chunk.source(name), ...) for name in plan.outputs]


def _blocks(plan: Plan, blocks: Blocks, whole: Scope, count: int) -> Iterator[Piece]:
    own = {
        name: (np.column_stack(source) if isinstance(source, tuple) else source, dtype)
        for name, (source, dtype) in plan.inputs.items()
        if name in blocks.arrays
    }
    points = own[blocks.arrays[0]][0]
    for rows in _bisected(points.reshape(len(points), -1), np.arange(len(points)), count):
        inputs = {name: (array[rows], dtype) for name, (array, dtype) in own.items()}
        outputs = {n: ((len(rows), *shape[1:]), kind) for n, (shape, kind) in plan.outputs.items()}
        scalars = plan.scalars | {blocks.length: len(rows)}
        piece = replace(plan, scalars=scalars, inputs=inputs, outputs=outputs)
        yield piece, [(whole.source(name), rows) for name in plan.outputs]


def _bisected(points: np.ndarray, rows: np.ndarray, count: int) -> list[np.ndarray]:
    """So many sets of about as many rows each, by cuts across their longest sides."""
    count = min(count, len(rows))
    if count == 1:
        return [rows]
    own, cut = points[rows], len(rows) * (count // 2) // count
    order = np.argpartition(own[:, own.std(axis=0).argmax()], cut)
    halves = (rows[order[:cut]], count // 2), (rows[order[cut:]], count - count // 2)
    return [each for half in halves for each in _bisected(points, *half)]


def _run_piece(
    real_dtype: np.dtype,
    device: selection.Request,
    schedule: targets.Choice,
    plan: Plan,
    shared: dict[str, tuple[Source, np.dtype]],
) -> tuple[list[Array], list[str]]:
    """The results, and what the plan would have warned of."""
    call, remarks = CallArrays(real_dtype), list[str]()
    workspace = Workspace(call, backend_for(call, device))
    workspace.warn = remarks.append
    return Executor(workspace, schedule).run(replace(plan, inputs=plan.inputs | shared)), remarks
