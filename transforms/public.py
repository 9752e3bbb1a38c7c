"""Optimise, verify and tune a loopy kernel that a user wrote."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from kernelgen.transforms import nest, preparation, running
from kernelgen.transforms.adoption import as_plain
from kernelgen.transforms.defaults import SizeClass, default_schedule
from kernelgen.transforms.device import Device
from kernelgen.transforms.running import Arguments
from kernelgen.transforms.schedule import Schedule
from kernelgen.transforms.search import Run, knobs_for, neighbours, search
from kernelgen.transforms.survey import Survey, check_program, quietly
from kernelgen.transforms.verification import check_agreement


def _plan(program: Any, device: Device) -> tuple[Schedule, list[str], int]:
    """The default schedule, the fields worth changing, and the size of a number."""
    check_program(program)
    with quietly():
        plain = as_plain(Survey.of(preparation.prepare(program)))
    if plain is not None:
        schedule = default_schedule(plain, device, SizeClass())
        return schedule, knobs_for(plain, device), nest.real_bytes(plain.default_entrypoint)
    if device.kind == "cpu":
        return Schedule(lanes=16, repeat=4), ["repeat", "lanes"], 8
    return Schedule(threads=min(128, device.max_threads)), ["threads"], 8


def optimize(program: Any, device: Any) -> Any:
    """Return the program scheduled for "cpu", "gpu", a pyopencl device or a `Device`.

    A loop runs in parallel only if it is tagged `Parallel`, or if isl proves that its iterations
    do not touch each other's data. The result has the same arguments, and runs under stock loopy.
    """
    return _plan(program, Device.of(device))[0].apply(program)


def verify(
    program: Any,
    tuned: Any,
    parameters: Mapping[str, Any] | None = None,
    *,
    queue: Any = None,
) -> None:
    """Run both on the same random arguments, and raise `VerificationError` if they differ.

    `parameters` gives the scalars, and the arrays that random floats cannot stand in for.
    """
    arguments = Arguments(program, queue or running.default_queue(), parameters or {})
    check_agreement(
        arguments.outputs(arguments.runner(tuned)), arguments.outputs(arguments.runner(program))
    )


def tune(
    program: Any,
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
