"""Turn numbers into colours with Matplotlib's colour maps, where the numbers are."""

from __future__ import annotations

import math

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_number
from kernelgen.execution.executor import Executor
from kernelgen.execution.workspace import Workspace, backend_for
from kernelgen.fractals.images.palettes import Colors, palette_of
from kernelgen.fractals.images.shading import BYTE, Extremes, Shading
from kernelgen.interop.eager import eager
from kernelgen.ir.plan import (
    Launch,
    Plan,
    Scratch,
    Step,
)
from kernelgen.runtime import selection
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request
from kernelgen.symbolic.lowering.tape import INDEX

#: The values that one thread goes through in search of the range.
_TURNS = 128


@eager
def colorize(
    values: ArrayLike,
    cmap: Colors = "viridis",
    *,
    vmin: float | None = None,
    vmax: float | None = None,
    device: Request = None,
    out: ArrayLike = None,
) -> ArrayLike:
    """Return uint8 RGB colours, with a last axis of 3, as the kind of array that came in.

    Args:
        values: Real numbers, in an array of any shape. What is not finite gets the map's "bad"
            colour, which is usually black.
        cmap: A Matplotlib colour map, its name, or a list of colours to blend evenly.
        vmin: The value at the start of the map. By default the least finite one.
        vmax: The value at its end. By default the greatest finite one.
        device: Where to run, such as "cpu" or "gpu". By default where the values are.
        out: An array to overwrite with the colours.

    Raises:
        InputError: The values are complex, the map is unknown, or `vmin` is above `vmax`.

    >>> import kernelgen as kg
    >>> kg.colorize([0, 10], "gray").tolist()
    [[0, 0, 0], [255, 255, 255]]
    """
    selection.check_request(device)
    palette, limits = palette_of(cmap), (_limit(vmin, "vmin"), _limit(vmax, "vmax"))
    if limits[0] > limits[1]:
        raise InputError(f"vmin is {vmin}, which is above vmax, {vmax}")
    call = CallArrays(None, out)
    array = call.real_array(values, "values")
    source = INDEX if array.dtype == INDEX else call.real_dtype
    plan = shading_plan(call.real_dtype, source, array.size, palette, limits, planar=False)
    plan.scalars["n_images"] = 1
    plan.inputs["values"], plan.outputs["colors"] = (array, source), ((*array.shape, 3), BYTE)
    return call.hand_over(Executor(Workspace(call, backend_for(call, device))).run(plan))[0]


def _limit(value: object, name: str) -> float:
    number = math.nan if value is None else as_number(value, name)
    if isinstance(number, complex) or not (value is None or math.isfinite(number)):
        raise InputError(f"{name} must be a finite real number, not {value!r}")
    return number


def shading_plan(
    real_dtype: np.dtype,
    source: np.dtype,
    n_pixels: int,
    palette: np.ndarray,
    limits: tuple[float, float],
    planar: bool,
) -> Plan:
    """From "values" to "colors", for "n_images" images that each have their own range.

    A limit that is NaN is found from the values. If `planar`, the channels come before the pixels.
    """
    steps: list[Step] = []
    values, length, is_open = "values", n_pixels, any(map(math.isnan, limits))
    # Each pass leaves a smaller image with the same range, and the last leaves only that range.
    while is_open and length and (not steps or length > 2):
        n_parts, bounds = -(-length // _TURNS), f"bounds{len(steps) // 2}"
        sizes = {"n_pixels": length, "n_parts": n_parts, "n_turns": -(-length // n_parts)}
        spec, arrays = (
            Extremes(real_dtype, real_dtype if steps else source),
            {"values": values, "bounds": bounds},
        )
        steps.append(Scratch({bounds: (("n_images", 2, n_parts), real_dtype)}))
        steps.append(
            Launch(spec, ("n_images", n_parts), arrays=arrays, scalars=sizes, is_auxiliary=True)
        )
        values, length = bounds, 2 * n_parts
    scalars = {"n_pixels": n_pixels, "n_shades": len(palette) - 1}
    inputs = {"palette": (palette, BYTE)} | ({} if steps else {"bounds": (np.zeros(2), real_dtype)})
    shade = Shading(real_dtype, source, planar)
    arrays = {"bounds": values} if steps else {}
    steps.append(Launch(shade, ("n_images", n_pixels), arrays=arrays, is_auxiliary=True))
    return Plan(steps, scalars | {"vmin": limits[0], "vmax": limits[1]}, inputs)
