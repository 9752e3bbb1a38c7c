"""The CUDA backend, through CuPy, which is optional and imported on first use."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from kernelgen.errors import DeviceError, InputError
from kernelgen.runtime import forks, optional
from kernelgen.runtime.backend import Array, Backend, Device, Program, Tensor, build_within_limits
from kernelgen.runtime.caches import drivers
from kernelgen.runtime.code import Code, Stage, evaluate, evaluator
from kernelgen.runtime.libraries import cufft
from kernelgen.runtime.libraries.transform import Transform

_INSTALL = "pip install 'cupy-cuda12x[ctk]' or 'cupy-cuda13x[ctk]', to match the driver"

_READS_BACK = (
    "this call reads numbers back from the GPU, which a CUDA graph cannot capture. Make it "
    "outside the graph, or, if a parameter is a tensor or an array, pass a Python number"
)
_SENDS = (
    "this call sends a host array to the GPU, which a CUDA graph cannot capture. Move every "
    "array to the GPU first, or make the call outside the graph"
)

#: What captured graphs refer to, by `id`. Nothing tells when a graph has ended.
_held_for_graphs: dict[int, object] = {}


@cache
def cupy() -> ModuleType:
    try:
        return optional.load("cupy", "RawModule")
    except ImportError as error:
        raise DeviceError(f"CUDA needs CuPy ({error}): {_INSTALL}") from error


@cache
def _survey() -> tuple[list[Device], str | None]:
    """The devices, or none and the reason."""
    try:
        runtime = cupy().cuda.runtime
        forks.claim("cuda")
        drivers.choose_for_cupy()
        found = [runtime.getDeviceProperties(k) for k in range(runtime.getDeviceCount())]
    except (DeviceError, RuntimeError, OSError) as error:
        return [], str(error)
    return [
        Device(
            id=f"cuda:{k}",
            name=entry["name"].decode(),
            kind="gpu",
            driver=f"CUDA {runtime.driverGetVersion()}",
            memory=entry["totalGlobalMem"],
            largest_array=entry["totalGlobalMem"],
            cores=entry["multiProcessorCount"],
            vector_bytes=0,
            local_memory=entry["sharedMemPerBlock"],
            max_threads=entry["maxThreadsPerBlock"],
            has_float64=True,
            language="cuda",
        )
        for k, entry in enumerate(found)
    ], None


class _Function:
    """A compiled stage, with its launch worked out as far as the code decides it."""

    def __init__(self, module: Any, stage: Stage) -> None:
        self.kernel = module.get_function(stage.function)
        self.groups, self.threads = evaluator(stage.groups), tuple(stage.threads)
        self.arrays = [(a.name, a.is_written) for a in stage.arguments if a.is_array]
        self._names = [a.name for a in stage.arguments]
        #: The place and type of each scalar.
        self._scalars = [
            (k, np.dtype(a.dtype).type) for k, a in enumerate(stage.arguments) if not a.is_array
        ]

    def launch(self, values: Mapping[str, Any]) -> None:
        """The arrays are CuPy's, or their addresses."""
        if min(groups := self.groups(values)) > 0:
            arguments = [*map(values.__getitem__, self._names)]
            for k, scalar in self._scalars:
                arguments[k] = scalar(arguments[k])
            self.kernel(groups, self.threads, tuple(arguments))


@lru_cache(maxsize=256)
def build_on(device: Device, code: Code) -> Program:
    def compile_stages(code: Code) -> list[_Function]:
        module = cupy().RawModule(code=code.source)
        return [_Function(module, stage) for stage in code.stages]

    return build_within_limits(
        code, device.max_threads, compile_stages, lambda f: f.kernel.max_threads_per_block
    )


class CudaBackend(Backend):
    """Runs on CuPy's current stream, with CuPy's memory."""

    name, kinds = "cuda", ("gpu",)
    probe = 'extern "C" __global__ void probe(int *out) { *out = 1; }'
    advice = f"For an NVIDIA GPU, {_INSTALL}."

    def __init__(self, device: Device) -> None:
        self.device = device
        self.index = int(device.id.partition(":")[2])

    @classmethod
    def list_devices(cls) -> list[Device]:
        return _survey()[0]

    @classmethod
    def unlisted_gpu(cls) -> str | None:
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        return _survey()[1] if glob.glob("/dev/nvidia[0-9]*") and not is_hidden else None

    @classmethod
    def open(cls, device: Device) -> CudaBackend:
        forks.claim("cuda")
        return cls(device)

    @classmethod
    def home_of(cls, array: Array) -> int | None:
        is_ours = isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))
        return array.data.device_id if is_ours else None

    @classmethod
    def holding(cls, arrays: Sequence[Array], tensor: Tensor) -> CudaBackend:
        forks.claim("cuda")
        if tensor is not None and tensor.is_cuda:
            return _for_tensors()(arrays)
        return _on_device(arrays[0].data.device_id)

    def current(self) -> AbstractContextManager[ModuleType]:
        """Make this the device, stream and allocator that CuPy works with."""
        cuda = cupy().cuda
        # The default stream, at address 0, cannot be captured.
        if cuda.runtime.getDevice() == self.index and not cuda.get_current_stream().ptr:
            return self
        return self._switched()

    def __enter__(self) -> ModuleType:
        return cupy()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error and isinstance(
            error, RuntimeError | MemoryError | cupy().cuda.compiler.CompileException
        ):
            raise DeviceError(f"{self.device} could not run a kernel: {error}") from error

    @contextmanager
    def _switched(self) -> Iterator[ModuleType]:
        with self as cp, cp.cuda.Device(self.index):
            if not is_capturing():
                yield cp
                return
            # The pool would give a graph's scratch to later calls, and a replay overwrites it.
            allocate = cp.cuda.get_allocator()
            with cp.cuda.using_allocator(lambda size: _hold(allocate(size))):
                yield cp

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        with self.current() as cp:
            return cp.ndarray(shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        with self.current() as cp:
            return _upload(cp, array)

    def download(self, array: Array, into: np.ndarray | None = None) -> np.ndarray:
        with self.current():
            _refuse_capture(_READS_BACK)
            return np.asarray(array.get(out=into))

    def finish(self) -> None:
        with self.current() as cp:
            if not is_capturing():
                cp.cuda.get_current_stream().synchronize()

    def build(self, code: Code) -> Program:
        with self.current():
            return build_on(self.device, code)

    def run(self, code: Code, values: Mapping[str, Any]) -> None:
        # One switch of the device and the stream serves both steps.
        with self.current() as cp:
            _launch(cp, build_on(self.device, code), values)

    def launch(self, program: Program, values: Mapping[str, Any]) -> None:
        with self.current() as cp:
            _launch(cp, program, values)

    def copy(self, destination: Array, source: Array, by_kernel: Callable[..., None]) -> None:
        with self.current():
            destination[...] = source

    def add(self, total: Array, term: Array) -> None:
        with self.current():
            total += term

    def extremes(self, integers: Array) -> tuple[int, int]:
        with self.current():
            if not isinstance(integers, np.ndarray):
                _refuse_capture(_READS_BACK)
            return super().extremes(integers)

    def sort(self, keys: Array, order: Array, is_stable: bool) -> None:
        """CuPy's sort is always stable."""
        with self.current():
            _refuse_capture(_READS_BACK)
            order[...] = keys.argsort()

    def scan(self, terms: Array, sums: Array) -> None:
        with self.current():
            terms.cumsum(dtype=sums.dtype, out=sums)

    def has_fft(self, transform: Transform) -> bool:
        return True

    def fft_takes(self, array: Array, transform: Transform) -> bool:
        # cuFFT takes real rows only where complex numbers could lie.
        return not array.data.ptr % (2 * transform.real_dtype.itemsize)

    def fft(self, transform: Transform, source: Array, result: Array) -> None:
        with (context := self.current()):
            hold = _hold if context is not self and is_capturing() else None
            cufft.run(transform, source, result, self.index, hold)


@cache
def _on_device(index: int) -> CudaBackend:
    return CudaBackend(CudaBackend.list_devices()[index])


@cache
def _for_tensors() -> Callable[[Sequence[Array]], CudaBackend]:
    from kernelgen.runtime.torch_cuda import backend_for

    return backend_for


def is_capturing() -> bool:
    """Whether CuPy's current stream is being captured in a graph."""
    stream = cupy().cuda.get_current_stream()
    return bool(stream.ptr and stream.is_capturing())


def _refuse_capture(message: str) -> None:
    """Raise before CUDA would, which leaves the capture usable."""
    if is_capturing():
        raise InputError(message)


def _hold(thing: object) -> object:
    return _held_for_graphs.setdefault(id(thing), thing)


def _upload(cp: ModuleType, array: np.ndarray) -> Array:
    _refuse_capture(_SENDS)
    # CuPy stages ordinary memory at once, but lets the GPU read pinned memory in its own time.
    is_pinned = array.size and cp.cuda.runtime.pointerGetAttributes(array.ctypes.data).type
    return cp.asarray(array, blocking=bool(is_pinned))


def _launch(cp: ModuleType, program: Program, given: Mapping[str, Any]) -> None:
    values, results = dict(given), []
    for name, size in program.code.scratch.items():
        values[name] = cp.cuda.alloc(evaluate(size, given))
    for function in program.functions:
        for name, is_written in function.arrays:
            if not isinstance(array := values[name], np.ndarray):
                continue
            if is_written:
                _refuse_capture(_READS_BACK)
                values[name] = cp.empty(array.shape, array.dtype)
                results.append(name)
            else:
                values[name] = _upload(cp, array)
        function.launch(values)
    for name in results:
        values[name].get(out=given[name])
