"""The text that `kernelgen fractal` puts in its pictures."""

import math
import re
from decimal import Decimal
from pathlib import Path

from kernelgen.errors import InputError
from kernelgen.io.locations.extents import height_of_width
from kernelgen.io.locations.record import Record
from kernelgen.io.locations.settings import MAX_ITER, MAX_SIDE, Settings

#: The first version had no such key, and no rotation, flip or until.
VERSION = 2

_MOST_DECODED = 2**26


def png_settings(path: Path) -> dict[str, str]:
    """All text keys of a picture that kernelgen wrote."""
    from PIL import PngImagePlugin

    with path.open("rb") as stream:
        try:
            # Image.open would refuse a large picture, though only its header is wanted.
            image = PngImagePlugin.PngImageFile(stream)
            # Some editors move the text behind the pixels, which must then be decoded.
            is_behind = "center" not in image.info and math.prod(image.size) <= _MOST_DECODED
            found = dict(image.text if is_behind else image.info)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"this is not a PNG file, or it is damaged: {error}") from None
    text = {str(key): str(value) for key, value in found.items() if isinstance(value, str)}
    if text.get("Software") != "kernelgen" and not {"formula", "center"} <= text.keys():
        raise InputError(
            "this picture holds no location of kernelgen's; another program wrote it, or an "
            "editor or a website removed its text"
        )
    settings = Settings(text)
    if settings.whole("version", 1, MAX_ITER, 1) > VERSION:
        raise settings.fault("version", f"and this kernelgen reads up to {VERSION}; upgrade it")
    return text


def read(path: Path) -> Record:
    settings = Settings(png_settings(path))
    parts = settings.text("center").split(",")
    if len(parts) != 2:
        raise settings.fault("center", "but must be two numbers, as in -0.75,0.1")
    real, imag = (_as_typed("center", part).decimal("center") for part in parts)
    width = _as_typed("width", settings.text("width")).positive("width")
    shape = _shape(settings)
    return Record(
        center=(real, imag),
        height=height_of_width(width, shape),
        rotation=settings.real("rotation", 0),
        flip=settings.flag("flip"),
        max_iter=settings.whole("max_iter", 0, MAX_ITER),
        formula=settings.text("formula"),
        start=settings.text("start"),
        radius=settings.radius("radius"),
        until=settings.text("until", "") or None,
        parameters=_parameters(settings),
        shape=shape,
    )


def location_keys(record: Record, width: Decimal, shape: tuple[int, int]) -> dict[str, str]:
    """The text that says where a picture of this many rows and columns is."""
    rows, columns = shape
    return {
        "Software": "kernelgen",
        "version": str(VERSION),
        "formula": record.formula,
        "start": record.start,
        "parameters": "; ".join(f"{name}={value}" for name, value in record.parameters.items()),
        "radius": repr(record.radius),
        "until": record.until or "",
        "center": ",".join(map(str, record.center)),
        "width": str(width),
        "size": f"{columns}x{rows}",
        "rotation": repr(record.rotation),
        "flip": str(record.flip).lower(),
        "max_iter": str(record.max_iter),
    }


def _as_typed(key: str, text: str) -> Settings:
    """The first version kept a number as typed, with underscores or any script's digits."""
    return Settings({key: re.sub(r"[^\D0-9]", lambda d: str(int(d[0])), text.replace("_", ""))})


def _shape(settings: Settings) -> tuple[int, int]:
    size = re.fullmatch(r"(\d{1,10})[xX](\d{1,10})", settings.text("size").strip())
    if not size or not all(1 <= int(side) <= MAX_SIDE for side in size.groups()):
        raise settings.fault("size", "but must be a width and a height, as in 1920x1080")
    return int(size[2]), int(size[1])


def _parameters(settings: Settings) -> dict[str, str]:
    values = {}
    for item in filter(str.strip, settings.text("parameters").split(";")):
        name, _, value = (part.strip() for part in item.partition("="))
        if not name or not value or name in values:
            raise settings.fault("parameters", "but must name each once, as in k=2.5; p=3")
        values[name] = value
    return values
