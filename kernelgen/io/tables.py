"""Find the rows and the header of a table in text, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice, pairwise

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.numerals import decimal_mark, is_number, to_number

#: The lines in which the table must start.
MAX_PREAMBLE = 200
MAX_LINE = 100_000
_BLOCK = 1000

_BLANK = ' \t\n,;|"\x1a\xa0\ufeff'
# A spreadsheet's failed cell, such as #N/A, is data that has gone wrong.
_COMMENT = re.compile(r'[ \t"]*(#(?!N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)|%|//|!|```)')
_DELIMITERS = ("\t", ";", "|", ",", " ")
_MISSING = re.compile(r"n/?a|null|none|missing|\?+|#.+", re.I)
_UNIT = re.compile(r"[(\[].*[)\]]|[^\d]{0,12}")
_END_COMMENT = re.compile(r'(?<=[^\s,;|]) +(#(?=\s|[a-z])|[!%] |//)[^"\n]*$')

Line = tuple[int, str]


@dataclass
class Table:
    #: The column names as written, or None if there is no header.
    header: list[str] | None
    #: The text of each row, and its number in the file.
    lines: list[str]
    line_numbers: np.ndarray
    delimiter: str
    #: The titles and comments above the first row.
    preamble: list[Line]

    @property
    def first_row(self) -> list[str]:
        """With the empty cell that a delimiter at its end leaves."""
        return next(_split(self.lines, self.line_numbers, self.delimiter), (0, []))[1]

    @property
    def width(self) -> int:
        return len(self.header or _trimmed(self.first_row))

    def rows(self, part: slice = slice(None)) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number, and its `width` cells."""
        width = self.width
        for number, cells in _split(self.lines[part], self.line_numbers[part], self.delimiter):
            filled = width if len(cells) == width else len(_trimmed(cells))
            # With spaces between columns, there is no telling which cell is the missing one.
            if filled > width or (filled < width and (self.delimiter == " " or not self.header)):
                raise InputError(
                    f"line {number} has {filled} columns, and the table has {width}: "
                    f"{self.delimiter.join(cells)[:60]!r}"
                )
            yield number, (cells + [""] * width)[:width]

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """The values, (rows, columns). The other columns may hold anything."""
        with suppress(ValueError):
            return self._plain_numbers(columns)
        decimal, values = self._decimal_mark(columns), np.empty((len(self.lines), len(columns)))
        for row, (_, cells) in zip(values, self.rows(), strict=True):
            row[:] = [to_number(cells[k], decimal) for k in columns]
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            (number, cells), k = next(self.rows(slice(row, None))), columns[column]
            raise InputError(
                f"line {number}, column {repr(self.header[k]) if self.header else k + 1}: expected "
                "a finite number, found "
                + (repr(cells[k][:40]) if cells[k].strip() else "an empty cell")
            )
        return values

    def _plain_numbers(self, columns: Sequence[int]) -> np.ndarray:
        """The same, several times faster. Raises ValueError unless all rows are regular."""
        if not self.lines:
            return np.empty((0, len(columns)))
        lines: Iterable[str] = self.lines
        if self._decimal_mark(columns, slice(1000)) == ",":
            lines = (line.replace(".", "?").replace(",", ".") for line in lines)
        count = max(self.width, len(self.first_row))
        cells = np.loadtxt(
            lines,
            [(str(k), float if k in columns else "U1") for k in range(count)],
            comments=None,
            delimiter=None if self.delimiter == " " else self.delimiter,
            quotechar='"',
            ndmin=1,
        )
        values = np.column_stack([cells[str(k)] for k in columns])
        is_wider = any(cells[str(k)].astype(bool).any() for k in range(self.width, count))
        if is_wider or len(values) != len(self.lines) or not np.isfinite(values).all():
            raise ValueError
        return values

    def _decimal_mark(self, columns: Sequence[int], part: slice = slice(None)) -> str:
        cells = ((number, row[k]) for number, row in self.rows(part) for k in columns)
        return decimal_mark(cells, self.delimiter)


def read_table(lines: list[str], is_header: Callable[[list[str]], bool]) -> Table:
    """`is_header` tells a row of column names from a title."""
    if max(map(len, lines), default=0) > MAX_LINE + 1:
        number = next(k for k, line in enumerate(lines, 1) if len(line) > MAX_LINE + 1)
        raise InputError(f"line {number} is longer than the limit of {MAX_LINE} characters")
    filled = ((k, line.strip("\n\ufeff")) for k, line in enumerate(lines, 1) if line.strip(_BLANK))
    head = list(islice(filled, MAX_PREAMBLE))
    start, delimiter, header, header_line = _find_start(head, is_header)
    skipped = head[start - 1][0] if start else 0

    body, has_quotes = lines[skipped:], False
    for first in range(0, len(body), _BLOCK):
        # Few lines have a mark, and one search of many lines is much faster than many of one.
        block = "".join(part := body[first : first + _BLOCK])
        for mark in filter(block.__contains__, "#%!/`\ufeff"):
            for k in [k for k, line in enumerate(part, first) if mark in line]:
                line = lines[skipped + k].removeprefix("\ufeff")
                body[k] = "" if _COMMENT.match(line) else _END_COMMENT.sub("", line)
        has_quotes = has_quotes or '"' in block
    # A header comes again where files were joined.
    repeats = header_line, header_line + "\n"
    is_row = [line not in repeats and line.lstrip(_BLANK) != "" for line in body]
    body, numbers = list(compress(body, is_row)), skipped + 1 + np.flatnonzero(is_row)
    if has_quotes and any(line.count('"') % 2 for line in body):
        # A quoted cell may go on in the next line.
        starts = np.searchsorted(numbers, [k for k, _ in _split(body, numbers, delimiter)])
        body, numbers = ["".join(body[a:b]) for a, b in pairwise([*starts, None])], numbers[starts]
    table = Table(header, body, numbers, delimiter, head[:start])
    list(table.rows(slice(2)))  # raises if the first row, which sets the width, is damaged
    return table


def _split(
    lines: list[str], numbers: np.ndarray, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, after the number of its first line."""
    texts = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
    # Strict, or a stray quotation mark would swallow the rows after it.
    reader, done = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True), 0
    try:
        for row in reader:
            yield numbers[done], row
            done = reader.line_num
    except csv.Error as error:
        raise InputError(f"line {numbers[done]} has unmatched quotation marks: {error}") from None


def _trimmed(row: Sequence[str]) -> list[str]:
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return list(row[:end])


def _cells(text: str, delimiter: str) -> list[str]:
    with suppress(InputError):
        return _trimmed(next(_split([_END_COMMENT.sub("", text)], np.zeros(1), delimiter))[1])
    return []


def _count_numbers(row: list[str]) -> int:
    return sum(map(is_number, row))


def _find_start(
    lines: Sequence[Line], is_header: Callable[[list[str]], bool]
) -> tuple[int, str, list[str] | None, str]:
    """The position of the first row of data, the delimiter, and the header's names and line."""
    data = [k for k, (_, text) in enumerate(lines) if not _COMMENT.match(text)]
    rows = ((k, each, _cells(lines[k][1], each)) for k in data for each in _DELIMITERS)
    first_numeric = next(
        (each for each in rows if 2 <= _count_numbers(each[2]) == len(each[2])), None
    )

    # A header that a comment mark precedes, as NumPy writes it, counts only if there is no other.
    end = first_numeric[0] if first_numeric else len(lines)
    for k in sorted(range(end), key=lambda k: (k not in data, -k)):
        text = lines[k][1] if k in data else re.sub(r"^[#%/!\s]*([\w ]+:)?\s*", "", lines[k][1])
        following = next((j for j in data if j > k), None)
        for delimiter in _DELIMITERS:
            # A unit stays with its name, as in `x (m) y (m)`.
            joined = re.sub(r"(?<=\w) (?=[(\[])", "", text) if delimiter == " " else text
            if not is_header(names := _cells(joined, delimiter)):
                continue
            if following is None:
                return len(lines), delimiter, names, ""
            # NumPy does not match its header's delimiter to the data's.
            for between in (delimiter, *_DELIMITERS * (k not in data)):
                row = _cells(lines[following][1], between)
                if k in data or (len(row) == len(names) and _count_numbers(row) >= 2):
                    is_units = (
                        bool(row)
                        and not _count_numbers(row)
                        and all(
                            _UNIT.fullmatch(cell) and not _MISSING.fullmatch(cell)
                            for cell in map(str.strip, row)
                        )
                    )
                    return following + is_units, between, names, _END_COMMENT.sub("", text)

    if first_numeric is None:
        if data and is_number(lines[data[0]][1]):
            raise InputError(
                f"line {lines[data[0]][0]} holds one number, as in an N-body snapshot or a single "
                "column; expected a table with a header such as x,y,z,q"
            )
        raise InputError(
            "found no table of numbers; expected a header such as x,y,z,q, or rows of numbers alone"
        )
    k, delimiter, width = *first_numeric[:2], len(first_numeric[2])
    for number, text in islice((lines[j] for j in data), data.index(k)):
        row = _cells(text, delimiter)
        is_damaged = len(row) == width and not any(
            re.search(r"[^\W\d]{2}", cell) and not _MISSING.fullmatch(cell) for cell in row
        )
        if _count_numbers(row) and (is_damaged or 2 * _count_numbers(row) >= len(row) > 1):
            raise InputError(
                f"line {number} is neither a header nor a row of numbers: {text[:60]!r}"
            )
        if len(row) == width and delimiter != " ":
            raise InputError(
                f"line {number}: cannot tell the columns {', '.join(row)[:80]} apart; "
                "name them x, y, z and q"
            )
    return k, delimiter, None, ""
