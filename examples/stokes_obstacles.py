"""Stokes flow through a channel with obstacles: its streamlines, and the drag on each obstacle."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import cumulative_trapezoid

import kernelgen as kg

CENTERS = np.array([[-1.8, 0.25], [-0.6, -0.35], [0.6, 0.3], [1.8, -0.2]])


def circle(t):
    return np.exp(2j * np.pi * t)


def channel(tolerance):
    """The fluid's boundary. Part 0 is the wall, and the obstacles follow."""
    a, b, c, d = CENTERS @ [1, 1j]
    options = {"panels": 6, "tolerance": tolerance}
    obstacles = [
        kg.Curve.from_function(lambda t: a + 0.3 * circle(t), **options),
        kg.Curve.polygon(b + 0.36 * circle(np.arange(4) / 4), **options),
        kg.Curve.from_function(lambda t: c + 0.35 * circle(t) + 0.15j * circle(-t), **options),
        kg.Curve.from_function(
            lambda t: d + (0.33 + 0.08 * circle(3 * t).real) * circle(t), **options
        ),
    ]
    wall = kg.Curve.polygon([(-3, -1), (3, -1), (3, 1), (-3, 1)], tolerance=tolerance, panels=32)
    return kg.Curve.union([wall, *(obstacle.reversed() for obstacle in obstacles)])


def draw(curve, x, y, velocity, drags):
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    axes = figure.subplots()
    speed = axes.pcolormesh(x, y, np.linalg.norm(velocity, axis=2))
    figure.colorbar(speed, label="speed", shrink=0.8, pad=0.02)
    # Along a streamline, the flux that passes below it is constant. In all it is 4/3.
    below = cumulative_trapezoid(velocity[..., 0], y, axis=0, initial=0)
    axes.contour(x, y, below, np.linspace(0.02, 1.313, 17), colors="white", linewidths=0.6)
    for part, (center, drag) in enumerate(zip(CENTERS, drags, strict=True), 1):
        axes.fill(*curve.nodes[curve.parts == part].T, color="0.9", zorder=2)
        axes.text(*center, f"{drag:.1f}", ha="center", va="center")
    axes.set(title="flow from left to right, and the drag on each obstacle", aspect="equal")
    return figure


def main(folder=Path("output"), small=False):
    tolerance = 1e-3 if small else 1e-6
    curve = channel(tolerance)

    # The double layer alone exerts no force, so it could not hold an obstacle still.
    stokeslet = kg.stokeslet(2).subs(mu=1)
    layer = kg.LayerPotential(stokeslet - kg.stresslet(2), curve, tolerance=tolerance)
    # No layer has a net flux through the boundary. A term of rank one makes up the lost rank.
    flux = curve.weights[:, None] * curve.normals
    matrix = layer.matrix(side="interior") + np.outer(curve.normals, flux)

    def solve(velocity):
        """The density, and the force of the fluid on each obstacle."""
        density = np.linalg.solve(matrix, velocity.ravel()).reshape(-1, 2)
        # The single layer's density is the force on the fluid.
        forces = [-np.bincount(curve.parts, curve.weights * column) for column in density.T]
        return density, np.transpose(forces)[1:]

    # Point forces inside the obstacles make a known flow, which pushes back on each as hard.
    pushes = np.array([[1.0, 0.0], [0.5, -1.0], [-1.0, 2.0], [0.0, 1.0]])
    _, forces = solve(kg.P2P(stokeslet)(curve.nodes, CENTERS, pushes))
    error = abs(forces + pushes).max()
    print(f"with {len(curve.nodes):,} nodes, known forces are reproduced to {error:.1e}")
    assert error < 10 * tolerance

    # A parabolic flow enters and leaves at the ends. The fluid sticks to all else.
    inflow = (1 - curve.nodes[:, 1] ** 2) * (curve.parts == 0)
    density, forces = solve(np.outer(inflow, [1, 0]))
    for center, (drag, lift) in zip(CENTERS, forces, strict=True):
        print(f"the obstacle at x = {center[0]:4} has drag {drag:.3f} and lift {lift:.3f}")

    x, y = np.meshgrid(*(np.linspace(-a, a, (8 if small else 120) * a) for a in (3, 1)))
    points = np.stack([x, y], axis=-1)
    in_fluid = curve.contains(points.reshape(-1, 2)).reshape(x.shape)
    velocity = np.zeros_like(points)
    velocity[in_fluid] = layer(density, targets=points[in_fluid])
    folder.mkdir(exist_ok=True)
    draw(curve, x, y, velocity, forces[:, 0]).savefig(folder / "stokes_obstacles.png", dpi=90)


if __name__ == "__main__":
    main()
