"""Lennard-Jones forces in a periodic box, with a cutoff, checked against NumPy."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kernelgen as kg

CUTOFF, SPACING = 2.5, 1.1


def numpy_force(x, atom, period):
    d = x[atom] - x
    d -= period * np.round(d / period)
    r = np.linalg.norm(d, axis=1)
    near = (r > 0) & (r <= CUTOFF)
    return (48 / r[near] ** 14 - 24 / r[near] ** 8) @ d[near]


def main(folder=Path("output"), small=False):
    side = 6 if small else 40
    period = side * SPACING
    lattice = SPACING * np.indices((side,) * 3).reshape(3, -1).T
    x = lattice + 0.03 * np.random.default_rng(0).normal(size=lattice.shape)

    V = kg.Kernel("4*(r**-12 - r**-6)", dim=3)
    energy, force = kg.NearField([V / 2, -V.gradient()], CUTOFF, period)(x, x)
    print(f"{len(x):,} atoms, with an energy of {energy.mean():.4f} each")

    for atom in (0, len(x) // 2, len(x) - 1):
        np.testing.assert_allclose(force[atom], numpy_force(x, atom, period), atol=1e-11)
    assert abs(force.sum(axis=0)).max() < 1e-8

    figure = Figure(figsize=(5.5, 4.8), layout="constrained")
    axes, shown = figure.subplots(), (lattice[:, 2] == 0) & (lattice.max(axis=1) < 15)
    figure.colorbar(axes.scatter(*x[shown].T[:2], c=energy[shown], s=120), label="energy")
    axes.quiver(*x[shown].T[:2], *force[shown].T[:2])
    axes.set(aspect="equal", title="forces in one layer of a warm crystal")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "lennard_jones.png", dpi=90)


if __name__ == "__main__":
    main()
