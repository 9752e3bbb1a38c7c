"""Run a job: at once, or in pieces where it is long or large."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from kernelgen import transforms
from kernelgen.codegen import compiler
from kernelgen.errors import InputError
from kernelgen.execution.job import Job, shape_of
from kernelgen.execution.workspace import MOST_NUMBERS, Workspace
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime import arrays, selection
from kernelgen.runtime.backend import Array, Device
from kernelgen.runtime.code import Code
from kernelgen.transforms.tuning.defaults import SizeClass

#: A schedule, the kind of device whose default is wanted, or None for this device's default.
Choice = transforms.Schedule | str | None


def check_options(device: object, schedule: object) -> None:
    selection.check_request(device)
    if not (schedule in (None, "cpu", "gpu") or isinstance(schedule, transforms.Schedule)):
        raise InputError(
            f"schedule must be a transforms.Schedule, 'cpu' or 'gpu', not {schedule!r}"
        )


def launch(job: Job, workspace: Workspace, choice: Choice = None) -> list[Array]:
    """Return the job's outputs, in its `destinations` if it has any."""
    device = workspace.queue.device
    check_indices(job, workspace)
    job.destinations = job.destinations or [workspace.empty(*o) for o in job.outputs.values()]
    step = rows_at_once(job, device)
    code = compiler.tuned_code(job.spec, target_on(job, device, choice, step))
    if step is None or job.rows is None:
        run(code, job, workspace)
        return job.destinations

    whole, total = with_resident_inputs(job, workspace, but=job.rows.inputs), job.rows.total
    for start in range(0, total, step):
        run(code, whole.piece(start, min(start + step, total)), workspace)
        # Python sees Ctrl-C only between pieces.
        workspace.queue.finish()
    return job.destinations


def with_resident_inputs(job: Job, workspace: Workspace, but: Collection[str] = ()) -> Job:
    """The job with its inputs in the form for many launches."""
    inputs = dict(job.inputs)
    for name in inputs.keys() - but:
        source, dtype = inputs[name]
        workspace.check_fits(shape_of(source), dtype, name)
        inputs[name] = workspace.resident(workspace.take(source, dtype)), dtype
    return replace(job, inputs=inputs)


def code_for(
    spec: KernelSpec, device: Device, choice: Choice, iterations: int, terms: int = 1
) -> Code:
    """What `queue.run` takes, for a caller that has contiguous arrays of the kernel's own types."""
    return compiler.tuned_code(spec, _target_on(device, choice, iterations, terms))


def check_indices(job: Job, workspace: Workspace) -> None:
    for name, limits in job.index_ranges.items():
        workspace.check_indices(job.inputs[name][0], name, *limits)


def run(code: Code, job: Job, workspace: Workspace) -> None:
    values, is_ready = dict(job.scalars), workspace.is_ready
    for name, (source, dtype) in job.inputs.items():
        if not is_ready(source, dtype):
            workspace.check_fits(shape_of(source), dtype, name)
            source = workspace.take(source, dtype)
        values[name] = source
    entries = 0
    for (name, (shape, dtype)), array in zip(job.outputs.items(), job.destinations, strict=True):
        if not is_ready(array, dtype):
            workspace.check_fits(shape, dtype, "the result")
            if array.dtype != dtype or not arrays.is_contiguous(array):
                array = workspace.empty(shape, dtype)
        values[name] = array
        entries += array.size
    if not entries:
        return
    workspace.queue.run(code, values)
    for name, array in zip(job.outputs, job.destinations, strict=True):
        if values[name] is not array:
            workspace.copy(array, values[name])


def work_at_once(job: Job, device: Device) -> float:
    """The operations that take under a second.

    This is an estimate and no measurement, so that every call cuts alike and gives the same bits.
    """
    described = compiler.describe(device)
    return 2e9 * described.cores * (described.vector_bytes or 512) / job.spec.real_dtype.itemsize


def iterations_to_fill(device: Device) -> int:
    return 32 * compiler.describe(device).cores if device.kind == "cpu" else 2048


def rows_at_once(job: Job, device: Device) -> int | None:
    """The rows that take under a second and fit the device, or None if all do."""
    total = job.rows.total if job.rows else 0
    if job.rows is None or total <= 1:
        return None
    if job.iterations <= 1024 and job.rows.work * total < 1e8:
        return None
    by_time = work_at_once(job, device) / max(job.rows.work, 1)
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in job.outputs.values()) + sum(
        math.prod(shape_of(job.inputs[name][0])) * job.inputs[name][1].itemsize
        for name in job.rows.inputs
    )
    room = min(device.largest_array, device.memory // 4, 4 * MOST_NUMBERS)
    # However long it takes, a piece must keep the device busy.
    busy = iterations_to_fill(device) * total / max(job.iterations, 1)
    rows = min(max(by_time, busy), room * total / max(size, 1), job.rows.limit)
    return None if rows >= total else 2 ** max(int(math.log2(max(rows, 1))), 0)


def target_on(job: Job, device: Device, choice: Choice, rows: int | None) -> compiler.Target:
    iterations = job.iterations
    if rows and job.rows:
        iterations = iterations // job.rows.total * rows
    return _target_on(device, choice, iterations, job.terms)


@lru_cache(maxsize=256)
def _target_on(device: Device, choice: Choice, iterations: int, terms: int) -> compiler.Target:
    target = target_for(device.language, compiler.describe(device), choice, iterations, terms)
    return target if choice else replace(target, hardware=f"{device.name}; {device.driver}")


def target_for(
    language: str,
    device: transforms.Device,
    choice: Choice,
    iterations: int,
    terms: int,
) -> compiler.Target:
    if isinstance(choice, transforms.Schedule):
        return compiler.Target(language, device, SizeClass(), choice)
    if choice and choice != device.kind:
        typical = transforms.Device.typical(choice)
        device = replace(
            typical,
            local_memory=min(typical.local_memory, device.local_memory),
            max_threads=min(typical.max_threads, device.max_threads),
        )
    return compiler.Target(language, device, SizeClass.of(device, iterations, terms))
