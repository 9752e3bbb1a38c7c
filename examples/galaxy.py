"""A cold disc of a million stars breaks up into arms. Each step is one fast multipole sum."""

from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from tqdm import trange

import kernelgen as kg

DISC_MASS = 0.3


def main(folder=Path("output"), small=False):
    n, steps, dt = (500, 20, 0.04) if small else (1_000_000, 300, 0.04)
    G = kg.Kernel("1/sqrt(r**2 + 0.03**2)", 3)
    gravity = kg.FMM([G, G.gradient()], tolerance=1e-3, exclude_self=True, dtype="float32")
    mass = np.full(n, DISC_MASS / n)

    def energy_and_pull(x):
        """Of the stars themselves, and of a fixed halo of dark matter."""
        depth, pull = gravity(x, x, mass)
        halo = 1 / np.sqrt((x * x).sum(axis=1) + 1)
        return -mass @ (depth / 2 + halo), pull - x * halo[:, None] ** 3

    # An exponential disc, whose stars start near circular orbits.
    random = np.random.default_rng(0)
    radius, angle = random.gamma(2, 0.45, (n, 1)), 2 * np.pi * random.random(n)
    outward = np.column_stack([np.cos(angle), np.sin(angle), np.zeros(n)])
    x = radius * outward + random.normal(size=(n, 1)) * [0, 0, 0.02]
    potential, pull = energy_and_pull(x)
    speed = np.sqrt(np.abs((x * pull).sum(axis=1, keepdims=True)))
    v = speed * (np.cross([0, 0, 1], outward) + 0.06 * random.normal(size=(n, 3)))

    energies = []
    for _ in trange(steps, disable=None):
        energies.append(potential + mass @ (v * v).sum(axis=1) / 2)
        v += dt / 2 * pull
        x += dt * v
        potential, pull = energy_and_pull(x)
        v += dt / 2 * pull
    drift = np.array(energies) / energies[0] - 1
    exact = kg.P2P(G.gradient())(x[:200], x, mass)
    error = np.linalg.norm(gravity(x, x, mass)[1][:200] - exact) / np.linalg.norm(exact)
    print(f"the forces err by {error:.1e}, and the energy changes by {abs(drift).max():.1e}")
    assert error < 1e-3
    assert abs(drift).max() < 1e-3

    figure = Figure(figsize=(9, 4.4), layout="constrained")
    sky, history = figure.subplots(1, 2)
    counts = np.histogram2d(x[:, 1], x[:, 0], 400, [[-2.5, 2.5]] * 2)[0]
    sky.imshow(counts + 1, "magma", norm=LogNorm(), origin="lower", extent=[-2.5, 2.5] * 2)
    sky.set(title=f"{n:,} stars after {steps} steps")
    history.plot(dt * np.arange(steps), drift)
    history.set(xlabel="time", title="relative change of the energy")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "galaxy.png", dpi=90)


if __name__ == "__main__":
    main()
