"""Stencils and convolutions on regular grids."""

import loopy as lp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.loops.problem import Problem, Sample, blank, some_rows

LAPLACIAN = Problem(
    "laplacian_2d",
    "{[i, j]: 0 <= i < n and 0 <= j < m}",
    "out[i,j] = u[i,j+1] + u[i+2,j+1] + u[i+1,j] + u[i+1,j+2] - 4*u[i+1,j+1]",
    {"u": np.float32},
    lambda random, n, m: {
        "u": random.random((n + 2, m + 2), np.float32),
        "out": blank((n, m), np.float32),
    },
    lambda u: {"out": u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]},
    small={"n": 67, "m": 131},
    cpu={"n": 4000, "m": 4000},
    gpu={"n": 8000, "m": 8000},
    memory_bound=True,
)


def _heat(u, alpha):
    inner = slice(1, -1)
    around = u[:-2, inner, inner] + u[2:, inner, inner] + u[inner, :-2, inner]
    around += u[inner, 2:, inner] + u[inner, inner, :-2] + u[inner, inner, 2:]
    return {"out": (1 - 6 * alpha) * u[inner, inner, inner] + alpha * around}


HEAT = Problem(
    "heat_3d",
    "{[i, j, k]: 1 <= i <= n and 1 <= j <= m and 1 <= k <= p}",
    """
    out[i-1, j-1, k-1] = u[i, j, k] + alpha*(u[i-1, j, k] + u[i+1, j, k] + u[i, j-1, k] \
        + u[i, j+1, k] + u[i, j, k-1] + u[i, j, k+1] - 6*u[i, j, k])
    """,
    {"u, alpha": np.float64},
    lambda random, n, m, p: {
        "u": random.random((n + 2, m + 2, p + 2)),
        "alpha": np.float64(0.1),
        "out": blank((n, m, p), np.float64),
    },
    _heat,
    small={"n": 11, "m": 19, "p": 37},
    cpu={"n": 200, "m": 200, "p": 200},
    gpu={"n": 320, "m": 320, "p": 320},
    memory_bound=True,
)


def _yee_step(ez, hx, hy, c):
    hx, hy, ez = hx - c * np.diff(ez, axis=1), hy + c * np.diff(ez, axis=0), ez.copy()
    ez[1:-1, 1:-1] += c * (np.diff(hy, axis=0)[:, 1:-1] - np.diff(hx, axis=1)[1:-1])
    return {"ez": ez, "hx": hx, "hy": hy}


FDTD = Problem(
    "fdtd",
    [
        "{[i1, j1]: 0 <= i1 < n and 0 <= j1 < m - 1}",
        "{[i2, j2]: 0 <= i2 < n - 1 and 0 <= j2 < m}",
        "{[i3, j3]: 1 <= i3 < n - 1 and 1 <= j3 < m - 1}",
    ],
    """
    hx[i1, j1] = hx[i1, j1] - c*(ez[i1, j1+1] - ez[i1, j1])  {id=hx, dep=*}
    hy[i2, j2] = hy[i2, j2] + c*(ez[i2+1, j2] - ez[i2, j2])  {id=hy, dep=*}
    ez[i3, j3] = ez[i3, j3] + c*(hy[i3, j3] - hy[i3-1, j3] - hx[i3, j3] + hx[i3, j3-1]) {dep=hx:hy}
    """,
    {"ez, hx, hy, c": np.float32},
    lambda random, n, m: {
        "ez": random.random((n, m), np.float32),
        "hx": random.random((n, m - 1), np.float32),
        "hy": random.random((n - 1, m), np.float32),
        "c": np.float32(0.5),
    },
    _yee_step,
    small={"n": 67, "m": 131},
    cpu={"n": 3000, "m": 3000},
    gpu={"n": 6000, "m": 6000},
    declared=(
        lp.GlobalArg("ez", shape="n, m"),
        lp.GlobalArg("hx", shape="n, m - 1"),
        lp.GlobalArg("hy", shape="n - 1, m"),
    ),
    memory_bound=True,
)


def _lattice(random, n, m):
    w = np.float32([4 / 9] + 4 * [1 / 9] + 4 * [1 / 36])
    return {
        "f": w[:, None, None] * (0.9 + 0.2 * random.random((9, n + 2, m + 2), np.float32)),
        "cx": np.int32([0, 1, 0, -1, 0, 1, -1, -1, 1]),
        "cy": np.int32([0, 0, 1, 0, -1, 1, 1, -1, -1]),
        "w": w,
        "omega": np.float32(1.2),
        "out": blank((9, n, m), np.float32),
    }


def _stream_and_collide(f, cx, cy, w, omega, n, m):
    rows = some_rows(n)
    arrived = np.stack([f[q, rows + 1 - cy[q], 1 - cx[q] : m + 1 - cx[q]] for q in range(9)])
    rho = arrived.sum(axis=0)
    ux, uy = (np.tensordot(c, arrived, 1) / rho for c in (cx, cy))
    cu = np.multiply.outer(cx, ux) + np.multiply.outer(cy, uy)
    equilibrium = w[:, None, None] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
    return {"out": Sample(np.s_[:, rows], arrived + omega * (equilibrium - arrived))}


LATTICE_BOLTZMANN = Problem(
    "lattice_boltzmann",
    "{[i, j, p, a, b, c, q, r]: 0 <= i < n and 0 <= j < m and 0 <= p, a, b, c, q, r < 9}",
    """
    for i, j
        <> arrived[p] = f[p, i + 1 - cy[p], j + 1 - cx[p]]
        <> rho = sum(a, arrived[a])
        <float32> ux = sum(b, cx[b]*arrived[b]) / rho
        <float32> uy = sum(c, cy[c]*arrived[c]) / rho
        for q
            <float32> cu = cx[q]*ux + cy[q]*uy
            <> equilibrium[q] = w[q]*rho*(1 + 3*cu + 4.5f*cu*cu - 1.5f*(ux*ux + uy*uy))
        end
        out[r, i, j] = arrived[r] + omega*(equilibrium[r] - arrived[r])
    end
    """,
    {"f, w, omega": np.float32, "cx, cy": np.int32},
    _lattice,
    _stream_and_collide,
    small={"n": 37, "m": 67},
    cpu={"n": 1000, "m": 1000},
    gpu={"n": 3000, "m": 3000},
    declared=(lp.GlobalArg("f", shape="9, n + 2, m + 2"),),
    memory_bound=True,
)

CONVOLUTION_1D = Problem(
    "convolution_1d",
    "{[i, k]: 0 <= i < n and 0 <= k < taps}",
    "out[i] = sum(k, w[k]*signal[i + taps - 1 - k])",
    {"signal, w": np.float32},
    lambda random, n, taps: {
        "signal": random.random(n + taps - 1, np.float32),
        "w": random.random(taps, np.float32),
        "out": blank(n, np.float32),
    },
    lambda signal, w: {"out": np.convolve(signal, w, "valid")},
    small={"n": 1009, "taps": 13},
    cpu={"n": 1_000_000, "taps": 63},
    gpu={"n": 30_000_000, "taps": 63},
)


def _filtered(image, w, n):
    rows = some_rows(n)
    windows = sliding_window_view(image, w.shape)[rows]
    return {"out": Sample(rows, np.einsum("ijab,ab->ij", windows, w))}


CONVOLUTION_2D = Problem(
    "convolution_2d",
    "{[i, j, a, b]: 0 <= i < n and 0 <= j < m and 0 <= a, b < 5}",
    "out[i, j] = sum((a, b), w[a, b]*image[i + a, j + b])",
    {"image, w": np.float32},
    lambda random, n, m: {
        "image": random.random((n + 4, m + 4), np.float32),
        "w": random.random((5, 5), np.float32),
        "out": blank((n, m), np.float32),
    },
    _filtered,
    small={"n": 67, "m": 131},
    cpu={"n": 2000, "m": 2000},
    gpu={"n": 8000, "m": 8000},
    memory_bound=True,
)

PROBLEMS = [LAPLACIAN, HEAT, FDTD, LATTICE_BOLTZMANN, CONVOLUTION_1D, CONVOLUTION_2D]
