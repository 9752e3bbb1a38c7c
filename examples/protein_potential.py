"""A protein's screened electrostatic potential, on the surface that water can reach.

    python examples/protein_potential.py [FILE.pqr]

With no file it builds a made-up peptide: an ideal alpha helix with plausible partial charges.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from scipy.spatial import KDTree

import kernelgen as kg

#: In angstroms: a water molecule's radius, and the lengths of Bjerrum and Debye in 0.15 M salt.
PROBE, BJERRUM, DEBYE = 1.4, 7.1, 7.9

SEQUENCE = "AEEAAEEAAAAAAKKAAKKA"
RESIDUES = {"A": ("ALA", 0), "E": ("GLU", -1), "K": ("LYS", 1)}
#: Each atom's partial charge and radius. SC stands for the charged end of a side chain.
ATOMS = {
    "N": (-0.47, 1.85),
    "H": (0.31, 0.6),
    "CA": (0.16, 2.0),
    "CB": (0.0, 2.0),
    "C": (0.51, 1.9),
    "O": (-0.51, 1.7),
}


def next_atom(a, b, c, length, angle, torsion):
    """The atom bonded to c, from its bond's length and angle, and its torsion about b-c."""
    angle, torsion = np.radians([angle, torsion])
    along, normal = c - b, np.cross(b - a, c - b)
    along, normal = along / np.linalg.norm(along), normal / np.linalg.norm(normal)
    across = np.cos(torsion) * np.cross(normal, along) + np.sin(torsion) * normal
    return c + length * (np.sin(angle) * across - np.cos(angle) * along)


def write_helix(path, phi=-57, psi=-47):
    previous, n, ca = np.array([[-0.7, 1.13, 0], [0, 0, 0], [1.46, 0, 0]])
    lines = ["REMARK   1 A made-up model, and no measured structure"]
    for number, letter in enumerate(SEQUENCE, 1):
        residue, side_charge = RESIDUES[letter]
        c = next_atom(previous, n, ca, 1.52, 111, phi)
        cb = next_atom(previous, n, ca, 1.53, 110, phi - 122)
        h = next_atom(c, ca, n, 1.0, 119, phi + 180)
        o = next_atom(n, ca, c, 1.23, 121, psi + 180)
        places = zip(ATOMS, (n, h, ca, cb, c, o), strict=True)
        atoms = [(name, place, *ATOMS[name]) for name, place in places]
        if side_charge:
            atoms.append(("SC", next_atom(n, ca, cb, 3.0, 140, 180), side_charge, 2.0))
        for name, (x, y, z), charge, radius in atoms:
            lines.append(
                f"ATOM  {len(lines):5}  {name:3} {residue} A{number:4}    "
                f"{x:8.3f}{y:8.3f}{z:8.3f}{charge:8.4f}{radius:7.4f}"
            )
        following = next_atom(n, ca, c, 1.33, 116, psi)
        previous, n, ca = c, following, next_atom(ca, c, following, 1.46, 122, 180)
    path.write_text("\n".join([*lines, "END\n"]))


def spiral(count):
    """Directions that cover the sphere evenly."""
    z, turn = 1 - (2 * np.arange(count) + 1) / count, np.pi * (3 - 5**0.5) * np.arange(count)
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z])


def accessible_surface(centres, radii, per_atom):
    """The points of each atom's sphere that lie in no other, and their normals."""
    directions, tree, points, normals = spiral(per_atom), KDTree(centres), [], []
    for centre, radius in zip(centres, radii, strict=True):
        near = tree.query_ball_point(centre, radius + radii.max())
        offsets = centres[near] - centre
        squares = radius**2 - 2 * radius * directions @ offsets.T + (offsets**2).sum(axis=1)
        normals.append(directions[(squares > radii[near] ** 2 - 1e-9).all(axis=1)])
        points.append(centre + radius * normals[-1])
    return np.concatenate(points), np.concatenate(normals)


def check(potential, x, charges):
    """The mean over a sphere around all the charges has a closed form."""
    distances = np.linalg.norm(x, axis=1) / DEBYE
    radius = 1.2 * DEBYE * distances.max() + 5
    terms = charges * np.sinc(1j * distances / np.pi).real * np.exp(-radius / DEBYE) / radius
    mean, exact = potential(radius * spiral(20_000)).mean(), BJERRUM * terms.sum()
    print(f"the mean on a sphere around it is {mean:.6f} kT/e, and should be {exact:.6f}")
    assert abs(mean - exact) < 1e-5 * BJERRUM * abs(terms).sum()


def draw(points, normals, spacing, u, title):
    figure = Figure(figsize=(7, 6), layout="compressed")
    figure.suptitle(title)
    scale = ScalarMappable(CenteredNorm(halfrange=np.quantile(abs(u), 0.99)), colormaps["RdBu"])
    views = figure.subplots(2)
    dot = max(2.5, 1.7 * spacing * 180 / np.ptp(points[:, 1]))  # a view is 180 points high
    for axes, side, name in zip(views, (1, -1), ("front", "back"), strict=True):
        order = np.argsort(side * points[:, 2])
        shown = order[side * normals[order, 2] > 0]
        light = 0.55 + 0.45 * side * normals[shown, 2:]
        colours = scale.to_rgba(u[shown])[:, :3] * light
        axes.scatter(points[shown, 0], side * points[shown, 1], dot**2, colours, linewidths=0)
        axes.set(aspect="equal", ylabel=f"{name}, Å")
    figure.colorbar(scale, ax=views, label="potential, kT/e", shrink=0.7)
    return figure


def main(folder=Path("output"), small=False, path=None):
    folder.mkdir(exist_ok=True)
    if path is None:
        write_helix(path := folder / "made_up_helix.pqr")
    protein = kg.read_particles(path)
    charges, radii = protein.data["charge"], protein.data["radius"]
    # The picture looks along the shortest axis.
    x = protein.positions - protein.positions.mean(axis=0)
    axes = np.linalg.eigh(x.T @ x)[1][:, ::-1]
    x = x @ (axes * np.linalg.det(axes))

    per_atom = 100 if small else max(100, min(4000, 600_000 // len(x)))
    points, normals = accessible_surface(x, radii + PROBE, per_atom)
    print(
        f"{len(x):,} atoms of total charge {charges.sum():z.2f} e; {len(points):,} surface points"
    )

    # Debye and Hückel's potential, as if salt water filled the protein too.
    screened = kg.P2P(kg.Kernel("bjerrum * exp(-r / debye) / r", dim=3))

    def potential(targets):
        return screened(targets, x, charges, bjerrum=BJERRUM, debye=DEBYE)

    u = potential(points)
    print(f"the potential there runs from {u.min():.2f} to {u.max():.2f} kT/e")
    r = np.linalg.norm(points[::500, None] - x, axis=2)
    np.testing.assert_allclose(u[::500], BJERRUM * np.exp(-r / DEBYE) / r @ charges, atol=1e-11)
    check(potential, x, charges)
    spacing = (radii.mean() + PROBE) * np.sqrt(4 * np.pi / per_atom)
    figure = draw(points, normals, spacing, u, Path(path).name)
    figure.savefig(folder / "protein_potential.png", dpi=90)


if __name__ == "__main__":
    main(path=sys.argv[1] if len(sys.argv) > 1 else None)
