"""Take columns by name from a table in text, or from a .npy file."""

import io
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io import lookalikes
from kernelgen.io.numerals import decimal_mark, is_number, to_number
from kernelgen.io.tables import Table, read_table

AXES = ("x", "y", "z")
_ALIASES = {"charge": "q", "strength": "q"}
_COLUMN_WORD = re.compile(r"(?<![a-z])(?:(?:pos|p|r)?([xyz])(?:pos)?|q|charge|strength)(?![a-z])")
_EMPTY = re.compile(r"(NA|(?i:n/a|null|none)|#.+|-)?")  # but Na is sodium


def plain(name: str) -> str:
    """`X (m)`, `x [m]` and `x/m` are all x."""
    bare = re.sub(r"\s*(\(.*\)|\[.*\]|/.*)$", "", name.strip()).strip("'\" ").lower()
    return _ALIASES.get(bare, bare)


def find_table(lines: list[str]) -> Table:
    return read_table(lines, lambda names: {"x", "y"} <= set(map(plain, names)))


def places_in(header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where the header has each of these plain names."""
    names = list(map(plain, header))
    for name in wanted:
        if names.count(name) != 1:
            problem = "more than one column" if name in names else "no column"
            raise InputError(f"{problem} is named {name}; the header is {', '.join(header)[:200]}")
    for written, name in zip(header, names, strict=True):
        # Passing over it would turn a 3D problem into a 2D one.
        if "z" not in names and re.search(r"(?<![a-z])z(?![a-z])", name):
            raise InputError(f"the column {written!r} may be a coordinate; name it z, or remove it")
    axes = [written for written, name in zip(header, names, strict=True) if name in AXES]
    if len({unit[1].strip() for axis in axes if (unit := re.search(r"[(\[/]([^)\]]+)", axis))}) > 1:
        raise InputError(f"the columns {', '.join(axes)} have different units; convert them to one")
    return [names.index(name) for name in wanted]


class TextColumns:
    def __init__(self, lines: list[str]) -> None:
        self._table = find_table(lines)
        self.header: Sequence[str] | None = self._table.header
        self.width = self._table.width
        if self.header is None:
            lookalikes.refuse_known_format(lines)

    def numbers(self, places: Sequence[int], names: Sequence[str]) -> list[np.ndarray]:
        """Columns that must be finite numbers. With no header, `names` are what they stand for."""
        table = self._table
        if table.header is None:
            _check_unnamed(table, names)
        try:
            values = table.numbers(places)
        except InputError:
            lookalikes.refuse_labelled_summary(table)
            raise
        lookalikes.refuse_labelled_summary(table, places)
        lookalikes.refuse_computed_summary(table, values)
        return list(values.T)

    def anything(self, places: Sequence[int]) -> list[np.ndarray]:
        """Columns as numbers, with NaN for an empty cell, or else as their text."""
        if not places:
            return []
        first = next(self._table.rows(), (0, ["0"] * self.width))[1]
        if all(is_number(first[k]) for k in places):
            with suppress(InputError):
                return list(self._table.numbers(places).T)
        cells = [row[k].strip() for _, row in self._table.rows() for k in places]
        return [self._column(cells[k :: len(places)]) for k in range(len(places))]

    def _column(self, cells: list[str]) -> np.ndarray:
        is_numeric = all(is_number(cell) or _EMPTY.fullmatch(cell) for cell in cells)
        if is_numeric and any(map(is_number, cells)):
            with suppress(InputError):
                decimal = decimal_mark(enumerate(cells), self._table.delimiter)
                return np.array([to_number(cell, decimal) for cell in cells])
        # A note may be long, and an array of str is everywhere as wide as its longest entry.
        return np.array(cells, np.dtypes.StringDType())


class ArrayColumns:
    def __init__(self, data: bytes) -> None:
        try:
            self._array = array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        except Exception as error:  # NumPy's header parser raises many kinds
            raise InputError(f"cannot read it as a .npy file of numbers: {error}") from None
        self.header: Sequence[str] | None = array.dtype.names
        if array.ndim != (1 if self.header else 2):
            raise InputError(f"the array has shape {array.shape}; expected one row for each point")
        self.width = len(self.header) if self.header else array.shape[1]

    def numbers(self, places: Sequence[int], names: Sequence[str]) -> list[np.ndarray]:
        columns = self.anything(places)
        for column in columns:
            if column.dtype.kind not in "iufc" or column.ndim != 1:
                raise InputError(f"expected numbers, found {self._array.dtype}")
            if not np.isfinite(column).all():
                raise InputError(f"row {np.argmin(np.isfinite(column))} holds a NaN or an infinity")
        return columns

    def anything(self, places: Sequence[int]) -> list[np.ndarray]:
        return [self._array[self.header[k]] if self.header else self._array[:, k] for k in places]


Columns = TextColumns | ArrayColumns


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
