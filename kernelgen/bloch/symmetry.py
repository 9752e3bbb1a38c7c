"""From a file's asymmetric unit to all the atoms of the cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gemmi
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


def operations(block: Any, constants: np.ndarray) -> np.ndarray:
    """The 4 x 4 matrices, from the listed operations, or else the group's symbol or number."""
    listed = block.texts("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
    hall = block.text("_space_group_name_hall", "_symmetry_space_group_name_hall")
    if listed:
        found = [_operation(text or "?") for text in listed]
    elif hall:
        found = list(gemmi.symops_from_hall(hall))
    else:
        found = list(_named_group(block, constants).operations())
    return np.array([operation.float_seitz() for operation in found])


def _operation(text: str) -> Any:
    try:
        operation = gemmi.Op(text)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot read the symmetry operation {text!r}: {error}") from None
    if abs(operation.det_rot()) != gemmi.Op.DEN**3:
        raise InputError(f"{text!r} is no symmetry operation, since it changes volumes")
    return operation


def _named_group(block: Any, constants: np.ndarray) -> Any:
    name = block.text(
        "_space_group_name_h-m_alt",
        "_symmetry_space_group_name_h-m",
        "_space_group_it_number",
        "_symmetry_int_tables_number",
    )
    if name is None:
        raise InputError(
            "there are no symmetry operations and no space group; if every atom is listed, "
            "add the line: _space_group_name_H-M_alt 'P 1'"
        )
    setting = block.text("_space_group_it_coordinate_system_code")
    *stem, last = name.split()
    # One database's marks for the two origins.
    if stem and last in ("S", "Z"):
        name, setting = " ".join(stem), "1" if last == "S" else "2"
    if name.isdigit() and (numbered := gemmi.find_spacegroup_by_number(int(name))):
        name = numbered.hm
    if setting in ("1", "2") and ":" not in name:
        name = f"{name}:{setting}" if gemmi.find_spacegroup_by_name(f"{name}:{setting}") else name
    group = gemmi.find_spacegroup_by_name(name, constants[3], constants[5])
    if group is None:
        raise InputError(f"unknown space group {name!r}; list its symmetry operations")
    if group.ext in ("1", "2") and ":" not in name:
        raise InputError(
            f"the space group {name!r} has two origins, which give different crystals; "
            f"write '{name}:1' or '{name}:2', or list the symmetry operations"
        )
    return group


def expand(sites: Sequence[Site], matrices: np.ndarray, cell: np.ndarray) -> list[Site]:
    """Each site's images, in the order of the sites and then of the operations."""
    rotations, shifts = matrices[:, :3, :3], matrices[:, :3, 3]
    turns = cell.T @ rotations @ np.linalg.inv(cell.T)
    if np.abs(turns @ turns.mT - np.eye(3)).max() > 0.05:
        raise InputError("the symmetry does not fit the cell's lengths and angles")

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
