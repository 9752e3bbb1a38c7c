"""The OpenCL back end, through PyOpenCL."""

import shutil
import sys
import threading
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.tools as cl_tools

from kernelgen.errors import DeviceError
from kernelgen.runtime.code import Code, evaluate
from kernelgen.runtime.queue import Array, Device, Queue, building

_FLAGS = cl.mem_flags
_POCL = "Portable Computing Language"

# A kernel object holds its arguments from when they are set until it is enqueued.
_launching = threading.Lock()


@cache
def _handles() -> dict[str, Any]:
    handles = {}
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return {}
    for p, platform in enumerate(platforms):
        try:
            handles.update({f"opencl:{p}:{d}": h for d, h in enumerate(platform.get_devices())})
        except cl.Error:
            continue
    return handles


def list_devices() -> list[Device]:
    # A loader may list one driver twice.
    return [_describe(handle) for handle in dict.fromkeys(_handles().values())]


@cache
def _describe(handle: Any) -> Device:
    is_cpu = bool(handle.type & cl.device_type.CPU)
    whole = handle if handle in _handles().values() else handle.parent_device
    return Device(
        id=next(name for name, known in _handles().items() if known == whole),
        name=handle.name.strip(),
        kind="cpu" if is_cpu else "gpu",
        driver=f"{handle.platform.name.strip()} {handle.driver_version.strip()}",
        memory=handle.global_mem_size,
        largest_array=handle.max_mem_alloc_size,
        cores=handle.max_compute_units,
        vector_bytes=4 * handle.native_vector_width_float if is_cpu else 0,
        local_memory=handle.local_mem_size,
        max_threads=handle.max_work_group_size,
        has_float64=bool(handle.double_fp_config),
        version=handle.version,
    )


@cache
def open_queue(device: Device) -> "OpenCLQueue":
    handle = _handles()[device.id]
    # Checked beforehand, since this driver ends the process when its link step fails.
    bundled = device.driver.startswith(f"{_POCL} 3.0") and device.kind == "cpu"
    if bundled and sys.platform == "linux" and not shutil.which("ld"):
        raise DeviceError("its driver needs the linker ld on PATH (package binutils)")
    try:
        return wrap(cl.CommandQueue(cl.Context([handle])))
    except cl.Error as error:
        raise DeviceError(str(error)) from error


@lru_cache(maxsize=16)
def wrap(queue: Any) -> "OpenCLQueue":
    return OpenCLQueue(queue)


@lru_cache(maxsize=256)
def _build(context: Any, handle: Any, code: Code) -> list[Any]:
    with ExitStack() as quiet:
        # Other drivers print remarks despite -w.
        if not handle.platform.name.startswith(_POCL):
            quiet.enter_context(building)
            quiet.enter_context(
                warnings.catch_warnings(action="ignore", category=cl.CompilerWarning)
            )
        program = cl.Program(context, code.source).build(["-w"], devices=[handle])
    kernels = [cl.Kernel(program, stage.function) for stage in code.stages]
    for kernel, stage in zip(kernels, code.stages, strict=True):
        kernel.set_scalar_arg_dtypes([None if a.is_array else a.dtype for a in stage.arguments])
    return kernels


class OpenCLQueue(Queue):
    def __init__(self, queue: Any) -> None:
        self.handle, self._context, self._device = queue, queue.context, queue.device
        self.device = _describe(queue.device)
        self._shares_memory = self.device.kind == "cpu"
        # Allocating stalls a GPU. Scratch never leaves its queue, so one that runs in order
        # can reuse it without waiting.
        unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        allocate = cl_tools.ImmediateAllocator(queue)
        pooled = not (self._shares_memory or queue.properties & unordered)
        self._allocate_scratch = cl_tools.MemoryPool(allocate) if pooled else allocate

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return cl_array.Array(self.handle, shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        return cl_array.to_device(self.handle, array)

    def download(self, array: Array) -> np.ndarray:
        return np.asarray(array.get(self.handle))

    def finish(self) -> None:
        self.handle.finish()

    def run(self, code: Code, values: Mapping[str, Any]) -> None:
        try:
            self._run(code, values)
        except cl.Error as error:
            raise DeviceError(f"{self.device} could not run a kernel: {error}") from error

    def _run(self, code: Code, values: Mapping[str, Any]) -> None:
        kernels = _build(self._context, self._device, code)
        buffers = {
            name: self._allocate_scratch(max(evaluate(size, values), 1))
            for name, size in code.scratch.items()
        }
        events: list[Any] = []
        written, lends_memory = {}, False
        for kernel, stage in zip(kernels, code.stages, strict=True):
            arguments = []
            for argument in stage.arguments:
                name = argument.name
                if argument.is_array and name not in buffers:
                    array = values[name]
                    if isinstance(array, np.ndarray):
                        buffers[name] = self._host_buffer(array, argument.is_written)
                        lends_memory = self._shares_memory
                    else:
                        buffers[name] = array.base_data
                        events += array.events
                    if argument.is_written and array.size:
                        written[name] = array
                arguments.append(buffers[name] if argument.is_array else values[name])
            size = [
                evaluate(n, values) * t for n, t in zip(stage.groups, stage.threads, strict=True)
            ]
            if min(size) > 0:
                with _launching:
                    events = [kernel(self.handle, size, stage.threads, *arguments, wait_for=events)]

        for name, array in written.items():
            if isinstance(array, np.ndarray):
                cl.enqueue_copy(self.handle, array, buffers[name], wait_for=events)
                lends_memory = False
            elif events:
                array.add_event(events[-1])
        if lends_memory and events:
            cl.wait_for_events(events)

    def _host_buffer(self, array: np.ndarray, is_written: bool) -> Any:
        if not array.size:
            return None
        if self._shares_memory:
            access = _FLAGS.READ_WRITE if is_written else _FLAGS.READ_ONLY
            return cl.Buffer(self._context, access | _FLAGS.USE_HOST_PTR, hostbuf=array)
        if is_written:
            return cl.Buffer(self._context, _FLAGS.READ_WRITE, array.nbytes)
        return cl.Buffer(self._context, _FLAGS.READ_ONLY | _FLAGS.COPY_HOST_PTR, hostbuf=array)
