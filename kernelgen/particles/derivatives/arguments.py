"""A call's arguments as torch tensors, in the one shape each that derivatives work with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.interop.torch_calls import map_tensors
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.tensors import NUMPY_TYPES, check_dense, tensors_in, wide_type

if TYPE_CHECKING:
    from kernelgen.particles.operators.p2p import P2P

#: What a tensor is for: a keyword of the call such as "targets", a kernel's number for its
#: strengths, or (name,) for a parameter or data.
Key: TypeAlias = str | int | tuple[str]

#: Points and per-point data are (batch..., n, width), strengths (batch..., n, [b,] k), and
#: `target_to_source` (batch..., m). All have every batch axis, where its length may be 1.
Tensors: TypeAlias = dict[Key, Tensor]

LISTED = "target_to_source"
INDICES = LISTED, *BATCHES


class Arguments(NamedTuple):
    tensors: Tensors
    #: The shape that the caller gets for each kernel's sum.
    shapes: list[tuple[int, ...]]


def side_of(key: Key, interaction: Interaction) -> str | None:
    """ "targets" or "sources" for a tensor with batch axes and a row for each such point."""
    if not isinstance(key, tuple):
        return None if key in BATCHES else "targets" if key in ("targets", LISTED) else "sources"
    data = {"targets": interaction.target_data, "sources": interaction.source_data}
    return next((side for side, names in data.items() if key[0] in dict(names)), None)


def keywords_of(tensors: Tensors) -> dict[str, Any]:
    """All that a call takes but the strengths."""
    named = {key[0]: tensor for key, tensor in tensors.items() if isinstance(key, tuple)}
    return {key: t for key, t in tensors.items() if isinstance(key, str)} | {"parameters": named}


def as_tensors(
    operator: P2P,
    targets: ArrayLike,
    sources: ArrayLike,
    strengths: ArrayLike,
    each: Sequence[ArrayLike] | None,
    values: dict[str, Any],
    parameters: Any,
) -> Arguments:
    arguments = targets, sources, strengths, each, values, parameters
    pairs, ranks, shapes = _checked(operator, *map_tensors(_stand_in, arguments))
    placed = [tensor.device for tensor in tensors_in(arguments) if tensor.numel() > 1]
    placed = placed or [tensor.device for tensor in tensors_in(arguments) if tensor.ndim]
    placed = placed or [tensor.device for tensor in tensors_in(arguments)]
    device = next((place for place in placed if place.type == "cuda"), placed[0])
    real_dtype = getattr(torch, pairs.call.result_real_dtype.name)

    def converted(value: ArrayLike, key: Key) -> Tensor:
        if isinstance(value, np.ndarray) and value.dtype == object:
            value = tuple(value)
        if isinstance(value, list | tuple) and value:
            is_columns = isinstance(value, tuple) and all(map(arrays.is_array, value))
            if is_columns or next(tensors_in(value), None) is not None:
                parts = [converted(part, key).to(device) for part in value]
                is_columns = is_columns and not isinstance(key, int) and key != LISTED
                return torch.stack(parts, dim=int(is_columns and bool(side_of(key, interaction))))
        tensor, dtype = _tensor_of(value), real_dtype
        if key in INDICES:
            return tensor.long()
        if "int" in str(tensor.dtype) and not isinstance(key, int):
            # Each sum then keeps them exact.
            dtype = tensor.dtype
        is_number = isinstance(key, tuple) and key[0] in interaction.numbers
        return tensor.to(
            tensor.device if is_number or not tensor.ndim else device,
            dtype.to_complex() if tensor.is_complex() else dtype,
        )

    interaction, rank = pairs.interaction, len(pairs.batch)
    own: dict[Key, Any] = {
        name: values.pop(name, None)
        for name in INDICES
        if name == LISTED or name not in interaction.names
    }
    named = checks.gather(interaction.names, values, parameters)
    each = [strengths] * len(operator._kernels) if each is None else each
    given: dict[Key, Any] = {"targets": targets, "sources": sources, **dict(enumerate(each)), **own}
    given |= {(name,): value for name, value in named.items()}
    tensors = {key: converted(value, key) for key, value in given.items() if value is not None}

    for key, tensor in tensors.items():
        tail: tuple[int, ...]
        if isinstance(key, int):
            leading, tail = tensor.shape[: ranks[key]], tensor.shape[ranks[key] :]
            tail += (1,) * (2 + len(operator._kernels[key].shape[1:]) - len(tail))
        elif side := side_of(key, interaction):
            name = key[0] if isinstance(key, tuple) else key
            leading = pairs.batch_axes_of(name, is_data=isinstance(key, tuple))
            width = interaction.declared.names[name] if isinstance(key, tuple) else pairs.dim
            tail = (pairs.n_targets if side == "targets" else pairs.n_sources, width)
            tail = tail[:1] if key == LISTED else tail
        else:
            shape = interaction.declared.names.get(key[0], ()) if isinstance(key, tuple) else (-1,)
            tensors[key] = tensor.reshape(shape)
            continue
        tensors[key] = tensor.reshape(*[1] * (rank - len(leading)), *leading, *tail)
    return Arguments(tensors, shapes)


def _stand_in(tensor: Tensor) -> np.ndarray:
    """An array for the checks, since the tensors of `torch.func` have no memory."""
    check_dense(tensor, "an argument")
    return np.broadcast_to(np.zeros((), NUMPY_TYPES[wide_type(tensor)]), tuple(tensor.shape))


def _checked(
    operator: P2P,
    targets: ArrayLike,
    sources: ArrayLike,
    strengths: ArrayLike,
    each: Any,
    *keywords: Any,
) -> tuple[PairInputs, list[int], list[tuple[int, ...]]]:
    """Also returns the number of batch axes of each kernel's strengths, and its sum's shape."""
    call = CallArrays(operator._dtype)
    pairs = operator._pairs(call, targets, sources, *keywords)
    kinds, _, shapes = pairs.read_strengths(call, operator._kernels, strengths, each)
    return pairs, [len(kind.leading) for kind in kinds], shapes


def _tensor_of(value: ArrayLike) -> Tensor:
    if torch.is_tensor(value):
        return value
    if arrays.is_cupy(value):
        return torch.from_dlpack(value.copy())
    value = np.asarray(value, float if isinstance(value, int) and abs(value) >= 2**63 else None)
    kept = value.dtype.kind in "iu"
    return torch.from_numpy(
        np.array(value, value.dtype.name if kept else np.result_type(value, float))
    )
