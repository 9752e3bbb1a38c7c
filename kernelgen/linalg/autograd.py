"""expm as a differentiable function of a torch tensor. Imported only when one needs a gradient."""

from typing import Any

import torch

from kernelgen.linalg.exponential import expm, expm_adjoint


class DifferentiableExpm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Any, options: dict[str, Any]) -> Any:
        context.save_for_backward(a)
        context.options = options
        return expm(a, **options)

    @staticmethod
    def backward(context: Any, cotangent: Any) -> tuple[Any, None]:
        (a,) = context.saved_tensors
        if not torch.is_grad_enabled():
            return expm_adjoint(a, cotangent, **context.options), None
        # For higher orders: the adjoint is a corner of the exponential of [[a^H, g], [0, a^H]].
        n, adjoint = a.shape[-1], a.mH.to(cotangent.dtype)
        rows = [adjoint, cotangent], [torch.zeros_like(adjoint), adjoint]
        block = torch.cat([torch.cat(row, dim=-1) for row in rows], dim=-2)
        return expm(block, **context.options)[..., :n, n:], None
