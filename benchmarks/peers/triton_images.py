"""The dataset's map in Triton, which runs all the steps with libdevice's pow and atan2."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

BLOCK = 256


@triton.jit
def _kernel(draws, result, height, width, radius, MAX_ITER: tl.constexpr, BLOCK: tl.constexpr):
    image = tl.program_id(1)
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = draws + 7 * image
    alpha, beta, p = tl.load(row), tl.load(row + 1), tl.load(row + 2)
    a0, a1, a2, a3 = tl.load(row + 3), tl.load(row + 4), tl.load(row + 5), tl.load(row + 6)
    re = (pixel % width).to(tl.float32) * (2.0 / (width - 1)) - 1.0
    im = 1.0 - (pixel // width).to(tl.float32) * (2.0 / (height - 1))
    cx, cy = re * tl.cos(beta) - im * tl.sin(beta), re * tl.sin(beta) + im * tl.cos(beta)
    cos, sin = tl.cos(alpha), tl.sin(alpha)
    x, y = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    count, inside = tl.zeros((BLOCK,), tl.int32), tl.full((BLOCK,), 1, tl.int32)
    for _ in range(MAX_ITER):
        inside = tl.where(x * x + y * y <= radius * radius, inside, 0)
        count += inside
        x = a0 + x * x * (a1 + x * (a2 + x * a3))
        u, v = x * cos - y * sin, x * sin + y * cos
        size, angle = libdevice.pow(u * u + v * v, 0.5 * p), p * libdevice.atan2(v, u)
        x, y = size * tl.cos(angle) + cx, size * tl.sin(angle) + cy
    tl.store(result + image * height * width + pixel, count, mask=pixel < height * width)


def counts(draws, height, width, max_iter, radius):
    """`draws` is on the GPU, with a row alpha, beta, p, a0, a1, a2, a3 for each image."""
    result = torch.empty((len(draws), height, width), dtype=torch.int32, device="cuda")
    grid = triton.cdiv(height * width, BLOCK), len(draws)
    _kernel[grid](draws, result, height, width, radius, max_iter, BLOCK)
    return result
