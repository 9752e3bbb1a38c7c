"""Read the sources, with their strengths, and the targets of the command `sum`."""

from pathlib import Path

import numpy as np

from kernelgen.errors import InputError, warn_caller
from kernelgen.io.particles.columns import plain
from kernelgen.io.particles.files import read_file
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.record import Particles, check_finite
from kernelgen.io.particles.table import TableFile, wrong_dimension


def read_sources(
    path: Path, strength: str | None = None, frames: FrameChoice | None = None
) -> tuple[Particles, np.ndarray]:
    """The particles and their strengths, (n,). Raises InputError.

    `strength` is the name of a column, or "1", or None for the charges.
    """

    def with_charges(table: TableFile) -> Particles:
        try:
            particles = table.charges()
        except InputError:
            # It may be whole, and only lack the charges.
            if table.is_point_list or table.columns.header is not None:
                return table.particles()
            raise
        if _has_three_unnamed(table) and table.is_point_list:
            warn_caller(
                f"the three columns of {path} are read as x, y and q in 2D; if they are x, y and "
                "z, add --strength 1"
            )
        return particles

    def with_all_columns(table: TableFile) -> Particles:
        if not table.is_point_list and _has_three_unnamed(table):
            raise InputError(
                "with --strength, three columns with no names may be x, y, q or x, y, z; name "
                "them, as with the header x,y,z"
            )
        return table.particles()

    from_table = with_charges if strength is None else with_all_columns
    particles = read_file(path, frames or FrameChoice(), from_table)
    try:
        return particles, _strengths(particles, strength)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_targets(path: Path, dim: int, frames: FrameChoice | None = None) -> np.ndarray:
    """The points, (m, dim). Raises InputError."""

    def from_table(table: TableFile) -> Particles:
        try:
            return table.points(dim)
        except InputError:
            if table.is_point_list:
                return table.particles()
            raise

    points = read_file(path, frames or FrameChoice(), from_table).positions
    if points.shape[1] != dim:
        raise InputError(f"{path}: {wrong_dimension(dim)}")
    return points


def _has_three_unnamed(table: TableFile) -> bool:
    return table.columns.header is None and table.columns.width == 3


def _strengths(particles: Particles, strength: str | None) -> np.ndarray:
    if strength is None and "charge" in particles.data:
        return particles.data["charge"]
    if strength == "1":
        return np.ones(len(particles))
    numeric = {
        name: values
        for name, values in particles.data.items()
        if values.ndim == 1 and values.dtype.kind in "biufc"
    }
    cure = "give --strength 1" + f", or one of the columns {', '.join(numeric)[:400]}" * bool(
        numeric
    )
    if strength is None:
        raise InputError(f"the file has no charges, as no column is named q or charge; {cure}")
    # c_stress[1] is not c_stress[2], so a bracket counts as a unit only if nothing else fits.
    names = (
        [name for name in particles.data if name == strength]
        or [name for name in particles.data if name.lower() == strength.lower()]
        or [name for name in particles.data if name == plain(strength)]
        or [name for name in particles.data if (name, plain(strength)) == ("charge", "q")]
    )
    if len(names) != 1:
        raise InputError(f"no column is named {strength}; {cure}")
    if names[0] not in numeric:
        raise InputError(f"the column {strength} is not one number for each particle; {cure}")
    values = numeric[names[0]]
    check_finite(values, names[0])
    return values.astype(np.result_type(values, float))
