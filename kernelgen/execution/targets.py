"""What a launch's code is made for: the device, the caller's schedule and the class of sizes."""

from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from kernelgen import transforms
from kernelgen.codegen import compiler
from kernelgen.errors import InputError
from kernelgen.ir.plan import Launch, Scalars, value_of
from kernelgen.runtime import selection
from kernelgen.runtime.backend import Backend, Device
from kernelgen.transforms.tuning.defaults import SizeClass

#: A schedule, the kind of device whose default is wanted, or None for this device's default.
Choice: TypeAlias = transforms.Schedule | str | None

#: Stands for the schedule of an irregular kernel: an iteration for each thread, and no lanes.
_SCALAR, _LONG_SCALAR = "scalar", "scalar with long iterations"


def check_options(device: object, schedule: object) -> None:
    selection.check_request(device)
    if not (schedule in (None, "cpu", "gpu") or isinstance(schedule, transforms.Schedule)):
        raise InputError(
            f"schedule must be a transforms.Schedule, 'cpu' or 'gpu', not {schedule!r}"
        )


def work_at_once(device: Device, real_dtype: np.dtype) -> float:
    """The operations that take under a second.

    This is an estimate and no measurement, so that every call cuts alike and gives the same bits.
    """
    described = compiler.describe(device)
    return 2e9 * described.cores * (described.vector_bytes or 512) / real_dtype.itemsize


def choice_for(launch: Launch, choice: Choice) -> Choice:
    """A caller's own schedule is meant for the real work, and might not suit another kernel."""
    if launch.spec.is_irregular:
        return _LONG_SCALAR if launch.spec.has_long_iterations else _SCALAR
    return None if launch.is_auxiliary and not isinstance(choice, str) else choice


def target_on(device: Device, launch: Launch, sizes: Scalars, choice: Choice) -> compiler.Target:
    iterations, terms = value_of(launch.iterations, sizes), value_of(launch.terms, sizes)
    return _target_on(device, choice_for(launch, choice), iterations, terms)


@lru_cache(maxsize=256)
def _target_on(device: Device, choice: Choice, iterations: int, terms: int) -> compiler.Target:
    target = target_for(device.language, compiler.describe(device), choice, iterations, terms)
    return target if choice else replace(target, hardware=f"{device.name}; {device.driver}")


def target_for(
    language: str, device: transforms.Device, choice: Choice, iterations: int, terms: int
) -> compiler.Target:
    if choice in (_SCALAR, _LONG_SCALAR):
        is_alone = choice == _LONG_SCALAR and device.kind == "cpu"
        choice = transforms.Schedule(threads=1 if is_alone else min(128, device.max_threads))
    if isinstance(choice, transforms.Schedule):
        return compiler.Target(language, device, SizeClass(), choice)
    if choice and choice != device.kind:
        typical = transforms.Device.typical(choice)
        device = replace(
            typical,
            local_memory=min(typical.local_memory, device.local_memory),
            max_threads=min(typical.max_threads, device.max_threads),
        )
    return compiler.Target(language, device, SizeClass.of(device, iterations, terms))


def run_staged(backend: Backend, launch: Launch, values: Scalars) -> None:
    """Run one of the executor's own kernels, which stand in for what a library lacks."""
    target = target_on(backend.device, launch, values, None)
    backend.run(compiler.tuned_code(launch.spec, target), values)
