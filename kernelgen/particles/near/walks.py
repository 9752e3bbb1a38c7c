"""List each box's neighbours, by a walk down the tree of the sources for each image in its reach.

A node knows its bounds and its cutoffs. The walk leaves it if it is out of reach, and takes it
whole if it is a leaf or all of it is in reach.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.plan import Host, Scratch, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.particles.geometry.box_tables import in_parts
from kernelgen.particles.geometry.frame import WIDE
from kernelgen.particles.geometry.rows import helper
from kernelgen.particles.near.neighbourhood import longest_length
from kernelgen.particles.near.search import Search, chunk_edges
from kernelgen.particles.near.tree_kernels import ExtentsSpec, WalkSpec
from kernelgen.symbolic.lowering.tape import INDEX

#: The images that one box may try.
MOST_IMAGES = 2**26
#: The neighbours that a first walk has room for, for each target.
_ROOM = 4
#: A box that meets more sources than this, and far more than most do, may be better off in pieces.
_CROWD = 2048


def is_leaf(nodes: np.ndarray) -> np.ndarray:
    """For ranges that each come before those within them."""
    return np.diff(nodes[:, 0], append=2**31) > 0


def _extents_spec(search: Search, side: str | None) -> ExtentsSpec:
    """Of the points of a side, or of other extents."""
    clouds, own = (search.placed_clouds, side) if side in search.near.cutoffs else (None, None)
    return ExtentsSpec(search.real_dtype, search.near.dim, side is None, own, clouds)


def kernels_of_walks(search: Search) -> list[KernelSpec]:
    extents = (_extents_spec(search, side) for side in ("source", None, "target"))
    return [*extents, WalkSpec(search.real_dtype, search.near.of_lattice())]


@dataclass
class Walks:
    search: Search
    host: Host
    #: The ranges of the targets and of the sources in each cloud, and its number.
    roots: np.ndarray
    clouds: np.ndarray
    #: The ranges of the sources, each before those within it.
    nodes: np.ndarray

    def list_neighbours(self, boxes: np.ndarray) -> Iterator[Step]:
        """Define the tables, for boxes that are ranges of targets."""
        host, nodes, n_targets = self.host, self.nodes, self.search.points.n_targets
        leaves = nodes[is_leaf(nodes)]
        yield from self._measure("leaf", "source", leaves)
        yield from self._measure("node", None, np.searchsorted(leaves[:, 0], nodes), len(leaves))
        after = np.searchsorted(nodes[:, 0], nodes[:, 1])
        host.define("nodes", np.column_stack([nodes, after]), INDEX)

        # Nearly every list fits a guess, and the rest are walked again into the spare rows.
        each = _ROOM * n_targets // len(boxes) * (n_targets < 2**24)
        spare, starts = each * len(boxes), each * np.arange(len(boxes))
        yield from self._make_room(spare + spare // 4)
        counts = yield from self._walk(boxes, starts, starts + each)
        is_written = counts[:, 0] <= each
        is_whole, singles, of_singles = yield from self._split_crowded(boxes, counts[:, 1])
        boxes, counts = np.r_[boxes[is_whole], singles], np.r_[counts[is_whole], of_singles]
        starts = np.r_[starts[is_whole], 0 * singles[:, 0]]
        again = np.r_[~is_written[is_whole], np.ones(len(singles), bool)]
        if spare + counts[again, 0].sum() > host.scalars["n_neighbours"]:
            yield from self._make_room(int(counts[:, 0].sum()))
            again[:], spare = True, 0
        if again.any():
            ends = spare + np.cumsum(counts[again, 0])
            starts[again] = ends - counts[again, 0]
            yield from self._walk(boxes[again], starts[again], ends)

        clouds = self.clouds[self._owners(boxes)]
        host.define("boxes", np.column_stack([boxes, starts, starts + counts[:, 0], clouds]), INDEX)
        host.define("source_counts", counts[:, 1], WIDE)
        host.scalars |= chunk_edges(counts[:, 1], self.search.sources_at_once(host))
        host.scalars["n_boxes"] = len(boxes)
        host.forget("nodes", "walks", "counts", "ranges")
        host.forget(*(f"{name}_extents" for name in ("leaf", "node", "box")))

    def _split_crowded(
        self, boxes: np.ndarray, source_counts: np.ndarray
    ) -> Generator[Step, None, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Which boxes stay whole, and the single targets of the others with their counts.

        The bounds of far-flung targets, widened by the longest of their cutoffs, may take in a
        cluster that none of them reaches.
        """
        is_whole = source_counts <= max(_CROWD, 4 * np.median(source_counts))
        if is_whole.all():
            return is_whole, boxes[:0], np.zeros((0, 2), int)
        (crowded,) = np.nonzero(~is_whole)
        singles, owners = in_parts(boxes[crowded], 1)
        counts = yield from self._walk(singles, *np.zeros((2, len(singles)), int))
        is_whole[crowded] = np.bincount(owners, counts[:, 1]) >= source_counts[crowded]
        is_kept = ~is_whole[crowded[owners]]
        return is_whole, singles[is_kept], counts[is_kept]

    def _make_room(self, count: int) -> Iterator[Step]:
        shape = count, self.search.near.neighbour_width
        self.host.check_room(shape, INDEX, 1, "the table of each box's neighbours")
        self.host.scalars["n_neighbours"] = count
        yield Scratch({"neighbours": (shape, INDEX)})

    def _measure(
        self, name: str, side: str | None, ranges: np.ndarray, n_leaves: int = 0
    ) -> Iterator[Step]:
        """Define the extents of ranges of a side's sorted points, or of the leaves."""
        search, points, name = self.search, self.search.points, f"{name}_extents"
        self.host.define("ranges", ranges, INDEX)
        yield Scratch({name: ((len(ranges), 2, search.near.dim + 1), search.real_dtype)})
        arrays, n_rows = {"rows": "leaf_extents", "extents": name}, n_leaves
        if side:
            arrays |= {"rows": points.sorted(side), "order": points.order(side)}
            n_rows = points.count(side)
        sizes = {"n_ranges": len(ranges), "n_rows": n_rows}
        yield helper(_extents_spec(search, side), len(ranges), arrays, **sizes)
        if side in search.near.cutoffs:
            is_whole = np.diff(ranges).sum() == n_rows
            cutoffs, longest = self.host.fetch(name)[..., -1], longest_length(search.real_dtype)
            if cutoffs.min() < 0 or (is_whole and 0 < cutoffs.max() < 1 / longest):
                raise InputError(
                    f"{side}_cutoff has a NaN, a negative number, or a size out of the range of "
                    f"{search.real_dtype}, which is from {1 / longest:g} to {longest:g} for squares"
                )

    def _owners(self, boxes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.roots[:, 0], boxes[:, 0], side="right") - 1

    def _walk(
        self, boxes: np.ndarray, starts: np.ndarray, ends: np.ndarray
    ) -> Generator[Step, None, np.ndarray]:
        """Write into these ranges of `neighbours`. Returns each box's neighbours and sources."""
        search, owners, count = self.search, self._owners(boxes), len(boxes)
        yield from self._measure("box", "target", boxes)
        has_sources = (self.roots[:, 2] < self.roots[:, 3])[owners]
        roots = np.searchsorted(self.nodes[:, 0], self.roots[:, 2])[owners] * has_sources
        clouds = self.clouds[owners]
        images = self._images(clouds, roots, has_sources) if search.near.shifted else has_sources
        self.host.define("walks", np.column_stack([starts, ends, clouds, roots, images]), INDEX)
        yield Scratch({"counts": ((count, 2), WIDE)})
        spec = WalkSpec(search.real_dtype, search.near.of_lattice())
        yield helper(spec, count, {}, n_boxes=count, n_nodes=len(self.nodes))
        return self.host.fetch("counts").copy()

    def _images(self, clouds: np.ndarray, roots: np.ndarray, has_sources: np.ndarray) -> np.ndarray:
        """For each box the number of its images, their first shifts and the numbers of shifts."""
        search, host, shifted = self.search, self.host, self.search.near.shifted
        ours, theirs = host.fetch("box_extents").astype(float), host.fetch("node_extents")[roots]
        reach = np.maximum(np.maximum(ours[:, 1, -1:], theirs[:, 1, -1:]), search.cutoff)
        lowest, highest = ours[:, 0, :-1] - theirs[:, 1, :-1], ours[:, 1, :-1] - theirs[:, 0, :-1]
        reciprocals = search.lattice.reciprocals[:, shifted]
        reciprocals = reciprocals[clouds] if len(reciprocals) > 1 else reciprocals
        # x - y along each lattice vector, with a little to spare for rounding.
        centres = np.einsum("bak,bk->ba", reciprocals, (highest + lowest) / 2)
        spans = np.einsum("bak,bk->ba", np.abs(reciprocals), (highest - lowest) / 2)
        lengths = np.linalg.norm(reciprocals, axis=2)
        spans += np.where(lengths > 0, 1.001 * reach, 0) * lengths + 1e-3
        first = np.ceil(centres - spans)
        with np.errstate(over="ignore", invalid="ignore"):
            counts = np.where(has_sources[:, None], np.floor(centres + spans) + 1 - first, 0)
            images = counts.prod(axis=1)
        if not images.max() <= MOST_IMAGES:
            raise InputError(
                f"a cutoff of {reach.max():.3g} reaches more than {MOST_IMAGES} images of the "
                "cell; check that both are in one unit"
            )
        # A good share of the images need a row each, and the walk would be long.
        shape = int(images.sum() / 4 ** len(shifted)), search.near.neighbour_width
        host.check_room(shape, INDEX, 1, "the table of each box's images")
        return np.column_stack([images, np.where(counts > 0, first, 0), counts])
