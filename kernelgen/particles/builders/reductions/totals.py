"""A particle sum's strengths and results, and what every reduction over the sources has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pymbolic.primitives as p
import sympy as sp

from kernelgen.ir.spec import key_of
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import Excluded, PairWriter, Row, unless_excluded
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
    #: Their batch axes, and whether they vary along each.
    leading: tuple[bool, ...] = ()

    def tuning_key(self) -> str:
        return key_of("Strengths", self.array, self.count, self.is_complex)


def pair_weight(interaction: Interaction, strengths: Sequence[Strengths]) -> int:
    """Roughly the arithmetic operations for one pair."""
    return interaction.weight * max([1, *(given.count // 4 for given in strengths)])


class Reduction(ABC):
    """The state that a target keeps over its sources, for each kernel, row and right-hand side.

    A subclass says what it accepts, starts its state, merges a pair into it and reads it out.
    """

    #: Whether it is linear in the strengths. Only then may kernels be complex, or matrices.
    is_linear: ClassVar[bool] = False
    takes_strengths: ClassVar[bool] = False
    #: The type of a result that is the index of a source.
    index_dtype: ClassVar[np.dtype | None] = None
    #: Merges the results for two sets of sources, if the results alone allow that.
    merge: ClassVar[np.ufunc | None] = None
    #: The result in words, for the comment on its code.
    formula: ClassVar[str]
    #: The names of a kernel's results, without its number.
    stems: ClassVar[tuple[str, ...]] = ("result",)

    def __init__(
        self,
        pairs: PairWriter,
        strengths: Sequence[Strengths],
        n_targets: Expression,
        n_sources: Expression,
        count: int = 1,
    ) -> None:
        """`count` is the number of terms that a ranking keeps."""
        self.pairs, self.writer, self.count = pairs, pairs.writer, count
        self.rows: list[Row] = []
        self._strengths: dict[int, tuple[p.Variable, list[sp.Symbol]]] = {}
        self._places: list[tuple[p.Variable, int, bool]] = []
        for g, (kernel, given) in enumerate(zip(pairs.kernels, strengths, strict=True)):
            weights = self._declare(given, len(kernel[0]) * given.count, n_sources)
            is_complex = given.is_complex or pairs.interaction.is_complex[g]
            self._declare_results(g, n_targets, len(kernel) * given.count, is_complex)
            self.rows += [
                list(zip(row, weights[side :: given.count], strict=True))
                for row in kernel
                for side in range(given.count)
            ]

    def _declare_results(self, g: int, n_targets: Expression, width: int, is_complex: bool) -> None:
        result = self.writer.output(f"result{g}", (n_targets, width), is_complex, self.index_dtype)
        self._places += [(result, k, is_complex) for k in range(width)]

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

    def load_strengths(self, source: Expression) -> None:
        for array, names in self._strengths.values():
            for k, symbol in enumerate(names):
                self.pairs.values[symbol] = self.writer.fetch(
                    f"q{k}" if names[1:] else "q", array, source, k
                )

    @abstractmethod
    def start(self) -> None:
        """Declare the state of a target that has met no source."""

    @abstractmethod
    def add_pair(self, source: Expression, excluded: Excluded) -> None:
        """Merge the measured pair into the state, unless its source is the excluded one."""

    @abstractmethod
    def _results(self) -> list[Value]:
        """One for each row."""

    def store(self, target: Expression) -> None:
        for result, (array, k, _) in zip(self._results(), self._places, strict=True):
            self.writer.store(result.named("result"), array, target, k)


class Sum(Reduction):
    is_linear = takes_strengths = True
    merge, formula = np.add, "the sum over j of {G} * {q}"

    def start(self) -> None:
        self._totals = [
            [
                self.writer.variable(name, 0.0)
                for name in (("total_re", "total_im") if is_complex else ("total",))
            ]
            for _, _, is_complex in self._places
        ]

    def add_pair(self, source: Expression, excluded: Excluded) -> None:
        terms = self.pairs.terms(self.rows) if self.rows else []
        self.add([(scale, unless_excluded(term, excluded, source)) for scale, term in terms])

    def add(self, terms: Sequence[tuple[Value, Value]]) -> None:
        """Add each row's term. Its scale is applied once, at the end."""
        self._added = terms
        for totals, (_, term) in zip(self._totals, terms, strict=True):
            term.add_to(totals, roles.Sum())

    def _results(self) -> list[Value]:
        return [
            scale * Value(self.writer, *map(self.writer.read, totals[: 2 - term.is_real]))
            for totals, (scale, term) in zip(self._totals, self._added, strict=True)
        ]
