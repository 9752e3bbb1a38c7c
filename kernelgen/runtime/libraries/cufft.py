"""cuFFT, through CuPy."""

import ctypes
import math
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any
from weakref import WeakValueDictionary

from kernelgen.errors import InputError
from kernelgen.runtime.backend import Array
from kernelgen.runtime.libraries.transform import Transform

# This many numbers keep a GPU busy for far longer than a launch takes.
_LARGEST_BATCH = 2**25
# And this many for about as long.
_LAUNCH = 2**20

# A length with a larger prime factor takes Bluestein's algorithm, whose plans hold long tables.
_LARGEST_RADIX = 127

# A plan holds its stream and its work area from when they are set until it is launched.
_running = threading.Lock()


class Plan:
    """The transform of a fixed number of rows. It borrows its work area for each launch.

    So it holds no memory between calls, and serves any stream.
    """

    def __init__(self, n: int, kind: int, rows: int, device: int) -> None:
        from cupy import cuda
        from cupy.cuda import cufft

        self._allocate, self._check = cuda.alloc, cufft.check_result
        self._placeholder = cuda.Memory(1)

        def pretend(size: int) -> Any:
            memory = cuda.UnownedMemory(self._placeholder.ptr, size, None, device)
            return cuda.MemoryPointer(memory, 0)

        with cuda.using_allocator(pretend):
            self._plan = cufft.Plan1d(n, kind, rows)
        self._work_bytes = self._plan.work_area.mem.size

    def fft(self, source: Array, result: Array, direction: int) -> None:
        if self._work_bytes:
            area = self._allocate(self._work_bytes)
            self._check(_set_work_area()(self._plan.handle, area.ptr))
        self._plan.fft(source, result, direction)


@cache
def _set_work_area() -> Callable[[int, int], int]:
    """CuPy does not offer this function, so it comes from the cuFFT that CuPy is linked with."""
    from cupy.cuda import cufft

    function = ctypes.CDLL(cufft.__file__).cufftSetWorkArea
    function.argtypes = ctypes.c_int, ctypes.c_void_p
    return function


class Plans(list[Plan]):
    """A plan for each power of two rows. Any number of rows is a sum of these."""

    def __init__(self, n: int, kind: int, device: int) -> None:
        self._options = n, kind, device
        #: The most rows for which no plan is missing.
        self.suffice_for = 0.0

    def extend_to(self, rows: int) -> None:
        """Make all the plans at once, or where they are large only those that the rows need."""
        n, kind, device = self._options
        most = max(_LARGEST_BATCH // n, 2).bit_length()
        count = min(rows.bit_length(), most) if _has_large_factor(n) else most
        with _running:
            for power in range(len(self), count):
                self.append(Plan(n, kind, 2**power, device))
            self.suffice_for = math.inf if len(self) == most else 2 ** len(self) - 1


def _has_large_factor(n: int) -> bool:
    for factor in range(2, _LARGEST_RADIX + 1):
        while not n % factor:
            n //= factor
    return n > 1


_alive: WeakValueDictionary[tuple[int, int, int], Plans] = WeakValueDictionary()


@lru_cache(maxsize=16)
def _plans(n: int, kind: int, device: int) -> Plans:
    return _alive.setdefault((n, kind, device), Plans(n, kind, device))


@lru_cache(maxsize=16)
def _constants(transform: Transform) -> tuple[int, int]:
    from cupy.cuda import cufft

    letters = {"f": "R", "F": "C", "d": "D", "D": "Z"}
    name = "2".join(letters[dtype.char] for _, dtype in transform.sides)
    direction = cufft.CUFFT_INVERSE if transform.inverse else cufft.CUFFT_FORWARD
    return getattr(cufft, f"CUFFT_{name}"), direction


def run(
    transform: Transform, source: Array, result: Array, device: int, hold: Callable | None
) -> None:
    """Write the plain sums of contiguous rows, which lie as complex numbers are aligned.

    While a graph is being captured, `hold` gets what must outlive it.
    """
    kind, direction = _constants(transform)
    if source.ndim != 2:
        source, result = (array.reshape(-1, array.shape[-1]) for array in (source, result))
    start, count = 0, len(source)
    may_repeat = source.data.ptr != result.data.ptr and result.dtype.kind == "c"
    spare = max(_LAUNCH // transform.n, count // 16)
    step = 2 if transform.halved and transform.n % 2 else 1
    # A new entry in the cache could free an old one's memory, which would spoil a capture.
    key = transform.n, kind, device
    plans = _alive.get(key) if hold else _plans(*key)
    if plans is None or (hold and count > plans.suffice_for):
        raise InputError(
            "a CUDA graph cannot capture the making of an FFT's plans; "
            "make the same call once before the capture"
        )
    if count > plans.suffice_for:
        plans.extend_to(count)
    if hold:
        hold(plans)
    with _running:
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
