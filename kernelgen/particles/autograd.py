"""P2P as a differentiable function of torch tensors. Imported only when one needs a gradient.

The backward pass calls P2P again, so it can be differentiated in turn.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kernelgen.particles.adjoints import Names, adjoint_kernel
from kernelgen.particles.kernel import MAX_COMPONENTS, Kernel
from kernelgen.particles.symbols import axes, components

#: A gradient's place among the tensors, and the symbols of its components.
Wanted = tuple[Any, list[Any]]


@dataclass
class _Call:
    operator: Any
    #: A key for each tensor: "targets", "sources", a kernel's number for its strengths, or (name,).
    keys: list[Any]
    target_to_source: Any

    def forward(self, tensors: Mapping[Any, Any]) -> tuple[Any, ...]:
        results = self.operator(
            tensors["targets"],
            tensors["sources"],
            strengths_each=[tensors.get(k) for k in range(len(self.operator._kernels))],
            target_to_source=self.target_to_source,
            parameters=_named(tensors),
        )
        return results if isinstance(results, tuple) else (results,)


def _named(tensors: Mapping[Any, Any]) -> dict[str, Any]:
    return {key[0]: tensor for key, tensor in tensors.items() if isinstance(key, tuple)}


def call_with_gradients(
    operator: Any,
    targets: Any,
    sources: Any,
    strengths: Sequence[Any],
    target_to_source: Any,
    values: Mapping[str, Any],
    real: np.dtype,
    device: Any,
) -> list[Any]:
    """The arguments are checked already."""

    def as_tensor(value: Any, keeps_integers: bool) -> Any:
        if isinstance(value, tuple) and any(hasattr(column, "shape") for column in value):
            return torch.stack([as_tensor(column, keeps_integers) for column in value], dim=1)
        if not (torch.is_tensor(value) or hasattr(value, "__cuda_array_interface__")):
            value = np.asarray(
                value, float if isinstance(value, int) and abs(value) >= 2**63 else None
            )
            kept = value.dtype.kind in "iu"
            value = np.array(value, value.dtype.name if kept else np.result_type(value, float))
        tensor = torch.as_tensor(value)
        dtype = getattr(torch, real.name)
        if keeps_integers and "int" in str(tensor.dtype):
            # Each sum then keeps them exact.
            dtype = tensor.dtype
        return tensor.to(
            device if tensor.ndim else tensor.device,
            dtype.to_complex() if tensor.is_complex() else dtype,
        )

    given: dict[Any, Any] = {"targets": targets, "sources": sources, **dict(enumerate(strengths))}
    given |= {(name,): value for name, value in values.items()}
    tensors = {
        key: as_tensor(value, not isinstance(key, int))
        for key, value in given.items()
        if value is not None
    }
    return list(_Sum.apply(_Call(operator, list(tensors), target_to_source), *tensors.values()))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: _Call, *tensors: Any) -> tuple[Any, ...]:
        results = call.forward(dict(zip(call.keys, tensors, strict=True)))
        context.call = call
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors, *results * (call.operator._reduction == "logsumexp"))
        return results

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        call, saved = context.call, context.saved_tensors
        tensors, results = dict(zip(call.keys, saved, strict=False)), saved[len(call.keys) :]
        needed = {
            key for key, need in zip(call.keys, context.needs_input_grad[1:], strict=True) if need
        }
        gradients: dict[Any, Any] = {}
        for number, cotangent in enumerate(cotangents):
            if cotangent is not None:
                backward = _Backward(call, tensors, needed, number)
                for key, part in backward.gradients(
                    cotangent, results[number] if results else None
                ):
                    gradients[key] = gradients.get(key, 0) + part
        return None, *map(gradients.get, call.keys)


class _Backward:
    """The backward pass of one of the operator's kernels."""

    def __init__(
        self, call: _Call, tensors: Mapping[Any, Any], needed: set[Any], number: int
    ) -> None:
        self.call, self.tensors, self.needed, self.number = call, tensors, needed, number
        self.interaction = call.operator._interaction
        self.entries, self.names = self.interaction.kernels[number], Names.beside(self.interaction)

    def gradients(self, cotangent: Any, result: Any) -> Iterator[tuple[Any, Any]]:
        names, targets, sources = self.names, self.tensors["targets"], self.tensors["sources"]
        height, width = len(self.entries), len(self.entries[0])
        if not (cotangent.numel() and len(sources)):
            yield from ((key, torch.zeros_like(self.tensors[key])) for key in self.needed)
            return
        given = self.tensors.get(self.number)
        strengths = sources.new_ones(len(sources), width) if given is None else given
        blocks = {names.strengths: strengths.reshape(len(sources), width, -1)}
        blocks[names.cotangents] = cotangent.conj().reshape(len(targets), height, -1)
        if result is not None:
            blocks[names.results] = result.reshape(len(targets), height, -1)

        step, by_strengths = max(MAX_COMPONENTS // 4 // max(height, width), 1), []
        for start in range(0, blocks[names.strengths].shape[2], step):
            some = {
                name: block[..., start : start + step].flatten(1) for name, block in blocks.items()
            }
            for key, gradient in self._for_sides(some):
                if key == self.number:
                    by_strengths.append(gradient.reshape(len(sources), width, -1))
                else:
                    yield (
                        key,
                        gradient.reshape(self.tensors[key].shape).to(self.tensors[key].device),
                    )
        if by_strengths:
            yield self.number, torch.cat(by_strengths, dim=2).reshape(strengths.shape)

    def _for_sides(self, blocks: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        interaction, count = self.interaction, blocks[self.names.strengths].shape[1]
        of_targets: list[Wanted] = [("targets", axes("x", interaction.dim))]
        of_targets += [((n,), components(n, w)) for n, w in interaction.target_data]
        of_targets += [((name,), components(name, 1)) for name in interaction.parameters]
        of_sources: list[Wanted] = [("sources", axes("y", interaction.dim))]
        of_sources += [((n,), components(n, w)) for n, w in interaction.source_data]
        of_sources += [(self.number, components(self.names.strengths, count))]
        for side, wanted in enumerate((of_targets, of_sources)):
            wanted = [(key, symbols) for key, symbols in wanted if key in self.needed]
            directions = tuple(
                (symbol.name, imaginary)
                for key, symbols in wanted
                for symbol in symbols
                for imaginary in (False, True)[: 1 + self.tensors[key].is_complex()]
            )
            if not directions:
                continue
            kernel = adjoint_kernel(
                interaction,
                self.entries,
                count // len(self.entries[0]),
                self.call.operator._reduction,
                self.call.target_to_source is not None,
                directions,
            )
            sums, start = self._summed(kernel, blocks, transposed=bool(side)).real, 0
            for key, symbols in wanted:
                is_complex = self.tensors[key].is_complex()
                part = sums[:, start : (start := start + len(symbols) * (1 + is_complex))]
                part = torch.complex(part[:, ::2], part[:, 1::2]) if is_complex else part
                yield key, part if self.tensors[key].ndim else part.sum()

    def _summed(self, kernel: Kernel, blocks: dict[str, Any], transposed: bool) -> Any:
        operator, points = self.call.operator, [self.tensors["targets"], self.tensors["sources"]]
        values, listed = _named(self.tensors) | blocks, self.call.target_to_source
        if listed is not None:
            is_exact = len(points[1]) <= 2**24
            kind = points[1].device, torch.float32 if is_exact else torch.int64
            values[self.names.excluded] = torch.as_tensor(listed).to(*kind)
            values[self.names.index] = torch.arange(len(points[1])).to(*kind)
        summation = type(operator)(
            kernel._swapped(transpose=False) if transposed else kernel,
            device=operator._device,
            exclude_self=operator._exclude_self and listed is None,
            schedule=operator._schedule,
        )
        expected = {*kernel.parameters, *dict(kernel._source_data + kernel._target_data)}
        return summation(
            *(points[::-1] if transposed else points),
            parameters={name: value for name, value in values.items() if name in expected},
        )
