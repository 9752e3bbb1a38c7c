"""Read the atoms of a whole cell from a CIF file."""

import math
import os
import re
import zlib
from pathlib import Path

import numpy as np

from kernelgen.bloch.cell import cell_vectors, reciprocal
from kernelgen.bloch.cif import composition, space_groups, symmetry
from kernelgen.bloch.cif.block import Block, read_blocks
from kernelgen.errors import InputError, warn_caller

_B_PER_U = 8 * math.pi**2
_COMPONENTS = ["11", "12", "13", "12", "22", "23", "13", "23", "33"]


def read_cif(path: str | os.PathLike[str], name: str | None) -> tuple[np.ndarray, ...]:
    """Return the fields of a `Crystal`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"from_cif takes a file's path, not {type(path).__name__}")
    try:
        block = _structure(read_blocks(Path(path)), name)
        fields = _atoms(block)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, RuntimeError, EOFError, zlib.error) as error:
        message = re.sub(r"^(?:string|data):(\d+)\S*", r"line \1:", str(error))
        raise InputError(f"{path}: {message}") from None
    for doubt in dict.fromkeys(block.doubts):
        warn_caller(f"{path}: {doubt}")
    return fields


def _structure(blocks: list[Block], name: str | None) -> Block:
    found = [block for block in blocks if block.has("_atom_site_fract_x")]
    if not found:
        is_cartesian = any(block.has("_atom_site_cartn_x") for block in blocks)
        raise InputError(
            "there are no atoms with fractional coordinates (_atom_site_fract_x)"
            + "; Cartesian ones, as in files from the PDB, are not read" * is_cartesian
        )
    chosen = [block for block in found if name is None or block.name.lower() == str(name).lower()]
    if len(chosen) != 1:
        names = ", ".join(block.name for block in found)
        raise InputError(f"choose one block of the structures {names}, with block= or --block")
    return chosen[0]


def _cell_constants(block: Block) -> np.ndarray:
    tags = [f"_cell_length_{k}" for k in "abc"]
    tags += [f"_cell_angle_{k}" for k in ("alpha", "beta", "gamma")]
    constants = np.concatenate([block.numbers(tag, 1) for tag in tags])
    if np.isnan(constants[:3]).any():
        raise InputError(f"there is no {tags[int(np.isnan(constants).argmax())]}")
    constants = np.nan_to_num(constants, nan=90)
    volume = np.linalg.det(cell_vectors(constants))
    stated = block.stated("_cell_volume")
    if stated and abs(volume - stated) > 0.01 * stated + 0.5:
        block.doubts.append(
            f"the cell's lengths and angles give a volume of {volume:.6g}, "
            f"and _cell_volume is {stated:g}"
        )
    return constants


def _atoms(block: Block) -> tuple[np.ndarray, ...]:
    constants = _cell_constants(block)
    cell = cell_vectors(constants)
    count = len(block.raw("_atom_site_fract_x"))
    labels, symbols, flags = (
        block.texts(*tags) or [None] * count
        for tags in (
            ["_atom_site_label", "_atom_site_label_atom_id", "_atom_site_id"],
            ["_atom_site_type_symbol"],
            ["_atom_site_calc_flag"],
        )
    )
    if not len(labels) == len(symbols) == len(flags) == count:
        raise InputError("the atoms' labels, symbols and coordinates are not in one loop")
    positions = np.stack([block.numbers(f"_atom_site_fract_{k}", count, 0) for k in "xyz"], axis=1)
    occupancies = np.nan_to_num(block.numbers("_atom_site_occupancy", count), nan=1)
    tensors = _displacements(block, cell, labels)

    chemistry = composition.Chemistry(block)
    sites = []
    for k in range(count):
        if (flags[k] or "").lower() == "dum":
            continue
        if np.isnan(positions[k]).any():
            raise InputError(f"the atom {labels[k] or k + 1} lacks a coordinate")
        sites += [
            symmetry.Site(element, positions[k], tensors[k], occupancies[k], share)
            for element, share in chemistry.elements_of(symbols[k], labels[k])
        ]
    atoms = symmetry.expand(sites, space_groups.operations(block, constants), cell)
    elements, positions, tensors, occupancies, shares = map(np.array, zip(*atoms, strict=True))
    chemistry.check(elements, occupancies * shares)
    return cell, elements, positions, tensors, occupancies * shares


def _displacements(block: Block, cell: np.ndarray, labels: list[str | None]) -> np.ndarray:
    """Cartesian U: anisotropic where the file has that, else isotropic, else zero."""
    u, b = (block.numbers(f"_atom_site_{k}_iso_or_equiv", len(labels)) for k in "ub")
    tensors = np.nan_to_num(np.where(np.isnan(u), b / _B_PER_U, u))[:, None, None] * np.eye(3)
    lengths = np.linalg.norm(reciprocal(cell), axis=1)
    # Each form's factor to U*, the tensor in exp(-2 pi^2 h^T U* h).
    forms = {
        "beta": 1 / (2 * math.pi**2),
        "b": np.outer(lengths, lengths) / _B_PER_U,
        "u": np.outer(lengths, lengths),
    }
    names, owners = _tensor_owners(block, labels)
    for form, factor in forms.items():
        columns = [
            block.numbers(f"_atom_site_aniso_{form}_{k}", len(names), 0 if k[0] != k[1] else np.nan)
            for k in _COMPONENTS
        ]
        for name, places, values in zip(names, owners, np.stack(columns, axis=1), strict=True):
            # Some programs write zeros for an isotropic atom.
            if not np.nan_to_num(values).any():
                continue
            if not places or np.isnan(values).any():
                fault = "are incomplete" if places else "belong to no atom"
                raise InputError(f"the anisotropic displacements of {name} {fault}")
            tensors[places] = cell.T @ (factor * values.reshape(3, 3)) @ cell
            if block.raw("_atom_site_cartn_x") and np.tril(cell, -1).any():
                block.doubts.append(
                    "the anisotropic displacements are read in the reciprocal axes, as the CIF "
                    "dictionary has them; beside Cartesian coordinates they may be Cartesian"
                )
    return np.asarray(tensors)


def _tensor_owners(
    block: Block, labels: list[str | None]
) -> tuple[list[str | None], list[list[int]]]:
    """The name of each row of anisotropic displacements, and the atoms that it belongs to."""
    names = block.texts("_atom_site_aniso_label")
    if not names and (names := block.texts("_atom_site_aniso_id")):
        labels = block.texts("_atom_site_id") or labels
    if not names or names == labels:
        return labels, [[k] for k in range(len(labels))]
    atoms, rows = _places(labels), _places(names)
    alike = _places([_loose(label) for label in labels])
    owners: list[list[int]] = []
    for row, name in enumerate(names):
        places = atoms.get(name) or alike.get(_loose(name), [])
        if len(places) == len(rows[name]):
            places = [places[rows[name].index(row)]]
        elif len(places) > 1 and len(rows[name]) > 1:
            raise InputError(
                f"{len(places)} atoms and {len(rows[name])} rows of anisotropic displacements are "
                f"labelled {name}; give each atom its own label"
            )
        elif len(places) > 1:
            block.doubts.append(
                f"{len(places)} atoms are labelled {name}, and all get that label's anisotropic "
                "displacements"
            )
        elif places:
            block.doubts.append(
                f"{name} has {len(rows[name])} rows of anisotropic displacements; the last is used"
            )
        owners.append(places)
    return names, owners


def _loose(label: str | None) -> str:
    """Databases spell one label as O-H1 and Oh1, or as O(1) and O1."""
    return re.sub(r"[-_()]", "", str(label).lower())


def _places(names: list[str | None]) -> dict[str | None, list[int]]:
    places: dict[str | None, list[int]] = {}
    for k, name in enumerate(names):
        places.setdefault(name, []).append(k)
    return places
