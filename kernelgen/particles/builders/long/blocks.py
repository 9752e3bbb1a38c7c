"""The steps of a sum or a matrix over long vectors, for one block of pairs.

Tiled kernels fill the block with the sums over components, and the usual kernel on pairs reads
those. A long column, or many right-hand sides, is one more tiled kernel, which takes a weight for
each pair.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from kernelgen.ir.dtypes import number_type
from kernelgen.ir.parameters import code_name
from kernelgen.ir.plan import Launch, Scratch, Size, Step
from kernelgen.particles.builders.chunks import Work, launch_on
from kernelgen.particles.builders.clouds import Clouds
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.long import limits
from kernelgen.particles.builders.long.pairs import sums_read
from kernelgen.particles.builders.long.specs import (
    ColumnsSpec,
    ComponentSumsSpec,
    MergePartsSpec,
    PairValuesSpec,
    pair_value,
)
from kernelgen.particles.builders.matrices import MatrixSpec
from kernelgen.particles.builders.passes import SIDES_AT_ONCE, of_kernels
from kernelgen.particles.builders.reductions.totals import Strengths, pair_weight
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.kernels.long_vectors import fixed_parts, linear_terms, with_running
from kernelgen.particles.kernels.symbols import R, components, running
from kernelgen.symbolic import formula
from kernelgen.symbolic.notation import ComponentSum, LongColumn

#: More would not fit in the registers of a tile.
_SUMS_AT_ONCE = 3
#: A tile adds up so many sources with no care for rounding.
_PART = 256
#: The values of the pairs are computed in parts of at least so many sources, and at most so many.
_SHORTEST_PART, _MOST_PARTS = 64, 1024

_STRENGTHS, _NORMALISER = "<strengths>", "<normaliser>"
#: Kernels on pairs read it from memory, as they do any sum over components.
_EXPONENT = ComponentSum(sp.Symbol("<exponent>"), 1)


def sides_at_once(spec: SumSpec) -> list[int]:
    """The right-hand sides that each kernel takes in one pass."""

    def limit(entries: Sequence[sp.Expr], given: Strengths) -> int:
        if isinstance(entries[0], LongColumn):
            return 1
        is_product = len(entries) == 1 and spec.reduction in ("sum", "softmax")
        return max(given.count, 1) if is_product else SIDES_AT_ONCE

    kernels = ([entry for row in kernel for entry in row] for kernel in spec.interaction.kernels)
    return list(map(limit, kernels, spec.strengths))


@lru_cache(maxsize=256)
def sum_work(spec: SumSpec, most_sources: int) -> Work:
    block, others = _Block(spec.real_dtype, spec.interaction, spec.clouds, most_sources), []
    block.sums_for(spec.interaction)
    for g, (kernel, given) in enumerate(zip(spec.interaction.kernels, spec.strengths, strict=True)):
        if isinstance(kernel[0][0], LongColumn) or given.count > SIDES_AT_ONCE:
            block.add_product(of_kernels(spec, [g]), f"result{g}")
        else:
            others.append(g)
    if others:
        own = {f"{s}{k}": f"{s}{g}" for k, g in enumerate(others) for s in spec.kind.stems}
        block.add_reduction(of_kernels(spec, others), own)
    return block.work()


@lru_cache(maxsize=256)
def matrix_work(spec: MatrixSpec, most_sources: int) -> Work:
    block = _Block(spec.real_dtype, spec.interaction, spec.clouds, most_sources)
    sums = block.sums_for(spec.interaction)
    block.add(spec, ("n_targets", "n_sources"), (), spec.interaction.weight, sums, bool(sums))
    return block.work()


def _numbered(stem: str, arrays: Iterable[str]) -> dict[str, str]:
    return {f"{stem}{k}": name for k, name in enumerate(arrays)}


class _Block:
    """Each sum over components is computed once, however many kernels read it."""

    def __init__(
        self, real_dtype: np.dtype, interaction: Interaction, clouds: Clouds, most_sources: int
    ) -> None:
        self.real_dtype, self.interaction, self.clouds = real_dtype, interaction, clouds
        self.most_sources, (self.targets, self.sources) = most_sources, clouds.pairs[-2:]
        self._steps: list[Step] = []
        self._sums: dict[sp.Expr, str] = {}
        self._weight, self._numbers, self._jobs = 0.0, 0.0, 1

    def work(self) -> Work:
        return Work(self._steps, self._weight, self._numbers, self._jobs)

    def add(
        self,
        spec: ColumnsSpec
        | ComponentSumsSpec
        | MatrixSpec
        | MergePartsSpec
        | PairValuesSpec
        | SumSpec,
        each: Size,
        terms: Size,
        weight: float,
        arrays: Mapping[str, str],
        is_auxiliary: bool = True,
        parts: int | None = None,
    ) -> Launch:
        launch = launch_on(self.clouds, spec, each, terms, weight, parts)
        launch.arrays, launch.is_auxiliary = arrays, is_auxiliary
        self._weight += weight * getattr(spec, "length", 1)
        self._steps.append(launch)
        return launch

    def _scratch(self, shape: Size, is_complex: bool) -> str:
        name = f"block{len(self._steps)}"
        self._steps.append(Scratch({name: (shape, number_type(self.real_dtype, is_complex))}))
        return name

    def _pair_arrays(self, are_complex: Sequence[bool]) -> list[str]:
        self._numbers += len(are_complex) + sum(are_complex)
        return [self._scratch(self.clouds.pairs, is_complex) for is_complex in are_complex]

    # Sums over components

    def sums_for(self, interaction: Interaction) -> dict[str, str]:
        """The arrays that a kernel on pairs reads, by its own names for them."""
        wanted = sums_read(interaction) if interaction.is_long else {}
        # The inner ones of nested sums come first, since the outer ones would ask for them.
        sums = sorted(wanted.values(), key=lambda each: each.count(ComponentSum))
        while missing := [each for each in sums if each not in self._sums]:
            first = missing[0]
            alike = [s for s in missing if s.args[1] == first.args[1] and not _is_nested(s)]
            self._add_sums(alike[:_SUMS_AT_ONCE] if first in alike else [first])
        return {name: self._sums[each] for name, each in wanted.items()}

    def _add_sums(self, sums: Sequence[sp.Expr]) -> None:
        terms, length = [each.args[0] for each in sums], int(sums[0].args[1])
        interaction, arrays = self._with_pair_values(self.interaction.of_formulas(terms), {})
        spec = ComponentSumsSpec(self.real_dtype, interaction, self.clouds, length, len(arrays))
        results = self._pair_arrays(interaction.is_complex)
        self._sums |= zip(sums, results, strict=True)
        arrays |= _numbered("component_sums", results)
        self.add(
            spec, (self.targets, self.sources), (length,), _weight_of(interaction), arrays, False
        )

    def _with_pair_values(
        self, interaction: Interaction, weights: Mapping[str, bool]
    ) -> tuple[Interaction, dict[str, str]]:
        """The formulas with a symbol for each part that is alike for all components.

        Also returns those parts' arrays, after the `weights`, which say whether they are complex.
        """
        fixed, terms = set(map(sp.Symbol, interaction.parameters)), interaction.entries
        parts = {p: None for t in terms for p in fixed_parts(t) if not p.free_symbols <= fixed}
        arrays = {**weights, **self._pair_values(self.interaction.of_formulas(parts), "none", {})}
        symbols = {part: pair_value(k) for k, part in enumerate(parts, len(weights))}
        names = {pair_value(k).name for k, is_complex in enumerate(arrays.values()) if is_complex}
        interaction = replace(interaction, complex_names=interaction.complex_names | names)
        formulas = (with_running(term, symbols) for term in terms)
        return interaction.of_formulas(formulas), _numbered("pair_values", arrays)

    def _pair_values(
        self,
        interaction: Interaction,
        exclusion: str,
        aliases: Mapping[str, str],
        is_exponent: bool = False,
    ) -> dict[str, bool]:
        """An array for each formula, and whether it is complex."""
        if not interaction.kernels:
            return {}
        sums, clouds = self.sums_for(interaction), self.clouds.with_aliases(aliases)
        spec = PairValuesSpec(self.real_dtype, interaction, clouds, exclusion, is_exponent)
        results = self._pair_arrays(interaction.is_complex)
        arrays, weight = (
            {**sums, **aliases, **_numbered("pair_values", results)},
            interaction.weight,
        )
        if clouds.is_flat:
            self.add(spec, (self.targets, self.sources), (1,), weight, arrays)
        else:
            length = max(math.ceil(self.most_sources / _MOST_PARTS), _SHORTEST_PART)
            self._jobs = math.ceil(self.most_sources / length)
            launch = self.add(spec, (self.targets,), (length,), weight, arrays, parts=self._jobs)
            launch.scalars["part_length"] = launch.typical["source_count"] = length
        return dict(zip(results, interaction.is_complex, strict=True))

    # Results

    def add_reduction(self, spec: SumSpec, results: Mapping[str, str]) -> None:
        sums, weight = (
            self.sums_for(spec.interaction),
            pair_weight(spec.interaction, spec.strengths),
        )
        self.add(spec, (self.targets,), (self.sources,), weight, {**sums, **results}, bool(sums))

    def add_product(self, spec: SumSpec, result: str) -> None:
        """The spec's one kernel is a long column, or has many right-hand sides."""
        interaction, (entry,), (given,) = spec.interaction, spec.interaction.entries, spec.strengths
        aliases: dict[str, str] = {}

        def as_data(side: str, name: str, width: int, array: str, is_complex: bool) -> Interaction:
            aliases[code_name(side, len(getattr(interaction, f"{side}_data")), name)] = array
            declared = interaction.declared.with_data(side, {name: width})
            return replace(
                interaction,
                source_data=declared.source_data,
                target_data=declared.target_data,
                complex_names=interaction.complex_names | ({name} if is_complex else set()),
            )

        if given.array is not None:
            array = f"strengths{given.array}"
            interaction = as_data("source", _STRENGTHS, given.count, array, given.is_complex)
        # A weight of zero must silence the strength of a pair that is masked or dropped.
        is_guarded = spec.exclusion != "none" or not (
            isinstance(entry, LongColumn) or limits.counts_every_pair(entry, interaction.dim)
        )
        if spec.reduction == "softmax":
            entry = self._stored(spec.interaction)
            normaliser = self._normaliser(
                replace(spec, interaction=spec.interaction.of_formulas([entry]))
            )
            interaction = as_data("target", _NORMALISER, 2, normaliser, False)
            largest, total = components(_NORMALISER, 2)
            entry = sp.exp(entry - largest, evaluate=False) / total
        if isinstance(entry, LongColumn):
            strength = sp.S.One if given.array is None else sp.Symbol(_STRENGTHS)
            terms = {
                part: factor * strength for part, factor in linear_terms(entry.args[0]).items()
            }
            terms, length = terms or {sp.S.One: sp.S.Zero}, int(entry.args[1])
            if limits.has_no_limit(entry.args[0], interaction.dim):
                terms = {p: sp.Piecewise((f, R**2 > 0), (0, True)) for p, f in terms.items()}
        else:
            terms, length = {running(_STRENGTHS): entry}, given.count

        weights = self._pair_values(
            interaction.of_formulas(terms.values()), spec.exclusion, aliases
        )
        factors, arrays = self._with_pair_values(interaction.of_formulas(terms), weights)
        columns = ColumnsSpec(
            self.real_dtype,
            factors,
            self.clouds.with_aliases(aliases),
            length,
            len(arrays),
            # With longer parts, their sums take no more memory than two values of each pair.
            part_length=_PART * math.ceil(length / (2 * _PART)),
            is_guarded=is_guarded or not all(f.is_polynomial() for f in factors.entries),
            is_complex=given.is_complex or spec.interaction.is_complex[0],
        )
        self._add_columns(columns, aliases | arrays, result)

    def _add_columns(self, spec: ColumnsSpec, arrays: Mapping[str, str], result: str) -> None:
        length = max(self.most_sources, 1) if self.clouds.is_flat else spec.part_length
        count, each = math.ceil(self.most_sources / length), (self.targets, spec.length)
        parts = {"parts": self._scratch((*self.clouds.lengths, count, *each), spec.is_complex)}
        self._numbers += (1 + spec.is_complex) * spec.length * count / max(self.most_sources, 1)
        weight = _weight_of(spec.interaction) + len(spec.interaction.kernels)
        launch = self.add(spec, each, (length,), weight, {**arrays, **parts}, False, count)
        launch.typical["source_count"] = self.most_sources // max(count, 1)
        merge = MergePartsSpec(self.real_dtype, self.clouds, spec.length, spec.is_complex)
        self.add(merge, each, (), 0, parts | {"result": result}).scalars["n_parts"] = count

    def _stored(self, exponent: Interaction) -> sp.Expr:
        """A stand-in for the formula. Computed twice, it might round to more than its greatest."""
        (self._sums[_EXPONENT],) = self._pair_values(exponent, "none", {}, is_exponent=True)
        return _EXPONENT

    def _normaliser(self, spec: SumSpec) -> str:
        clouds = () if self.clouds.is_ragged else self.clouds.lengths
        name = self._scratch((*clouds, "n_targets", 2), False)
        spec = replace(spec, reduction="normaliser", strengths=(Strengths(None, 1, False),))
        self.add_reduction(spec, {"result0": name})
        return name


def _is_nested(total: sp.Expr) -> bool:
    return bool(total.args[0].has(R, ComponentSum))


def _weight_of(interaction: Interaction) -> float:
    """The operations for one component, where a product and a sum are one."""
    return formula.weight(interaction.entries) / 2 + 1
