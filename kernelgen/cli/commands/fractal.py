"""Render an escape-time fractal as a PNG picture, or its values as a .npy file."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kernelgen.cli import options as shared
from kernelgen.cli.output import check_destination, replacing
from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count
from kernelgen.fractals import EscapeTime, View, colorize
from kernelgen.fractals.images.colors import palette_of
from kernelgen.fractals.measures import OUTPUTS

#: The values of all samples are in memory at once, since their range decides the colours.
_MOST_SAMPLES = 2**30
_MOST_BANDS = 100
_FEWEST_IN_A_BAND = 2**16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("formula", help="one step, as a formula in z and c, such as 'z**2 + c'")
    add("-o", "--output", type=Path, required=True, help="a .png or .npy file")
    add("--center", default="0,0", metavar="RE,IM", help="as in --center=-0.75,0.1 (default: 0,0)")
    add("--width", default="4", help="the view's extent along the real axis (default: 4)")
    add("--size", default="1024x768", metavar="WxH", help="in pixels (default: 1024x768)")
    add("--max-iter", type=int, default=1000, metavar="N", help="the most steps (default: 1000)")
    add("--start", default="0", help="the first z, a formula in c; c for a Julia set (default: 0)")
    add("--radius", type=float, default=2.0, help="where an orbit has escaped (default: 2)")
    add("--values", choices=OUTPUTS, help="what to show (default: smooth, and count for .npy)")
    add("--cmap", default="viridis", help="a Matplotlib colour map (default: viridis)")
    add("--supersample", type=int, default=1, metavar="N", help="average N x N samples a pixel")
    add("-q", "--quiet", action="store_true", help="show no progress bar")
    shared.add_parameters(parser)
    shared.add_device(parser)
    shared.add_scheduler(parser)


def run(options: argparse.Namespace) -> None:
    suffix = options.output.suffix.lower()
    if suffix not in (".png", ".npy"):
        raise InputError(f"the output must be a .png or .npy file, not {options.output}")
    if suffix == ".npy" and options.supersample != 1:
        raise InputError("--supersample averages colours, so it needs a .png file")
    check_destination(options.output)
    palette_of(options.cmap)
    output = options.values or ("smooth" if suffix == ".png" else "count")
    view = _view(options)
    fractal = EscapeTime(
        options.formula, options.start, options.radius, device=options.device, dtype=options.dtype
    )
    call = {"max_iter": options.max_iter, "output": output}
    call["parameters"] = shared.parameters_of(options)
    # Opened first, so that a folder that cannot be written does not cost a render.
    with replacing(options.output) as stream, shared.client_of(options) as client:
        values = _render(fractal, view, {**call, "client": client}, options.quiet)
        if suffix == ".npy":
            np.save(stream, values, allow_pickle=False)
        else:
            _write_png(stream, _picture(values, view, output, options), output, options)
    if not any(_escaped(values[band], output, options) for band in _bands(view)):
        print(
            f"kernelgen: warning: no pixel escaped in {options.max_iter} steps, so "
            f"{options.output} is blank; raise --max-iter, or change --center or --width",
            file=sys.stderr,
        )


def _escaped(values: np.ndarray, output: str, options: argparse.Namespace) -> bool:
    return bool((values != (0 if output == "distance" else options.max_iter)).any())


def _view(options: argparse.Namespace) -> View:
    """The view of the samples."""
    size = re.fullmatch(r"([1-9]\d{0,9})[xX]([1-9]\d{0,9})", options.size.strip())
    if not size:
        raise InputError(
            f"--size takes a width and a height, as in 1920x1080, not {options.size!r}"
        )
    center = options.center.split(",")
    if len(center) != 2:
        raise InputError(f"--center takes two numbers, as in -0.75,0.1, not {options.center!r}")
    factor = as_count(options.supersample, "--supersample", 1, 16)
    columns, rows = (factor * int(side) for side in size.groups())
    if rows * columns > _MOST_SAMPLES:
        raise InputError(
            f"that is {rows * columns:,} samples, and the limit is {_MOST_SAMPLES:,}; "
            "lower --size or --supersample"
        )
    return View(center, options.width, (rows, columns))


def _bands(view: View, multiple: int = 1) -> Iterator[slice]:
    """Sets of rows, so that colouring needs little memory beside the samples."""
    rows, columns = view.shape
    step = max(rows // _MOST_BANDS, _FEWEST_IN_A_BAND // columns) // multiple * multiple + multiple
    return (slice(start, start + step) for start in range(0, rows, step))


def _render(fractal: EscapeTime, view: View, call: dict[str, Any], quiet: bool) -> np.ndarray:
    from tqdm import tqdm

    # With a delay, the bar is not drawn before the call has been checked.
    rows = view.shape[0]
    with tqdm(total=rows, unit="row", disable=quiet, delay=1e-6, mininterval=0) as bar:
        values = fractal(view, **call, progress=lambda done: bar.update(int(done * rows) - bar.n))
        bar.update(rows - bar.n)
    return np.asarray(values)


def _levels(values: np.ndarray, view: View, output: str, max_iter: int) -> np.ndarray:
    """What the colours follow: a logarithm, which shows detail at any depth. NaN is the set."""
    with np.errstate(all="ignore"):
        if output == "distance":
            return np.where(values > 0, np.log1p(values / view._spacing), np.nan)
        return np.where(values == max_iter, np.nan, np.log1p(np.maximum(values, 0)))


def _picture(
    values: np.ndarray, view: View, output: str, options: argparse.Namespace
) -> np.ndarray:
    factor = options.supersample

    def each_band() -> Iterator[np.ndarray]:
        for band in _bands(view, factor):
            levels = _levels(values[band], view, output, options.max_iter)
            yield levels.astype(np.float32)

    low, high = np.inf, -np.inf
    for levels in each_band():
        finite = levels[np.isfinite(levels)]
        low, high = finite.min(initial=low), finite.max(initial=high)
    low, high = (low, high) if low <= high else (0, 0)
    strips = []
    for levels in each_band():
        colors = colorize(levels, options.cmap, vmin=low, vmax=high, device=options.device)
        samples = colors.reshape(-1, factor, view.shape[1] // factor, factor, 3)
        total = samples.sum(axis=(1, 3), dtype=np.uint32)
        strips.append(((total + factor**2 // 2) // factor**2).astype(np.uint8))
    return np.concatenate(strips)


def _write_png(
    stream: BinaryIO, picture: np.ndarray, output: str, options: argparse.Namespace
) -> None:
    from PIL import Image, PngImagePlugin

    text = PngImagePlugin.PngInfo()
    text.add_text("Software", "kernelgen")
    recorded = "formula start radius center width size max_iter cmap supersample"
    for name in recorded.split():
        text.add_text(name, str(getattr(options, name)))
    text.add_text("values", output)
    text.add_text("dtype", options.dtype or "float64")
    text.add_text("parameters", "; ".join(options.parameter))
    Image.fromarray(picture).save(stream, "PNG", pnginfo=text)
