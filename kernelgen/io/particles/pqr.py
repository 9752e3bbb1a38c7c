"""PQR: a PDB's atoms, each with a charge and a radius after its coordinates."""

import re

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.models import cell_of, models
from kernelgen.io.particles.pdb import labels
from kernelgen.io.particles.record import Particles, checked
from kernelgen.io.particles.rows import Lines, Rows, as_floats, as_words, quoted

_NUMBER = r"([-+]?(?:\d++\.?+\d*+|\.\d++)(?:[ed][-+]?\d++)?+|[-+]?nan|[-+]?inf)"
#: A minus sign separates two fields as a space does.
_NEXT = rf"(?:\s++|(?=-)){_NUMBER}"
_ENDING = rf"{_NEXT}{_NEXT}(?:\s++([a-z]\S{{0,3}}))?\s*$"
_COLUMN = r"([ \d-]{3}\d\.\d{3})"
# Both have the groups id, name, residue, chain, residue_id, x, y, z, charge, radius and element.
_FIXED = re.compile(
    rf"(?:ATOM  |HETATM)(.{{5}}) (.{{4}})(.{{5}})(.)([ \d-]{{3}}\d)[ a-z]   {_COLUMN * 3}{_ENDING}",
    re.I,
)
_SPACED = re.compile(
    r"(?:ATOM|HETATM)\s*+(\S++)\s++(\S++)\s++(\S++)\s++"
    r"((?:\w{1,4}|[a-z_]++)(?=\s)|[a-z]|)\s*+(-?\d++)[a-z]?"
    rf"{_NEXT * 3}{_ENDING}",
    re.I,
)
#: Where a PDB file has its occupancy and its B-factor.
PDB_ENDING = re.compile(r".{54}(  [01]\.\d\d[ \d-]{3}\.\d\d(?!\d)|\s*$)")


def read(lines: Lines, choice: FrameChoice) -> Particles:
    model = choice.pick(models(lines))
    atoms = model.atoms
    ids, names, residues, chains, residue_ids, *numbers, elements = _fields(atoms)
    x, y, z, charges, radii = (as_floats(words, atoms.numbers, "field") for words in numbers)
    if len(charges) > 2 and np.median(charges) == 1 and all(map(PDB_ENDING.match, atoms.texts)):
        raise InputError(
            "this seems to be a PDB file, with occupancies where the charges should be; "
            "name it .pdb, or assign charges with a program such as PDB2PQR"
        )
    data = {
        "charge": charges,
        "radius": radii,
        "id": labels(ids),
        "name": as_words(names),
        "residue": as_words(residues),
        "chain": as_words(chains),
        "residue_id": labels(residue_ids),
    }
    if all(word.isalpha() and len(word) < 3 for word in set(elements)):
        data["element"] = np.array([word.capitalize() for word in elements])
    _refuse_alternatives(atoms, data)
    return checked(np.column_stack([x, y, z]), data, atoms.numbers, cell_of(model), (True,) * 3)


def _fields(atoms: Rows) -> list[list[str]]:
    words: list[str] = []
    for number, text in zip(atoms.numbers, atoms.texts, strict=True):
        found = _FIXED.match(text) or _SPACED.match(text)
        if not found:
            raise _damaged(number, text)
        words += found.groups("")
    fields = [list(map(str.strip, words[k :: _FIXED.groups])) for k in range(_FIXED.groups)]
    chains, x = fields[3], fields[5]
    # Without its last field, a line whose chain is a digit looks whole, with its residue as x.
    if any(map(str.isdigit, chains)):
        for row in (k for k, chain in enumerate(chains) if not chain and x[k].isdigit()):
            raise _damaged(atoms.numbers[row], atoms.texts[row])
    return fields


def _damaged(number: int, text: str) -> InputError:
    return InputError(
        f"line {number}: expected an atom's number, name, residue, chain if any and residue "
        f"number, and then x, y, z, charge and radius; found {quoted(text)}"
    )


def _refuse_alternatives(atoms: Rows, data: dict[str, np.ndarray]) -> None:
    """They show as a letter before the residue's name. A PQR has no occupancy to choose by."""
    letters: dict[tuple[object, ...], str] = {}
    for row in np.flatnonzero(np.strings.str_len(data["residue"]) == 4).tolist():
        residue = data["residue"][row]
        atom = (residue[1:], *(data[key][row] for key in ("chain", "residue_id", "name")))
        letter = letters.setdefault(atom, residue[0])
        # N and C mark a chain's ends in AMBER's names.
        if letter != residue[0] and "N" not in (letter, residue[0]):
            raise InputError(
                f"line {atoms.numbers[row]} gives an alternative location of an earlier atom, "
                "which would count twice; keep one location for each atom"
            )
