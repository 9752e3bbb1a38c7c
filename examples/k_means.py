"""Cluster a million points by k-means, from several starts at once, and keep the best."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kernelgen as kg

STARTS, CLUSTERS = 4, 40
nearest = kg.P2P(kg.Kernel("r**2", 2), reduction=("min", "argmin"))


def means(points, labels, centres):
    """A cluster that has lost all of its points stays where it is."""
    counts = np.bincount(labels, minlength=len(centres))[:, None]
    sums = np.column_stack([np.bincount(labels, axis, len(centres)) for axis in points.T])
    return np.where(counts, sums / np.maximum(counts, 1), centres)


def main(folder=Path("output"), small=False):
    random, n = np.random.default_rng(0), 5000 if small else 10**6
    turn = 3 * np.pi * np.sqrt(random.random(n))
    spiral = turn * np.exp(1j * turn) * random.choice([-1, 1], n)
    points = np.column_stack([spiral.real, spiral.imag]) + 0.5 * random.standard_normal((n, 2))

    # The centres have a batch axis, and the points are broadcast along it.
    centres, costs = points[random.integers(n, size=(STARTS, CLUSTERS))], []
    for _ in range(30):
        squares, labels = nearest(points, centres)
        costs.append(squares.mean(axis=1))
        centres = np.stack([means(points, *each) for each in zip(labels, centres, strict=True)])
    best = costs[-1].argmin()
    print(f"the mean squared distance fell from {costs[0][best]:.3f} to {costs[-1][best]:.3f}")
    assert (np.diff(costs, axis=0) <= 1e-12).all()

    figure = Figure(figsize=(8, 3.8), layout="constrained")
    clusters, history = figure.subplots(1, 2)
    shown = slice(50_000)
    clusters.scatter(*points[shown].T, c=labels[best, shown] % 20, cmap="tab20", s=1, linewidths=0)
    clusters.plot(*centres[best].T, "k.")
    clusters.set(aspect="equal", title="the best clusters")
    history.plot(costs)
    history.set(xlabel="step", ylabel="mean squared distance", title="the four starts")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "k_means.png", dpi=90)


if __name__ == "__main__":
    main()
