"""The strengths, running sums and results of a particle sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from kernelgen.ir.spec import key_of
from kernelgen.particles.builders.pairs import Interaction, PairWriter, Row, unless_excluded
from kernelgen.symbolic.lowering.tape import Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


@dataclass(frozen=True)
class Strengths:
    """The strengths of one kernel."""

    #: Which array of the call holds them, or None if they are all one.
    array: int | None
    #: The number of right-hand sides.
    count: int
    is_complex: bool

    def tuning_key(self) -> str:
        return key_of("Strengths", self.array, self.count, self.is_complex)


def pair_weight(interaction: Interaction, strengths: Sequence[Strengths]) -> int:
    """Roughly the arithmetic operations for one pair."""
    return interaction.weight * max(1, *(given.count // 4 for given in strengths))


class Totals:
    """One running sum for each kernel, row and right-hand side."""

    def __init__(
        self,
        pairs: PairWriter,
        strengths: Sequence[Strengths],
        n_targets: Expression,
        n_sources: Expression,
        dtype: np.dtype | None = None,
    ) -> None:
        self.pairs, self.writer = pairs, pairs.writer
        self.rows: list[Row] = []
        self._strengths: dict[int, tuple[Any, list[sp.Symbol]]] = {}
        self._places: list[tuple[Any, int, bool]] = []
        for g, (kernel, given) in enumerate(zip(pairs.interaction.kernels, strengths, strict=True)):
            weights = self._declare(given, len(kernel[0]) * given.count, n_sources)
            is_complex = given.is_complex or pairs.interaction.is_complex[g]
            width = len(kernel) * given.count
            result = self.writer.output(f"result{g}", (n_targets, width), is_complex, dtype)
            self._places += [(result, k, is_complex) for k in range(width)]
            self.rows += [
                list(zip(row, weights[side :: given.count], strict=True))
                for row in kernel
                for side in range(given.count)
            ]

    def _declare(self, given: Strengths, width: int, n_sources: Expression) -> list[sp.Expr]:
        if given.array is None:
            return [sp.S.One] * width
        if given.array not in self._strengths:
            array = self.writer.input(
                f"strengths{given.array}", (n_sources, width), given.is_complex
            )
            # The assumption keeps these apart from the user's symbols.
            names = [sp.Symbol(f"q {given.array} {k}", finite=True) for k in range(width)]
            self._strengths[given.array] = array, names
        return self._strengths[given.array][1]

    def start(self) -> None:
        self._totals = [
            [
                self.writer.variable(name, 0.0)
                for name in (("total_re", "total_im") if is_complex else ("total",))
            ]
            for _, _, is_complex in self._places
        ]

    def load_strengths(self, source: Expression) -> None:
        for array, names in self._strengths.values():
            for k, symbol in enumerate(names):
                self.pairs.values[symbol] = self.writer.fetch(
                    f"q{k}" if names[1:] else "q", array, source, k
                )

    def add_pair(self, source: Expression, excluded: Expression | None) -> None:
        terms = self.pairs.terms(self.rows)
        self.add([(scale, unless_excluded(term, excluded, source)) for scale, term in terms])

    def add(self, terms: Sequence[tuple[Value, Value]]) -> None:
        """Add each row's term. Its scale is applied once, at the end."""
        self._added = terms
        for totals, (_, term) in zip(self._totals, terms, strict=True):
            for total, part in zip(totals, term.parts(True), strict=False):
                if part != 0:
                    self.writer.assign(total, total + part, roles.Sum())

    def _results(self) -> list[Value]:
        return [
            scale * Value(self.writer, *map(self.writer.read, totals[: 2 - term.is_real]))
            for totals, (scale, term) in zip(self._totals, self._added, strict=True)
        ]

    def store(self, target: Expression) -> None:
        for result, (array, k, _) in zip(self._results(), self._places, strict=True):
            self.writer.store(result.named("result"), array, target, k)
