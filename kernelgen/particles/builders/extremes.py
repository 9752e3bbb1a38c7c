"""Reductions other than the sum: min, max, argmin, argmax and logsumexp."""

import math
from typing import ClassVar

import numpy as np
import pymbolic.primitives as p
import sympy as sp

from kernelgen.particles.builders.pairs import Row
from kernelgen.particles.builders.totals import Reduction, Sum
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The variables of one row. The first is the least term so far.
State = list[p.Variable]

#: The index of a dropped pair, which loses every tie.
_NO_INDEX = 2**31 - 1


class Min(Reduction):
    """A pair takes the form of a state, and two states merge. A dropped pair is infinite."""

    merge: ClassVar[np.ufunc | None] = np.minimum
    formula = "the least over j of {G}"
    #: A maximum is the minimum of the negatives.
    sign = 1

    def start(self) -> None:
        self._states = [self._new_state() for _ in self.rows]

    def _new_state(self) -> State:
        return [self.writer.variable("least", math.inf)]

    def add_pair(self, source: Expression, excluded: Expression | None) -> None:
        pairs = self.pairs
        entries = [pairs.in_squares(self.sign * pairs.conditioned(row[0][0])) for row in self.rows]
        for state, row, value in zip(self._states, self.rows, pairs.evaluate(entries), strict=True):
            terms = self._as_state(row, value, source, excluded)
            fold = roles.Fold(tuple((a.name, b.name) for a, b in zip(state, terms, strict=True)))
            self._merge(state, terms, fold)

    def _as_state(
        self, row: Row, value: Value, source: Expression, excluded: Expression | None
    ) -> State:
        writer, pairs = self.writer, self.pairs
        terms = [writer.variable("term", value.re)]
        terms += [writer.variable("index", source, INDEX)] if self.index_dtype else []
        if pairs.may_be_singular(row):
            keep, (limit, exists) = pairs.is_regular(value), pairs.limit(row[0][0], sp.S(self.sign))
            pairs.repair(terms[0], keep, exists.select("!=", 0, limit, math.inf).re)
            for index in terms[1:]:
                pairs.repair(index, keep + exists, _NO_INDEX)
        if excluded is not None:
            for variable, dropped in zip(terms, (math.inf, _NO_INDEX), strict=False):
                writer.assign(variable, if_(excluded, "==", source, dropped, variable))
        return terms

    def _merge(self, state: State, terms: State, fold: roles.Fold) -> None:
        writer, least, term = self.writer, state[0], terms[0]
        wins = writer.variable("wins", if_(term, "<", least, 1, 0), INDEX)
        earlier = if_(terms[1], "<", state[1], 1, 0) if state[1:] else wins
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

    def _results(self) -> list[Value]:
        return [self._result(*state) for state in self._states]

    def _result(self, *state: p.Variable) -> Value:
        return self.sign * Value(self.writer, self.writer.read(state[0]))


class Max(Min):
    merge, sign, formula = np.maximum, -1, "the greatest over j of {G}"


class ArgMin(Min):
    merge, index_dtype = None, np.dtype(np.int64)
    formula = "the first j with the least {G}, or -1"

    def _new_state(self) -> State:
        return [*super()._new_state(), self.writer.variable("winner", _NO_INDEX, INDEX)]

    def _result(self, *state: p.Variable) -> Value:
        index = if_(state[1], "==", _NO_INDEX, -1, state[1])
        return Value(self.writer, self.writer.variable("index", index, INDEX))


class ArgMax(ArgMin):
    sign, formula = -1, "the first j with the greatest {G}, or -1"


class LogSumExp(Min):
    """The state stands for scaled_sum * exp(-least), so that no exponent is positive."""

    takes_strengths = is_differentiable = True
    merge, sign, formula = None, -1, "the log of the sum over j of exp({G}) * {q}"

    def _new_state(self) -> State:
        return [*super()._new_state(), self.writer.variable("scaled_sum", 0.0)]

    def _as_state(
        self, row: Row, value: Value, source: Expression, excluded: Expression | None
    ) -> State:
        writer, strength = self.writer, row[0][1]
        (term,) = super()._as_state(row, value, source, excluded)
        weight = lower(writer, [strength], self.pairs.values)[0]
        if strength != 1:
            # With no weight, a large term must not push the others out of range.
            writer.assign(term, if_(weight.re, "==", 0.0, math.inf, term))
        return [term, writer.variable("weight", weight.re)]

    def _merge(self, state: State, terms: State, fold: roles.Fold) -> None:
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

    def _result(self, *state: p.Variable) -> Value:
        largest = super()._result(*state)
        return largest + Value(self.writer, self.writer.read(state[1])).call("log")


#: By the names that `reduction=` takes.
REDUCTIONS: dict[str, type[Reduction]] = {
    "sum": Sum,
    "min": Min,
    "max": Max,
    "argmin": ArgMin,
    "argmax": ArgMax,
    "logsumexp": LogSumExp,
}
