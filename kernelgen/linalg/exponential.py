"""The matrix exponential and its derivatives, as the user calls them."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays, precision_of
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice, check_options
from kernelgen.interop.eager import eager
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import (
    Host,
    HostStep,
    Plan,
    Shape,
)
from kernelgen.linalg.squaring import batch_axis, check_room_for, exponential_steps
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime.arrays import has_derivatives, is_torch
from kernelgen.runtime.backend import Array, ArrayLike
from kernelgen.runtime.selection import Request


def expm(
    a: ArrayLike,
    *,
    out: ArrayLike = None,
    device: Request = None,
    dtype: DTypeLike | None = None,
    schedule: Choice = None,
    progress: ProgressOption = None,
) -> ArrayLike:
    """Return the exponential of each square matrix in the last two axes.

    Args:
        a: (..., n, n), real or complex. A torch tensor gets its derivatives.
        out: An array to overwrite with the result, which has the same shape.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.
        progress: False to show no bar in a long call.

    Raises:
        InputError: The matrices are not square.
        DeviceError: The device cannot hold the work on one of them.
    """
    check_options(device, schedule)
    operator = _shared(device, None if dtype is None else precision_of(dtype), schedule)
    return operator(a, out=out, progress=progress)


def expm_frechet(
    a: ArrayLike,
    e: ArrayLike,
    *,
    out: ArrayLike = None,
    device: Request = None,
    dtype: DTypeLike | None = None,
    schedule: Choice = None,
    progress: ProgressOption = None,
) -> ArrayLike:
    """Return L(a, e), the derivative of exp(a + t e) at t = 0.

    `e` and the result have the (..., n, n) shape of `a`. The rest is as for `expm`.
    """
    return Expm(device=device, dtype=dtype, schedule=schedule)._apply(out, progress, a=a, e=e)


def expm_adjoint(
    a: ArrayLike,
    cotangent: ArrayLike,
    *,
    out: ArrayLike = None,
    device: Request = None,
    dtype: DTypeLike | None = None,
    schedule: Choice = None,
    progress: ProgressOption = None,
) -> ArrayLike:
    """Return L(a^H, cotangent), the gradient by a of Re <cotangent, exp(a)>.

    `cotangent` and the result have the (..., n, n) shape of `a`. The rest is as for `expm`.
    """
    operator = Expm(device=device, dtype=dtype, schedule=schedule)
    return operator._apply(out, progress, a=a, cotangent=cotangent)


class Expm(Operator):
    """`expm` as an operator, which can be inspected and tuned. Its options are those of `expm`.

    Its principal kernel is the matrix product, whose tuning record serves all its products.

    >>> import kernelgen as kg
    >>> kg.linalg.Expm()([[0.0, 3.0], [0.0, 0.0]]).round(12)
    array([[1., 3.],
           [0., 1.]])
    """

    _is_differentiable = True

    def __init__(
        self, *, device: Request = None, dtype: DTypeLike | None = None, schedule: Choice = None
    ) -> None:
        super().__init__(device, dtype, schedule)

    def _constructor_call(self) -> Arguments:
        return (), self._options()

    def __call__(
        self, a: ArrayLike, *, out: ArrayLike = None, progress: ProgressOption = None
    ) -> ArrayLike:
        """The arguments, the result and the errors are those of `expm`."""
        if out is None and is_torch(a) and has_derivatives([a]):
            from kernelgen.linalg.autograd import DifferentiableExpm

            return DifferentiableExpm.apply(a, self)
        return self._apply(out, progress, a=a)

    @eager
    def _apply(
        self, out: ArrayLike = None, progress: ProgressOption = None, **inputs: ArrayLike
    ) -> ArrayLike:
        if len(inputs) == 1:
            return self._call((inputs["a"],), {}, out, progress)[0]
        call = CallArrays(self._dtype, out)
        return self._run(call, self._plan_of(call, inputs), progress)[0]

    def _plan(self, call: CallArrays, /, a: ArrayLike, **keywords: Any) -> Plan:
        checks.gather((), keywords, keywords.pop("parameters", None))
        return self._plan_of(call, {"a": a})

    def _plan_of(self, call: CallArrays, inputs: dict[str, ArrayLike]) -> Plan:
        arrays, number = _read(call, inputs)
        shape, are_complex = arrays[0].shape, tuple([a.dtype.kind == "c" for a in arrays])
        n, real_dtype = shape[-1], call.real_dtype
        named = {
            f"matrices{k}": (a, number_type(real_dtype, are_complex[k]))
            for k, a in enumerate(arrays)
        }
        check = partial(_check_room, shape, number, len(arrays))
        return Plan(
            exponential_steps(n, number, are_complex, "cotangent" in inputs) if n else [],
            {"batch": math.prod(shape[:-2])},
            named,
            {"result": (shape, number)},
            [batch_axis(dict.fromkeys([*named, "result"]), n, number)],
            [HostStep("checks the memory", check, is_settled=True)],
        )

    def _example(self) -> Arguments:
        return (np.random.default_rng(0).standard_normal((3, 37, 37)),), {}

    def _workload(self, kind: str) -> Arguments:
        return (np.random.default_rng(0).random((256 if kind == "gpu" else 8, 128, 128)),), {}


@lru_cache(maxsize=16)
def _shared(device: Request, dtype: np.dtype | None, schedule: Choice) -> Expm:
    """One operator for each set of options, so that `expm` can replay an earlier call."""
    return Expm(device=device, dtype=dtype, schedule=schedule)


def _check_room(shape: Shape, number: np.dtype, order: int, host: Host) -> None:
    host.check_room(shape, number, order + 1, "the exponential")
    check_room_for(shape[-1], number, order, host)


def _read(call: CallArrays, inputs: dict[str, Any]) -> tuple[list[Array], np.dtype]:
    """The arrays, and the type of the result."""
    arrays = [call.array(value, name) for name, value in inputs.items()]
    shape = arrays[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise InputError(f"a must be a square matrix or a batch of them, and has shape {shape}")
    if arrays[-1].shape != shape:
        raise InputError(f"{[*inputs][-1]} has shape {arrays[-1].shape}, and a has shape {shape}")
    return arrays, number_type(call.real_dtype, any(array.dtype.kind == "c" for array in arrays))
