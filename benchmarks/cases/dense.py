"""Element contractions, batched matrix products and matrix exponentials."""

import math
import os
from functools import partial

import numpy as np
import scipy.linalg

import kernelgen as kg
from benchmarks.harness import Case, Race, check_close, device_of

ELEMENTS = 1_000_000
CONTRACTIONS = {
    "ij,ej->ei": [(35, 35), (ELEMENTS, 35)],
    "mij,ej->mei": [(3, 35, 35), (ELEMENTS, 35)],
    "ij,dej->dei": [(35, 35), (3, ELEMENTS, 35)],
    "ji,j->i": [(7000, 7000), (7000,)],
}


def _library(device):
    if device == "cpu":
        return np
    import cupy

    return cupy


def _matrices(batch, n, seed=0):
    """Entries of variance 2 / n, so that the spectrum fills a disc of radius 1.4."""
    parts = np.random.default_rng(seed).standard_normal((batch, n, n, 2)) / np.sqrt(n)
    return parts.astype(np.float32).view(np.complex64)[..., 0]


def _agree(tolerance):
    return lambda ours, peer: check_close(ours, peer, tolerance, "kernelgen")


def contraction(device, subscripts):
    xp, random = _library(device), np.random.default_rng(0)
    operands = [xp.asarray(random.random(shape)) for shape in CONTRACTIONS[subscripts]]
    axes = subscripts.partition("->")[0].replace(",", "")
    lengths = dict(zip(axes, (n for operand in operands for n in operand.shape), strict=True))
    return Race(
        partial(kg.Contraction(subscripts, device=device_of(device)), *operands),
        partial(xp.einsum, subscripts, *operands, optimize=True),
        _agree(1e-14),
        2 * math.prod(lengths.values()),
        "GFLOP/s",
    )


def gemm(device, batch, n):
    xp = _library(device)
    a, b = (xp.asarray(_matrices(batch, n, seed)) for seed in range(2))
    ours = partial(kg.linalg.gemm, a, b, device=device_of(device))
    return Race(ours, partial(xp.matmul, a, b), _agree(2e-6), 8 * batch * n**3, "GFLOP/s")


def square_product(dtype, n):
    """cuBLAS takes tensor cores for float64, and for float32 only if TF32 is switched on."""
    import cupy

    assert not int(os.environ.get("CUPY_TF32", 0)), "unset CUPY_TF32"
    a, b = np.random.default_rng(0).standard_normal((2, n, n)).astype(dtype)
    exact, tolerance = a[:16].astype(float) @ b, {"float32": 2e-6, "float64": 1e-14}[dtype]

    def check(ours, peer):
        check_close(ours[:16], exact, tolerance, "kernelgen")
        check_close(peer[:16], exact, tolerance, "the peer")
        check_close(ours, peer, tolerance, "kernelgen")

    operands = cupy.asarray(a), cupy.asarray(b)
    ours = partial(kg.linalg.gemm, *operands)
    return Race(ours, partial(cupy.matmul, *operands), check, 2 * n**3, "GFLOP/s")


def expm(device, batch, n):
    a = _matrices(batch, n)
    exact = scipy.linalg.expm(a[:4].astype(complex))

    def check(ours, peer):
        check_close(ours[:4], exact, 2e-6, "kernelgen")
        check_close(ours, peer, 1e-5, "kernelgen")

    if device == "cpu":
        return Race(
            partial(kg.linalg.expm, a, device=device_of(device)),
            partial(scipy.linalg.expm, a),
            check,
        )
    import cupy
    import torch

    tensor = torch.as_tensor(a, device="cuda")
    return Race(
        partial(kg.linalg.expm, cupy.asarray(a)), partial(torch.linalg.matrix_exp, tensor), check
    )


CASES = [
    *(
        Case(f"contraction {text}, float64", device, peer, 1, partial(contraction, device, text))
        for device, peer in [("cpu", "numpy.einsum"), ("gpu", "cupy.einsum")]
        for text in CONTRACTIONS
    ),
    *(
        Case(
            f"{run.__name__}, complex64, {b} x {n}^2",
            device,
            peer,
            goal,
            partial(run, device, b, n),
        )
        for run, device, peer, b, n, goal in [
            (gemm, "cpu", "OpenBLAS", 64, 256, 0.7),
            (gemm, "gpu", "cuBLAS", 64, 256, 0.8),
            (expm, "cpu", "SciPy", 256, 64, 1),
            (expm, "gpu", "torch", 256, 64, 2),
            (expm, "gpu", "torch", 64, 256, 1),
        ]
    ),
    *(
        Case(f"gemm, {dtype}, 4096^2", "gpu", "cuBLAS", 0.8, partial(square_product, dtype, 4096))
        for dtype in ("float32", "float64")
    ),
]
