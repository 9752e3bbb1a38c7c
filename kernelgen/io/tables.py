"""Find the rows and the header of a table in text, as people and spreadsheets save it."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.numerals import is_number, to_numbers

#: The lines in which the table must start.
MAX_PREAMBLE = 200
MAX_LINE = 100_000

_COMMENTS = ("#", "%", "//", "!", "```")
_DELIMITERS = ("\t", ";", "|", ",", " ")
_MISSING = re.compile(r"n/?a|null|none|missing|\?+|#.+", re.I)
_END_COMMENT = re.compile(r'(?<=[^\s,;|]) +(#(?=\s|[a-z])|[!%] |//)[^"]*$')

Line = tuple[int, str]


@dataclass
class Table:
    #: The column names as written, or None if there is no header.
    header: list[str] | None
    rows: list[tuple[str, ...]]
    line_numbers: list[int]
    delimiter: str
    #: The titles and comments above the first row.
    preamble: list[Line]
    #: Whether a delimiter follows the first row's last value.
    ends_open: bool

    @property
    def width(self) -> int:
        return len(self.header or self.rows[0])

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """The named columns. The other columns may hold anything."""
        cells = [[row[k] for row in self.rows] for k in columns]
        names = [repr(self.header[k]) if self.header else str(k + 1) for k in columns]
        return to_numbers(cells, names, self.line_numbers, self.delimiter)


def read_table(data: bytes, is_header: Callable[[list[str]], bool]) -> Table:
    """`is_header` tells a row of column names from a title."""
    text = _decode(data)
    lines = [
        (k, line)
        for k, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1)
        if line.strip(' \t,;|"\x1a\xa0')
    ]
    for number, line in lines:
        if len(line) > MAX_LINE:
            raise InputError(
                f"line {number} has {len(line)} characters, and the limit is {MAX_LINE}"
            )
    start, delimiter, header = _find_start(lines[:MAX_PREAMBLE], is_header)
    body = [(k, line) for k, line in lines[start:] if not _is_comment(line)]
    numbers, rows = [], []
    for number, row in _split(body, delimiter):
        # A header comes again where files were joined.
        if row != header:
            numbers.append(number)
            # The garbage collector passes over tuples of text, which halves the time.
            rows.append(tuple(row))

    width = len(header or _trimmed(rows[0]))
    ends_open = bool(rows) and len(rows[0]) > width
    for k, (number, cells) in enumerate(zip(numbers, rows, strict=True)):
        if len(cells) != width:
            filled = len(_trimmed(cells))
            # With spaces between columns, there is no telling which cell is the missing one.
            if filled > width or (filled < width and (delimiter == " " or not header)):
                raise InputError(
                    f"line {number} has {filled} columns, and the table has {width}: "
                    f"{delimiter.join(cells)[:60]!r}"
                )
            rows[k] = (cells + ("",) * width)[:width]
    return Table(header, rows, numbers, delimiter, lines[:start], ends_open)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data[:200].count(0) > len(data[:200]) // 3:
        encoding = "utf-16-be" if data[:200:2].count(0) > data[1:200:2].count(0) else "utf-16-le"
    else:
        encoding = "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text or data.startswith(b"PK\x03\x04"):
        raise InputError("this is not a text file; save the table as CSV or .npy")
    return text.replace("\ufeff", "")


def _is_comment(line: str) -> bool:
    # A spreadsheet's failed cell, such as #N/A, is data that has gone wrong.
    return line.lstrip(' \t"').startswith(_COMMENTS) and not re.match(
        r'\s*"?#(N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)', line
    )


def _split(lines: Sequence[Line], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    texts = (
        _END_COMMENT.sub("", line)
        if "#" in line or "!" in line or "%" in line or "//" in line
        else line
        for _, line in lines
    )
    if delimiter == " ":
        texts = (" ".join(text.split()) for text in texts)
    # Strict, or a stray quotation mark would swallow the rows after it.
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    try:
        for row in reader:
            yield lines[done][0], row
            done = reader.line_num
    except csv.Error as error:
        raise InputError(f"line {lines[done][0]} has unmatched quotation marks: {error}") from None


def _trimmed(row: Sequence[str]) -> list[str]:
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return list(row[:end])


def _find_start(
    lines: Sequence[Line],
    is_header: Callable[[list[str]], bool],
) -> tuple[int, str, list[str] | None]:
    """The position of the first row of data, the delimiter, and the header."""

    def cells(line: Line, delimiter: str) -> list[str]:
        try:
            return _trimmed(next(_split([line], delimiter))[1])
        except InputError:
            return []

    def count_numbers(row: list[str]) -> int:
        return sum(map(is_number, row))

    data = [k for k, (_, text) in enumerate(lines) if not _is_comment(text)]
    first_numeric = next(
        (
            (k, delimiter)
            for k in data
            for delimiter in _DELIMITERS
            if 2 <= count_numbers(row := cells(lines[k], delimiter)) == len(row)
        ),
        None,
    )

    # A header that a comment mark precedes, as NumPy writes it, counts only if there is no other.
    end = first_numeric[0] if first_numeric else len(lines)
    for k in sorted(range(end), key=lambda k: (k not in data, -k)):
        number, text = lines[k]
        if k not in data:
            text = re.sub(r"^[#%/!\s]*([\w ]+:)?\s*", "", text)
        for delimiter in _DELIMITERS:
            # A unit stays with its name, as in `x (m) y (m)`.
            joined = re.sub(r"(?<=\w) (?=[(\[])", "", text) if delimiter == " " else text
            names = cells((number, joined), delimiter)
            following = [j for j in data if j > k]
            if not is_header(names):
                continue
            if not following:
                return len(lines), delimiter, names
            # NumPy does not match its header's delimiter to the data's.
            for between in (delimiter, *_DELIMITERS * (k not in data)):
                row = cells(lines[following[0]], between)
                if k in data or (len(row) == len(names) and count_numbers(row) >= 2):
                    is_units = not count_numbers(row) and all(
                        re.fullmatch(r"[(\[].*[)\]]|[^\d]{0,12}", cell.strip())
                        and not _MISSING.fullmatch(cell.strip())
                        for cell in row
                    )
                    return following[0] + is_units, between, names

    if first_numeric is None:
        if data and is_number(lines[data[0]][1]):
            raise InputError(
                f"line {lines[data[0]][0]} holds one number, as in an N-body snapshot or a single "
                "column; expected a table with a header such as x,y,z,q"
            )
        raise InputError(
            "found no table of numbers; expected a header such as x,y,z,q, or rows of numbers alone"
        )
    k, delimiter = first_numeric
    width = len(cells(lines[k], delimiter))
    for number, text in islice((lines[j] for j in data), data.index(k)):
        row = cells((number, text), delimiter)
        is_damaged = len(row) == width and not any(
            re.search(r"[^\W\d]{2}", cell) and not _MISSING.fullmatch(cell) for cell in row
        )
        if count_numbers(row) and (is_damaged or 2 * count_numbers(row) >= len(row) > 1):
            raise InputError(
                f"line {number} is neither a header nor a row of numbers: {text[:60]!r}"
            )
        if len(row) == width and delimiter != " ":
            raise InputError(
                f"line {number}: cannot tell the columns {', '.join(row)[:80]} apart; "
                "name them x, y, z and q"
            )
    return k, delimiter, None
