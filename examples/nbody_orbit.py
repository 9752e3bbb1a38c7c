"""Two star clusters orbit each other under softened gravity. Leapfrog keeps their energy."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kernelgen as kg


def main(folder=Path("output"), small=False):
    n, steps, dt = (100, 200, 0.005) if small else (2000, 3000, 0.005)
    random = np.random.default_rng(0)
    side = np.repeat([1, -1], n // 2)[:, None]
    x = 0.2 * random.normal(size=(n, 3)) + side * [1, 0, 0]
    v = 0.45 * random.normal(size=(n, 3)) + side * [0, 0.33, 0]
    mass = np.full(n, 1 / n)

    G = 4 * np.pi * kg.plummer(3).subs(eps=0.05)
    gravity = kg.P2P([G, G.gradient()], exclude_self=True)

    energies, centres = [], []
    depth, pull = gravity(x, x, mass)
    for _ in range(steps):
        energies.append(mass @ ((v * v).sum(axis=1) - depth) / 2)
        centres.append(np.median(x.reshape(2, -1, 3), axis=1))
        v += dt / 2 * pull
        x += dt * v
        depth, pull = gravity(x, x, mass)
        v += dt / 2 * pull
    drift = np.array(energies) / energies[0] - 1
    print(f"over {steps} steps the energy changes by at most {abs(drift).max():.1e} of itself")
    assert abs(drift).max() < 1e-3

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    sky, history = figure.subplots(1, 2)
    sky.scatter(*x.T[:2], s=1, c=side.ravel(), cmap="coolwarm")
    sky.plot(*np.array(centres).T[:2].transpose(0, 2, 1), color="black", linewidth=0.7)
    sky.set(xlim=(-2, 2), ylim=(-2, 2), aspect="equal", title="the stars, and each cluster's path")
    history.plot(dt * np.arange(steps), drift)
    history.set(xlabel="time", title="relative change of the energy")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "nbody_orbit.png", dpi=90)


if __name__ == "__main__":
    main()
