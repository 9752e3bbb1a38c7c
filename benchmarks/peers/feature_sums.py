"""Nearest neighbours and Gaussian sums in KeOps, and in torch, which holds all m x n distances."""

import torch
from pykeops.torch import LazyTensor


def _squares(x, y):
    return LazyTensor(x[..., :, None, :]).sqdist(LazyTensor(y[..., None, :, :]))


def nearest_by_keops(x, y, count):
    squares, indices = _squares(x, y).Kmin_argKmin(count, dim=1)
    return squares.sqrt(), indices


def gaussian_by_keops(x, y, q, sigma):
    return ((_squares(x, y) * (-0.5 / sigma**2)).exp() @ q[..., None])[..., 0]


def nearest_by_torch(x, y, count):
    return tuple(torch.cdist(x, y).topk(count, largest=False))


def gaussian_by_torch(x, y, q, sigma):
    return torch.cdist(x, y).square_().mul_(-0.5 / sigma**2).exp_() @ q
