"""Colour maps, lists of colours and single colours, as tables of RGB bytes."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from kernelgen.errors import InputError

if TYPE_CHECKING:
    from matplotlib.colors import Colormap

#: Anything that Matplotlib takes for a colour, such as "navy", "#ffaa00" or (1, 0.5, 0).
Color: TypeAlias = str | Sequence[float]
Colors: TypeAlias = "str | Colormap | Sequence[Color] | np.ndarray"

_MOST_COLORS = 4096
_SHADES_IN_A_CYCLE = 2048
#: A map whose ends differ by no more than this in any channel is cyclic.
_SEAMLESS = 32


def is_list(cmap: object) -> bool:
    return isinstance(cmap, list | tuple | np.ndarray)


def rgb_of(color: Color, name: str) -> np.ndarray:
    """Red, green and blue, from 0 to 1."""
    # Imported late, since it takes as long as the rest of kernelgen.
    from matplotlib.colors import to_rgb

    try:
        rgb: np.ndarray = np.array(to_rgb(color))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        rgb = np.array(np.nan)
    if not np.isfinite(rgb).all():
        raise InputError(
            f"{name} has {color!r}, which is not a colour; give a name such as 'navy', a code "
            "such as '#ffaa00', or three numbers from 0 to 1"
        )
    return rgb


def stops_of(colors: Colors) -> np.ndarray:
    """A list's colours, as rows of RGB from 0 to 1."""
    listed = colors.tolist() if isinstance(colors, np.ndarray) else colors
    if not isinstance(listed, list | tuple) or not 2 <= len(listed) <= _MOST_COLORS:
        raise InputError(f"a list of colours must have from 2 to {_MOST_COLORS} of them")
    return np.array([rgb_of(color, "cmap") for color in listed])


def palette_of(cmap: Colors) -> np.ndarray:
    """A row of RGB bytes for each shade, and one for bad values."""
    if isinstance(cmap, str):
        return _named_palette(cmap)
    from matplotlib.colors import Colormap, LinearSegmentedColormap

    if is_list(cmap):
        stops = stops_of(cmap)
        cmap = LinearSegmentedColormap.from_list("listed", stops, max(256, len(stops)))
    if not isinstance(cmap, Colormap):
        raise InputError(
            f"cmap must be a Matplotlib colour map, its name or a list of colours, not {cmap!r}"
        )
    return np.vstack([cmap(np.arange(cmap.N), bytes=True), cmap(np.nan, bytes=True)])[:, :3].copy()


@lru_cache(maxsize=16)
def _named_palette(name: str) -> np.ndarray:
    from matplotlib import colormaps

    if name not in colormaps:
        close = difflib.get_close_matches(name, list(colormaps), n=1)
        hint = f"did you mean {close[0]}?" if close else "see matplotlib.colormaps"
        raise InputError(f"unknown colour map {name!r}; {hint}")
    return palette_of(colormaps[name])


def cycle_of(cmap: Colors) -> np.ndarray:
    """Shades that end where they began. A list closes its loop, and an open map runs back."""
    if is_list(cmap):
        stops = stops_of(cmap)
        places = np.arange(max(_SHADES_IN_A_CYCLE, len(stops)), dtype=float)
        knots = np.arange(len(stops)) * (len(places) / len(stops))
        channels = [np.interp(places, knots, each, period=len(places)) for each in stops.T]
        return np.rint(255 * np.transpose(channels)).astype(np.uint8)
    shades = palette_of(cmap)[:-1]
    is_cyclic = abs(shades[0].astype(int) - shades[-1]).max() <= _SEAMLESS
    return shades if is_cyclic else np.vstack([shades, shades[::-1]])
