"""Run a plan on the workers of a Dask cluster, each with an executor and a device of its own."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution import targets
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.executor import Executor
from kernelgen.execution.progress import ProgressBar, ProgressOption
from kernelgen.execution.scope import Scope
from kernelgen.execution.workspace import Workspace, backend_for
from kernelgen.interop import dask
from kernelgen.ir.plan import Plan, Source
from kernelgen.runtime import selection
from kernelgen.runtime.backend import Array


def run_on_cluster(
    plan: Plan,
    call: CallArrays,
    options: tuple[selection.Request, targets.Choice],
    client: dask.Client,
    progress: ProgressOption,
) -> list[Array]:
    """Deal chunks of the plan's first axis to Dask's workers. All arrays are on the host."""
    if call.resident:
        raise InputError("client= takes arrays on the host, since each worker has its own device")
    count, bar = dask.count_tasks(client), ProgressBar(progress)
    results = call.checked_out(plan.outputs.values()) or [
        call.empty_on_host(shape, call.result_type(dtype)) for shape, dtype in plan.outputs.values()
    ]
    if not any(array.size for array in results):
        return results
    whole = Scope.of(plan, None, out=results)
    chunks, own = [whole], plan.axes[0].arrays.keys() if plan.axes else set()
    if plan.axes:
        length = whole.length_of(plan.axes[0])
        edges = [*range(0, length, -(-length // count)), length]
        chunks = [whole.cut(plan.axes[0], *bounds) for bounds in pairwise(edges)]

    def piece(chunk: Scope) -> Plan:
        buffers = chunk.buffers
        return replace(
            plan,
            scalars=chunk.scalars,
            inputs={n: (chunk.source(n), buffers[n].dtype) for n in own & plan.inputs.keys()},
            outputs={n: (buffers[n].shape, buffers[n].dtype) for n in plan.outputs},
        )

    shared = {name: entry for name, entry in plan.inputs.items() if name not in own}
    task = partial(_run_piece, call.real_dtype, selection.portable(options[0]), options[1])
    try:
        finished = dask.each_result(client, task, [*map(piece, chunks)], shared)
        for done, (k, arrays) in enumerate(finished, 1):
            for name, array in zip(plan.outputs, arrays, strict=True):
                chunks[k].source(name)[...] = array
            bar.show(done / len(chunks))
    finally:
        bar.close()
    return results


def _run_piece(
    real_dtype: np.dtype,
    device: selection.Request,
    schedule: targets.Choice,
    plan: Plan,
    shared: dict[str, tuple[Source, np.dtype]],
) -> list[Array]:
    call = CallArrays(real_dtype)
    executor = Executor(Workspace(call, backend_for(call, device)), schedule)
    return executor.run(replace(plan, inputs=plan.inputs | shared))
