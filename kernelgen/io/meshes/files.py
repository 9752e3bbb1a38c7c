"""Read the triangles in a mesh file, and write triangles with values at their vertices."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.drafts import replacing
from kernelgen.io.meshes import formats
from kernelgen.io.meshes.polygons import triangles_of

MAX_BYTES = 2**30

_READERS = {
    ".stl": ("STL", formats.read_stl),
    ".obj": ("OBJ", formats.read_obj),
    ".ply": ("PLY", formats.read_ply),
    ".msh": ("Gmsh", formats.read_gmsh),
}


class Mesh(NamedTuple):
    #: (v, 3), in the precision of the file's numbers.
    vertices: np.ndarray
    #: (t, 3), in the order of the file's faces.
    triangles: np.ndarray
    #: How far two copies of a vertex may be apart, if the file has few decimal digits.
    rounding: float


def read_mesh(path: str | os.PathLike[str]) -> Mesh:
    path = _as_path(path)
    try:
        return _read(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_mesh(
    path: str | os.PathLike[str],
    vertices: np.ndarray,
    triangles: np.ndarray,
    values: Mapping[str, np.ndarray],
) -> None:
    """Each of the values has a row for each vertex."""
    import meshio

    path = _as_path(path)
    if path.suffix.lower() != ".vtu":
        raise InputError(f"the file's name must end in .vtu, which ParaView opens, unlike {path}")
    mesh = meshio.Mesh(vertices, [("triangle", triangles)], point_data=_real_fields(values))
    try:
        with replacing(path) as stream, tempfile.TemporaryDirectory() as folder:
            # meshio writes to names alone.
            meshio.vtu.write(draft := Path(folder, "mesh.vtu"), mesh)
            with draft.open("rb") as written:
                shutil.copyfileobj(written, stream)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name, not a {type(path).__name__}")
    return Path(path)


def _read(path: Path) -> Mesh:
    size = path.stat().st_size
    if path.suffix.lower() not in _READERS:
        raise InputError(f"a mesh file's name must end in one of {', '.join(_READERS)}")
    if size > MAX_BYTES:
        raise InputError(f"the file has more than {MAX_BYTES:,} bytes; export a coarser mesh")
    (name, reader), data = _READERS[path.suffix.lower()], path.read_bytes()
    if not data or data.isspace():
        raise InputError("the file is empty")
    try:
        vertices, blocks = reader(data)
    except InputError:
        raise
    except Exception as error:
        # meshio has no one kind of error for a damaged file.
        cause = f" ({type(error).__name__}: {str(error)[:200]})" if str(error) else ""
        raise InputError(f"the file is damaged or cut short, or is not {name}{cause}") from error
    if not blocks:
        raise InputError(f"the file has no {name} faces, and points or lines make no surface")
    if vertices.shape[1:] != (3,):
        raise InputError("the file has no vertices with x, y and z")
    return Mesh(vertices, _triangles(vertices, blocks), _rounding(vertices))


def _triangles(vertices: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """Faces with equally many corners are split together, since a file may alternate kinds."""
    widths = np.repeat([block.shape[1] for block in blocks], [len(block) for block in blocks])
    is_finite, pieces, owners = np.isfinite(vertices).all(axis=1), [], []
    for width in np.unique(widths):
        faces = np.vstack([block for block in blocks if block.shape[1] == width])
        numbers = np.flatnonzero(widths == width)
        is_wrong = ((faces < 0) | (faces >= len(vertices))).any(axis=1)
        if is_wrong.any():
            raise InputError(
                f"face {numbers[is_wrong][0]}, counted from 0, has a vertex that is not among the "
                f"file's {len(vertices):,}"
            )
        if (is_wrong := ~is_finite[faces].all(axis=1)).any():
            raise InputError(
                f"face {numbers[is_wrong][0]}, counted from 0, has a vertex that is not finite"
            )
        pieces.append(triangles_of(vertices, faces).reshape(-1, 3))
        owners.append(np.repeat(numbers, width - 2))
    return np.asarray(np.vstack(pieces)[np.argsort(np.concatenate(owners), kind="stable")])


def _rounding(vertices: np.ndarray) -> float:
    """The last decimal place of the largest coordinates, taken to have at least 6 digits."""
    sizes = abs(vertices[np.isfinite(vertices)].astype(float))
    if sizes.max() < 1e-100:
        return 0
    decade = 10 ** np.floor(np.log10(sizes.max()))
    leading, slack = (
        sizes[sizes >= decade] / decade,
        10 * np.finfo(np.result_type(vertices, "f")).eps,
    )
    decimals = next((n for n in range(5, 15) if abs(leading.round(n) - leading).max() < slack), 15)
    return float(1.5 * decade / 10**decimals)


def _real_fields(values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    fields: dict[str, np.ndarray] = {}
    for name, array in values.items():
        # meshio puts a name into its XML as it is, in the locale's encoding.
        escaped = escape(name).encode("ascii", "xmlcharrefreplace").decode()
        if not name or not name.isprintable():
            raise InputError(f"a value's name must be printable text, not {name!r}")
        array = array.reshape(len(array), -1) if array.ndim > 2 else array
        halves = {"_real": array.real, "_imag": array.imag}
        for suffix, half in (halves if array.dtype.kind == "c" else {"": array}).items():
            if escaped + suffix in fields:
                raise InputError(f"two values would be saved as {name + suffix}; rename one")
            fields[escaped + suffix] = np.ascontiguousarray(half)
    return fields
