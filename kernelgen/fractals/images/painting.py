"""Turn samples into a picture: look up colours, light the slopes, and average."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kernelgen.fractals.images.roots import root_colors, root_reached
from kernelgen.fractals.images.samples import Samples
from kernelgen.fractals.images.style import Style
from kernelgen.fractals.images.tones import Tones

#: Ground is half as tilted as it can be where it would rise by this much across the picture.
_GENTLE = 25
#: A rise from one pixel to the next that marks a filament, which is darkened.
_CLIFF = 5


def paint(samples: Samples, style: Style, tones: Tones, is_key: bool = False) -> np.ndarray:
    """uint8 RGB for each pixel, or for each sample of a film's key frame."""
    factor = 1 if is_key else style.supersample
    rows, columns = (side // factor for side in samples.values.shape)
    picture = np.empty((rows, columns, 3), np.uint8)
    has_roots = tones.roots.size > 0
    shades = root_colors(style, len(tones.roots)) if has_roots else style.shades()
    channels = np.vstack([shades, style.interior]).T.astype(np.float32, order="C")

    @np.errstate(all="ignore")
    def paint_band(band: slice) -> None:
        values = samples.values[band]
        is_inside, places = ~samples.is_outside(values), tones.places_of(values, style)
        shadow = gleam = None
        if style.slope:
            shadow, gleam = _lighting(samples, band, style, is_key)
        if has_roots and samples.ends is not None:
            index = root_reached(samples.ends[band], tones.roots)
            # Slow orbits are darker.
            dimming = (1 - 0.75 * places**1.5).astype(np.float32)
            shadow = dimming if shadow is None else dimming * shadow
        else:
            index = _shade_at(places, len(shades), style.is_cyclic)
        index[is_inside] = len(shades)
        if shadow is not None:
            shadow[is_inside] = 1
            # A shadow takes more from a colour's weak channels, so it is rich and not grey.
            tint = (1 - shadow) * np.sqrt(shadow) * (0.35 / 255)
        if gleam is not None:
            gleam[is_inside] = 0
        for k, channel in enumerate(channels):
            color = channel.take(index, mode="clip")
            if shadow is not None:
                color *= shadow + tint * color
            if gleam is not None:
                color += (255 - color) * gleam
            picture[band.start // factor : band.stop // factor, :, k] = _means(color, factor) + 0.5

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        list(threads.map(paint_band, samples.bands(factor)))
    return picture


def _shade_at(places: np.ndarray, count: int, is_cyclic: bool) -> np.ndarray:
    if is_cyclic:
        places = places - np.floor(places)
    return np.asarray(np.clip((places * count).astype(np.intp), 0, count - 1))


def _means(color: np.ndarray, factor: int) -> np.ndarray:
    if factor == 1:
        return color
    rows = color.reshape(-1, factor, color.shape[1]).sum(axis=1)
    return np.asarray(sum(rows[:, k::factor] for k in range(factor)) / factor**2)


def _lighting(
    samples: Samples, band: slice, style: Style, is_key: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The share of each colour that is left, and the share of white, for light from the top left.

    Differences between neighbours need no derivative, so they serve any formula and depth.
    """
    rows, columns = samples.values.shape
    heights = samples.heights(samples.values[max(band.start - 1, 0) : band.stop + 1])
    margins = (int(band.start == 0), int(band.stop == rows)), (1, 1)
    heights = np.pad(heights, margins, "reflect", reflect_type="odd")
    across = np.diff(heights[1:-1], axis=1).astype(np.float32)
    down = np.diff(heights[:, 1:-1], axis=0).astype(np.float32)
    rise = across[:, :-1] + across[:, 1:] + down[:-1] + down[1:]
    # From each side alone, since the two cancel on a ridge.
    across *= across
    down *= down
    steepness = np.sqrt(0.5 * (across[:, :-1] + across[:, 1:] + down[:-1] + down[1:]))
    if is_key:
        stretch = _stretch(rows, columns, band)
        rise, steepness = rise * stretch, steepness * stretch
    facing = rise * 8**-0.5 / (steepness + _GENTLE / math.sqrt(rows * columns))
    openness = 1 / np.sqrt(1 + steepness * (style.supersample / _CLIFF))
    shadow = 1 + 0.7 * style.slope * np.fmin(facing, 0)
    shadow *= 1 - 0.9 * style.slope * np.fmax(1 - openness, 0)
    return shadow, 0.55 * style.slope * np.fmax(facing * abs(facing) * openness, 0)


def _stretch(rows: int, columns: int, band: slice) -> np.ndarray:
    """A factor on slopes that grows as the distance from the centre, except close to it.

    A slope halves from one key frame to the next, and its distance doubles. So both light it
    alike, and the edge of the inner one does not show.
    """
    down, across = (
        (np.arange(side, dtype=np.float32) - (side - 1) / 2) / (min(rows, columns) / 2)
        for side in (rows, columns)
    )
    squares = np.add.outer(down[band] ** 2, across**2)
    return np.asarray(np.sqrt(np.sqrt(squares**2 + 0.04)))
