"""The Protein Data Bank's format, whose fields lie in fixed columns."""

import re
from collections import defaultdict
from itertools import compress
from statistics import fmean

import numpy as np

from kernelgen.errors import InputError, warn_caller
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.models import cell_of, models
from kernelgen.io.particles.record import Particles, checked
from kernelgen.io.particles.rows import Lines, Rows, as_float, as_floats, as_words, quoted

#: Each point must be in its column, or a shifted line would give the wrong digits.
_ALIGNED = re.compile(r".{29}[^\d.-](?:[ \d+-]{4}\.[\d ]{3}){2}[ \d+-]{4}\.\d[\d ]{2}")
_FORMAL_CHARGE = re.compile(r"\d[-+]|[-+]\d")


def read(lines: Lines, choice: FrameChoice) -> Particles:
    model = choice.pick(models(lines))
    for number, text in zip(model.atoms.numbers, model.atoms.texts, strict=True):
        if not _ALIGNED.match(text):
            raise InputError(
                f"line {number} must have x, y and z in columns 31 to 54, with three decimals "
                f"each: {quoted(text)}"
            )
        if "ATOM  " in text[54:] or "HETATM" in text[54:]:
            raise InputError(f"line {number} holds two atoms; a line break is missing")
    atoms = _one_conformer(model.atoms)

    def field(start: int, end: int) -> list[str]:
        return [text[start:end].strip() for text in atoms.texts]

    axes = [as_floats(field(k, k + 8), atoms.numbers, "coordinate") for k in (30, 38, 46)]
    data = {
        "id": labels([word.lstrip("TM ") for word in field(4, 11)]),
        "name": np.array(field(12, 16)),
        "residue": np.array(field(17, 21)),
        "chain": np.array(field(21, 22)),
        "residue_id": labels(field(22, 26)),
    }
    for name, start in (("occupancy", 54), ("b_factor", 60)):
        if any(words := field(start, start + 6)):
            what = f"{name} (if this is a PQR file, name it .pqr)"
            data[name] = as_floats([word or "nan" for word in words], atoms.numbers, what)
    if any(elements := field(76, 78)) and all(word.isalpha() for word in set(elements) - {""}):
        data["element"] = np.array([word.capitalize() for word in elements])
    # Few atoms have one, so these are no charges to sum by default.
    written = field(78, 80)
    formal = {word: _signed(word) for word in set(written) if _FORMAL_CHARGE.fullmatch(word)}
    if formal:
        data["formal_charge"] = np.array([formal.get(word, 0) for word in written])
    return checked(np.column_stack(axes), data, atoms.numbers, cell_of(model), (True,) * 3)


def labels(words: list[str]) -> np.ndarray:
    """Serial numbers as integers, or as written where a large file has letters or stars."""
    try:
        return np.array(words, np.int64)
    except (ValueError, OverflowError):
        return as_words(words)


def _signed(word: str) -> int:
    return int(word.strip("+-")) * (-1 if "-" in word else 1)


def _atom(text: str) -> str:
    """What an atom's locations have in common: its name and its residue."""
    return text[12:16] + text[17:27]


def _one_conformer(atoms: Rows) -> Rows:
    """Of each residue's alternative locations, keep the most occupied, or else the first."""
    occupancies: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for text in atoms.texts:
        if text[16] != " ":
            occupancies[text[21:27]][text[16]].append(as_float(text[54:60]) or 0)
    chosen = {
        residue: max(each, key=lambda letter: round(fmean(each[letter]), 4))
        for residue, each in occupancies.items()
    }
    is_kept = [text[16] == " " or text[16] == chosen[text[21:27]] for text in atoms.texts]
    # An atom of the kept residue that lacks the chosen location takes its own first one.
    several = [row for row, text in enumerate(atoms.texts) if text[16] != " "]
    kept = [atoms.texts[row] for row in several if is_kept[row]]
    residues, present = {text[17:27] for text in kept}, {_atom(text) for text in kept}
    for row in several:
        if (text := atoms.texts[row])[17:27] in residues and _atom(text) not in present:
            is_kept[row] = True
            present.add(_atom(text))
    if dropped := is_kept.count(False):
        warn_caller(
            f"{dropped:,} of the atoms are in alternative locations and are left out; each residue "
            "keeps its most occupied location"
        )
    return Rows(list(compress(atoms.numbers, is_kept)), list(compress(atoms.texts, is_kept)))
