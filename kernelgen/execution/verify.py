"""Check a job's tuned kernel against its reference."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import loopy as lp
import numpy as np
import pyopencl as cl

from kernelgen.codegen import compiler
from kernelgen.errors import DeviceError, VerificationError
from kernelgen.execution import launch
from kernelgen.execution.call_arrays import DOUBLE, number_type
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.runtime import selection
from kernelgen.runtime.backend import LOOPY_LOCK
from kernelgen.runtime.code import Code
from kernelgen.transforms.tuning import verification

# The reference runs on one thread, so it gets only as many rows as take about a second.
_REFERENCE_WORK = 2e8
# Beyond this, the reference's running float32 sum errs by more than the tuned kernel may.
_LONGEST_SINGLE_SUM = 2048


def sample(job: Job) -> Job:
    if job.rows is None or not job.rows.total:
        return job
    rows = max(int(_REFERENCE_WORK / max(job.rows.work, 1)), 1)
    return job.piece(0, min(rows, job.rows.total))


def outputs_of(code: Code, job: Job, workspace: Workspace) -> list[np.ndarray]:
    job = replace(job, destinations=[np.empty(*output) for output in job.outputs.values()])
    launch.run(code, job, workspace)
    return job.destinations


def checker(job: Job, workspace: Workspace) -> Callable[[Sequence[np.ndarray]], None]:
    """A function that raises `VerificationError` unless it is given the job's outputs."""
    device = workspace.queue.device
    if job.terms > _LONGEST_SINGLE_SUM and device.has_float64:
        job = _in_double_precision(job, workspace)
    code = compiler.reference_code(job.spec, device.language)
    expected = outputs_of(code, job, workspace)
    nearby = [outputs_of(code, other, workspace) for other in job.nudged(workspace.fetch)]
    if nearby:
        return partial(_check_each_entry, expected=expected, nearby=nearby)
    return partial(verification.check_agreement, expected=expected)


def _in_double_precision(job: Job, workspace: Workspace) -> Job:
    def wide(dtype: np.dtype) -> np.dtype:
        return number_type(DOUBLE, dtype.kind == "c") if dtype.kind in "fc" else dtype

    return replace(
        job,
        spec=replace(job.spec, real_dtype=DOUBLE),
        inputs={
            name: (workspace.take(source, dtype), wide(dtype))
            for name, (source, dtype) in job.inputs.items()
        },
        outputs={name: (shape, wide(dtype)) for name, (shape, dtype) in job.outputs.items()},
    )


def _check_each_entry(
    results: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    nearby: Sequence[Sequence[np.ndarray]],
) -> None:
    """An entry may differ only about as much as the reference's own does when it is nudged."""
    for result, reference, *others in zip(results, expected, *nearby, strict=True):
        with np.errstate(invalid="ignore"):
            spread = np.max([np.abs(other - reference) for other in others], axis=0)
            if result.dtype.kind == "f":
                rounding = verification.TOLERANCES[result.dtype.name] * np.abs(reference)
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


def verify(job: Job, workspace: Workspace, target: compiler.Target, is_example: bool) -> None:
    """Compare on the job's own inputs, and for an example on loopy's random ones too."""
    launch.check_indices(job, workspace)
    job, context = sample(job), workspace.queue.loopy_context
    results = outputs_of(compiler.tuned_code(job.spec, target), job, workspace)
    checker(job, workspace)(results)

    reference = compiler.reference_program(job.spec)
    arrays = [a for a in reference.default_entrypoint.args if isinstance(a, lp.ArrayArg)]
    # loopy fills integer arrays with zeros, which would prove nothing, and knows of no chaos.
    is_plain = not (any(a.dtype.is_integral() for a in arrays) or job.nudged(workspace.fetch))
    if is_example and is_plain and context and _loopy_has_a_device():
        tuned = compiler.tuned_program(job.spec, target)
        try:
            with LOOPY_LOCK:
                verification.auto_test(reference, tuned, context, job.scalars)
        except cl.Error as error:
            raise DeviceError(f"loopy's own test could not run: {error}") from error


def _loopy_has_a_device() -> bool:
    """loopy runs its reference on the first OpenCL CPU, even on one that cannot build a kernel."""
    cpus = {
        device.id: problem for device, problem in selection.survey("opencl") if device.kind == "cpu"
    }
    return not cpus or cpus[min(cpus)] is None
