"""The table of a ragged batch, from the number of each point's cloud."""

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.plan import Host, HostStep
from kernelgen.particles.builders.chunks import SOURCE_COUNTS
from kernelgen.particles.builders.clouds import RAGGED_TARGETS
from kernelgen.symbolic.lowering.tape import INDEX

BATCHES = "target_batch", "source_batch"


def listing() -> HostStep:
    """Defines `clouds`, in which one with many targets takes several rows."""
    return HostStep("lists the clouds' targets and sources", _list_clouds)


def _list_clouds(host: Host) -> None:
    of_targets, of_sources = (_ascending(host.fetch(name), name) for name in BATCHES)
    firsts = np.searchsorted(of_targets, of_targets)
    (starts,) = np.nonzero((np.arange(len(firsts)) - firsts) % RAGGED_TARGETS == 0)
    first, last = (np.searchsorted(of_sources, of_targets[starts], s) for s in ("left", "right"))
    ends = np.append(starts, len(firsts))[1:]
    host.define("clouds", np.column_stack([starts, ends, first, last]).astype(INDEX), INDEX)
    host.scalars |= {"n_clouds": len(starts), SOURCE_COUNTS: last - first}
    host.scalars["most_sources"] = int((last - first).max(initial=0))


def cloud_ranges(host: Host) -> tuple[np.ndarray, np.ndarray]:
    """For each cloud with targets, their start and end and those of its sources; and its number."""
    batches = [host.fetch(name) for name in BATCHES]
    clouds = batches[0][np.diff(batches[0].astype(np.int64), prepend=-1) > 0]
    ends = [np.searchsorted(each, clouds, side) for each in batches for side in ("left", "right")]
    return np.column_stack(ends), clouds.astype(np.int64)


def _ascending(numbers: np.ndarray, name: str) -> np.ndarray:
    (falls,) = np.nonzero(numbers[1:] < numbers[:-1])
    if falls.size:
        raise InputError(
            f"{name} must be ascending, and falls after place {falls[0]}; sort the points by cloud"
        )
    return numbers.astype(np.int64)
