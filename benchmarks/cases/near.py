"""Near fields in molecular dynamics and SPH. Every call gets other positions than the last."""

import itertools
from functools import partial

import numpy as np
import scipy.spatial

import kernelgen as kg
from benchmarks.cases.potentials import on
from benchmarks.harness import Case, Race, check_close, device_of

NEIGHBOURS = 50
#: Lennard-Jones units: a dense liquid, with the cutoff that gives it so many neighbours.
DENSITY = 0.8
CUTOFF = (NEIGHBOURS / DENSITY * 3 / (4 * np.pi)) ** (1 / 3)
FORCE = -kg.Kernel("4*(r**-12 - r**-6)", 3).gradient()
WENDLAND = kg.Kernel("21/(2*pi*h**3) * (1 - r/h)**4 * (1 + 4*r/h)", 3, target_data={"h": 1})


def liquid(n):
    """A few frames of n atoms in no order, strewn about a lattice, and the period."""
    random, period = np.random.default_rng(0), (n / DENSITY) ** (1 / 3)
    side = int(np.ceil(n ** (1 / 3)))
    sites = random.permutation(np.indices((side,) * 3).reshape(3, -1).T)[:n]
    x = (sites + random.uniform(0.2, 0.8, sites.shape)) * period / side
    return [(x + random.normal(0, 0.01, x.shape)) % period for _ in range(3)], period


def in_turn(function, frames):
    frames = itertools.cycle(frames)
    return lambda: function(next(frames))


def forces_of(i, d, n):
    """From each pair once, with its two atoms in the rows of i."""
    s2 = 1 / np.einsum("ij,ij->i", d, d)
    s6 = s2 * s2 * s2
    pushes = (24 * s2 * s6 * (2 * s6 - 1)) * d.T
    return np.transpose([np.bincount(i[0], f, n) - np.bincount(i[1], f, n) for f in pushes])


def by_numba(period):
    from benchmarks.peers.numba_cells import lennard_jones_forces

    return lambda x: lennard_jones_forces(x, period, CUTOFF)


def by_vesin(period):
    import vesin

    search = vesin.NeighborList(cutoff=CUTOFF, full_list=False)

    def forces(x):
        i, j, d = search.compute(x, period * np.eye(3), True, "ijD", copy=False)
        return forces_of(np.array([j, i], int), d, len(x))

    return forces


def by_kdtree(period):
    def forces(x):
        i = scipy.spatial.cKDTree(x, boxsize=period).query_pairs(CUTOFF, output_type="ndarray").T
        d = x[i[0]] - x[i[1]]
        return forces_of(i, d - period * np.round(d / period), len(x))

    return forces


def forces_against(peer, n):
    frames, period = liquid(n)
    near = kg.NearField(FORCE, CUTOFF, period, device=device_of("cpu"))
    return Race(
        in_turn(lambda x: near(x, x), frames),
        in_turn(peer(period), frames),
        lambda ours, peer: check_close(ours, peer, 1e-12, "kernelgen"),
        n * NEIGHBOURS,
    )


def laplace_against_kdtree(n):
    random = np.random.default_rng(0)
    x, q = random.random((n, 3)), random.random(n)
    cutoff = (NEIGHBOURS / n * 3 / (4 * np.pi)) ** (1 / 3)

    def peer():
        i, j = scipy.spatial.cKDTree(x).query_pairs(cutoff, output_type="ndarray").T
        d = x[i] - x[j]
        G = 1 / np.sqrt(np.einsum("ij,ij->i", d, d))
        return (np.bincount(i, G * q[j], n) + np.bincount(j, G * q[i], n)) / (4 * np.pi)

    return Race(
        partial(kg.NearField(kg.laplace(3), cutoff, device=device_of("cpu")), x, x, q),
        peer,
        lambda ours, peer: check_close(ours, peer, 1e-13, "kernelgen"),
        n * NEIGHBOURS,
    )


def pairs_against_vesin(n):
    import vesin

    frames, period = liquid(n)
    near = kg.NearField(FORCE, CUTOFF, period, exclude_self=True, device=device_of("cpu"))
    search = vesin.NeighborList(cutoff=CUTOFF, full_list=True)

    def check(*lists):
        ours, peer = (np.column_stack([i.astype(int), j.astype(int), s]) for i, j, s in lists)
        np.testing.assert_array_equal(ours[np.lexsort(ours.T)], peer[np.lexsort(peer.T)])

    return Race(
        in_turn(lambda x: near.pairs(x, x), frames),
        in_turn(lambda x: search.compute(x, period * np.eye(3), True, "ijS", copy=False), frames),
        check,
        n * NEIGHBOURS,
    )


def plummer_against_uniform(device, n):
    """Each particle's cutoff holds the same number of neighbours, as SPH codes arrange."""
    random = np.random.default_rng(0)
    directions = random.normal(size=(n, 3))
    radii = (random.random(n) ** (-2 / 3) - 1) ** -0.5
    x = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    tree = scipy.spatial.cKDTree(x)
    h = tree.query(x, [NEIGHBOURS], workers=-1)[0][:, 0]
    r = tree.query(x[:1000], NEIGHBOURS)[0] / h[:1000, None]
    exact = 21 / (2 * np.pi * h[:1000] ** 3) * ((1 - r) ** 4 * (1 + 4 * r)).sum(axis=1)

    even, cutoff = random.random((n, 3)), (NEIGHBOURS / n * 3 / (4 * np.pi)) ** (1 / 3)
    adaptive, uniform = (
        kg.NearField(WENDLAND, c, device=device_of(device)) for c in (None, cutoff)
    )
    x, h, even, masses, same_h = on(device, x, h, even, np.ones(n), np.full(n, cutoff))
    return Race(
        lambda: adaptive(x, x, masses, h=h, target_cutoff=h),
        lambda: uniform(even, even, masses, h=same_h),
        lambda ours, _: check_close(ours[:1000] / exact, np.ones(1000), 1e-13, "kernelgen"),
        n * NEIGHBOURS,
    )


def sum_against_bound(kernel, formula, n, dtype):
    """The peer has made its search beforehand, so the difference is the cost of that."""
    import cupy

    frames, period = liquid(n)
    first, q = frames[0].astype(dtype).astype(float), np.random.default_rng(0).random(n)
    d = first[:8, None] - first
    d -= np.dtype(dtype).type(period) * np.round(d / period)
    r = np.linalg.norm(d, axis=2, keepdims=True)
    r[(r == 0) | (r > CUTOFF)] = np.inf
    exact = q @ formula(d, r)
    *frames, q = (cupy.asarray(each, dtype) for each in (*frames, q))
    near, tolerance = kg.NearField(kernel, CUTOFF, period), 1e-5 if dtype == "float32" else 1e-12
    return Race(
        in_turn(lambda x: near(x, x, q), frames),
        partial(near.bind(frames[0], frames[0]), q),
        lambda ours, _: check_close(ours[:8], exact.ravel(), tolerance, "kernelgen"),
        n * NEIGHBOURS,
    )


CASES = [
    *(
        Case(
            "near field, Lennard-Jones forces, 100,000 atoms",
            "cpu",
            name,
            goal,
            partial(forces_against, peer, 10**5),
        )
        for name, peer, goal in (
            ("Numba cell list", by_numba, 2),
            ("vesin and NumPy", by_vesin, 5),
            ("cKDTree and NumPy", by_kdtree, 5),
        )
    ),
    Case(
        "near field, 1 / r, 1,000,000 points",
        "cpu",
        "cKDTree and NumPy",
        3,
        partial(laplace_against_kdtree, 10**6),
    ),
    Case(
        "near field, pairs, 100,000 atoms", "cpu", "vesin", 1, partial(pairs_against_vesin, 10**5)
    ),
    *(
        Case(
            "near field, SPH density, Plummer sphere of 1,000,000",
            device,
            "kernelgen, uniform",
            goal,
            partial(plummer_against_uniform, device, 10**6),
        )
        for device, goal in (("cpu", 1 / 3), ("gpu", None))
    ),
    *(
        Case(
            f"near field, {title}, {dtype}, {n:,} atoms",
            "gpu",
            "kernelgen, bound",
            None,
            partial(sum_against_bound, kernel, formula, n, dtype),
        )
        for title, kernel, formula in (
            ("1 / r", kg.Kernel("1/r", 3), lambda d, r: 1 / r),
            ("Lennard-Jones forces", FORCE, lambda d, r: (48 / r**14 - 24 / r**8) * d),
        )
        for n in (30_000, 4_000_000)
        for dtype in ("float32", "float64")
    ),
]
