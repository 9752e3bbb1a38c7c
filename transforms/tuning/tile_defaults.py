"""The schedule that a kernel with `Tiled` loops gets when nobody has tuned it."""

from dataclasses import replace
from typing import Any

import loopy as lp

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.products import ProductAnalysis, most_iterations
from kernelgen.transforms.device import Device
from kernelgen.transforms.schedule import Schedule


def tiled_schedule(kernel: lp.LoopKernel, device: Device) -> Schedule:
    product = ProductAnalysis.of(kernel)
    lengths = [
        most_iterations(kernel, n) for n in (product.row.loop, product.column.loop, product.term)
    ]
    if device.kind == "cpu" and nest.is_ragged(kernel, product.column.loop):
        # A bound says little of a length that varies, and a narrow tile wastes the least on it.
        lengths[1] = 2**31
    real_bytes, totals = nest.real_bytes(kernel), len(product.totals)
    if device.kind == "cpu":
        return _for_cpu(device, real_bytes, totals, *lengths)
    schedule = _for_gpu(device, real_bytes, totals, *lengths)
    if nest.is_ragged(kernel, product.term):
        # Written out whole, a block's loads start before its first product.
        return replace(schedule, unroll=schedule.block)
    # With more arithmetic in a term, other groups hide the loads, and registers are better spent.
    if not product.is_multiply_add or min(lengths) <= 48 or device.max_threads < 256:
        return schedule
    long_loops = nest.loops_with(kernel, roles.Long)
    if long_loops and lengths[2] <= 64:
        # A short sum is mostly its start and its end, which many light groups overlap best.
        return schedule
    is_long = {product.row.loop, product.column.loop}.issubset(long_loops)
    return replace(schedule, staged=True, **_staged(real_bytes, totals, lengths[0], is_long))


def _staged(real_bytes: int, totals: int, rows: int, is_long: bool) -> dict[str, Any]:
    """What changes in a GPU's tile of 64 x 64 once the next block waits in registers."""
    if totals > 1 and real_bytes == 8:
        # With a longer block, one group fewer fits in a core's registers.
        return {"block": 8, "unroll": 8}
    if totals > 1:
        # Small matrices make few groups, so each gets more threads.
        return {"rows": 4, "row_threads": _divided(rows, 4)} if rows <= 64 else {}
    if not is_long:
        return {"unroll": 16}
    # A thread with 8 x 8 entries reads a third less local memory for each.
    if real_bytes == 8:
        return {"repeat": 8, "block": 8, "unroll": 8}
    return {"repeat": 8, "row_threads": 16, "unroll": 8}


def _divided(length: int, size: int) -> int:
    return -(-length // size)


def _for_cpu(
    device: Device, real_bytes: int, totals: int, rows: int, columns: int, terms: int
) -> Schedule:
    lanes = min(max(device.vector_bytes // real_bytes, 1), 16)
    # Three quarters of the registers hold sums, and the rest their factors.
    sums = (24 if device.vector_bytes >= 64 else 12) // totals
    # Narrow results take one tile, so that each row is read once and written in one piece.
    vectors = _divided(columns, lanes)
    repeat = vectors if vectors <= min(sums, 16) and rows > 64 else min(max(sums // 6, 1), vectors)
    held = min(sums // repeat, 8, rows)
    tile_bytes = held * repeat * lanes * totals * real_bytes
    # Sums that take several panels wait in memory, which should be the first cache.
    passes = 256 if terms <= 256 else min(_divided(256, held), 32768 // tile_bytes)
    return Schedule(
        lanes=lanes,
        repeat=repeat,
        rows=held,
        passes=min(_divided(rows, held), _divided(512, held), passes, 2**17 // tile_bytes),
        block=min(terms, 256),
        # With every register taken, a longer body makes clang spill.
        unroll=2 if held * repeat == sums else 4,
    )


def _for_gpu(
    device: Device, real_bytes: int, totals: int, rows: int, columns: int, terms: int
) -> Schedule:
    most = min(256, device.max_threads)
    if columns <= 48 and terms <= 48 and rows > 64:
        # Memory bounds these. One panel takes all terms, so that each row is read in one piece,
        # and threads with three columns each store longer runs than those with four.
        threads = _divided(columns, 3)
        return Schedule(
            threads=threads,
            repeat=3,
            rows=4,
            row_threads=max(min(16 * max(8 // threads, 1), most // threads), 1),
            block=terms,
            prefetch=True,
            unroll=4,
        )
    words = totals * real_bytes // 4
    repeat = 4 if columns > 16 else 2
    held = (8 if words <= 2 else 4) if rows > 32 else 4 if rows > 16 else 2
    threads = min(_divided(columns, repeat), 16)
    row_threads = min(_divided(rows, held), min(128, most) // threads)
    return Schedule(
        threads=threads,
        repeat=repeat,
        rows=held,
        row_threads=max(row_threads, 1),
        block=min(terms, 16),
        prefetch=True,
        unroll=4,
    )
