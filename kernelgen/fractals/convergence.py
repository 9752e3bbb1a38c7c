"""An orbit that also ends where a condition holds, as Newton's method does near a root."""

from collections.abc import Mapping

import numpy as np
import pymbolic.primitives as p
import sympy as sp

from kernelgen.fractals.growth import Z
from kernelgen.fractals.orbit import Orbit, Variable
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

    def excess(self) -> Value:
        """For the condition a < b, log(a / b) at the last look. For any other, NaN."""
        if not isinstance(self.until, sp.Lt | sp.Le | sp.Gt | sp.Ge):
            return Value(self.writer, np.nan)
        small, large = map(self._lowering.value, (self.until.lts, self.until.gts))
        # A step that all but lands on its limit has a length that is only rounding.
        least = float(np.finfo(self.writer.real_dtype).eps) ** 0.5
        ratio = small / large
        return ratio.select(">=", 0, ratio.select("<", least, least, ratio), np.nan).call("log")

    def advance(self, running: p.Variable) -> None:
        z = self.present[0]
        self._assign(self.state, [*self._step([z]), z])

    def run_blocks(self, count: p.Variable, n_blocks: p.Variable) -> Value:
        """None, since the condition may hold at any step."""
        return Value(self.writer, 0.0)
