"""Sorts and running sums, with NumPy's or pyopencl's algorithms."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array


def stable_order(keys: np.ndarray) -> np.ndarray:
    # NumPy's stable sort is the quicker only for keys that are nearly in order.
    if np.count_nonzero(keys[1:] < keys[:-1]) <= len(keys) / 8:
        return np.argsort(keys, kind="stable")
    order = np.argsort(keys)
    ordered = keys[order]
    is_new = ordered[1:] != ordered[:-1]
    if is_new.all():
        return order
    # Each run of equal keys goes back to its order. A position is the low half of a number.
    order[1:] |= np.cumsum(is_new, dtype=np.int64) << 32
    return np.sort(order) & (2**32 - 1)


@lru_cache(maxsize=16)
def _radix_sort(context: cl.Context, is_wide: bool) -> Any:
    from pyopencl.algorithm import RadixSort

    return RadixSort(
        context,
        f"{'long' if is_wide else 'int'} *keys, int *order",
        key_expr="(ulong) keys[i] + 1",
        sort_arg_names=["keys", "order"],
        key_dtype=np.uint64,
    )


@lru_cache(maxsize=16)
def _running_sums(context: cl.Context) -> Any:
    from pyopencl.scan import InclusiveScanKernel

    return InclusiveScanKernel(context, np.int32, "a + b", neutral="0")


def sort_with_opencl(keys: cl_array.Array, order: cl_array.Array) -> None:
    queue, bits = keys.queue, 8 * keys.dtype.itemsize
    positions = cl_array.arange(queue, len(keys), dtype=np.int32)
    (_, found), done = _radix_sort(keys.context, bits == 64)(
        keys, positions, key_bits=bits, queue=queue, wait_for=keys.events + positions.events
    )
    order.add_event(cl.enqueue_copy(queue, order.data, found.data, wait_for=[done]))


def scan_with_opencl(terms: cl_array.Array, sums: cl_array.Array) -> None:
    # It takes no events, and the queue may be out of order.
    terms.finish()
    _running_sums(terms.context)(terms, sums, queue=terms.queue)
    terms.queue.finish()
