"""The records that PDB and PQR files share: the models, and the crystal's cell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelgen.errors import InputError, warn_caller
from kernelgen.io.particles.rows import Lines, Rows, as_float, as_floats, quoted

_RECORD = re.compile(r"\s*(ATOM|HETATM|MODEL|ENDMDL|END|CRYST1|SCALE[123]|MTRIX1)(?![A-Z_])", re.I)


@dataclass
class Model:
    atoms: Rows
    #: The latest line of each record that bears on the cell, after its number.
    crystal: dict[str, tuple[int, str]]


def models(lines: Lines) -> Iterator[Model]:
    """A frame ends at ENDMDL, or at END, which is how VMD separates them."""
    numbers: list[int] = []
    texts: list[str] = []
    crystal: dict[str, tuple[int, str]] = {}
    opened = 0
    for number, text in lines:
        if text.startswith(("ATOM ", "HETATM")):
            record = "ATOM"
        elif found := _RECORD.match(text := text.lstrip("\ufeff")):
            record, text = found[1].upper(), text.lstrip()
        else:
            continue
        if record in ("ATOM", "HETATM"):
            numbers.append(number)
            texts.append(text)
        elif record in ("MODEL", "ENDMDL", "END"):
            if texts:
                yield Model(Rows(numbers, texts), dict(crystal))
            numbers, texts, opened = [], [], number * (record == "MODEL")
        elif record != "MTRIX1" or text[59:60] != "1":  # 1 marks a copy that the file has
            crystal[record] = number, text
    if opened:
        raise InputError(f"the MODEL of line {opened} has no ENDMDL; the file is cut short")
    if texts:
        yield Model(Rows(numbers, texts), crystal)


def cell_of(model: Model) -> np.ndarray | None:
    """The lattice vectors, if the model's atoms are all that the cell holds."""
    import gemmi

    if "CRYST1" not in model.crystal:
        return None
    number, text = model.crystal["CRYST1"]
    constants, group = _constants(number, text)
    # Structures that are no crystals have a cell of ones, or of zeros.
    if constants[:3] in ([1, 1, 1], [0, 0, 0]):
        return None
    cause = ""
    if not re.fullmatch(r"(P ?1)?(\s*\b\d+)?", group, re.I):
        cause = f"the asymmetric unit of the space group {group[:11].strip()}"
    elif _lacks_copies(model):
        cause = "one of the copies that its MTRIX records describe"
    if cause:
        warn_caller(f"the file holds only {cause}, so its cell is left out and nothing repeats")
        return None
    cosines = np.cos(np.radians(constants[3:]))
    are_angles = all(0 < angle < 180 for angle in constants[3:])
    if min(constants) <= 0 or not are_angles or cosines @ cosines - 2 * cosines.prod() > 1 - 1e-9:
        raise InputError(f"line {number}: no cell has the lengths and angles {quoted(text[6:54])}")
    return _oriented(np.array(gemmi.UnitCell(*constants).orth.mat.tolist()).T, model)


def _constants(number: int, text: str) -> tuple[list[float], str]:
    """The lengths and angles, and what follows them."""
    words = text.split(None, 7)
    values, group = [as_float(word) for word in words[1:7]], "".join(words[7:])
    if len(values) < 6 or None in values:
        ends = (6, 15, 24, 33, 40, 47, 54)
        values, group = [as_float(text[ends[k] : ends[k + 1]]) for k in range(6)], text[54:]
    constants = np.array(values, float)
    if not np.isfinite(constants).all():
        raise InputError(f"line {number}: CRYST1 needs three lengths and angles: {quoted(text)}")
    return constants.tolist(), group[:16].strip()


def _matrix_row(number: int, text: str) -> np.ndarray:
    return as_floats([text[k : k + 10] for k in (10, 20, 30)], [number] * 3, text[:6])


def _lacks_copies(model: Model) -> bool:
    """The first MTRIX is usually the identity, which some files do not mark as given."""
    return "MTRIX1" in model.crystal and model.crystal["MTRIX1"][1][7:10].strip() != "1"


def _oriented(cell: np.ndarray, model: Model) -> np.ndarray:
    """Usually a lies along x, and b in the xy plane. SCALE records may say otherwise."""
    records = [model.crystal.get(f"SCALE{k}") for k in (1, 2, 3)]
    scale = np.array([_matrix_row(*record) for record in records if record])
    if len(scale) < 3 or not np.isfinite(scale).all():
        return cell
    # SCALE has few digits, so it gives only the turn. If it is no turn, it is a placeholder.
    left, stretches, right = np.linalg.svd(cell.T @ scale)
    turn = left @ right
    is_turned = abs(stretches - 1).max() < 1e-2 and abs(turn - np.eye(3)).max() > 2e-3
    return cell @ turn if is_turned else cell
