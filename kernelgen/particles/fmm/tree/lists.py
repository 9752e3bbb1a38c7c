"""The lists of what each box meets, written on the device.

A box's candidates are the children of its parent's colleagues. One that does not touch it is
translated, unless the two have so few pairs that summing those is cheaper. One that touches it is
summed directly, unless both are split.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.dtypes import SINGLE
from kernelgen.ir.plan import Host, Scratch, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.fmm.compression.expansions import far_offsets
from kernelgen.particles.fmm.costs import Costs
from kernelgen.particles.fmm.tree.boxes import Layer, Tree, candidates, touching
from kernelgen.particles.geometry.frame import WIDE
from kernelgen.particles.geometry.rows import copy_ranges, helper
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.transforms import roles

#: The boxes whose translations by one offset one thread lists.
_PIECE = 128
#: The arrays that `describe_boxes` defines.
BOX_TABLES = ("box_table", "colleagues", "limits")


def describe_boxes(host: Host, tree: Tree, costs: Costs, dim: int) -> dict[str, int]:
    """Give the tree to the device, and return its sizes."""
    layers, size = tree.layers, 2**dim
    host.define("box_table", tree.table, INDEX)
    # A last colleague that is always family 0 stands for the offsets that a box does not have.
    colleagues = np.pad(np.vstack([layer.colleagues for layer in layers]), [(1, 0), (0, 1)])
    host.define("colleagues", colleagues, INDEX)
    limits = [costs.translating(each.level.expansion) if each.level else 2**62 for each in layers]
    families = [len(layer.parents) for layer in layers]
    host.define("limits", np.repeat([0, *map(int, limits)], [1, *families]), WIDE)
    return {"n_families": len(colleagues), "n_boxes": size * len(colleagues), "lanes": costs.lanes}


class _TreeWriter:
    def __init__(self, writer: KernelWriter, dim: int) -> None:
        self.writer, self.dim = writer, dim
        n_families, self.n_boxes = writer.size("n_families"), writer.size("n_boxes")
        self.lanes = writer.size("lanes")
        self.table = writer.input("box_table", (self.n_boxes, 5), dtype=INDEX)
        self.colleagues = writer.input("colleagues", (n_families, 3**dim + 1), dtype=INDEX)
        self.limits = writer.input("limits", (n_families,), dtype=WIDE)

    def family(self, box: Expression) -> Expression:
        return p.RightShift(box, self.dim)

    def octant(self, box: Expression) -> Expression:
        return p.BitwiseAnd((box, 2**self.dim - 1))

    def meet(self, box: Expression, candidate: Expression) -> tuple[Expression, ...]:
        """The candidate's box, the pairs that a direct sum would cost, and the most that it may."""
        load, table = self.writer.load, self.table
        family = load("family", self.family(box), INDEX)
        colleague = load("colleague", self.colleagues[family, self.family(candidate)], INDEX)
        other = load("other", 2**self.dim * colleague + self.octant(candidate), INDEX)
        rounded_up = table[box, 1] - table[box, 0] + self.lanes - 1
        targets = load("n_padded", p.BitwiseAnd((rounded_up, -self.lanes)), WIDE)
        pairs = load("pairs", targets * (table[other, 3] - table[other, 2]), WIDE)
        return other, pairs, load("limit", self.limits[family], WIDE)


def _most_ranges(dim: int) -> int:
    """Ranges that adjoin are joined, so at most every other candidate starts one."""
    return 6**dim // 2


@dataclass(frozen=True)
class NearListSpec(KernelSpec):
    """Each box's ranges of sources to sum directly, with the counts of ranges and of sources."""

    is_irregular = True

    dim: int

    def build(self) -> lp.TranslationUnit:
        writer, dim = KernelWriter("near_lists", self.real_dtype), self.dim
        tree = _TreeWriter(writer, dim)
        touches = writer.input("touching", (2**dim, 6**dim), dtype=INDEX)
        ranges = writer.output("own_ranges", (tree.n_boxes, _most_ranges(dim), 2), dtype=INDEX)
        counts = writer.output("own_counts", (tree.n_boxes, 2), dtype=INDEX)
        with writer.loop("box", tree.n_boxes, roles.Parallel()) as box:
            count, total = (writer.variable(name, 0, INDEX) for name in ("count", "total"))
            reached = writer.variable("reached", -1, INDEX)
            with writer.loop("candidate", 6**dim) as candidate:
                other, pairs, limit = tree.meet(box, candidate)
                start, end = (writer.load("edge", tree.table[other, k], INDEX) for k in (2, 3))
                is_direct = if_(
                    touches[tree.octant(box), candidate],
                    "!=",
                    0,
                    1 - tree.table[box, 4] * tree.table[other, 4],
                    if_(pairs, "<=", limit, 1, 0),
                )
                is_kept = writer.variable("is_kept", if_(pairs, ">", 0, is_direct, 0), INDEX)
                is_new = writer.variable("is_new", if_(start, "!=", reached, is_kept, 0), INDEX)
                writer.assign(ranges[box, count, 0], start, when=is_new)
                writer.assign(count, count + is_new)
                writer.assign(ranges[box, count - 1, 1], end, when=is_kept)
                writer.assign(reached, end, when=is_kept)
                writer.assign(total, total + is_kept * (end - start))
            writer.assign(counts[box, 0], count)
            writer.assign(counts[box, 1], total)
        return writer.program()


class NearLists(NamedTuple):
    #: The rows of `BoxSpec`'s boxes, one for each leaf with targets, and the sources that it meets.
    boxes: np.ndarray
    source_counts: np.ndarray


def near_lists(
    host: Host, tree: Tree, dim: int, sizes: dict[str, int]
) -> Generator[Step, None, NearLists]:
    """Define `near_neighbours`. A leaf's list has its own ranges and those of its ancestors."""
    n_boxes, room = sizes["n_boxes"], _most_ranges(dim)
    host.define("touching", touching(dim), INDEX)
    yield Scratch({"own_ranges": ((n_boxes * room, 2), INDEX), "own_counts": ((n_boxes, 2), INDEX)})
    yield helper(NearListSpec(SINGLE, dim), n_boxes, {}, **sizes)
    own = host.fetch("own_counts").astype(int)

    parents = np.concatenate([[0], *(layer.parents for layer in tree.layers)])
    # For each family, the nearest ancestor with ranges of its own, and the counts of them all.
    donors, inherited = np.zeros_like(parents), np.zeros((len(parents), 2), int)
    for layer in tree.layers[1:]:
        above, families = layer.parents, slice(layer.first, layer.first + len(layer.parents))
        donors[families] = np.where(own[above, 0] > 0, above, donors[above >> dim])
        inherited[families] = own[above] + inherited[above >> dim]
    leaves = tree.leaves[0]
    lengths, source_counts = (
        own[leaves.boxes, k] + inherited[leaves.boxes >> dim, k] for k in (0, 1)
    )
    ends = lengths.cumsum()
    copies, boxes, places = [], leaves.boxes, ends - lengths
    while len(boxes):
        counts, further = own[boxes, 0], donors[boxes >> dim]
        copies.append(np.column_stack([room * boxes, places, counts]))
        boxes, places = further[further > 0], (places + counts)[further > 0]
    ranges = np.vstack(copies)
    host.define("ranges", ranges, INDEX)
    own_shape, total = (n_boxes * room, 2), int(ends[-1])
    yield from copy_ranges(
        "own_ranges", own_shape, INDEX, "ranges", len(ranges), "near_neighbours", total
    )
    host.forget("touching", "own_ranges", "own_counts", "ranges")
    spans = np.column_stack([leaves.starts, leaves.ends, ends - lengths, ends])
    return NearLists(spans, source_counts)


@cache
def _partners(dim: int) -> np.ndarray:
    """(offsets, octants): the candidate at that offset, or the one that stands for none."""
    matches = (candidates(dim) == far_offsets(dim)[:, None, None]).all(axis=3)
    return np.where(matches.any(axis=2), matches.argmax(axis=2), 6**dim)


@dataclass(frozen=True)
class FarListSpec(KernelSpec):
    """For each piece of a level and each offset, the source and the target box of each translation.

    It counts them, and with `is_filling` it also writes them from `starts` on.
    """

    is_irregular = True

    dim: int

    def build(self) -> lp.TranslationUnit:
        writer, n_offsets = KernelWriter("far_lists", self.real_dtype), len(far_offsets(self.dim))
        tree = _TreeWriter(writer, self.dim)
        n_pieces, n_lists, n_pairs = map(writer.size, ("n_pieces", "n_lists", "n_pairs"))
        is_filling = writer.size("is_filling")
        pieces = writer.input("pieces", (n_pieces, 2), dtype=INDEX)
        partners = writer.input("partners", (n_offsets, 2**self.dim), dtype=INDEX)
        starts = writer.input("starts", (n_lists,), dtype=INDEX)
        counts = writer.output("counts", (n_lists,), dtype=INDEX)
        rows = writer.output("far_rows", (n_pairs, 2), dtype=INDEX)
        with writer.loop("each", n_lists, roles.Parallel()) as each:
            piece = writer.load("piece", p.FloorDiv(each, n_offsets), INDEX)
            offset = writer.load("offset", each - n_offsets * piece, INDEX)
            first = writer.load("first", starts[each], INDEX)
            count = writer.variable("count", 0, INDEX)
            with writer.span("box", pieces, piece, 0) as box:
                candidate = writer.load("candidate", partners[offset, tree.octant(box)], INDEX)
                other, pairs, limit = tree.meet(box, candidate)
                is_kept = writer.variable("is_kept", if_(pairs, ">", limit, 1, 0), INDEX)
                is_written = writer.variable("is_written", is_kept * is_filling, INDEX)
                writer.assign(rows[first + count, 0], other, when=is_written)
                writer.assign(rows[first + count, 1], box, when=is_written)
                writer.assign(count, count + is_kept)
            writer.assign(counts[each], count)
        return writer.program()


class FarLists(NamedTuple):
    """The translations of neighbouring layers that have one expansion."""

    layers: list[Layer]
    #: For each offset, where its rows start in `far_rows`, and how many there are.
    starts: np.ndarray
    counts: np.ndarray


def far_lists(
    host: Host, tree: Tree, dim: int, sizes: dict[str, int]
) -> Generator[Step, None, list[FarLists]]:
    """Define `far_rows`."""
    alike = groupby(tree.far_layers, lambda layer: layer.level and layer.level.expansion)
    runs = [list(layers) for _, layers in alike]
    edges = [(run[0].boxes[0], run[-1].boxes[-1] + 1) for run in runs]
    cuts = [np.r_[np.arange(start, end, _PIECE), end] for start, end in edges]
    pieces = np.vstack([np.column_stack([each[:-1], each[1:]]) for each in cuts])
    starts = np.zeros((len(pieces), len(far_offsets(dim))), INDEX)
    host.define("pieces", pieces, INDEX)
    host.define("partners", _partners(dim), INDEX)

    def listing(total: int, is_filling: bool) -> Iterator[Step]:
        host.define("starts", starts.copy(), INDEX)
        yield Scratch({"far_rows": ((max(total, 1), 2), INDEX), "counts": (starts.shape, INDEX)})
        own = {"n_pieces": len(pieces), "n_lists": starts.size, "n_pairs": max(total, 1)}
        spec = FarListSpec(SINGLE, dim)
        yield helper(spec, starts.size, {}, is_filling=int(is_filling), **own, **sizes)

    yield from listing(0, is_filling=False)
    counts, found, piece, total = host.fetch("counts"), [], 0, 0
    for run, each in zip(runs, cuts, strict=True):
        own = slice(piece, piece := piece + len(each) - 1)
        by_offset = counts[own].T
        starts[own] = (total + by_offset.cumsum().reshape(by_offset.shape) - by_offset).T
        found.append(FarLists(run, starts[own.start].astype(int), by_offset.sum(axis=1)))
        total += int(by_offset.sum())
    yield from listing(total, is_filling=True)
    host.forget("pieces", "partners", "starts", "counts")
    return found
