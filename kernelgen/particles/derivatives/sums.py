"""The backward pass and the tangent of one kernel's sum.

They are sums of the same operator again, so they can be differentiated in turn.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from kernelgen.execution.progress import ProgressOption
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.derivatives.arguments import LISTED, Key, Tensors, keywords_of, side_of
from kernelgen.particles.derivatives.formulas import (
    Term,
    Variable,
    gradient_kernels,
    tangent_kernel,
)
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.kernels.declarations import MAX_COMPONENTS
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.kernels.symbols import LONGEST_WRITTEN_OUT
from kernelgen.particles.operators.p2p import P2P

#: Per-point data by name, each with the axes (batch..., point, component, right-hand side).
Blocks = dict[str, Tensor]


@dataclass
class Derivatives:
    operator: P2P
    #: Which of the operator's kernels.
    number: int
    tensors: Tensors
    progress: ProgressOption
    #: Its result, which a reduction other than the sum needs.
    result: Tensor | None = None

    @cached_property
    def interaction(self) -> Interaction:
        whole = self.operator._interaction
        named = (
            key[0] for key, t in self.tensors.items() if isinstance(key, tuple) and t.is_complex()
        )
        names = frozenset(named)
        names |= {n for n in whole.parameters if whole.declared.owners.get(n, ("",))[0] in names}
        return replace(whole, kernels=(whole.kernels[self.number],), complex_names=names)

    def _term(self, sides: int = 1) -> Term:
        return Term(self.interaction, sides, str(self.operator._reduction), LISTED in self.tensors)

    def gradients(self, cotangent: Tensor, needed: Collection[Key]) -> Iterator[tuple[Key, Tensor]]:
        """Parts that add up to the gradient of each needed tensor."""
        needed = [key for key in needed if key == self.number or not isinstance(key, int)]
        if not (cotangent.numel() and self.tensors["sources"].numel()):
            yield from ((key, torch.zeros_like(self.tensors[key])) for key in needed)
            return
        names, by_strengths = self._term().names, []
        blocks = self._blocks() | {names.cotangents: self._as_block(cotangent.conj())}
        of_sources = [key for key in needed if side_of(key, self.interaction) == "sources"]
        of_targets = [key for key in needed if key not in of_sources]
        for term, some in self._by_right_hand_sides(blocks):
            for keys in filter(None, (of_targets, of_sources)):
                for key, sums in self._gradients(term, some, keys, keys is of_sources):
                    tensor = self.tensors[key]
                    if key == self.number:
                        by_strengths.append(sums.unflatten(-1, (term.shape[1], term.sides)))
                    elif side_of(key, self.interaction):
                        yield key, sums.sum_to_size(tensor.shape)
                    else:
                        yield key, self._total(key, sums)
        if by_strengths:
            whole = torch.cat(by_strengths, dim=-1).sum_to_size(blocks[names.strengths].shape)
            yield self.number, whole.reshape(self.tensors[self.number].shape)

    def _total(self, key: Key, sums: Tensor) -> Tensor:
        """The gradient of a tensor that all targets share, from each one's part."""
        tensor = self.tensors[key]
        return sums.flatten(0, -2).sum(0).reshape(tensor.shape).to(tensor.device)

    def _gradients(
        self, term: Term, blocks: Blocks, keys: Sequence[Key], is_swapped: bool
    ) -> Iterator[tuple[Key, Tensor]]:
        variables = tuple(map(self._variable, keys))
        kernels, places = gradient_kernels(term, variables)
        sums = self._summed(kernels, blocks, is_swapped)
        for key, variable, parts in zip(keys, variables, places, strict=True):
            width = term.width_of(variable)
            real, *imaginary = (sums[k].real[..., row : row + width] for k, row in parts)
            yield key, torch.complex(real, *imaginary) if imaginary else real

    def tangent(self, zeros: Tensor, rates: Tensors) -> Tensor:
        """The tangent of the result, which `zeros` is like, from those of the tensors."""
        rates = {k: t for k, t in rates.items() if k == self.number or not isinstance(k, int)}
        if not (rates and zeros.numel() and self.tensors["sources"].numel()):
            return zeros
        variables, names = tuple(map(self._variable, rates)), self._term().names
        named: Blocks = {}
        for variable, rate in zip(variables, rates.values(), strict=True):
            named |= self._rates(variable, rate)
        blocks, parts = self._blocks(), []
        if self.number in rates:
            name = names.rate_of(self._variable(self.number))
            blocks[name] = named.pop(name).reshape(blocks[names.strengths].shape)
        for term, some in self._by_right_hand_sides(blocks):
            (sums,) = self._summed([tangent_kernel(term, variables)], some | named, False)
            parts.append(sums.unflatten(-1, (term.shape[0], term.sides)))
        whole = torch.cat(parts, dim=-1).expand(self._as_block(zeros).shape).reshape(zeros.shape)
        return zeros + (whole if zeros.is_complex() else whole.real)

    def _rates(self, variable: Variable, rate: Tensor) -> Blocks:
        """The data that `tangent_kernel` takes for a variable."""
        return {self._term().names.rate_of(variable): rate}

    def _variable(self, key: Key) -> Variable:
        points = {"targets": "x", "sources": "y"}
        name = (
            key[0] if isinstance(key, tuple) else points.get(str(key), self._term().names.strengths)
        )
        return Variable(name, key in points, self.tensors[key].is_complex())

    def _as_block(self, result: Tensor) -> Tensor:
        points = result.shape[: self.tensors["targets"].ndim - 1]
        return result.reshape(*points, self._term().shape[0], -1)

    def _blocks(self) -> Blocks:
        sources, term = self.tensors["sources"], self._term()
        if (strengths := self.tensors.get(self.number)) is None:
            shape = *[1] * (sources.ndim - 2), sources.shape[-2], term.shape[1]
            strengths = sources.new_ones(shape)
        points = strengths.shape[: sources.ndim - 1]
        blocks = {term.names.strengths: strengths.reshape(*points, term.shape[1], -1)}
        if term.reduction != "sum":
            blocks[term.names.results] = self._as_block(self.result)
        return blocks

    @cached_property
    def _normalisers(self) -> Tensor:
        """Of a softmax."""
        own = self.operator._like([self.operator._kernels[self.number]], reduction="logsumexp")
        found = own(**keywords_of(self.tensors), progress=self.progress)
        return self._as_block(found.masked_fill(found == -torch.inf, 0))[..., 0]

    def _by_right_hand_sides(self, blocks: Blocks) -> Iterator[tuple[Term, Blocks]]:
        term = self._term()
        is_product = (
            self.interaction.is_long and term.shape == (1, 1) and term.reduction != "logsumexp"
        )
        step = MAX_COMPONENTS if is_product else max(LONGEST_WRITTEN_OUT // max(term.shape), 1)
        count = blocks[term.names.strengths].shape[-1]
        shared = {term.names.normalisers: self._normalisers} if term.reduction == "softmax" else {}
        for start in range(0, count, step):
            some = {name: b[..., start : start + step].flatten(-2) for name, b in blocks.items()}
            yield self._term(min(step, count - start)), some | shared

    def _summed(
        self, kernels: Sequence[Kernel], data: Blocks, is_swapped: bool
    ) -> Sequence[Tensor]:
        keywords, names = keywords_of(self.tensors), self._term().names
        values, sources = keywords["parameters"] | data, keywords["sources"]
        if (listed := keywords.pop(LISTED, None)) is not None:
            count = sources.shape[-2]
            kind = sources.device, torch.float32 if count <= 2**24 else torch.int64
            values[names.excluded] = listed.to(*kind)[..., None]
            values[names.own_index] = torch.arange(count).to(*kind)
        if is_swapped:
            kernels = [kernel._swapped(transpose=False) for kernel in kernels]
            for pair in (("targets", "sources"), BATCHES):
                keywords |= {a: keywords[b] for a, b in (pair, pair[::-1]) if b in keywords}
        operator = self.operator._summing(kernels, self.operator._exclude_self and listed is None)
        keywords["parameters"] = {name: values[name] for name in operator._names}
        sums = operator(**keywords, progress=self.progress)
        return sums if kernels[1:] else [sums]
