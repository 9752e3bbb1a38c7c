"""What every reader of particles returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from kernelgen.errors import InputError

#: What files call the charges. Of several, the first in this list is taken.
_CHARGE_NAMES = ("charge", "charges", "q", "initial_charges")


@dataclass(frozen=True, eq=False, repr=False)
class Particles:
    """The particles of one frame of a file, as `read_particles` returns them.

    Lengths and charges are in the file's own units. `len` gives the number of particles, n.

    Attributes:
        positions: The coordinates, (n, dim), in float64.
        data: The file's other columns by name, each (n,) or (n, k). The charges are under
            "charge", if the file has any.
        cell: The lattice vectors as rows, (dim, dim), or None.
        periodic: Whether the particles repeat along each lattice vector, or None with no cell.

    >>> import numpy as np, kernelgen as kg
    >>> kg.Particles(np.eye(3), {"charge": np.array([-0.8, 0.4, 0.4])})
    <3 particles in 3D, with charge>
    """

    positions: np.ndarray
    data: dict[str, np.ndarray] = field(default_factory=dict)
    cell: np.ndarray | None = None
    periodic: tuple[bool, ...] | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        parts = [f"{len(self):,} particles in {self.positions.shape[-1]}D"]
        parts += ["in a cell"] * (self.cell is not None)
        parts += [f"with {', '.join(self.data)}"] * bool(self.data)
        return f"<{', '.join(parts)}>"


def by_name(columns: Iterable[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The columns, with the charges under "charge" whatever the file calls them."""
    data: dict[str, np.ndarray] = {}
    for name, values in columns:
        if name in data:
            raise InputError(f"more than one column is named {name}")
        data[name] = values
    found = (name for alias in _CHARGE_NAMES for name in data if name.lower() == alias)
    # A q of several columns is a quaternion.
    found = (name for name in found if name.lower() != "q" or data[name].ndim == 1)
    if (written := next(found, None)) is None:
        return data
    charges = data.pop(written)
    if charges.ndim != 1 or charges.dtype.kind not in "iuf":
        raise InputError(f"the column {written} must hold one number for each particle")
    return {"charge": charges.astype(float)} | data


def check_finite(values: np.ndarray, what: str, lines: Iterable[int] | None = None) -> None:
    """`values` has a row for each particle, and `lines` has each one's line in the file."""
    for row in np.argwhere(~np.isfinite(values))[:1, 0]:
        place = f"particle {row + 1}" if lines is None else f"line {list(lines)[row]}"
        raise InputError(f"{place} has a NaN or an infinity as its {what}")


def checked(
    positions: np.ndarray,
    data: dict[str, np.ndarray],
    lines: Iterable[int] | None = None,
    cell: np.ndarray | None = None,
    periodic: tuple[bool, ...] | None = None,
) -> Particles:
    """Raises InputError unless a sum could use the coordinates, the charges and the cell."""
    check_finite(positions, "coordinate", lines)
    if "charge" in data:
        check_finite(data["charge"], "charge", lines)
    if cell is None or periodic is None:
        return Particles(positions, data)
    if not np.isfinite(cell).all():
        raise InputError("the cell holds a NaN or an infinity")
    cell = cell.copy()
    # Slabs and wires are often saved with zeros for the directions in which they do not repeat.
    is_missing = ~cell.any(axis=1) & ~np.array(periodic)
    if is_missing.all():
        return Particles(positions, data)
    given = cell[~is_missing]
    if np.linalg.matrix_rank(given) < len(given):
        raise InputError(f"the cell has no volume; its vectors are {cell.tolist()}")
    cell[is_missing] = np.linalg.svd(given)[2][len(given) :]
    return Particles(positions, data, cell, periodic)
