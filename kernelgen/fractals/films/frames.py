"""Make each frame from the two key frames about it."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from PIL import Image

from kernelgen.fractals.films.course import Course


def frames_of(course: Course, load: Callable[[int], Image.Image]) -> Iterator[Image.Image]:
    key, keys = lru_cache(maxsize=2)(load), set(course.keys)
    rows, columns = course.last.shape
    for octaves in course.octaves.tolist():
        outer = math.ceil(octaves)
        way = outer - octaves
        frame = _scaled(key(outer), 2**way, (columns, rows), (0, 0))
        if way and outer - 1 in keys:
            _fade_in(frame, key(outer - 1), way)
        yield frame


def _scaled(
    key: Image.Image, extent: float, size: tuple[int, int], margins: tuple[int, int]
) -> Image.Image:
    """What a frame shows within its margins, of a key frame that is `extent` times as wide."""
    left, top = (
        max(length * (0.5 - (0.5 - margin / side) / extent), 0)
        for length, side, margin in zip(key.size, size, margins, strict=True)
    )
    inner = size[0] - 2 * margins[0], size[1] - 2 * margins[1]
    box = left, top, key.width - left, key.height - top
    return key.resize(inner, Image.Resampling.BICUBIC, box)


def _fade_in(frame: Image.Image, key: Image.Image, way: float) -> None:
    """The deeper key frame grows from unseen at half the width to all there is at the whole.

    Its edge is as soft as it is far from the frame's, so that no outline shows.
    """
    extent = 2 ** (way - 1)
    gaps = [side * (1 - extent) / 2 for side in frame.size]
    left, top = map(math.ceil, gaps)
    if 2 * left >= frame.width or 2 * top >= frame.height:
        return
    ramps = []
    for side, gap in zip(frame.size, gaps, strict=True):
        centers = np.arange(math.ceil(gap), side - math.ceil(gap), dtype=np.float32) + 0.5
        depth = np.clip((np.minimum(centers, side - centers) - gap) / gap, 0, 1)
        ramps.append(depth**2 * (3 - 2 * depth))
    mask = (np.outer(ramps[1], 255 * way * ramps[0]) + 0.5).astype(np.uint8)
    frame.paste(_scaled(key, extent, frame.size, (left, top)), (left, top), Image.fromarray(mask))
