"""Copy between pyopencl arrays of any strides and type, which pyopencl itself cannot."""

from dataclasses import dataclass

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.errors import InputError
from kernelgen.execution.targets import run_staged
from kernelgen.ir.plan import Launch
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.runtime.backend import Array, Backend
from kernelgen.transforms import roles

_WIDE = np.dtype(np.int64)


@dataclass(frozen=True)
class Repack(KernelSpec):
    """Here `real_dtype` is the type of the numbers written, which may be an integer type."""

    is_irregular = True

    source: np.dtype
    axes: int
    reads_complex: bool
    writes_complex: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("repack", self.real_dtype)
        source = writer.input("source", (writer.scalar("source_size", _WIDE),), dtype=self.source)
        result = writer.output("result", (writer.scalar("result_size", _WIDE),))
        with writer.loop("entry", writer.size("count"), roles.Parallel()) as rest:
            places = {name: writer.scalar(f"{name}_offset", _WIDE) for name in ("source", "result")}
            for axis in reversed(range(self.axes)):
                length = writer.size(f"length{axis}")
                for name in places:
                    places[name] += rest % length * writer.scalar(f"{name}_stride{axis}", _WIDE)
                rest = writer.load("rest", p.FloorDiv(rest, length), np.dtype(np.int32))
            read, write = (writer.load(f"{name}_at", at, _WIDE) for name, at in places.items())
            writer.assign(result[write], source[read])
            if self.writes_complex:
                writer.assign(result[write + 1], source[read + 1] if self.reads_complex else 0.0)
        return writer.program()


def _unit(array: Array) -> np.dtype:
    dtype: np.dtype = array.dtype
    if not dtype.isnative or dtype.char in "egG":
        raise InputError(f"a pyopencl array of type {dtype} cannot be used; convert it first")
    return (
        np.dtype(dtype.char.lower())
        if dtype.kind == "c"
        else np.dtype(np.uint8)
        if dtype.kind == "b"
        else dtype
    )


def repack(backend: Backend, result: Array, source: Array) -> None:
    spec = Repack(
        _unit(result),
        _unit(source),
        source.ndim,
        source.dtype.kind == "c",
        result.dtype.kind == "c",
    )
    values = {"count": source.size, **{f"length{k}": n for k, n in enumerate(source.shape)}}
    for name, array in (("source", source), ("result", result)):
        unit = _unit(array).itemsize
        if any(step % unit for step in (array.offset, *array.strides)):
            raise InputError("a pyopencl array's offset and strides must be whole elements")
        values |= {name: array, f"{name}_offset": array.offset // unit, f"{name}_size": 2**62}
        values |= {f"{name}_stride{k}": step // unit for k, step in enumerate(array.strides)}
    if source.size:
        run_staged(backend, Launch(spec, ("count",)), values)
