"""A tree code's near field, against a dense sum of as many pairs."""

import itertools
from functools import partial

import numpy as np

import kernelgen as kg
from benchmarks.cases.sums import CHECKED, LAPLACE, TOLERANCE
from benchmarks.harness import Case, Race, check_close

SIDE, PER_BOX = 25, 64


def against_dense(dtype):
    import cupy

    count, grid = SIDE**3, (SIDE,) * 3
    _, x, q = LAPLACE.data(dtype, 0, PER_BOX * count)
    box = np.ravel_multi_index((x.astype(float) * SIDE).astype(int).T, grid)
    x, counts = x[np.argsort(box)], np.bincount(box, minlength=count)
    around = np.indices(grid).reshape(3, -1).T[:, None] + [*itertools.product((-1, 0, 1), repeat=3)]
    exists = ((around >= 0) & (around < SIDE)).all(axis=2)
    lists, ranges = np.ravel_multi_index(around[exists].T, grid), (counts.cumsum() - counts, counts)
    boxes = kg.BoxLists(np.arange(count), *ranges, *ranges, np.r_[0, exists.sum(1).cumsum()], lists)
    pairs = np.repeat(counts, exists.sum(axis=1)) @ counts[lists]
    n = 270_000
    m, points, strengths = pairs // n, cupy.asarray(x), cupy.asarray(q)

    def check(near, dense):
        own = np.isin(np.sort(box), lists[: exists[0].sum()])
        for result, targets, sources in (near, x, own), (dense, x[:n], slice(m)):
            r = np.linalg.norm(targets[:CHECKED, None].astype(float) - x[sources], axis=2)
            expected = LAPLACE.exact(None, np.where(r > 0, r, np.inf), q[sources].astype(float))
            check_close(result[:CHECKED], expected, TOLERANCE[dtype], "kernelgen")

    return Race(
        partial(kg.BoxP2P(LAPLACE.kernel).bind(points, points, boxes=boxes), strengths),
        partial(kg.P2P(LAPLACE.kernel).bind(points[:n], points[:m]), strengths[:m]),
        check,
        pairs,
    )


CASES = [
    Case(
        f"BoxP2P, {dtype}, 1,000,000 points, {PER_BOX} a box",
        "gpu",
        "kernelgen, P2P",
        0.5,
        partial(against_dense, dtype),
    )
    for dtype in ("float32", "float64")
]
