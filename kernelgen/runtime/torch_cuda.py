"""The CUDA backend for tensors. Imported only when one is on a GPU.

CuPy still launches the kernels, but on torch's current stream, and all memory is torch's. So
torch's rules for streams, graphs and sharing hold for results and scratch alike.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from kernelgen.errors import DeviceError
from kernelgen.runtime.backend import Array, Launcher
from kernelgen.runtime.code import Code, evaluate
from kernelgen.runtime.cuda import CudaBackend, build_on, cupy, is_capturing
from kernelgen.runtime.tensors import NUMPY_TYPES, TORCH_TYPES, byte_strides

if TYPE_CHECKING:
    from cupy import cuda

cp = cupy()
_BYTE = np.dtype(np.uint8)


class _TensorMemory(cp.cuda.UnownedMemory):  # type: ignore[name-defined]
    tensor: torch.Tensor


def _pointer_to(tensor: torch.Tensor, size: int) -> "cuda.MemoryPointer":
    memory = _TensorMemory(tensor.data_ptr(), size, None, tensor.get_device())
    memory.tensor = tensor
    return cp.cuda.MemoryPointer(memory, 0)


def view_of(tensor: torch.Tensor) -> Array:
    """A CuPy array on a tensor's memory."""
    shape, dtype, strides = tuple(tensor.shape), NUMPY_TYPES[tensor.dtype], byte_strides(tensor)
    size = tensor.nbytes
    if strides:
        size = dtype.itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    return cp.ndarray(shape, dtype, _pointer_to(tensor, size), strides)


def tensor_of(result: Array) -> torch.Tensor:
    """The tensor behind an array that the backend's `empty` made."""
    return result.data.mem.tensor


def backend_for(arrays: Sequence[Array]) -> CudaBackend:
    has_cupy_arrays = not all(type(array.data.mem) is _TensorMemory for array in arrays)
    return _backend(arrays[0].data.device_id, has_cupy_arrays)


class TorchBackend(CudaBackend):
    def __init__(self, index: int, has_cupy_arrays: bool) -> None:
        super().__init__(self.list_devices()[index])
        self._place, self._has_cupy_arrays = torch.device("cuda", index), has_cupy_arrays

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        with self:
            return view_of(torch.empty(shape, dtype=TORCH_TYPES[dtype], device=self._place))

    def _allocate(self, size: int) -> "cuda.MemoryPointer":
        return _pointer_to(torch.empty(size, dtype=torch.uint8, device=self._place), size)

    def launcher_for(self, tensor: torch.Tensor | None) -> Launcher:
        return self if tensor is None else _TensorLauncher(self)

    def current(self) -> AbstractContextManager[ModuleType]:
        return self._switched()

    @contextmanager
    def _switched(self) -> Iterator[ModuleType]:
        with self, cp.cuda.Device(self.index), cp.cuda.using_allocator(self._allocate):
            theirs = cp.cuda.get_current_stream()
            with _current_stream(self.index) as ours:
                # The caller's CuPy arrays are written and read on CuPy's stream.
                joins = self._has_cupy_arrays and theirs.ptr != ours.ptr and not is_capturing()
                if joins:
                    ours.wait_event(theirs.record())
                yield cp
                if joins:
                    theirs.wait_event(ours.record())


class _TensorLauncher:
    """Passes tensors' addresses, with no CuPy array around them. Its device is the current one."""

    def __init__(self, backend: TorchBackend) -> None:
        self._device, self._index, self._place = backend.device, backend.index, backend._place

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
        try:
            return torch.empty(shape, dtype=TORCH_TYPES[dtype], device=self._place)
        except RuntimeError as error:
            raise DeviceError(f"{self._device} could not run a kernel: {error}") from error

    def run(self, code: Code, values: Mapping[str, Any]) -> None:
        program, values = build_on(self._device, code), dict(values)
        # These stay until the last launch, so that none gets another's memory.
        scratch = {
            n: self.empty((evaluate(size, values),), _BYTE)
            for n, size in program.code.scratch.items()
        }
        for name, array in (values | scratch).items():
            if type(array) is torch.Tensor:
                values[name] = np.uint64(array.data_ptr())
        with _current_stream(self._index):
            for function in program.functions:
                function.launch(values)


_backend = cache(TorchBackend)


def _current_stream(index: int) -> "cuda.Stream":
    # `torch.cuda.current_stream` takes as long as a launch.
    return _stream(index, torch._C._cuda_getCurrentRawStream(index))


@lru_cache(maxsize=256)
def _stream(index: int, address: int) -> "cuda.Stream":
    return cp.cuda.Stream.from_external(_Stream(address))


class _Stream:
    """A stream's address, in the form of CUDA's stream protocol."""

    def __init__(self, address: int) -> None:
        self.address = address

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address
