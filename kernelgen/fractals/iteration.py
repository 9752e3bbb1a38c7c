"""The plain kernel of an escape-time picture: the loops over images and pixels."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass

import loopy as lp
import numpy as np
import sympy as sp

from kernelgen.fractals import measures
from kernelgen.fractals.growth import C
from kernelgen.fractals.orbit import RADIUS, UNIT, Orbit
from kernelgen.fractals.zoom.difference import SHIFT, Difference
from kernelgen.fractals.zoom.perturbed import PerturbedOrbit
from kernelgen.ir import parameters
from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.formula import weight as weight_of
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


@dataclass(frozen=True)
class EscapeSpec(KernelSpec):
    formula: sp.Expr
    start: sp.Expr
    #: The parameters with one value, and those with a value for each image.
    parameters: tuple[str, ...]
    batched: tuple[str, ...]
    complex_names: frozenset[str]
    output: str
    #: Whether c comes from the pixel index, and not from an array.
    on_grid: bool
    #: Whether the radius squared is within the range of the float type.
    squares_fit: bool
    #: For a deep zoom, what is iterated in the formula's place.
    difference: Difference | None

    @property
    def result_type(self) -> np.dtype:
        return INDEX if self.output == "count" else self.real_dtype

    def step_work(self, weight: int) -> int:
        """Roughly the operations in a step, given those of the formula."""
        if self.difference:
            table = len(self.difference.columns) * (1 + len(self.difference.anchors))
            weight = weight_of([self.difference.step]) + 20 * table
        return {"count": weight, "smooth": weight + 10, "distance": 3 * weight + 10}[self.output]

    def tuning_key(self) -> str:
        return key_of(
            "EscapeRecipe",
            self.real_dtype,
            self.formula,
            self.start,
            self.parameters,
            self.batched,
            self.complex_names,
            self.output,
            self.on_grid,
            self.squares_fit,
            self.difference,
        )

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("escape_time", self.real_dtype)
        values = parameters.declare(writer, self.parameters, self.complex_names)
        values[RADIUS], values[UNIT] = writer.number("radius", False), Value(writer, 1.0)
        axes = ["image"] * bool(self.batched) + (["row", "column"] if self.on_grid else ["point"])
        lengths = {axis: writer.size(f"n_{axis}s") for axis in axes}
        result = writer.output("result", tuple(lengths.values()), dtype=self.result_type)
        with ExitStack() as loops:
            index = {
                axis: loops.enter_context(writer.loop(axis, length, roles.Parallel()))
                for axis, length in lengths.items()
            }
            image, n_images = index.get("image", 0), lengths.get("image", 1)
            if self.batched:
                any_complex = not self.complex_names.isdisjoint(self.batched)
                table = writer.input("batch", (n_images, len(self.batched)), any_complex)
                for k, name in enumerate(self.batched):
                    value = writer.fetch(parameters.value_name(name, "each"), table, image, k)
                    values[sp.Symbol(name)] = value if name in self.complex_names else value.real
            if self.on_grid:
                spacing = writer.number("spacing", True)
                values[SHIFT] = _shift(writer, index["row"], index["column"], spacing).named(
                    "shift"
                )
                values[C] = (writer.number("center", True) + values[SHIFT]).named("c")
            else:
                points = writer.input("points", (lengths["point"],), True)
                values[C] = writer.fetch("c", points, index["point"])

            directions = measures.directions_for(self.output, self.formula, self.start)
            orbit: Orbit
            if self.difference:
                # Derivatives by the pixel, since those by c would overflow.
                values[UNIT] = spacing.real
                orbit = PerturbedOrbit(writer, values, self.difference, directions, image, n_images)
            else:
                orbit = Orbit(
                    writer, values, self.formula, self.start, directions, self.squares_fit
                )
            pixel = tuple(index.values())
            writer.assign(result[pixel], self._measure(orbit, tuple(lengths.values()), pixel))
        return writer.program()

    def _measure(
        self, orbit: Orbit, shape: tuple[Expression, ...], pixel: tuple[Expression, ...]
    ) -> Expression:
        """The result at the index `pixel`, in an array of this shape."""
        if self.output == "count":
            return measures.count(orbit)
        escape = measures.Escape(orbit, self.formula)
        return escape.smooth() if self.output == "smooth" else escape.distance()


def _shift(writer: KernelWriter, row: Expression, column: Expression, spacing: Value) -> Value:
    """c less the grid's centre."""
    across = writer.load("across", writer.size("first_column") + column)
    down = writer.load("down", writer.size("first_row") + row)
    pixel = Value(writer, across, down) - writer.number("middle", True)
    return pixel.real * spacing.real - 1j * (pixel.imag * spacing.imag)
