"""QBX on the unit sphere, whose single layer divides a harmonic of degree n by 2n + 1."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kernelgen as kg


def on_sphere(z, angle):
    ring = np.sqrt(1 - z * z)
    return np.column_stack(
        [(ring * np.cos(angle)).ravel(), (ring * np.sin(angle)).ravel(), z.ravel()]
    )


def harmonic(points):
    """Of degree 4."""
    return ((points @ [1, 1j, 0]) ** 3).real * points[:, 2]


def main(folder=Path("output"), small=False):
    n = 64
    heights, weights = np.polynomial.legendre.leggauss(n)
    sources = on_sphere(*np.meshgrid(heights, np.pi * np.arange(2 * n) / n))
    weights = np.tile(weights, 2 * n) * np.pi / n

    size = 8 if small else 100
    latitude, longitude = np.meshgrid(
        np.linspace(-np.pi / 2, np.pi / 2, size), np.linspace(-np.pi, np.pi, 2 * size)
    )
    targets = on_sphere(np.sin(latitude), longitude)
    potential = kg.QBX(kg.laplace(3), order=6)(
        targets, sources, weights * harmonic(sources), centers=0.7 * targets
    )
    error = abs(potential - harmonic(targets) / 9)
    print(f"the largest error on the sphere is {error.max():.1e}")
    assert error.max() < 1e-10

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.add_subplot(projection="mollweide", title="the single layer")
    figure.colorbar(
        axes.pcolormesh(
            longitude, latitude, potential.reshape(latitude.shape), cmap="RdBu", shading="gouraud"
        )
    )
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "sphere_layer.png", dpi=90)


if __name__ == "__main__":
    main()
