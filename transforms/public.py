"""Optimise, verify and tune a loopy kernel that a user wrote."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import loopy as lp
import pyopencl as cl

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.loops import LoopAnalysis, check_program
from kernelgen.transforms.device import Device
from kernelgen.transforms.loopy_compat import ignoring_loopy_warnings
from kernelgen.transforms.passes import lower_indexof
from kernelgen.transforms.passes.canonicalize import canonicalize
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
        plain = canonicalize(LoopAnalysis.of(lower_indexof.prepare(program)))
    if plain is not None:
        schedule = default_schedule(plain, device, SizeClass())
        return schedule, knobs_for(plain, device), nest.real_bytes(plain.default_entrypoint)
    if device.kind == "cpu":
        return Schedule(lanes=16, repeat=4), ["repeat", "lanes"], 8
    return Schedule(threads=min(128, device.max_threads)), ["threads"], 8


def optimize(program: lp.TranslationUnit, device: Any) -> Any:
    """Return the program scheduled for "cpu", "gpu", a pyopencl device or a `Device`.

    A loop runs in parallel only if it is tagged `Parallel`, or if isl proves that its iterations
    do not touch each other's data. The result has the same arguments, and runs under stock loopy.
    """
    return _plan(program, Device.of(device))[0].apply(program)


def verify(
    program: lp.TranslationUnit,
    tuned: lp.TranslationUnit,
    parameters: Mapping[str, Any] | None = None,
    *,
    queue: Any = None,
) -> None:
    """Run both on the same random arguments, and raise `VerificationError` if they differ.

    `parameters` gives the scalars, and the arrays that random floats cannot stand in for.
    """
    queue = queue or default_queue()  # noqa: F821
    arguments = Arguments(program, queue, parameters or {})
    check_agreement(
        arguments.outputs(arguments.runner(tuned)), arguments.outputs(arguments.runner(program))
    )


def tune(
    program: lp.TranslationUnit,
    queue: Any,
    parameters: Mapping[str, Any] | None = None,
    *,
    budget: float = 30,
    progress: bool = True,
) -> Schedule:
    """Return the fastest schedule found within `budget` seconds that passes `verify`."""
    device, arguments = Device.of(queue), Arguments(program, queue, parameters or {})
    default, knobs, real_bytes = _plan(program, device)
    expected = arguments.outputs(arguments.runner(program))

    def prepare(schedule: Schedule) -> Run:
        run: Run = arguments.runner(schedule.apply(program))
        check_agreement(arguments.outputs(run), expected)
        return run

    around = partial(neighbours, device=device, knobs=knobs, real_bytes=real_bytes)
    return search(default, around, prepare, 1, budget, progress).best
