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
from kernelgen.ir.parameters import code_name
from kernelgen.ir.plan import Shape
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.near.neighbourhood import BY_SOURCE
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.particles.operators.arguments.strengths import read_strengths
from kernelgen.particles.operators.arguments.surroundings import (
    CELL,
    CUTOFFS,
    EXCLUDED_PAIRS,
    LISTED_BY_SOURCE,
)
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.tensors import NUMPY_TYPES, check_dense, tensors_in, wide_type

if TYPE_CHECKING:
    from kernelgen.particles.operators.p2p import P2P

#: What a tensor is for: a keyword of the call such as "targets", a kernel's number for its
#: strengths, or (name,) for a parameter or data.
Key: TypeAlias = str | int | tuple[str]

#: Points and per-point data are (batch..., n, width), strengths (batch..., n, [b,] k), and
#: `target_to_source` or cutoffs (batch..., m). All have every batch axis, if only of length 1.
Tensors: TypeAlias = dict[Key, Tensor]

LISTED = "target_to_source"
INDICES = LISTED, *BATCHES, LISTED_BY_SOURCE, EXCLUDED_PAIRS
#: The side of each keyword that has a row for each point.
_SIDES = dict.fromkeys(("targets", LISTED, CUTOFFS[0]), "targets")
_SIDES |= dict.fromkeys(("sources", LISTED_BY_SOURCE, CUTOFFS[1]), "sources")


class Arguments(NamedTuple):
    tensors: Tensors
    #: The shape that the caller gets for each kernel's sum.
    shapes: list[tuple[int, ...]]


def side_of(key: Key, interaction: Interaction) -> str | None:
    """Which of "targets" and "sources" a tensor has a row for, if it has batch axes."""
    if not isinstance(key, tuple):
        return "sources" if isinstance(key, int) else _SIDES.get(key)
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
    interaction, ranked = pairs.interaction, sorted(tensors_in(arguments), key=_placement)
    given: dict[Key, Any] = {"targets": targets, "sources": sources}
    given |= enumerate([strengths] * len(operator._kernels) if each is None else each)
    given |= operator._own_keywords(values, parameters).items()
    for name in (LISTED, *BATCHES):
        if name == LISTED or name not in interaction.names:
            given[name] = values.pop(name, None)
    for name, value in checks.gather(interaction.names, values, parameters).items():
        given[name,] = value

    tensors: Tensors = {}
    for key in (key for key, value in given.items() if value is not None):
        tensor = _converted(given[key], key, pairs, ranked[0].device)
        if isinstance(key, int):
            axes = ranks[key] + 2 + len(operator._kernels[key].shape[1:])
            shape = (
                *[1] * (pairs.rows.rank - ranks[key]),
                *tensor.shape,
                *[1] * (axes - tensor.ndim),
            )
        else:
            shape = tensor.shape if key in (CELL, EXCLUDED_PAIRS) else _shape_of(key, pairs)
        if key in CUTOFFS:
            # One number serves as each point's own, since its value may not be known here.
            tensor = tensor.detach().to(ranked[0].device)
            tensor = tensor if tensor.ndim else tensor.expand(shape)
        tensors[key] = tensor.reshape(shape)
    if targets is sources:
        # So that a search sorts them once.
        tensors["sources"] = tensors["targets"]
    return Arguments(tensors, shapes)


def _placement(tensor: Tensor) -> tuple[bool, bool]:
    """The first in this order says where the tensors go. A parameter has the least say."""
    return tensor.shape in ((), (1,)), not tensor.is_cuda


def _converted(value: ArrayLike, key: Key, pairs: PairInputs, device: torch.device) -> Tensor:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = tuple(value)
    if isinstance(value, list | tuple) and value:
        is_columns = isinstance(value, tuple) and all(map(arrays.is_array, value))
        if is_columns or next(tensors_in(value), None) is not None:
            parts = [_converted(part, key, pairs, device).to(device) for part in value]
            has_columns = (
                side_of(key, pairs.interaction) and not isinstance(key, int) and key != LISTED
            )
            return torch.stack(parts, dim=int(is_columns and bool(has_columns)))
    tensor, dtype = _tensor_of(value), getattr(torch, pairs.call.result_real_dtype.name)
    if key in INDICES:
        return tensor.long()
    if "int" in str(tensor.dtype) and not isinstance(key, int):
        # Each sum then keeps them exact.
        dtype = tensor.dtype
    # Kernels take these by value.
    is_number = (
        isinstance(key, tuple)
        and not side_of(key, pairs.interaction)
        and key[0] not in pairs.interaction.tables
    )
    return tensor.to(
        tensor.device if is_number or not tensor.ndim else device,
        dtype.to_complex() if tensor.is_complex() else dtype,
    )


def _shape_of(key: str | tuple[str], pairs: PairInputs) -> Shape:
    interaction, rows = pairs.interaction, pairs.rows
    if (side := side_of(key, interaction)) is None:
        return interaction.declared.names.get(key[0], ()) if isinstance(key, tuple) else (-1,)
    side = side.removesuffix("s")
    if isinstance(key, tuple):
        data = dict(getattr(interaction, f"{side}_data"))
        leading, width = (
            rows.leading[code_name(side, [*data].index(key[0]), key[0])],
            [data[key[0]]],
        )
    else:
        leading = rows.leading.get(BY_SOURCE if key == LISTED_BY_SOURCE else key, ())
        width = [pairs.dim] * (key in ("targets", "sources"))
    return *[1] * (rows.rank - len(leading)), *leading, rows.counts[side], *width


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
    kinds, _, shapes = read_strengths(call, pairs.rows, operator._kernels, strengths, each)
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
