"""Mandelbrot counts in float64, on the rectangle from -2 - i to 1 + i."""

from functools import partial

import numpy as np

import kernelgen as kg
from benchmarks.harness import Case, Race, device_of


def _check(ours, peer):
    # Rounding decides the count of a few chaotic pixels.
    share = np.mean(ours == peer)
    assert share > 0.999, f"only {share:.2%} of the counts agree"
    assert ours[0, 0] == peer[0, 0] == 1


def race(device, shape, max_iter):
    from benchmarks.peers import mandelbrot

    re = -0.5 + (np.arange(shape[1]) - (shape[1] - 1) / 2) * (3 / shape[1])
    im = -(np.arange(shape[0]) - (shape[0] - 1) / 2) * (3 / shape[1])
    view = kg.View(center=-0.5, width=3, shape=shape)
    ours = partial(kg.EscapeTime("z**2 + c", device=device_of(device)), view, max_iter=max_iter)
    if device == "cpu":
        return Race(ours, partial(mandelbrot.numba_counts, re, im, max_iter), _check)

    import cupy

    return Race(
        lambda: ours(out=cupy.empty(shape, np.int32)),
        partial(mandelbrot.cupy_counts, cupy.asarray(re), cupy.asarray(im), max_iter),
        _check,
    )


CASES = [
    Case(
        f"Mandelbrot, {shape[0]} x {shape[1]}, {steps:,} steps",
        device,
        peer,
        goal,
        partial(race, device, shape, steps),
    )
    for device, peer, shape, steps, goal in [
        ("cpu", "Numba", (1024, 1536), 1000, 8),
        ("gpu", "CuPy", (8000, 12000), 20, 1),
        ("gpu", "CuPy", (8000, 12000), 1000, 1.9),
    ]
]
