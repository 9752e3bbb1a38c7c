"""Check a job's tuned kernel against its reference."""

import contextlib
from dataclasses import replace

import loopy as lp
import numpy as np
import pyopencl as cl

from kernelgen.pipeline import compiler, launch
from kernelgen.pipeline.given import DOUBLE, number_type
from kernelgen.pipeline.job import Job
from kernelgen.pipeline.workspace import Workspace
from kernelgen.runtime.backend import building
from kernelgen.runtime.code import Code
from kernelgen.transforms import verification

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


def expected_outputs(job: Job, workspace: Workspace) -> list[np.ndarray]:
    device = workspace.queue.device
    if job.terms > _LONGEST_SINGLE_SUM and device.has_float64:

        def wide(dtype: np.dtype) -> np.dtype:
            return number_type(DOUBLE, dtype.kind == "c") if dtype.kind in "fc" else dtype

        job = replace(
            job,
            recipe=replace(job.recipe, real=DOUBLE),
            inputs={
                name: (workspace.take(source, dtype), wide(dtype))
                for name, (source, dtype) in job.inputs.items()
            },
            outputs={name: (shape, wide(dtype)) for name, (shape, dtype) in job.outputs.items()},
        )
    return outputs_of(compiler.reference_code(job.recipe, device.language), job, workspace)


def verify(job: Job, workspace: Workspace, target: compiler.Target, is_example: bool) -> None:
    """Compare on the job's own inputs, and for an example on loopy's random ones too."""
    launch.check_indices(job, workspace)
    job, queue = sample(job), workspace.queue
    results = outputs_of(compiler.tuned_code(job.recipe, target), job, workspace)
    verification.check_agreement(results, expected_outputs(job, workspace), job.recipe.agree)

    reference = compiler.reference_program(job.recipe)
    arrays = [a for a in reference.default_entrypoint.args if isinstance(a, lp.ArrayArg)]
    # loopy fills integer arrays with zeros, which would prove nothing.
    is_dense = not any(array.dtype.is_integral() for array in arrays)
    if is_example and is_dense and queue.loopy_context:
        # loopy runs the reference on the first CPU device, even on one that cannot build.
        with building, contextlib.suppress(cl.RuntimeError):
            verification.auto_test(
                reference,
                compiler.tuned_program(job.recipe, target),
                queue.loopy_context,
                job.scalars,
                job.recipe.agree,
            )
