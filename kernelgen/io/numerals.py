"""Turn a table's cells into numbers, however its author's locale spells them."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from kernelgen.errors import InputError

_SPELLINGS = {"D": "e", "d": "e", "\u2212": "-"}
_SPACES = "\xa0\u202f\u2009'"
_NUMBER = re.compile(
    rf"[-+\u2212]?((\d[\d.,{_SPACES}]*|[.,]\d+)([eEdD][-+\u2212]?\d+|[-+]\d{{3}})?|nan|inf|infinity)",
    re.I,
)
_GROUPED = {
    mark: re.compile(rf"[-+\u2212]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(?P<fraction>\{other}\d+)?")
    for mark, other in (".,", ",.")
}
_SPACED = re.compile(rf"[-+]?[1-9]\d{{0,2}}([ {_SPACES}]\d{{3}})+(\.\d+)?")
# Fortran drops the letter to make room for an exponent's third digit.
_BARE_EXPONENT = re.compile(r"([-+]?\d?\.\d+)([-+][1-3]\d\d)")

Columns = Sequence[Sequence[str]]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def to_numbers(
    columns: Columns, names: Sequence[str], lines: Sequence[int], delimiter: str
) -> np.ndarray:
    """`names` and `lines` say where a cell is, for a message."""
    decimal = _decimal_mark(columns, lines, delimiter)
    return np.column_stack(
        [_convert(cells, name, lines, decimal) for cells, name in zip(columns, names, strict=True)]
    )


def _decimal_mark(columns: Columns, lines: Sequence[int], delimiter: str) -> str:
    def holding(mark: str) -> Iterator[tuple[int, str]]:
        for cells in columns:
            if mark in "".join(cells):
                yield from ((k, c.strip()) for k, c in zip(lines, cells, strict=True) if mark in c)

    # A mark is a decimal one for certain in a cell where it cannot separate thousands.
    comma, point = (
        next((found for found in holding(mark) if not _GROUPED[mark].fullmatch(found[1])), None)
        for mark in ",."
    )
    if comma and point:
        raise InputError(
            f"line {comma[0]} has {comma[1]!r} and line {point[0]} has {point[1]!r}; use one "
            "decimal mark"
        )
    # A semicolon between columns is itself the sign of decimal commas.
    decimal, other = ",." if comma or (delimiter == ";" and not point) else ".,"
    grouped = next(holding(other), None)
    if grouped and not any(other in cell for _, cell in holding(decimal)):
        raise InputError(
            f"line {grouped[0]}: {grouped[1]!r} may have a decimal mark or a thousands separator; "
            "use one decimal mark and no separators, or write a fourth decimal"
        )
    return decimal


def _convert(cells: Sequence[str], name: str, lines: Sequence[int], decimal: str) -> np.ndarray:
    text = "\0".join(cells)
    respelled = {**_SPELLINGS, "_": "?", **({".": "", ",": "."} if decimal == "," else {",": ""})}
    for old, new in respelled.items():
        text = text.replace(old, new)
    spelled = text.split("\0") if cells else []
    try:
        values = np.fromiter(map(float, spelled), float, len(spelled))
    except ValueError:
        values = np.fromiter(map(_unusual, spelled), float, len(spelled))
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise InputError(
            f"line {lines[row]}, column {name}: expected a finite number, found "
            + (repr(cells[row][:40]) if cells[row].strip() else "an empty cell")
        )
    return values


def _unusual(text: str) -> float:
    text = text.strip()
    if _SPACED.fullmatch(text):
        text = re.sub(f"[ {_SPACES}]", "", text)
    elif parts := _BARE_EXPONENT.fullmatch(text):
        text = "e".join(parts.groups())
    try:
        return float(text)
    except ValueError:
        return math.nan
