"""The plain kernel of an escape-time picture: the loops over images and pixels."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, TypeVar

import loopy as lp
import numpy as np
import sympy as sp

from kernelgen.fractals import measures
from kernelgen.fractals.convergence import ConvergingOrbit
from kernelgen.fractals.growth import C
from kernelgen.fractals.orbit import BLOCK_STEPS, RADIUS, SPACING, UNIT, Orbit
from kernelgen.fractals.zoom.formulas.difference import SHIFT, Difference
from kernelgen.ir import parameters
from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.formula import weight as weight_of
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: How many nearby calls tell whether a pixel is chaotic, and how near, in units of the last place.
_NUDGES, _NUDGE = 12, 64

Part = TypeVar("Part", bound="EscapeSpec")


@dataclass(frozen=True)
class Pixel:
    """A pixel's index in a result of this shape, and the index of its image and their number."""

    index: tuple[Expression, ...]
    shape: tuple[Expression, ...]
    images: tuple[Expression, Expression]


@dataclass(frozen=True)
class EscapeSpec(KernelSpec):
    formula: sp.Expr
    start: sp.Expr
    #: The parameters with one value, and those with a value for each image.
    parameters: tuple[str, ...]
    batched: tuple[str, ...]
    complex_names: frozenset[str]
    outputs: tuple[str, ...]
    #: Whether c comes from the pixel index, and not from an array.
    on_grid: bool
    #: Whether the radius squared is within the range of the float type.
    squares_fit: bool
    #: For a deep zoom, what is iterated in the formula's place.
    difference: Difference | None
    #: Whether the grid's rows are at an angle to the real axis.
    is_turned: bool
    #: The condition that also ends an orbit.
    until: sp.Basic | None
    #: Whether an orbit that repeats itself goes straight to its end.
    stops_at_cycles: bool

    @property
    def results(self) -> dict[str, str]:
        """The name of each array that the kernel writes, and its output."""
        return self._named_outputs

    @property
    def _named_outputs(self) -> dict[str, str]:
        return {f"result{k or ''}": output for k, output in enumerate(self.outputs)}

    @property
    def axes(self) -> list[str]:
        return ["image"] * bool(self.batched) + (["row", "column"] if self.on_grid else ["point"])

    @property
    def sizes(self) -> tuple[str, ...]:
        """The scalars that count the results along each axis."""
        return tuple(f"n_{axis}s" for axis in self.axes)

    @property
    def directions(self) -> list[sp.Expr]:
        return measures.directions_for(self.outputs, self.formula, self.start)

    @property
    def step_work(self) -> int:
        """Roughly the operations in a step."""
        weight = 4 + _weight_of(self.formula, self.until)
        tangents = 0 if measures.DISTANCES.isdisjoint(self.outputs) else 2 * weight
        return weight + tangents + 10 * (self.outputs != ("count",))

    def as_part(self, kind: type[Part], **more: Any) -> Part:
        """The spec of another kernel for the same call, with the fields that it adds."""
        settings = {field.name: getattr(self, field.name) for field in fields(EscapeSpec)}
        return kind(**settings | more)

    def describe(self) -> list[str]:
        results = {
            "count": "the first n with |z_n| > radius, or max_iter",
            "smooth": "a continuous count of the steps until |z| > radius, or max_iter",
            "distance": "an estimate of the distance to the set, and 0 inside it",
            "pixel_distance": "an estimate of the distance to the set in pixels, and 0 inside it",
            "z": "z_n at the first n with |z_n| > radius, or at max_iter",
        }
        lines = [f"{name} is {results[output]}," for name, output in self._named_outputs.items()]
        lines[-1:] = [f"{lines[-1]} where", ""]
        lines += [f"    z_0 = {self.start},  z_(n+1) = {self.formula} at z = z_n", ""]
        if self.until is not None:
            lines.append(f"An orbit also ends where {self.until}, with previous = z_(n-1).")
        grid = "c is center at the pixel middle, and grows to the right and upwards by spacing."
        return [*lines, grid if self.on_grid else "c is each of the points."]

    def meanings(self) -> dict[str, str]:
        return parameters.meanings_of(self.parameters) | {
            "n_leaps": f"max_iter // {BLOCK_STEPS}, the blocks of steps between tests for the exit",
            "radius": "an orbit beyond it has escaped",
            "points": "c for each result",
            "n_steps": f"max_iter + {measures.SETTLING + 2}",
            "horizon": f"{measures.horizon(self.real_dtype, 0):g}, or the radius if that is more",
            "batch": f"each image's {', '.join(self.batched)}",
            "middle_re": "the column of the centre, (n_columns - 1) / 2",
            "middle_im": "the row of the centre, (n_rows - 1) / 2",
            "spacing_re": "the distance between two columns",
            "spacing_im": "the distance between two rows",
            "turn_re": "the cosine of the view's rotation",
            "turn_im": "its sine",
            "first_row": "0, or the number of the first row if these are a part of the picture",
            "first_column": "0, or likewise",
        }

    def nudged(self, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        """Orbits near the boundary are chaotic, so there a pixel follows the rounding."""
        turns = np.exp(2j * np.pi * (np.arange(_NUDGES) + 0.3) / _NUDGES)
        steps = _NUDGE * float(np.finfo(self.real_dtype).eps) * turns * np.resize([1, 0.1], _NUDGES)
        arrays = {name: arguments[name] for name in ("points", "states") if name in arguments}
        nearby = [
            arguments
            | {n: np.array(a + step * np.maximum(abs(a), 1), a.dtype) for n, a in arrays.items()}
            for step in steps.tolist()
        ]
        if self.on_grid:
            center, middle, spacing = (
                complex(arguments[f"{name}_re"], arguments[f"{name}_im"])
                for name in ("center", "middle", "spacing")
            )
            # In pixels. A deep zoom rounds only a pixel's offset from the centre.
            size = abs(middle) + 1 + (0 if self.difference else max(abs(center), 1) / abs(spacing))
            for other, moved in zip(nearby, middle + size * steps, strict=True):
                other["middle_re"], other["middle_im"] = moved.real, moved.imag
        return nearby

    def tuning_key(self) -> str | None:
        return key_of(
            "EscapeRecipe",
            self.real_dtype,
            self.formula,
            self.start,
            self.parameters,
            self.batched,
            self.complex_names,
            ", ".join(self.outputs),
            self.on_grid,
            self.squares_fit,
            self.difference,
            *([] if self.until is None else [self.until]),
        )

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("escape_time", self.real_dtype)
        values = parameters.declare(writer, self.parameters, self.complex_names)
        values[RADIUS], values[UNIT] = writer.number("radius", False), Value(writer, 1.0)
        lengths = dict(zip(self.axes, map(writer.size, self.sizes), strict=True))
        shape = tuple(lengths.values())
        results = [
            writer.output(name, shape, output == "z", INDEX if output == "count" else None)
            for name, output in self.results.items()
        ]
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
                values[SPACING] = spacing.real
                shift = _shift(writer, index["row"], index["column"], spacing)
                shift *= writer.number("turn", True) if self.is_turned else 1
                values[SHIFT] = shift.named("shift")
                values[C] = (writer.number("center", True) + values[SHIFT]).named("c")
            else:
                points = writer.input("points", (lengths["point"],), True)
                values[C] = writer.fetch("c", points, index["point"])

            pixel = Pixel(tuple(index.values()), shape, (image, n_images))
            for result, value in zip(results, self._values(writer, values, pixel), strict=True):
                writer.store(value, result, *pixel.index)
        return writer.program()

    def _values(
        self, writer: KernelWriter, values: Mapping[sp.Symbol, Value], pixel: Pixel
    ) -> list[Value]:
        """The pixel's entry in each of the results."""
        return self._measure(self._orbit(writer, values))

    def _orbit(self, writer: KernelWriter, values: Mapping[sp.Symbol, Value]) -> Orbit:
        formulas = self.formula, self.start
        if self.until is None:
            stops = self.stops_at_cycles
            return Orbit(writer, values, *formulas, self.directions, self.squares_fit, stops)
        return ConvergingOrbit(writer, values, *formulas, self.until, self.squares_fit)

    def _measure(self, orbit: measures.Followed) -> list[Value]:
        writer, keeps_z = orbit.writer, "z" in self.outputs
        if measures.SETTLED.isdisjoint(self.outputs):
            count, final = measures.count(orbit, keeps_z)
        else:
            escape = measures.Escape(orbit, self.formula, keeps_z)
            count, final = escape.count, escape.final

        def value(output: str) -> Value:
            if output == "z" and final:
                return final.read()
            if output == "count":
                return Value(writer, count)
            if output == "smooth":
                return Value(writer, escape.smooth())
            return Value(writer, escape.distance(orbit.unit_in(output == "pixel_distance")))

        return list(map(value, self.outputs))


@lru_cache(maxsize=64)
def _weight_of(formula: sp.Expr, until: sp.Basic | None) -> int:
    return weight_of([formula] if until is None else [formula, until])


def _shift(writer: KernelWriter, row: Expression, column: Expression, spacing: Value) -> Value:
    """c less the grid's centre."""
    across = writer.load("across", writer.size("first_column") + column)
    down = writer.load("down", writer.size("first_row") + row)
    pixel = Value(writer, across, down) - writer.number("middle", True)
    return pixel.real * spacing.real - 1j * (pixel.imag * spacing.imag)
