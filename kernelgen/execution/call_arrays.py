"""The arrays of one call, which together decide its precision and the kind of its results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.progress import ProgressBar, ProgressOption
from kernelgen.ir.dtypes import DOUBLE, SINGLE, number_type
from kernelgen.ir.plan import Shape
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import Array, ArrayLike, Tensor


def precision_of(dtype: DTypeLike) -> np.dtype:
    """The real type that a `dtype=` option names. A complex type names its parts' type."""
    try:
        char = np.dtype(str(dtype).removeprefix("torch.") if "torch." in str(dtype) else dtype).char
    except (TypeError, ValueError):
        char = "?"
    if char not in "fFdD":
        raise InputError(f"dtype must be float32 or float64, not {dtype!r}")
    return SINGLE if char in "fF" else DOUBLE


class CallArrays:
    #: How to show the progress of what is left of the call.
    progress: ProgressOption = False

    def __init__(self, dtype: np.dtype | None = None, out: ArrayLike = None) -> None:
        self._dtype = dtype
        self._needs_float64 = False
        #: Whether the plan holds values from an array, and so cannot serve a later call.
        self.reads_values = False
        self.inputs: list[tuple[str, Array]] = []
        #: What the caller passed, each with the array that stands for it.
        self.conversions: list[tuple[ArrayLike, Array]] = []
        #: The inputs and outputs that are on a device.
        self.resident: list[Array] = []
        self._types: set[str] = set()
        #: One of the caller's torch tensors, a CUDA one if there is any.
        self.tensor: Tensor = None
        #: What the caller passed as `out`, and the same as arrays.
        self.out = [] if out is None else list(out) if isinstance(out, list | tuple) else [out]
        self.outputs = []
        for buffer in self.out:
            if not arrays.is_array(buffer):
                raise InputError("out must be an array, or a list with one array for each result")
            if arrays.is_torch(buffer):
                arrays.tensors().check_writable(buffer)
            self.outputs.append(self._convert(buffer, "out"))

    def _convert(self, value: ArrayLike, name: str) -> Array:
        array = arrays.as_array(value, name)
        if array is not value and arrays.is_torch(value) and (self.tensor is None or value.is_cuda):
            self.tensor = value
        if not isinstance(array, np.ndarray):
            self.resident.append(array)
        self._types.add(array.dtype.char)
        self.conversions.append((value, array))
        return array

    def array(self, value: ArrayLike, name: str) -> Array:
        array = self._convert(value, name)
        self.inputs.append((name, array))
        return array

    def parameter_array(self, value: ArrayLike, name: str) -> Array:
        """Like a parameter, it has no say in the precision."""
        types = {*self._types}
        array, self._types = self.array(value, name), types
        return array

    def real_array(self, value: ArrayLike, name: str) -> Array:
        array = self.array(value, name)
        if array.dtype.kind == "c":
            raise InputError(f"{name} must be real, and is {array.dtype.name}")
        return array

    def index_array(self, value: ArrayLike, name: str, rank: int = 0) -> Array:
        """It may have up to `rank` batch axes."""
        # An empty list has no type of its own.
        is_empty = isinstance(value, list | tuple) and not value
        array = self.array(np.zeros(0, int) if is_empty else value, name)
        if array.dtype.kind not in "iu" or not 1 <= array.ndim <= 1 + rank:
            raise InputError(
                f"{name} must be a one-dimensional array of integers, "
                f"and is {array.dtype.name} of shape {array.shape}"
            )
        return array

    @contextmanager
    def progress_of_planning(self) -> Iterator[Callable[[float], None]]:
        """A function to tell the share that is done. Planning that takes long counts as half."""
        bar = ProgressBar(self.progress)
        try:
            yield bar.show_first_half
        finally:
            bar.close()
        self.progress = bar.rest()

    def fix_precision(self) -> None:
        """Later arrays have no say in it."""
        self._dtype = self.result_real_dtype

    def at_same_precision(self, out: ArrayLike = None) -> CallArrays:
        """The arrays of a call that follows this one's geometry."""
        later = CallArrays(self.result_real_dtype, out)
        later._needs_float64 = self._needs_float64
        return later

    def compute_in_float64(self) -> None:
        """For inputs that float32 cannot hold. The results keep their type."""
        self._needs_float64 = True

    @property
    def real_dtype(self) -> np.dtype:
        """The precision that the call computes in. Ask after the last array."""
        return DOUBLE if self._needs_float64 else self.result_real_dtype

    def result_type(self, computed: np.dtype) -> np.dtype:
        """The type in which the caller gets an output of the kernel."""
        is_widened = self._needs_float64 and computed.kind in "fc"
        return number_type(self.result_real_dtype, computed.kind == "c") if is_widened else computed

    @property
    def result_real_dtype(self) -> np.dtype:
        """float32 when every floating-point array is single precision. Ask after the last array."""
        if self._dtype is not None:
            return self._dtype
        is_single = self._types.isdisjoint("edgDG") and not self._types.isdisjoint("fF")
        return SINGLE if is_single else DOUBLE

    def empty_on_host(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        if self.tensor is not None:
            return arrays.tensors().empty_on_host(shape, dtype)
        try:
            return np.empty(shape, dtype)
        except MemoryError as error:
            raise InputError(f"the result does not fit in memory: {error}") from None

    def checked_out(self, outputs: Collection[tuple[Shape, np.dtype]]) -> list[Array]:
        """The caller's `out`, if there is one and it can hold these outputs of a plan."""
        if not self.out:
            return []
        wanted = [(shape, self.result_type(dtype)) for shape, dtype in outputs]
        if len(self.outputs) != len(wanted):
            raise InputError(f"out has {len(self.outputs)} arrays, for {len(wanted)} results")
        others = list(self.inputs)
        for buffer, (shape, dtype) in zip(self.outputs, wanted, strict=True):
            if buffer.shape != shape or buffer.dtype.newbyteorder("=") != dtype:
                raise InputError(
                    f"out is {buffer.dtype.name} of shape {buffer.shape}, "
                    f"and the result is {dtype.name} of shape {shape}"
                )
            repeats = any(n > 1 and not step for n, step in zip(shape, buffer.strides, strict=True))
            if (repeats and buffer.size) or not getattr(buffer.flags, "writeable", True):
                raise InputError("out is read-only or broadcast; pass an ordinary array")
            for name, other in others:
                if arrays.may_overlap(buffer, other):
                    raise InputError(f"out overlaps {name}; pass a separate array")
            others.append(("another out", buffer))
        if self.tensor is not None:
            arrays.tensors().mark_written(self.out)
        return self.outputs

    def hand_over(self, results: Sequence[Array]) -> list[ArrayLike]:
        """The results as the kind of array that came in."""
        if self.out:
            return self.out
        tensor = self.tensor
        if tensor is None:
            return list(results)
        as_tensor = arrays.tensors().as_tensor
        return [
            as_tensor(result) if tensor.is_cuda or isinstance(result, np.ndarray) else result
            for result in results
        ]
