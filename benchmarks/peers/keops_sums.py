"""Particle sums in KeOps, with its default settings. None handles coincident points."""

import math

import torch
from pykeops.torch import LazyTensor


def _gaps(x, y):
    return LazyTensor(x[:, None, :]) - LazyTensor(y[None, :, :])


def _per_source(values):
    return LazyTensor(values.view(1, len(values), -1))


def laplace(x, y, q):
    return (_gaps(x, y).sqnorm2().rsqrt() * _per_source(q)).sum(dim=1) / (4 * math.pi)


def gaussian(x, y, q, sigma):
    return ((_gaps(x, y).sqnorm2() * (-0.5 / sigma**2)).exp() * _per_source(q)).sum(dim=1)


def helmholtz(x, y, q, k):
    squared = _gaps(x, y).sqnorm2()
    inverse = squared.rsqrt()
    phase = squared * inverse * k
    parts = (phase.cos().concat(phase.sin()) * (inverse * _per_source(q))).sum(dim=1)
    return torch.view_as_complex(parts / (4 * math.pi))


def stokeslet(x, y, f, mu):
    d, force = _gaps(x, y), _per_source(f)
    inverse = d.sqnorm2().rsqrt()
    return ((force + d * ((d | force) * inverse.square())) * inverse).sum(dim=1) / (
        8 * math.pi * mu
    )


def reduce(reduction, x, y):
    """Of -r^2, which spares KeOps a root."""
    return getattr(-_gaps(x, y).sqnorm2(), reduction)(dim=1)
