"""XYZ, and extended XYZ, whose comment line gives the cell and names the columns."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.record import Particles, by_name, checked
from kernelgen.io.particles.rows import (
    MAX_COLUMNS,
    Lines,
    Rows,
    as_count,
    as_float,
    as_integers,
    filled,
    quoted,
)

_QUOTED = r'"(?:\\.|[^"\\])*+"'
_PAIR = re.compile(
    rf"({_QUOTED}|[^\s=\",]++)"
    # A value may be empty, so what follows a space may be the next key.
    r'(?:\s*+=(?:\s++(?![^\s="]++\s*=))?+'
    rf"({_QUOTED}|'[^']*+'|\{{[^{{}}]*+\}}|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]|\S*))?"
)
_KEYS = ("lattice", "pbc", "properties")
_PROPERTY = r"([^:\s]+):([SIRLsirl]):([1-9][0-9]{0,5})"
_POSITIONS = ("pos", "positions", "position")
_RENAMED = {"species": "element", "masses": "mass"}
_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
_VECTORS = ("Tv", "TV", "VEC1", "VEC2", "VEC3")
_NO_ATOMS = 'its rows Tv or VEC are lattice vectors; move them to Lattice="..." in the comment line'

#: A group of columns: its name, its type's letter and its width.
Property = tuple[str, str, int]


def read(lines: Lines, choice: FrameChoice) -> Particles:
    number, comment, rows = choice.pick(_frames(lines))
    try:
        settings = _settings(comment)
        cell, periodic = _cell(settings)
        properties = _properties(settings["properties"]) if "properties" in settings else None
    except InputError as error:
        raise InputError(f"line {number}: {error}") from None
    positions, data = _named_columns(rows, properties) if properties else _plain_columns(rows)
    return checked(positions, data, rows.numbers, cell, periodic)


def _frames(lines: Lines) -> Iterator[tuple[int, str, Rows]]:
    expected = "the number of atoms"
    for number, text in filled(lines):
        if text.split()[0] in _VECTORS:
            raise InputError(_NO_ATOMS)
        count = as_count(number, text, expected)
        _, comment = next(lines, (0, ""))
        yield number + 1, comment, Rows.take(lines, count, number)
        expected = f"the next frame's count, after the {count:,} atoms that line {number} announces"


def _settings(comment: str) -> dict[str, str]:
    """The values of the keys that matter here, without their quotation marks."""
    settings: dict[str, str] = {}
    for written, value in _PAIR.findall(comment):
        key, value = written.strip('"').lower(), value.strip("\"'")
        if key in _KEYS and value and settings.setdefault(key, value) != value:
            raise InputError(f"{written} is given twice")
    # A stray quotation mark can hide a key, and the cell would then be lost in silence.
    if len(re.findall(r'(?<!\\)"', comment)) % 2:
        for key in _KEYS:
            if re.search(rf"\b{key}\s*=", comment, re.I):
                raise InputError("the comment has unmatched quotation marks")
    return settings


def _words(value: str) -> list[str]:
    return re.findall(r"[^\s,\[\]{}]+", value)


def _cell(settings: dict[str, str]) -> tuple[np.ndarray | None, tuple[bool, ...] | None]:
    flags = [_TRUTH.get(word.lower()) for word in _words(settings.get("pbc", "T"))]
    if len(flags) not in (1, 3) or None in flags:
        raise InputError(f"pbc must be three of T and F, not {quoted(settings['pbc'])}")
    periodic = tuple(map(bool, flags * (3 // len(flags))))
    if "lattice" not in settings:
        if "pbc" in settings and any(periodic):
            raise InputError("pbc says that the atoms repeat, but there is no Lattice")
        return None, None
    values = list(map(as_float, _words(settings["lattice"])))
    if len(values) not in (3, 9) or None in values:
        raise InputError(
            f"Lattice must be nine numbers in quotation marks, not {quoted(settings['lattice'])}"
        )
    cell = np.array(values, float)
    return (cell.reshape(3, 3) if len(cell) == 9 else np.diag(cell)), periodic


def _properties(text: str) -> list[Property]:
    if not re.fullmatch(rf"{_PROPERTY}(:{_PROPERTY})*", text):
        raise InputError(f"Properties must be like species:S:1:pos:R:3, not {quoted(text)}")
    found = [(name, kind.upper(), int(width)) for name, kind, width in re.findall(_PROPERTY, text)]
    if sum(width for _, _, width in found) > MAX_COLUMNS:
        raise InputError(f"Properties has more columns than the limit of {MAX_COLUMNS:,}")
    if [each[1:] for each in found if each[0].lower() in _POSITIONS] != [("R", 3)]:
        raise InputError(f"Properties must have pos:R:3 once, but is {quoted(text)}")
    return found


def _named_columns(
    rows: Rows, properties: list[Property]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    each = [(name, kind in "IR") for name, kind, width in properties for _ in range(width)]
    columns = iter(rows.columns(*zip(*each, strict=True)))
    names, groups = [name for name, _, _ in properties], []
    for name, kind, width in properties:
        values = np.column_stack(list(islice(columns, width)))
        if kind == "L":
            values = _as_truths(values, rows, name)
        elif kind == "I":
            values = as_integers(values)
        if name.lower() in _POSITIONS:
            positions = values
        else:
            usual = _RENAMED.get(name.lower(), name)
            groups.append(
                (name if usual in names else usual, values if width > 1 else values[:, 0])
            )
    return positions, by_name(groups)


def _as_truths(words: np.ndarray, rows: Rows, name: str) -> np.ndarray:
    lowered = np.strings.lower(words)
    for row, column in np.argwhere(~np.isin(lowered, list(_TRUTH)))[:1]:
        raise InputError(
            f"line {rows.numbers[row]}, column {name}: expected T or F, found "
            + quoted(str(words[row, column]))
        )
    return np.isin(lowered, [word for word, value in _TRUTH.items() if value])


def _plain_columns(rows: Rows) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Further columns may be charges, forces or anything else, so they are only numbered."""
    first = rows.first or ["H"]
    further = [f"column{k}" for k in range(5, len(first) + 1)]
    are_numbers = [False, True, True, True, *(as_float(word) is not None for word in first[4:])]
    labels, x, y, z, *others = rows.columns(["element", "x", "y", "z", *further], are_numbers)
    if others and are_numbers[4] and _are_labels(x) and (y % 1).any() and (others[0] % 1).any():
        raise InputError(
            "the second column holds whole numbers, so it may be a type and not x; name the "
            f"columns in line {rows.numbers[0] - 1}, as in Properties=species:S:1:type:I:1:pos:R:3"
        )
    if np.isin(labels, _VECTORS).any():
        raise InputError(_NO_ATOMS)
    is_type = len(labels) and all(map(re.compile("[0-9]{1,9}").fullmatch, np.unique(labels)))
    data = {"type": labels.astype(np.int64)} if is_type else {"element": labels}
    return np.column_stack([x, y, z]), data | dict(zip(further, others, strict=True))


def _are_labels(values: np.ndarray) -> bool:
    return len(values) > 1 and as_integers(values).dtype.kind == "i" and values.min() >= 1
