"""Turn a table's cells into numbers, however its author's locale spells them."""

import math
import re
from collections.abc import Iterable

from kernelgen.errors import InputError

_SPACES = "\xa0\u202f\u2009'"
_NUMBER = re.compile(
    rf"[-+\u2212]?((\d[\d.,{_SPACES}]*|[.,]\d+)([eEdD][-+\u2212]?\d+|[-+]\d{{3}})?|nan|inf|infinity)",
    re.I,
)
_GROUPED = {
    mark: re.compile(rf"[-+\u2212]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d+)?")
    for mark, other in (".,", ",.")
}
_SPACED = re.compile(rf"[-+]?[1-9]\d{{0,2}}([ {_SPACES}]\d{{3}})+(\.\d+)?")
# Fortran drops the letter to make room for an exponent's third digit.
_BARE_EXPONENT = re.compile(r"([-+]?\d?\.\d+)([-+][1-3]\d\d)")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def decimal_mark(cells: Iterable[tuple[int, str]], delimiter: str) -> str:
    """From the cells with their line numbers. Raises InputError if they can be read two ways."""
    seen: dict[str, tuple[int, str]] = {}
    certain: dict[str, str] = {}
    has_both = False
    for line, cell in cells:
        has_both = has_both or ("," in cell and "." in cell)
        for mark in ",.":
            if mark in cell and mark not in certain:
                seen.setdefault(mark, (line, cell.strip()))
                # A mark is a decimal one for certain where it cannot separate thousands.
                if not _GROUPED[mark].fullmatch(cell.strip()):
                    certain[mark] = f"line {line} has {cell.strip()!r}"
    if len(certain) == 2:
        raise InputError(f"{' and '.join(certain.values())}; use one decimal mark")
    # A semicolon between columns is itself the sign of decimal commas.
    decimal, other = ",." if "," in certain or (delimiter == ";" and not certain) else ".,"
    if other in seen and not has_both:
        raise InputError(
            f"line {seen[other][0]}: {seen[other][1]!r} may have a decimal mark or a thousands "
            "separator; use one decimal mark and no separators, or write a fourth decimal"
        )
    return decimal


def to_number(cell: str, decimal: str) -> float:
    """NaN if the cell is no number."""
    text = cell.replace("." if decimal == "," else ",", "").replace(",", ".").replace("_", "?")
    text = text.lower().replace("d", "e").replace("\u2212", "-").strip()
    if _SPACED.fullmatch(text):
        text = re.sub(f"[ {_SPACES}]", "", text)
    elif parts := _BARE_EXPONENT.fullmatch(text):
        text = "e".join(parts.groups())
    try:
        return float(text)
    except ValueError:
        return math.nan
