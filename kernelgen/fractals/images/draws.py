"""The random parameters of a dataset's images, each from its own seed alone."""

import math
import numbers

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.workspace import to_host
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike

#: Each parameter's least value and the length of its range, in the order in which they are drawn.
RANGES = {
    "alpha": (0, 2 * math.pi),
    "beta": (0, 0.1),
    "p": (1, 1),
    **dict.fromkeys(("a0", "a1", "a2", "a3"), (0, 1)),
}

_LOWEST, _LENGTHS = np.array(list(RANGES.values())).T[:, :, None]
_STEPS = np.uint64(0x9E3779B97F4A7C15) * np.arange(1, len(RANGES) + 1, dtype=np.uint64)[:, None]


def draw(seeds: np.ndarray) -> dict[str, np.ndarray]:
    """Float32 parameters from the first outputs of SplitMix64, which NumPy runs for all at once."""
    bits = seeds + _STEPS
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    # With 23 bits, no draw rounds up to the end of its range.
    draws = _LOWEST + _LENGTHS * ((bits >> 41) / 2**23)
    return dict(zip(RANGES, draws.astype(np.float32), strict=True))


def as_seeds(seeds: ArrayLike) -> np.ndarray:
    """A one-dimensional host array of uint64."""
    if isinstance(seeds, range) and max(map(abs, (seeds.start, seeds.stop, seeds.step))) < 2**53:
        seeds = np.arange(seeds.start, seeds.stop, seeds.step)
    if arrays.is_array(seeds):
        seeds = to_host(seeds, "seeds")
        if seeds.ndim == 1 and seeds.dtype.kind in "iu" and not (seeds < 0).any():
            return np.asarray(seeds, np.uint64)
        seeds = seeds.tolist()
    if isinstance(seeds, str | bytes) or not hasattr(seeds, "__len__"):
        raise InputError(f"seeds must be a sequence of integers, not {seeds!r}")
    # NumPy alone would turn a list with a seed above 2^63 into floats.
    whole = [seed if type(seed) is int else as_integer(seed, "a seed") for seed in seeds]
    try:
        return np.array(whole, np.uint64)
    except OverflowError:
        wrong = next(seed for seed in whole if not 0 <= seed < 2**64)
        raise InputError(f"a seed must be from 0 to 2**64 - 1, not {wrong}") from None


def as_integer(value: ArrayLike, name: str) -> int:
    value = value.item() if arrays.is_array(value) and value.ndim == 0 else value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be an integer, not {value!r}")
    return int(value)
