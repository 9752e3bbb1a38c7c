"""Fit a default schedule to a short parallel loop, and to a reduction that keeps a list."""

from dataclasses import replace

import loopy as lp

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.products import most_iterations
from kernelgen.transforms.device import Device
from kernelgen.transforms.schedule import Schedule

_WARP = 32


def adjusted(schedule: Schedule, kernel: lp.LoopKernel, device: Device) -> Schedule:
    states = nest.fold_terms(kernel.instructions)
    if any(kernel.temporary_variables[name].shape for name in states):
        schedule = _for_list(schedule, device)
    for loop in nest.loops_with(kernel, roles.Parallel)[-1:]:
        schedule = _within(schedule, most_iterations(kernel, loop))
    return schedule


def _for_list(schedule: Schedule, device: Device) -> Schedule:
    """Whenever one of a thread's lists takes a term, all pay. And each part starts a new list."""
    if device.kind == "cpu":
        return replace(schedule, repeat=1, unroll=1, parts=min(schedule.parts, device.cores))
    return replace(schedule, repeat=1, unroll=4, parts=max(schedule.parts // 16, 1))


def _within(schedule: Schedule, length: int) -> Schedule:
    """No group is much longer than the loop."""
    threads = min(schedule.threads, max(length, _WARP))
    repeat = min(schedule.repeat, max(length // (threads * schedule.lanes), 1))
    return replace(schedule, threads=threads, repeat=repeat)
