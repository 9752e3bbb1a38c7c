"""Check each kernel of a plan against its reference, on the values that the plan gives it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import loopy as lp
import numpy as np
import pyopencl as cl

from kernelgen.codegen import compiler
from kernelgen.errors import DeviceError, VerificationError
from kernelgen.execution.inspection.walks import Sampler, TargetOf
from kernelgen.execution.scope import Scope
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.dtypes import DOUBLE
from kernelgen.ir.plan import Launch, Plan, value_of
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime import selection
from kernelgen.runtime.backend import LOOPY_LOCK
from kernelgen.runtime.code import Code
from kernelgen.transforms.tuning import verification

#: A kernel's scalars, and its arrays on the host.
KernelArguments: TypeAlias = dict[str, Any]
#: Runs the tuned kernel of a spec, and returns the arrays that it writes.
Runner: TypeAlias = Callable[[KernelSpec, KernelArguments], list[np.ndarray]]

#: The reference runs on one thread, so it gets only as many operations as take about a second.
REFERENCE_WORK = 2e8
# Beyond this, the reference's running float32 sum errs by more than the tuned kernel may.
_LONGEST_SINGLE_SUM = 2048


def outputs_of(code: Code, arguments: KernelArguments, workspace: Workspace) -> list[np.ndarray]:
    """Run on copies, so that the arguments serve again."""
    staged = {
        name: workspace.readable(array.copy() if code.arrays[name] else array, array.dtype)
        for name, array in arguments.items()
        if name in code.arrays
    }
    workspace.backend.run(code, arguments | staged)
    return [workspace.fetch(array) for name, array in staged.items() if code.arrays[name]]


class Trial:
    """The arguments of one launch, and what the reference kernel makes of them."""

    def __init__(self, launch: Launch, scope: Scope) -> None:
        self._workspace = workspace = scope.workspace
        spec, language = launch.spec, workspace.device.language
        is_long = value_of(launch.terms, scope.scalars) > _LONGEST_SINGLE_SUM
        is_widened = is_long and workspace.device.has_float64
        code = compiler.reference_code(
            replace(spec, real_dtype=DOUBLE) if is_widened else spec, language
        )
        self.arguments = launch.scalars_in(scope.scalars)
        declared = compiler.plain_program(spec).default_entrypoint.args
        is_written = {a.name: a.is_output for a in declared if isinstance(a, lp.ArrayArg)}
        for name, staged in scope.stage_for(launch, is_written).items():
            self.arguments[name] = workspace.fetch(staged)
        exact = _in_double_precision(self.arguments) if is_widened else self.arguments
        self._expected = outputs_of(code, exact, workspace)
        self.nearby = [outputs_of(code, other, workspace) for other in spec.nudged(exact)]

    def check(self, code: Code) -> None:
        """Raise `VerificationError` unless the code gives what the reference does."""
        results = outputs_of(code, self.arguments, self._workspace)
        if self.nearby:
            _check_each_entry(results, self._expected, self.nearby)
        else:
            verification.check_agreement(results, self._expected)


def _in_double_precision(arguments: KernelArguments) -> KernelArguments:
    return arguments | {
        name: array.astype(np.result_type(array, DOUBLE))
        for name, array in arguments.items()
        if isinstance(array, np.ndarray) and array.dtype.kind in "fc"
    }


def _check_each_entry(
    results: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    nearby: Sequence[Sequence[np.ndarray]],
) -> None:
    """An entry may differ only about as much as the reference's own does when it is nudged."""
    for result, reference, *others in zip(results, expected, *nearby, strict=True):
        with np.errstate(invalid="ignore"):
            spread = np.max([np.abs(other - reference) for other in others], axis=0)
            if result.dtype.kind in "fc":
                rounding = verification.TOLERANCES[result.real.dtype.name] * np.abs(reference)
                # A change of a hundredth from such a nudge is chaos, which has no bound.
                allowed = np.where(spread < np.abs(reference) / 100, 4 * spread + rounding, np.inf)
                allowed[(spread == 0) & (reference == 0)] = 0
                is_right = np.isclose(result, reference, 0, 0, True) | (allowed == np.inf)
                is_right |= np.abs(result - reference) <= allowed
            else:
                is_right = (result == reference) | (spread > 0)
        if not is_right.all():
            place = tuple(map(int, np.argwhere(~is_right)[0]))
            raise VerificationError(
                f"the tuned kernel disagrees with its reference in {np.sum(~is_right)} entries "
                f"that rounding does not decide: {result[place]} for {reference[place]} at {place}"
            )


def verify(
    plan: Plan,
    sampler: Sampler,
    target_of: TargetOf,
    check_independently: Callable[[KernelSpec, KernelArguments, Runner], None],
    is_example: bool,
) -> None:
    """Check each kernel at its first launch, and for an example on loopy's random inputs too."""
    checked, workspace = set(), sampler.workspace

    def run(
        target: compiler.Target, spec: KernelSpec, arguments: KernelArguments
    ) -> list[np.ndarray]:
        return outputs_of(compiler.tuned_code(spec, target), arguments, workspace)

    for launch, scope in sampler.sample(plan):
        spec, count = launch.spec, value_of(launch.iterations, scope.scalars)
        if spec in checked or not count:
            continue
        checked.add(spec)
        trial, target = Trial(launch, scope), target_of(launch, scope)
        trial.check(compiler.tuned_code(spec, target))
        if not launch.is_auxiliary:
            # loopy's test knows of no chaos.
            if is_example and not trial.nearby:
                _auto_test(spec, target, trial.arguments, workspace.backend.loopy_context)
            check_independently(spec, trial.arguments, partial(run, target))


def _auto_test(
    spec: KernelSpec,
    target: compiler.Target,
    arguments: KernelArguments,
    context: cl.Context | None,
) -> None:
    arrays = {name: a for name, a in arguments.items() if isinstance(a, np.ndarray)}
    # loopy fills integer arrays with zeros, which would prove nothing.
    if context and all(a.dtype.kind in "fc" for a in arrays.values()) and _loopy_has_a_device():
        scalars = {name: value for name, value in arguments.items() if name not in arrays}
        reference, tuned = compiler.reference_program(spec), compiler.tuned_program(spec, target)
        try:
            with LOOPY_LOCK:
                verification.auto_test(reference, tuned, context, scalars)
        except cl.Error as error:
            raise DeviceError(f"loopy's own test could not run: {error}") from error


def _loopy_has_a_device() -> bool:
    """loopy runs its reference on the first OpenCL CPU, even on one that cannot build a kernel."""
    cpus = {
        device.id: problem for device, problem in selection.survey("opencl") if device.kind == "cpu"
    }
    return not cpus or cpus[min(cpus)] is None
