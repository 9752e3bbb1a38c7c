"""Film a zoom into an escape-time fractal, as a video or as numbered frames."""

import argparse
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from kernelgen.cli import options as shared
from kernelgen.cli import scene as scenes
from kernelgen.errors import InputError
from kernelgen.fractals.films.course import Course
from kernelgen.fractals.images.samples import Sampler, supersampled
from kernelgen.fractals.view import as_decimal

#: The extent of the first frame's shorter side, which shows all of the usual fractals.
_FIRST_EXTENT = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    output = "a .mp4, .mov, .mkv or .webm file, or a name with no suffix for a folder of frames"
    add("-o", "--output", type=Path, required=True, help=output)
    add("--seconds", type=float, help="the film's length (default: 2 for each 8-fold zoom)")
    add("--fps", type=float, default=30.0, help="frames a second (default: 30)")
    add("--first-width", metavar="WIDTH", help="that of the first frame; --width is the last one's")
    keys = "keep the key frames here (default: OUTPUT.keys, removed once the film is written)"
    add("--keys", type=Path, metavar="FOLDER", help=keys)
    scenes.add_arguments(parser, size="1280x720", max_iter="auto", supersample=2, cmap="default")


def run(options: argparse.Namespace) -> None:
    # Imported late, so that the other commands start without Pillow.
    from kernelgen.fractals.films.film import each_frame, render_keys
    from kernelgen.fractals.films.store import KeyStore
    from kernelgen.fractals.films.writers import writer_for

    scene = scenes.Scene.of(options, takes_size_from_file=False)
    # A distance in pixels differs between key frames, so a film follows the smooth count.
    inherited = {**scene.recorded, "values": "smooth", "supersample": ""}
    style = scenes.style_of(options, inherited)
    supersampled(scene.view, style.supersample)
    course = Course.of(scene.view, _first_width(options, scene), options.seconds, options.fps)
    write, output = writer_for(options.output, course), options.output.resolve()
    folder = options.keys or Path(f"{options.output if options.output.name else output}.keys")
    if folder.resolve().is_relative_to(output):
        raise InputError(f"--keys must name a folder outside {options.output}")
    settings = scene.text(style, 0) | {
        "max_iter": str(scene.max_iter),
        "choice of key frames": " ".join(map(str, course.keys)),
    }
    store = KeyStore(folder, settings)
    with shared.client_of(options) as client:
        sampler = Sampler(scene.fractal, scene.settings["parameters"], client)
        render_keys(sampler, course, style, scene.max_iter, store, options.quiet)
    with closing(each_frame(course, store, options.quiet)) as frames:
        write(frames)
    if options.keys is None:
        store.remove(course.keys)


def _first_width(options: argparse.Namespace, scene: scenes.Scene) -> Decimal:
    if options.first_width is not None:
        return as_decimal(options.first_width, "--first-width")
    if options.source is None and "width" not in options.given:
        raise InputError("say where the film ends, with --center and --width or with --from FILE")
    rows, columns = scene.view.shape
    return Decimal(_FIRST_EXTENT * columns) / min(rows, columns)
