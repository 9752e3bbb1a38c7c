"""Find the coordinates and strengths in a CSV or .npy file."""

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io import lookalikes
from kernelgen.io.tables import Table, read_table
from kernelgen.io.text import as_text

_AXES = ("x", "y", "z")
_ALIASES = {"charge": "q", "strength": "q"}
_COLUMN_WORD = re.compile(r"(?<![a-z])(?:(?:pos|p|r)?([xyz])(?:pos)?|q|charge|strength)(?![a-z])")

#: From a file's column names, or its number of columns, to the names that are wanted, in order.
Wanted = Callable[[Sequence[str] | int], Sequence[str]]


def read_sources(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The points, (n, 2) or (n, 3), and their strengths, (n,). Raises InputError."""

    def wanted(columns: Sequence[str] | int) -> Sequence[str]:
        if not isinstance(columns, int):
            return [*_AXES[: 2 + ("z" in columns)], "q"]
        if columns not in (3, 4):
            raise InputError(
                f"{columns} columns with no header; expected x, y, q or x, y, z, q, or a header "
                "that names them"
            )
        return [*_AXES[: columns - 1], "q"]

    *axes, strengths = _read(path, wanted)
    return _points(axes, path), strengths


def read_targets(path: Path, dim: int) -> np.ndarray:
    """The points, (m, dim). Raises InputError."""

    def wanted(columns: Sequence[str] | int) -> Sequence[str]:
        # Without names, x, y, z in 3D and x, y, q in 2D look alike.
        fits = (
            columns in (dim, 4 * (dim == 3))
            if isinstance(columns, int)
            else (dim == 3 or "z" not in columns)
        )
        if not fits:
            raise InputError(
                f"the sources are in {dim}D, so expected columns {', '.join(_AXES[:dim])}"
            )
        return _AXES[:dim]

    return _points(_read(path, wanted), path)


def _points(axes: Sequence[np.ndarray], path: Path) -> np.ndarray:
    points = np.column_stack(axes)
    if points.imag.any():
        raise InputError(f"{path}: the coordinates are complex")
    return points.real


def _plain(name: str) -> str:
    """`X (m)`, `x [m]` and `x/m` are all x."""
    bare = re.sub(r"\s*(\(.*\)|\[.*\]|/.*)$", "", name.strip()).strip("'\" ").lower()
    return _ALIASES.get(bare, bare)


def _positions(header: Sequence[str] | None, width: int, wanted: Wanted) -> list[int]:
    if header is None:
        return list(range(len(wanted(width))))
    names = list(map(_plain, header))
    for name in wanted(names):
        if names.count(name) != 1:
            problem = "more than one column" if name in names else "no column"
            raise InputError(f"{problem} is named {name}; the header is {', '.join(header)[:200]}")
    for written, name in zip(header, names, strict=True):
        # Passing over it would turn a 3D problem into a 2D one.
        if "z" not in names and re.search(r"(?<![a-z])z(?![a-z])", name):
            raise InputError(f"the column {written!r} may be a coordinate; name it z, or remove it")
    axes = [written for written, name in zip(header, names, strict=True) if name in _AXES]
    if len({unit[1].strip() for axis in axes if (unit := re.search(r"[(\[/]([^)\]]+)", axis))}) > 1:
        raise InputError(f"the columns {', '.join(axes)} have different units; convert them to one")
    return [names.index(name) for name in wanted(names)]


def _check_unnamed(table: Table, names: Sequence[str]) -> None:
    """Refuse a table with no header where something speaks against the usual order of columns."""
    advice = f"add a header such as {','.join(names)}"
    lookalikes.refuse_foreign_header(table, advice)
    # Lines that differ only in a column's name, as in `column 1: x`, are one list of names.
    lists: dict[str, tuple[int, str]] = {}
    for number, text in table.preamble:
        pattern = re.sub(r"[\d\s]", "", _COLUMN_WORD.sub("", text.lower()))
        first_number, earlier = lists.get(pattern, (number, ""))
        lists[pattern] = first_number, f"{earlier} {text}"
    for number, text in lists.values():
        words = list(dict.fromkeys(axis or "q" for axis in _COLUMN_WORD.findall(text.lower())))
        is_usual = list(names[: len(words)]) == words[: len(names)]
        if {"x", "y"} <= set(words) and not (is_usual and len(words) <= table.width):
            raise InputError(
                f"line {number} seems to name other columns than {', '.join(names)}; {advice}"
            )
    first, *rest = (row for _, row in table.rows(slice(10)))
    if len(table.first_row) > table.width and list(names) == ["x", "y", "q"]:
        raise InputError(
            f"line {table.line_numbers[0]} ends in an empty cell, so this may be a 3D table "
            f"without strengths; {advice}"
        )
    # pandas numbers the columns that have no names.
    if (
        rest
        and first == list(map(str, range(table.width)))
        and not any(cell.strip(" -").isdigit() for row in rest for cell in row)
    ):
        raise InputError(
            f"line {table.line_numbers[0]} may be a point or the numbers of the columns; {advice}"
        )


def _read(path: Path, wanted: Wanted) -> list[np.ndarray]:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npy":
            return _read_npy(data, wanted)
        lines = as_text(data).readlines()
        del data  # as large as the lines
        return _read_text(lines, wanted)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_text(lines: list[str], wanted: Wanted) -> list[np.ndarray]:
    try:
        table = read_table(lines, lambda names: {"x", "y"} <= set(map(_plain, names)))
        positions = _positions(table.header, table.width, wanted)
        if table.header is None:
            lookalikes.refuse_known_format(lines)
            _check_unnamed(table, wanted(table.width))
        try:
            values = table.numbers(positions)
        except InputError:
            lookalikes.refuse_labelled_summary(table)
            raise
    except InputError:
        # The format is the cause, of which the line that failed is only a symptom.
        lookalikes.refuse_known_format(lines)
        raise
    lookalikes.refuse_labelled_summary(table, positions)
    lookalikes.refuse_computed_summary(table, values)
    return list(values.T)


def _read_npy(data: bytes, wanted: Wanted) -> list[np.ndarray]:
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy's header parser raises many kinds
        raise InputError(f"cannot read it as a .npy file of numbers: {error}") from None
    names = array.dtype.names
    if array.ndim != (1 if names else 2):
        raise InputError(f"the array has shape {array.shape}; expected one row for each point")
    positions = _positions(names, array.shape[-1], wanted)
    columns = [array[names[k]] if names else array[:, k] for k in positions]
    for column in columns:
        if column.dtype.kind not in "iufc" or column.ndim != 1:
            raise InputError(f"expected numbers, found {array.dtype}")
        if not np.isfinite(column).all():
            raise InputError(f"row {np.argmin(np.isfinite(column))} holds a NaN or an infinity")
    return columns
