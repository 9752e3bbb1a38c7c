"""A view's values, and how they are rendered."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.progress import ProgressOption
from kernelgen.fractals.view import View
from kernelgen.interop.dask import Client

#: The values of all samples are in memory at once, since together they decide the colours.
MOST_SAMPLES = 2**30
#: A band's temporary arrays fit in a core's cache.
_SAMPLES_IN_A_BAND = 2**16


@dataclass(frozen=True)
class Samples:
    """Counts, smooth counts or distances in samples, of shape (rows, columns)."""

    values: np.ndarray
    output: str
    max_iter: int
    #: Where each orbit ended, if orbits can converge.
    ends: np.ndarray | None = None

    def is_outside(self, values: np.ndarray) -> np.ndarray:
        """Which of some of the values belong to orbits that have escaped or converged."""
        is_finished = values > 0 if self.output == "distance" else values != self.max_iter
        return np.asarray(is_finished & np.isfinite(values))

    def heights(self, values: np.ndarray) -> np.ndarray:
        """A landscape that rises towards the set, by about 1 as the distance halves."""
        if self.output == "distance":
            return -np.log2(np.fmax(values, 1e-30), dtype=float)
        return np.asarray(values, float)

    def bands(self, multiple: int = 1) -> Iterator[slice]:
        rows, columns = self.values.shape
        step = (_SAMPLES_IN_A_BAND // max(columns, 1) // multiple + 1) * multiple
        return (slice(start, min(start + step, rows)) for start in range(0, rows, step))

    def is_blank(self) -> bool:
        return not any(self.is_outside(self.values[band]).any() for band in self.bands())


@dataclass(frozen=True)
class Sampler:
    """An `EscapeTime`, with those of a call's arguments that are the same for every view."""

    fractal: Callable[..., Any]
    parameters: Mapping[str, Any]
    client: Client = None

    @property
    def converges(self) -> bool:
        return getattr(self.fractal, "_until", None) is not None

    def __call__(
        self, view: View, max_iter: int, output: str, progress: ProgressOption = False
    ) -> Samples:
        wanted = "pixel_distance" if output == "distance" else output
        if self.converges:
            values, ends = self.run(view, max_iter, [wanted, "z"], progress)
            return Samples(values, output, max_iter, ends)
        return Samples(self.run(view, max_iter, wanted, progress), output, max_iter)

    def run(
        self, view: View, max_iter: int, output: str | list[str], progress: ProgressOption
    ) -> Any:
        # A formula with a parameter of this name would take the option for its value.
        is_taken = "progress" in self.parameters
        options = {"client": self.client, "progress": None if is_taken else progress}
        return self.fractal(view, max_iter, output=output, parameters=self.parameters, **options)


def reshaped(view: View, shape: tuple[int, int]) -> View:
    return View(view.center, view.width, shape, view.rotation, view.flip)


def supersampled(view: View, factor: int) -> View:
    """The view of a picture's samples."""
    rows, columns = (factor * side for side in view.shape)
    if rows * columns > MOST_SAMPLES:
        raise InputError(
            f"that is {rows * columns:,} samples, and the limit is {MOST_SAMPLES:,}; "
            "lower the size or supersample"
        )
    return reshaped(view, (rows, columns))
