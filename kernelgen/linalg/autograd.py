"""expm as a differentiable function of a torch tensor. Imported only when one needs a gradient."""

from typing import Any

import torch


class DifferentiableExpm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Any, operator: Any) -> Any:
        context.save_for_backward(a)
        context.operator = operator
        return operator(a)

    @staticmethod
    def backward(context: Any, cotangent: Any) -> tuple[Any, None]:
        (a,) = context.saved_tensors
        if not torch.is_grad_enabled():
            return context.operator._call(None, a=a, cotangent=cotangent), None
        # For higher orders: the adjoint is a corner of the exponential of [[a^H, g], [0, a^H]].
        n, adjoint = a.shape[-1], a.mH.to(cotangent.dtype)
        rows = [adjoint, cotangent], [torch.zeros_like(adjoint), adjoint]
        block = torch.cat([torch.cat(row, dim=-1) for row in rows], dim=-2)
        return context.operator(block)[..., :n, n:], None
