"""Kernels that only move rows of arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass

import loopy as lp
import numpy as np

from kernelgen.ir.dtypes import SINGLE
from kernelgen.ir.plan import Launch, Scratch, Shape, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.transforms import roles


def helper(spec: KernelSpec, count: int, arrays: dict[str, str], **scalars: float) -> Launch:
    """The launch of an auxiliary kernel with so many iterations."""
    return Launch(spec, (count,), arrays=arrays, scalars=scalars, is_auxiliary=True)


@dataclass(frozen=True)
class GatherSpec(KernelSpec):
    """gathered[i] is rows[order[i]]."""

    is_irregular = True

    holds_indices: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("gather", self.real_dtype)
        n_rows, n_gathered, width = map(writer.size, ("n_rows", "n_gathered", "width"))
        dtype = INDEX if self.holds_indices else None
        order = writer.input("order", (n_gathered,), dtype=INDEX)
        rows = writer.input("rows", (n_rows, width), dtype=dtype)
        gathered = writer.output("gathered", (n_gathered, width), dtype=dtype)
        with writer.loop("place", n_gathered, roles.Parallel()) as place:
            row = writer.load("row", order[place], INDEX)
            with writer.loop("column", width) as column:
                writer.assign(gathered[place, column], rows[row, column])
        return writer.program()


def gather(
    rows: str, shape: Shape, dtype: np.dtype, order: str, count: int, into: str
) -> list[Step]:
    """Define `into` as `rows[order]`, for an array of this shape and `count` indices."""
    # A complex number or a wide integer is moved as two halves.
    part = INDEX if dtype.kind == "i" else np.finfo(dtype).dtype
    spec = GatherSpec(SINGLE if part == INDEX else part, part == INDEX)
    width = math.prod(shape[1:]) * dtype.itemsize // part.itemsize
    arrays = {"rows": rows, "order": order, "gathered": into}
    return [
        Scratch({into: ((count, *shape[1:]), dtype)}),
        helper(spec, count, arrays, n_rows=shape[0], n_gathered=count, width=width),
    ]


@dataclass(frozen=True)
class RangesSpec(KernelSpec):
    """Copy ranges of rows. Each is its start in `rows`, its start in `copied`, and its length."""

    is_irregular = True

    holds_indices: bool
    width: int

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("copy_ranges", self.real_dtype)
        n_rows, n_copied, n_ranges = map(writer.size, ("n_rows", "n_copied", "n_ranges"))
        dtype = INDEX if self.holds_indices else None
        ranges = writer.input("ranges", (n_ranges, 3), dtype=INDEX)
        rows = writer.input("rows", (n_rows, self.width), dtype=dtype)
        copied = writer.output("copied", (n_copied, self.width), dtype=dtype)
        with writer.loop("each", n_ranges, roles.Parallel()) as each:
            start, to, length = (
                writer.variable(name, ranges[each, k], INDEX)
                for k, name in enumerate(("start", "to", "count"))
            )
            with writer.loop("row", length) as row:
                for column in range(self.width):
                    writer.assign(copied[to + row, column], rows[start + row, column])
        return writer.program()


def copy_ranges(
    rows: str, shape: Shape, dtype: np.dtype, ranges: str, n_ranges: int, into: str, count: int
) -> list[Step]:
    """Define `into`, of `count` rows, from ranges of the rows of an array of this shape."""
    spec = RangesSpec(SINGLE if dtype == INDEX else dtype, dtype == INDEX, shape[1])
    arrays = {"rows": rows, "ranges": ranges, "copied": into}
    return [
        Scratch({into: ((count, shape[1]), dtype)}),
        helper(spec, n_ranges, arrays, n_rows=shape[0], n_copied=count, n_ranges=n_ranges),
    ]
