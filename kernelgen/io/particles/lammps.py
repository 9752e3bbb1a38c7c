"""LAMMPS's text dumps, of the styles atom and custom."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelgen.errors import InputError, warn_caller
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.record import Particles, by_name, checked
from kernelgen.io.particles.rows import (
    Lines,
    Rows,
    as_count,
    as_float,
    as_integers,
    filled,
    quoted,
)

_INTEGERS = {"id", "type", "mol", "proc", "procp1", "ix", "iy", "iz"}
#: The endings of a coordinate's name, by whether it is a fraction of the box.
_ENDINGS = {False: ("", "u"), True: ("s", "su")}
_BOX = re.compile(r"(?P<shape>xy xz yz|abc origin)? ?(?P<flags>((pp|[fsm]{2}) ?){3})?")


@dataclass
class _Item:
    """A line `ITEM: ...` with the rows below it."""

    number: int
    words: list[str]
    rows: Rows


def read(lines: Lines, choice: FrameChoice) -> Particles:
    box, atoms = choice.pick(_frames(lines))
    origin, cell, periodic = _box(box)
    names, rows = atoms.words, atoms.rows
    axes, are_fractions = _axes(atoms)
    first = dict(zip(names, rows.first, strict=False))
    is_word = {"element", "typelabel"} | (
        {name for name, word in first.items() if as_float(word) is None} - {*axes, "id", "q"}
    )
    columns = rows.columns(names, [name not in is_word for name in names])
    data = by_name(
        (name, as_integers(values) if name in _INTEGERS else values)
        for name, values in zip(names, columns, strict=True)
    )
    positions, dim = np.column_stack([data.pop(name) for name in axes]), len(axes)

    # A simulation in 2D has a box with a token, periodic thickness about z = 0.
    straddles = origin[2] < 0 < origin[2] + cell[2, 2] and not cell[2, :2].any()
    if dim == 2 and not straddles:
        raise InputError(f"line {atoms.number} names no column z, zs, zu or zsu")
    origin, cell, periodic = origin[:dim], cell[:dim, :dim], periodic[:dim]
    if are_fractions:
        with np.errstate(invalid="ignore", over="ignore"):
            positions = origin + positions @ cell
    is_thin = dim == 3 and straddles and 2 * cell[2, 2] < min(cell[0, 0], cell[1, 1])
    if (
        is_thin
        and periodic[2]
        and len(positions)
        and abs(positions[:, 2]).max() < 1e-5 * cell[2, 2]
    ):
        warn_caller("the dump seems to be of a 2D simulation, so its atoms do not repeat along z")
        periodic = (*periodic[:2], False)
    return _sorted(checked(positions, data, rows.numbers, cell, periodic))


def _frames(lines: Lines) -> Iterator[tuple[_Item, _Item]]:
    box, count, count_line, opened, after = None, None, 0, 0, ""
    for number, text in filled(lines):
        item, opened = " ".join(text.split()), opened or number
        if item in ("ITEM: TIMESTEP", "ITEM: TIME", "ITEM: UNITS"):
            next(filled(lines), None)
        elif item == "ITEM: NUMBER OF ATOMS":
            count_line, text = next(filled(lines), (number + 1, ""))
            count = as_count(count_line, text, "the number of atoms")
        elif item.startswith("ITEM: BOX BOUNDS"):
            box = _Item(number, item.split()[3:], Rows.take(lines, 3, number, "bounds"))
        elif item.startswith("ITEM: ATOMS"):
            if box is None or count is None:
                raise InputError(f"line {number} needs NUMBER OF ATOMS and BOX BOUNDS before it")
            yield box, _Item(number, item.split()[2:], Rows.take(lines, count, count_line))
            after = f" after the {count:,} atoms that line {count_line} announces"
            box, count, opened = None, None, 0
        elif re.match(r"ITEM: (NUMBER OF |DIMENSION|GRID)", item):
            raise InputError(
                f"line {number}, {quoted(item)}, belongs to a LAMMPS dump of the style local or "
                "grid; dump the atoms with the style atom or custom"
            )
        else:
            raise InputError(
                f"line {number}: expected an ITEM of a LAMMPS dump{after}, found {quoted(item)}"
            )
    if opened:
        raise InputError(f"the frame from line {opened} has no atoms; the file is cut short")


def _box(box: _Item) -> tuple[np.ndarray, np.ndarray, tuple[bool, ...]]:
    """The corner, the edges as rows, and whether each edge is periodic."""
    found = _BOX.fullmatch(" ".join(box.words))
    if not found:
        raise InputError(
            f"line {box.number}: expected boundary flags such as pp pp ff, found "
            + quoted(" ".join(box.words))
        )
    if not found["flags"]:
        warn_caller("the dump has no boundary flags, so its box is taken as periodic")
    periodic = tuple(flag == "pp" for flag in re.findall(r"\w\w", found["flags"] or "pp pp pp"))
    width = {None: 2, "xy xz yz": 3, "abc origin": 4}[found["shape"]]
    columns = box.rows.columns([str(k + 1) for k in range(width)], [True] * width)
    if not np.isfinite(columns).all():
        raise InputError(f"the box below line {box.number} holds a NaN or an infinity")
    if width == 4:
        return columns[3], np.column_stack(columns[:3]), periodic
    xy, xz, yz = columns[2] if width == 3 else np.zeros(3)
    # The bounds are those of an upright box around the tilted one.
    low = columns[0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    high = columns[1] - [max(0, xy, xz, xy + xz), max(0, yz), 0]
    if (high < low).any():
        raise InputError(f"the box below line {box.number} ends before it begins")
    return low, np.diag(high - low) + np.array([[0, 0, 0], [xy, 0, 0], [xz, yz, 0]]), periodic


def _axes(atoms: _Item) -> tuple[list[str], bool]:
    """The names of the coordinates' columns, and whether they are fractions of the box."""
    if not "".join(atoms.words).isprintable():
        raise InputError(f"line {atoms.number} has control codes among the names of the columns")
    has_z = any(re.fullmatch("zs?u?", name) for name in atoms.words)
    for are_fractions, endings in _ENDINGS.items():
        found = [
            [axis + ending for ending in endings if axis + ending in atoms.words]
            for axis in "xyz"[: 2 + has_z]
        ]
        if all(found):
            return [names[0] for names in found], are_fractions
    raise InputError(
        f"line {atoms.number} must name the columns x y z, xs ys zs, xu yu zu or xsu ysu zsu, "
        f"but names {quoted(' '.join(atoms.words))}"
    )


def _sorted(particles: Particles) -> Particles:
    """By id, since a parallel run writes its atoms in another order in each frame."""
    if "id" not in particles.data:
        return particles
    order = np.argsort(particles.data["id"])
    data = {name: values[order] for name, values in particles.data.items()}
    for repeated in data["id"][1:][np.diff(data["id"]) == 0][:1]:
        raise InputError(f"more than one atom has the id {repeated}")
    return Particles(particles.positions[order], data, particles.cell, particles.periodic)
