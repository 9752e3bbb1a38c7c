"""The least or the greatest values as differentiable ones: the formula at the pairs that won."""

import torch
from torch import Tensor

from kernelgen.execution.progress import ProgressOption
from kernelgen.particles.derivatives.arguments import Tensors, keywords_of, side_of
from kernelgen.particles.derivatives.formulas import Names
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.kernels.symbols import axes, components
from kernelgen.particles.operators.p2p import P2P
from kernelgen.symbolic.formula import substitute

_POINTS = "targets", "sources"


def values_at(
    operator: P2P,
    kernel: Kernel,
    tensors: Tensors,
    winners: Tensor,
    progress: ProgressOption,
    offsets: Tensor | None = None,
) -> Tensor:
    """The kernel at the sources `winners`, of shape (batch..., m, rows, count).

    Each pair is a cloud of its own. An index of -1 gives an infinity. `offsets` has one more axis,
    and leads from each source to its periodic image.
    """
    rows, interaction = [], operator._interaction
    declared, unmoved = interaction.declared, Names.beside(interaction).sources
    for k, (row, chosen) in enumerate(zip(kernel._entries, winners.unbind(-2), strict=True)):
        pairs: Tensors = {}
        for key in (key for key in tensors if key in _POINTS or not isinstance(key, str)):
            side, tensor = side_of(key, interaction), tensors[key]
            if side == "sources":
                tensor = _gathered(tensor, chosen.clamp(min=0).to(tensor.device))
            pairs[key] = (
                tensor
                if not side
                else tensor[..., None, :]
                if side == "sources"
                else tensor[..., None, None, :]
            )
        own = Kernel._derived((row,), True, declared)
        if offsets is not None:
            # d is that of the image, and y is still the source's own.
            pairs[unmoved,] = pairs["sources"]
            pairs["sources"] = pairs["sources"] + offsets[..., k, :, None, :]
            names = dict(zip(axes("y", own.dim), components(unmoved, own.dim), strict=True))
            with_unmoved = declared.with_data("source", {unmoved: own.dim})
            own = Kernel._derived(((substitute(row[0], names),),), True, with_unmoved)
        summation = P2P._like(operator, [own], reduction="sum", exclude_self=False)
        keywords = keywords_of(pairs)
        keywords["parameters"] = {name: keywords["parameters"][name] for name in summation._names}
        rows.append(summation(**keywords, progress=progress)[..., 0].expand(chosen.shape))
    missing = -torch.inf if operator._reductions[0].endswith("max") else torch.inf
    return torch.stack(rows, dim=-2).masked_fill(winners < 0, missing)


def _gathered(rows: Tensor, indices: Tensor) -> Tensor:
    """(batch..., n, width) at the indices (batch..., m, count)."""
    if not rows.shape[-2]:
        rows = torch.cat([rows, rows.new_zeros(*rows.shape[:-2], 1, rows.shape[-1])], dim=-2)
    chosen = torch.take_along_dim(rows, indices.flatten(-2)[..., None], dim=-2)
    return chosen.unflatten(-2, indices.shape[-2:])
