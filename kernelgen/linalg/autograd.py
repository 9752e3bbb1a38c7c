"""expm as a differentiable function of a torch tensor. Imported only when one needs that."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from kernelgen.interop.eager import eager
from kernelgen.interop.torch_calls import in_forward_mode
from kernelgen.linalg.exponential import Expm
from kernelgen.runtime.tensors import has_derivatives


class DifferentiableExpm(torch.autograd.Function):
    @staticmethod
    def forward(a: Tensor, operator: Expm) -> Tensor:
        return operator._apply(a=a)

    @staticmethod
    def setup_context(context: FunctionCtx, inputs: tuple[Tensor, Expm], result: Tensor) -> None:
        a, context.operator = inputs
        context.save_for_backward(a)
        context.save_for_forward(a)

    @staticmethod
    @eager
    def backward(context: FunctionCtx, cotangent: Tensor) -> tuple[Tensor, None]:
        (a,) = context.saved_tensors
        if has_derivatives([a, cotangent]):
            gradient = _frechet(context.operator, a.mH, cotangent)
        else:
            gradient = context.operator._apply(a=a, cotangent=cotangent)
        return gradient, None

    @staticmethod
    @eager
    def jvp(context: FunctionCtx, tangent: Tensor, _: None) -> Tensor:
        with in_forward_mode(context) as (a,):
            if has_derivatives([a, tangent]):
                return _frechet(context.operator, a, tangent)
            return context.operator._apply(a=a, e=tangent)

    @staticmethod
    def vmap(info: Any, axes: tuple[int, None], a: Tensor, operator: Expm) -> tuple[Tensor, int]:
        if a.ndim < 3:
            # This raises the error for what is no matrix.
            operator(a.select(axes[0], 0))
        return operator(a.movedim(axes[0], 0)), 0


def _frechet(operator: Expm, a: Tensor, e: Tensor) -> Tensor:
    """For higher orders: the derivative is a corner of the exponential of [[a, e], [0, a]]."""
    n, a = a.shape[-1], a.to(e.dtype)
    rows = [a, e], [torch.zeros_like(a), a]
    block = torch.cat([torch.cat(row, dim=-1) for row in rows], dim=-2)
    return operator(block)[..., :n, n:]
