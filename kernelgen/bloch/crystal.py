"""The atoms of one unit cell."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelgen.bloch import scattering
from kernelgen.bloch.cell import cell_vectors
from kernelgen.bloch.checks import finite
from kernelgen.bloch.cif.reader import read_cif
from kernelgen.errors import InputError
from kernelgen.interop.eager import eager_methods


@eager_methods
@dataclass(frozen=True, eq=False, repr=False)
class Crystal:
    """Every atom of the cell, with no symmetry left to apply. Its arrays are read-only."""

    #: The rows a, b and c. May be given as (a, b, c, alpha, beta, gamma), in degrees.
    cell: Any
    #: Atomic numbers, (atoms,). May be given as symbols.
    elements: Any
    #: Fractional coordinates, (atoms, 3).
    positions: Any
    #: Cartesian mean-square displacements U, (atoms, 3, 3). May be given as isotropic values.
    displacements: Any = 0.0
    #: (atoms,). May be given as one value.
    occupancies: Any = 1.0

    def __post_init__(self) -> None:
        positions = finite(self.positions, "positions")
        if positions.ndim != 2 or positions.shape[1] != 3 or not positions.size:
            raise InputError(f"positions must have shape (atoms, 3), not {positions.shape}")
        displacements = finite(self.displacements, "displacements")
        if displacements.ndim < 2:
            displacements = displacements[..., None, None] * np.eye(3)
        elements = np.array(self.elements, object)
        numbers = np.reshape([*map(scattering.atomic_number, elements.flat)], elements.shape)
        values = {"cell": cell_vectors(self.cell), "positions": positions}
        for name, array, shape in (
            ("elements", numbers, ()),
            ("displacements", displacements, (3, 3)),
            ("occupancies", finite(self.occupancies, "occupancies"), ()),
        ):
            if array.shape not in (shape, (len(positions), *shape)):
                raise InputError(
                    f"{name} has shape {np.shape(getattr(self, name))}, for {len(positions)} "
                    "atoms; give one value for all, or one for each"
                )
            values[name] = np.broadcast_to(array, (len(positions), *shape))
        if values["occupancies"].min() < 0:
            raise InputError("an occupancy is negative")
        for name, array in values.items():
            object.__setattr__(self, name, array)

    @classmethod
    def from_cif(cls, path: str | os.PathLike[str], block: str | None = None) -> Crystal:
        """Read a CIF file and apply its symmetry. `block` picks one of several structures.

        Warns where something had to be guessed, or the file contradicts itself.
        """
        return cls(*read_cif(path, block))

    @property
    def volume(self) -> float:
        return abs(float(np.linalg.det(self.cell)))

    def replace(self, **changes: Any) -> Crystal:
        """A copy with other `positions`, `displacements` or any other field."""
        if unknown := changes.keys() - vars(self).keys():
            raise InputError(f"a crystal has {', '.join(vars(self))}, and no {unknown.pop()}")
        return replace(self, **changes)

    def structure_factors(self, hkl: Any, *, device: Any = None) -> np.ndarray:
        """Return F at each (h, k, l) in the last axis, divided by the cell's volume."""
        indices = finite(hkl, "hkl")
        if indices.shape[-1:] != (3,):
            raise InputError(f"hkl must have 3 entries in its last axis, not {indices.shape}")
        factors = scattering.structure_factors(self, indices.reshape(-1, 3), device)
        return factors.reshape(indices.shape[:-1])

    def __repr__(self) -> str:
        return f"<Crystal of {len(self.positions)} atoms in {self.volume:.6g} cubic angstroms>"
