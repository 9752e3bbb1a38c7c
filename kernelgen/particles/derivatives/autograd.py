"""P2P as a differentiable function of torch tensors. Imported only when one needs a derivative."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from kernelgen.execution.progress import ProgressOption
from kernelgen.interop.eager import eager
from kernelgen.interop.torch_calls import in_forward_mode, one_by_one
from kernelgen.particles.derivatives import near
from kernelgen.particles.derivatives.arguments import Key, Tensors, as_tensors, keywords_of, side_of
from kernelgen.particles.derivatives.extremes import values_at
from kernelgen.particles.derivatives.matrices import MatrixDerivatives
from kernelgen.particles.derivatives.sums import Derivatives
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.arguments.vectors import MOST_BATCH_AXES
from kernelgen.particles.operators.near_field import NearField
from kernelgen.particles.operators.p2p import P2P


def call_with_derivatives(operator: P2P, progress: ProgressOption, *arguments: Any) -> list[Tensor]:
    """The arguments are those of `as_tensors`."""
    tensors, shapes = as_tensors(operator, *arguments)
    if operator._kind.takes_strengths:
        sums = _Call(operator, list(tensors), progress).apply(tensors)
        return [result.reshape(shape) for result, shape in zip(sums, shapes, strict=True)]

    name, count = "arg" + operator._reductions[0].removeprefix("arg"), operator._count
    ranking = operator._like(operator._kernels, reduction=name, count=count)
    fixed = {key: tensor.detach() for key, tensor in tensors.items()}
    results, rank = [], tensors["targets"].ndim - 1
    found = _Call(ranking, list(tensors), progress).apply(fixed)

    def values_of(kernel: Kernel, winners: Tensor) -> Tensor:
        if not near.has_images(operator, tensors):
            return values_at(operator, kernel, tensors, winners, progress)
        periodic = cast(NearField, operator)
        locating = _Call(near.Winners.of(periodic, kernel, name), list(tensors), progress)
        located = locating.apply(fixed)[0].reshape(*winners.shape, 1 + kernel.dim)
        offsets = near.offsets(periodic, tensors, located[..., 1:].flatten(-3, -2))
        offsets = offsets.unflatten(-2, winners.shape[-2:])
        return values_at(operator, kernel, tensors, located[..., 0], progress, offsets)

    for kernel, winners in zip(operator._kernels, found, strict=True):
        shape = *winners.shape[:rank], len(kernel._entries), count or 1
        results += [
            winners
            if reduction == name
            else values_of(kernel, winners.reshape(shape)).reshape(winners.shape)
            for reduction in operator._reductions
        ]
    return results


def matrix_with_derivatives(
    operator: Any, progress: ProgressOption, *arguments: Any
) -> list[Tensor]:
    tensors = as_tensors(operator, *arguments).tensors
    return list(_Call(operator, list(tensors), progress, is_matrix=True).apply(tensors))


@dataclass
class _Call:
    operator: P2P
    keys: list[Key]
    progress: ProgressOption
    is_matrix: bool = False

    def apply(self, tensors: Tensors) -> tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = _Function.apply(self, *tensors.values())
        return results

    def forward(self, tensors: Tensors) -> tuple[Tensor, ...]:
        keywords: dict[str, Any] = keywords_of(tensors) | {"progress": self.progress}
        if self.is_matrix:
            results = self.operator.matrix(**keywords)
        else:
            each = [tensors.get(k) for k in range(len(self.operator._kernels))]
            results = self.operator(**keywords, strengths_each=each)
        return results if isinstance(results, tuple) else (results,)

    def derivatives(self, number: int, saved: list[Tensor]) -> Derivatives | MatrixDerivatives:
        tensors, results = dict(zip(self.keys, saved, strict=False)), saved[len(self.keys) :]
        if self.is_matrix:
            return MatrixDerivatives(self.operator, number, tensors, self.progress)
        kind = near.NearDerivatives if isinstance(self.operator, NearField) else Derivatives
        return kind(self.operator, number, tensors, self.progress, *results[number:][:1])


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        return call.forward(dict(zip(call.keys, tensors, strict=True)))

    @staticmethod
    def setup_context(
        context: FunctionCtx, inputs: tuple[Any, ...], results: tuple[Any, ...]
    ) -> None:
        context.call, *saved = inputs
        if context.call.operator._reduction in ("logsumexp", "softmax"):
            saved += results
        context.layouts = [(result.shape, result.dtype, result.device) for result in results]
        context.set_materialize_grads(False)
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], call: _Call, *tensors: Tensor) -> Any:
        """One more batch axis, unless a parameter varies or the operator takes no batches."""
        given = dict(zip(call.keys, zip(tensors, axes[1:], strict=True), strict=True))
        has_rows = {key: bool(side_of(key, call.operator._interaction)) for key in given}
        is_batch = call.operator._takes_batches and BATCHES[0] not in given
        is_batch &= all(has_rows[key] or axis is None for key, (_, axis) in given.items())
        if not is_batch or given["targets"][0].ndim >= MOST_BATCH_AXES:
            return one_by_one(partial(_Function.apply, call), info.batch_size, axes[1:], tensors)
        batched = {
            key: tensor.movedim(axis, 0)
            if axis is not None
            else tensor[None]
            if has_rows[key]
            else tensor
            for key, (tensor, axis) in given.items()
        }
        if all(axis is None or isinstance(key, int) for key, (_, axis) in given.items()):
            # The batch axes are those of the geometry.
            batched["targets"] = batched["targets"].expand(
                info.batch_size, *given["targets"][0].shape
            )
        results = call.apply(batched)
        return results, (0,) * len(results)

    @staticmethod
    @eager
    def jvp(context: FunctionCtx, _: None, *tangents: Tensor) -> tuple[Tensor, ...]:
        call = context.call
        rates = {key: t for key, t in zip(call.keys, tangents, strict=True) if t is not None}
        with in_forward_mode(context) as saved:
            return tuple(
                call.derivatives(number, saved).tangent(
                    torch.zeros(shape, dtype=dtype, device=device), rates
                )
                for number, (shape, dtype, device) in enumerate(context.layouts)
            )

    @staticmethod
    @eager
    def backward(context: FunctionCtx, *cotangents: Tensor) -> tuple[Tensor, ...]:
        call, saved = context.call, list(context.saved_tensors)
        needs = zip(call.keys, context.needs_input_grad[1:], strict=True)
        needed, gradients = [key for key, need in needs if need], dict[Key, Tensor]()
        for number, cotangent in enumerate(cotangents):
            if cotangent is not None:
                for key, part in call.derivatives(number, saved).gradients(cotangent, needed):
                    gradients[key] = gradients[key] + part if key in gradients else part
        return None, *map(gradients.get, call.keys)
