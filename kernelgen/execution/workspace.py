"""Where one call runs, and how its arrays get there and back."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from kernelgen.errors import DeviceError, InputError, warn_caller
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.repack import repack
from kernelgen.ir.dtypes import DOUBLE
from kernelgen.ir.plan import Shape, Source
from kernelgen.runtime import arrays, selection
from kernelgen.runtime.backend import Array, ArrayLike, Backend

#: Indices in kernels are 32 bits wide, and loops are rounded up to whole groups.
MOST_NUMBERS = 2**31 - 2**28


def backend_for(call: CallArrays, request: selection.Request) -> Backend:
    """The backend that holds the call's device arrays, or else the one that is asked for."""
    is_double = call.real_dtype == DOUBLE
    if not call.resident:
        return selection.select(request, is_double)
    backend = selection.holding(call.resident, request, call.tensor)
    if is_double and not backend.device.has_float64:
        raise DeviceError(
            f"{backend.device} has no float64; pass float32 arrays or dtype='float32'"
        )
    return backend


class Workspace:
    #: Whether only a part of each plan runs.
    is_sample = False

    def __init__(self, call: CallArrays, backend: Backend) -> None:
        self.call, self.backend, self.device = call, backend, backend.device
        #: Whether results go to host memory.
        self.on_host = not call.resident
        self.warn: Callable[[str], None] = partial(warn_caller, category=RuntimeWarning)
        self._is_cpu = self.device.kind == "cpu"
        #: Whether chunks are running, each of which leaves its scratch arrays for the next.
        self.reuses_scratch = False
        self._spare: dict[tuple[Shape, np.dtype], list[Array]] = {}

    def check_fits(self, shape: Shape, dtype: np.dtype, name: str) -> None:
        """Refuse an array that one kernel cannot index or the device cannot hold."""
        count, device = math.prod(shape), self.device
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

    def check_room(self, shape: Shape, dtype: np.dtype, copies: int, what: str) -> None:
        """Refuse a call that needs this many arrays at once, if the device cannot hold them."""
        size, device = math.prod(shape) * dtype.itemsize, self.device
        if size * copies > device.memory:
            raise DeviceError(
                f"{what} of shape {shape} needs {size * copies} bytes, and {device} has "
                f"{device.memory}; split the call"
            )
        self.check_fits(shape, dtype, what)

    def result(self, shape: Shape, dtype: np.dtype) -> Array:
        """A new array for the caller, to hold what a kernel computes in `dtype`."""
        dtype = self.call.result_type(dtype)
        if self.on_host:
            return self.call.empty_on_host(shape, dtype)
        size = dtype.itemsize * math.prod(shape)
        if size > self.device.largest_array:
            raise DeviceError(
                f"a result of shape {shape} takes {size} bytes, and the largest array on "
                f"{self.device} is {self.device.largest_array} bytes"
            )
        return self.backend.empty(shape, dtype)

    def scratch(self, shape: Shape, dtype: np.dtype) -> Array:
        """An array between kernels. NumPy's have huge pages, which are far quicker to touch."""
        if self._spare:
            if spare := self._spare.get((shape, dtype)):
                return spare.pop()
            self._spare.clear()
        in_host_memory = self.on_host and self._is_cpu
        return (np.empty if in_host_memory else self.backend.empty)(shape, dtype)

    def release(self, scratch: Array) -> None:
        self._spare.setdefault((scratch.shape, scratch.dtype), []).append(scratch)

    def packed(self, source: Source, dtype: np.dtype) -> Array:
        """The source as one contiguous array of this type, on the side where it is."""
        if isinstance(source, tuple):
            on_host = all(isinstance(column, np.ndarray) for column in source)
            shape = (source[0].shape[0], len(source))
            packed = np.empty(shape, dtype) if on_host else self.backend.empty(shape, dtype)
            for k, column in enumerate(source):
                self.copy(packed[:, k], column)
            return packed
        if source.dtype == dtype and arrays.is_contiguous(source):
            return source
        empty = np.empty if isinstance(source, np.ndarray) else self.backend.empty
        packed = empty(source.shape, dtype)
        self.copy(packed, source)
        return packed

    def readable(self, source: Source, dtype: np.dtype) -> Array:
        """The source as kernels read it: packed, and on the device unless that is the host."""
        array = self.packed(source, dtype)
        stays = self._is_cpu or not isinstance(array, np.ndarray)
        return array if stays else self.backend.upload(array)

    def writable(self, result: Array, dtype: np.dtype) -> Array:
        """The result itself if kernels can write it on the device, or else an array that is."""
        in_reach = self._is_cpu or not isinstance(result, np.ndarray)
        if in_reach and result.dtype == dtype and arrays.is_contiguous(result):
            return result
        return self.scratch(result.shape, dtype)

    def fetch(self, source: Source) -> np.ndarray:
        """The values on the host, for checks and small results."""
        if isinstance(source, np.ndarray):
            return source
        return self.backend.download(self.packed(source, source.dtype))

    def extremes(self, integers: Array) -> tuple[int, int]:
        """The least and the greatest of one or more, found where they are."""
        # Not every library reduces every type, or an array with strides.
        is_ready = isinstance(integers, np.ndarray) or (
            integers.dtype in (np.int32, np.int64) and arrays.is_contiguous(integers)
        )
        return self.backend.extremes(
            integers if is_ready else self.packed(integers, np.dtype(np.int64))
        )

    def add(self, total: Array, term: Array) -> None:
        """Add one staged array to another."""
        if isinstance(total, np.ndarray):
            total += self.fetch(term)
        else:
            self.backend.add(total, term)

    def copy(self, destination: Array, source: Array) -> None:
        """Copy between arrays of one shape, of any strides and type."""
        is_from_host = isinstance(source, np.ndarray)
        if not isinstance(destination, np.ndarray):
            if is_from_host:
                source = self.backend.upload(np.asarray(source, destination.dtype, order="C"))
            self.backend.copy(destination, source, repack)
        elif (
            not is_from_host
            and source.dtype == destination.dtype
            and arrays.is_contiguous(destination)
        ):
            self.backend.download(self.packed(source, source.dtype), destination)
        else:
            destination[...] = self.fetch(source)


def fetch_from(call: CallArrays, source: Source) -> np.ndarray:
    """One of a call's arrays on the host, read on the queue or stream that they are on."""
    if isinstance(source, tuple):
        return np.column_stack([fetch_from(call, column) for column in source])
    if not arrays.is_array(source) or isinstance(source, np.ndarray):
        return np.asarray(source)
    return Workspace(call, selection.holding(call.resident, None, call.tensor)).fetch(source)


def to_host(value: ArrayLike, name: str) -> np.ndarray:
    """Any array of the caller's, whatever its strides."""
    call = CallArrays()
    array = fetch_from(call, call.array(value, name))
    # A tensor's memory may move, and the caller may keep this array.
    return array if call.tensor is None or call.resident else array.copy()
