"""Batched one-dimensional Fourier transforms."""

import contextlib
import os
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays, precision_of
from kernelgen.execution.checks import as_count
from kernelgen.execution.workspace import MOST_NUMBERS, Workspace
from kernelgen.interop.eager import eager
from kernelgen.runtime import arrays, selection
from kernelgen.runtime.backend import Array, Backend
from kernelgen.runtime.libraries.transform import Transform
from kernelgen.spectral import rescale

#: The arrays that a transform may need at one time: its two sides, a copy and a work area.
ARRAYS = 4
_HOST_CORES = os.cpu_count() or 1


class FFTPlan:
    """Transforms of length `n` along the last axis, for any number of rows.

    With `real`, rows are real and spectra hold n // 2 + 1 frequencies. Left out, it follows
    `dtype`, which otherwise only names the precision. `norm` is as in `numpy.fft`.
    """

    #: CuPy's, once such an array has come. `torch.compile` fails to trace a search for CuPy.
    _known_type: type | None = None

    @eager
    def __init__(
        self,
        n: int,
        dtype: Any = np.float64,
        real: bool | None = None,
        norm: str | None = "backward",
        *,
        device: Any = None,
    ) -> None:
        selection.check_request(device)
        if norm not in (None, "backward", "ortho", "forward"):
            raise InputError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
        n, precision = as_count(n, "n", 1, MOST_NUMBERS // 2), precision_of(dtype)
        if real is None:
            real = "complex" not in str(dtype if "torch." in str(dtype) else np.dtype(dtype))
        self._device = device
        #: For each CUDA device that CuPy arrays have come from: its queue, and a number of
        #: entries that surely fits.
        self._known: dict[int, tuple[Any, int]] = {}
        self._forward, self._inverse = (
            Transform(n, precision, bool(real), inverse, norm or "backward")
            for inverse in (False, True)
        )

    def forward(self, rows: Any, *, out: Any = None) -> Any:
        """Return the spectra. `out` may be the memory of `rows`."""
        return self._call(self._forward, rows, "rows", out)

    def inverse(self, spectra: Any, *, out: Any = None) -> Any:
        """Return the rows. `out` may be the memory of `spectra`."""
        return self._call(self._inverse, spectra, "spectra", out)

    def __repr__(self) -> str:
        t = self._forward
        return f"FFTPlan({t.n}, {t.real_dtype.name!r}, real={t.halved}, norm={t.norm!r})"

    def __getstate__(self) -> dict[str, Any]:
        device = selection.portable(self._device)
        return vars(self) | {"_device": device, "_known": {}, "_known_type": None}

    def _call(self, transform: Transform, value: Any, name: str, out: Any) -> Any:
        (n, reads), (m, writes) = transform.sides
        is_plain = out is None and type(value) is self._known_type
        if is_plain and value.dtype == reads and value.shape[-1:] == (n,):
            # A transform on a GPU can take less time than the general checks below.
            queue, most = self._known.get(value.data.device_id, (None, 0))
            if (
                0 < value.size <= most
                and value.flags.c_contiguous
                and queue.fft_takes(value, transform)
            ):
                result = queue.empty((*value.shape[:-1], m), writes)
                by_device_library(queue, transform, value, result)
                return result
        return self._checked_call(transform, value, name, out=out)

    @eager
    def _checked_call(self, transform: Transform, value: Any, name: str, out: Any) -> Any:
        (n, reads), (m, writes) = transform.sides
        given = CallArrays(transform.real_dtype, out)
        source = (given.array if reads.kind == "c" else given.real_array)(value, name)
        if source.shape[-1:] != (n,):
            raise InputError(f"{self!r} takes {name} of length {n}, not of shape {source.shape}")
        work, shape = Workspace(given, self._device, transform.real_dtype), (*source.shape[:-1], m)
        if source.size:
            larger, number = (source.shape, reads) if reads.kind == "c" else (shape, writes)
            work.check_room(larger, number, ARRAYS, "the transform")
        if out is None and arrays.is_cupy(value):
            # Small enough in either direction, whatever the rows' length.
            most = min(work.queue.device.memory // (16 * ARRAYS), MOST_NUMBERS // 2)
            self._known[value.data.device_id] = work.queue, most
            self._known_type = type(value)
        # Unlike other results, this one may overlap its input.
        given.inputs.clear()
        result = work.results([(shape, writes)])[0] if given.out else None
        return given.hand_over([transformed(work, transform, source, result)])[0]


def transformed(
    work: Workspace, transform: Transform, source: Array, result: Array = None
) -> Array:
    """Return the transform of any rows: in `result`, or else where the workspace's results go."""
    (_, reads), (m, writes) = transform.sides
    queue, shape = work.queue, (*source.shape[:-1], m)
    if not source.size:
        return work.empty(shape, writes) if result is None else result
    if work.on_host and not queue.has_fft(transform):
        return _by_scipy(transform, source.astype(reads, copy=False), result, queue.device.cores)
    result = work.empty(shape, writes) if result is None else result
    source, direct = work.resident(work.take(source, reads)), work.writable(result)
    if not queue.fft_takes(source, transform):
        unaligned, source = source, work.scratch(source.shape, reads)
        work.copy(source, unaligned)
    in_the_way = source is not direct and arrays.may_overlap(source, direct)
    if in_the_way or not queue.fft_takes(direct, transform):
        direct = work.scratch(shape, writes)
    if queue.device.kind == "cpu":
        with contextlib.ExitStack() as maps:
            rows = values = maps.enter_context(queue.mapped(direct, writes=True))
            if source is not direct:
                rows = maps.enter_context(queue.mapped(source, writes=False))
            _by_scipy(transform, rows, values, queue.device.cores)
    else:
        by_device_library(queue, transform, source, direct)
    work.deliver(result, direct)
    return result


def _by_scipy(transform: Transform, rows: np.ndarray, result: Array, cores: int) -> Array:
    values = transform.on_host(rows, min(cores, _HOST_CORES), overwrite=rows is result)
    if result is None:
        return values
    if not (rows is result and np.may_share_memory(values, result)):
        result[...] = values
    return result


def by_device_library(queue: Backend, transform: Transform, source: Array, result: Array) -> None:
    """Transform contiguous, aligned device arrays."""
    source = rescale.prepared(queue, transform, source)
    queue.fft(transform, source, result)
    rescale.normalise(queue, transform, result)
