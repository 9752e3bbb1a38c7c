"""The atoms of one unit cell."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.bloch import scattering
from kernelgen.bloch.cell import cell_vectors
from kernelgen.bloch.checks import finite
from kernelgen.bloch.cif.reader import read_cif
from kernelgen.errors import InputError
from kernelgen.interop.eager import eager_methods
from kernelgen.runtime.selection import Request


@eager_methods
@dataclass(frozen=True, init=False, eq=False, repr=False)
class Crystal:
    """Every atom of one unit cell, with no symmetry left to apply. Lengths are in angstroms.

    Each argument becomes a read-only array of the same name, in the first form given here.

    Args:
        cell: The vectors a, b and c as rows, of shape (3, 3). Or (a, b, c, alpha, beta, gamma),
            with the angles in degrees.
        elements: Atomic numbers, of shape (atoms,). Or symbols, or one element for all atoms.
        positions: Fractional coordinates, of shape (atoms, 3).
        displacements: Cartesian mean-square displacements U, of shape (atoms, 3, 3). Or isotropic
            values, of shape (atoms,), or one tensor or value for all atoms.
        occupancies: Of shape (atoms,), or one value for all atoms.

    Raises:
        InputError: An array has another shape or is not finite, the cell has no volume, an element
            is unknown, or an occupancy is negative.

    >>> from kernelgen.bloch import Crystal
    >>> salt = Crystal((4, 4, 4, 90, 90, 90), ["Cs", "Cl"], [[0, 0, 0], [0.5, 0.5, 0.5]])
    >>> salt
    <Crystal of 2 atoms in 64 cubic angstroms>
    >>> salt.structure_factors([(1, 0, 0), (1, 1, 0)], device="cpu").shape
    (2,)
    """

    cell: np.ndarray
    elements: np.ndarray
    positions: np.ndarray
    displacements: np.ndarray = cast(np.ndarray, 0.0)  # noqa: RUF009
    occupancies: np.ndarray = cast(np.ndarray, 1.0)  # noqa: RUF009

    def __init__(
        self,
        cell: ArrayLike,
        elements: ArrayLike,
        positions: ArrayLike,
        displacements: ArrayLike = 0.0,
        occupancies: ArrayLike = 1.0,
    ) -> None:
        positions = finite(positions, "positions")
        if positions.ndim != 2 or positions.shape[1] != 3 or not positions.size:
            raise InputError(f"positions must have shape (atoms, 3), not {positions.shape}")
        tensors = finite(displacements, "displacements")
        if tensors.ndim < 2:
            tensors = tensors[..., None, None] * np.eye(3)
        symbols = np.array(elements, object)
        numbers = np.reshape([*map(scattering.atomic_number, symbols.flat)], symbols.shape)
        values = {"cell": cell_vectors(cell), "positions": positions}
        for name, given, array, shape in (
            ("elements", elements, numbers, ()),
            ("displacements", displacements, tensors, (3, 3)),
            ("occupancies", occupancies, finite(occupancies, "occupancies"), ()),
        ):
            if array.shape not in (shape, (len(positions), *shape)):
                raise InputError(
                    f"{name} has shape {np.shape(given)}, for {len(positions)} "
                    "atoms; give one value for all, or one for each"
                )
            values[name] = np.broadcast_to(array, (len(positions), *shape))
        if values["occupancies"].min() < 0:
            raise InputError("an occupancy is negative")
        for name, array in values.items():
            object.__setattr__(self, name, array)

    @classmethod
    def from_cif(cls, path: str | os.PathLike[str], block: str | None = None) -> Crystal:
        """Read a CIF file and apply its symmetry.

        Args:
            path: The file. It may be compressed, with a name that ends in `.gz`.
            block: The name of a data block, where the file has several structures.

        Raises:
            InputError: The file cannot be read, or does not give one whole structure.

        Warns:
            UserWarning: Something had to be guessed, or the file contradicts itself.
        """
        return cls(*read_cif(path, block))

    @property
    def volume(self) -> float:
        """The cell's volume, in cubic angstroms."""
        return abs(float(np.linalg.det(self.cell)))

    def replace(self, **changes: ArrayLike) -> Crystal:
        """A copy with some fields changed.

        Args:
            **changes: Any of the constructor's arguments, such as `positions=`.

        Raises:
            InputError: A crystal has no such field, or the constructor refuses the value.
        """
        if unknown := changes.keys() - vars(self).keys():
            raise InputError(f"a crystal has {', '.join(vars(self))}, and no {unknown.pop()}")
        return type(self)(**{**vars(self), **changes})

    def structure_factors(self, hkl: ArrayLike, *, device: Request = None) -> np.ndarray:
        """The structure factors for electrons, divided by the cell's volume.

        Args:
            hkl: Miller indices, of shape (..., 3).
            device: Where the sums run, as for an operator. It must have float64.

        Returns:
            A complex array of shape (...).

        Raises:
            InputError: `hkl` has another shape, or is not finite.
            DeviceError: No device fits the request.
        """
        indices = finite(hkl, "hkl")
        if indices.shape[-1:] != (3,):
            raise InputError(f"hkl must have 3 entries in its last axis, not {indices.shape}")
        factors = scattering.structure_factors(self, indices.reshape(-1, 3), device)
        return factors.reshape(indices.shape[:-1])

    def __repr__(self) -> str:
        return f"<Crystal of {len(self.positions)} atoms in {self.volume:.6g} cubic angstroms>"
