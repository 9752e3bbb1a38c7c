"""Sort keys and find the runs of equal ones, with each kind of array's own library."""

from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array


@dataclass
class Runs:
    #: The positions of the keys, in sorted order.
    order: Any
    #: Each distinct key, ascending.
    keys: Any
    #: Where each run starts in `order`, and where the last ends.
    starts: Any


def sort_with(xp: ModuleType, keys: Any) -> Runs:
    """With NumPy or CuPy, whose sort is always stable."""
    # NumPy's stable sort is the quicker only for keys that are nearly in order.
    is_shuffled = xp is np and np.count_nonzero(keys[1:] < keys[:-1]) > len(keys) / 8
    order = xp.argsort(keys, kind="stable") if xp is np and not is_shuffled else xp.argsort(keys)
    ordered, is_edge = keys[order], xp.ones(len(keys) + 1, bool)
    is_edge[1:-1] = ordered[1:] != ordered[:-1]
    if is_shuffled:
        # Each run goes back to its order. A position is the low half of a number.
        order = np.sort(np.cumsum(is_edge[:-1], dtype=np.int64) << 32 | order)
    # CuPy's `nonzero` leaves out a warp's barrier, which compute-sanitizer reports as a race.
    starts = xp.arange(len(is_edge), dtype=np.int32)[is_edge]
    return Runs(order.astype(np.int32), ordered[starts[:-1]], starts)


@lru_cache(maxsize=16)
def _opencl_algorithms(context: cl.Context) -> tuple[Any, Any]:
    from pyopencl.algorithm import RadixSort
    from pyopencl.scan import GenericScanKernel

    sort = RadixSort(
        context,
        "long *keys, int *order",
        key_expr="(ulong) (keys[i] + 1)",
        sort_arg_names=["keys", "order"],
        key_dtype=np.uint64,
    )
    find_runs = GenericScanKernel(
        context,
        np.int32,
        "long *keys, long *distinct, int *starts, int *count",
        input_expr="i == 0 || keys[i] != keys[i - 1] ? 1 : 0",
        scan_expr="a + b",
        neutral="0",
        output_statement="""
            if (item != prev_item) { distinct[prev_item] = keys[i]; starts[prev_item] = i; }
            if (i == N - 1) { starts[item] = N; *count = item; }""",
    )
    return sort, find_runs


def sort_with_opencl(keys: cl_array.Array) -> Runs:
    queue, n = keys.queue, len(keys)
    sort, find_runs = _opencl_algorithms(keys.context)
    positions = cl_array.arange(queue, n, dtype=np.int32)
    (ordered, order), done = sort(
        keys, positions, key_bits=64, queue=queue, wait_for=keys.events + positions.events
    )
    starts, count = (cl_array.empty(queue, size, np.int32) for size in (n + 1, 1))
    distinct = cl_array.empty_like(keys)
    find_runs(ordered, distinct, starts, count, queue=queue, wait_for=[done]).wait()
    runs = int(count.get()[0])
    return Runs(order, distinct[:runs], starts[: runs + 1])
