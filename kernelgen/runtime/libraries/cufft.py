"""cuFFT, through CuPy."""

import threading
from functools import lru_cache
from typing import Any

from kernelgen.runtime.backend import Array
from kernelgen.runtime.libraries.transform import Transform

# This many numbers keep a GPU busy for far longer than a launch takes.
_LARGEST_BATCH = 2**25
# And this many for about as long.
_LAUNCH = 2**20

_running = threading.Lock()


@lru_cache(maxsize=16)
def _plans(n: int, kind: int, device: int, stream: int) -> list[Any]:
    """A plan for each power of two rows. Any number of rows is a sum of these.

    A plan's work area may serve only one stream.
    """
    from cupy.cuda import cufft

    powers = range(max(_LARGEST_BATCH // n, 2).bit_length())
    return [cufft.Plan1d(n, kind, 2**power) for power in powers]


@lru_cache(maxsize=16)
def _constants(transform: Transform) -> tuple[int, int]:
    from cupy.cuda import cufft

    letters = {"f": "R", "F": "C", "d": "D", "D": "Z"}
    name = "2".join(letters[dtype.char] for _, dtype in transform.sides)
    direction = cufft.CUFFT_INVERSE if transform.inverse else cufft.CUFFT_FORWARD
    return getattr(cufft, f"CUFFT_{name}"), direction


def run(backend: Any, transform: Transform, source: Array, result: Array) -> None:
    """Write the plain sums of contiguous rows, which lie as complex numbers are aligned."""
    kind, direction = _constants(transform)
    if source.ndim != 2:
        source, result = (array.reshape(-1, array.shape[-1]) for array in (source, result))
    start, count = 0, len(source)
    may_repeat = source.data.ptr != result.data.ptr and result.dtype.kind == "c"
    spare = max(_LAUNCH // transform.n, count // 16)
    step = 2 if transform.halved and transform.n % 2 else 1
    with backend.current() as cp, _running:
        plans = _plans(transform.n, kind, backend.index, cp.cuda.get_current_stream().ptr)
        # The only odd batch comes last, so that real rows of odd length stay aligned.
        while start < count:
            power = min((count - start).bit_length(), len(plans)) - 1
            # One launch that does some rows again can be quicker than several small ones.
            earlier = count - 2 ** (power + 1)
            fits = may_repeat and power + 1 < len(plans) and not earlier % step
            if fits and earlier >= max(start - spare, 0) and start + 2**power < count:
                start, power = earlier, power + 1
            rest = (source[start:], result[start:]) if start else (source, result)
            plans[power].fft(*rest, direction)
            start += 2**power
