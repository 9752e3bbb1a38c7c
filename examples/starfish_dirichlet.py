"""Laplace's equation inside a starfish: a double layer, GMRES, and the error at every pixel."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import gmres

import kernelgen as kg


def radius(angle):
    return 1 + 0.3 * np.cos(5 * angle)


def exact(points):
    """A harmonic function, whose values on the curve are the boundary data."""
    z = points @ [1, 1j]
    return np.log(abs(z - (1.5 + 1j))) + (z**3).real


def main(folder=Path("output"), small=False):
    curve = kg.Curve.from_function(
        lambda t: radius(2 * np.pi * t) * np.exp(2j * np.pi * t), panels=100, order=10
    )
    layer = kg.LayerPotential(kg.laplace(2).double_layer(), curve, order=10)

    # The limit from inside has the jump in it, so this is the whole equation.
    density, status = gmres(
        layer.as_linear_operator(side="interior"), exact(curve.nodes), rtol=1e-10
    )
    assert status == 0

    x, y = np.meshgrid(*[np.linspace(-1.35, 1.35, 30 if small else 400)] * 2)
    inside = np.hypot(x, y) < radius(np.arctan2(y, x))
    points = np.column_stack([x[inside], y[inside]])
    solution, error = np.full((2, *x.shape), np.nan)
    solution[inside] = layer(density, targets=points)
    error[inside] = abs(solution[inside] - exact(points))
    print(f"the largest error at {len(points):,} points inside is {np.nanmax(error):.1e}")
    assert np.nanmax(error) < 1e-6

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    pictures = {"solution": solution, "log10 of the error": np.log10(error + 1e-16)}
    for axes, (title, values) in zip(figure.subplots(1, 2), pictures.items(), strict=True):
        figure.colorbar(axes.pcolormesh(x, y, values))
        axes.set(title=title, aspect="equal")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "starfish_dirichlet.png", dpi=90)


if __name__ == "__main__":
    main()
