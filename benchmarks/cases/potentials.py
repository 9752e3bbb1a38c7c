"""QBX, Bessel kernels, matrices and reductions."""

from functools import partial

import numpy as np
import scipy.spatial
import scipy.special

import kernelgen as kg
from benchmarks.cases.sums import CHECKED, HELMHOLTZ, LAPLACE
from benchmarks.harness import Case, Race, check_close, device_of


def on(device, *arrays):
    if device == "cpu":
        return arrays
    import cupy

    return tuple(map(cupy.asarray, arrays))


def qbx_against_p2p(problem, device, n):
    x, y, q = problem.data("float64", n, n)
    x += 1.1
    check = problem.checker(x, y, q)
    x, y, q, centers = on(device, x, y, q, x + 0.01)
    qbx, p2p = (
        kg.QBX(problem.kernel, 8, device=device_of(device)),
        kg.P2P(problem.kernel, device=device_of(device)),
    )
    return Race(
        partial(qbx, x, y, q, centers=centers, **problem.parameters),
        partial(p2p, x, y, q, **problem.parameters),
        check,
        n * n,
    )


def hankel_against_scipy(n):
    random = np.random.default_rng(0)
    x, y, q = random.random((n, 2)), random.random((n, 2)), random.random(n)
    return Race(
        partial(kg.P2P(kg.helmholtz(2), device=device_of("cpu")), x, y, q, k=20.0),
        lambda: 0.25j * scipy.special.hankel1(0, 20 * scipy.spatial.distance.cdist(x, y)) @ q,
        lambda ours, peer: check_close(ours, peer, 1e-13, "kernelgen"),
        n * n,
    )


def matrix_against_fill(device, n):
    x, y, _ = LAPLACE.data("float64", n, n)
    exact = 1 / (4 * np.pi * scipy.spatial.distance.cdist(x[:CHECKED], y))
    x, y, out, other = on(device, x, y, np.ones((n, n)), np.ones((n, n)))
    return Race(
        partial(kg.P2P(kg.laplace(3), device=device_of(device)).matrix, x, y, out=out),
        partial(other.fill, 2.0),
        lambda ours, _: check_close(ours[:CHECKED], exact, 1e-13, "kernelgen"),
        n * n,
    )


def reduction_against_keops(reduction, n):
    import torch

    from benchmarks.peers import keops_sums

    x, y, _ = LAPLACE.data("float32", n, n)
    values = -scipy.spatial.distance.cdist(x[:CHECKED], y, "sqeuclidean")
    exact = getattr(scipy.special if reduction == "logsumexp" else np, reduction)(values, axis=1)

    def check(ours, peer):
        check_close(ours[:CHECKED], exact, 2e-6, "kernelgen")
        check_close(peer[:CHECKED], exact, 2e-4, "the peer")

    return Race(
        partial(kg.P2P(kg.Kernel("-r**2", 3), reduction=reduction), *on("gpu", x, y)),
        partial(keops_sums.reduce, reduction, *(torch.from_numpy(a).cuda() for a in (x, y))),
        check,
        n * n,
    )


CASES = [
    *(
        Case(
            f"QBX of order 8, {title}, float64, {n:,} points",
            device,
            "kernelgen, P2P",
            1 / cost,
            partial(qbx_against_p2p, problem, device, n),
        )
        for title, problem, cost in (("3D Laplace", LAPLACE, 6), ("3D Helmholtz", HELMHOLTZ, 8))
        for device, n in (("cpu", 4096), ("gpu", 100_000))
    ),
    Case(
        "2D Helmholtz, float64, 2,048 points",
        "cpu",
        "SciPy",
        8,
        partial(hankel_against_scipy, 2048),
    ),
    *(
        Case(
            f"matrix of 3D Laplace, float64, {n:,} points",
            device,
            "fill",
            0.5,
            partial(matrix_against_fill, device, n),
        )
        for device, n in (("cpu", 4096), ("gpu", 16384))
    ),
    *(
        Case(
            f"{reduction}, float32, 270,000 points",
            "gpu",
            "KeOps",
            1,
            partial(reduction_against_keops, reduction, 270_000),
        )
        for reduction in ("max", "argmax", "logsumexp")
    ),
]
