"""Batched matrix products, as contractions."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays, precision_of
from kernelgen.execution.checks import as_number
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice, check_options
from kernelgen.ir.plan import (
    Plan,
)
from kernelgen.linalg.contraction import contraction_plan
from kernelgen.linalg.subscripts import Subscripts, lay_out
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request


def gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike = None,
    alpha: complex = 1,
    beta: complex = 0,
    trans_a: str = "N",
    trans_b: str = "N",
    *,
    out: ArrayLike = None,
    device: Request = None,
    dtype: DTypeLike | None = None,
    schedule: Choice = None,
    progress: ProgressOption = None,
) -> ArrayLike:
    """Return alpha op(a) op(b) + beta c, for matrices in the last two axes.

    Args:
        a: (..., m, k) after op. The leading axes of all three arrays broadcast.
        b: (..., k, n) after op.
        c: (..., m, n), which is also the result's shape. With beta = 0 it is not read.
        alpha: A real or complex number.
        beta: Likewise.
        trans_a: op for a: "N" for none, "T" for the transpose, "C" for the conjugate transpose.
        trans_b: op for b.
        out: An array to overwrite with the result.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.
        progress: False to show no bar in a long call.

    Raises:
        InputError: The shapes do not fit together.
    """
    check_options(device, schedule)
    operator = _shared(device, None if dtype is None else precision_of(dtype), schedule)
    return operator(a, b, c, alpha, beta, trans_a, trans_b, out=out, progress=progress)


class Gemm(Operator):
    """`gemm` as an operator, which can be inspected and tuned. Its options are those of `gemm`.

    >>> import kernelgen as kg
    >>> kg.linalg.Gemm()([[1.0, 2.0]], [[3.0], [4.0]], alpha=2)
    array([[22.]])
    """

    def __init__(
        self, *, device: Request = None, dtype: DTypeLike | None = None, schedule: Choice = None
    ) -> None:
        super().__init__(device, dtype, schedule)

    def _constructor_call(self) -> Arguments:
        return (), self._options()

    def __call__(
        self,
        /,
        *arguments: Any,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **keywords: Any,
    ) -> ArrayLike:
        """The arguments, the result and the errors are those of `gemm`."""
        return self._call(arguments, keywords, out, progress)[0]

    def _plan(
        self,
        call: CallArrays,
        /,
        a: ArrayLike,
        b: ArrayLike,
        c: ArrayLike = None,
        alpha: complex = 1,
        beta: complex = 0,
        trans_a: str = "N",
        trans_b: str = "N",
    ) -> Plan:
        arrays, terms, conjugated = [], [], []
        for name, matrix, letters, trans in (("a", a, "ik", trans_a), ("b", b, "kj", trans_b)):
            if not isinstance(trans, str) or trans.upper() not in ("N", "T", "C"):
                raise InputError(f"trans_{name} must be 'N', 'T' or 'C', not {trans!r}")
            arrays.append(call.array(matrix, name))
            if arrays[-1].ndim < 2:
                raise InputError(f"{name} must be a matrix or a batch, not {arrays[-1].shape}")
            terms.append("." + (letters if trans.upper() == "N" else letters[::-1]))
            conjugated.append(trans.upper() == "C")
        shapes = tuple(array.shape for array in arrays)
        inner = [shape[term.index("k") - 3] for shape, term in zip(shapes, terms, strict=True)]
        if inner[0] != inner[1]:
            raise InputError(
                f"op(a) has {inner[0]} columns and op(b) has {inner[1]} rows, "
                f"for a of shape {shapes[0]} and b of shape {shapes[1]}"
            )
        layout = lay_out(Subscripts(tuple(terms), ".ij"), shapes, ("a", "b"))

        weights = {"alpha": as_number(alpha, "alpha")}
        beta = as_number(beta, "beta")
        if c is None:
            if beta != 0:
                raise InputError(f"beta is {beta}, which needs a matrix c")
            return contraction_plan(call.real_dtype, layout, arrays, conjugated, weights)
        c = call.array(c, "c")
        if c.shape[-2:] != layout.shape[-2:]:
            raise InputError(f"c has shape {c.shape}, and the product has shape {layout.shape}")
        whole = lay_out(Subscripts((*terms, ".ij"), ".ij"), (*shapes, c.shape), ("a", "b", "c"))
        if beta != 0:
            weights["beta"] = beta
            return contraction_plan(
                call.real_dtype, whole, [*arrays, c], [*conjugated, False], weights
            )
        # The result has the shape and type that it has for any other beta.
        is_complex = c.dtype.kind == "c" or isinstance(beta, complex)
        layout = layout if whole.shape == layout.shape else whole.without_last()
        return contraction_plan(call.real_dtype, layout, arrays, conjugated, weights, is_complex)

    def _example(self) -> Arguments:
        random = np.random.default_rng(0)
        return (random.random((3, 37, 33)), random.random((3, 33, 35))), {}

    def _workload(self, kind: str) -> Arguments:
        return tuple(np.random.default_rng(0).random((2, 64 if kind == "gpu" else 4, 256, 256))), {}


@lru_cache(maxsize=16)
def _shared(device: Request, dtype: np.dtype | None, schedule: Choice) -> Gemm:
    """One operator for each set of options, so that `gemm` can replay an earlier call."""
    return Gemm(device=device, dtype=dtype, schedule=schedule)
