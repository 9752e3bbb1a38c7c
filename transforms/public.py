"""Optimise, verify and tune a loopy kernel that a user wrote."""

import warnings
from collections.abc import Mapping
from functools import partial

import loopy as lp
import pyopencl as cl
from numpy.typing import ArrayLike

from kernelgen.transforms import steps, supplied
from kernelgen.transforms.device import Device
from kernelgen.transforms.explanation import script
from kernelgen.transforms.nests.arrange import arrange
from kernelgen.transforms.schedule import Schedule
from kernelgen.transforms.tuning.arguments import Arguments
from kernelgen.transforms.tuning.search import Run, neighbours, search


def optimize(
    program: lp.TranslationUnit, device: str | Device | cl.Device | cl.CommandQueue
) -> lp.TranslationUnit:
    """Return a loopy program with the default schedule for a device.

    A loop runs in parallel only if it is tagged `Parallel`, or if isl proves that its iterations
    do not touch each other's data, or only add to the same totals. The result has the same
    arguments, and runs under stock loopy, perhaps in several launches. `explain` lists the steps.

    Args:
        program: What `loopy.make_kernel` returns. Unless its inputs have types, its loops are only
            split and tagged.
        device: "cpu" or "gpu" for a typical one, a pyopencl device or queue, or a `Device`.

    Raises:
        InputError: `program` is not a loopy program with one entry point, `device` is none of the
            above, or a loop marked `Parallel` cannot be outermost.

    Warns:
        RuntimeWarning: A large loop nest stays on one thread. The message names the cause.
    """
    result = arrange(program, Device.of(device))
    for loop in result.stranded[:1]:
        warnings.warn(
            f"the loop {loop} of {program.default_entrypoint.name} runs on one thread: "
            f"{result.sequential[loop]}. {' '.join([*result.remarks, 'See transforms.explain.'])}",
            RuntimeWarning,
            stacklevel=2,
        )
    return result.program


def explain(program: lp.TranslationUnit, device: str | Device | cl.Device | cl.CommandQueue) -> str:
    """Return what `optimize` does to a loopy program, as a Python script.

    Its lines are the transforms that ran, in their order, on a variable named `program`. Comments
    say what each does that is not loopy's own, and why each sequential loop stays so. The
    arguments and the errors are those of `optimize`.

    >>> import loopy as lp
    >>> from kernelgen.transforms import explain
    >>> scan = lp.make_kernel("{[i]: 1 <= i < n}", "a[i] = a[i - 1] + a[i]", lang_version=(2018, 2))
    >>> print(explain(lp.add_dtypes(scan, {"a": "float64"}), "cpu").splitlines()[-1])
    # Loop i stays sequential: iteration i writes a[i], which iteration i + 1 reads as a[i - 1].
    """
    with steps.recording() as taken:
        result = arrange(program, Device.of(device))
    return script(taken, result.sequential, result.remarks)


def verify(
    program: lp.TranslationUnit,
    tuned: lp.TranslationUnit,
    parameters: Mapping[str, ArrayLike] | None = None,
    *,
    queue: cl.CommandQueue | None = None,
) -> None:
    """Run two loopy programs on the same random arguments, and compare all that they write.

    Integers must be equal. Floats must agree in the relative 2-norm, to 2e-5 in float32 and to
    1e-12 in float64.

    Args:
        program: The reference, with a type for each input.
        tuned: A program with the same arguments.
        parameters: Each size and other scalar, by name, and each array that random floats cannot
            stand in for, such as one of indices.
        queue: Where both run. The default is an OpenCL CPU, or else any OpenCL device.

    Raises:
        VerificationError: The results differ.
        InputError: An input has no type, or `parameters` lacks a value.
        DeviceError: No queue is given, and no OpenCL device works.
    """
    queue = queue or supplied.default_queue()
    arguments = Arguments(program, queue, parameters or {})
    arguments.check(arguments.runner(tuned))


def tune(
    program: lp.TranslationUnit,
    queue: cl.CommandQueue,
    parameters: Mapping[str, ArrayLike] | None = None,
    *,
    budget: float = 30,
    progress: bool = True,
) -> Schedule:
    """Time schedules of a loopy program, and return the fastest that passes `verify`.

    The search starts at the default schedule, and changes one field at a time. Nothing is stored:
    use the result as `schedule.apply(program)`.

    Args:
        program: What `loopy.make_kernel` returns, with a type for each input.
        queue: The pyopencl queue to time on.
        parameters: As for `verify`. Give the sizes that you will run.
        budget: The seconds to search for. The default schedule is always tried.
        progress: Whether to show a progress bar.

    Raises:
        InputError: As for `optimize` and `verify`, or `budget` is not a number of seconds.
        VerificationError: The default schedule's result differs from the program's.
    """
    device, arguments = Device.of(queue), Arguments(program, queue, parameters or {})
    layout = arrange(program, device).principal
    default, (knobs, real_bytes) = (
        (layout.default(), layout.knobs()) if layout else (Schedule(), ([], 8))
    )

    def prepare(schedule: Schedule) -> Run:
        run = arguments.runner(schedule.apply(program))
        arguments.check(run)
        return run

    around = partial(neighbours, device=device, knobs=knobs, real_bytes=real_bytes)
    return search(default, around, prepare, 1, budget, progress).best
