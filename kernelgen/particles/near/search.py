"""One call's search for neighbours, as both kinds of search see it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kernelgen.ir.plan import ChunkAxis, Host, Plan, Scalars
from kernelgen.particles.builders.clouds import ONE_CLOUD, Clouds
from kernelgen.particles.geometry.box_tables import edges_of, pairs_at_once
from kernelgen.particles.geometry.ordering import Points
from kernelgen.particles.near.lattice import Lattice
from kernelgen.particles.near.neighbourhood import Neighbourhood
from kernelgen.runtime.backend import Device

#: A search divides this many axes.
AXES = 3
#: The chunks of any kernel that visits the pairs.
BY_BOXES = ChunkAxis("n_boxes", {"boxes": 0}, edges="box_edges")

_WARP = 32
#: Half of a cell's width, less what rounding may do.
_ONE_IMAGE = 0.4999
_PLACED = "targets", "sources", "target_cutoff", "source_cutoff"


@dataclass(frozen=True)
class Search:
    real_dtype: np.dtype
    near: Neighbourhood
    lattice: Lattice
    #: The cutoff that all pairs have, or 0.
    cutoff: float
    #: The targets and the sources of one cloud, or of all if the batch is ragged.
    counts: tuple[int, int]
    #: The batch axes, and the arrays that have them.
    batch: tuple[int, ...]
    clouds: Clouds
    are_same: bool
    #: The operations for one pair, roughly.
    weight: int

    @property
    def n_clouds(self) -> int:
        return math.prod(self.batch)

    @property
    def points(self) -> Points:
        """The wrapped points of all clouds, and the names of their sorted arrays."""
        (m, n), dim = (count * self.n_clouds for count in self.counts), min(self.near.dim, AXES)
        return Points(self.real_dtype, dim, m, n, self.are_same, "wrapped_", self.clouds.is_batch)

    @property
    def placed_clouds(self) -> Clouds:
        """For kernels that read no more of the call than its points and cutoffs."""
        leading = tuple(entry for entry in self.clouds.leading if entry[0] in _PLACED)
        return replace(without_layout(self.clouds), leading=leading)

    def leaving_out(self, exclusion: str) -> Neighbourhood:
        """With this exclusion, and what it takes to tell the nearest image from the others."""
        near = replace(self.near, exclusion=exclusion)
        leaves_none_out = exclusion == "none" and not near.partners
        if leaves_none_out or all(map(self.has_one_image, near.shifted)):
            return near
        is_only_itself = self.are_same and exclusion == "same" and not near.partners
        faces = 0 if is_only_itself else self.lattice.faces.shape[1]
        return replace(near, has_far_images=True, faces=faces)

    def has_one_image(self, a: int) -> bool:
        """Whether no cutoff reaches two images of a source along a lattice vector."""
        return not self.near.cutoffs and self.cutoff < _ONE_IMAGE * self.lattice.widths[a]

    @property
    def aliases(self) -> dict[str, str]:
        """The sources' arrays, which may be those of the targets."""
        points = self.points
        return {"sorted_sources": points.sorted("source"), "source_order": points.order("source")}

    def inputs(self) -> Plan:
        """What every kernel takes. A plan's outline stays with these sizes of the tables."""
        points, n_cells = self.points, len(self.lattice.table)
        scalars: Scalars = dict.fromkeys(("n_boxes", "n_neighbours", "box_size"), 1) | {
            "n_sorted_targets": points.n_targets,
            "n_sorted_sources": points.n_sources,
            "n_clouds": self.n_clouds,
            "n_cells": n_cells,
            "cell_step": int(n_cells > 1),
            "cutoff": self.cutoff,
        }
        tables = {"cells": self.lattice.table} if any(self.near.periodic) else {}
        tables |= {"faces": self.lattice.faces} if self.near.faces else {}
        inputs = {name: (table, self.real_dtype) for name, table in tables.items()}
        return Plan(scalars=scalars, inputs=inputs, constants=(*inputs,))

    def box_size(self, device: Device) -> int:
        """The targets that a default schedule takes side by side."""
        in_two_registers = 2 * device.vector_bytes // self.real_dtype.itemsize
        return max(in_two_registers, 4) if device.kind == "cpu" else _WARP

    def sources_at_once(self, host: Host) -> float:
        """The sources that all boxes of a chunk may meet together."""
        return pairs_at_once(host, self.weight) / self.box_size(host.device)


def without_layout(clouds: Clouds) -> Clouds:
    """The boxes lay a batch out, so only the batch axes of its arrays are left to know."""
    return replace(clouds, most_targets=None) if clouds.rank else ONE_CLOUD


def chunk_edges(source_counts: np.ndarray, at_once: float) -> Scalars:
    """The bounds of the chunks of boxes, from the sources that each meets."""
    if source_counts.sum(dtype=float) <= at_once:
        return {"box_edges": []}
    return {"box_edges": edges_of(source_counts, at_once)}
