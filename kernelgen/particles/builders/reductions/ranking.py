"""The few least or greatest terms in order, with their indices."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import sympy as sp
from pytools.tag import Tag

from kernelgen.particles.builders.pairs import R_SQUARED
from kernelgen.particles.builders.reductions.extremes import NO_INDEX, ArgMin, State
from kernelgen.particles.builders.reductions.totals import Reduction
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

MOST_KEPT = 128
VALUES, INDICES = "result", "indices"
#: A longer list would not fit in registers anyway.
_LONGEST_UNROLLED = 32


class Ranking(ArgMin):
    """A sorted list. Nearly every term is beyond its last entry, and costs one comparison.

    So that one comparison orders all, a term that is not finite is kept with a negative index: an
    infinity as the largest number of its sign, and a NaN, which comes first, as -inf.
    """

    def _declare_results(self, g: int, n_targets: Expression, width: int, is_complex: bool) -> None:
        shape, types = (n_targets, width, self.count), {VALUES: None, INDICES: np.dtype(np.int64)}
        arrays = {s: self.writer.output(f"{s}{g}", shape, dtype=types[s]) for s in self.stems}
        self._lists = [*getattr(self, "_lists", []), *((arrays, k) for k in range(width))]

    @contextmanager
    def _slots(self) -> Iterator[Expression]:
        if self.count == 1:
            yield 0
            return
        unrolled = [roles.Unrolled()] * (self.count <= _LONGEST_UNROLLED)
        with self.writer.loop("slot", self.count, *unrolled) as slot:
            yield slot

    def _new_state(self) -> State:
        writer = self.writer
        least, winners = (
            writer.array("least", self.count),
            writer.array("winners", self.count, INDEX),
        )
        with self._slots() as slot:
            writer.assign(least[slot], math.inf)
            writer.assign(winners[slot], NO_INDEX)
        return [least, winners]

    def _is_distance(self, entry: sp.Expr) -> bool:
        """Its square has the same order, and spares all but the last few roots."""
        return bool(self.pairs.in_squares(entry) == sp.sqrt(R_SQUARED))

    def _key(self, entry: sp.Expr) -> sp.Expr:
        return self.sign * R_SQUARED if self._is_distance(entry) else super()._key(entry)

    def _merge(self, state: State, terms: State, fold: roles.Fold) -> None:
        writer, (term, index) = self.writer, terms
        enters = writer.variable("enters", if_(term, ">", state[0][self.count - 1], 0, 1), INDEX)
        any_enters = writer.variable("any_enters", enters, INDEX, role=roles.Vote())
        before, kept = (
            [writer.variable(f"{stem}_term", 0.0), writer.variable(f"{stem}_index", 0, INDEX)]
            for stem in ("last", "kept")
        )
        wins, has_won = (writer.variable(name, 0, INDEX) for name in ("wins", "has_won"))
        largest = float(np.finfo(writer.real_dtype).max)

        def assign(place: Expression, value: Expression, *role: Tag) -> None:
            writer.assign(place, value, *role, when=any_enters)

        key = kept[0]
        assign(key, if_(term, ">", -largest, term, if_(term, "==", term, -largest, -math.inf)))
        assign(key, if_(key, "<", largest, key, largest))
        assign(key, if_(index, "==", NO_INDEX, term, key))
        assign(index, if_(key, "==", term, index, index - NO_INDEX))
        assign(term, key)
        # After the term's own slot, each takes what the one before it had.
        with self._slots() as slot:
            for variable, array in zip(kept, state, strict=True):
                assign(variable, array[slot])
            assign(wins, if_(term, "<", kept[0], 1, 0))
            is_earlier = if_(index, "<", kept[1], 1, 0)
            tiebreak = [roles.Tiebreak()] * self._is_in_order
            assign(wins, if_(term, "==", kept[0], is_earlier, wins), *tiebreak)
            for array, new, old, last in zip(state, terms, kept, before, strict=True):
                assign(array[slot], if_(has_won, "!=", 0, last, if_(wins, "!=", 0, new, old)), fold)
                assign(last, old)
            assign(has_won, wins)

    def store(self, target: Expression) -> None:
        writer = self.writer
        for (least, winners), row, (arrays, k) in zip(
            self._states, self.rows, self._lists, strict=True
        ):
            with self._slots() as slot:
                key, winner = least[slot], winners[slot]
                special = if_(
                    key, ">", 0.0, math.inf, if_(key, ">", -math.inf, -math.inf, math.nan)
                )
                term = writer.variable("term", if_(winner, "<", 0, special, key))
                value = self.sign * Value(writer, writer.read(term))
                if self._is_distance(row[0][0]):
                    value = value.select("<", 0, value, value.call("sqrt"))
                found = {
                    VALUES: value.re,
                    INDICES: writer.variable("index", _decoded(winner), INDEX),
                }
                for stem, array in arrays.items():
                    writer.store(Value(writer, found[stem]), array, target, k, slot)


def _decoded(winner: Expression) -> Expression:
    return if_(winner, "<", 0, winner + NO_INDEX, if_(winner, "==", NO_INDEX, -1, winner))


def name_of(reductions: Sequence[str]) -> str:
    """The ranking that gives the results of these reductions, in their order."""
    return f"ranked {' and '.join(reductions)}"


def _ranking(*reductions: str) -> type[Reduction]:
    is_greatest = reductions[0].endswith("max")
    attributes = {
        "sign": -1 if is_greatest else 1,
        "stems": tuple(INDICES if name.startswith("arg") else VALUES for name in reductions),
        "formula": f"the {{count}} {'greatest' if is_greatest else 'least'} over j of {{G}}, in "
        "order, and indices has their j",
    }
    return type("Ranking", (Ranking,), attributes)


BY_NAME = {
    name_of(names): _ranking(*names)
    for value, index in (("min", "argmin"), ("max", "argmax"))
    for names in ((value,), (index,), (value, index), (index, value))
}
