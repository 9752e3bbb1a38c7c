"""The matrix exponential and its derivatives, as the user calls them."""

from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays, number_type
from kernelgen.execution.job import ChunkAxis, Job
from kernelgen.execution.workspace import Workspace
from kernelgen.interop.eager import eager
from kernelgen.linalg.squaring import Exponential, batch_at_once, combination
from kernelgen.linalg.steps import PRODUCT
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime.arrays import has_derivatives, is_torch
from kernelgen.runtime.backend import Array
from kernelgen.symbolic.lowering.tape import INDEX


def expm(
    a: Any, *, out: Any = None, device: Any = None, dtype: Any = None, schedule: Any = None
) -> Any:
    """Return the exponential of each square matrix in the last two axes."""
    return Expm(device=device, dtype=dtype, schedule=schedule)(a, out=out)


def expm_frechet(
    a: Any, e: Any, *, out: Any = None, device: Any = None, dtype: Any = None, schedule: Any = None
) -> Any:
    """Return L(a, e), the derivative of exp(a + t e) at t = 0."""
    return Expm(device=device, dtype=dtype, schedule=schedule)._call(out=out, a=a, e=e)


def expm_adjoint(
    a: Any,
    cotangent: Any,
    *,
    out: Any = None,
    device: Any = None,
    dtype: Any = None,
    schedule: Any = None,
) -> Any:
    """Return L(a^H, cotangent), the gradient by a of Re <cotangent, exp(a)>."""
    return Expm(device=device, dtype=dtype, schedule=schedule)._call(
        out=out, a=a, cotangent=cotangent
    )


class Expm(Operator):
    """`expm` as an operator. Inspection and `tune` speak of one of its matrix products."""

    def __init__(self, *, device: Any = None, dtype: Any = None, schedule: Any = None) -> None:
        super().__init__(device, dtype, schedule)

    def __call__(self, a: Any, *, out: Any = None) -> Any:
        if out is None and is_torch(a) and has_derivatives([a]):
            from kernelgen.linalg.autograd import DifferentiableExpm

            return DifferentiableExpm.apply(a, self)
        return self._call(out=out, a=a)

    @property
    def _is_differentiable(self) -> bool:
        return True

    @eager
    def _call(self, *, out: Any = None, **inputs: Any) -> Any:
        given = CallArrays(self._dtype, out)
        arrays, number = _read(given, inputs)
        shape, work = arrays[0].shape, Workspace(given, self._device, given.real_dtype)
        work.check_room(shape, number, len(arrays) + 1, "the exponential")
        step = batch_at_once(work, shape[-1], number, len(arrays))
        (result,) = work.results([(shape, number)])
        if result.size:
            direct = work.writable(result)
            exponential = Exponential(work, self._schedule, adjoint="cotangent" in inputs)
            exponential.run(list(map(work.staged, arrays)), direct, step)
            work.deliver(result, direct)
        return given.hand_over([result])[0]

    def _job(self, given: CallArrays, /, a: Any, **keywords: Any) -> Job:
        """One product, for inspection. Random numbers stand for its factors."""
        checks.gather((), keywords, keywords.pop("parameters", None))
        (a,), number = _read(given, {"a": a})
        n = a.shape[-1]
        batch = a.size // max(n * n, 1)
        spec, sizes, count = combination(number, n, 1, PRODUCT)
        matrix = np.random.default_rng(0).random((n, n * (1 + (number.kind == "c"))))
        factor = (
            np.broadcast_to(matrix.astype(given.real_dtype).view(number), (batch, n, n)),
            number,
        )
        return Job(
            spec,
            {**sizes, count: sizes[count] * batch, "batch": batch, "first": 0},
            {"left0": factor, "right0": factor, "table": (np.arange(2 * batch), INDEX)},
            {"result0": ((batch, n, n), number)},
            a.size,
            n,
            ChunkAxis(batch, count, None, ("left0", "right0"), 8 * n**3),
        )

    def _example(self) -> Arguments:
        return (np.zeros((3, 37, 37)),), {}

    def _workload(self, kind: str) -> Arguments:
        return (np.zeros((256 if kind == "gpu" else 8, 128, 128)),), {}


def _read(given: CallArrays, inputs: dict[str, Any]) -> tuple[list[Array], np.dtype]:
    """The arrays, and the type of the result."""
    arrays = [given.array(value, name) for name, value in inputs.items()]
    shape = arrays[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise InputError(f"a must be a square matrix or a batch of them, and has shape {shape}")
    if arrays[-1].shape != shape:
        raise InputError(f"{[*inputs][-1]} has shape {arrays[-1].shape}, and a has shape {shape}")
    return arrays, number_type(given.real_dtype, any(array.dtype.kind == "c" for array in arrays))
