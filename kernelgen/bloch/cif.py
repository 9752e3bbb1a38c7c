"""Read the atoms of a whole cell from a CIF file."""

import codecs
import gzip
import math
import os
import re
import zlib
from pathlib import Path
from typing import Any

import gemmi
import numpy as np

from kernelgen.bloch import symmetry
from kernelgen.bloch.cell import cell_vectors, reciprocal
from kernelgen.bloch.scattering import atomic_number
from kernelgen.errors import InputError

_LARGEST_FILE = 2**28
_B_PER_U = 8 * math.pi**2
_COMPONENTS = ["11", "12", "13", "12", "22", "23", "13", "23", "33"]
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)(?:\(\d+\))?", re.ASCII)
# What word processors put in the place of plain characters.
_PLAIN = str.maketrans("\u2212\u2013\u00a0\u2018\u2019\u201c\u201d", "-- ''\"\"", "\ufeff\x1a")


class Block:
    """A data block's columns of text, by tag in lower case with "_" for "."."""

    def __init__(self, block: Any) -> None:
        self.name: str = block.name
        self._columns: dict[str, list[str | None]] = {}
        for item in block:
            tags = item.loop.tags if item.loop else item.pair[:1] if item.pair else ()
            for tag in tags:
                self._columns[tag.lower().replace(".", "_")] = [
                    None if gemmi.cif.is_null(value) else gemmi.cif.as_string(value).strip()
                    for value in block.find_values(tag)
                ]

    def texts(self, *tags: str) -> list[str | None]:
        """The column of the first of these tags that has a value."""
        columns = (self._columns.get(tag, []) for tag in tags)
        return next((column for column in columns if any(column)), [])

    def text(self, *tags: str) -> str | None:
        return next(iter(self.texts(*tags)), None)

    def numbers(self, tag: str, count: int) -> np.ndarray:
        """NaN stands for a value that is left out."""
        texts = self.texts(tag) or [None] * count
        if len(texts) != count:
            raise InputError(f"{tag} has {len(texts)} values, where {count} are expected")
        values = []
        for text in texts:
            match = _NUMBER.fullmatch(text or "")
            if text and not (match and math.isfinite(float(match[1]))):
                raise InputError(f"{tag} is {text!r}; write a number such as 0.25 or 0.2500(3)")
            values.append(float(match[1]) if match else math.nan)
        return np.array(values)


def read(path: str | os.PathLike[str], name: str | None) -> tuple[np.ndarray, ...]:
    """Return the fields of a `Crystal`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"from_cif takes a file's path, not {type(path).__name__}")
    try:
        return _atoms(_structure(_text(Path(path)), name))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, RuntimeError, EOFError, zlib.error) as error:
        message = re.sub(r"^(?:string|data):(\d+)\S*", r"line \1:", str(error))
        raise InputError(f"{path}: {message}") from None


def _text(path: Path) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
        data = stream.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise InputError(f"the file is larger than the limit of {_LARGEST_FILE} bytes")
    encoding = "utf-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif 0 in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = re.sub(r"\r*\n|\r", "\n", text.translate(_PLAIN))
    start = re.search(r"(?im)^[ \t]*data_", text)
    if start is None:
        raise InputError("this is not a CIF file, since no line starts with data_")
    # Blank lines stand for what comes before, so that messages count the file's own lines.
    text = "\n" * text.count("\n", 0, start.start()) + text[start.start() :]
    # Other characters occur only in names and remarks, where gemmi refuses some.
    return re.sub(r"[^\t\n -~]", "?", text) + "\n"


def _structure(text: str, name: str | None) -> Block:
    # Level 0 lets repeated tags and block names pass, as files from journals have them.
    blocks = map(Block, gemmi.cif.read_string(text, check_level=0))
    found = [block for block in blocks if block.texts("_atom_site_fract_x")]
    if not found:
        raise InputError("there are no atoms with fractional coordinates (_atom_site_fract_x)")
    chosen = [block for block in found if name is None or block.name.lower() == str(name).lower()]
    if len(chosen) != 1:
        names = ", ".join(block.name for block in found)
        raise InputError(f"choose one block of the structures {names}, with block= or --block")
    return chosen[0]


def _atoms(block: Block) -> tuple[np.ndarray, ...]:
    tags = [f"_cell_length_{k}" for k in "abc"]
    tags += [f"_cell_angle_{k}" for k in ("alpha", "beta", "gamma")]
    constants = np.concatenate([block.numbers(tag, 1) for tag in tags])
    if np.isnan(constants[:3]).any():
        raise InputError(f"there is no {tags[int(np.isnan(constants).argmax())]}")
    constants = np.nan_to_num(constants, nan=90)
    cell = cell_vectors(constants)

    count = len(block.texts("_atom_site_fract_x"))
    labels = block.texts("_atom_site_label") or [None] * count
    symbols = block.texts("_atom_site_type_symbol") or [None] * count
    flags = block.texts("_atom_site_calc_flag") or [None] * count
    if not len(labels) == len(symbols) == len(flags) == count:
        raise InputError("the atoms' labels, symbols and coordinates are not in one loop")
    positions = np.stack([block.numbers(f"_atom_site_fract_{k}", count) for k in "xyz"], axis=1)
    occupancies = np.nan_to_num(block.numbers("_atom_site_occupancy", count), nan=1)
    tensors = _displacements(block, cell, labels)

    sites = []
    for k in range(count):
        if (flags[k] or "").lower() == "dum":
            continue
        if np.isnan(positions[k]).any():
            raise InputError(f"the atom {labels[k] or k + 1} lacks a coordinate")
        element = _element(symbols[k], labels[k])
        sites.append(symmetry.Site(element, positions[k], tensors[k], occupancies[k]))
    atoms = symmetry.expand(sites, symmetry.operations(block, constants), cell)
    return cell, *map(np.array, zip(*atoms, strict=True))


def _element(symbol: str | None, label: str | None) -> int:
    """From a symbol such as Fe3+, or else from a label such as Si1, Ow2 or C12A."""
    letters = re.match("[A-Za-z]*", symbol or label or "")
    name = letters[0] if letters else ""
    if name.lower().startswith("wat") or name in ("OH", "OW", "Ow", "Oh"):
        return 8
    guesses = [name] if symbol else [name[:2], name[:1]]
    known = (guess for guess in guesses if gemmi.Element(guess).atomic_number)
    return atomic_number(next(known, symbol or label))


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
    names = block.texts("_atom_site_aniso_label") or labels
    places = {str(label).lower(): k for k, label in enumerate(labels)}
    for form, factor in forms.items():
        columns = [block.numbers(f"_atom_site_aniso_{form}_{k}", len(names)) for k in _COMPONENTS]
        for row, values in enumerate(np.stack(columns, axis=1)):
            # Some programs write zeros for an isotropic atom.
            if not np.nan_to_num(values).any():
                continue
            place = row if names is labels else places.get(str(names[row]).lower())
            if place is None or np.isnan(values).any():
                fault = "belong to no atom" if place is None else "are incomplete"
                raise InputError(f"the anisotropic displacements of {names[row]} {fault}")
            tensors[place] = cell.T @ (factor * values.reshape(3, 3)) @ cell
    return np.asarray(tensors)
