"""The root box, and each point's place in it as whole numbers.

Cells are found without rounding, in either precision. So a cluster keeps its shape however far it
is from the others, or from the origin.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The levels below the root. The boxes of the last are the cells.
DEPTH = 60
WIDE = np.dtype(np.int64)
#: The boxes in a unit of length are one of these times a power of two. So few sizes let tables
#: serve again when the points move, and so many let evenly spread points fill their leaves.
_LADDERS = (4, 5, 6, 7)


@dataclass(frozen=True)
class Frame:
    #: One over the root's side.
    scale: float
    #: What is taken off each coordinate first, and the root's corner after that, in cells.
    shifts: tuple[float, ...]
    corner: tuple[int, ...]

    @staticmethod
    def around(lowest: np.ndarray, highest: np.ndarray, leaf_side: float) -> Frame:
        """The smallest root that holds these bounds and has boxes of about `leaf_side`."""
        extent = float((highest - lowest).max())
        ladder = min(_LADDERS, key=lambda m: abs(math.remainder(math.log2(m * leaf_side), 1)))
        scale = ladder * 2.0 ** math.floor(-math.log2(ladder * extent * (1 + 1e-9)))
        # Two numbers within a factor of 2 have an exact difference.
        shifts = np.where(np.abs(lowest) >= 2 * extent, lowest, 0).tolist()
        corner = (
            math.floor((Fraction(low) - Fraction(shift)) * Fraction(scale) * 2**DEPTH)
            for low, shift in zip(lowest.tolist(), shifts, strict=True)
        )
        return Frame(scale, tuple(shifts), tuple(corner))

    def side(self, level: int) -> float:
        return 2.0**-level / self.scale

    def scalars(self) -> dict[str, Any]:
        """The arguments that `CellWriter` declares."""
        found: dict[str, Any] = {"cells_per_unit": self.scale * 2.0**DEPTH}
        for axis, (shift, corner) in enumerate(zip(self.shifts, self.corner, strict=True)):
            found |= {f"shift{axis}": shift, f"corner{axis}": corner}
        return found


class CellWriter:
    def __init__(self, writer: KernelWriter, dim: int) -> None:
        self.writer, self.density = writer, writer.number("cells_per_unit", False)
        self._shifts = [writer.number(f"shift{axis}", False) for axis in range(dim)]
        self._corner = [writer.scalar(f"corner{axis}", WIDE) for axis in range(dim)]

    def along(self, axis: int, x: Value) -> tuple[Expression, Value]:
        """A coordinate's cell, and the share of that cell that lies before it."""
        writer, x = self.writer, x - self._shifts[axis]
        rounded = (x * self.density).call("floor")
        rest = x.call("fma", self.density, -rounded)
        more = rest.call("floor")
        whole = (writer.load("whole", part.re, WIDE) for part in (rounded, more))
        cell = writer.load("cell", p.Sum(tuple(whole)) - self._corner[axis], WIDE)
        return cell, rest - more


def bits(number: Expression, first: Expression, count: int) -> Expression:
    return p.BitwiseAnd((p.RightShift(number, first), WIDE.type(2**count - 1)))


@dataclass(frozen=True)
class BoundsSpec(KernelSpec):
    """The least and greatest coordinates of each part of the points, and 0 if all are finite."""

    is_irregular = True

    dim: int

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("bounds", self.real_dtype)
        n_points, n_parts, n_each = map(writer.size, ("n_points", "n_parts", "n_each"))
        points = writer.input("points", (n_points, self.dim))
        bounds = writer.output("bounds", (n_parts, 2 * self.dim + 1))
        with writer.loop("part", n_parts, roles.Parallel()) as part:
            starts = [math.inf] * self.dim + [-math.inf] * self.dim + [0.0]
            found = [writer.variable("bound", start) for start in starts]
            with writer.loop("step", n_each) as step:
                place = part * n_each + step
                point = writer.load("point", if_(place, "<", n_points, place, 0), INDEX)
                for axis in range(self.dim):
                    x = writer.fetch("x", points, point, axis)
                    for bound, beyond in ((found[axis], "<"), (found[self.dim + axis], ">")):
                        writer.assign(bound, if_(x.re, beyond, bound, x.re, bound))
                    writer.assign(found[-1], found[-1] + (1 - x.call("finite")).re)
            for k, bound in enumerate(found):
                writer.assign(bounds[part, k], bound)
        return writer.program()


@dataclass(frozen=True)
class KeysSpec(KernelSpec):
    """Each point's Morton key, from the bits of its cell that start at `first_bit`."""

    is_irregular = True

    dim: int

    def build(self) -> lp.TranslationUnit:
        writer, count = KernelWriter("morton_keys", self.real_dtype), DEPTH // self.dim
        n_points, first_bit = writer.size("n_points"), writer.size("first_bit")
        cells = CellWriter(writer, self.dim)
        points = writer.input("points", (n_points, self.dim))
        keys = writer.output("keys", (n_points,), dtype=WIDE)
        with writer.loop("point", n_points, roles.Parallel()) as point:
            key: Expression = 0
            for axis in range(self.dim):
                cell = cells.along(axis, writer.fetch("x", points, point, axis))[0]
                spread = writer.load("spread", bits(cell, first_bit, count), WIDE)
                # Runs of bits move apart, each step halving their length.
                for run in (16, 8, 4, 2, 1) if self.dim > 1 else ():
                    mask = sum(1 << (k // run * run * self.dim + k % run) for k in range(count))
                    moved = p.BitwiseOr((spread, p.LeftShift(spread, run * (self.dim - 1))))
                    spread = writer.load("spread", p.BitwiseAnd((moved, WIDE.type(mask))), WIDE)
                key = 2 * key + spread
            writer.assign(keys[point], key)
        return writer.program()


@dataclass(frozen=True)
class RelativeSpec(KernelSpec):
    """Each point's place relative to the centre of its leaf. A leaf is its level and its range."""

    is_irregular = True

    dim: int

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("relative", self.real_dtype)
        n_points, n_leaves = writer.size("n_points"), writer.size("n_leaves")
        cells, one = CellWriter(writer, self.dim), writer.scalar("one", WIDE)
        points = writer.input("points", (n_points, self.dim))
        leaves = writer.input("leaves", (n_leaves, 3), dtype=INDEX)
        relative = writer.output("relative", (n_points, self.dim))
        with writer.loop("leaf", n_leaves, roles.Parallel()) as leaf:
            side = writer.load("side", p.LeftShift(one, DEPTH - leaves[leaf, 0]), WIDE)
            with writer.span("point", leaves, leaf, 1) as point:
                for axis in range(self.dim):
                    cell, share = cells.along(axis, writer.fetch("x", points, point, axis))
                    # In halves of a cell, since a leaf may be a single one.
                    halves = writer.load("halves", 2 * p.BitwiseAnd((cell, side - 1)) - side, WIDE)
                    place = 0.5 * Value(writer, writer.load("place", halves)) + share
                    writer.store(place / cells.density, relative, point, axis)
        return writer.program()
