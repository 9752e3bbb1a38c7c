"""Reductions of exp(G) that cannot overflow: logsumexp and softmax."""

import math
from itertools import groupby

import pymbolic.primitives as p

from kernelgen.particles.builders.pairs import Beyond, Excluded, Row, unless_excluded
from kernelgen.particles.builders.reductions.extremes import Min, State
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


class LogSumExp(Min):
    """The state stands for scaled_sum * exp(-least), so that no exponent is positive."""

    takes_strengths = True
    merge, sign, formula = None, -1, "the log of the sum over j of exp({G}) * {q}"

    def _new_state(self) -> State:
        return [*super()._new_state(), self.writer.variable("scaled_sum", 0.0)]

    def _as_state(self, row: Row, value: Value, source: Expression, excluded: Excluded) -> State:
        writer, strength = self.writer, row[0][1]
        (term,) = super()._as_state(row, value, source, excluded)
        weight = lower(writer, [strength], self.pairs.values)[0]
        if isinstance(excluded, Beyond):
            # A strength out of reach may be NaN.
            weight = unless_excluded(weight, excluded, source)
        if strength != 1:
            # With no weight, a large term must not push the others out of range.
            writer.assign(term, if_(weight.re, "==", 0.0, math.inf, term))
        return [term, writer.variable("weight", weight.re)]

    def _merge(self, state: State, terms: State, fold: roles.Fold) -> None:
        writer = self.writer
        (least, *totals), (term, *weights) = (
            [Value(writer, writer.read(v)) for v in variables] for variables in (state, terms)
        )
        ratio = writer.variable(
            "ratio", ((term - least).call("abs") * -math.log2(math.e)).call("exp2").re
        )
        writer.assign(ratio, if_(term.re, "==", least.re, 1.0, ratio), roles.Repair())
        smaller = Value(writer, writer.read(ratio))
        for variable, total, weight in zip(state[1:], totals, weights, strict=True):
            larger_part = term.select("<", least, weight, total)
            smaller_part = term.select("<", least, total, weight)
            writer.assign(variable, (larger_part + smaller * smaller_part).re, fold)
        writer.assign(state[0], term.select("<", least, term, least).re, fold)

    def _result(self, *state: p.Variable) -> Value:
        largest = super()._result(*state)
        return largest + Value(self.writer, self.writer.read(state[1])).call("log")


class Normaliser(LogSumExp):
    """The two parts of a logsumexp. In their sum, the larger would round the other away."""

    formula = "the greatest {G} over j, and the sum of exp({G} less that)"

    def _declare_results(self, g: int, n_targets: Expression, width: int, is_complex: bool) -> None:
        super()._declare_results(g, n_targets, 2 * width, is_complex)

    def _results(self) -> list[Value]:
        states = ([Value(self.writer, self.writer.read(v)) for v in s] for s in self._states)
        return [
            least.select("==", math.inf, without_pairs, part)
            for least, total in states
            for without_pairs, part in ((0, -least), (1, total))
        ]


class Softmax(LogSumExp):
    """The right-hand sides of one formula share its exponential, and the sum of its weights."""

    formula = "the mean over j of {q}, with the weights exp({G})"

    def start(self) -> None:
        groups = [[*rows] for _, rows in groupby(self.rows, lambda row: row[0][0])]
        self.rows = [[entry for (entry,) in rows] for rows in groups]
        self._states = [
            [*self._new_state(), *(self.writer.variable("scaled_values", 0.0) for _ in row)]
            for row in self.rows
        ]

    def _as_state(self, row: Row, value: Value, source: Expression, excluded: Excluded) -> State:
        writer = self.writer
        (term,) = Min._as_state(self, row[:1], value, source, excluded)
        terms = [term, writer.variable("weight", 1.0)]
        for strength in lower(writer, [strength for _, strength in row], self.pairs.values):
            terms.append(writer.variable("weighted", strength.re))
            # The value of a pair that is left out may be NaN.
            writer.assign(terms[-1], if_(term, "==", math.inf, 0.0, terms[-1]), roles.Repair())
        return terms

    def _results(self) -> list[Value]:
        states = ([Value(self.writer, self.writer.read(v)) for v in s] for s in self._states)
        return [
            least.select("==", math.inf, 0, value / total)
            for least, total, *values in states
            for value in values
        ]
