"""The options that `fractal` and `zoom` share: which fractal, where, and in what colours."""

import argparse
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgen.cli import options as shared
from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count
from kernelgen.fractals import EscapeTime, Location, View
from kernelgen.fractals.images.probing import as_limit
from kernelgen.fractals.images.style import MOST_SUPERSAMPLE, SCALES, Style
from kernelgen.io.locations.png import png_settings

#: Newton's method throws orbits far out before they converge.
_RADIUS_WITH_UNTIL = 1e30
_DEFAULT_CMAP = "default"


class Noted(argparse.Action):
    """Also notes that the option was given, since only then does it win over a file."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        setattr(options, self.dest, value)
        options.given = options.given | {self.dest}


def _steps(text: str) -> int | str:
    try:
        return text if text == "auto" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"takes a whole number or auto, not {text!r}") from None


def add_arguments(
    parser: argparse.ArgumentParser, size: str, max_iter: int | str, supersample: int, cmap: str
) -> None:
    """The arguments are the defaults that differ between the commands."""
    parser.set_defaults(given=frozenset())

    def add(flag: str, meaning: str, default: object = None, **details: Any) -> None:
        meaning += "" if default is None or flag == "--cmap" else f" (default: {default})"
        parser.add_argument(flag, action=Noted, default=default, help=meaning, **details)

    parser.add_argument(
        "formula", nargs="?", help="one step, as a formula in z and c, such as 'z**2 + c'"
    )
    source = "a .kfr, .toml or kernelgen .png to start from; other options win over it"
    add("--from", source, dest="source", type=Path, metavar="FILE")
    add("--center", "as in --center=-0.75,0.1", "0,0", metavar="RE,IM")
    add("--width", "the view's extent along a row", "4")
    add("--rotate", "turn the fractal clockwise by this angle", type=float, metavar="DEGREES")
    flip = "whether the imaginary part grows downwards"
    parser.add_argument("--flip", action=argparse.BooleanOptionalAction, help=flip)
    add("--size", "in pixels", size, metavar="WxH")
    add("--max-iter", "the most steps, or auto", max_iter, type=_steps, metavar="N")
    add("--start", "the first z, a formula in c; c for a Julia set", "0")
    add("--radius", "where an orbit has escaped; 1e30 with --until", 2.0, type=float)
    add("--until", "where an orbit has converged, such as 'Abs(z - previous) < 1e-9'")
    add("--cmap", "a Matplotlib colour map, or colours such as navy,white,#ffaa00", cmap)
    add("--scale", "how values become colours", choices=SCALES)
    add("--period", "repeat the colours after this many steps", type=float, metavar="STEPS")
    add("--interior", "the colour of the set, by default black", metavar="COLOR")
    add("--slope", "the relief, from 0 to 1; by default 0.7 on the auto scale", type=float)
    add("--supersample", "average N x N samples a pixel", supersample, type=int, metavar="N")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")
    shared.add_parameters(parser)
    shared.add_device(parser)
    shared.add_scheduler(parser)


@dataclass(frozen=True)
class Scene:
    """What the options and the file of `--from` say together."""

    fractal: EscapeTime
    view: View
    #: None stands for "auto".
    max_iter: int | None
    #: The other arguments of a `Location`.
    settings: Mapping[str, Any]
    dtype: str
    #: The text of a PNG that was started from.
    recorded: Mapping[str, str]

    @staticmethod
    def of(options: argparse.Namespace, takes_size_from_file: bool) -> "Scene":
        if options.source is None and options.formula is None:
            raise InputError("give a formula, such as 'z**2 + c', or a location with --from FILE")
        place = None if options.source is None else Location.from_file(options.source)
        is_picture = place is not None and options.source.suffix.lower() == ".png"
        recorded = png_settings(options.source) if is_picture else {}

        def chosen(name: str) -> Any:
            return getattr(options if place is None or name in options.given else place, name)

        settings = {name: chosen(name) for name in ("start", "radius", "until")}
        formula = place.formula if place and options.formula is None else options.formula
        if (
            "until" in options.given
            and "radius" not in options.given
            and not (place and place.until)
        ):
            settings["radius"] = _RADIUS_WITH_UNTIL
        dtype = options.dtype or recorded.get("dtype")
        fractal = EscapeTime(formula, **settings, device=options.device, dtype=dtype)
        if settings["until"] and not any(
            "c" in map(str, each.free_symbols) for each in (fractal._formula, fractal._start)
        ):
            raise InputError("every pixel would have the same orbit; add --start c")
        inherited = place.parameters if place else {}
        parameters = {name: inherited[name] for name in fractal._names if name in inherited}
        settings |= {"formula": formula, "parameters": parameters | shared.parameters_of(options)}
        view = _view(options, place, takes_size_from_file)
        limit = as_limit(chosen("max_iter"))
        return Scene(fractal, view, limit, settings, dtype or "float64", recorded)

    def text(self, style: Style, max_iter: int) -> dict[str, str]:
        """The keys of a PNG, from which `--from` draws the same picture."""
        place = Location.of(self.view, max_iter=max_iter, **self.settings)
        cmap = _DEFAULT_CMAP if style.cmap is None else style.cmap
        return place._png_keys(self.view.shape) | {
            "values": style.output,
            "supersample": str(style.supersample),
            "dtype": self.dtype,
            "cmap": cmap if isinstance(cmap, str) else ",".join(cmap),  # type: ignore[arg-type]
            "scale": style.scale,
            "period": "" if style.period is None else repr(style.period),
            "interior": "#" + bytes(style.interior).hex(),
            "slope": repr(style.slope),
        }


def _view(options: argparse.Namespace, place: Location | None, takes_size: bool) -> View:
    size = re.fullmatch(r"([1-9]\d{0,9})[xX]([1-9]\d{0,9})", options.size.strip())
    if not size:
        raise InputError(
            f"--size takes a width and a height, as in 1920x1080, not {options.size!r}"
        )
    center = options.center.split(",")
    if len(center) != 2:
        raise InputError(f"--center takes two numbers, as in -0.75,0.1, not {options.center!r}")
    shape = int(size[2]), int(size[1])
    if place and place.shape and takes_size and "size" not in options.given:
        shape = place.shape
    base = place.view(shape) if place else View(center, options.width, shape)
    return View(
        center if "center" in options.given else base.center,
        options.width if "width" in options.given else base.width,
        shape,
        base.rotation if options.rotate is None else options.rotate,
        base.flip if options.flip is None else options.flip,
    )


def style_of(options: argparse.Namespace, inherited: Mapping[str, str]) -> Style:
    """The options that were given, and for the others these texts, by the keys of a PNG."""
    if inherited.keys() >= {"cmap", "values"} and "scale" not in inherited:
        # The first release had one scale.
        inherited = {**inherited, "scale": "log"}
    chosen: dict[str, Any] = {"supersample": options.supersample}
    kinds = dict.fromkeys(("values", "cmap", "scale", "interior"), str)
    for name, kind in (kinds | {"supersample": int, "period": float, "slope": float}).items():
        try:
            chosen |= {name: kind(inherited[name])} if inherited.get(name) else {}
        except ValueError:
            cause = f"{name} is {inherited[name][:40]!r}, which is not a number"
            raise InputError(f"cannot read {options.source}: {cause}") from None
    scale = options.scale or ("cyclic" if "period" in options.given else chosen.get("scale"))
    if scale != chosen.get("scale"):
        # These belong to the scale that was replaced.
        chosen |= {"scale": scale, "period": None, "slope": None}
    names = "values", "cmap", "period", "interior", "slope", "supersample"
    chosen |= {name: getattr(options, name) for name in names if name in options.given}
    as_count(chosen["supersample"], "--supersample", 1, MOST_SUPERSAMPLE)
    if (cmap := chosen.pop("cmap", _DEFAULT_CMAP)) != _DEFAULT_CMAP:
        chosen["cmap"] = [color.strip() for color in cmap.split(",")] if "," in cmap else cmap
    return Style.of(chosen.pop("values", None), **chosen)
