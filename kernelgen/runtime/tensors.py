"""Torch tensors as arrays, and arrays as tensors. Imported only when torch is in use."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from kernelgen.errors import InputError
from kernelgen.runtime.backend import Array

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_NAMES += " float32 float64 complex64 complex128"
#: The types that kernels read. Autocast's narrower floats become float32 first.
NUMPY_TYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
TORCH_TYPES = {dtype: kind for kind, dtype in NUMPY_TYPES.items()}
_FLOATS = {kind for kind, dtype in NUMPY_TYPES.items() if dtype.kind in "fc"}

#: A longer list holds numbers, and not arguments.
_MOST_ARGUMENTS = 256

#: Whether the caller is inside `torch.func.grad`, `vmap` or the like.
is_transformed = torch._C._are_functorch_transforms_active


def _has_dual_level() -> bool:
    return bool(forward_ad._current_level >= 0)


def _has_tangent(tensor: torch.Tensor) -> bool:
    return _has_dual_level() and forward_ad.unpack_dual(tensor).tangent is not None


def tensors_in(values: object, most: int | None = None) -> Iterator[torch.Tensor]:
    """The tensors in nested lists, tuples and dicts, from the first `most` entries of each."""
    pending = [values]
    for value in pending:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += islice(value, most)


def has_derivatives(values: object) -> bool:
    if is_transformed() or (_has_dual_level() and any(map(_has_tangent, tensors_in(values)))):
        return next(tensors_in(values), None) is not None
    return torch.is_grad_enabled() and _any_requires_grad(values)


def _any_requires_grad(values: Any) -> bool:
    """This runs in every sum, so it does without a generator."""
    for value in values.values() if type(values) is dict else values[:_MOST_ARGUMENTS]:
        if isinstance(value, _CONTAINERS):
            if _any_requires_grad(dict(value) if isinstance(value, dict) else value):
                return True
        elif getattr(value, "requires_grad", False) is True:
            return True
    return False


_CONTAINERS = dict, list, tuple


def no_gradient(name: str) -> InputError:
    return InputError(
        f"{name} requires a gradient, which this call cannot give; pass it with .detach()"
    )


def no_tangent(name: str) -> InputError:
    return InputError(
        f"{name} has a forward-mode tangent, which this call cannot give; pass it with .detach()"
    )


def check_no_tangents(values: object, name: str) -> None:
    """NumPy would drop them, from a list of tensors."""
    if _has_dual_level() and any(map(_has_tangent, tensors_in(values))):
        raise no_tangent(name)


def check_dense(tensor: torch.Tensor, name: str) -> None:
    """Refuse a tensor whose numbers do not lie in memory as an array's do."""
    if tensor.is_nested:
        raise InputError(f"{name} is a nested tensor; make a call for each of {name}.unbind()")
    if tensor.layout is not torch.strided:
        raise InputError(f"{name} has the layout {tensor.layout}; pass {name}.to_dense()")
    if tensor.is_quantized:
        raise InputError(f"{name} is quantized; pass {name}.dequantize()")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise InputError(
            f"{name} is a {type(tensor).__name__}, which has no plain memory; pass an ordinary "
            "tensor. torch.compile can call kernelgen, but torch.export cannot"
        )
    if not (tensor.is_cuda or tensor.is_cpu):
        raise InputError(f"{name} is on the device {tensor.device}; move it to 'cpu' or 'cuda'")


def _is_traced() -> bool:
    recording = torch._C._len_torch_dispatch_stack() and torch._C._get_dispatch_mode(
        torch._C._TorchDispatchModeKey.PROXY
    )
    return bool(recording or torch._C._is_tracing())


def _check_not_traced() -> None:
    if _is_traced():
        raise InputError(
            "torch.jit.trace, make_fx and torch.func.linearize cannot see into kernelgen, and "
            "would record this result as a constant; use torch.compile or torch.func.jvp"
        )


def check_writable(tensor: torch.Tensor) -> None:
    """Refuse an `out` that `as_array` would have to copy."""
    check_dense(tensor, "out")
    if tensor.dtype not in NUMPY_TYPES:
        raise InputError(
            f"out is {tensor.dtype}, and no result has that type; pass a float32 or complex64 "
            "tensor, and convert it afterwards"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise InputError(
            "out is a lazily conjugated or negated view, which cannot be written; "
            "pass an ordinary tensor, such as out.resolve_conj().resolve_neg()"
        )


def mark_written(buffers: Sequence[object]) -> None:
    """Let autograd refuse a backward pass that needs what these held before."""
    for buffer in buffers:
        if isinstance(buffer, torch.Tensor) and not buffer.is_inference():
            torch.autograd.graph.increment_version(buffer)


def wide_type(tensor: torch.Tensor) -> torch.dtype:
    """The torch type in which kernels read the tensor."""
    if tensor.dtype in NUMPY_TYPES:
        return tensor.dtype
    return torch.complex64 if tensor.is_complex() else torch.float32


def as_array(tensor: torch.Tensor, name: str) -> Array:
    """A NumPy or CuPy array, which shares the tensor's memory if it can."""
    check_dense(tensor, name)
    _check_not_traced()
    if tensor.requires_grad and torch.is_grad_enabled():
        raise no_gradient(name)
    if _has_tangent(tensor):
        raise no_tangent(name)
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    if tensor.dtype not in NUMPY_TYPES:
        tensor = tensor.to(wide_type(tensor))
    try:
        if tensor.data_ptr() or not tensor.numel():
            return _on_gpu().view_of(tensor) if tensor.is_cuda else _view_on_host(tensor)
    except RuntimeError:
        if tensor.is_cuda and torch._C._has_storage(tensor):
            raise
    # Forward mode makes zeros that take no memory.
    if tensor._is_zerotensor():
        return as_array(torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device), name)
    raise InputError(
        f"{name} has no memory of its own; in the place of vectorize=True or "
        "is_grads_batched=True, use torch.func.jacrev, jacfwd or vmap"
    )


def plain_layout(tensor: torch.Tensor) -> Hashable | None:
    """As `arrays.plain_layout`, for a tensor on the current GPU that `as_array` would not copy."""
    is_plain = (
        type(tensor) is torch.Tensor
        and tensor.is_cuda
        and tensor.layout is torch.strided
        and (dtype := tensor.dtype) in _FLOATS
        and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not (_has_dual_level() or is_transformed() or _is_traced())
        and torch._C._has_storage(tensor)
        and tensor.is_contiguous()
        and (shape := tensor.shape)
        and (device := tensor.get_device()) == torch._C._cuda_getDevice()
    )
    return (device, shape, dtype) if is_plain else None


class _HostMemory:
    """Shows NumPy a tensor's memory. `Tensor.numpy` would bar the tensor from ever growing."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, dtype = tensor, NUMPY_TYPES[tensor.dtype]
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": dtype.str,
            "data": (tensor.data_ptr(), False),
            "strides": byte_strides(tensor),
        }


def byte_strides(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """None for a contiguous tensor."""
    if tensor.is_contiguous():
        return None
    size = tensor.element_size()
    return tuple([step * size for step in tensor.stride()])


def _view_on_host(tensor: torch.Tensor) -> np.ndarray:
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), NUMPY_TYPES[tensor.dtype])
    return np.asarray(_HostMemory(tensor))


@cache
def _on_gpu() -> ModuleType:
    from kernelgen.runtime import torch_cuda

    return torch_cuda


def empty_on_host(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A new array in torch's memory, whose tensor `as_tensor` returns."""
    try:
        return _view_on_host(torch.empty(shape, dtype=TORCH_TYPES[dtype], device="cpu"))
    except RuntimeError as error:
        raise InputError(f"the result does not fit in memory: {error}") from None


def as_tensor(result: Array) -> torch.Tensor:
    """A whole result, as a tensor whose memory is torch's own."""
    if not isinstance(result, np.ndarray):
        return _on_gpu().tensor_of(result)
    if isinstance(result.base, _HostMemory):
        return result.base.tensor
    return torch.from_numpy(result).clone()
