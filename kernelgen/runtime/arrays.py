"""The kinds of array that callers pass: NumPy, pyopencl, CuPy and torch.

CuPy and torch are looked up among the imported modules. A caller who has such an array has
imported them already, and nobody else should wait for that.
"""

import sys
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import ModuleType

import numpy as np
import pyopencl.array as cl_array

from kernelgen.errors import InputError
from kernelgen.runtime import cuda
from kernelgen.runtime.backend import Array, ArrayLike


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, getattr(sys.modules["torch"], "Tensor", ()))


@cache
def tensors() -> ModuleType:
    """The module that deals with tensors, for a caller that has seen one."""
    from kernelgen.runtime import tensors

    return tensors


def has_derivatives(values: object) -> bool:
    """Whether torch follows a tensor in nested lists and dicts, or transforms the caller."""
    return hasattr(sys.modules.get("torch"), "Tensor") and tensors().has_derivatives(values)


def without_gradients() -> AbstractContextManager[object]:
    """In it a call takes tensors that require a gradient, for a result that has none."""
    return getattr(sys.modules.get("torch"), "no_grad", nullcontext)()


def is_cupy(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | cl_array.Array) or is_cupy(value) or is_torch(value)


def as_array(value: ArrayLike, name: str) -> Array:
    """A NumPy, pyopencl or CuPy array of numbers, which shares memory with `value` if it can."""
    if type(value) is np.ndarray or isinstance(value, cl_array.Array) or is_cupy(value):
        array = value
    elif is_torch(value):
        array = tensors().as_array(value, name)
    elif np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries; fill or remove them first")
    else:
        if hasattr(sys.modules.get("torch"), "Tensor"):
            tensors().check_no_tangents(value, name)
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must hold numbers, and holds {array.dtype.name}")
    return array


def is_contiguous(array: Array) -> bool:
    """Whether a kernel can take the array as it is."""
    if isinstance(array, np.ndarray):
        return array.flags.c_contiguous and array.flags.aligned
    return bool(array.flags.c_contiguous and not getattr(array, "offset", 0))


def plain_layout(value: ArrayLike) -> Hashable | None:
    """The kind, shape and type of an array of floats that kernels take as it is, or else None."""
    if type(value) is np.ndarray:
        flags, place = value.flags, None
        is_plain = flags.c_contiguous and flags.aligned
    elif is_cupy(value):
        is_plain, place = value.flags.c_contiguous, value.data.device_id
    else:
        return tensors().plain_layout(value) if is_torch(value) else None
    is_plain = is_plain and value.ndim and value.dtype.kind in "fc"
    return (place, value.shape, value.dtype) if is_plain else None


def broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
    """A view, as from `numpy.broadcast_to`."""
    if not isinstance(array, cl_array.Array):
        return np.broadcast_to(array, shape)
    steps = [step * (n > 1) for n, step in zip(array.shape, array.strides, strict=True)]
    return cl_array.Array(
        array.queue or array.context,
        shape,
        array.dtype,
        data=array.base_data,
        offset=array.offset,
        strides=(*[0] * (len(shape) - array.ndim), *steps),
        events=array.events,
    )


def may_overlap(a: Array, b: Array) -> bool:
    if not (a.size and b.size):
        return False
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        try:
            return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True
    if is_cupy(a) and is_cupy(b):
        return bool(cuda.cupy().may_share_memory(a, b))
    if isinstance(a, cl_array.Array) and isinstance(b, cl_array.Array):
        (a_first, a_last), (b_first, b_last) = _byte_range(a), _byte_range(b)
        return bool(a.base_data == b.base_data) and a_first < b_last and b_first < a_last
    return False


def _byte_range(array: cl_array.Array) -> tuple[int, int]:
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    return (
        array.offset + sum(min(reach, 0) for reach in reaches),
        array.offset + sum(max(reach, 0) for reach in reaches) + array.dtype.itemsize,
    )
