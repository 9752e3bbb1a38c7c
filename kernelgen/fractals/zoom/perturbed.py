"""An orbit that is held as its difference from a tabulated reference."""

from collections.abc import Mapping, Sequence

import pymbolic.primitives as p
import sympy as sp

from kernelgen.fractals.orbit import BLOCK_STEPS, Orbit, is_set, taxicab
from kernelgen.fractals.zoom.difference import DELTA, SHIFT, Difference, symbol
from kernelgen.fractals.zoom.reference import MARGIN, ROOM
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.factor import factor_sums
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


class PerturbedOrbit(Orbit):
    """The state starts with delta, and each pixel has its own place in the reference."""

    symbols = DELTA, SHIFT
    state_name = "delta"

    def __init__(
        self,
        writer: KernelWriter,
        values: Mapping[sp.Symbol, Value],
        difference: Difference,
        directions: Sequence[sp.Expr],
        image: Expression,
        n_images: Expression,
    ) -> None:
        self.difference, self.width = difference, 2 * len(difference.columns) + 2
        self.table = writer.input("reference", (writer.size("n_reference"), self.width))
        starts = writer.input("starts", (n_images, len(difference.anchors)), dtype=INDEX)
        self.anchors = [
            writer.load("anchor", starts[image, k], INDEX) for k in range(len(difference.anchors))
        ]
        self.origin = writer.input("origins", (n_images,), dtype=INDEX)[image]
        periods = writer.input("periods", (n_images,), dtype=INDEX)
        self.period = writer.load("period", periods[image], INDEX)
        self.jump = writer.fetch("jump", writer.input("jumps", (n_images,), True), image)
        values = dict(values)
        if difference.constants:
            constants = writer.input("constants", (n_images, len(difference.constants)), True)
            for k in range(len(difference.constants)):
                values[symbol("constant", k)] = writer.fetch("fixed", constants, image, k)
        super().__init__(writer, values, difference.step, difference.start, directions)
        self.place = writer.variable("place", 0, INDEX)
        self.columns: list[Value] = []

    def _entry(self, name: str, row: Expression, k: int) -> Expression:
        return self.writer.load(name, self.table[self.origin + row, k % self.width])

    def _columns(self, row: Expression, name: str = "reference") -> list[Value]:
        return [
            Value(
                self.writer,
                self._entry(f"{name}{k}_re", row, 2 * k),
                self._entry(f"{name}{k}_im", row, 2 * k + 1),
            )
            for k in range(len(self.difference.columns))
        ]

    def look(self) -> tuple[Value, p.Comparison]:
        self.present = [variable.read() for variable in self.state]
        row = self.writer.read(self.place, "at")
        self.columns, margin = self._columns(row), self._entry("margin", row, MARGIN)
        reference, delta = self.columns[0], self.present[0]
        z = (reference + delta).named("orbit")
        # |z|^2 - |Z|^2, which tells the pixels apart even where Z is on the circle.
        gain = (delta * (reference + z).conjugate()).real.named("gain").re
        return z, p.Comparison(gain, "<=", margin)

    def advance(self, running: p.Variable) -> None:
        """First rebase, if z is nearer to an anchor than to its reference."""
        writer, columns = self.writer, self.columns
        delta, *tangents = self.present
        for anchor, k in zip(self.anchors, self.difference.anchors, strict=True):
            offset = self.columns[k] + self.present[0]
            near, far = taxicab(offset).named("near"), taxicab(delta).named("far")
            delta = near.select("<", far, offset, delta).named("rebased")
            columns = [
                near.select("<", far, there, here).named("base")
                for there, here in zip(self._columns(anchor, "anchor"), columns, strict=True)
            ]
            writer.assign(self.place, p.If(p.Comparison(near.re, "<", far.re), anchor, self.place))
        writer.assign(self.place, self.place + running)
        self._assign(self.state, self._step([delta, *tangents], _named(columns)))

    def run_blocks(self, count: p.Variable, n_blocks: p.Variable) -> Value:
        """While they keep close to the reference, all pixels read the same row, which spares a
        gather. They rebase together, and only at the end of the reference's period."""
        writer = self.writer
        size = taxicab(self.state[0].read()).re
        starts_close = p.Comparison(size, "<=", self._entry("first_room", 0, ROOM))
        accepted = writer.variable("accepted", p.If(starts_close, 1, 0), INDEX)
        blocks, row = writer.variable("blocks_kept", 0.0), writer.variable("shared_row", 0, INDEX)
        with writer.loop("block", n_blocks) as block:
            writer.comment(
                f"Blocks of {BLOCK_STEPS} steps, while the orbit keeps close to the reference."
            )
            trial = self._variables("trial", [variable.read() for variable in self.state])
            close = writer.variable("close", accepted, INDEX)
            with writer.loop("step", BLOCK_STEPS, roles.Unrolled()):
                here = writer.read(row, "here")
                wraps = p.Comparison(here + 1, "==", self.period)
                there = writer.load("there", p.If(wraps, 0, here + 1), INDEX)
                jump = (writer.load("wrap", p.If(wraps, x, 0.0)) for x in self.jump.parts(True))
                state = self._step([each.read() for each in trial], _named(self._columns(here)))
                state[0] = (state[0] + Value(writer, *jump)).named("next")
                fits = p.Comparison(taxicab(state[0]).re, "<=", self._entry("room", there, ROOM))
                writer.assign(row, there)
                writer.assign(close, p.If(fits, close, 0))
                self._assign(trial, state)
            writer.assign(accepted, close, roles.Exit())
            writer.assign(self.place, p.If(is_set(accepted), row, self.place))
            self._keep(trial, accepted, count, blocks, block)
        return Value(writer, writer.read(blocks)) * BLOCK_STEPS

    def _arranged(self, expression: sp.Expr) -> sp.Expr:
        return factor_sums(expression)


def _named(columns: Sequence[Value]) -> dict[sp.Symbol, Value]:
    return {symbol("column", k): value for k, value in enumerate(columns)}
