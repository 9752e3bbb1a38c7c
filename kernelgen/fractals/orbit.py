"""One pixel's orbit in a kernel: its state, a look at it, and a step."""

import math
from collections.abc import Mapping, Sequence

import pymbolic.primitives as p
import sympy as sp

from kernelgen.fractals.growth import C, Z, growth_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.derivative import derivative
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: Steps between two tests for the exit.
BLOCK_STEPS = 8
_BLOCKS_UNWATCHED = 8

RADIUS = sp.Symbol("#radius", positive=True)
#: The length of the change in c that the tangents answer to.
UNIT = sp.Symbol("#unit", real=True)
#: The distance between two pixels.
SPACING = sp.Symbol("#spacing", positive=True)
TANGENT = sp.Symbol("#tangent")


def is_set(flag: Expression) -> p.Comparison:
    return p.Comparison(flag, "!=", 0)


def taxicab(z: Value) -> Value:
    """|Re z| + |Im z|, which unlike a sum of squares neither overflows nor underflows early."""
    return z.real.call("abs") + z.imag.call("abs")


class Variable:
    """A complex value that changes."""

    def __init__(self, name: str, initial: Value) -> None:
        self.tape = initial.tape
        self.parts = [
            self.tape.variable(f"{name}_re", initial.re),
            self.tape.variable(f"{name}_im", initial.im),
        ]

    def read(self) -> Value:
        return Value(self.tape, *map(self.tape.read, self.parts))

    def assign(self, value: Value, only_if: p.Variable | None = None) -> None:
        for part, new in zip(self.parts, value.parts(True), strict=True):
            self.tape.assign(part, new if only_if is None else p.If(is_set(only_if), new, part))


class Orbit:
    """The state is z, then its derivative along each of the `directions` in which c may move."""

    def __init__(
        self,
        writer: KernelWriter,
        values: Mapping[sp.Symbol, Value],
        formula: sp.Expr,
        start: sp.Expr,
        directions: Sequence[sp.Expr],
        squares_fit: bool,
        stops_at_cycles: bool = False,
    ) -> None:
        self.writer, self.values, self.formula = writer, dict(values), formula
        self.squares_fit, self.n_tangents = squares_fit, len(directions)
        self.rates = [derivative(formula, {Z: TANGENT, C: d * UNIT}) for d in directions]
        starts = [start, *(derivative(start, {C: d * UNIT}) for d in directions)]
        self.state = self._variables("z", lower(writer, starts, self.values))
        #: Set where blocks of steps have led back to the very same z, and so never will escape.
        self.is_periodic = writer.variable("is_periodic", 0, INDEX) if stops_at_cycles else None
        #: The state at the last `look`.
        self.present: list[Value] = []

    def look(self) -> tuple[Value, p.Comparison]:
        """z, and whether it is inside, which a NaN is not. Overflow ends in NaN."""
        self.present = [variable.read() for variable in self.state]
        return self.present[0], self._is_inside(self.present[0])

    def tangents(self) -> list[Value]:
        """The derivatives of z at the last `look`."""
        return self.present[1 : 1 + self.n_tangents]

    def unit_in(self, pixels: bool) -> Value:
        """The change in c that the tangents answer to, as a length or in pixels."""
        return 1 / self.values[SPACING] if pixels else Value(self.writer, 1.0)

    def advance(self, running: p.Variable) -> None:
        """Step on from the last `look`. Once `running` is zero, the state is of no use."""
        self._assign(self.state, self._step(self.present))

    def run_blocks(self, count: p.Variable, max_iter: p.Variable) -> Value:
        """Advance by blocks of unchecked steps while they end inside. Returns the steps taken.

        That is sound only where an orbit that has left cannot come back.
        """
        writer = self.writer
        growth = growth_of(self.formula) if self.squares_fit else None
        if growth is None:
            return Value(writer, 0.0)
        room, need = lower(writer, growth.slack(RADIUS), self.values)
        allowed = room.named("room").select(">=", 0, room * room, -1).named("allowed")
        no_return = writer.variable(
            "no_return", p.If(p.Comparison(need.named("need").re, "<=", allowed.re), 1, 0), INDEX
        )
        seen = Variable("seen", Value(writer, math.nan, math.nan)) if self.is_periodic else None
        blocks = writer.variable("blocks_kept", 0.0)
        with writer.loop("block", writer.size("n_leaps")) as block:
            writer.comment(f"Blocks of {BLOCK_STEPS} unchecked steps, until one ends outside.")
            trial = self._variables("trial", [variable.read() for variable in self.state])
            with writer.loop("step", BLOCK_STEPS, roles.Unrolled()):
                self._assign(trial, self._step([variable.read() for variable in trial]))
            accepted = writer.variable("accepted", 0, INDEX)
            inside = self._is_inside(trial[0].read())
            writer.assign(accepted, p.If(inside, no_return, 0), roles.Exit())
            self._keep(trial, accepted, count, blocks, block)
            if seen:
                self._watch_for_cycle(seen, accepted, no_return, block)
        if self.is_periodic:
            writer.assign(count, p.If(is_set(self.is_periodic), max_iter, count))
        return Value(writer, writer.read(blocks)) * BLOCK_STEPS

    def _watch_for_cycle(
        self, seen: Variable, accepted: p.Variable, goes_on: p.Variable, block: p.Variable
    ) -> None:
        """Brent's method, after every few blocks."""
        writer, pairs = self.writer, [*zip(seen.parts, self.state[0].parts, strict=True)]
        is_due = p.Comparison(p.BitwiseAnd((block + 1, _BLOCKS_UNWATCHED - 1)), "==", 0)
        watches = writer.variable("watches", p.If(is_due, 1, 0), INDEX)
        repeats: Expression = accepted
        for old, new in pairs:
            repeats = p.If(p.Comparison(old, "==", new), repeats, self.is_periodic)
        writer.assign(self.is_periodic, p.If(is_set(self.is_periodic), 1, repeats), when=watches)
        writer.assign(goes_on, p.If(is_set(self.is_periodic), 0, goes_on), when=watches)
        is_doubled = p.Comparison(p.BitwiseAnd((block, block + 1)), "==", 0)
        renews = writer.variable("renews", p.If(is_doubled, 1, 0), INDEX)
        for old, new in pairs:
            writer.assign(old, new, when=renews)

    def _keep(
        self,
        trial: Sequence[Variable],
        accepted: p.Variable,
        count: p.Variable,
        blocks: p.Variable,
        block: p.Variable,
    ) -> None:
        writer = self.writer
        writer.assign(count, count + BLOCK_STEPS * accepted)
        # A float of its own, since vectors of integers do not convert by assignment.
        writer.assign(blocks, p.If(is_set(accepted), writer.load("done", block + 1), blocks))
        for kept, tried in zip(self.state, trial, strict=True):
            kept.assign(tried.read(), accepted)

    def _step(self, state: Sequence[Value]) -> list[Value]:
        values = {**self.values, Z: state[0]}
        return lower(self.writer, [self.formula], values) + [
            lower(self.writer, [rate], {**values, TANGENT: tangent})[0]
            for rate, tangent in zip(self.rates, state[1:], strict=True)
        ]

    def _is_inside(self, z: Value) -> p.Comparison:
        radius = self.values[RADIUS]
        if self.squares_fit:
            return p.Comparison(z.norm_squared().named("z_abs2").re, "<=", (radius * radius).re)
        return p.Comparison(z.real.call("hypot", z.imag).re, "<=", radius.re)

    @staticmethod
    def _variables(name: str, values: Sequence[Value]) -> list[Variable]:
        return [Variable("d" * (k > 0) + name, value) for k, value in enumerate(values)]

    @staticmethod
    def _assign(variables: Sequence[Variable], values: Sequence[Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
