"""Sums over pairs of points."""

from functools import partial

import numpy as np

from benchmarks.loops.problem import Problem, Sample, blank, some_rows

PAIRS = "{[i, j, k]: 0 <= i < n and 0 <= j < m and 0 <= k < 3}"


def _points(random, n, m, dtype):
    return {
        "t": random.random((3, n), dtype),
        "s": random.random((3, m), dtype),
        "q": random.random(m, dtype),
        "out": blank(n, dtype),
    }


def _targets_among_sources(random, n, m):
    arguments = _points(random, n, m, np.float64)
    own = random.permutation(m)[:n].astype(np.int32)
    return arguments | {"t": np.ascontiguousarray(arguments["s"][:, own]), "target_to_source": own}


def _potential(t, s, q):
    rows = some_rows(t.shape[1])
    r = np.linalg.norm(t[:, rows, None] - s[:, None], axis=0)
    return {"out": Sample(rows, 1 / (4 * np.pi * np.where(r == 0, np.inf, r)) @ q)}


P2P = Problem(
    "p2p",
    PAIRS,
    """
    for i
        for j
            <> d[k] = t[k, i] - s[k, j]
            <> pair = q[j] / sqrt(d[0]*d[0] + d[1]*d[1] + d[2]*d[2])
        end
        out[i] = 0.07957747154594767f * sum(j, pair)
    end
    """,
    {"t, s, q": np.float32},
    partial(_points, dtype=np.float32),
    _potential,
    small={"n": 211, "m": 331},
    cpu={"n": 5000, "m": 6000},
    gpu={"n": 270_000, "m": 270_000},
)

P2P_EXCLUDING_SELF = Problem(
    "p2p_excluding_self",
    PAIRS,
    """
    for i
        for j
            <> d[k] = t[k, i] - s[k, j]
            <> is_self = j == target_to_source[i]
            <> r = sqrt(d[0]*d[0] + d[1]*d[1] + d[2]*d[2])
            <> pair = 0 if is_self else q[j] / r
        end
        out[i] = 0.07957747154594767 * sum(j, pair)
    end
    """,
    {"t, s, q": np.float64, "target_to_source": np.int32},
    _targets_among_sources,
    _potential,
    small={"n": 211, "m": 331},
    cpu={"n": 5000, "m": 5000},
    gpu={"n": 270_000, "m": 270_000},
)


def _bodies(random, n):
    return {
        "x": random.random((n, 3), np.float32),
        "mass": random.random(n, np.float32),
        "softening": np.float32(0.01),
        "force": blank((n, 3), np.float32),
    }


def _forces(x, mass, softening):
    rows = some_rows(len(x))
    d = x - x[rows, None]
    weights = mass[rows, None] * mass * ((d * d).sum(axis=2) + softening) ** -1.5
    return {"force": Sample(rows, np.einsum("ij,ijk->ik", weights, d))}


NBODY = Problem(
    "nbody",
    "{[i, j, a, b, c, e, f]: 0 <= i, j < n and 0 <= a, b, c, e, f < 3}",
    """
    for i
        <float32> total[a] = 0  {id=clear}
        for j
            <> d[b] = x[j, b] - x[i, b]
            <> r2 = softening + sum(c, d[c]*d[c])
            <> weight = mass[j] / (r2*sqrt(r2))
            total[e] = total[e] + weight*d[e]  {id=add, dep=clear}
        end
        force[i, f] = mass[i]*total[f]  {dep=add}
    end
    """,
    {"x, mass, softening": np.float32},
    _bodies,
    _forces,
    small={"n": 307},
    cpu={"n": 4000},
    gpu={"n": 200_000},
)

PROBLEMS = [P2P, P2P_EXCLUDING_SELF, NBODY]
