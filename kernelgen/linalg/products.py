"""Batched matrix products, as contractions."""

from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_number
from kernelgen.execution.job import Job
from kernelgen.linalg.contraction import contraction_job
from kernelgen.linalg.subscripts import Subscripts, lay_out
from kernelgen.operator import Arguments, Operator


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    trans_a: str = "N",
    trans_b: str = "N",
    *,
    out: Any = None,
    device: Any = None,
    dtype: Any = None,
    schedule: Any = None,
) -> Any:
    """Return alpha op(a) op(b) + beta c, for matrices in the last two axes.

    op is "N" for none, "T" for the transpose or "C" for the conjugate transpose. The other axes
    broadcast. With beta = 0, c is not read.
    """
    operator = Gemm(device=device, dtype=dtype, schedule=schedule)
    return operator(a, b, c, alpha, beta, trans_a, trans_b, out=out)


class Gemm(Operator):
    """`gemm` as an operator, which can be inspected and tuned."""

    def __init__(self, *, device: Any = None, dtype: Any = None, schedule: Any = None) -> None:
        super().__init__(device, dtype, schedule)

    def __call__(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        """The arguments are those of `gemm`."""
        given = CallArrays(self._dtype, out)
        return self._run(given, self._job(given, *arguments, **keywords))[0]

    def _job(
        self,
        given: CallArrays,
        /,
        a: Any,
        b: Any,
        c: Any = None,
        alpha: complex = 1,
        beta: complex = 0,
        trans_a: str = "N",
        trans_b: str = "N",
        parameters: Any = None,
    ) -> Job:
        arrays, terms, conjugated = [], [], []
        for name, matrix, letters, trans in (("a", a, "ik", trans_a), ("b", b, "kj", trans_b)):
            if not isinstance(trans, str) or trans.upper() not in ("N", "T", "C"):
                raise InputError(f"trans_{name} must be 'N', 'T' or 'C', not {trans!r}")
            arrays.append(given.array(matrix, name))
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
            return contraction_job(given.real_dtype, layout, arrays, conjugated, weights)
        c = given.array(c, "c")
        if c.shape[-2:] != layout.shape[-2:]:
            raise InputError(f"c has shape {c.shape}, and the product has shape {layout.shape}")
        whole = lay_out(Subscripts((*terms, ".ij"), ".ij"), (*shapes, c.shape), ("a", "b", "c"))
        if beta != 0:
            weights["beta"] = beta
            return contraction_job(
                given.real_dtype, whole, [*arrays, c], [*conjugated, False], weights
            )
        # The result has the shape and type that it has for any other beta.
        is_complex = c.dtype.kind == "c" or isinstance(beta, complex)
        layout = layout if whole.shape == layout.shape else whole.without_last()
        return contraction_job(given.real_dtype, layout, arrays, conjugated, weights, is_complex)

    def _example(self) -> Arguments:
        random = np.random.default_rng(0)
        return (random.random((3, 37, 33)), random.random((3, 33, 35))), {}

    def _workload(self, kind: str) -> Arguments:
        return tuple(np.random.default_rng(0).random((2, 64 if kind == "gpu" else 4, 256, 256))), {}
