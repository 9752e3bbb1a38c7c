"""The derivatives of a matrix, which is a batch of sums that each have one source."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from kernelgen.execution.progress import ProgressOption
from kernelgen.particles.derivatives.arguments import INDICES, LISTED, Key, Tensors, side_of
from kernelgen.particles.derivatives.sums import Derivatives
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.p2p import P2P


class MatrixDerivatives:
    def __init__(
        self, operator: P2P, number: int, tensors: Tensors, progress: ProgressOption
    ) -> None:
        self.operator, self.tensors, self.progress = operator, tensors, progress
        self.kernel = operator._kernels[number]
        rows = self.kernel._entries
        self.m, self.n = (tensors[side].shape[-2] for side in ("targets", "sources"))
        self.a, self.b = len(rows), len(rows[0])

    def _apart(self, tensors: Tensors, side: str) -> Tensors:
        """With each point of one side as a cloud of its own."""
        sides = {key: side_of(key, self.operator._interaction) for key in tensors}
        return {
            key: tensor.unsqueeze(-2 if sides[key] == side else -3) if sides[key] else tensor
            for key, tensor in tensors.items()
            if key not in INDICES
        }

    def _sums(self, tensors: Tensors, is_row: bool) -> Derivatives:
        """With all entries of the kernel in one row, or in one column."""
        entries = tuple(entry for row in self.kernel._entries for entry in row)
        rows = (entries,) if is_row else tuple(zip(entries))
        kernel = Kernel._derived(rows, False, self.operator._interaction.declared)
        return Derivatives(
            self.operator._like([kernel], exclude_self=False), 0, tensors, self.progress
        )

    def _masked(self, blocks: Tensor) -> Tensor:
        """(batch..., m, n, entries), with zeros for the pairs that are left out."""
        rows, columns = (torch.arange(count, device=blocks.device) for count in (self.m, self.n))
        if self.operator._exclude_self:
            listed = self.tensors.get(LISTED, rows).to(blocks.device)
            blocks = blocks.masked_fill((listed[..., None] == columns)[..., None], 0)
        if BATCHES[0] in self.tensors:
            rows, columns = (self.tensors[name].to(blocks.device) for name in BATCHES)
            blocks = blocks.masked_fill((rows[:, None] != columns)[..., None], 0)
        return blocks

    def gradients(self, cotangent: Tensor, needed: Collection[Key]) -> Iterator[tuple[Key, Tensor]]:
        batch, m, n = cotangent.shape[:-2], self.m, self.n
        blocks = cotangent.reshape(*batch, m, self.a, n, self.b).transpose(-3, -2)
        blocks = self._masked(blocks.flatten(-2))
        of_sources = [
            key for key in needed if side_of(key, self.operator._interaction) == "sources"
        ]
        # Each side is its own clouds, so that no gradient is ever held for each pair.
        by_target = self._apart(self.tensors, "targets") | {0: blocks.conj()[..., None]}
        ones = blocks.new_ones(*batch, m, 1, 1)
        parts = [
            *self._sums(by_target, True).gradients(ones, [k for k in needed if k not in of_sources])
        ]
        by_source = self._sums(self._apart(self.tensors, "sources"), False)
        parts += by_source.gradients(blocks.transpose(-3, -2), of_sources)
        return ((key, part.reshape(self.tensors[key].shape)) for key, part in parts)

    def tangent(self, zeros: Tensor, rates: Tensors) -> Tensor:
        batch, sums = zeros.shape[:-2], self._sums(self._apart(self.tensors, "sources"), False)
        blank = zeros.new_zeros(*batch, self.n, self.m, self.a * self.b)
        blocks = self._masked(sums.tangent(blank, self._apart(rates, "sources")).transpose(-3, -2))
        return blocks.unflatten(-1, (self.a, self.b)).transpose(-3, -2).reshape(zeros.shape)
