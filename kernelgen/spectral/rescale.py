"""The one kernel around a device library's transform, which has no norms."""

from dataclasses import dataclass
from typing import Any

from kernelgen.execution.launch import code_for
from kernelgen.interop.eager import eager
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.runtime.backend import Array, Backend
from kernelgen.runtime.libraries.transform import Transform
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


@dataclass(frozen=True)
class Rescale(KernelSpec):
    """Multiplies complex numbers by a factor: in place, or else half spectra into a copy.

    The copy drops the imaginary parts at frequencies 0 and n/2. NumPy ignores those, and the
    device libraries need them to be zero.
    """

    copies: bool

    def build(self) -> Any:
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


@eager
def _run(queue: Backend, spec: Rescale, values: dict[str, Any]) -> None:
    queue.run(code_for(spec, queue.device, None, values["count"]), values)


def prepared(queue: Backend, transform: Transform, source: Array) -> Array:
    """The input of the library's transform. One to real rows may destroy it."""
    if not (transform.halved and transform.inverse):
        return source
    copy = queue.empty(source.shape, source.dtype)
    sizes = {"count": source.size, "width": source.shape[-1], "n": transform.n}
    values = {"source": source, "result": copy, "scale": transform.scale}
    _run(queue, Rescale(transform.real_dtype, copies=True), sizes | values)
    return copy


def normalise(queue: Backend, transform: Transform, result: Array) -> None:
    """Apply the norm, unless `prepared` has."""
    if transform.scale != 1 and result.dtype.kind == "c":
        values = {"count": result.size, "result": result, "scale": transform.scale}
        _run(queue, Rescale(transform.real_dtype, copies=False), values)
