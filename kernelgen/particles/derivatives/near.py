"""What a near field adds to the derivatives of a sum: its images, and the cell that moves them.

An image has d = x - y - n @ cell. So n @ cell is x - y - d, which a formula can say, and a change
of the cell moves d by that times a strain. A cutoff has no derivative.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from kernelgen.ir.plan import Plan, Shape
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.derivatives.arguments import Key, Tensors, keywords_of
from kernelgen.particles.derivatives.formulas import Term, Variable
from kernelgen.particles.derivatives.sums import Blocks, Derivatives
from kernelgen.particles.geometry.frame import WIDE
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.kernels.long_vectors import with_running
from kernelgen.particles.kernels.symbols import COMPONENT, LONGEST_WRITTEN_OUT
from kernelgen.particles.near.listing import winners_plan
from kernelgen.particles.near.sums import sum_plan
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.particles.operators.arguments.surroundings import CELL, swapped
from kernelgen.particles.operators.near_field import NearField
from kernelgen.symbolic.notation import LongColumn


class NearDerivatives(Derivatives):
    operator: NearField

    def _term(self, sides: int = 1) -> Term:
        """The search leaves a listed source out by itself, since only its nearest image goes."""
        return replace(super()._term(sides), is_listed=False)

    def _variable(self, key: Key) -> Variable:
        name = CELL + self._term().names.mark
        return (
            Variable(name, False, False, is_strain=True) if key == CELL else super()._variable(key)
        )

    def _reciprocals(self) -> Tensor:
        """(..., dim, dim), whose rows give a point's coordinates along the periodic vectors."""
        vectors = _vectors(self.operator, self.tensors).double()
        is_open = torch.diag_embed((vectors == 0).all(dim=-1).double())
        return torch.linalg.solve(vectors @ vectors.mT + is_open, vectors)

    def _total(self, key: Key, sums: Tensor) -> Tensor:
        if key != CELL:
            return super()._total(key, sums)
        cell, sums = self.tensors[CELL], sums.double()
        if (clouds := _clouds(self.tensors, cell)) is None:
            by_strain = sums.sum(dim=-2)
        else:
            by_strain = sums.new_zeros(len(cell), sums.shape[-1]).index_add(0, clouds, sums)
        gradient = self._reciprocals() @ by_strain.unflatten(-1, cell.shape[-2:])
        return gradient.sum_to_size(cell.shape).to(cell.dtype)

    def _rates(self, variable: Variable, rate: Tensor) -> Blocks:
        if not variable.is_strain:
            return super()._rates(variable, rate)
        strain = (self._reciprocals().mT @ rate.double()).to(rate.dtype)
        targets, rows = self.tensors["targets"], _at_targets(self.tensors, strain).unbind(-2)
        names = self._term().names.rates_of_strain(len(rows))
        return {
            n: torch.broadcast_tensors(row, targets)[0] for n, row in zip(names, rows, strict=True)
        }

    def _summed(
        self, kernels: Sequence[Kernel], data: Blocks, is_swapped: bool
    ) -> Sequence[Tensor]:
        keywords, names = keywords_of(self.tensors), self._term().names
        excludes = self.operator._exclude_self
        values = keywords["parameters"] | data
        values |= {names.targets: keywords["targets"], names.sources: keywords["sources"]}
        if is_swapped:
            kernels = [kernel._swapped(transpose=False) for kernel in kernels]
            keywords, excludes = swapped(keywords, excludes)

        def summed(kernel: Kernel, first: int = 0) -> Tensor:
            operator = self.operator._summing([kernel], excludes)
            known = values | {names.first: first}
            own: dict[str, Any] = {"parameters": {name: known[name] for name in operator._names}}
            return operator(**keywords | own, progress=self.progress)

        def in_pieces(kernel: Kernel) -> Tensor:
            """The gradient of a large table is a long column, which a near field cannot sum."""
            if not isinstance(column := kernel._entries[0][0], LongColumn):
                return summed(kernel)
            places = (sp.Symbol(names.first) + k for k in range(LONGEST_WRITTEN_OUT))
            rows = tuple((with_running(column.args[0], {COMPONENT: place}),) for place in places)
            piece, length = Kernel._derived(rows, False, kernel._declared), int(column.args[1])
            parts = [summed(piece, first) for first in range(0, length, len(rows))]
            return torch.cat(parts, dim=-1)[..., :length]

        return list(map(in_pieces, kernels))


class Winners(NearField):
    """A ranking of one kernel. Along a last axis it gives each source, and its image's shifts."""

    def _results(self, g: int, shape: Shape, dtype: np.dtype) -> dict[str, tuple[Shape, np.dtype]]:
        return {"winners": ((*shape, self._count or 1, 1 + self._interaction.dim), WIDE)}

    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        spec, search = self._sum_spec(pairs, strengths), pairs.surroundings.search
        each = len(self._interaction.kernels[0]) * spec.count
        return winners_plan(sum_plan(replace(spec, numbers_pairs=True), search), search, each)

    @staticmethod
    def of(operator: NearField, kernel: Kernel, reduction: str) -> Winners:
        options: Any = operator._inherited()
        return Winners(kernel, reduction=reduction, count=operator._count or 1, **options)


def has_images(operator: object, tensors: Tensors) -> bool:
    return isinstance(operator, NearField) and (CELL in tensors or operator._cell is not None)


def offsets(operator: NearField, tensors: Tensors, shifts: Tensor) -> Tensor:
    """shifts @ cell, for shifts of shape (batch..., m, any, dim)."""
    dtype = tensors["sources"].dtype
    vectors = _at_targets(tensors, _vectors(operator, tensors)).to(shifts.device, dtype)
    return shifts.to(dtype) @ vectors


def _vectors(operator: NearField, tensors: Tensors) -> Tensor:
    """The cell, with zeros for an open direction."""
    cell = tensors[CELL] if CELL in tensors else torch.tensor(operator._cell)
    repeats = torch.tensor(operator._periodic or [True], device=cell.device)
    return torch.where(repeats[:, None], cell, 0)


def _clouds(tensors: Tensors, cell: Tensor) -> Tensor | None:
    """Each target's cell, in a ragged batch that lists cells. One cell may serve all."""
    if BATCHES[0] not in tensors or cell.ndim == 2:
        return None
    return tensors[BATCHES[0]].to(cell.device).clamp(max=len(cell) - 1)


def _at_targets(tensors: Tensors, matrices: Tensor) -> Tensor:
    """From a matrix for each cell to (batch..., m or 1, dim, dim)."""
    clouds = _clouds(tensors, matrices)
    return matrices[..., None, :, :] if clouds is None else matrices[clouds]
