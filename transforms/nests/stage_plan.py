"""Decide which reductions are shared among parts, and where a kernel is cut into stages."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import loopy as lp

from kernelgen.transforms.analysis.accesses import Statement, bounds_of
from kernelgen.transforms.analysis.liveness import shared_loops
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.device import Device
from kernelgen.transforms.nests.interchange import may_sink, sink_loop
from kernelgen.transforms.nests.reductions.parts import (
    nest_and_totals,
    reduce_in_copies,
    reduce_in_parts,
)
from kernelgen.transforms.nests.reductions.totals import FEW

#: A nest of fewer operations is not worth a launch of its own.
LAUNCH = 2**16
#: For each kind of device: the parts of a reduction, and the operations in one of their blocks.
_PARTS = {"cpu": (64, 2**18), "gpu": (1024, 2**12)}
#: One thread gets through so many iterations in the time of a launch.
_TURN = {"cpu": 2**16, "gpu": 2**8}
_THREADS_ON_GPU = 2**14


def is_large(analysis: LoopAnalysis, body: Sequence[Statement]) -> bool:
    return analysis.work(body, unknown=math.inf) >= LAUNCH


def _free_loops(analysis: LoopAnalysis, body: Sequence[Statement]) -> list[str]:
    """The loops that hold all of a nest, and whose bounds a launch knows."""
    common = shared_loops(*(statement.loops for statement in body))
    return [loop for loop in common if not analysis.inner_bounds(loop)]


def _parallel_loops(analysis: LoopAnalysis, body: Sequence[Statement]) -> list[str]:
    """Those that the nest would have as a stage."""
    free = [loop for loop in _free_loops(analysis, body) if not analysis.dependences(loop)]
    return free or [loop for loop in analysis.parallel if any(loop in s.loops for s in body)]


def with_parts(program: lp.TranslationUnit, device: Device) -> lp.TranslationUnit:
    """Each large nest that has few parallel iterations, or none, shares its reduction out."""
    analysis = LoopAnalysis(program)
    for body in (body for body in analysis.nests() if is_large(analysis, body)):
        parallel = _parallel_loops(analysis, body)
        if analysis.count(parallel, math.inf) > FEW or any(map(analysis.is_marked, parallel)):
            continue
        if (changed := _shared_out(analysis, body, parallel, device)) is not None:
            return with_parts(changed, device)
    return program


def _shared_out(
    analysis: LoopAnalysis, body: list[Statement], parallel: list[str], device: Device
) -> lp.TranslationUnit | None:
    hottest = max(body, key=lambda statement: analysis.work([statement]))
    long = [n for n in hottest.loops if analysis.count([n], math.inf) > FEW]
    if not long or analysis.inner_bounds(loop := long[0]) or not analysis.reductions(loop):
        return None
    if analysis.count([loop], math.inf) <= _PARTS[device.kind][0] and len(long) == 1:
        return None
    misses = {name: analysis.misses(name, [hottest]) for name in (loop, *parallel)}
    has_rows = parallel and misses[loop] < min(map(misses.__getitem__, parallel))
    if has_rows and device.kind == "cpu" and analysis.count(parallel) >= device.cores:
        # Each core then walks rows of its own.
        return None
    if len(analysis.inside(loop)) < len(body):
        around = analysis.around(loop)
        if not (around and all(n in parallel and may_sink(analysis, n) for n in around)):
            return None
        return sink_loop(analysis.program, around[0])

    totals = nest_and_totals(analysis, loop)[1]
    if totals is None or analysis.is_tagged(loop):
        return None
    if sum(total.size for total in totals) > FEW:
        most = device.cores if device.kind == "cpu" else _THREADS_ON_GPU
        return None if analysis.around(loop) else reduce_in_copies(analysis.program, loop, most)
    parts, work = _PARTS[device.kind]
    each = analysis.work(body, (*analysis.around(loop), loop))
    block = 2 ** max(round(math.log2(work / each)), 0)
    is_flat = all(analysis.is_short(n) for _, loops in body for n in loops if n != loop)
    if device.kind == "gpu" and is_flat:
        # A block gives each thread of a group a term. If it cannot be split, each thread is a part.
        is_from_zero = analysis.regions.iterations((loop,)).dim_min_val(0).is_nonneg()
        may_share = is_from_zero and analysis.may_split(loop)
        parts, block = (parts, max(block, 256)) if may_share else (_THREADS_ON_GPU, 1)
    return reduce_in_parts(analysis.program, loop, parts, block)


class HostLoop(NamedTuple):
    name: str
    #: The least value of each unknown length at which a turn has work enough for its launches.
    least: dict[str, int]


def host_loop(analysis: LoopAnalysis, body: Sequence[Statement], device: Device) -> HostLoop | None:
    """A loop around a whole nest that the host should run, with launches in each turn."""
    loop = next(iter(body[0].loops), None)
    if not loop or _parallel_loops(analysis, body) or not analysis.is_box(loop):
        return None
    for statement in sorted(body, key=lambda statement: -analysis.work([statement])):
        inner = statement.loops[1:]
        if all(analysis.inner_bounds(n) or analysis.dependences(n, 1) for n in inner):
            continue
        unknown = [n for n in inner if analysis.is_box(n) and not analysis.length(n)]
        rest = _TURN[device.kind] / analysis.count({*inner} - {*unknown}, unknown=1)
        if unknown or rest <= 1:
            least = math.ceil(rest ** (1 / max(len(unknown), 1)))
            return HostLoop(loop, {str(analysis.extent(n)): least for n in unknown})
    return None


def stage_starts(analysis: LoopAnalysis, device: Device) -> list[int]:
    """The statements before each stage but the first. Neighbours with one thread share a stage."""
    if analysis.count(analysis.parallel, math.inf) > FEW:
        return []
    nests = list(analysis.nests())

    def is_wide(body: list[Statement]) -> bool:
        runs_wide = _parallel_loops(analysis, body) or host_loop(analysis, body, device)
        return bool(is_large(analysis, body) and runs_wide)

    starts = []
    for wide, run in groupby(nests, is_wide):
        firsts = [analysis.ordered.index(body[0]) for body in run]
        starts += firsts if wide else firsts[:1]
    # A bound that is read from memory must be set in the stage of its loop.
    for name in {name for loop in analysis.loops for name in bounds_of(analysis.kernel, loop)}:
        positions = [access.position for access in analysis.accesses if access.name == name]
        starts = [start for start in starts if not min(positions) < start <= max(positions)]
    return starts[1:]
