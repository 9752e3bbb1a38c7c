"""Turn numbers into colours with Matplotlib's colour maps, where the numbers are."""

import difflib
import math
from functools import lru_cache
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution import launch
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_number
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.fractals.images.shading import BYTE, Extremes, Shading
from kernelgen.interop.eager import eager
from kernelgen.runtime import selection
from kernelgen.runtime.backend import Array
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.transforms import Schedule

#: The values that one thread goes through in search of the range.
_TURNS = 128


@eager
def colorize(
    values: Any,
    cmap: Any = "viridis",
    *,
    vmin: float | None = None,
    vmax: float | None = None,
    device: Any = None,
    out: Any = None,
) -> Any:
    """Return uint8 RGB colours, with a last axis of 3, as the kind of array that came in.

    `cmap` is a Matplotlib colour map or its name. It spans `vmin` to `vmax`, by default the least
    and the greatest finite value. What is not finite gets the map's "bad" colour, usually black.
    """
    selection.check_request(device)
    palette, limits = palette_of(cmap), (_limit(vmin, "vmin"), _limit(vmax, "vmax"))
    if limits[0] > limits[1]:
        raise InputError(f"vmin is {vmin}, which is above vmax, {vmax}")
    given = CallArrays(None, out)
    array = given.real_array(values, "values")
    workspace = Workspace(given, device, given.real_dtype)
    (colors,) = workspace.results([((*array.shape, 3), BYTE)])
    paint(workspace, given.real_dtype, array, colors, palette, limits)
    return given.hand_over([colors])[0]


def _limit(value: Any, name: str) -> float:
    number = math.nan if value is None else as_number(value, name)
    if isinstance(number, complex) or not (value is None or math.isfinite(number)):
        raise InputError(f"{name} must be a finite real number, not {value!r}")
    return number


def palette_of(cmap: Any) -> np.ndarray:
    """A row of RGB bytes for each shade, and one for bad values."""
    if isinstance(cmap, str):
        return _named_palette(cmap)
    from matplotlib.colors import Colormap

    if not isinstance(cmap, Colormap):
        raise InputError(f"cmap must be a Matplotlib colour map or its name, not {cmap!r}")
    return np.vstack([cmap(np.arange(cmap.N), bytes=True), cmap(np.nan, bytes=True)])[:, :3].copy()


@lru_cache(maxsize=16)
def _named_palette(name: str) -> np.ndarray:
    # Imported late, since it takes as long as the rest of kernelgen.
    from matplotlib import colormaps

    if name not in colormaps:
        close = difflib.get_close_matches(name, list(colormaps), n=1)
        hint = f"did you mean {close[0]}?" if close else "see matplotlib.colormaps"
        raise InputError(f"unknown colour map {name!r}; {hint}")
    return palette_of(colormaps[name])


def paint(
    workspace: Workspace,
    real_dtype: np.dtype,
    values: Array,
    colors: Array,
    palette: Array,
    limits: tuple[float, float] = (math.nan, math.nan),
    planar: bool = False,
) -> None:
    """Fill `colors`. If `planar`, they are (images, 3, ...) and each image has its own range."""
    if not values.size:
        return
    source = INDEX if values.dtype == INDEX else real_dtype
    workspace.check_fits(values.shape, source, "values")
    values = workspace.resident(workspace.take(values, source))
    n_images = values.shape[0] if planar else 1
    sizes = {"n_images": n_images, "n_pixels": values.size // n_images}
    is_open = any(map(math.isnan, limits))
    bounds = (
        _bounds(workspace, real_dtype, values, n_images) if is_open else np.zeros((n_images, 2))
    )
    job = Job(
        Shading(real_dtype, source, planar),
        {**sizes, "n_shades": palette.shape[0] - 1, "vmin": limits[0], "vmax": limits[1]},
        {"values": (values, source), "bounds": (bounds, real_dtype), "palette": (palette, BYTE)},
        {"colors": (colors.shape, BYTE)},
        values.size,
        destinations=[colors],
    )
    # Looking up bytes gains nothing from SIMD lanes.
    launch.launch(job, workspace, Schedule(threads=min(256, workspace.queue.device.max_threads)))


def _bounds(workspace: Workspace, real_dtype: np.dtype, values: Array, n_images: int) -> Array:
    while True:
        n_pixels = values.size // n_images
        n_parts = -(-n_pixels // _TURNS)
        bounds = workspace.scratch((n_images, 2, n_parts), real_dtype)
        sizes = {"n_images": n_images, "n_pixels": n_pixels, "n_parts": n_parts}
        job = Job(
            Extremes(real_dtype, values.dtype),
            {**sizes, "n_turns": -(-n_pixels // n_parts)},
            {"values": (values, values.dtype)},
            {"bounds": (bounds.shape, real_dtype)},
            n_images * n_parts,
            destinations=[bounds],
        )
        launch.launch(job, workspace)
        if n_parts == 1:
            return bounds
        values = bounds
