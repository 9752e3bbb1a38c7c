"""The loops that take a pixel of a deep zoom to the last point of its orbit that is inside.

They take *turns*. In each, the pixel first skips while its difference is small: it takes one
exact step in wide numbers, and then the longest skip that holds. Then it takes plain steps in
floats, until one would end outside or make the difference small again. So SIMD lanes, and a GPU's
threads, do the same kind of work at the same time.
"""

from collections.abc import Sequence

import numpy as np
import pymbolic.primitives as p

from kernelgen.fractals.orbit import UNIT, Variable, is_set, taxicab
from kernelgen.fractals.zoom.formulas.difference import SHIFT
from kernelgen.fractals.zoom.kernels.lockstep import run_in_lockstep
from kernelgen.fractals.zoom.kernels.steppers import (
    FloatStepper,
    WideStepper,
    WideVariable,
    wide_entry,
)
from kernelgen.fractals.zoom.references import series
from kernelgen.fractals.zoom.references.slopes import applied
from kernelgen.fractals.zoom.wide import NOTHING, WideValue
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The most of each in a turn.
SKIPS, STEPS = 32, 128
#: A skip of this length is worth trying another.
_PAYING = 10


class Follower:
    def __init__(
        self,
        wide: WideStepper,
        state: Sequence[WideVariable],
        place: p.Variable,
        count: p.Variable,
        images: tuple[Expression, Expression],
    ) -> None:
        """`state` is delta and its tangents at the row `place`, after `count` steps."""
        self.wide, self.writer, self.floats = wide, wide.writer, FloatStepper(wide)
        self.state, self.place, self.count = state, place, count
        writer, (image, n_images) = self.writer, images
        self.max_iter, self.first_turn = writer.size("max_iter"), writer.size("first_turn")
        bands = writer.input("bands", (n_images, 2))
        self.floor, self.ceiling = (
            writer.fetch(name, bands, image, k) for k, name in enumerate(("floor", "ceiling"))
        )

    def run(self, alive: p.Variable, saved: WideVariable | None) -> None:
        """Take this launch's turns. `alive` is cleared where the orbit has ended.

        With `saved`, an orbit that repeats itself goes straight to the end.
        """
        writer = self.writer
        floor = self.floor.call("two_to")
        run_in_lockstep(self.floats, self.state, self.place, self.count, alive, floor)
        with writer.loop("turn", writer.size("n_turns")) as turn:
            writer.assign(alive, p.If(self._has_steps_left(), alive, 0), roles.Exit())
            unknown = WideValue(Value(writer, np.nan, np.nan), Value(writer, np.nan))
            landing = WideVariable("landing", unknown) if saved else None
            self._skip_on(alive, landing)
            self._step_on(alive, landing)
            if saved and landing:
                self._stop_at_cycle(landing, saved, self.first_turn + turn)

    def _has_steps_left(self) -> p.Comparison:
        return p.Comparison(self.count, "<", self.max_iter)

    def _skip_on(self, alive: p.Variable, landing: WideVariable | None) -> None:
        writer, wide = self.writer, self.wide
        skipping = writer.variable("skipping", alive, INDEX)
        with writer.loop("wide_step", SKIPS):
            writer.comment("An exact step in wide numbers, and the longest skip that holds.")
            columns = wide.columns(writer.read(self.place, "at"))
            stepped = wide.step([each.read() for each in self.state], self.place, columns)
            if landing:
                writer.assign(stepped.has_rebased, p.If(is_set(skipping), stepped.has_rebased, 0))
                landing.assign(stepped.delta, stepped.has_rebased)
            state, length = self._skip([each.normal() for each in stepped.state], stepped.row)
            row = writer.variable("to", stepped.row + length + 1, INDEX)
            _, inside = wide.look(writer.read(row, "at"), state[0])
            writer.assign(alive, p.If(inside, alive, alive - skipping))
            writer.assign(skipping, p.If(inside, skipping, 0))
            for variable, value in zip(self.state, state, strict=True):
                variable.assign(value, skipping)
            writer.assign(self.place, p.If(is_set(skipping), row, self.place))
            writer.assign(self.count, p.If(is_set(skipping), self.count + length + 1, self.count))
            writer.assign(skipping, p.If(self._has_steps_left(), skipping, 0))
            is_small = p.Comparison(state[0].exponent.re, "<", self.ceiling.re)
            has_paid = p.If(p.Comparison(length, ">=", _PAYING), skipping, 0)
            writer.assign(skipping, p.If(is_small, skipping, has_paid), roles.Exit())

    def _longest_skip(
        self, exponent: Value, row: p.Variable, n_skips: p.Variable
    ) -> tuple[p.Variable, p.Variable, Value]:
        """Its place, its length and its radius."""
        writer = self.writer
        firsts = writer.input("first_skips", (self.wide.n_rows,), dtype=INDEX)
        radii = writer.input("skip_radii", (n_skips,))
        lengths = writer.input("skip_lengths", (n_skips,), dtype=INDEX)
        skip = writer.variable("skip", firsts[writer.read(row, "at")], INDEX)
        radius, holds = writer.variable("skip_radius", -NOTHING), writer.variable("holds", 1, INDEX)
        with writer.loop("level", writer.size("n_levels")):
            longer = writer.load("longer", radii[writer.read(skip, "at") + 1])
            writer.assign(
                holds, p.If(p.Comparison(exponent.re, "<=", longer), holds, 0), roles.Exit()
            )
            writer.assign(radius, p.If(is_set(holds), longer, radius))
            writer.assign(skip, skip + holds)
        length = writer.variable("length", lengths[writer.read(skip, "at")], INDEX)
        fits = writer.variable(
            "fits", p.If(p.Comparison(length, "<", self.max_iter - self.count), 1, 0), INDEX
        )
        for variable, idle in ((skip, 0), (length, 0), (radius, -NOTHING)):
            writer.assign(variable, p.If(is_set(fits), variable, idle))
        return writer.read(skip, "at"), length, Value(writer, writer.read(radius))

    def _skip(
        self, state: Sequence[WideValue], row: p.Variable
    ) -> tuple[list[WideValue], p.Variable]:
        """The state after the skip that starts one step past this row, and the steps skipped."""
        writer, wide, (delta, *tangents) = self.writer, self.wide, state
        n_skips, n_terms = writer.size("n_skips"), series.count_for(wide.difference)
        skip, length, radius = self._longest_skip(delta.exponent, row, n_skips)
        each = 1 if n_terms else 2
        table = writer.input("skips", (n_skips, 6 * each + 2 * n_terms))
        a, b = (
            [wide_entry(writer, name, table, skip, each * j + k) for k in range(each)]
            for j, name in enumerate("ab")
        )
        shift, unit = wide.values[SHIFT], wide.values[UNIT]
        if not n_terms:
            new = [applied(a, delta) + applied(b, shift)]
            new += [applied(a, t) + along * unit for t, along in zip(tangents, b, strict=False)]
            return [number.normal() for number in new], length

        loads = [writer.load("term", table[skip, 6 + k]) for k in range(2 * n_terms)]
        by_u, by_w, e = series.parts(
            [Value(writer, *loads[k : k + 2]) for k in range(0, len(loads), 2)]
        )
        widest = writer.number("shift_exponent", False)
        u, w = delta.rounded(radius).named("u"), shift.rounded(widest).named("w")
        (pure, pure_slope), (mixed, mixed_slope) = _horner([0, *by_u], u), _horner(by_w, u)
        new = [(a[0] * delta).scaled(1 + (pure + w * mixed)) + (b[0] * shift).scaled(1 + e * w)]
        for tangent, direction in zip(tangents, wide.directions, strict=True):
            along = unit.scaled(complex(direction))
            moved = tangent.scaled(1 + pure_slope + w * mixed_slope)
            moved += delta.scaled(mixed * along.rounded(widest))
            new.append(a[0] * moved + (b[0] * along).scaled(1 + 2 * e * w))
        return [number.normal() for number in new], length

    def _step_on(self, alive: p.Variable, landing: WideVariable | None) -> None:
        writer, floats = self.writer, self.floats
        before = [each.read() for each in self.state]
        is_large = p.Comparison(before[0].exponent.re, ">=", self.floor.re)
        steps = writer.variable("steps", p.If(is_large, alive, 0), INDEX)
        running, floor = writer.variable("running", steps, INDEX), self.floor.call("two_to")
        state = [Variable("d" * (k > 0) + "float_delta", x.rounded()) for k, x in enumerate(before)]
        columns = [Variable("base", x) for x in floats.columns(writer.read(self.place, "at"))]
        landed = Variable("landed", Value(writer, np.nan, np.nan)) if landing else None
        row = writer.variable("row", self.place, INDEX)
        with writer.loop("step", STEPS):
            writer.comment("Plain steps, each kept if it ends inside and leaves delta large.")
            # The next row is read at once, so that no step waits for its own decision to rebase.
            rows = [each.read() for each in columns] + floats.columns(writer.read(row, "at") + 1)
            stepped = floats.step([each.read() for each in state], row, rows)
            writer.assign(row, stepped.row + 1)
            reached, delta = stepped.ahead, stepped.state[0]
            writer.assign(running, p.If(self._has_steps_left(), running, 0))
            writer.assign(
                running, p.If(p.Comparison(taxicab(delta).re, ">=", floor.re), running, 0)
            )
            is_inside = floats.is_well_inside(reached[0] + delta)
            writer.assign(running, p.If(is_inside, running, 0), roles.Exit())
            for variable, value in zip(state, stepped.state, strict=True):
                variable.assign(value, running)
            for variable, value in zip(columns, reached, strict=True):
                variable.assign(value)
            writer.assign(self.place, p.If(is_set(running), row, self.place))
            writer.assign(self.count, self.count + running)
            if landed:
                writer.assign(stepped.has_rebased, p.If(is_set(running), stepped.has_rebased, 0))
                landed.assign(stepped.delta, stepped.has_rebased)
        for kept, variable in zip(self.state, state, strict=True):
            kept.assign(WideValue.of_float(variable.read()), steps)
        if landing and landed:
            last = landed.read()
            is_new = writer.variable(
                "is_new", p.If(p.Comparison(last.re, "==", last.re), 1, 0), INDEX
            )
            landing.assign(WideValue(last, Value(writer, 0.0)), is_new)

    def _stop_at_cycle(self, landing: WideVariable, saved: WideVariable, turn: Expression) -> None:
        """Brent's method, on the last delta that a turn has rebased to.

        An orbit that still moves by a share d of its size takes at least 1 / sqrt(d) periods to
        leave, so the tolerance is too small for it to escape within `max_iter` steps.
        """
        writer = self.writer
        new, old = landing.read().normal(), saved.read()
        gap = taxicab(new.mantissa - old.mantissa) + (new.exponent - old.exponent).call("abs")
        most = Value(writer, writer.load("most", self.max_iter))
        loosest = Value(writer, float(np.finfo(writer.real_dtype).eps) ** 0.8)
        tolerance = (1 / (most * most)).call("min", loosest).named("tolerance")
        repeats = p.Comparison(gap.re, "<=", tolerance.re)
        writer.assign(self.count, p.If(repeats, self.max_iter, self.count))
        # A NaN stands for no landing. Each is kept for twice as many turns as the one before.
        is_due = p.Comparison(p.BitwiseAnd((turn, turn + 1)), "==", 0)
        expired = writer.load("expired", p.If(is_due, np.nan, 0.0))
        kept = (old.mantissa.real + Value(writer, expired)).re
        renews = writer.variable("renews", p.If(p.Comparison(kept, "==", kept), 0, 1), INDEX)
        saved.assign(new, renews)


def _horner(coefficients: Sequence[Value | float], u: Value) -> tuple[Value, Value]:
    """The polynomial at u, and the derivative of u times it."""
    value = slope = Value(u.tape, 0.0)
    for k, coefficient in reversed([*enumerate(coefficients)]):
        value, slope = value * u + coefficient, slope * u + (k + 1) * coefficient
    return value, slope
