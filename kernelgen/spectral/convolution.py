"""Sums of convolutions, each with a transfer function from one formula."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import loopy as lp
import numpy as np
import sympy as sp
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.ir import parameters as ir_parameters
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import (
    Fourier,
    Launch,
    Plan,
    Scratch,
    Step,
)
from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import Array, ArrayLike
from kernelgen.runtime.libraries.transform import Transform
from kernelgen.runtime.selection import Request
from kernelgen.symbolic.formula import Formula, as_formula, names_in
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

_FREQUENCY = "x"


@dataclass(frozen=True)
class TransferSum(KernelSpec):
    """result[k] = the sum over rows of spectra[row, k] * transfer(x[k], the row's parameters)."""

    transfer: sp.Expr
    #: Each parameter's name, whether it is complex, and whether each row has its own.
    parameters: tuple[tuple[str, bool, bool], ...]

    def describe(self) -> list[str]:
        return [
            "result[k] is the sum over rows of spectra[row, k] * transfer, where",
            "",
            f"    transfer = {self.transfer}",
            "",
            "x is step * k below first_negative, and step * (k - n) from there on.",
        ]

    def meanings(self) -> dict[str, str]:
        return ir_parameters.meanings_of([name for name, _, _ in self.parameters])

    def tuning_key(self) -> str:
        return key_of("TransferSum", self.real_dtype, self.transfer, self.parameters)

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("transfer_sum", self.real_dtype)
        n_rows, width, n, half = map(writer.size, ("n_rows", "width", "n", "first_negative"))
        step = writer.number("step", False)
        spectra = writer.input("spectra", (n_rows, width), is_complex=True)
        result = writer.output("result", (width,), is_complex=True)
        values, columns = {}, {}
        for k, (name, is_complex, per_row) in enumerate(self.parameters):
            code = ir_parameters.code_name("p", k, name)
            if per_row:
                columns[sp.Symbol(name)] = writer.input(code, (n_rows,), is_complex)
            else:
                values[sp.Symbol(name)] = writer.number(code, is_complex)
        with writer.loop("frequency", width, roles.Parallel()) as frequency:
            # Each is exact as an integer, and only then rounded.
            above, below, side = (
                Value(writer, writer.load("index", frequency - shift)) for shift in (0, n, half)
            )
            values[sp.Symbol(_FREQUENCY)] = step * side.select("<", 0, above, below)
            totals = [writer.variable("total", 0.0) for _ in range(2)]
            with writer.loop("row", n_rows, roles.Reduction()) as row:
                values |= {s: writer.fetch("value", array, row) for s, array in columns.items()}
                (transfer,) = lower(writer, [self.transfer], values)
                term = transfer * writer.fetch("spectrum", spectra, row, frequency)
                for total, part in zip(totals, term.parts(True), strict=True):
                    writer.assign(total, total + part, roles.Sum())
            writer.store(Value(writer, *map(writer.read, totals)), result, frequency)
        return writer.program()


class Convolution(Operator):
    """The sum over rows of ifft(fft(row) * transfer(x)), where x is the frequency.

    Every other name in the formula is a parameter: one number, or one for each row.

    Args:
        transfer: The transfer function, as text or sympy.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        FormulaError: The formula cannot be read.

    >>> import kernelgen as kg
    >>> delay = kg.Convolution("exp(-2*pi*I*x*shift)")
    >>> delay([[1.0, 2.0, 3.0]], shift=1).round(12)
    array([3., 1., 2.])
    """

    def __init__(
        self,
        transfer: Formula,
        *,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(device, dtype, schedule)
        self._transfer = as_formula(transfer)
        self._names = sorted(names_in([self._transfer]) - {_FREQUENCY})

    def _constructor_call(self) -> Arguments:
        return (self._transfer,), self._options()

    def __call__(
        self,
        /,
        rows: ArrayLike,
        spacing: float = 1.0,
        *,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return one row of n samples, which is real if the rows are.

        Args:
            rows: (..., n) samples.
            spacing: The distance between samples. x is in cycles per unit of it, as
                `numpy.fft.fftfreq` gives it.
            parameters: The formula's parameters by name: numbers, or arrays of the shape (...).
            out: An array to overwrite with the result.
            progress: False to show no bar in a long call.
            **values: The parameters by keyword.

        Raises:
            InputError: A shape is wrong, or a parameter is missing or unknown.
        """
        values["parameters"] = parameters
        return self._call((rows, spacing), values, out, progress)[0]

    def _plan(
        self,
        call: CallArrays,
        /,
        rows: ArrayLike,
        spacing: Any = 1.0,
        *,
        parameters: Mapping[Any, Any] | None = None,
        **keywords: Any,
    ) -> Plan:
        source = call.array(rows, "rows")
        if not source.ndim or not source.shape[-1]:
            raise InputError(f"rows must have samples in its last axis, not shape {source.shape}")
        spacing = checks.as_number(spacing, "spacing")
        if isinstance(spacing, complex) or not 0 < spacing < np.inf:
            raise InputError(f"spacing must be a positive number, not {spacing}")
        n, is_real = source.shape[-1], source.dtype.kind != "c"
        count, width = source.size // n, n // 2 + 1 if is_real else n
        scalars: dict[str, Any] = {
            "n_rows": count,
            "width": width,
            "n": n,
            "step": 1 / (n * spacing),
        }
        scalars["first_negative"] = width if is_real else (n + 1) // 2

        values, kinds, columns = checks.gather(self._names, keywords, parameters), [], {}
        for k, name in enumerate(self._names):
            code, value = ir_parameters.code_name("p", k, name), values[name]
            if isinstance(value, list | tuple | range) or (arrays.is_array(value) and value.ndim):
                columns[code] = _for_each_row(call.array(value, name), source.shape[:-1], name)
                kinds.append((name, columns[code].dtype.kind == "c", True))
                continue
            value = checks.as_number(value, name)
            kinds.append((name, isinstance(value, complex), False))
            scalars |= {code: value.real, f"{code}_re": value.real, f"{code}_im": value.imag}
        real_dtype = call.real_dtype
        inputs = {
            code: (a, number_type(real_dtype, a.dtype.kind == "c")) for code, a in columns.items()
        }
        forward = Transform(n, real_dtype, is_real, False, "backward")
        (_, samples), (_, number) = forward.sides
        spectra = {"spectra": ((*source.shape[:-1], width), number), "total": ((width,), number)}
        spec = TransferSum(real_dtype, self._transfer, tuple(kinds))
        steps: list[Step] = [
            Scratch(spectra),
            Fourier(forward, "rows", "spectra"),
            Launch(spec, ("width",), ("n_rows",), arrays={"result": "total"}),
            Fourier(replace(forward, inverse=True), "total", "result"),
        ]
        return Plan(
            steps, scalars, inputs | {"rows": (source, samples)}, {"result": ((n,), samples)}
        )

    def _example(self) -> Arguments:
        random = np.random.default_rng(0)
        values = {name: 0.5 + random.random(37) for name in self._names}
        return (random.random((37, 101)),), {"parameters": values}


def _for_each_row(array: Array, shape: tuple[int, ...], name: str) -> Array:
    if array.shape == shape:
        return array
    if array.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(array.shape[::-1], shape[::-1], strict=False)
    ):
        raise InputError(
            f"{name} has shape {array.shape}; give one number, or one for each row, as {shape}"
        )
    return arrays.broadcast_to(array, shape)
