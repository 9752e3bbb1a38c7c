"""Render an escape-time fractal as a PNG picture, or its values as a .npy file."""

import argparse
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tqdm import tqdm

from kernelgen.cli import options as shared
from kernelgen.cli import scene as scenes
from kernelgen.cli.output import check_destination
from kernelgen.errors import InputError
from kernelgen.execution.progress import ProgressOption
from kernelgen.fractals.images.painting import paint
from kernelgen.fractals.images.probing import automatic_limit
from kernelgen.fractals.images.samples import Sampler, Samples, supersampled
from kernelgen.fractals.images.style import OUTPUTS
from kernelgen.fractals.images.tones import Tones
from kernelgen.io.drafts import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="a .png or .npy file")
    scenes.add_arguments(parser, size="1024x768", max_iter=1000, supersample=1, cmap="viridis")
    values = "what to show (default: smooth, and count for .npy)"
    add("--values", action=scenes.Noted, choices=OUTPUTS, help=values)


def run(options: argparse.Namespace) -> None:
    suffix = options.output.suffix.lower()
    if suffix not in (".png", ".npy"):
        raise InputError(f"the output must be a .png or .npy file, not {options.output}")
    if suffix == ".npy" and options.supersample != 1:
        raise InputError("--supersample averages colours, so it needs a .png file")
    check_destination(options.output, [options.source])
    scene = scenes.Scene.of(options, takes_size_from_file=True)
    style = scenes.style_of(options, _defaults(options, scene))
    view = supersampled(scene.view, style.supersample)
    # Made first, as is the draft, so that neither a setting nor a folder fails after the render.
    scene.text(style, 0)
    with replacing(options.output) as stream, shared.client_of(options) as client:
        sampler, limit = (
            Sampler(scene.fractal, scene.settings["parameters"], client),
            scene.max_iter,
        )
        if limit is None:
            limit = automatic_limit(sampler, view, style.output)
        with _bar(view.shape[0], options.quiet) as progress:
            if suffix == ".npy":
                values = sampler.run(view, limit, style.output, progress)
                samples = Samples(values, style.output, limit)
            else:
                samples = sampler(view, limit, style.output, progress)
        if suffix == ".npy":
            np.save(stream, samples.values, allow_pickle=False)
        else:
            picture = paint(samples, style, Tones.of_picture(samples, style))
            _write_png(stream, picture, scene.text(style, limit) | _as_typed(options))
    if scene.max_iter is not None and samples.is_blank():
        print(
            f"kernelgen: warning: no pixel escaped in {limit} steps, so {options.output} is "
            "blank; raise --max-iter or set it to auto, or change --center or --width",
            file=sys.stderr,
        )


def _defaults(options: argparse.Namespace, scene: scenes.Scene) -> Mapping[str, str]:
    """For the colour options that were not given."""
    if options.output.suffix.lower() == ".npy":
        return {"values": "count"}
    # Alone, a Matplotlib map or --values means what it did in the first release.
    is_listed = "," in options.cmap or options.cmap == "default"
    is_new = is_listed or options.given & {"source", "until", "scale", "period"}
    if options.given & {"cmap", "values"} and not is_new:
        return {"cmap": options.cmap, "scale": "log"}
    return scene.recorded


def _as_typed(options: argparse.Namespace) -> dict[str, str]:
    if options.source is not None:
        return {}
    typed = {name: getattr(options, name) for name in ("center", "width", "size")}
    return typed | {"parameters": "; ".join(options.parameter)}


@contextmanager
def _bar(rows: int, quiet: bool) -> Iterator[ProgressOption]:
    # With a delay, the bar is not drawn before the call has been checked.
    with tqdm(total=rows, unit="row", disable=quiet, delay=1e-6, mininterval=0) as bar:
        yield lambda done: bar.update(int(done * rows) - bar.n)
        bar.update(rows - bar.n)


def _write_png(stream: BinaryIO, picture: np.ndarray, keys: dict[str, str]) -> None:
    from PIL import Image, PngImagePlugin

    text = PngImagePlugin.PngInfo()
    for name, value in keys.items():
        text.add_text(name, value)
    Image.fromarray(picture).save(stream, "PNG", pnginfo=text)
