"""Nearest neighbours and Gaussian sums in any dimension, and batches of clouds."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

import kernelgen as kg
from benchmarks.harness import Case, Race, check_close, device_of

COUNT, CHECKED = 10, 16
# The peers sum in one accumulator, or take distances from dot products.
TOLERANCE, PEER_TOLERANCE = 2e-6, 2e-4


def points(*shapes):
    random = np.random.default_rng(0)
    return [random.random(shape, np.float32) for shape in shapes]


def nearest(dim, **options):
    return kg.P2P(kg.Kernel("r", dim), reduction=("min", "argmin"), count=COUNT, **options)


def nearest_checker(x, y):
    r = cdist(x[:CHECKED], y)
    expected = np.sort(r, axis=1)[:, :COUNT]

    def check(*results):
        sides = zip(results, (TOLERANCE, PEER_TOLERANCE), ("kernelgen", "the peer"), strict=True)
        for (distances, indices), tolerance, who in sides:
            check_close(distances[:CHECKED], expected, tolerance, who)
            check_close(np.take_along_axis(r, indices[:CHECKED], 1), expected, tolerance, who)

    return check


def sum_checker(x, y, q, sigma):
    """Of the first cloud, if there are several."""
    first = (0,) * (x.ndim - 2)
    expected = (
        np.exp(-cdist(x[first][:CHECKED], y[first], "sqeuclidean") / (2 * sigma**2)) @ q[first]
    )

    def check(ours, peer):
        check_close(ours[first][:CHECKED], expected, TOLERANCE, "kernelgen")
        check_close(peer[first][:CHECKED], expected, PEER_TOLERANCE, "the peer")

    return check


def on_gpu(task, peer, dim, m, n, batch=()):
    import cupy  # noqa: F401
    import torch

    from benchmarks.peers import feature_sums

    data = points((*batch, m, dim), (*batch, n, dim), (*batch, n))
    x, y, q = (torch.from_numpy(array).cuda() for array in data)
    theirs, pairs = getattr(feature_sums, f"{task}_by_{peer}"), q.numel() * m
    if task == "nearest":
        ours = partial(nearest(dim), x, y)
        return Race(ours, partial(theirs, x, y, COUNT), nearest_checker(*data[:2]), pairs)
    # The mean square of a distance is dim / 6.
    sigma = (dim / 24) ** 0.5
    ours = partial(kg.P2P(kg.gaussian(dim)), x, y, q, sigma=sigma)
    return Race(ours, partial(theirs, x, y, q, sigma), sum_checker(*data, sigma), pairs)


def against_scikit_learn(dim, m, n):
    from sklearn.neighbors import NearestNeighbors

    x, y = points((m, dim), (n, dim))
    search = NearestNeighbors(n_neighbors=COUNT, algorithm="brute").fit(y)
    ours = partial(nearest(dim, device=device_of("cpu")), x, y)
    return Race(ours, partial(search.kneighbors, x), nearest_checker(x, y), m * n)


TASKS = {"nearest": f"{COUNT} nearest", "gaussian": "Gaussian sum"}
#: The targets, the sources and the goal against KeOps, in each dimension.
SIZES = {
    3: (10**5, 10**5, 1.5),
    16: (10**5, 10**5, 1.5),
    128: (10**4, 10**5, 2),
    784: (10**4, 60_000, 3),
}

CASES = [
    Case(
        f"{TASKS['nearest']} in 784 dimensions, float32, 1,000 x 60,000",
        "cpu",
        "scikit-learn",
        0.7,
        partial(against_scikit_learn, 784, 1000, 60_000),
    ),
    *(
        Case(
            f"{title} in {dim} dimensions, float32, {m:,} x {n:,}",
            "gpu",
            name,
            goal if peer == "keops" else None,
            partial(on_gpu, task, peer, dim, m, n),
        )
        for task, title in TASKS.items()
        for dim, (m, n, goal) in SIZES.items()
        for peer, name in (("keops", "KeOps"), ("torch", "torch.cdist"))
        if peer == "keops" or dim > 16
    ),
    Case(
        "Gaussian sum, float32, 256 clouds of 1,000 points",
        "gpu",
        "KeOps",
        2,
        partial(on_gpu, "gaussian", "keops", 3, 1000, 1000, (256,)),
    ),
]
