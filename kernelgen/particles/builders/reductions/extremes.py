"""The least or the greatest term, or its index."""

import math
from typing import ClassVar

import numpy as np
import pymbolic.primitives as p
import sympy as sp

from kernelgen.particles.builders.pairs import Beyond, Excluded, Row
from kernelgen.particles.builders.reductions.totals import Reduction
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The variables of one row. The first is the least term so far.
State = list[p.Variable]

#: The index of a dropped pair, which loses every tie.
NO_INDEX = 2**31 - 1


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

    def add_pair(self, source: Expression, excluded: Excluded) -> None:
        pairs, self._is_in_order = self.pairs, not isinstance(excluded, Beyond)
        values = pairs.evaluate([self._key(row[0][0]) for row in self.rows])
        for state, row, value in zip(self._states, self.rows, values, strict=True):
            terms = self._as_state(row, value, source, excluded)
            fold = roles.Fold(tuple((a.name, b.name) for a, b in zip(state, terms, strict=True)))
            self._merge(state, terms, fold)

    def _key(self, entry: sp.Expr) -> sp.Expr:
        """What the pairs are ordered by, the least first."""
        return self.pairs.in_squares(self.sign * self.pairs.conditioned(entry))

    def _as_state(self, row: Row, value: Value, source: Expression, excluded: Excluded) -> State:
        writer, pairs = self.writer, self.pairs
        terms = [writer.variable("term", value.re)]
        terms += [writer.variable("index", source, INDEX)] if self.index_dtype else []
        if pairs.may_be_singular(row):
            keep, (limit, exists) = pairs.is_regular(value), pairs.limit(row[0][0], sp.S(self.sign))
            pairs.repair(terms[0], keep, exists.select("!=", 0, limit, math.inf).re)
            for index in terms[1:]:
                pairs.repair(index, keep + exists, NO_INDEX)
        if excluded is not None:
            test = excluded, "==", source
            if isinstance(excluded, Beyond):
                test = excluded.squared.re, ">", excluded.limit.re
            for variable, dropped in zip(terms, (math.inf, NO_INDEX), strict=False):
                writer.assign(variable, if_(*test, dropped, variable))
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
        writer.assign(wins, rare, *[roles.Repair()] * self._is_in_order)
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
        return [*super()._new_state(), self.writer.variable("winner", NO_INDEX, INDEX)]

    def _result(self, *state: p.Variable) -> Value:
        index = if_(state[1], "==", NO_INDEX, -1, state[1])
        return Value(self.writer, self.writer.variable("index", index, INDEX))


class ArgMax(ArgMin):
    sign, formula = -1, "the first j with the greatest {G}, or -1"
