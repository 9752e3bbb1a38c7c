"""Particle sums in Numba, on one array per axis. None handles coincident points."""

import math

import numpy as np
from numba import njit, prange

fast = njit(parallel=True, fastmath=True, error_model="numpy")


@fast
def laplace(x0, x1, x2, y0, y1, y2, q):
    u = np.empty_like(x0)
    zero = x0.dtype.type(0)
    for i in prange(len(x0)):
        total = zero
        for j in range(len(y0)):
            d0, d1, d2 = x0[i] - y0[j], x1[i] - y1[j], x2[i] - y2[j]
            total += q[j] / np.sqrt(d0 * d0 + d1 * d1 + d2 * d2)
        u[i] = total / (4 * math.pi)
    return u


@fast
def gaussian(x0, x1, x2, y0, y1, y2, q, sigma):
    u = np.empty_like(x0)
    scale = -0.5 / sigma**2
    for i in prange(len(x0)):
        total = 0.0
        for j in range(len(y0)):
            d0, d1, d2 = x0[i] - y0[j], x1[i] - y1[j], x2[i] - y2[j]
            total += q[j] * np.exp(scale * (d0 * d0 + d1 * d1 + d2 * d2))
        u[i] = total
    return u


@fast
def helmholtz(x0, x1, x2, y0, y1, y2, q, k):
    u = np.empty(len(x0), np.complex128)
    for i in prange(len(x0)):
        re = im = 0.0
        for j in range(len(y0)):
            d0, d1, d2 = x0[i] - y0[j], x1[i] - y1[j], x2[i] - y2[j]
            r = np.sqrt(d0 * d0 + d1 * d1 + d2 * d2)
            size = q[j] / r
            re += size * np.cos(k * r)
            im += size * np.sin(k * r)
        u[i] = complex(re, im) / (4 * math.pi)
    return u


@fast
def laplace_with_gradient(x0, x1, x2, y0, y1, y2, q):
    u = np.empty((len(x0), 4), x0.dtype)
    one, zero = x0.dtype.type(1), x0.dtype.type(0)
    for i in prange(len(x0)):
        total = g0 = g1 = g2 = zero
        for j in range(len(y0)):
            d0, d1, d2 = x0[i] - y0[j], x1[i] - y1[j], x2[i] - y2[j]
            inverse = one / np.sqrt(d0 * d0 + d1 * d1 + d2 * d2)
            term = q[j] * inverse
            slope = term * inverse * inverse
            total += term
            g0 -= slope * d0
            g1 -= slope * d1
            g2 -= slope * d2
        for k, value in enumerate((total, g0, g1, g2)):
            u[i, k] = value / (4 * math.pi)
    return u


@fast
def stokeslet(x0, x1, x2, y0, y1, y2, f0, f1, f2, mu):
    u = np.empty((len(x0), 3), x0.dtype)
    one, zero = x0.dtype.type(1), x0.dtype.type(0)
    for i in prange(len(x0)):
        u0 = u1 = u2 = zero
        for j in range(len(y0)):
            d0, d1, d2 = x0[i] - y0[j], x1[i] - y1[j], x2[i] - y2[j]
            inverse = one / np.sqrt(d0 * d0 + d1 * d1 + d2 * d2)
            along = (d0 * f0[j] + d1 * f1[j] + d2 * f2[j]) * inverse * inverse
            u0 += (f0[j] + along * d0) * inverse
            u1 += (f1[j] + along * d1) * inverse
            u2 += (f2[j] + along * d2) * inverse
        for k, value in enumerate((u0, u1, u2)):
            u[i, k] = value / (8 * math.pi * mu)
    return u


@fast
def laplace_2d(x0, x1, y0, y1, q):
    u = np.empty_like(x0)
    for i in prange(len(x0)):
        total = 0.0
        for j in range(len(y0)):
            d0, d1 = x0[i] - y0[j], x1[i] - y1[j]
            total += q[j] * np.log(d0 * d0 + d1 * d1)
        u[i] = -total / (4 * math.pi)
    return u
