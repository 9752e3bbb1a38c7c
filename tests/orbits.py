"""Orbits that mpmath iterates pixel by pixel, for the tests of deep zoom."""

import mpmath
import numpy as np

import kernelgen as kg

mp = mpmath.MPContext()
mp.dps = 330


def square(z, c):
    return z * z + c


def pixels(view):
    (rows, columns), center = view.shape, mp.mpc(*map(str, view.center))
    step = mp.mpf(str(view.width)) / columns * mp.expjpi(mp.mpf(view.rotation) / 180)
    up = -1 if view.flip else 1
    return [
        center + mp.mpc(j - (columns - 1) / 2, up * ((rows - 1) / 2 - i)) * step
        for i, j in np.ndindex(view.shape)
    ]


def escape_time(step, c, z, max_iter, radius=2):
    for n in range(max_iter):
        if abs(complex(z)) > 0.999 * radius and z.real**2 + z.imag**2 > radius**2:
            return n
        z = step(z, c)
    return max_iter


def exact(view, step, max_iter, start=lambda c: 0, radius=2):
    counts = [escape_time(step, c, start(c), max_iter, radius) for c in pixels(view)]
    assert len(set(counts)) > 1, "a flat view proves nothing"
    return np.reshape(counts, view.shape)


def view_at(center, width, shape=(4, 5), **turns):
    return kg.View((str(center.real), str(center.imag)), width, shape, **turns)


def boundary_point(step, inside, outside, start, radius, digits, steps=150):
    """Bisect between an orbit that lasts for so many steps and one that does not."""
    inside, outside = mp.mpc(inside), mp.mpc(outside)
    for _ in range(int(3.4 * digits)):
        middle = (inside + outside) / 2
        if escape_time(step, middle, start(middle), steps, radius) == steps:
            inside = middle
        else:
            outside = middle
    return inside


def nucleus_near_the_tip(period):
    """The centre of the last copy of the set of this period on the needle, and about its size."""
    c = -2 + 1.5 * mp.pi**2 / mp.mpf(4) ** period
    for _ in range(12):
        z = slope = 0
        for _ in range(period):
            z, slope = z * z + c, 2 * z * slope + 1
        c -= z / slope
    return c, 6 * mp.pi**2 / mp.mpf(16) ** period
