"""Batched one-dimensional Fourier transforms."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays, precision_of
from kernelgen.execution.checks import as_count
from kernelgen.execution.executor import Executor
from kernelgen.execution.fourier import ARRAYS, by_device_library, by_scipy
from kernelgen.execution.workspace import MOST_NUMBERS, Workspace, backend_for
from kernelgen.interop.eager import eager
from kernelgen.interop.pickling import Constructed
from kernelgen.ir.dtypes import DOUBLE
from kernelgen.ir.plan import Fourier, Plan, Shape
from kernelgen.runtime import arrays, selection
from kernelgen.runtime.backend import ArrayLike, Backend
from kernelgen.runtime.libraries.transform import Transform
from kernelgen.runtime.selection import Request


class FFTPlan(Constructed):
    """Transforms of length `n` along the last axis, for any number of rows.

    Args:
        n: The length of a row.
        dtype: The precision, as a real or a complex type.
        real: Whether rows are real, so that spectra hold n // 2 + 1 frequencies. By default it
            follows `dtype`.
        norm: "backward", "ortho" or "forward", as in `numpy.fft`.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.

    Raises:
        InputError: An argument is not one of these.

    >>> import kernelgen as kg
    >>> kg.FFTPlan(4).forward([1.0, 1.0, 1.0, 1.0]).real
    array([4., 0., 0.])
    """

    #: CuPy's, once such an array has come. `torch.compile` fails to trace a search for CuPy.
    _known_type: type | None = None

    @eager
    def __init__(
        self,
        n: int,
        dtype: DTypeLike = np.float64,
        real: bool | None = None,
        norm: str | None = "backward",
        *,
        device: Request = None,
    ) -> None:
        selection.check_request(device)
        if norm not in (None, "backward", "ortho", "forward"):
            raise InputError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
        n, precision = as_count(n, "n", 1, MOST_NUMBERS // 2), precision_of(dtype)
        if real is None:
            real = "complex" not in str(dtype if "torch." in str(dtype) else np.dtype(dtype))
        self._device = device
        #: For each CUDA device that CuPy arrays have come from: its backend, and a number of
        #: entries that surely fits.
        self._known: dict[int, tuple[Backend, int]] = {}
        #: The last direction, shape and type of NumPy rows, which a call may repeat unchecked.
        self._on_cpu: dict[tuple[bool, Shape, np.dtype], Backend] = {}
        self._forward, self._inverse = (
            Transform(n, precision, bool(real), inverse, norm or "backward")
            for inverse in (False, True)
        )

    def forward(self, rows: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
        """Return the spectra of (..., n) rows. `out` may be the memory of `rows`.

        Raises:
            InputError: The rows have another length, or are complex in a real plan.
        """
        return self._call(self._forward, rows, "rows", out)

    def inverse(self, spectra: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
        """Return the (..., n) rows of spectra. `out` may be the memory of `spectra`.

        Raises:
            InputError: The spectra are not as long as `forward` gives them.
        """
        return self._call(self._inverse, spectra, "spectra", out)

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        t, device = self._forward, selection.portable(self._device)
        options = {"real": t.halved, "norm": t.norm} | ({"device": device} if device else {})
        return (t.n, t.real_dtype.name), options

    def __getstate__(self) -> dict[str, Any]:
        """For a user's subclass, whose constructor is not known."""
        device = selection.portable(self._device)
        return vars(self) | {"_device": device, "_known": {}, "_on_cpu": {}, "_known_type": None}

    def _call(self, transform: Transform, value: ArrayLike, name: str, out: ArrayLike) -> ArrayLike:
        (n, reads), (m, writes) = transform.sides
        is_plain = out is None and type(value) is self._known_type
        if is_plain and value.dtype == reads and value.shape[-1:] == (n,):
            # A transform on a GPU can take less time than the general checks below.
            backend, most = self._known.get(value.data.device_id, (None, 0))
            if (
                backend
                and 0 < value.size <= most
                and value.flags.c_contiguous
                and backend.fft_takes(value, transform)
            ):
                result = backend.empty((*value.shape[:-1], m), writes)
                by_device_library(backend, transform, value, result)
                return result
        return self._checked_call(transform, value, name, out=out)

    @eager
    def _checked_call(
        self, transform: Transform, value: ArrayLike, name: str, out: ArrayLike
    ) -> ArrayLike:
        (n, reads), (m, writes) = transform.sides
        is_plain = out is None and type(value) is np.ndarray
        known = (
            self._on_cpu.get((transform.inverse, value.shape, value.dtype)) if is_plain else None
        )
        if known and known is selection.select(self._device, transform.real_dtype == DOUBLE):
            return by_scipy(transform, value, None, known.device.cores)
        call = CallArrays(transform.real_dtype, out)
        source = (call.array if reads.kind == "c" else call.real_array)(value, name)
        if source.shape[-1:] != (n,):
            raise InputError(f"{self!r} takes {name} of length {n}, not of shape {source.shape}")
        work = Workspace(call, backend_for(call, self._device))
        if out is None and arrays.is_cupy(value):
            # Small enough in either direction, whatever the rows' length.
            most = min(work.device.memory // (16 * ARRAYS), MOST_NUMBERS // 2)
            self._known[value.data.device_id] = work.backend, most
            self._known_type = type(value)
        # Unlike other results, this one may overlap its input.
        call.inputs.clear()
        inputs, outputs = {"rows": (source, reads)}, {"result": ((*source.shape[:-1], m), writes)}
        plan = Plan([Fourier(transform, "rows", "result")], {}, inputs, outputs)
        (result,) = call.hand_over(Executor(work).run(plan))
        if is_plain and value.size and value.dtype == reads and work.device.kind == "cpu":
            self._on_cpu = {k: v for k, v in self._on_cpu.items() if k[0] != transform.inverse}
            self._on_cpu[transform.inverse, value.shape, value.dtype] = work.backend
        return result
