"""Where one call runs, and how its arrays get there and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelgen.errors import DeviceError, InputError
from kernelgen.execution.call_arrays import DOUBLE, SINGLE, CallArrays, number_type
from kernelgen.execution.repack import repack
from kernelgen.runtime import arrays, selection
from kernelgen.runtime.backend import Array, Backend

#: Indices in kernels are 32 bits wide, and loops are rounded up to whole groups.
MOST_NUMBERS = 2**31 - 2**28

Shape = tuple[int, ...]


class Workspace:
    def __init__(self, given: CallArrays, request: selection.Request, real_dtype: np.dtype) -> None:
        self._given, self.real_dtype = given, real_dtype
        #: Whether results go to host memory.
        self.on_host = not given.resident
        self.queue: Backend = (
            selection.holding(given.resident, request, given.tensor)
            if given.resident
            else selection.select(request, needs_float64=real_dtype == DOUBLE)
        )
        if real_dtype == DOUBLE and not self.queue.device.has_float64:
            raise DeviceError(
                f"{self.queue.device} has no float64; pass float32 arrays or dtype='float32'"
            )

    def is_ready(self, source: Array, dtype: np.dtype) -> bool:
        """A quick test for a host array that surely fits and that kernels can take as it is."""
        return (
            type(source) is np.ndarray
            and source.dtype is dtype
            and (flags := source.flags).c_contiguous
            and flags.aligned
            and source.nbytes <= min(self.queue.device.largest_array, MOST_NUMBERS)
        )

    def check_fits(self, shape: Shape, dtype: np.dtype, name: str) -> None:
        """Refuse an array that one kernel cannot index or the device cannot hold."""
        count, device = math.prod(shape), self.queue.device
        if count * (2 if dtype.kind == "c" else 1) > MOST_NUMBERS:
            raise InputError(
                f"{name} has shape {shape}, and the limit is {MOST_NUMBERS} real numbers; "
                "split the call"
            )
        if count * dtype.itemsize > device.largest_array:
            raise DeviceError(
                f"{name} of shape {shape} takes {count * dtype.itemsize} bytes, and the largest "
                f"array on {device} is {device.largest_array} bytes; split the call"
            )

    def check_room(self, shape: Shape, dtype: np.dtype, copies: int, job: str) -> None:
        """Refuse a job that needs this many arrays at once, if the device cannot hold them."""
        size, device = math.prod(shape) * dtype.itemsize, self.queue.device
        if size * copies > device.memory:
            raise DeviceError(
                f"{job} of shape {shape} needs {size * copies} bytes, and {device} has "
                f"{device.memory}; split the call"
            )
        self.check_fits(shape, dtype, job)

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        """A new array where results go."""
        if self.on_host:
            try:
                return np.empty(shape, dtype)
            except MemoryError as error:
                raise InputError(f"the result does not fit in memory: {error}") from None
        size = dtype.itemsize * math.prod(shape)
        if size > self.queue.device.largest_array:
            raise DeviceError(
                f"a result of shape {shape} takes {size} bytes, and the largest array on "
                f"{self.queue.device} is {self.queue.device.largest_array} bytes"
            )
        return self.queue.empty(shape, dtype)

    def scratch(self, shape: Shape, dtype: np.dtype) -> Array:
        """An array between kernels. NumPy's have huge pages, which are far quicker to touch."""
        in_host_memory = self.on_host and self.queue.device.kind == "cpu"
        return (self.empty if in_host_memory else self.queue.empty)(shape, dtype)

    def take(self, source: Array | tuple[Array, ...], dtype: np.dtype) -> Array:
        """An array, or a tuple of columns side by side, in the form that kernels read."""
        if isinstance(source, tuple):
            on_host = all(isinstance(column, np.ndarray) for column in source)
            shape = (source[0].shape[0], len(source))
            packed = np.empty(shape, dtype) if on_host else self.queue.empty(shape, dtype)
            for k, column in enumerate(source):
                self.copy(packed[:, k], column)
            return packed
        if source.dtype == dtype and arrays.is_contiguous(source):
            return source
        packed = (np.empty if isinstance(source, np.ndarray) else self.queue.empty)(
            source.shape, dtype
        )
        self.copy(packed, source)
        return packed

    def resident(self, array: Array) -> Array:
        """A taken array in the form for many launches: on the device, unless that is the host."""
        stays = not isinstance(array, np.ndarray) or self.queue.device.kind == "cpu"
        return array if stays else self.queue.upload(array)

    def staged(self, array: Array) -> Array:
        """An input at the call's precision, in the form for many launches."""
        return self.resident(
            self.take(array, number_type(self.real_dtype, array.dtype.kind == "c"))
        )

    def writable(self, result: Array) -> Array:
        """The result itself if kernels can write it on the device, or else an array that is."""
        in_reach = not isinstance(result, np.ndarray) or self.queue.device.kind == "cpu"
        if in_reach and result.dtype.isnative and arrays.is_contiguous(result):
            return result
        return self.scratch(result.shape, result.dtype.newbyteorder("="))

    def deliver(self, result: Array, written: Array) -> None:
        """Complete a result, once what `writable` gave for it is written."""
        if written is not result:
            self.copy(result, written)

    def fetch(self, array: Array) -> np.ndarray:
        """A copy on the host, for checks and small results."""
        if isinstance(array, np.ndarray):
            return array
        return self.queue.download(self.take(array, array.dtype))

    def extremes(self, integers: Array) -> tuple[int, int]:
        """The least and the greatest of one or more, found where they are."""
        # Not every library reduces every type, or an array with strides.
        is_ready = isinstance(integers, np.ndarray) or (
            integers.dtype in (np.int32, np.int64) and arrays.is_contiguous(integers)
        )
        return self.queue.extremes(
            integers if is_ready else self.take(integers, np.dtype(np.int64))
        )

    def check_indices(self, indices: Array, name: str, lowest: int, count: int) -> None:
        if not indices.size:
            return
        least, most = self.extremes(indices)
        if least < lowest or most >= count:
            raise InputError(
                f"{name} has the index {least if least < lowest else most}, "
                f"and its range is {lowest} to {count - 1}"
            )

    def results(self, wanted: Sequence[tuple[Shape, np.dtype]]) -> list[Array]:
        """The caller's `out`, or new arrays."""
        return self._given.results(wanted, self.empty)

    def copy(self, destination: Array, source: Array) -> None:
        """Copy between arrays of one shape, of any strides and type."""
        if isinstance(destination, np.ndarray):
            destination[...] = self.fetch(source)
            return
        if isinstance(source, np.ndarray):
            source = self.queue.upload(np.ascontiguousarray(source, destination.dtype))
        self.queue.copy(destination, source, repack)


def to_host(value: Any, name: str) -> np.ndarray:
    """Any array of the caller's, whatever its strides, read on its own queue or stream."""
    given = CallArrays()
    array = given.array(value, name)
    if given.resident:
        return Workspace(given, None, SINGLE).fetch(array)
    # A tensor's memory may move, and the caller may keep this array.
    return np.asarray(array) if given.tensor is None else array.copy()
