"""The arrays of one call, which together decide its precision and the kind of its results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import Array

SINGLE: np.dtype = np.dtype(np.float32)
DOUBLE: np.dtype = np.dtype(np.float64)
_COMPLEX: dict[np.dtype, np.dtype] = {
    SINGLE: np.dtype(np.complex64),
    DOUBLE: np.dtype(np.complex128),
}


def precision_of(dtype: Any) -> np.dtype:
    """The real type that a `dtype=` option names. A complex type names its parts' type."""
    try:
        char = np.dtype(str(dtype).removeprefix("torch.") if "torch." in str(dtype) else dtype).char
    except (TypeError, ValueError):
        char = "?"
    if char not in "fFdD":
        raise InputError(f"dtype must be float32 or float64, not {dtype!r}")
    return SINGLE if char in "fF" else DOUBLE


def number_type(real_dtype: np.dtype, is_complex: bool) -> np.dtype:
    return _COMPLEX[real_dtype] if is_complex else real_dtype


class CallArrays:
    def __init__(self, dtype: np.dtype | None = None, out: Any = None) -> None:
        self._dtype = dtype
        self._needs_float64 = False
        self.inputs: list[tuple[str, Array]] = []
        #: The inputs and outputs that are on a device.
        self.resident: list[Array] = []
        self._types: set[str] = set()
        #: One of the caller's torch tensors, a CUDA one if there is any.
        self.tensor: Any = None
        #: What the caller passed as `out`, and the same as arrays.
        self.out = [] if out is None else list(out) if isinstance(out, list | tuple) else [out]
        self.outputs = []
        for buffer in self.out:
            if not arrays.is_array(buffer):
                raise InputError("out must be an array, or a list with one array for each result")
            if arrays.is_torch(buffer):
                arrays.tensors().check_writable(buffer)
            self.outputs.append(self._convert(buffer, "out"))

    def _convert(self, value: Any, name: str) -> Array:
        array = arrays.as_array(value, name)
        if array is not value and arrays.is_torch(value) and (self.tensor is None or value.is_cuda):
            self.tensor = value
        if not isinstance(array, np.ndarray):
            self.resident.append(array)
        self._types.add(array.dtype.char)
        return array

    def array(self, value: Any, name: str) -> Array:
        array = self._convert(value, name)
        self.inputs.append((name, array))
        return array

    def real_array(self, value: Any, name: str) -> Array:
        array = self.array(value, name)
        if array.dtype.kind == "c":
            raise InputError(f"{name} must be real, and is {array.dtype.name}")
        return array

    def index_array(self, value: Any, name: str) -> Array:
        # An empty list has no type of its own.
        is_empty = isinstance(value, list | tuple) and not value
        array = self.array(np.zeros(0, int) if is_empty else value, name)
        if array.dtype.kind not in "iu" or array.ndim != 1:
            raise InputError(
                f"{name} must be a one-dimensional array of integers, "
                f"and is {array.dtype.name} of shape {array.shape}"
            )
        return array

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

    def results(
        self, wanted: Sequence[tuple[tuple[int, ...], np.dtype]], empty: Callable[..., Array]
    ) -> list[Array]:
        """The arrays that will hold the results: the caller's `out`, or new ones."""
        wanted = [(shape, self.result_type(dtype)) for shape, dtype in wanted]
        if not self.out:
            if self.tensor is not None and not self.resident:
                empty = arrays.tensors().empty_on_host
            return [empty(shape, dtype) for shape, dtype in wanted]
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

    def hand_over(self, results: Sequence[Array]) -> list[Any]:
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
