"""Choose `max_iter` from a small copy of the view."""

import math

import numpy as np

from kernelgen.errors import InputError, warn_caller
from kernelgen.execution.checks import as_count
from kernelgen.fractals.images.samples import Sampler, Samples, reshaped
from kernelgen.fractals.measures import MAX_ITER
from kernelgen.fractals.view import View

FEWEST_STEPS = 1000
GROWTH = 4
_PROBED_PIXELS = 4096
#: A limit is enough if, of the orbits that end, only this share need more than a quarter of it.
_LATE_SHARE = 0.01
_STEPS_FOR_A_DIGIT = 100_000


def as_limit(max_iter: object) -> int | None:
    """The number of steps, or None for "auto"."""
    if not isinstance(max_iter, str):
        return as_count(max_iter, "max_iter", 0, MAX_ITER)
    if max_iter != "auto":
        raise InputError(f"max_iter must be an integer or 'auto', not {max_iter!r}")
    return None


def thumbnail(view: View) -> View:
    rows, columns = view.shape
    shrink = max(math.sqrt(rows * columns / _PROBED_PIXELS), 1)
    # An even number of rows misses the real axis, where far more orbits stay than near it.
    return reshaped(view, (2 * math.ceil(rows / shrink / 2), math.ceil(columns / shrink)))


def ceiling_for(view: View) -> int:
    """Where to give up, since no number of steps proves that a view is all interior."""
    return min(_STEPS_FOR_A_DIGIT * max(-view.width.adjusted(), 10), MAX_ITER)


def probe(
    sampler: Sampler, view: View, output: str, ceiling: int, first: int = GROWTH * FEWEST_STEPS
) -> tuple[int | None, Samples]:
    """The steps that the view needs, or None if the ceiling is too low, and its thumbnail."""
    small, limit = thumbnail(view), min(first, ceiling)
    while True:
        # With the picture's own output, no other kernel has to be built.
        samples = sampler(small, limit, "count" if output == "count" else "smooth")
        counts = samples.values[samples.is_outside(samples.values)]
        if enough := _enough(counts, samples.values.size, limit):
            return min(max(enough, FEWEST_STEPS), ceiling), samples
        if limit == ceiling:
            return None, samples
        limit = min(GROWTH * limit, ceiling)


def _enough(counts: np.ndarray, n_orbits: int, limit: int) -> int | None:
    """The steps to take, from the counts of the orbits that ended, or None if it is too soon."""
    if counts.size == n_orbits:
        # With no interior, spare steps cost little, and they resolve the finest spots.
        return GROWTH * max(int(counts.max()), 1)
    if counts.size and (usual := np.quantile(counts, 1 - _LATE_SHARE)) <= limit / GROWTH:
        return GROWTH * max(int(usual), 1)
    return None


def automatic_limit(sampler: Sampler, view: View, output: str) -> int:
    ceiling = ceiling_for(view)
    enough, samples = probe(sampler, view, output, ceiling)
    if enough is not None:
        return enough
    if samples.is_blank():
        warn_caller(
            f"the view seems to lie inside the set, as none of its probed orbits ended in "
            f"{ceiling} steps; it is drawn with {FEWEST_STEPS}"
        )
        return FEWEST_STEPS
    warn_caller(f"orbits still end after {ceiling} steps; give a larger max_iter to see them all")
    return ceiling
