"""A plane wave of sound scatters off a sound-soft ring, by the combined-field integral equation."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import gmres

import kernelgen as kg


def torus(u, v):
    radius, angle = 1.5 + 0.5 * np.cos(2 * np.pi * v), 2 * np.pi * u
    return radius * np.cos(angle), radius * np.sin(angle), 0.5 * np.sin(2 * np.pi * v)


def draw(ring, x, y, field, title):
    """The plane z = 0, and the half of the ring that rises above it."""
    figure = Figure(figsize=(7, 4.6))
    axes = figure.add_axes((0, 0, 1, 1), projection="3d", elev=40, azim=-80, computed_zorder=False)
    axes.contourf(x, y, field, np.linspace(-2, 2, 42), offset=0, cmap="RdBu", extend="both")
    points, triangles = ring.triangulated()
    above = triangles[points[triangles, 2].mean(axis=1) > 0]
    axes.plot_trisurf(*points.T, triangles=above, color="0.8", antialiased=False, zorder=2)
    axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()), zlim=(-1, 1))
    axes.set_box_aspect((np.ptp(x), np.ptp(y), 2), zoom=1.45)
    axes.set_axis_off()
    for artist in axes.collections:
        artist.set_clip_on(False)
    figure.suptitle(title)
    return figure


def main(folder=Path("output"), small=False):
    k, tolerance = (1.0, 1e-3) if small else (6.0, 1e-4)
    ring = kg.Surface.from_function(torus, (10, 4) if small else (16, 6), order=5 if small else 7)

    # The double layer alone would fail at the resonances of the ring's inside.
    G = kg.helmholtz(3)
    layer = kg.LayerPotential(G.double_layer() - "I*k" * G, ring, tolerance=tolerance)
    equation = layer.as_linear_operator(side="exterior", k=k)

    def solve(boundary_values):
        density, status = gmres(equation, boundary_values, rtol=tolerance, restart=100)
        assert status == 0
        return density

    # Outside, the field of a source inside is known, and checks the solver.
    def point_source(points):
        r = np.linalg.norm(points - [1.5, 0.1, 0], axis=1)
        return np.exp(1j * k * r) / r

    probes = np.array([[0, 0, 0], [1.5, 0, 0.51], [-4, 2, 3]])
    field = layer(solve(point_source(ring.nodes)), targets=probes, k=k)
    error = abs(field / point_source(probes) - 1).max()
    print(f"with {len(ring.nodes):,} nodes, a known field is reproduced to {error:.1e}")
    assert error < 10 * tolerance

    density = solve(-np.exp(1j * k * ring.nodes[:, 0]))
    x, y = np.meshgrid(*(np.linspace(-a, a, (4 if small else 40) * a) for a in (5, 4)))
    points = np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)])
    total = np.exp(1j * k * points[:, 0]) + layer(density, targets=points, k=k)

    title = f"the total field's real part in the ring's plane, k = {k:g}"
    figure = draw(ring, x, y, total.real.reshape(x.shape), title)
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "sound_scattering.png", dpi=90)


if __name__ == "__main__":
    main()
