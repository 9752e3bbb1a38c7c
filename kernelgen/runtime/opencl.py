"""The OpenCL backend, through PyOpenCL."""

from __future__ import annotations

import shutil
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.tools as cl_tools

from kernelgen.errors import DeviceError
from kernelgen.runtime import forks
from kernelgen.runtime.backend import (
    LOOPY_LOCK,
    Array,
    Backend,
    Device,
    Program,
    Tensor,
    build_within_limits,
)
from kernelgen.runtime.caches import drivers
from kernelgen.runtime.code import Code, evaluate
from kernelgen.runtime.libraries import vkfft
from kernelgen.runtime.libraries.sorting import scan_with_opencl, sort_with_opencl
from kernelgen.runtime.libraries.transform import Transform

_FLAGS = cl.mem_flags
_POCL = "Portable Computing Language"
#: In the platform's version, this marks the driver from pip, `pocl-binary-distribution`.
_FROM_PIP = "PoCL 3.0-rc2"

# A kernel object holds its arguments from when they are set until it is enqueued.
_launching = threading.Lock()


@cache
def _platforms() -> list[cl.Platform]:
    drivers.choose_for_pocl()
    try:
        return list(cl.get_platforms())
    except cl.Error:
        return []


@cache
def _handles(platform: cl.Platform) -> list[cl.Device]:
    """Asking for them starts the platform's driver."""
    forks.claim("opencl")
    try:
        return list(platform.get_devices())
    except cl.Error:
        return []


def _list(from_pip: bool) -> list[Device]:
    # A loader may list one driver twice.
    platforms = [p for p in dict.fromkeys(_platforms()) if (_FROM_PIP in p.version) == from_pip]
    found = [_describe(handle) for platform in platforms for handle in _handles(platform)]
    return sorted(found, key=lambda device: (device.kind != "gpu", -device.cores))


@cache
def _describe(handle: cl.Device) -> Device:
    is_cpu, siblings = bool(handle.type & cl.device_type.CPU), _handles(handle.platform)
    whole = handle if handle in siblings else handle.parent_device
    return Device(
        id=f"opencl:{_platforms().index(handle.platform)}:{siblings.index(whole)}",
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
def _open(device: Device) -> OpenCLBackend:
    platform, index = map(int, device.id.split(":")[1:])
    # Checked beforehand, since this driver ends the process when its link step fails.
    links_with_ld = device.driver.startswith(f"{_POCL} 3.0") and device.kind == "cpu"
    if links_with_ld and sys.platform == "linux" and not shutil.which("ld"):
        raise DeviceError("its driver needs the linker ld on PATH (package binutils)")
    try:
        # Intel's driver ends a context that only its queue refers to.
        context = cl.Context([_handles(_platforms()[platform])[index]])
        return wrap(cl.CommandQueue(context))
    except cl.Error as error:
        raise DeviceError(str(error)) from error


def wrap(queue: cl.CommandQueue) -> OpenCLBackend:
    """The backend on a `pyopencl.CommandQueue`."""
    forks.claim("opencl")
    return _wrap(queue)


@lru_cache(maxsize=16)
def _wrap(queue: cl.CommandQueue) -> OpenCLBackend:
    try:
        return OpenCLBackend(queue)
    except cl.Error as error:
        raise DeviceError(
            f"the queue cannot be used ({error}); some drivers need its Context kept in a variable"
        ) from error


@lru_cache(maxsize=16)
def _spare(context: cl.Context) -> cl.CommandQueue:
    """A queue for arrays that have none."""
    return cl.CommandQueue(context)


@lru_cache(maxsize=256)
def _build(context: cl.Context, handle: cl.Device, code: Code) -> Program:
    return build_within_limits(
        code,
        handle.max_work_group_size,
        lambda code: _compile(context, handle, code),
        lambda kernel: _thread_limit(kernel, handle),
    )


def _thread_limit(kernel: cl.Kernel, handle: cl.Device) -> int:
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, handle))


def _compile(context: cl.Context, handle: cl.Device, code: Code) -> list[cl.Kernel]:
    def build() -> cl.Program:
        return cl.Program(context, code.source).build(["-w"], devices=[handle])

    if handle.platform.name.startswith(_POCL):
        drivers.repair_pocl()
        try:
            program = build()
        except cl.RuntimeError:
            # PoCL 5 can fail while another process puts the same program in its cache.
            program = build()
    else:
        # Other drivers print remarks despite -w.
        with LOOPY_LOCK, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = build()
    kernels = [cl.Kernel(program, stage.function) for stage in code.stages]
    for kernel, stage in zip(kernels, code.stages, strict=True):
        kernel.set_scalar_arg_dtypes([None if a.is_array else a.dtype for a in stage.arguments])
    return kernels


class OpenCLBackend(Backend):
    name, kinds = "opencl", ("gpu", "cpu")
    advice = (
        "For OpenCL, install the driver of the GPU's maker, or for the CPU "
        "apt install pocl-opencl-icd, or conda install -c conda-forge pocl."
    )

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.handle, self._context, self._device = queue, queue.context, queue.device
        self.device, self.loopy_context = _describe(queue.device), self._context
        self._shares_memory = self.device.kind == "cpu"
        unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._is_unordered = bool(queue.properties & unordered)
        # Allocating stalls a GPU. Scratch never leaves its queue, so one that runs in order
        # can reuse it without waiting.
        allocate = cl_tools.ImmediateAllocator(queue)
        pooled = not (self._shares_memory or self._is_unordered)
        self._allocate_scratch = cl_tools.MemoryPool(allocate) if pooled else allocate

    @classmethod
    def list_devices(cls) -> list[Device]:
        return _list(from_pip=False)

    @classmethod
    def list_last_resorts(cls) -> list[Device]:
        return _list(from_pip=True)

    @classmethod
    def open(cls, device: Device) -> OpenCLBackend:
        forks.claim("opencl")
        return _open(device)

    @classmethod
    def home_of(cls, array: Array) -> cl.Context | None:
        return array.context if isinstance(array, cl_array.Array) else None

    @classmethod
    def holding(cls, arrays: Sequence[Array], tensor: Tensor) -> OpenCLBackend:
        forks.claim("opencl")
        return wrap(next((a.queue for a in arrays if a.queue), None) or _spare(arrays[0].context))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return cl_array.Array(self.handle, shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        return cl_array.to_device(self.handle, array)

    def download(self, array: Array, into: np.ndarray | None = None) -> np.ndarray:
        self._keep_order()
        return np.asarray(array.get(self.handle, into))

    @contextmanager
    def mapped(self, array: Array, writes: bool) -> Iterator[np.ndarray]:
        if isinstance(array, np.ndarray):
            yield array
            return
        self._keep_order()
        flags = cl.map_flags.READ | (cl.map_flags.WRITE if writes else 0)
        view, _ = cl.enqueue_map_buffer(
            self.handle, array.base_data, flags, 0, array.shape, array.dtype, wait_for=array.events
        )
        try:
            yield view
        finally:
            array.add_event(view.base.release(self.handle))
            self._keep_order()

    def finish(self) -> None:
        self.handle.finish()

    def _keep_order(self) -> None:
        """Events alone would not do: some of pyopencl's own operations ignore an array's."""
        if self._is_unordered:
            cl.enqueue_barrier(self.handle)

    def build(self, code: Code) -> Program:
        try:
            return _build(self._context, self._device, code)
        except cl.Error as error:
            raise DeviceError(f"{self.device} could not build a kernel: {error}") from error

    def launch(self, program: Program, values: Mapping[str, Any]) -> None:
        try:
            self._keep_order()
            self._launch(program.code, program.functions, values)
            self._keep_order()
        except cl.Error as error:
            raise DeviceError(f"{self.device} could not run a kernel: {error}") from error

    def _launch(self, code: Code, kernels: Sequence[cl.Kernel], values: Mapping[str, Any]) -> None:
        buffers = {
            name: self._allocate_scratch(max(evaluate(size, values), 1))
            for name, size in code.scratch.items()
        }
        events: list[cl.Event] = []
        resident, results, lends_memory = [], {}, False
        for kernel, stage in zip(kernels, code.stages, strict=True):
            arguments = []
            for argument in stage.arguments:
                name = argument.name
                if argument.is_array and name not in buffers:
                    array = values[name]
                    if isinstance(array, np.ndarray):
                        buffers[name] = self._host_buffer(array, argument.is_written)
                        lends_memory = self._shares_memory
                        if argument.is_written and array.size:
                            results[name] = array
                    else:
                        buffers[name] = array.base_data
                        events += array.events
                        resident.append(array)
                arguments.append(buffers[name] if argument.is_array else values[name])
            size = [
                evaluate(n, values) * t for n, t in zip(stage.groups, stage.threads, strict=True)
            ]
            if min(size) > 0:
                with _launching:
                    events = [kernel(self.handle, size, stage.threads, *arguments, wait_for=events)]

        # An input gets the event too, so that a later write waits until it has been read.
        for array in resident if events else ():
            array.add_event(events[-1])
        for name, array in results.items():
            cl.enqueue_copy(self.handle, array, buffers[name], wait_for=events)
            lends_memory = False
        if lends_memory and events:
            cl.wait_for_events(events)

    def _host_buffer(self, array: np.ndarray, is_written: bool) -> cl.Buffer | None:
        if not array.size:
            return None
        if self._shares_memory:
            access = _FLAGS.READ_WRITE if is_written else _FLAGS.READ_ONLY
            return cl.Buffer(self._context, access | _FLAGS.USE_HOST_PTR, hostbuf=array)
        if is_written:
            return cl.Buffer(self._context, _FLAGS.READ_WRITE, array.nbytes)
        return cl.Buffer(self._context, _FLAGS.READ_ONLY | _FLAGS.COPY_HOST_PTR, hostbuf=array)

    def copy(self, destination: Array, source: Array, by_kernel: Callable[..., None]) -> None:
        by_kernel(self, destination, source)

    def add(self, total: Array, term: Array) -> None:
        self._keep_order()
        super().add(total.with_queue(self.handle), term)
        self._keep_order()

    def extremes(self, integers: Array) -> tuple[int, int]:
        if isinstance(integers, np.ndarray):
            return super().extremes(integers)
        self._keep_order()
        here = integers.with_queue(self.handle)
        return int(cl_array.min(here).get()), int(cl_array.max(here).get())

    def sort(self, keys: Array, order: Array, is_stable: bool) -> None:
        if isinstance(keys, np.ndarray):
            return super().sort(keys, order, is_stable)
        self._keep_order()
        sort_with_opencl(keys, order)

    def scan(self, terms: Array, sums: Array) -> None:
        if isinstance(terms, np.ndarray):
            return super().scan(terms, sums)
        self._keep_order()
        scan_with_opencl(terms, sums)

    def has_fft(self, transform: Transform) -> bool:
        if self.device.kind == "gpu":
            with suppress(DeviceError):
                return bool(vkfft.plan(self, transform))
        return False

    def fft(self, transform: Transform, source: Array, result: Array) -> None:
        vkfft.plan(self, transform).run(source, result)
