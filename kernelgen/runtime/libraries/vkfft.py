"""VkFFT on OpenCL, through pyvkfft, which is optional."""

import contextlib
import io
import threading
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from kernelgen.errors import DeviceError
from kernelgen.runtime import optional
from kernelgen.runtime.backend import Array
from kernelgen.runtime.libraries.transform import Transform

if TYPE_CHECKING:
    from kernelgen.runtime.opencl import OpenCLBackend

#: The numbers in a large batch and in a small one. A plan takes long to build, and serves only
#: one number of rows.
BATCHES = 2**24, 2**20
_TOLERANCES = {4: 2e-5, 8: 1e-12}


def _application() -> Any:
    try:
        return optional.load("pyvkfft.opencl", "VkFFTApp").VkFFTApp
    except ImportError as error:
        raise DeviceError(
            f"an FFT on an OpenCL GPU needs pyvkfft, which cannot be loaded ({error}); "
            "install it with VKFFT_BACKEND=opencl pip install pyvkfft, or use device='cpu'"
        ) from None


class _Batch:
    """A plan for a fixed number of rows, checked against the host."""

    def __init__(self, queue: "OpenCLBackend", transform: Transform, rows: int) -> None:
        self.queue, self.transform, self.rows = queue, transform, rows
        application = _application()
        dtype = transform.sides[transform.inverse][1]
        options = {"ndim": 1, "inplace": False, "norm": 0, "r2c": transform.halved}
        try:
            # It prints its failures as well as raising them.
            with contextlib.redirect_stdout(io.StringIO()):
                self._application = transform.n > 1 and application(
                    (rows, transform.n), dtype, queue.handle, **options
                )
            error = self._error()
        except (RuntimeError, cl.Error) as failure:
            raise DeviceError(
                f"VkFFT has no transform of length {transform.n} on {queue.device}: {failure}"
            ) from None
        if not error <= _TOLERANCES[transform.real_dtype.itemsize]:
            raise DeviceError(
                f"VkFFT's transform of length {transform.n} on {queue.device} errs by {error:.2g}; "
                "use another length or device"
            )

    def arrays(self) -> list[Array]:
        return [self.queue.empty((self.rows, n), dtype) for n, dtype in self.transform.sides]

    def _error(self) -> float:
        """The largest in any row. On some drivers VkFFT is silently wrong at some lengths."""
        transform, (source, result) = self.transform, self.arrays()
        real, imaginary = np.random.default_rng(0).standard_normal((2, 3, transform.n))
        samples = real if transform.halved else real + 1j * imaginary
        destroys = transform.halved and transform.inverse
        samples = (np.fft.rfft(samples) if destroys else samples).astype(source.dtype)
        rows = np.resize(samples, source.shape)
        source.set(rows)
        result.set(np.zeros(result.shape, result.dtype))
        self.run(source, result)
        if not (destroys or np.array_equal(source.get(), rows)):
            raise RuntimeError("it overwrites its input")
        expected, found = transform.on_host(samples) / transform.scale, result.get()
        errors = [np.abs(found[k::3] - expected[k]).max(initial=0) for k in range(3)]
        return float(np.max(errors) / np.abs(expected).max())

    def run(self, source: Array, result: Array) -> None:
        if self._application:
            run = self._application.ifft if self.transform.inverse else self._application.fft
            run(source, result, queue=self.queue.handle)
        else:
            # VkFFT has no plan of length 1, where the transform is a copy.
            result[...] = source.real if result.dtype.kind == "f" else source.astype(result.dtype)

    def window(self, array: Array, start: int) -> Array | None:
        """A batch of the array's rows as an array of its own, if the driver allows that."""
        n, data, handle = array.shape[-1], array.base_data, self.queue.handle
        size = n * array.dtype.itemsize
        if array.size > self.rows * n:
            try:
                data = data.get_sub_region(start * size, self.rows * size)
            except (AttributeError, cl.Error):
                # The start is not aligned, or the memory is a pool's or itself a region.
                return None
        return cl_array.Array(handle, (self.rows, n), array.dtype, data=data)


class Plan:
    """Transforms whole batches where they lie, and the other rows in spare arrays."""

    def __init__(self, queue: "OpenCLBackend", transform: Transform) -> None:
        self._queue, self._lock = queue.handle, threading.Lock()
        if self._queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise DeviceError("VkFFT needs a queue that runs in order")
        most = queue.device.largest_array // 64
        counts = {2 ** max((min(n, most) // transform.n).bit_length() - 1, 1) for n in BATCHES}
        self._batches = [_Batch(queue, transform, rows) for rows in sorted(counts, reverse=True)]
        self._spare = self._batches[-1].arrays()

    def run(self, source: Array, result: Array) -> None:
        """Write the plain sums of contiguous rows. The result may be the source."""
        start, count = 0, source.size // source.shape[-1]
        with self._lock:
            cl.enqueue_barrier(self._queue, wait_for=[*source.events, *result.events] or None)
            while start < count:
                done = source is not result and self._direct(source, result, start, count)
                start = done or self._staged(source, result, start, count)
            done = cl.enqueue_marker(self._queue)
            source.add_event(done)
            result.add_event(done)

    def _direct(self, source: Array, result: Array, start: int, count: int) -> int | None:
        """Transform one batch with no copy, and return where it ends."""
        for batch in self._batches:
            # Windows never overlap: OpenCL does not keep overlapping regions of a buffer coherent.
            if start + batch.rows <= count:
                here, there = batch.window(source, start), batch.window(result, start)
                if here is not None and there is not None:
                    batch.run(here, there)
                    return start + batch.rows
        return None

    def _staged(self, source: Array, result: Array, start: int, count: int) -> int:
        queue, batch, (here, there) = self._queue, self._batches[-1], self._spare
        rows = min(count - start, batch.rows)
        if rows < batch.rows:
            # VkFFT pairs real rows up, so what an earlier call left here would leak into one.
            cl.enqueue_fill_buffer(queue, here.data, np.float32(0), 0, here.nbytes)
        size = here.strides[0]
        place = {"byte_count": rows * size, "src_offset": start * size}
        cl.enqueue_copy(queue, here.data, source.base_data, **place)
        batch.run(here, there)
        size = there.strides[0]
        place = {"byte_count": rows * size, "dst_offset": start * size}
        cl.enqueue_copy(queue, result.base_data, there.data, **place)
        return start + rows


@lru_cache(maxsize=8)
def plan(queue: "OpenCLBackend", transform: Transform) -> Plan:
    return Plan(queue, transform)
