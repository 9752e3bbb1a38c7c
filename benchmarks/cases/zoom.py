"""A deep zoom's steps, against as many plain float64 steps of orbits that never settle.

The reference orbit is computed once, before the timing, as it is for all the tiles of a view.
"""

from functools import partial

import mpmath
import numpy as np

import kernelgen as kg
from benchmarks.harness import Case, Race, device_of, to_numpy

#: The centre, the width and max_iter.
VIEWS = {
    "spirals at 1e-22": (
        ("-0.743643887037158704752191506114774", "0.131825904205311970493132056385139"),
        "1e-22",
        20_000,
    ),
    # Here few steps can be skipped.
    "spirals at 1e-11": (
        ("-0.743643887037158704752191506114774", "0.131825904205311970493132056385139"),
        "1e-11",
        20_000,
    ),
    "a copy of the set at 1e-22": (("-1.999999999986535470632397364", "1e-24"), "1.6e-22", 10_000),
}


def _exact_count(view, row, column, max_iter):
    with mpmath.workdps(60):
        (rows, columns), z = view.shape, 0
        pixel = mpmath.mpc(column - (columns - 1) / 2, (rows - 1) / 2 - row)
        c = mpmath.mpc(*map(str, view.center)) + pixel * mpmath.mpf(str(view.width)) / columns
        for n in range(max_iter):
            if abs(z) > 2:
                return n
            z = z * z + c
    return max_iter


def race(device, shape, center, width, max_iter):
    f, view = kg.EscapeTime("z**2 + c", device=device_of(device)), kg.View(center, width, shape)
    if device == "gpu":
        import cupy

    def render(view, max_iter):
        return f(view, max_iter, out=cupy.empty(shape, np.int32) if device == "gpu" else None)

    steps = round(to_numpy(render(view, max_iter)).mean())

    def check(ours, peer):
        assert (peer == steps).all()
        pixels = np.random.default_rng(0).integers(shape, size=(8, 2)).tolist()
        right = sum(ours[i, j] == _exact_count(view, i, j, max_iter) for i, j in pixels)
        assert right >= 7, f"only {right} of 8 counts are mpmath's"

    # Orbits about the cusp creep, so none escapes or repeats itself in time.
    plain = partial(render, kg.View(0.25, 1e-9, shape), steps)
    return Race(partial(render, view, max_iter), plain, check, steps * np.prod(shape), "Gstep/s")


CASES = [
    Case(f"deep zoom, {name}", device, "plain steps", 1 / 5, partial(race, device, shape, *view))
    for device, shape in [("cpu", (192, 256)), ("gpu", (1080, 1920))]
    for name, view in VIEWS.items()
]
