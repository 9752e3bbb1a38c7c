"""The CUDA back end, through CuPy, which is optional and imported on first use."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np

from kernelgen.errors import DeviceError
from kernelgen.runtime.code import Code, evaluate
from kernelgen.runtime.queue import Array, Device, Queue


@cache
def cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            "CUDA needs CuPy: pip install cupy-cuda12x or cupy-cuda13x, to match the driver",
        ) from error


@cache
def list_devices() -> list[Device]:
    try:
        runtime = cupy().cuda.runtime
        found = [runtime.getDeviceProperties(k) for k in range(runtime.getDeviceCount())]
    except (DeviceError, RuntimeError):
        return []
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
        )
        for k, entry in enumerate(found)
    ]


@cache
def open_queue(device: Device) -> "CudaQueue":
    return CudaQueue(device)


@lru_cache(maxsize=256)
def _build(index: int, code: Code) -> list[tuple[Any, list[Any]]]:
    """Each stage's function, and the scalar type of each of its arguments."""
    module = cupy().RawModule(code=code.source)
    return [
        (
            module.get_function(stage.function),
            [None if a.is_array else np.dtype(a.dtype).type for a in stage.arguments],
        )
        for stage in code.stages
    ]


class CudaQueue(Queue):
    """Runs on CuPy's current stream, or on the stream whose address is given."""

    def __init__(self, device: Device, stream: int | None = None) -> None:
        self.device = device
        self.index = int(device.id.partition(":")[2])
        self._stream = stream

    def current(self) -> AbstractContextManager[Any]:
        """Make this the device and stream that CuPy works on."""
        is_current = self._stream is None and cupy().cuda.runtime.getDevice() == self.index
        return self if is_current else self._switched()

    def __enter__(self) -> Any:
        return cupy()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error and isinstance(
            error, RuntimeError | MemoryError | cupy().cuda.compiler.CompileException
        ):
            raise DeviceError(f"{self.device} could not run a kernel: {error}") from error

    @contextmanager
    def _switched(self) -> Iterator[Any]:
        with self as cp, cp.cuda.Device(self.index):
            stream = cp.cuda.get_current_stream()
            if self._stream is not None:
                stream = cp.cuda.Stream.from_external(_Stream(self._stream))
            with stream:
                yield cp

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        with self.current() as cp:
            return cp.empty(shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        with self.current() as cp:
            return cp.asarray(array)

    def download(self, array: Array) -> np.ndarray:
        with self.current():
            return np.asarray(array.get())

    def finish(self) -> None:
        with self.current() as cp:
            cp.cuda.get_current_stream().synchronize()

    def run(self, code: Code, values: Mapping[str, Any]) -> None:
        with self.current() as cp:
            arrays = {
                name: cp.cuda.alloc(evaluate(size, values)) for name, size in code.scratch.items()
            }
            results = {}
            for (function, types), stage in zip(_build(self.index, code), code.stages, strict=True):
                arguments = []
                for argument, scalar in zip(stage.arguments, types, strict=True):
                    name = argument.name
                    if not scalar and name not in arrays:
                        array = arrays[name] = values[name]
                        if isinstance(array, np.ndarray) and argument.is_written:
                            arrays[name], results[name] = cp.empty(array.shape, array.dtype), array
                        elif isinstance(array, np.ndarray):
                            arrays[name] = cp.asarray(array)
                    arguments.append(scalar(values[name]) if scalar else arrays[name])
                groups = tuple([evaluate(count, values) for count in stage.groups])
                if min(groups) > 0:
                    function(groups, tuple(stage.threads), tuple(arguments))
            for name, array in results.items():
                arrays[name].get(out=array)


class _Stream:
    """A stream's address, in the form of CUDA's stream protocol."""

    def __init__(self, address: int) -> None:
        self.address = address

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address
