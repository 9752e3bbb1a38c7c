"""One result for each point: formulas, mixed types, gathers and strides."""

import loopy as lp
import numpy as np

from benchmarks.loops.problem import Problem, blank

LINE = "{[i]: 0 <= i < n}"

LOGNORMAL = Problem(
    "lognormal",
    LINE,
    """
    for i
        <> z = log(x[i]) - mean
        out[i] = exp(-z*z / (2*variance[i])) / (x[i]*sqrt(6.283185307179586*variance[i]))
    end
    """,
    {"x, variance, mean": np.float64},
    lambda random, n: {
        "x": 0.1 + 5 * random.random(n),
        "variance": 0.5 + random.random(n),
        "mean": np.float64(0.3),
        "out": blank(n, np.float64),
    },
    lambda x, variance, mean: {
        "out": np.exp(-((np.log(x) - mean) ** 2) / (2 * variance))
        / (x * np.sqrt(2 * np.pi * variance))
    },
    small={"n": 1009},
    cpu={"n": 2_000_000},
    gpu={"n": 20_000_000},
)

CALIBRATE = Problem(
    "calibrate",
    "{[i, j]: 0 <= i < n and 0 <= j < m}",
    "out[i, j] = gain[j]*(counts[i, j] - dark[j]) / exposure[i]",
    {"counts, dark": np.int16, "gain, out": np.float32, "exposure": np.float64},
    lambda random, n, m: {
        "counts": random.integers(0, 4096, (n, m), np.int16),
        "dark": random.integers(0, 100, m, np.int16),
        "gain": random.random(m, np.float32),
        "exposure": 1 + random.random(n),
        "out": blank((n, m), np.float32),
    },
    lambda counts, dark, gain, exposure: {"out": gain * (counts - dark) / exposure[:, None]},
    small={"n": 67, "m": 131},
    cpu={"n": 4000, "m": 4000},
    gpu={"n": 8000, "m": 8000},
    memory_bound=True,
)

INTERPOLATE = Problem(
    "interpolate",
    LINE,
    "out[i] = (1 - weight[i])*table[cell[i]] + weight[i]*table[cell[i] + 1]",
    {"cell, m": np.int32, "weight": np.float32, "table": np.float64},
    lambda random, n, m: {
        "cell": random.integers(0, m - 1, n, np.int32),
        "weight": random.random(n, np.float32),
        "table": random.random(m),
        "out": blank(n, np.float64),
    },
    lambda cell, weight, table: {"out": (1 - weight) * table[cell] + weight * table[cell + 1]},
    small={"n": 1009, "m": 131},
    cpu={"n": 8_000_000, "m": 10_000},
    gpu={"n": 40_000_000, "m": 10_000},
    declared=(lp.GlobalArg("table", shape="m"), lp.ValueArg("m")),
    memory_bound=True,
    tolerance=1e-7,
)

# Full weighting, as multigrid goes to a coarser level.
RESTRICT = Problem(
    "restrict_to_coarse",
    LINE,
    "coarse[i] = 0.25f*(fine[2*i] + 2*fine[2*i + 1] + fine[2*i + 2])",
    {"fine": np.float32},
    lambda random, n: {
        "fine": random.random(2 * n + 1, np.float32),
        "coarse": blank(n, np.float32),
    },
    lambda fine: {"coarse": (fine[:-1:2] + 2 * fine[1::2] + fine[2::2]) / 4},
    small={"n": 1009},
    cpu={"n": 12_000_000},
    gpu={"n": 50_000_000},
    memory_bound=True,
)

PROBLEMS = [LOGNORMAL, CALIBRATE, INTERPOLATE, RESTRICT]
