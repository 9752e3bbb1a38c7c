"""The Mandelbrot set in Numba and as a CuPy elementwise kernel, both with early exit."""

from functools import cache

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath=True)
def numba_counts(re, im, max_iter):
    counts = np.empty((len(im), len(re)), np.int32)
    for row in prange(len(im)):
        for column in range(len(re)):
            x = y = 0.0
            n = 0
            while n < max_iter and x * x + y * y <= 4.0:
                x, y = x * x - y * y + re[column], 2.0 * x * y + im[row]
                n += 1
            counts[row, column] = n
    return counts


@cache
def _elementwise():
    import cupy

    return cupy.ElementwiseKernel(
        "float64 re, float64 im, int32 max_iter",
        "int32 n",
        """
        double x = 0, y = 0;
        for (n = 0; n < max_iter && x*x + y*y <= 4; ++n) {
            double next = x*x - y*y + re;
            y = 2*x*y + im;
            x = next;
        }""",
        "mandelbrot",
    )


def cupy_counts(re, im, max_iter):
    return _elementwise()(re[None, :], im[:, None], max_iter)
