"""The twenty formulas in KeOps, with its default settings. None handles coincident points.

Constants are worked out beforehand, and whole powers are products, which spares KeOps its `powf`.
"""

import math

from pykeops.torch import LazyTensor

from benchmarks.peers.keops_sums import _gaps, _per_source, gaussian  # noqa: F401


def _sum(values, q):
    return (values * _per_source(q)).sum(dim=1)


def _dot(x, y):
    return LazyTensor(x[:, None, :]) | LazyTensor(y[None, :, :])


def _cube(value):
    return value.square() * value


def cauchy(x, y, q):
    return (_per_source(q) / (1 + _gaps(x, y).sqnorm2())).sum(dim=1)


def multiquadric(x, y, q, c):
    return _sum((_gaps(x, y).sqnorm2() + c**2).sqrt(), q)


def laplace_with_gradient(x, y, q):
    d = _gaps(x, y)
    inverse = d.sqnorm2().rsqrt()
    term = inverse * _per_source(q)
    return term.concat(d * -(term * inverse.square())).sum(dim=1) / (4 * math.pi)


def gravity(x, y, q, eps):
    d = _gaps(x, y)
    return -(d * (_cube((d.sqnorm2() + eps**2).rsqrt()) * _per_source(q))).sum(dim=1)


def dipoles(x, y, q, p):
    d = _gaps(x, y)
    return _sum((d | _per_source(p)) * _cube(d.sqnorm2().rsqrt()), q)


def lennard_jones(x, y, q, eps, sigma):
    sixth = _cube(sigma**2 / _gaps(x, y).sqnorm2())
    return 4 * eps * _sum(sixth.square() - sixth, q)


def wendland(x, y, q, h):
    s = _gaps(x, y).norm2() * (1 / h)
    return _sum((1 - s).relu().square().square() * (1 + 4 * s), q)


def cubic_spline(x, y, q, h):
    s = _gaps(x, y).norm2() * (1 / h)
    inner, outer = 1 + s.square() * (0.75 * s - 1.5), 0.25 * _cube((2 - s).relu())
    return _sum((s - 1).ifelse(outer, inner), q)


def polynomial(x, y, q, c):
    return _sum(_cube(_dot(x, y) + c), q)


def blobs(x, y, q, w):
    return _sum((_gaps(x, y).sqnorm2() * _per_source(-1 / w**2)).exp(), q / w**3)


def matern(x, y, q, l):  # noqa: E741
    s = _gaps(x, y).norm2() * (math.sqrt(3) / l)
    return _sum((1 + s) * (-s).exp(), q)


def yukawa(x, y, q, k):
    squared = _gaps(x, y).sqnorm2()
    inverse = squared.rsqrt()
    return _sum((squared * inverse * -k).exp() * inverse, q)


def morse(x, y, q, a, b):
    return _sum((1 - (_gaps(x, y).norm2() * -a + a * b).exp()).square(), q)


def thin_plate(x, y, q):
    squared = _gaps(x, y).sqnorm2()
    return _sum(squared * squared.log(), q) / 2


def damped_log(x, y, q):
    squared = _gaps(x, y).sqnorm2()
    return _sum((1 + squared).log() * (-squared.sqrt()).exp(), q)


def rational_quadratic(x, y, q, a, l):  # noqa: E741
    return _sum((1 + _gaps(x, y).sqnorm2() * (0.5 / (a * l**2))) ** -a, q)


def sigmoid(x, y, q, a, c):
    """KeOps has no tanh."""
    return _sum(1 - 2 / (1 + (_dot(x, y) * (2 * a) + 2 * c).exp()), q)


def standing_wave(x, y, q, k):
    squared = _gaps(x, y).sqnorm2()
    inverse = squared.rsqrt()
    return _sum((squared * inverse * k).sin() * inverse, q)


def periodic(x, y, q, p, l):  # noqa: E741
    return _sum(((_gaps(x, y).norm2() * (math.pi / p)).sin().square() * (-2 / l**2)).exp(), q)
