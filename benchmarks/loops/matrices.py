"""Dense, sparse and banded linear algebra."""

import loopy as lp
import numpy as np
from scipy.linalg import solve_banded
from scipy.sparse import csr_array

from benchmarks.loops.problem import Problem, Sample, blank, output, some_rows

RECTANGLE = "{[i, j]: 0 <= i < n and 0 <= j < m}"

TRANSPOSE = Problem(
    "transpose",
    RECTANGLE,
    "out[i, j] = a[j, i]",
    {"a": np.float32},
    lambda random, n, m: {"a": random.random((m, n), np.float32), "out": blank((n, m), np.float32)},
    lambda a: {"out": np.ascontiguousarray(a.T)},
    small={"n": 67, "m": 131},
    cpu={"n": 3000, "m": 4000},
    gpu={"n": 8000, "m": 8000},
    memory_bound=True,
)

MATVEC = Problem(
    "matvec",
    RECTANGLE,
    "out[i] = sum(j, a[i, j]*v[j])",
    {"a, v": np.float32},
    lambda random, n, m: {
        "a": random.random((n, m), np.float32),
        "v": random.random(m, np.float32),
        "out": blank(n, np.float32),
    },
    lambda a, v: {"out": a @ v},
    small={"n": 211, "m": 331},
    cpu={"n": 4000, "m": 5000},
    gpu={"n": 10_000, "m": 10_000},
    memory_bound=True,
)

MATVEC_TRANSPOSED = Problem(
    "matvec_transposed",
    RECTANGLE,
    "out[i] = sum(j, a[j,i]*v[j])",
    {"a, v": np.float32},
    lambda random, n, m: {
        "a": random.random((m, n), np.float32),
        "v": random.random(m, np.float32),
        "out": blank(n, np.float32),
    },
    lambda a, v: {"out": v @ a},
    small={"n": 211, "m": 331},
    cpu={"n": 4000, "m": 5000},
    gpu={"n": 10_000, "m": 10_000},
    memory_bound=True,
)

MATMUL = Problem(
    "matmul",
    "{[i, j, k]: 0 <= i < n and 0 <= j < m and 0 <= k < p}",
    "out[i, j] = sum(k, a[i, k]*b[k, j])",
    {"a, b": np.float32},
    lambda random, n, m, p: {
        "a": random.random((n, p), np.float32),
        "b": random.random((p, m), np.float32),
        "out": blank((n, m), np.float32),
    },
    lambda a, b, n: {"out": Sample(some_rows(n), a[some_rows(n)] @ b)},
    small={"n": 67, "m": 131, "p": 43},
    cpu={"n": 500, "m": 500, "p": 500},
    gpu={"n": 4000, "m": 4000, "p": 4000},
)


def _sparse_rows(random, n):
    """Rows of 0 to 30 entries, within a band, as a well-numbered mesh gives."""
    lengths = random.integers(0, 31, n)
    rows = np.repeat(np.arange(n, dtype=np.int32), lengths)
    return {
        "starts": np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32),
        "columns": (rows + random.integers(-2000, 2000, len(rows), np.int32)) % n,
        "values": random.random(len(rows)),
        "x": random.random(n),
        "nnz": len(rows),
        "out": blank(n, np.float64),
    }


CSR = Problem(
    "csr",
    ["{[i]: 0 <= i < n}", "{[j]: first <= j < last}"],
    """
    for i
        <> first = starts[i]
        <> last = starts[i + 1]
        out[i] = sum(j, values[j]*x[columns[j]])
    end
    """,
    {"values, x": np.float64, "starts, columns, nnz": np.int32},
    _sparse_rows,
    lambda values, columns, starts, x, n: {"out": csr_array((values, columns, starts), (n, n)) @ x},
    small={"n": 1009},
    cpu={"n": 500_000},
    gpu={"n": 3_000_000},
    declared=(
        lp.GlobalArg("values, columns", shape="nnz"),
        lp.GlobalArg("x", shape="n"),
        lp.ValueArg("nnz"),
    ),
    memory_bound=True,
)


def _systems(random, n, m):
    lower, diagonal, upper, rhs = random.random((4, n, m))
    lower[:, 0] = upper[:, -1] = 0
    arguments = {"lower": lower, "diagonal": diagonal + 2, "upper": upper, "rhs": rhs}
    return arguments | {"work": blank((n, m), np.float64), "x": blank((n, m), np.float64)}


def _solutions(lower, diagonal, upper, rhs):
    # Joined end to end, the systems make one.
    bands = [np.roll(upper, 1).ravel(), diagonal.ravel(), np.roll(lower, -1).ravel()]
    return {"x": solve_banded((1, 1), bands, rhs.ravel())}


TRIDIAGONAL = Problem(
    "tridiagonal",
    ["{[s]: 0 <= s < n}", "{[i]: 1 <= i < m}", "{[k]: 2 <= k <= m}"],
    """
    for s
        work[s, 0] = upper[s, 0] / diagonal[s, 0]  {id=first_work}
        x[s, 0] = rhs[s, 0] / diagonal[s, 0]  {id=first_x}
        for i
            <> scale = 1 / (diagonal[s, i] - lower[s, i]*work[s, i-1])  {id=scale, dep=first_*}
            work[s, i] = upper[s, i]*scale  {id=next_work, dep=scale}
            x[s, i] = (rhs[s, i] - lower[s, i]*x[s, i-1])*scale  {id=next_x, dep=scale}
        end
        x[s, m-k] = x[s, m-k] - work[s, m-k]*x[s, m-k+1]  {dep=next_*}
    end
    """,
    {"lower, diagonal, upper, rhs": np.float64},
    _systems,
    _solutions,
    small={"n": 211, "m": 37},
    cpu={"n": 20_000, "m": 100},
    gpu={"n": 100_000, "m": 100},
    declared=(
        lp.GlobalArg("lower, diagonal, upper, rhs", shape="n, m"),
        output("work, x", np.float64, "n, m"),
    ),
    memory_bound=True,
    assumptions="m >= 1",
)

PROBLEMS = [TRANSPOSE, MATVEC, MATVEC_TRANSPOSED, MATMUL, CSR, TRIDIAGONAL]
