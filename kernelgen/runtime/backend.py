"""What every backend offers. Nothing outside `runtime` asks which one is in use."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
import pyopencl as cl

from kernelgen.errors import DeviceError
from kernelgen.runtime import forks
from kernelgen.runtime.code import Code
from kernelgen.runtime.libraries.sorting import stable_order
from kernelgen.runtime.libraries.transform import Transform

# CuPy and torch are optional, so these cannot be unions.
#: A NumPy array, or an array of a backend's own.
Array: TypeAlias = Any
#: What a caller may pass: a NumPy, pyopencl or CuPy array, a torch tensor or a list of numbers.
ArrayLike: TypeAlias = Any
#: A torch tensor.
Tensor: TypeAlias = Any

#: Held around all use of loopy. Neither isl nor Python's warning filters can serve two threads.
LOOPY_LOCK = forks.lock()


@dataclass(frozen=True)
class Device:
    """An entry of `kernelgen.devices()`."""

    #: What `device=` calls it: "cuda:D", "opencl:P:D" or "native".
    id: str
    name: str
    #: "cpu" or "gpu".
    kind: str
    driver: str
    #: Bytes of memory.
    memory: int
    largest_array: int = field(repr=False)
    cores: int = field(repr=False)
    vector_bytes: int = field(repr=False)
    local_memory: int = field(repr=False)
    max_threads: int = field(repr=False)
    has_float64: bool = field(repr=False)
    #: An OpenCL device's own version text.
    version: str = field(default="", repr=False)
    #: The language of the code that it runs: "opencl" or "cuda".
    language: str = field(default="opencl", repr=False)
    #: All of the machine's cores, where this process may use only `cores` of them.
    machine_cores: int = field(default=0, repr=False)

    def __hash__(self) -> int:
        # Every call looks its device up, and hashing all the fields would show in a small one.
        return hash(self.id)

    def __str__(self) -> str:
        return f"{self.id} ({self.name})"


@dataclass(frozen=True)
class Program:
    """Code that a backend has built."""

    code: Code
    #: The backend's own object for each stage.
    functions: Sequence[Any]


class Launcher(Protocol):
    """The part of a backend that a repeated call needs."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> ArrayLike: ...

    def run(self, code: Code, values: Mapping[str, Any]) -> None: ...


class Backend(ABC):
    """The class finds devices. An instance works on one of them, in the order of the calls.

    Every method takes NumPy arrays as well as the backend's own, unless it says otherwise.
    """

    #: How the ids of its devices start.
    name: ClassVar[str]
    #: The kinds of device that it can have.
    kinds: ClassVar[tuple[str, ...]]
    #: A function `probe` that stores 1 through its argument.
    probe: ClassVar[str] = "__kernel void probe(__global int *out) { *out = 1; }"
    #: What to install so that it has a device.
    advice: ClassVar[str]

    device: Device
    #: The context in which loopy's own tools can run kernels on this device, if there is one.
    loopy_context: cl.Context | None = None

    # Devices

    @classmethod
    @abstractmethod
    def list_devices(cls) -> list[Device]:
        """Its devices, the best first. They need not work."""

    @classmethod
    def list_last_resorts(cls) -> list[Device]:
        """Further devices, which come after those of every other backend."""
        return []

    @classmethod
    def unlisted_gpu(cls) -> str | None:
        """Why a GPU that the machine has is not among the devices, if that is so."""
        return None

    @classmethod
    @abstractmethod
    def open(cls, device: Device) -> Backend:
        """The backend on one of its devices."""

    @classmethod
    def home_of(cls, array: Array) -> object | None:
        """Where an array of its own lives, or None for any other. One launch takes one home."""
        return None

    @classmethod
    def holding(cls, arrays: Sequence[Array], tensor: Tensor) -> Backend:
        """The backend on the queue of its own arrays, some of which may stand for `tensor`."""
        raise NotImplementedError

    # Memory

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """A new array on the device."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Array:
        """A device array with the values of a contiguous host array, which must not change."""

    @abstractmethod
    def download(self, array: Array, into: np.ndarray | None = None) -> np.ndarray:
        """A host array with the values of a contiguous device array: a new one, or `into`."""

    def mapped(self, array: Array, writes: bool) -> AbstractContextManager[np.ndarray]:
        """The memory of a contiguous array on a CPU device, with no copy."""
        return nullcontext(array)

    # Kernels

    @abstractmethod
    def build(self, code: Code) -> Program:
        """Compile, or recall what was compiled."""

    @abstractmethod
    def launch(self, program: Program, values: Mapping[str, Any]) -> None:
        """Start each stage on contiguous arrays. It need wait only if it writes a host array."""

    def run(self, code: Code, values: Mapping[str, Any]) -> None:
        self.launch(self.build(code), values)

    def launcher_for(self, tensor: Tensor) -> Launcher:
        """What launches on tensors like this one as they are, or on arrays if it is None."""
        return self

    @abstractmethod
    def finish(self) -> None:
        """Wait for all that was launched."""

    # The libraries' calls

    def copy(self, destination: Array, source: Array, by_kernel: Callable[..., None]) -> None:
        """Copy between device arrays of one shape, of any strides and type.

        A backend whose library cannot do so calls `by_kernel(self, destination, source)`.
        """
        destination[...] = source

    def add(self, total: Array, term: Array) -> None:
        """Add one contiguous device array to another."""
        total += term

    def extremes(self, integers: Array) -> tuple[int, int]:
        """The least and the greatest of one or more contiguous integers."""
        return int(integers.min()), int(integers.max())

    def sort(self, keys: Array, order: Array, is_stable: bool) -> None:
        """Write the int32 positions of one or more integer keys, from -1 up, in sorted order."""
        order[...] = stable_order(keys) if is_stable else np.argsort(keys)

    def scan(self, terms: Array, sums: Array) -> None:
        """Write the running sums of one or more int32, each with its own term."""
        np.cumsum(terms, dtype=sums.dtype, out=sums)

    def has_fft(self, transform: Transform) -> bool:
        """Whether `fft` can do this transform. A CPU leaves it to SciPy."""
        return False

    def fft_takes(self, array: Array, transform: Transform) -> bool:
        """Whether a contiguous array is aligned as `fft` needs."""
        return True

    def fft(self, transform: Transform, source: Array, result: Array) -> None:
        """Write the plain sums, with no norm, of the contiguous rows of a device array."""
        raise NotImplementedError


def build_within_limits(
    code: Code,
    most_threads: int,
    compile_stages: Callable[[Code], Sequence[Any]],
    thread_limit: Callable[[Any], int],
) -> Program:
    """Build the code, with smaller groups if the device or a compiled stage allows no more.

    A stage that needs many registers has a lower limit than its device.
    """
    while True:
        sizes = [math.prod(stage.threads) for stage in code.stages]
        if max(sizes, default=1) <= most_threads:
            functions = compile_stages(code)
            limits = map(thread_limit, functions)
            passed = [limit for size, limit in zip(sizes, limits, strict=True) if size > limit]
            if not passed:
                return Program(code, functions)
            most_threads = min(passed)
        smaller = code.with_threads(most_threads) if code.with_threads else code
        if any(math.prod(stage.threads) > most_threads for stage in smaller.stages):
            raise DeviceError(
                f"a kernel has {max(sizes)} threads in a group, and the device allows it "
                f"{most_threads}; pass a schedule with fewer"
            )
        code = smaller
