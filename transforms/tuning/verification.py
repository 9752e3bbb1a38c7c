"""Compare a scheduled program with the one that it came from."""

import warnings
from collections.abc import Mapping, Sequence

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pyopencl as cl
from numpy.typing import ArrayLike

from kernelgen.errors import VerificationError
from kernelgen.transforms.analysis.programs import with_explicit_loops
from kernelgen.transforms.loopy_compat import AutomaticTestFailure, ignoring_loopy_warnings

#: Two kernels each have their own rounding errors, and the reference sums in one accumulator.
TOLERANCES = {"float32": 2e-5, "float64": 1e-12}


def close_in_norm(result: np.ndarray, expected: np.ndarray) -> tuple[bool, str]:
    """Floats agree in the relative 2-norm and in where they are finite, and integers exactly."""
    if result.dtype.kind not in "fc":
        return bool(
            np.array_equal(result, expected)
        ), f"{np.sum(result != expected)} entries differ"
    finite = np.isfinite(expected)
    if not np.array_equal(np.isfinite(result), finite):
        return False, f"{np.sum(np.isfinite(result) != finite)} entries are finite in only one"
    scale = float(np.abs(expected[finite]).max(initial=0)) or 1.0
    error = np.linalg.norm((result[finite] - expected[finite]) / scale) / max(
        float(np.linalg.norm(expected[finite] / scale)), 1.0
    )
    tolerance = TOLERANCES[result.real.dtype.name]
    return bool(error <= tolerance), f"the relative error is {error:.2g}, above {tolerance:g}"


def check_agreement(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for result, reference in zip(results, expected, strict=True):
        agrees, how = close_in_norm(result, reference)
        if not agrees:
            raise VerificationError(f"the tuned kernel disagrees with its reference: {how}")


def with_double_totals(program: lp.TranslationUnit) -> lp.TranslationUnit | None:
    """The program with each temporary that sums float32 terms in float64, if it has any."""
    with ignoring_loopy_warnings():
        program = with_explicit_loops(program)
    kernel = program.default_entrypoint
    sums = {
        name: temporary.copy(dtype=np.float64)
        for insn in kernel.instructions
        for name in insn.assignee_var_names()
        if (temporary := kernel.temporary_variables.get(name))
        and temporary.dtype.numpy_dtype == np.float32
        and isinstance(getattr(insn, "expression", None), p.Sum)
        and insn.assignees[0] in insn.expression.children
    }
    temporaries = {**kernel.temporary_variables, **sums}
    return program.with_kernel(kernel.copy(temporary_variables=temporaries)) if sums else None


def without_remarks(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """A compiler would remark on each loop that it cannot unroll."""
    options = program.default_entrypoint.options.build_options or []
    given = options.split() if isinstance(options, str) else options
    return lp.set_options(program, build_options=[*given, "-w"])


def auto_test(
    reference: lp.TranslationUnit,
    tuned: lp.TranslationUnit,
    context: cl.Context,
    parameters: Mapping[str, ArrayLike],
) -> None:
    """`loopy.auto_test_vs_ref`, at the precision's tolerance where loopy's own is 1e-3."""
    names = reference.default_entrypoint.arg_dict
    try:
        with warnings.catch_warnings(action="ignore", category=lp.LoopyWarning):
            lp.auto_test_vs_ref(
                reference,
                context,
                without_remarks(tuned),
                check_result=close_in_norm,
                quiet=True,
                warmup_rounds=1,
                parameters={name: value for name, value in parameters.items() if name in names},
            )
    except AutomaticTestFailure as failure:
        raise VerificationError(
            f"the tuned kernel disagrees with its reference: {failure}"
        ) from None
