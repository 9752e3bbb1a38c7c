"""Melt a Lennard-Jones crystal in a periodic box, and measure the liquid's radial distribution."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kernelgen as kg

# In units of the atoms' size, well depth and mass. This is liquid argon near its triple point.
DENSITY, TEMPERATURE, CUTOFF, TIME_STEP = 0.84, 0.75, 2.5, 0.005
EDGES = np.linspace(0, 4.5, 181)


def crystal(side):
    """A face-centred cubic one of side**3 unit cells, and its period."""
    period = side * (4 / DENSITY) ** (1 / 3)
    corners = np.indices((side,) * 3).reshape(3, -1, 1).T
    basis = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])[:, None] / 2
    return (corners + basis).reshape(-1, 3) * period / side, period


def numpy_force(x, atom, period):
    d = x[atom] - x
    d -= period * np.round(d / period)
    r = np.linalg.norm(d, axis=1)
    near = (r > 0) & (r <= CUTOFF)
    return (48 / r[near] ** 14 - 24 / r[near] ** 8) @ d[near]


def radial_distribution(x, period):
    """The atoms in each shell about an atom, over those that a gas would have there."""
    neighbours = kg.NearField(kg.Kernel("1", 3), EDGES[-1], period, exclude_self=True)
    i, j, shifts = neighbours.pairs(x, x)
    r = np.linalg.norm(x[i] - x[j] - period * shifts, axis=1)
    return np.histogram(r, EDGES)[0] / (len(x) * DENSITY * 4 / 3 * np.pi * np.diff(EDGES**3))


def main(folder=Path("output"), small=False):
    (x, period), steps = crystal(4 if small else 10), 200 if small else 1000
    # Shifted, so that the energy does not jump when a pair crosses the cutoff.
    V = kg.Kernel("4*(r**-12 - r**-6)", dim=3) - 4 * (CUTOFF**-12 - CUTOFF**-6)
    near = kg.NearField([V / 2, -V.gradient()], CUTOFF, period)

    v = np.random.default_rng(0).normal(size=x.shape)
    v -= v.mean(axis=0)
    force, energies, distributions = near(x, x)[1], [], []
    # Melt it, cool it, and then leave it alone.
    for temperature in (3, TEMPERATURE, None):
        for step in range(steps):
            v *= (temperature / np.mean(v**2)) ** 0.5 if temperature else 1
            v += TIME_STEP / 2 * force
            x += TIME_STEP * v
            potential, force = near(x, x)
            v += TIME_STEP / 2 * force
            if not temperature and step % 50 == 0:
                energies.append(potential.mean() + 1.5 * np.mean(v**2))
                distributions.append(radial_distribution(x, period))

    r, g = (EDGES[1:] + EDGES[:-1]) / 2, np.mean(distributions, axis=0)
    print(f"{len(x):,} atoms, with an energy of {energies[0]:.4f} ± {np.ptp(energies):.4f} each")
    print(f"g(r) peaks at {g.max():.2f}, for r = {r[g.argmax()]:.2f}")
    assert np.ptp(energies) < 5e-3
    for atom in (0, len(x) // 2, len(x) - 1):
        np.testing.assert_allclose(force[atom], numpy_force(x, atom, period), atol=1e-10)

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    layer, curve = figure.subplots(1, 2, width_ratios=(1, 1.25))
    shown = x[:, 2] % period < 1
    dots = layer.scatter(*(x[shown, :2] % period).T, c=potential[shown], s=130)
    figure.colorbar(dots, label="potential energy")
    layer.set(aspect="equal", title="one layer of the liquid", xlabel="x", ylabel="y")
    curve.axhline(1, color="0.8")
    curve.plot(r, g)
    curve.set(title="radial distribution", xlabel="r", ylabel="g(r)", xlim=(0, r[-1]), ylim=0)
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "lennard_jones.png", dpi=90)


if __name__ == "__main__":
    main()
