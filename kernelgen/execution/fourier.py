"""The Fourier step: SciPy on a CPU, and on a GPU the device's library with a kernel for norms."""

import contextlib
import os
from dataclasses import dataclass
from functools import cache

import loopy as lp
import numpy as np

from kernelgen.execution.scope import Buffer
from kernelgen.execution.targets import run_staged
from kernelgen.execution.workspace import Workspace
from kernelgen.interop.eager import eager
from kernelgen.ir.plan import Launch
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import Array, Backend
from kernelgen.runtime.libraries.transform import Transform
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: The arrays that a transform may need at one time: its two sides, a copy and a work area.
ARRAYS = 4
_HOST_CORES = os.cpu_count() or 1
_run_eagerly = eager(run_staged)


def transform_rows(work: Workspace, transform: Transform, rows: Buffer, into: Buffer) -> None:
    """The two buffers may share memory."""
    backend, source = work.backend, rows.current(work)
    if not source.size:
        return
    larger = rows if rows.dtype.kind == "c" else into
    work.check_room(larger.shape, larger.dtype, ARRAYS, "the transform")
    if work.on_host and not backend.has_fft(transform):
        source = work.fetch(source).astype(rows.dtype, copy=False)
        # A new array of SciPy's serves as it is.
        into.adopt(by_scipy(transform, source, into.array, work.device.cores))
        return
    source, result = rows.stage(work), into.stage(work, writes=True)
    if not backend.fft_takes(source, transform):
        unaligned, source = source, work.scratch(rows.shape, rows.dtype)
        work.copy(source, unaligned)
    direct, in_the_way = result, source is not result and arrays.may_overlap(source, result)
    if in_the_way or not backend.fft_takes(result, transform):
        direct = work.scratch(into.shape, into.dtype)
    if work.device.kind == "cpu":
        with contextlib.ExitStack() as maps:
            before = after = maps.enter_context(backend.mapped(direct, writes=True))
            if source is not direct:
                before = maps.enter_context(backend.mapped(source, writes=False))
            by_scipy(transform, before, after, work.device.cores)
    else:
        by_device_library(backend, transform, source, direct)
    if direct is not result:
        work.copy(result, direct)


def by_scipy(transform: Transform, rows: np.ndarray, result: Array, cores: int) -> Array:
    values = transform.on_host(rows, min(cores, _HOST_CORES), overwrite=rows is result)
    if result is None:
        return values
    if not (rows is result and np.may_share_memory(values, result)):
        result[...] = values
    return result


def by_device_library(backend: Backend, transform: Transform, source: Array, result: Array) -> None:
    """Transform contiguous, aligned device arrays."""
    if transform.halved and transform.inverse:
        # The library may destroy this input.
        source = _rescaled(backend, transform, source, backend.empty(source.shape, source.dtype))
    backend.fft(transform, source, result)
    if transform.scale != 1 and result.dtype.kind == "c":
        _rescaled(backend, transform, result, result)


def _rescaled(backend: Backend, transform: Transform, source: Array, result: Array) -> Array:
    values = {"source": source, "result": result, "scale": transform.scale, "n": transform.n}
    values["count"], values["width"] = source.size, source.shape[-1]
    _run_eagerly(backend, _rescaling(transform.real_dtype, result is not source), values)
    return result


@cache
def _rescaling(real_dtype: np.dtype, copies: bool) -> Launch:
    return Launch(Rescale(real_dtype, copies), ("count",))


@dataclass(frozen=True)
class Rescale(KernelSpec):
    """Multiplies complex numbers by a factor: in place, or else half spectra into a copy.

    The copy drops the imaginary parts at frequencies 0 and n/2. NumPy ignores those, and the
    device libraries need them to be zero.
    """

    copies: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("rescale", self.real_dtype)
        count, scale = writer.size("count"), writer.number("scale", False)
        result = source = writer.output("result", (count,), is_complex=True)
        if self.copies:
            source = writer.input("source", (count,), is_complex=True)
            width, n = writer.size("width"), writer.size("n")
        with writer.loop("entry", count, roles.Parallel()) as entry:
            value = writer.fetch("x", source, entry) * scale
            if self.copies:
                frequency = entry % width
                for gap in (frequency, 2 * frequency - n):
                    value = Value(writer, writer.load("gap", gap)).select(
                        "==", 0, value.real, value
                    )
            writer.store(value, result, entry)
        return writer.program()
