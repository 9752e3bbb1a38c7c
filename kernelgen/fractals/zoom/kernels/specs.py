"""The two kernels of a deep zoom: one follows the orbits, and one measures their escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pymbolic.primitives as p
import sympy as sp

from kernelgen.fractals import measures
from kernelgen.fractals.iteration import EscapeSpec, Pixel
from kernelgen.fractals.orbit import SPACING, UNIT, is_set
from kernelgen.fractals.zoom.formulas.difference import Difference
from kernelgen.fractals.zoom.kernels.follow import SKIPS, STEPS, Follower
from kernelgen.fractals.zoom.kernels.steppers import WideStepper, WideVariable
from kernelgen.fractals.zoom.wide import WideValue
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


@dataclass(frozen=True)
class DeepSpec(EscapeSpec):
    """Between launches, each orbit is at a point that is inside, or at its start.

    `wide_states` then holds delta, its tangents and the landing that it is compared with, `places`
    its row of the reference and the steps that it has taken, and `steps_left` 0 if it has ended.
    """

    @property
    def n_states(self) -> int:
        return 3 * (2 + len(self.directions))

    def meanings(self) -> dict[str, str]:
        return super().meanings() | {
            "spacing_re": "the distance between two columns, over 2^spacing_exponent",
            "spacing_im": "that between two rows, likewise",
            "shift_exponent": "the exponent of a power of two that no shift exceeds",
            "first_turn": "the turns that earlier launches have taken",
            "n_leaps": "the most blocks of steps in lockstep, and 0 after the first launch",
            "n_turns": f"those of this one, each up to {SKIPS} skips and {STEPS} plain steps",
            "n_steps": f"{measures.SETTLING + 3}",
        }

    def _stepper(
        self, writer: KernelWriter, values: Mapping[sp.Symbol, Value], pixel: Pixel
    ) -> WideStepper:
        # Derivatives by the pixel, since those by c would overflow.
        known, difference = {**values, UNIT: values[SPACING]}, cast(Difference, self.difference)
        return WideStepper(writer, difference, self.directions, known, pixel.images)


def _fetched(writer: KernelWriter, states: p.Variable, pixel: Pixel, k: int) -> WideValue:
    re, im, exponent = (writer.fetch("stored", states, 3 * k + j, *pixel.index) for j in range(3))
    return WideValue(re + 1j * im, exponent)


def _names(count: int) -> list[str]:
    return ["d" * (k > 0) + "delta" for k in range(count)]


@dataclass(frozen=True)
class FollowSpec(DeepSpec):
    @property
    def results(self) -> dict[str, str]:
        return super().results if self.outputs == ("count",) else {}

    def describe(self) -> list[str]:
        how = "Each orbit is followed as its difference from a reference, which the host tabulates."
        return [*super().describe(), how, "Launch this until steps_left is 0 for every pixel."]

    def _values(
        self, writer: KernelWriter, values: Mapping[sp.Symbol, Value], pixel: Pixel
    ) -> list[Value]:
        wide, index = self._stepper(writer, values, pixel), pixel.index
        states = writer.updated("wide_states", (self.n_states, *pixel.shape))
        places = writer.updated("places", (2, *pixel.shape), dtype=INDEX)
        left = writer.updated("steps_left", pixel.shape, dtype=INDEX)

        nothing = WideValue(Value(writer, np.nan), Value(writer, 0.0))
        starts = [*wide.starts(), nothing]
        names = [*_names(len(starts) - 1), "saved"]
        *state, saved = variables = list(map(WideVariable, names, starts))
        place, count, alive = (
            writer.variable(name, start, INDEX)
            for name, start in (("place", wide.spans[0][0]), ("count", 0), ("alive", 1))
        )
        follower = Follower(wide, state, place, count, pixel.images)
        resumes = writer.variable("resumes", follower.first_turn, INDEX)
        for k, variable in enumerate(variables):
            variable.assign(_fetched(writer, states, pixel, k), resumes)
        for variable, entry in (
            (place, places[(0, *index)]),
            (count, places[(1, *index)]),
            (alive, left[index]),
        ):
            stored = writer.load("stored", entry, INDEX)
            writer.assign(variable, p.If(is_set(resumes), stored, variable))
        _, inside = wide.look(writer.read(place, "at"), state[0].read())
        has_begun = writer.variable("has_begun", p.If(inside, 1, 0), INDEX)
        writer.assign(alive, p.If(is_set(alive), has_begun, 0))

        follower.run(alive, saved if self.stops_at_cycles else None)

        for k, part in enumerate(part for variable in variables for part in variable.parts):
            writer.assign(states[(k, *index)], part)
        max_iter = follower.max_iter
        writer.assign(alive, p.If(is_set(alive), max_iter - count, 0))
        for entry, value in (
            (places[(0, *index)], place),
            (places[(1, *index)], count),
            (left[index], alive),
        ):
            writer.assign(entry, value)
        writer.assign(count, count + p.If(p.Comparison(count, "<", max_iter), has_begun, 0))
        return [Value(writer, count)] * len(self.results)


@dataclass(frozen=True)
class MeasureSpec(DeepSpec):
    def describe(self) -> list[str]:
        return [*super().describe(), "Each orbit goes on from its last point that is inside."]

    def tuning_key(self) -> None:
        return None

    def _values(
        self, writer: KernelWriter, values: Mapping[sp.Symbol, Value], pixel: Pixel
    ) -> list[Value]:
        orbit = _ResumedOrbit(self._stepper(writer, values, pixel), values, pixel, self.n_states)
        return self._measure(orbit)


class _ResumedOrbit:
    """As a `measures.Followed`, in floats, an orbit that is stepped in wide numbers."""

    def __init__(
        self, wide: WideStepper, values: Mapping[sp.Symbol, Value], pixel: Pixel, n_states: int
    ) -> None:
        self.wide, self.values, self.n_tangents = wide, values, len(wide.directions)
        self.writer = writer = wide.writer
        states = writer.input("wide_states", (n_states, *pixel.shape))
        places = writer.input("places", (2, *pixel.shape), dtype=INDEX)
        self.state = [
            WideVariable(name, _fetched(writer, states, pixel, k))
            for k, name in enumerate(_names(1 + self.n_tangents))
        ]
        self.place = writer.variable("place", places[(0, *pixel.index)], INDEX)
        self._taken = places[(1, *pixel.index)]
        self._present: Sequence[WideValue] = []

    def run_blocks(self, count: p.Variable, max_iter: p.Variable) -> Value:
        self.writer.assign(count, self._taken)
        return Value(self.writer, self.writer.variable("taken", self._taken, role=roles.ByLane()))

    def look(self) -> tuple[Value, p.Comparison]:
        self._present, self._row = (
            [each.read() for each in self.state],
            self.writer.read(self.place, "at"),
        )
        z, inside = self.wide.look(self._row, self._present[0])
        return z.rounded().named("orbit"), inside

    def tangents(self) -> list[Value]:
        return [each.rounded() for each in self._present[1:]]

    def unit_in(self, pixels: bool) -> Value:
        return Value(self.writer, 1.0) if pixels else self.wide.values[UNIT].rounded()

    def advance(self, running: p.Variable) -> None:
        stepped = self.wide.step(self._present, self.place, self.wide.columns(self._row))
        self.writer.assign(self.place, stepped.row + running)
        for variable, value in zip(self.state, stepped.state, strict=True):
            variable.assign(value.normal())
