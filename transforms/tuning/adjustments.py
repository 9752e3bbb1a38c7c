"""Fit a default schedule to a short parallel loop, and to a reduction that keeps a list."""

from dataclasses import replace

import loopy as lp

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.products import most_iterations
from kernelgen.transforms.device import Device
from kernelgen.transforms.schedule import Schedule

_WARP = 32
#: A group that waits for its slowest list should meet fewer barriers.
_WIDE = 256


def adjusted(
    schedule: Schedule, kernel: lp.LoopKernel, device: Device, shared_bytes: int, gathers: int
) -> Schedule:
    """The last two are as in `Traits`."""
    states = nest.fold_terms(kernel.instructions)
    lengths = [n for name in states for n in kernel.temporary_variables[name].shape]
    # When a list takes a term, the lanes or threads beside it wait. And each part starts anew.
    if lengths and device.kind == "cpu":
        lanes = max(schedule.lanes // (2 if sum(lengths) > 32 else 1), 1)
        parts = min(schedule.parts, device.cores)
        schedule = replace(schedule, lanes=lanes, repeat=1, unroll=1, parts=parts)
    elif lengths:
        # Reading a large term from local memory for one list alone would take longer.
        shares = schedule.repeat > 1 and shared_bytes >= 32 and sum(lengths) <= 32
        # Threads that load their own terms must be many, to hide the wait.
        parts = max(schedule.parts // (4 if gathers else 32), 1)
        unroll = 4 if sum(lengths) <= 64 else 1
        schedule = replace(schedule, repeat=1 + shares, unroll=unroll, parts=parts)
        if shares and _WIDE * shared_bytes <= device.local_memory // 2:
            schedule = replace(schedule, threads=min(_WIDE, device.max_threads), block=_WIDE)
    for loop in nest.loops_with(kernel, roles.Parallel)[-1:]:
        schedule = _within(schedule, most_iterations(kernel, loop))
    return schedule


def _within(schedule: Schedule, length: int) -> Schedule:
    """No group is much longer than the loop."""
    threads = min(schedule.threads, max(length, _WARP))
    repeat = min(schedule.repeat, max(length // (threads * schedule.lanes), 1))
    return replace(schedule, threads=threads, repeat=repeat)
