"""A plane wave scatters off a sound-soft kite, by the combined-field integral equation."""

from pathlib import Path

import matplotlib.path
import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import gmres

import kernelgen as kg


def kite(t):
    angle = 2 * np.pi * t
    return np.cos(angle) + 0.65 * np.cos(2 * angle) - 0.65, 1.5 * np.sin(angle)


def main(folder=Path("output"), small=False):
    k = 3.0 if small else 10.0
    curve = kg.Curve.from_function(kite, panels=40 if small else 80, order=8)

    # The double layer alone would fail at the resonances of the kite's inside.
    G = kg.helmholtz(2)
    layer = kg.LayerPotential(G.double_layer() - "I*k" * G, curve, order=8)
    equation = layer.as_linear_operator(side="exterior", k=k)

    def solve(boundary_values):
        density, status = gmres(equation, boundary_values, rtol=1e-7, restart=100)
        assert status == 0
        return density

    # Outside, the field of a source inside is known, and checks the solver.
    source, far = [[0.1, 0.2]], [[3.0, 1.0], [-2.0, 2.5]]
    density = solve(kg.P2P(G)(curve.nodes, source, k=k))
    error = abs(layer(density, targets=far, k=k) / kg.P2P(G)(far, source, k=k) - 1).max()
    print(f"a known field is reproduced to {error:.1e}")
    assert error < 1e-4

    density = solve(-np.exp(1j * k * curve.nodes[:, 0]))
    x, y = np.meshgrid(*(np.linspace(-a, a, (4 if small else 50) * a) for a in (6, 4)))
    points = np.column_stack([x.ravel(), y.ravel()])
    total = np.exp(1j * k * points[:, 0]) + layer(density, targets=points, k=k)
    total[matplotlib.path.Path(curve.nodes).contains_points(points)] = np.nan

    figure = Figure(figsize=(7, 4.8), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(x, y, total.real.reshape(x.shape), cmap="RdBu", vmin=-2, vmax=2)
    axes.fill(*curve.nodes.T, color="0.3")
    axes.set(title=f"the total field's real part, k = {k:g}", aspect="equal")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "helmholtz_scattering.png", dpi=90)


if __name__ == "__main__":
    main()
