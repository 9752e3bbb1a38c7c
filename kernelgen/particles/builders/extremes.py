"""Reductions other than the sum: min, max, argmin, argmax and logsumexp."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from kernelgen.particles.builders.pairs import PairWriter, Row
from kernelgen.particles.builders.totals import Strengths, Totals
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

REDUCTIONS = ("sum", "min", "max", "argmin", "argmax", "logsumexp")
WIDE_INDEX = np.dtype(np.int64)

#: The index of a dropped pair, which loses every tie.
_NO_INDEX = 2**31 - 1


class Extremes(Totals):
    """A state in the place of each total. A maximum is the minimum of the negatives."""

    def __init__(
        self,
        reduction: str,
        pairs: PairWriter,
        strengths: Sequence[Strengths],
        n_targets: Expression,
        n_sources: Expression,
    ) -> None:
        self.reduction, self._wants_index = reduction, reduction.startswith("arg")
        self._sign = 1 if reduction.endswith("min") else -1
        super().__init__(
            pairs, strengths, n_targets, n_sources, WIDE_INDEX if self._wants_index else None
        )

    def start(self) -> None:
        variable = self.writer.variable
        self._states = [[variable("least", math.inf)] for _ in self.rows]
        for state in self._states:
            if self._wants_index:
                state.append(variable("winner", _NO_INDEX, INDEX))
            elif self.reduction == "logsumexp":
                state.append(variable("scaled_sum", 0.0))

    def add_pair(self, source: Expression, excluded: Expression | None) -> None:
        pairs = self.pairs
        entries = [pairs.in_squares(self._sign * pairs.conditioned(row[0][0])) for row in self.rows]
        values = pairs.evaluate(entries)
        for state, row, value in zip(self._states, self.rows, values, strict=True):
            terms = self._terms(row, value, source, excluded)
            fold = roles.Fold(tuple((a.name, b.name) for a, b in zip(state, terms, strict=True)))
            (self._add_exponential if self.reduction == "logsumexp" else self._keep_least)(
                state, terms, fold
            )

    def _terms(self, row: Row, value: Value, source: Expression, excluded: Any) -> list[Any]:
        """The pair in the form of a state. A dropped one is infinite, and has no index."""
        writer, pairs, ((entry, strength),) = self.writer, self.pairs, row
        term = writer.variable("term", value.re)
        terms = [term, writer.variable("index", source, INDEX)][: 1 + self._wants_index]
        if pairs.may_be_singular(row):
            keep, (limit, exists) = pairs.is_regular(value), pairs.limit(entry, sp.S(self._sign))
            pairs.repair(term, keep, exists.select("!=", 0, limit, math.inf).re)
            for index in terms[1:]:
                pairs.repair(index, keep + exists, _NO_INDEX)
        if excluded is not None:
            for variable, dropped in zip(terms, (math.inf, _NO_INDEX), strict=False):
                writer.assign(variable, if_(excluded, "==", source, dropped, variable))
        if self.reduction == "logsumexp":
            weight = lower(writer, [strength], pairs.values)[0]
            if strength != 1:
                # With no weight, a large term must not push the others out of range.
                writer.assign(term, if_(weight.re, "==", 0.0, math.inf, term))
            terms.append(writer.variable("weight", weight.re))
        return terms

    def _keep_least(self, state: list[Any], terms: list[Any], fold: roles.Fold) -> None:
        writer, least, term = self.writer, state[0], terms[0]
        wins = writer.variable("wins", if_(term, "<", least, 1, 0), INDEX)
        earlier = if_(terms[1], "<", state[1], 1, 0) if self._wants_index else wins
        # A NaN wins, as in NumPy. Among finite terms in order, the earlier has won already.
        rare = if_(
            term,
            "==",
            term,
            if_(term, "==", least, earlier, wins),
            if_(least, "==", least, 1, earlier),
        )
        writer.assign(wins, rare, roles.Repair())
        for kept, offered in zip(state, terms, strict=True):
            writer.assign(kept, if_(wins, "!=", 0, offered, kept), fold)

    def _add_exponential(self, state: list[Any], terms: list[Any], fold: roles.Fold) -> None:
        """The state stands for scaled_sum * exp(-least), so that no exponent is positive."""
        writer = self.writer
        least, total, term, weight = (Value(writer, writer.read(v)) for v in (*state, *terms))
        ratio = writer.variable(
            "ratio", ((term - least).call("abs") * -math.log2(math.e)).call("exp2").re
        )
        writer.assign(ratio, if_(term.re, "==", least.re, 1.0, ratio), roles.Repair())
        smaller = Value(writer, writer.read(ratio))
        larger_part, smaller_part = (
            term.select("<", least, weight, total),
            term.select("<", least, total, weight),
        )
        writer.assign(state[1], (larger_part + smaller * smaller_part).re, fold)
        writer.assign(state[0], term.select("<", least, term, least).re, fold)

    def _results(self) -> list[Value]:
        writer, results = self.writer, []
        for least, *other in self._states:
            if self._wants_index:
                index = writer.variable(
                    "index", if_(other[0], "==", _NO_INDEX, -1, other[0]), INDEX
                )
                results.append(Value(writer, index))
                continue
            result = self._sign * Value(writer, writer.read(least))
            results.append(sum((Value(writer, writer.read(s)).call("log") for s in other), result))
        return results
