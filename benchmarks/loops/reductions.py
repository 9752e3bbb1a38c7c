"""Reductions to a few values, kernels that use one, and their inherently serial relatives."""

import numpy as np
from scipy.special import softmax

from benchmarks.loops.problem import Problem, Sample, blank, output, some_rows

LINE = "{[i]: 0 <= i < n}"

DOT = Problem(
    "dot_product",
    LINE,
    "out[0] = sum(i, a[i]*b[i])",
    {"a, b": np.float64},
    lambda random, n: {"a": random.random(n), "b": random.random(n), "out": blank(1, np.float64)},
    lambda a, b: {"out": [a @ b]},
    small={"n": 100_003},
    cpu={"n": 10_000_000},
    gpu={"n": 50_000_000},
    memory_bound=True,
)

MIN_MAX = Problem(
    "min_max",
    "{[i, j]: 0 <= i, j < n}",
    """
    least[0] = min(i, a[i])
    most[0] = max(j, a[j])
    """,
    {"a": np.float32},
    # Normal numbers have extremes that stand apart from the rest.
    lambda random, n: {
        "a": random.standard_normal(n, np.float32),
        "least": blank(1, np.float32),
        "most": blank(1, np.float32),
    },
    lambda a: {"least": [a.min()], "most": [a.max()]},
    small={"n": 100_003},
    cpu={"n": 16_000_000},
    gpu={"n": 100_000_000},
    memory_bound=True,
)

MOMENTS = Problem(
    "moments",
    "{[a, b, i]: 0 <= a, b < 3 and 0 <= i < n}",
    "out[a, b] = sum(i, mass[i]*x[i, a]*x[i, b])",
    {"x, mass": np.float64},
    lambda random, n: {
        "x": random.random((n, 3)),
        "mass": random.random(n),
        "out": blank((3, 3), np.float64),
    },
    lambda x, mass: {"out": (x.T * mass) @ x},
    small={"n": 20_011},
    cpu={"n": 3_000_000},
    gpu={"n": 20_000_000},
    memory_bound=True,
)

UNIT_VECTOR = Problem(
    "unit_vector",
    "{[i, j]: 0 <= i, j < n}",
    """
    <> norm = sqrt(sum(i, a[i]*a[i]))
    out[j] = a[j] / norm
    """,
    {"a": np.float64},
    lambda random, n: {"a": random.random(n), "out": blank(n, np.float64)},
    lambda a: {"out": a / np.linalg.norm(a)},
    small={"n": 100_003},
    cpu={"n": 8_000_000},
    gpu={"n": 40_000_000},
    memory_bound=True,
)

SOFTMAX = Problem(
    "softmax",
    "{[i, j, k, l]: 0 <= i < n and 0 <= j, k, l < m}",
    """
    for i
        <> top = max(j, a[i, j])
        <> total = sum(k, exp(a[i, k] - top))
        out[i, l] = exp(a[i, l] - top) / total
    end
    """,
    {"a": np.float32},
    lambda random, n, m: {
        "a": 10 * random.random((n, m), np.float32),
        "out": blank((n, m), np.float32),
    },
    lambda a, n: {"out": Sample(some_rows(n), softmax(a[some_rows(n)], axis=1))},
    small={"n": 67, "m": 331},
    cpu={"n": 4000, "m": 1000},
    gpu={"n": 64_000, "m": 1000},
    memory_bound=True,
)

HISTOGRAM = Problem(
    "histogram",
    ["{[b]: 0 <= b < bins}", LINE],
    """
    counts[b] = 0  {id=clear}
    for i
        <int32> slot = a[i]*bins
        counts[slot] = counts[slot] + 1  {dep=clear}
    end
    """,
    {"a": np.float64},
    lambda random, n, bins: {"a": random.random(n) ** 2, "counts": blank(bins, np.int32)},
    lambda a, bins: {"counts": np.bincount((a * bins).astype(int), minlength=bins)},
    small={"n": 20_011, "bins": 37},
    cpu={"n": 10_000_000, "bins": 256},
    gpu={"n": 2_000_000, "bins": 256},
    declared=(output("counts", np.int32, "bins"),),
    serial=True,
)

PREFIX_SUM = Problem(
    "prefix_sum",
    LINE,
    """
    <float64> total = 0  {id=clear}
    for i
        total = total + a[i]  {id=add, dep=clear}
        out[i] = total  {dep=add}
    end
    """,
    {"a": np.float64},
    lambda random, n: {"a": random.random(n), "out": blank(n, np.float64)},
    lambda a: {"out": np.cumsum(a)},
    small={"n": 20_011},
    cpu={"n": 8_000_000},
    gpu={"n": 2_000_000},
    serial=True,
)

PROBLEMS = [DOT, MIN_MAX, MOMENTS, UNIT_VECTOR, SOFTMAX, HISTOGRAM, PREFIX_SUM]
