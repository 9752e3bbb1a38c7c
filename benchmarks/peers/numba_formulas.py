"""The twenty formulas in Numba, on one array per axis. None handles coincident points.

Every constant has the arrays' type, so that float32 stays float32. The compiler inlines each
pair's function, and takes what depends only on the parameters out of the loops.
"""

import math

import numpy as np
from numba import njit, prange

from benchmarks.peers.numba_sums import fast, laplace_with_gradient  # noqa: F401

inlined = njit(fastmath=True, error_model="numpy", forceinline=True)


@inlined
def _squared_distance(x0, x1, x2, y0, y1, y2):
    d0, d1, d2 = x0 - y0, x1 - y1, x2 - y2
    return d0 * d0 + d1 * d1 + d2 * d2


@inlined
def _dot(x0, x1, x2, y0, y1, y2):
    return x0 * y0 + x1 * y1 + x2 * y2


def _sum_over(measure):
    """Turns a function of a pair's measure, and of up to two parameters, into its sum."""

    def summed(function):
        pair = inlined(function)

        @fast
        def loops(x0, x1, x2, y0, y1, y2, q, a=0, b=0):
            u, real = np.empty_like(x0), x0.dtype.type
            a, b = real(a), real(b)
            for i in prange(len(x0)):
                total = real(0)
                for j in range(len(y0)):
                    total += q[j] * pair(measure(x0[i], x1[i], x2[i], y0[j], y1[j], y2[j]), a, b)
                u[i] = total
            return u

        return loops

    return summed


radial, of_dot = _sum_over(_squared_distance), _sum_over(_dot)


@radial
def cauchy(r2, _, __):
    one = type(r2)(1)
    return one / (one + r2)


@radial
def multiquadric(r2, c, _):
    return np.sqrt(r2 + c * c)


@fast
def gravity(x0, x1, x2, y0, y1, y2, q, eps):
    u = np.empty((len(x0), 3), x0.dtype)
    one, zero = x0.dtype.type(1), x0.dtype.type(0)
    for i in prange(len(x0)):
        g0 = g1 = g2 = zero
        for j in range(len(y0)):
            d0, d1, d2 = x0[i] - y0[j], x1[i] - y1[j], x2[i] - y2[j]
            inverse = one / np.sqrt(d0 * d0 + d1 * d1 + d2 * d2 + eps * eps)
            slope = q[j] * inverse * inverse * inverse
            g0 -= slope * d0
            g1 -= slope * d1
            g2 -= slope * d2
        u[i, 0], u[i, 1], u[i, 2] = g0, g1, g2
    return u


@fast
def dipoles(x0, x1, x2, y0, y1, y2, q, p0, p1, p2):
    u = np.empty_like(x0)
    one, zero = x0.dtype.type(1), x0.dtype.type(0)
    for i in prange(len(x0)):
        total = zero
        for j in range(len(y0)):
            d0, d1, d2 = x0[i] - y0[j], x1[i] - y1[j], x2[i] - y2[j]
            inverse = one / np.sqrt(d0 * d0 + d1 * d1 + d2 * d2)
            total += q[j] * (d0 * p0[j] + d1 * p1[j] + d2 * p2[j]) * inverse * inverse * inverse
        u[i] = total
    return u


@radial
def lennard_jones(r2, eps, sigma):
    second = sigma * sigma / r2
    sixth = second * second * second
    return type(r2)(4) * eps * (sixth * sixth - sixth)


@radial
def wendland(r2, h, _):
    real = type(r2)
    s = np.sqrt(r2) * (real(1) / h)
    t = max(real(1) - s, real(0))
    return (t * t) * (t * t) * (real(1) + real(4) * s)


@radial
def cubic_spline(r2, h, _):
    real = type(r2)
    s = np.sqrt(r2) * (real(1) / h)
    t = max(real(2) - s, real(0))
    inner, outer = real(1) + s * s * (real(0.75) * s - real(1.5)), real(0.25) * t * t * t
    return inner if s < real(1) else outer


@of_dot
def polynomial(dot, c, _):
    t = dot + c
    return t * t * t


@radial
def gaussian(r2, sigma, _):
    return np.exp(r2 * (type(r2)(-0.5) / (sigma * sigma)))


@fast
def blobs(x0, x1, x2, y0, y1, y2, q, w):
    u, real = np.empty_like(x0), x0.dtype.type
    rate, weight = real(-1) / (w * w), q / (w * w * w)
    for i in prange(len(x0)):
        total = real(0)
        for j in range(len(y0)):
            r2 = _squared_distance(x0[i], x1[i], x2[i], y0[j], y1[j], y2[j])
            total += weight[j] * np.exp(rate[j] * r2)
        u[i] = total
    return u


@radial
def matern(r2, length, _):
    real = type(r2)
    s = np.sqrt(r2) * (real(math.sqrt(3)) / length)
    return (real(1) + s) * np.exp(-s)


@radial
def yukawa(r2, k, _):
    r = np.sqrt(r2)
    return np.exp(-k * r) / r


@radial
def morse(r2, a, b):
    t = type(r2)(1) - np.exp(-a * (np.sqrt(r2) - b))
    return t * t


@radial
def thin_plate(r2, _, __):
    return type(r2)(0.5) * r2 * np.log(r2)


@radial
def damped_log(r2, _, __):
    return np.log(type(r2)(1) + r2) * np.exp(-np.sqrt(r2))


@radial
def rational_quadratic(r2, a, length):
    real = type(r2)
    return (real(1) + r2 * (real(0.5) / (a * length * length))) ** -a


@of_dot
def sigmoid(dot, a, c):
    return np.tanh(a * dot + c)


@radial
def standing_wave(r2, k, _):
    r = np.sqrt(r2)
    return np.sin(k * r) / r


@radial
def periodic(r2, period, length):
    real = type(r2)
    sine = np.sin(np.sqrt(r2) * (real(math.pi) / period))
    return np.exp(sine * sine * (real(-2) / (length * length)))
