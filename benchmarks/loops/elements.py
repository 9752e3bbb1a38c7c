"""Small dense operators on each element of a mesh."""

import numpy as np

from benchmarks.loops.problem import Problem, Sample, blank, some_rows


def _physical_gradient(D, u, geometry, n):
    rows = some_rows(n)
    gradient = np.einsum("xre,rij,ej->xei", geometry[:, :, rows], D, u[rows], optimize=True)
    return {"out": Sample(np.s_[:, rows], gradient)}


# Nodal discontinuous Galerkin, on cubic tetrahedra.
DG_GRADIENT = Problem(
    "dg_gradient",
    "{[e, i, j, r, x, s]: 0 <= e < n and 0 <= i, j < 20 and 0 <= r, x, s < 3}",
    """
    for e, i
        <> du[r] = sum(j, D[r, i, j]*u[e, j])
        out[x, e, i] = sum(s, geometry[x, s, e]*du[s])
    end
    """,
    {"D, u, geometry": np.float32},
    lambda random, n: {
        "D": random.standard_normal((3, 20, 20), np.float32),
        "u": random.random((n, 20), np.float32),
        "geometry": random.random((3, 3, n), np.float32),
        "out": blank((3, n, 20), np.float32),
    },
    _physical_gradient,
    small={"n": 211},
    cpu={"n": 50_000},
    gpu={"n": 1_500_000},
    memory_bound=True,
)


def _stiffness(D, u, G, n):
    rows = some_rows(n)
    u, G = u[rows], G[rows]
    out = np.einsum("li,eljk->eijk", D, G[:, 0] * np.einsum("il,eljk->eijk", D, u))
    out += np.einsum("lj,eilk->eijk", D, G[:, 1] * np.einsum("jl,eilk->eijk", D, u))
    out += np.einsum("lk,eijl->eijk", D, G[:, 2] * np.einsum("kl,eijl->eijk", D, u))
    return {"out": Sample(rows, out)}


# The stiffness matrix of spectral elements of degree 7, on a mesh of boxes.
SPECTRAL_LAPLACIAN = Problem(
    "spectral_laplacian",
    [
        "{[e]: 0 <= e < n}",
        "{[i, j, k, l1, l2, l3]: 0 <= i, j, k, l1, l2, l3 < 8}",
        "{[a, b, c, m]: 0 <= a, b, c, m < 8}",
    ],
    """
    for e
        for i, j, k
            <> ur[i, j, k] = G[e, 0, i, j, k]*sum(l1, D[i, l1]*u[e, l1, j, k])
            <> us[i, j, k] = G[e, 1, i, j, k]*sum(l2, D[j, l2]*u[e, i, l2, k])
            <> ut[i, j, k] = G[e, 2, i, j, k]*sum(l3, D[k, l3]*u[e, i, j, l3])
        end
        out[e, a, b, c] = sum(m, D[m, a]*ur[m, b, c] + D[m, b]*us[a, m, c] + D[m, c]*ut[a, b, m])
    end
    """,
    {"D, u, G": np.float64},
    lambda random, n: {
        "D": random.standard_normal((8, 8)),
        "u": random.random((n, 8, 8, 8)),
        "G": random.random((n, 3, 8, 8, 8)),
        "out": blank((n, 8, 8, 8), np.float64),
    },
    _stiffness,
    small={"n": 37},
    cpu={"n": 2000},
    gpu={"n": 30_000},
    memory_bound=True,
)

PROBLEMS = [DG_GRADIENT, SPECTRAL_LAPLACIAN]
