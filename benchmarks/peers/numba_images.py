"""The dataset's map in Numba, in float32 with early exit."""

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath=True)
def counts(draws, re, im, max_iter, radius):
    """`draws` has a row alpha, beta, p, a0, a1, a2, a3 for each image."""
    result = np.empty((len(draws), len(im), len(re)), np.int32)
    for line in prange(len(draws) * len(im)):
        # Rows of one image go to all the threads, since images differ in their work.
        row, image = line // len(draws), line % len(draws)
        alpha, beta, p, a0, a1, a2, a3 = draws[image]
        cos, sin, half = np.cos(alpha), np.sin(alpha), np.float32(0.5) * p
        for column in range(len(re)):
            cx = re[column] * np.cos(beta) - im[row] * np.sin(beta)
            cy = re[column] * np.sin(beta) + im[row] * np.cos(beta)
            x = y = np.float32(0)
            n = 0
            while n < max_iter and x * x + y * y <= radius * radius:
                x = a0 + x * x * (a1 + x * (a2 + x * a3))
                u, v = x * cos - y * sin, x * sin + y * cos
                size, angle = (u * u + v * v) ** half, p * np.arctan2(v, u)
                x, y = size * np.cos(angle) + cx, size * np.sin(angle) + cy
                n += 1
            result[image, row, column] = n
    return result
