"""Follow an orbit until it escapes, and make a count, a smooth count or a distance of it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import pymbolic.primitives as p
import sympy as sp

from kernelgen.fractals.convergence import ConvergingOrbit, Landing
from kernelgen.fractals.growth import C, Z, asymptote_of
from kernelgen.fractals.orbit import RADIUS, Variable, is_set, taxicab
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.lowering import elementary
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import INDEX, Expression, Tape
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: Counts are 32 bits wide.
MAX_ITER = 2**31 - 1
OUTPUTS = ("count", "smooth", "distance", "pixel_distance", "z")
DISTANCES = frozenset({"distance", "pixel_distance"})
#: The outputs for which an orbit is followed past its escape.
SETTLED = DISTANCES | {"smooth"}
#: The most steps that an orbit is followed past its escape. From -2 - 1e-290 it takes 490.
SETTLING = 1000

_HOLOMORPHIC = (*vocabulary.ELEMENTARY, *set(vocabulary.REWRITTEN) - {sp.ceiling, sp.Heaviside})


class Followed(Protocol):
    """What the outputs need of an orbit. `Orbit` describes each part."""

    writer: KernelWriter
    n_tangents: int

    @property
    def values(self) -> Mapping[sp.Symbol, Value]: ...
    def run_blocks(self, count: p.Variable, max_iter: p.Variable) -> Value: ...
    def look(self) -> tuple[Value, p.Comparison]: ...
    def tangents(self) -> list[Value]: ...
    def unit_in(self, pixels: bool) -> Value: ...
    def advance(self, running: p.Variable) -> None: ...


def horizon(real_dtype: np.dtype, radius: float) -> float:
    """Beyond this size, only the formula's highest power matters."""
    return max(radius, 1e15 if real_dtype == np.float64 else 1e7)


def type_of(output: str, real_dtype: np.dtype) -> np.dtype:
    return INDEX if output == "count" else number_type(real_dtype, output == "z")


def directions_for(outputs: Sequence[str], *formulas: sp.Expr) -> list[sp.Expr]:
    """The directions of c along which the outputs need the derivative of z."""
    if DISTANCES.isdisjoint(outputs):
        return []
    calls = (call for formula in formulas for call in formula.atoms(sp.Function, sp.Min, sp.Max))
    holomorphic = all(isinstance(call, _HOLOMORPHIC) or not call.has(Z, C) for call in calls)
    return [sp.S.One] if holomorphic else [sp.S.One, sp.I]


def count(orbit: Followed, keeps_z: bool) -> tuple[p.Variable, Variable | None]:
    """The count, and if asked the point at which it stopped."""
    writer = orbit.writer
    max_iter, total = writer.size("max_iter"), writer.variable("count", 0, INDEX)
    orbit.run_blocks(total, max_iter)
    running = writer.variable("running", 1, INDEX)
    final = Variable("final_z", Value(writer, 0.0)) if keeps_z else None
    with writer.loop("step", writer.size("n_steps") if final else max_iter):
        writer.comment("Single steps, each with its test for escape.")
        z, inside = orbit.look()
        if final:
            final.assign(z, running)
        count_if(writer, inside, total, running, max_iter)
        orbit.advance(running)
    return total, final


def count_if(
    writer: Tape, inside: p.Comparison, total: p.Variable, running: p.Variable, max_iter: p.Variable
) -> None:
    """Count the present point, or else clear `running`, which ends the loop."""
    unfinished = p.If(p.Comparison(total, "<", max_iter), running, 0)
    writer.assign(running, p.If(inside, unfinished, 0), roles.Exit())
    writer.assign(total, total + running)


class Escape:
    """An orbit followed on past the radius, to where the formula acts as a pure power.

    It stops one step short of overflow. Both outputs are the same from any step that far out.
    """

    def __init__(self, orbit: Followed, formula: sp.Expr, keeps_z: bool) -> None:
        self.orbit, self.writer = orbit, orbit.writer
        zero = Value(self.writer, 0.0)
        #: The point at which the count stopped.
        self.final = Variable("final_z", zero) if keeps_z else None
        self.landing = Landing(orbit) if isinstance(orbit, ConvergingOrbit) else None
        asymptote = asymptote_of(formula) or (sp.S.One, sp.S.Zero)
        self.leading, self.degree = (
            value.real for value in lower(self.writer, asymptote, orbit.values)
        )
        self.max_iter = self.writer.size("max_iter")
        self.count = self.writer.variable("count", 0, INDEX)
        self._follow()

    def _follow(self) -> None:
        orbit, writer = self.orbit, self.writer
        largest = float(np.finfo(writer.real_dtype).max)
        # Half the exponent's range is left for the derivative.
        cap = self.degree.select(">", 1, largest**0.48, largest)
        patience = self.degree.select(">", 1, SETTLING, 0)
        horizon = writer.scalar("horizon")
        skipped = orbit.run_blocks(self.count, self.max_iter)

        zero = Value(writer, 0.0)
        kept = [Variable("kept_dz" if k else "kept_z", zero) for k in range(1 + orbit.n_tangents)]
        before = None if patience.re == SETTLING else Variable("before", zero)
        kept_at, inside_at = writer.variable("kept_at", 0.0), writer.variable("inside_at", -1.0)
        running, within = writer.variable("running", 1, INDEX), writer.variable("within", 1, INDEX)
        with writer.loop("step", writer.size("n_steps")) as step:
            writer.comment("Single steps, on past the radius to where the formula acts as a power.")
            z, inside = orbit.look()
            now, size = writer.load("now", step), taxicab(z).named("size").re
            if self.final:
                self.final.assign(z, within)
            if self.landing:
                self.landing.watch(within)
            # The first z is kept whatever its size, since there is none before it.
            limit = Value(writer, now).select("==", 0, largest, cap).named("limit")
            writer.assign(running, p.If(p.Comparison(size, "<=", limit.re), running, 0))
            for variable, value in zip(kept, [z, *orbit.tangents()], strict=True):
                variable.assign(value, running)
            writer.assign(kept_at, p.If(is_set(running), now, kept_at))
            writer.assign(running, p.If(p.Comparison(self.count, "<", self.max_iter), running, 0))
            writer.assign(within, p.If(inside, within, 0))
            writer.assign(within, p.If(is_set(running), within, 0))
            writer.assign(self.count, self.count + within)
            writer.assign(inside_at, p.If(is_set(within), now, inside_at))
            if before:
                before.assign(z, within)
            waited = Value(writer, now) - Value(writer, writer.read(inside_at))
            settling = p.If(p.Comparison(waited.re, "<=", patience.re), running, 0)
            if self.landing:
                settling = p.If(p.Comparison(self.landing.has_landed, "==", 1.0), 0, settling)
            is_near = p.Comparison(size, "<=", horizon)
            writer.assign(running, p.If(is_near, settling, within), roles.Exit())
            orbit.advance(running)

        self.z, *self.tangents = (variable.read() for variable in kept)
        self.before = before.read() if before else None
        kept_at, inside_at = (Value(writer, writer.read(at)) for at in (kept_at, inside_at))
        self.steps, self.last_inside = skipped + kept_at, skipped + inside_at
        self.size = elementary.magnitude(self.z)
        #: log |z|, shifted so that a step multiplies it by exactly the degree.
        self.potential = self.size.named("z_abs").call("log")
        #: Positive where the formula has a degree above 1 and the orbit got far enough.
        self.settled = zero
        if patience.re != 0:
            if self.leading.re != 1:
                shift = self.leading.call("log") / (self.degree - 1)
                self.potential += self.degree.select(">", 1, shift, 0)
            in_time = (kept_at - inside_at).select("<=", SETTLING, self.potential, 0)
            self.settled = self.degree.select(">", 1, in_time, 0).named("settled")

    def smooth(self) -> Expression:
        """n + 1 - log_d log |z_n|. With no degree, where log(1 + |z|) crosses the radius."""
        fraction = Value(self.writer, 1.0)
        if self.before:
            radius = self.orbit.values[RADIUS]
            low, edge, high = (
                (1 + size).call("log")
                for size in (elementary.magnitude(self.before), radius, self.size)
            )
            fraction = high.select(">", edge, (edge - low) / (high - low), 0)
            fraction = self.degree.select(">", 1, 1, fraction)
        value = self.last_inside + fraction
        if not self.settled.is_zero:
            turns = self.potential.call("log") / self.degree.call("log")
            value = self.settled.select(">", 0, self.steps + 1 - turns, value)
        if self.landing:
            value = self.landing.smooth(self.last_inside, value)
        return self._unless_bounded(value, self.writer.load("most", self.max_iter))

    def distance(self, unit: Value) -> Expression:
        """2 |z| log |z| over the gradient of |z|, which is |dz/dc| for a holomorphic formula.

        `unit` is what the result calls the change in c that the tangents answer to.
        """
        if len(self.tangents) == 1:
            slope = elementary.magnitude(self.tangents[0])
        else:
            along, across = ((self.z / self.size).conjugate() * each for each in self.tangents)
            slope = elementary.magnitude(along.real + 1j * across.real)
        value = 2 * self.potential * (self.size / slope.named("slope")) * unit
        value.named("distance")
        # A derivative that has overflowed belongs to a point all but on the boundary.
        value = value.select(">", 0, value, 0)
        if self.degree.re != 0:
            unsettled = self.degree.select(">", 1, 0, value)
            value = self.settled.select(">", 0, value, unsettled)
        return self._unless_bounded(value, 0.0)

    def _unless_bounded(self, value: Value, otherwise: Expression) -> Expression:
        escaped = p.Comparison(self.count, "<", self.max_iter)
        return self.writer.variable("value", p.If(escaped, value.re, otherwise))
