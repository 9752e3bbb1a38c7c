"""The schedule that a kernel gets when nobody has tuned it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.uniformity import varying_temporaries
from kernelgen.transforms.device import Device
from kernelgen.transforms.loopy_compat import UncachedWalkMapper
from kernelgen.transforms.passes.lanes.unroll_and_jam import row_invariants
from kernelgen.transforms.passes.lanes.vector_access import is_contiguous, row_stride
from kernelgen.transforms.passes.sums.prefetch import shared_arrays
from kernelgen.transforms.passes.sums.prefetch_values import needs_values, shared_loads
from kernelgen.transforms.schedule import Schedule
from kernelgen.transforms.tuning.adjustments import adjusted
from kernelgen.transforms.tuning.tile_defaults import tiled_schedule

# The sum of 128 equal float32 terms errs by 1e-6, and that of 256 by more than 2e-6.
_BLOCK = 128
_THREADS = 128
#: Above this many operations a term hides its rare cases, and a second copy slows the build.
_HEAVIEST_SPECULATION = 400
#: Above this many, a term has work enough that does not wait on its first function.
_HEAVIEST_STAGING = 100
#: Up to this many, a term is little more than one function.
_LIGHTEST = 45
#: Up to this many, a term is little more than its loads.
_STREAMING = 8
_SHORT_CALLS = {"sqrt", "abs", "min", "max"}


@dataclass(frozen=True)
class SizeClass:
    """All that a schedule knows of the sizes. Sizes of one class share their code."""

    #: Into how many parts the reduction must be cut to fill the device.
    parts: int = 1
    #: Whether there is work enough to give each thread several iterations.
    plentiful: bool = True

    @staticmethod
    def of(device: Device, iterations: int, terms: int) -> SizeClass:
        """The class of `iterations` parallel iterations that each reduce `terms` terms."""
        if device.kind == "cpu":
            leaves_cores_idle = iterations < 32 * device.cores and terms >= 2**16
            return SizeClass(parts=64 if leaves_cores_idle else 1)
        # Several waves of groups, so that the last and partly empty one matters little.
        wanted, parts = 16384 * device.cores, 1
        while iterations * parts < wanted and 4 * parts * _BLOCK <= terms and parts < 1024:
            parts *= 4
        return SizeClass(parts, iterations >= 2048 and 8 * iterations * parts >= wanted)


@dataclass(frozen=True)
class Traits:
    """What a kernel asks of the hardware, as far as the choice of a schedule goes."""

    real_bytes: int
    reduces: bool
    exits: bool
    #: Arithmetic operations in the reduction loop, or in the whole kernel if it has none.
    weight: int
    #: Values that each iteration of the parallel loop keeps across the reduction loop.
    registers: int
    #: The bytes that one term reads and all threads share.
    shared_bytes: int
    #: The loads in the reduction loop that differ from lane to lane.
    gathers: int
    #: The instructions of the innermost loop that take one lane after another.
    by_lane: int
    #: Whether a sequential loop goes down the columns of an array, with the lanes along its rows.
    walks_columns: bool
    #: Whether the innermost loop moves whole vectors, and whether that is a sequential loop.
    moves_vectors: bool
    loads_vectors: bool
    #: Whether some loop's length is read from memory.
    ragged: bool
    is_lone_loop: bool
    #: Whether it fills a table whose rows all load the same values.
    is_table: bool
    #: Whether the reduction loop has no loop inside it.
    is_flat: bool
    #: The functions that a term calls, apart from its rare cases.
    calls: frozenset[str]
    is_rough: bool

    @staticmethod
    def of(program: lp.TranslationUnit) -> Traits:
        kernel = program.default_entrypoint
        parallel, reductions = (
            nest.loops_with(kernel, r) for r in (roles.Parallel, roles.Reduction)
        )
        body, registers, shared, gathers = list(kernel.instructions), 0, 0, 0
        if parallel and reductions:
            before, body, _ = nest.around(kernel, reductions[-1])
            body = nest.without_role(nest.without_role(body, roles.Replacement), roles.Limit)
            used = {name for insn in body for name in insn.dependency_names()}
            varying = varying_temporaries(kernel, parallel[-1])
            registers = len(used & {*nest.written(before)} & varying)
            gathers = sum(
                isinstance(insn.expression, p.Subscript)
                and insn.expression.aggregate.name in kernel.arg_dict
                and not varying.isdisjoint(insn.assignee_var_names())
                for insn in body
            )
            arrays = map(kernel.arg_dict.get, shared_arrays(kernel, reductions[-1], parallel[-1]))
            shared = sum(
                array.dtype.itemsize * int(np.prod([n for n in array.shape if isinstance(n, int)]))
                for array in arrays
            )
            if needs_values(kernel, reductions[-1], parallel):
                loaded = nest.written(shared_loads(kernel, reductions[-1], parallel[-1]))
                shared = sum(kernel.temporary_variables[name].dtype.itemsize for name in loaded)
        counter = _OperationCounter()
        for insn in body:
            counter(insn.expression)
        whole, by_lane = _accesses(kernel, parallel[-1]) if parallel else ([], [])
        inner = [insn for insn in whole if insn.within_inames - {*parallel}]
        return Traits(
            real_bytes=nest.real_bytes(kernel),
            reduces=bool(reductions),
            exits=any(nest.has_role(insn, roles.Exit) for insn in kernel.instructions),
            weight=counter.count + 10 * sum(isinstance(insn, lp.CallInstruction) for insn in body),
            registers=registers,
            shared_bytes=shared,
            gathers=gathers,
            by_lane=len(by_lane),
            walks_columns=any(_walks_columns(kernel, insn, parallel) for insn in inner),
            moves_vectors=bool(whole),
            loads_vectors=bool(inner),
            is_lone_loop=len(kernel.inames) == 1,
            is_table=bool(row_invariants(kernel)),
            is_flat=len({insn.within_inames for insn in body}) == 1,
            calls=frozenset(
                insn.expression.function.name
                for insn in nest.without_role(body, roles.Repair)
                if isinstance(insn, lp.CallInstruction)
            ),
            is_rough=bool(kernel.tags_of_type(roles.Rough)),
            ragged=not kernel.all_params().isdisjoint(kernel.temporary_variables),
        )


def _accesses(kernel: lp.LoopKernel, loop: str) -> tuple[list[lp.InstructionBase], ...]:
    """Of the most deeply nested instructions, the moves of whole vectors, and those of lanes."""
    varying = varying_temporaries(kernel, loop)
    arrays = {arg.name for arg in kernel.args if isinstance(arg, lp.ArrayArg)}
    depth = max(len(insn.within_inames) for insn in kernel.instructions)
    moves = [
        insn
        for insn in kernel.instructions
        if len(insn.within_inames) == depth and {loop, *varying} & insn.dependency_names()
        if {loop, *arrays} & insn.dependency_names() or nest.has_role(insn, roles.ByLane)
    ]
    whole = [insn for insn in moves if is_contiguous(kernel, insn, loop, varying, varying)]
    return whole, [insn for insn in moves if insn not in whole]


def _walks_columns(kernel: lp.LoopKernel, move: lp.InstructionBase, parallel: list[str]) -> bool:
    entry = move.expression if isinstance(move.expression, p.Subscript) else move.assignee
    return row_stride(kernel, entry, move.within_inames - {*parallel}) is not None


class _OperationCounter(UncachedWalkMapper):
    count = 0

    def visit(self, expr: object) -> bool:
        self.count += isinstance(expr, p.Sum | p.Product | p.Quotient | p.If)
        return not isinstance(expr, p.Subscript)


def default_schedule(program: lp.TranslationUnit, device: Device, size: SizeClass) -> Schedule:
    if nest.loops_with(program.default_entrypoint, roles.Tiled):
        return tiled_schedule(program.default_entrypoint, device)
    traits = Traits.of(program)
    schedule = (_for_cpu if device.kind == "cpu" else _for_gpu)(traits, device, size)
    if program.default_entrypoint.tags_of_type(roles.Careful):
        schedule = replace(schedule, speculate=False)
    return adjusted(
        schedule, program.default_entrypoint, device, traits.shared_bytes, traits.gathers
    )


def _for_cpu(traits: Traits, device: Device, size: SizeClass) -> Schedule:
    # A vector wider than a register is several independent chains of arithmetic, interleaved,
    # which hides the latency of each. An iteration with an exit is one long chain.
    per_register = max(device.vector_bytes // traits.real_bytes, 1)
    # Many sums are chains enough, and would not fit in the 16 registers that come before AVX-512.
    has_many_sums = traits.registers > 5 and traits.is_flat
    is_narrow = device.vector_bytes < 64
    is_light = traits.is_flat and traits.weight <= _HEAVIEST_STAGING
    # A few sums of floats wait longer on the chain through 1 / sqrt than on what they spill.
    has_few_sums = has_many_sums and traits.registers <= 7 and traits.real_bytes == 4
    is_simple = is_light and traits.calls == {"rsqrt"} and not traits.ragged
    overlaps = is_narrow and has_few_sums and is_simple
    may_spill = has_many_sums and is_narrow and not overlaps
    # Lanes that each read their own place in a table also end far apart, and wait for the last.
    chains = 2 if traits.by_lane else 4
    width = (chains if traits.exits else 1 if may_spill else 2) * per_register
    if traits.loads_vectors and not traits.by_lane and traits.weight <= _STREAMING:
        # Eight registers of sums hide an addition's latency. A row is best read in long runs.
        width = (32 if traits.walks_columns else 8) * per_register
    elif traits.gathers and 3 * traits.gathers >= traits.weight:
        # Each lane loads on its own, so more lanes would only lengthen the build.
        width = min(width, 4)
    # Without AVX-512 an estimate takes multiplications, which several float64 sums cannot spare,
    # and nor can a root's other functions. It also fails at zero, which most short lists have.
    has_root = is_narrow and "sqrt" in traits.calls
    has_slow_root = has_root and (len(traits.calls) > 1 or traits.ragged)
    divider = has_slow_root or (traits.real_bytes == 8 and may_spill)
    # The divider would stand idle in a first stage.
    is_divider_bound = has_slow_root and traits.real_bytes == 8 and traits.calls <= _SHORT_CALLS
    waits = bool(traits.calls - {"rsqrt"}) or not has_many_sums or overlaps
    lanes = min(width, 16)
    return Schedule(
        lanes=lanes,
        # A lone loop with little in it would spend its time starting groups.
        threads=min(32, device.max_threads) if traits.is_lone_loop else 1,
        repeat=min(width // lanes, 16),
        # A block with a coincident pair runs twice, which counts in a short list.
        block=_BLOCK // 2 if traits.ragged else _BLOCK,
        parts=size.parts,
        # Points lie one after another, so putting them in lanes takes longer than most formulas.
        rows=8 if traits.is_table else 1,
        unroll=2 if overlaps or (traits.reduces and traits.weight <= _LIGHTEST) else 1,
        speculate=traits.reduces and traits.weight <= _HEAVIEST_SPECULATION,
        staged=traits.reduces and is_light and waits and not (may_spill or is_divider_bound),
        divider=divider and not traits.is_rough,
    )


def _for_gpu(traits: Traits, device: Device, size: SizeClass) -> Schedule:
    threads = min(_THREADS, device.max_threads)
    light = traits.weight <= _HEAVIEST_SPECULATION
    unroll = 8 if traits.weight <= 80 else 4 if light else 1
    if traits.ragged:
        # One warp, since a wider group would be left half empty by most boxes.
        return Schedule(
            threads=min(32, threads),
            block=_BLOCK // 2,
            prefetch=_BLOCK * traits.shared_bytes <= device.local_memory // 2,
            unroll=unroll,
            speculate=light,
        )
    if not traits.reduces:
        return Schedule(threads=threads)
    # Repeats share each read of local memory, for as long as the registers last. Down an
    # array's columns there is little to share, and it takes many threads to hide the loads.
    words = traits.registers * traits.real_bytes // 4
    repeat = (
        1
        if not (size.plentiful and light) or traits.walks_columns
        else 8
        if words <= 4
        else 4
        if words <= 10
        else 2
        if words <= 24
        else 1
    )
    return Schedule(
        threads=threads,
        repeat=repeat,
        block=_BLOCK,
        parts=size.parts,
        prefetch=_BLOCK * traits.shared_bytes <= device.local_memory // 2,
        unroll=unroll,
        speculate=light,
    )
