"""Optimise, verify and tune a loopy kernel that a user wrote."""

from collections.abc import Callable, Mapping
from functools import partial

import loopy as lp
import pyopencl as cl
from numpy.typing import ArrayLike

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.loops import LoopAnalysis, check_program
from kernelgen.transforms.device import Device
from kernelgen.transforms.loopy_compat import ignoring_loopy_warnings
from kernelgen.transforms.passes.canonicalize import canonicalize
from kernelgen.transforms.passes.lower_indexof import lower_indexof
from kernelgen.transforms.schedule import Schedule
from kernelgen.transforms.tuning.arguments import Arguments
from kernelgen.transforms.tuning.defaults import SizeClass, default_schedule
from kernelgen.transforms.tuning.search import Run, knobs_for, neighbours, search
from kernelgen.transforms.tuning.verification import check_agreement

#: Where `verify` runs if it is given no queue. Choosing a device is the runtime's job, which lies
#: outside this package, so `kernelgen/__init__.py` supplies this.
default_queue: Callable[[], cl.CommandQueue]


def _plan(program: lp.TranslationUnit, device: Device) -> tuple[Schedule, list[str], int]:
    """The default schedule, the fields worth changing, and the size of a number."""
    check_program(program)
    with ignoring_loopy_warnings():
        plain = canonicalize(LoopAnalysis.of(lower_indexof(program)))
    if plain is not None:
        schedule = default_schedule(plain, device, SizeClass())
        return schedule, knobs_for(plain, device), nest.real_bytes(plain.default_entrypoint)
    if device.kind == "cpu":
        return Schedule(lanes=16, repeat=4), ["repeat", "lanes"], 8
    return Schedule(threads=min(128, device.max_threads)), ["threads"], 8


def optimize(
    program: lp.TranslationUnit, device: str | Device | cl.Device | cl.CommandQueue
) -> lp.TranslationUnit:
    """Return a loopy program with the default schedule for a device.

    A loop runs in parallel only if it is tagged `Parallel`, or if isl proves that its iterations
    do not touch each other's data. The result has the same arguments, and runs under stock loopy.

    Args:
        program: What `loopy.make_kernel` returns. With its inputs' types given, it may also get
            SIMD lanes, blocked sums and tiles.
        device: "cpu" or "gpu" for a typical one, a pyopencl device or queue, or a `Device`.

    Raises:
        InputError: `program` is not a loopy program with one entry point, `device` is none of the
            above, or a loop marked `Parallel` cannot be outermost.
    """
    return _plan(program, Device.of(device))[0].apply(program)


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
    queue = queue or default_queue()  # noqa: F821
    arguments = Arguments(program, queue, parameters or {})
    check_agreement(
        arguments.outputs(arguments.runner(tuned)), arguments.outputs(arguments.runner(program))
    )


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
    default, knobs, real_bytes = _plan(program, device)
    expected = arguments.outputs(arguments.runner(program))

    def prepare(schedule: Schedule) -> Run:
        run = arguments.runner(schedule.apply(program))
        check_agreement(arguments.outputs(run), expected)
        return run

    around = partial(neighbours, device=device, knobs=knobs, real_bytes=real_bytes)
    return search(default, around, prepare, 1, budget, progress).best
