"""P2P as a differentiable function of torch tensors. Imported only when one needs a derivative.

The backward pass and the tangent are sums of P2P again, so they can be differentiated in turn.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.progress import ProgressOption
from kernelgen.interop.eager import eager
from kernelgen.interop.torch_calls import in_forward_mode, map_tensors, one_by_one
from kernelgen.particles.derivatives.adjoints import Names, adjoint_kernel
from kernelgen.particles.derivatives.tangents import tangent_kernel
from kernelgen.particles.kernels.kernel import MAX_COMPONENTS, Kernel
from kernelgen.particles.kernels.symbols import axes, components
from kernelgen.particles.operators.p2p import P2P
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.tensors import NUMPY_TYPES, check_dense, tensors_in, wide_type

#: What a tensor is for: "targets", "sources", "target_to_source", a kernel's number for its
#: strengths, or (name,).
Key = str | int | tuple[str]
#: A gradient's place among the tensors, and the symbols of its components.
Wanted = tuple[Key, list[sp.Symbol]]

_LISTED = "target_to_source"


@dataclass
class _Call:
    operator: P2P
    keys: list[Key]
    progress: ProgressOption

    def forward(self, tensors: Mapping[Key, Tensor]) -> tuple[Tensor, ...]:
        results = self.operator(
            tensors["targets"],
            tensors["sources"],
            strengths_each=[tensors.get(k) for k in range(len(self.operator._kernels))],
            target_to_source=tensors.get(_LISTED),
            parameters=_named(tensors),
            progress=self.progress,
        )
        return results if isinstance(results, tuple) else (results,)


def _named(tensors: Mapping[Key, Tensor]) -> dict[str, Tensor]:
    return {key[0]: tensor for key, tensor in tensors.items() if isinstance(key, tuple)}


def call_with_derivatives(
    operator: P2P,
    targets: ArrayLike,
    sources: ArrayLike,
    strengths: ArrayLike,
    each: Sequence[ArrayLike] | None,
    values: dict[str, Any],
    parameters: Any,
    progress: ProgressOption,
) -> list[Tensor]:
    arguments = targets, sources, strengths, each, values, parameters
    real_dtype = _checked_precision(operator, *map_tensors(_stand_in, arguments))
    placed = [tensor.device for tensor in tensors_in(arguments) if tensor.ndim]
    placed = placed or [tensor.device for tensor in tensors_in(arguments)]
    device = next((place for place in placed if place.type == "cuda"), placed[0])

    def as_tensor(value: ArrayLike, key: Key) -> Tensor:
        if isinstance(value, np.ndarray) and value.dtype == object:
            value = tuple(value)
        if isinstance(value, list | tuple) and value:
            is_columns = isinstance(value, tuple) and all(map(arrays.is_array, value))
            if is_columns or next(tensors_in(value), None) is not None:
                parts = [as_tensor(part, key).to(device) for part in value]
                is_columns = is_columns and not (isinstance(key, int) or key == _LISTED)
                return torch.stack(parts, dim=int(is_columns))
        tensor, dtype = _tensor_of(value), getattr(torch, real_dtype.name)
        if key == _LISTED:
            return tensor.long()
        if "int" in str(tensor.dtype) and not isinstance(key, int):
            # Each sum then keeps them exact.
            dtype = tensor.dtype
        return tensor.to(
            device if tensor.ndim else tensor.device,
            dtype.to_complex() if tensor.is_complex() else dtype,
        )

    each = [strengths] * len(operator._kernels) if each is None else each
    given: dict[Key, Tensor] = {"targets": targets, "sources": sources, **dict(enumerate(each))}
    given |= {name if name == _LISTED else (name,): value for name, value in values.items()}
    given |= {(str(name),): value for name, value in (parameters or {}).items()}
    tensors = {key: as_tensor(value, key) for key, value in given.items() if value is not None}
    return list(_Sum.apply(_Call(operator, list(tensors), progress), *tensors.values()))


def _stand_in(tensor: Tensor) -> np.ndarray:
    """An array for the checks, since the tensors of `torch.func` have no memory."""
    check_dense(tensor, "an argument")
    return np.broadcast_to(np.zeros((), NUMPY_TYPES[wide_type(tensor)]), tuple(tensor.shape))


def _checked_precision(
    operator: P2P,
    targets: ArrayLike,
    sources: ArrayLike,
    strengths: ArrayLike,
    each: Any,
    *keywords: Any,
) -> np.dtype:
    call = CallArrays(operator._dtype)
    operator._sum_plan(operator._pairs(call, targets, sources, *keywords), call, strengths, each)
    return call.result_real_dtype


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


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        return call.forward(dict(zip(call.keys, tensors, strict=True)))

    @staticmethod
    def setup_context(
        context: FunctionCtx, inputs: tuple[Any, ...], results: tuple[Any, ...]
    ) -> None:
        context.call, *saved = inputs
        if context.call.operator._reduction == "logsumexp":
            saved += results
        context.layouts = [(result.shape, result.dtype, result.device) for result in results]
        context.set_materialize_grads(False)
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], call: _Call, *tensors: Tensor) -> Any:
        return one_by_one(partial(_Sum.apply, call), info.batch_size, axes[1:], tensors)

    @staticmethod
    @eager
    def jvp(context: FunctionCtx, _: None, *tangents: Tensor) -> tuple[Tensor, ...]:
        call = context.call
        rates = {key: t for key, t in zip(call.keys, tangents, strict=True) if t is not None}
        with in_forward_mode(context) as saved:
            tensors, results = dict(zip(call.keys, saved, strict=False)), saved[len(call.keys) :]
            totals = []
            for number, (shape, dtype, device) in enumerate(context.layouts):
                total = torch.zeros(shape, dtype=dtype, device=device)
                if total.numel() and len(tensors["sources"]):
                    derivatives = _Derivatives(call, tensors, set(rates), number)
                    total = derivatives.tangent(total, rates, results[number] if results else None)
                totals.append(total)
            return tuple(totals)

    @staticmethod
    @eager
    def backward(context: FunctionCtx, *cotangents: Tensor) -> tuple[Tensor, ...]:
        call, saved = context.call, context.saved_tensors
        tensors, results = dict(zip(call.keys, saved, strict=False)), saved[len(call.keys) :]
        needed = {
            key for key, need in zip(call.keys, context.needs_input_grad[1:], strict=True) if need
        }
        gradients: dict[Key, Tensor] = {}
        for number, cotangent in enumerate(cotangents):
            if cotangent is not None:
                derivatives = _Derivatives(call, tensors, needed, number)
                result = results[number] if results else None
                for key, part in derivatives.gradients(cotangent, result):
                    gradients[key] = gradients.get(key, 0) + part
        return None, *map(gradients.get, call.keys)


class _Derivatives:
    """The backward pass and the tangent of one of the operator's kernels."""

    def __init__(
        self, call: _Call, tensors: Mapping[Key, Tensor], needed: set[Key], number: int
    ) -> None:
        self.call, self.tensors, self.needed, self.number = call, tensors, needed, number
        self.interaction = call.operator._interaction
        self.entries, self.names = self.interaction.kernels[number], Names.beside(self.interaction)

    def gradients(self, cotangent: Tensor, result: Tensor) -> Iterator[tuple[Key, Tensor]]:
        targets, sources = self.tensors["targets"], self.tensors["sources"]
        if not (cotangent.numel() and len(sources)):
            yield from ((key, torch.zeros_like(self.tensors[key])) for key in self.needed)
            return
        blocks, by_strengths = self._blocks(result), []
        shape = len(targets), len(self.entries), -1
        blocks[self.names.cotangents] = cotangent.conj().reshape(shape)
        for some in self._by_right_hand_sides(blocks):
            for key, gradient in self._gradients(some):
                if key == self.number:
                    by_strengths.append(gradient.reshape(len(sources), len(self.entries[0]), -1))
                else:
                    tensor = self.tensors[key]
                    yield key, gradient.reshape(tensor.shape).to(tensor.device)
        if by_strengths:
            shape = self.tensors[self.number].shape
            yield self.number, torch.cat(by_strengths, dim=2).reshape(shape)

    def tangent(self, zeros: Tensor, rates: Mapping[Key, Tensor], result: Tensor) -> Tensor:
        """The tangent of the result, which `zeros` is like, from those of the tensors."""
        blocks, name = self._blocks(result), f"t{self.names.cotangents}"
        blocks[self.names.cotangents] = zeros.reshape(len(zeros), len(self.entries), -1)
        if self.number in rates:
            blocks[name] = rates[self.number].reshape(blocks[self.names.strengths].shape)
        parts = []
        for some in self._by_right_hand_sides(blocks):
            total, own = some.pop(self.names.cotangents), some.pop(name, None)
            for of_sources, wanted in self._wanted(some):
                count = len(self.tensors["sources" if of_sources else "targets"])
                known: dict[Key, Tensor] = {**rates, self.number: own}
                columns = [_as_columns(known[key], count, zeros) for key, _ in wanted]
                weights, directions = torch.cat(columns, dim=1), self._directions(wanted)
                for start in range(0, len(directions), MAX_COMPONENTS):
                    chosen = slice(start, start + MAX_COMPONENTS)
                    adjoint = self._adjoint(some, directions[chosen])
                    kernel = tangent_kernel(adjoint, self.names.cotangents, name, of_sources)
                    total = total + self._summed(kernel, some | {name: weights[:, chosen]}, False)
            parts.append(total.reshape(len(zeros), len(self.entries), -1))
        whole = torch.cat(parts, dim=2).reshape(zeros.shape)
        return whole if zeros.is_complex() else whole.real

    def _blocks(self, result: Tensor) -> dict[str, Tensor]:
        """Per-point data, each with the axes (point, component, right-hand side)."""
        sources, width = self.tensors["sources"], len(self.entries[0])
        given = self.tensors.get(self.number)
        strengths = sources.new_ones(len(sources), width) if given is None else given
        blocks = {self.names.strengths: strengths.reshape(len(sources), width, -1)}
        if result is not None:
            blocks[self.names.results] = result.reshape(len(result), len(self.entries), -1)
        return blocks

    def _by_right_hand_sides(self, blocks: dict[str, Tensor]) -> Iterator[dict[str, Tensor]]:
        step = max(MAX_COMPONENTS // 4 // max(len(self.entries), len(self.entries[0])), 1)
        for start in range(0, blocks[self.names.strengths].shape[2], step):
            yield {
                name: block[..., start : start + step].flatten(1) for name, block in blocks.items()
            }

    def _wanted(self, blocks: dict[str, Tensor]) -> Iterator[tuple[bool, list[Wanted]]]:
        """What is needed of the targets' side, which has the parameters, and of the sources'."""
        interaction, count = self.interaction, blocks[self.names.strengths].shape[1]
        of_targets: list[Wanted] = [("targets", axes("x", interaction.dim))]
        of_targets += [((n,), components(n, w)) for n, w in interaction.target_data]
        of_targets += [((name,), components(name, 1)) for name in interaction.parameters]
        of_sources: list[Wanted] = [("sources", axes("y", interaction.dim))]
        of_sources += [((n,), components(n, w)) for n, w in interaction.source_data]
        of_sources += [(self.number, components(self.names.strengths, count))]
        for side, every in enumerate((of_targets, of_sources)):
            if wanted := [(key, symbols) for key, symbols in every if key in self.needed]:
                yield bool(side), wanted

    def _directions(self, wanted: list[Wanted]) -> tuple[tuple[str, bool], ...]:
        return tuple(
            (symbol.name, imaginary)
            for key, symbols in wanted
            for symbol in symbols
            for imaginary in (False, True)[: 1 + self.tensors[key].is_complex()]
        )

    def _adjoint(
        self, blocks: dict[str, Tensor], directions: tuple[tuple[str, bool], ...]
    ) -> Kernel:
        return adjoint_kernel(
            self.interaction,
            self.entries,
            blocks[self.names.strengths].shape[1] // len(self.entries[0]),
            self.call.operator._reduction,
            _LISTED in self.tensors,
            directions,
        )

    def _gradients(self, blocks: dict[str, Tensor]) -> Iterator[tuple[Key, Tensor]]:
        for of_sources, wanted in self._wanted(blocks):
            kernel = self._adjoint(blocks, self._directions(wanted))
            sums, start = self._summed(kernel, blocks, transposed=of_sources).real, 0
            for key, symbols in wanted:
                is_complex = self.tensors[key].is_complex()
                part = sums[:, start : (start := start + len(symbols) * (1 + is_complex))]
                part = torch.complex(part[:, ::2], part[:, 1::2]) if is_complex else part
                yield key, part if self.tensors[key].ndim else part.sum()

    def _summed(self, kernel: Kernel, blocks: dict[str, Tensor], transposed: bool) -> Tensor:
        operator, points = self.call.operator, [self.tensors["targets"], self.tensors["sources"]]
        values, listed = _named(self.tensors) | blocks, self.tensors.get(_LISTED)
        if listed is not None:
            is_exact = len(points[1]) <= 2**24
            kind = points[1].device, torch.float32 if is_exact else torch.int64
            values[self.names.excluded] = listed.to(*kind)
            values[self.names.index] = torch.arange(len(points[1])).to(*kind)
        summation = operator._summing(
            kernel._swapped(transpose=False) if transposed else kernel,
            exclude_self=operator._exclude_self and listed is None,
        )
        expected = {*kernel.parameters, *dict(kernel._source_data + kernel._target_data)}
        return summation(
            *(points[::-1] if transposed else points),
            parameters={name: value for name, value in values.items() if name in expected},
            progress=self.call.progress,
        )


def _as_columns(rate: Tensor, count: int, like: Tensor) -> Tensor:
    """A tangent with a row for each point, and two real columns for a complex component."""
    rate = rate.to(like.device)
    rate = rate.reshape(count, -1) if rate.ndim else rate.expand(count, 1)
    if rate.is_complex():
        rate = torch.stack([rate.real, rate.imag], dim=2).flatten(1)
    return rate.to(like.dtype.to_real())
