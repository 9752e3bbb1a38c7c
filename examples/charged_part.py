"""The capacitance of a metal part in an STL file, and where on the part its charge sits.

Pass the path of your own file, in millimetres. Without one, this writes the file of a nut.
"""

import itertools
import sys
from pathlib import Path

import meshio
import numpy as np
from matplotlib.figure import Figure
from scipy.sparse import diags_array
from scipy.sparse.linalg import gmres
from scipy.spatial import ConvexHull

import kernelgen as kg

EPSILON_0 = 8.8541878e-3  # pF / mm
CUBE = 0.66067815  # the unit cube's capacitance over 4 pi epsilon_0


def charge_density(surface):
    """The density of charge, over epsilon_0, that holds a conductor at one volt."""
    layer = kg.LayerPotential(kg.laplace(3), surface, tolerance=1e-4)
    # A panel's own potential is in proportion to its width, and the widths differ greatly.
    scaling = diags_array(surface.weights**-0.5)
    volts = np.ones(len(surface.nodes))
    density, status = gmres(layer.as_linear_operator(), volts, M=scaling, rtol=1e-4, restart=200)
    assert status == 0
    return density


def write_nut(path, sides):
    """An M10 nut with no thread, whose hole has so many sides: four rings, joined by triangles."""
    angle = 2 * np.pi * np.arange(sides) / sides
    hexagon, hole = 8 / np.cos(angle % (np.pi / 3) - np.pi / 6), 5
    rings = [
        np.column_stack([radius * np.cos(angle), radius * np.sin(angle), np.full(sides, z)])
        for radius, z in [(hexagon, 0), (hexagon, 8), (hole, 8), (hole, 0)]
    ]
    index = np.arange(4 * sides).reshape(4, sides)
    a, b, c, d = (np.roll(index, by, (0, 1)).ravel() for by in [(0, 0), (1, 0), (1, 1), (0, 1)])
    triangles = np.vstack([np.column_stack([a, b, c]), np.column_stack([a, c, d])])
    meshio.write_points_cells(path, np.vstack(rings), {"triangle": triangles})


def draw(surface, density, title):
    points, triangles, values = surface.triangulated(density)
    figure = Figure(figsize=(6.4, 4.6), layout="constrained")
    axes = figure.add_subplot(projection="3d", elev=35, azim=-75)
    faces = axes.plot_trisurf(*points.T, triangles=triangles, cmap="inferno", antialiased=False)
    mean = np.average(density, weights=surface.weights)
    faces.set(array=values[triangles].mean(axis=1) / mean, clim=(0, 2.5))
    figure.colorbar(faces, label="density of charge over its mean", shrink=0.7, extend="max")
    axes.set_box_aspect(np.ptp(points, axis=0), zoom=1.15)
    axes.set_axis_off()
    axes.set_title(title)
    return figure


def main(folder=Path("output"), small=False, path=None):
    folder.mkdir(exist_ok=True)
    if path is None:
        write_nut(path := folder / "nut.stl", sides=6 if small else 24)
    levels = 1 if small else 3

    corners = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
    cube = kg.Surface.from_triangles(corners, ConvexHull(corners).simplices)
    cube = cube.refined(levels, toward="edges")
    error = abs(cube.weights @ charge_density(cube) / (4 * np.pi * CUBE) - 1)
    print(f"a cube's capacitance is reproduced to {error:.1e}")
    assert error < (2e-2 if small else 2e-3)

    # The density is infinite at an edge, so the triangles there must be thin.
    part = kg.Surface.from_file(path)
    size = np.ptp(part.nodes, axis=0).max() / (1 if small else 16)
    part = part.refined(levels, toward="edges", size=size)
    density = EPSILON_0 * charge_density(part)
    title = f"{Path(path).name} has a capacitance of {part.weights @ density:.4g} pF"
    print(f"{title}, on {part.panels:,} triangles")

    part.save(folder / "charged_part.vtu", density=density)
    draw(part, density, title).savefig(folder / "charged_part.png", dpi=90)


if __name__ == "__main__":
    main(path=sys.argv[1] if len(sys.argv) > 1 else None)
