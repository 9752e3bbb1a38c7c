"""The arrays that a sum over boxes reads, and the chunks that it runs in.

`boxes` and `neighbours` are as `BoxSpec` describes them. `target_counts` has the number of each
box's targets, and `source_counts` that of the sources in its neighbours.
"""

from functools import partial

import numpy as np

from kernelgen.ir.plan import Host, HostStep, Plan
from kernelgen.symbolic.lowering.tape import INDEX

#: One group takes a whole box, so one with more targets than this would leave the device idle.
_LARGEST_BOX = 256
#: The targets in a part of such a box.
_PART = 64


def listed_boxes(**tables: np.ndarray) -> Plan:
    """A geometry whose tables the host has made."""
    wide = ("source_counts",)
    return Plan(
        scalars={f"n_{name}": len(tables[name]) for name in ("boxes", "neighbours")},
        inputs={
            n: (table, np.dtype(np.int64) if n in wide else INDEX) for n, table in tables.items()
        },
    )


def balancing(weight: int) -> HostStep:
    """Split large boxes, and cut a long sum into chunks. A pair takes `weight` operations."""
    return HostStep("splits the boxes that have many targets", partial(_balance, weight))


def _balance(weight: int, host: Host) -> None:
    most_pairs = pairs_at_once(host, weight)
    if _suits_one_launch(host, most_pairs):
        return
    boxes, edges = balanced(host.fetch("boxes"), host.fetch("source_counts"), most_pairs)
    host.define("boxes", boxes, INDEX)
    host.scalars |= {"n_boxes": len(boxes), "box_edges": edges}


def pairs_at_once(host: Host, weight: int) -> float:
    # Half, since the lanes of a small box are partly empty.
    return host.work_at_once() / (2 * weight)


def balanced(
    boxes: np.ndarray, source_counts: np.ndarray, most_pairs: float
) -> tuple[np.ndarray, list[int]]:
    """The boxes in parts of few targets, and the bounds of chunks of about so many pairs."""
    boxes, owners = in_parts(boxes, _PART)
    pairs = (boxes[:, 1] - boxes[:, 0]) * source_counts[owners].astype(float)
    return boxes, edges_of(pairs, most_pairs)


def edges_of(work: np.ndarray, at_once: float) -> list[int]:
    """The bounds of the chunks of boxes that each have about so much of the work."""
    shares = np.floor(np.cumsum(work, dtype=float) / at_once)
    return [0, *(np.flatnonzero(np.diff(shares)) + 1).tolist(), len(work)]


def _suits_one_launch(host: Host, most_pairs: float) -> bool:
    n_targets = host.scalars["n_targets"]
    if n_targets > _LARGEST_BOX and host.extremes("target_counts")[1] > _LARGEST_BOX:
        return False
    if n_targets * host.scalars["n_sources"] <= most_pairs:
        return True
    return bool(n_targets * host.extremes("source_counts")[1] <= most_pairs)


def in_parts(boxes: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Boxes of at most so many targets, and the box that each came from and is otherwise like."""
    counts = -(-(boxes[:, 1] - boxes[:, 0]) // most)
    owners = np.repeat(np.arange(len(boxes)), counts)
    parts = boxes[owners]
    parts[:, 0] += most * (np.arange(len(parts)) - (np.cumsum(counts) - counts)[owners])
    parts[:, 1] = np.minimum(parts[:, 0] + most, parts[:, 1])
    return parts, owners
