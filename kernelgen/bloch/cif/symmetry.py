"""From a file's asymmetric unit to all the atoms of the cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError

# Images this near, in angstroms, are one atom on a special position with rounded coordinates.
_ROUNDING = 0.1
# Up to this distance they are one atom too, unless their occupancies let them take turns.
_OVERLAP = 0.4


class Site(NamedTuple):
    element: int
    position: np.ndarray
    displacement: np.ndarray
    occupancy: float
    #: The element's part of the occupancy, on a site of mixed type.
    share: float = 1.0


def misfit(matrices: np.ndarray, cell: np.ndarray) -> float:
    """How far the 4 x 4 operations are from keeping lengths in this cell."""
    turns = cell.T @ matrices[:, :3, :3] @ np.linalg.inv(cell.T)
    return float(np.abs(turns @ turns.mT - np.eye(3)).max())


def expand(sites: Sequence[Site], matrices: np.ndarray, cell: np.ndarray) -> list[Site]:
    """Each site's images, in the order of the sites and then of the operations."""
    rotations, shifts = matrices[:, :3, :3], matrices[:, :3, 3]
    turns = cell.T @ rotations @ np.linalg.inv(cell.T)

    def offsets(points: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gaps = (points - origin + 0.5) % 1 - 0.5
        return gaps, np.linalg.norm(gaps @ cell, axis=1)

    atoms: list[Site] = []
    places: dict[int, np.ndarray] = {}
    for site in sites:
        reach = _OVERLAP if site.occupancy > 0.5 else _ROUNDING
        gaps, distances = offsets(rotations @ site.position + shifts, site.position)
        fixed = distances < reach
        position = site.position + gaps[fixed].mean(axis=0)
        displacement = (turns[fixed] @ site.displacement @ turns[fixed].mT).mean(axis=0)
        images = (rotations @ position + shifts) % 1
        # A file may list an image of an earlier site as a site of its own.
        earlier = places.get(site.element, np.empty((0, 3)))
        if site.occupancy > 0.5 and (offsets(earlier, position)[1] < _ROUNDING).any():
            continue
        kept = [k for k, x in enumerate(images) if (offsets(images[:k], x)[1] >= reach).all()]
        atoms += [
            site._replace(position=images[k], displacement=turns[k] @ displacement @ turns[k].T)
            for k in kept
        ]
        if site.occupancy > 0.5:
            places[site.element] = np.concatenate([earlier, images[kept]])
    if not atoms:
        raise InputError("there are only dummy atoms")
    return atoms
