"""An orbit that also ends where a condition holds, as Newton's method does near a root."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymbolic.primitives as p
import sympy as sp

from kernelgen.fractals.growth import Z
from kernelgen.fractals.orbit import Orbit, Variable, is_set
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.lower import Lowering
from kernelgen.symbolic.lowering.value import Value

PREVIOUS = sp.Symbol("previous")


class ConvergingOrbit(Orbit):
    """The state is z and the point before it. That starts as NaN, for which no test holds."""

    def __init__(
        self,
        writer: KernelWriter,
        values: Mapping[sp.Symbol, Value],
        formula: sp.Expr,
        start: sp.Expr,
        until: sp.Basic,
        squares_fit: bool,
    ) -> None:
        super().__init__(writer, values, formula, start, (), squares_fit)
        self.until = until
        self.state.append(Variable("previous", Value(writer, np.nan, np.nan)))

    def look(self) -> tuple[Value, p.Comparison]:
        z, inside = super().look()
        # A parameter of the formula keeps its name.
        values = {PREVIOUS: self.present[1], **self.values, Z: z}
        self._lowering = Lowering(self.writer, [self.until], values, exact=True)
        yes, no = Value(self.writer, 1.0), Value(self.writer, 0.0)
        self.has_converged = self._lowering.choose(self.until, yes, no).named("converged")
        goes_on = self.has_converged.select("==", 1, no, yes)
        return z, p.Comparison(self.writer.load("goes_on", p.If(inside, goes_on.re, 0.0)), ">", 0.0)

    def sides(self) -> tuple[Value, Value]:
        """For the condition a < b, a and b at the last look. For any other, NaN."""
        if not isinstance(self.until, sp.Lt | sp.Le | sp.Gt | sp.Ge):
            return Value(self.writer, np.nan), Value(self.writer, np.nan)
        return self._lowering.value(self.until.lts), self._lowering.value(self.until.gts)

    def advance(self, running: p.Variable) -> None:
        z = self.present[0]
        self._assign(self.state, [*self._step([z]), z])

    def run_blocks(self, count: p.Variable, max_iter: p.Variable) -> Value:
        """None, since the condition may hold at any step."""
        return Value(self.writer, 0.0)


class Landing:
    """Whether an orbit has met its condition, and the two sides then and one step before."""

    def __init__(self, orbit: ConvergingOrbit) -> None:
        self.orbit, self.writer = orbit, orbit.writer
        self.has_landed = self.writer.variable("has_landed", 0.0)
        self.before, self.after = (
            [self.writer.variable(f"{side}_{when}", np.nan) for side in ("small", "large")]
            for when in ("before", "after")
        )

    def watch(self, within: p.Variable) -> None:
        """Note the last look, if the orbit had not ended before it."""
        news = [*map(self.writer.read, self.after), *(side.re for side in self.orbit.sides())]
        variables = [*self.before, *self.after, self.has_landed]
        for variable, new in zip(variables, [*news, self.orbit.has_converged.re], strict=True):
            self.writer.assign(variable, p.If(is_set(within), new, variable))

    def smooth(self, last_inside: Value, otherwise: Value) -> Value:
        """Where the sides cross, between two steps."""
        before, after = self._excess(self.before), self._excess(self.after)
        fraction = before / (before - after)
        fraction = fraction.select("<", 1, fraction.select(">", 0, fraction, 0), 1)
        has_landed = Value(self.writer, self.writer.read(self.has_landed))
        return has_landed.select("==", 1, last_inside + fraction, otherwise)

    def _excess(self, sides: Sequence[p.Variable]) -> Value:
        """On a scale of log log, on which both Newton's method and an escape move evenly."""
        small, large = (Value(self.writer, self.writer.read(side)) for side in sides)
        # A step that all but lands on its limit has a length that is only rounding.
        least = large * float(np.finfo(self.writer.real_dtype).eps) ** 0.5
        small = small.select(">=", 0, small.select("<", least, least, small), np.nan)
        return small.call("log").call("asinh") - large.call("log").call("asinh")
