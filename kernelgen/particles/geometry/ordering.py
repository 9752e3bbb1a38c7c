"""Put the points in Morton order on the device, and find the children of boxes in that order."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.errors import InputError
from kernelgen.ir.plan import Host, Scratch, Sort, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.geometry.frame import (
    DEPTH,
    WIDE,
    BoundsSpec,
    CellWriter,
    Frame,
    KeysSpec,
    bits,
)
from kernelgen.particles.geometry.rows import gather, helper
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.transforms import roles

_PARTS = 2048
SIDES = ("target", "source")


@dataclass(frozen=True)
class Points:
    """The plan's arrays `targets` and `sources`, whose names may have a prefix.

    Sorting defines `target_order` and `sorted_targets`, and the same for the sources unless they
    are the targets.
    """

    real_dtype: np.dtype
    dim: int
    n_targets: int
    n_sources: int
    are_same: bool
    prefix: str = ""
    #: Whether they go cloud by cloud, by the int64 in `target_clouds` and `source_clouds`.
    has_clouds: bool = False

    @property
    def sides(self) -> tuple[str, ...]:
        return SIDES[: 2 - self.are_same]

    def count(self, side: str) -> int:
        return self.n_targets if side == "target" else self.n_sources

    def given(self, side: str) -> str:
        return f"{self.prefix}{side}s"

    def order(self, side: str) -> str:
        return f"{'target' if self.are_same else side}_order"

    def sorted(self, side: str) -> str:
        return f"sorted_{'target' if self.are_same else side}s"

    def relative(self, side: str) -> str:
        return f"relative_{'target' if self.are_same else side}s"

    def bounds(self, host: Host) -> Generator[Step, None, tuple[np.ndarray, np.ndarray]]:
        """The least and the greatest coordinates of all the points."""
        found, spec = [], BoundsSpec(self.real_dtype, self.dim)
        for side in self.sides:
            n = self.count(side)
            yield Scratch({"bounds": ((_PARTS, 2 * self.dim + 1), self.real_dtype)})
            sizes = {"n_points": n, "n_parts": _PARTS, "n_each": -(-n // _PARTS)}
            yield helper(spec, _PARTS, {"points": self.given(side)}, **sizes)
            found.append(host.fetch("bounds").astype(float))
            if found[-1][:, -1].any():
                raise InputError(f"{side}s has a NaN or infinite coordinate, which lies in no box")
        bounds = np.vstack(found)
        return bounds[:, : self.dim].min(axis=0), bounds[:, self.dim : -1].max(axis=0)

    def sort(self, host: Host, frame: Frame, words: int) -> Iterator[Step]:
        """Order the points down to the level `words * DEPTH // dim`, by that many sorts."""
        spec = KeysSpec(self.real_dtype, self.dim)
        for side in self.sides:
            n, points = self.count(side), self.given(side)
            for word in range(words, 0, -1):
                scalars = frame.scalars() | {"first_bit": DEPTH - word * DEPTH // self.dim}
                yield Scratch({"keys": ((n,), WIDE)})
                yield helper(spec, n, {"points": points}, n_points=n, **scalars)
                yield from self._sort_by_keys(host, side, is_first=word == words)
                points = self.sorted(side)
            if self.has_clouds:
                yield from gather(f"{side}_clouds", (n,), WIDE, self.order(side), n, "keys")
                yield from self._sort_by_keys(host, side, is_first=False)

    def _sort_by_keys(self, host: Host, side: str, is_first: bool) -> Iterator[Step]:
        n, order = self.count(side), self.order(side)
        yield Scratch({"new_order": ((n,), INDEX)})
        yield Sort("keys", "new_order", is_stable=not is_first)
        if not is_first:
            yield from gather(order, (n,), INDEX, "new_order", n, "both_orders")
            host.rename("both_orders", "new_order")
        host.rename("new_order", order)
        shape = n, self.dim
        yield from gather(self.given(side), shape, self.real_dtype, order, n, self.sorted(side))
        host.forget("keys")

    def children(
        self, host: Host, frame: Frame, level: int, parents: np.ndarray
    ) -> Generator[Step, None, np.ndarray]:
        """The rows of `ChildrenSpec`, as (parents, children, 5), for boxes of this level."""
        count = len(parents) * 2**self.dim
        host.define("parents", parents, INDEX)
        yield Scratch({"children": ((count, 5), INDEX)})
        longest = int(np.diff(parents.reshape(-1, 2)).max())
        sizes = {"n_parents": len(parents), "n_children": count, "n_halvings": longest.bit_length()}
        arrays = {f"{side}s": self.sorted(side) for side in SIDES}
        spec, scalars = ChildrenSpec(self.real_dtype, self.dim), frame.scalars() | sizes
        yield helper(spec, count, arrays, bit=DEPTH - level, **scalars)
        return host.fetch("children").reshape(len(parents), -1, 5)


@dataclass(frozen=True)
class ChildrenSpec(KernelSpec):
    """Each child's start and end among the targets and among the sources, from those of its parent.

    A fifth number is 1 if the child's first and last points all coincide.
    """

    is_irregular = True

    dim: int

    def build(self) -> lp.TranslationUnit:
        writer, dim = KernelWriter("children", self.real_dtype), self.dim
        n_parents, n_children = writer.size("n_parents"), writer.size("n_children")
        n_halvings, bit = writer.size("n_halvings"), writer.size("bit")
        cells = CellWriter(writer, dim)
        sides = [writer.input(f"{side}s", (writer.size(f"n_{side}s"), dim)) for side in SIDES]
        parents = writer.input("parents", (n_parents, 4), dtype=INDEX)
        children = writer.output("children", (n_children, 5), dtype=INDEX)

        def octant_at(points: p.Variable, point: Expression) -> Expression:
            octant: Expression = 0
            for axis in range(dim):
                cell = cells.along(axis, writer.fetch("x", points, point, axis))[0]
                octant = 2 * octant + bits(cell, bit, 1)
            return writer.load("found", octant, INDEX)

        with writer.loop("child", n_children, roles.Parallel()) as child:
            parent, octant = p.RightShift(child, dim), p.BitwiseAnd((child, 2**dim - 1))
            # Four searches side by side: the start (0) and the end (1) on each side.
            searches = list(itertools.product((0, 1), repeat=2))
            lows, highs = (
                {
                    (s, e): writer.variable(name, parents[parent, 2 * s + k], INDEX)
                    for s, e in searches
                }
                for k, name in enumerate(("low", "high"))
            )
            with writer.loop("halving", n_halvings):
                for side, end in searches:
                    low, high = lows[side, end], highs[side, end]
                    middle = if_(low, "<", high, low + p.RightShift(high - low, 1), 0)
                    middle = writer.variable("middle", middle, INDEX)
                    is_before = if_(octant_at(sides[side], middle), "<", octant + end, 1, 0)
                    is_before = writer.variable("is_before", is_before, INDEX)
                    is_open = writer.variable("is_open", high - low, INDEX)
                    writer.assign(high, if_(is_before, "==", 0, middle, high), when=is_open)
                    writer.assign(low, if_(is_before, "==", 0, low, middle + 1), when=is_open)
            ends = [
                (s, writer.variable("end", if_(lows[s, 0], "<", lows[s, 1], low - e, 0), INDEX))
                for (s, e), low in lows.items()
            ]
            has_both = if_(lows[0, 0], "<", lows[0, 1], lows[1, 1] - lows[1, 0], 0)
            has_both = writer.variable("has_both", has_both, INDEX)
            is_point = writer.variable("is_point", 1, INDEX)
            for axis in range(dim):
                x = [sides[side][point, axis] for side, point in ends]
                for a, b, when in ((0, 1, None), (2, 3, None), (0, 2, has_both)):
                    writer.assign(is_point, if_(x[a], "==", x[b], is_point, 0), when=when)
            for k, value in enumerate([*lows.values(), is_point]):
                writer.assign(children[child, k], value)
        return writer.program()
