"""The data blocks of a CIF file, as columns of text."""

import gzip
import math
import re
from pathlib import Path
from typing import cast

import gemmi
import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.text import as_text

_LARGEST_FILE = 2**28
_UNKNOWN = {"?", "''", '""'}
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)(?:\(\d+\))?", re.ASCII)
# What word processors put in the place of plain characters.
_PLAIN = str.maketrans(
    "\u2212\u2013\u00a0\u2018\u2019\u201c\u201d\u2081\u2082\u2083\u2084\u2085",
    "-- ''\"\"12345",
    "\ufeff\x1a",
)


class Block:
    """A data block's columns, by their tags in the core dictionary, in lower case."""

    def __init__(self, block: gemmi.cif.Block) -> None:
        self.name: str = block.name
        #: What had to be guessed, and where the file contradicts itself.
        self.doubts: list[str] = []
        self._columns: dict[str, list[list[str]]] = {}
        for item in block:
            if loop := item.loop:
                tags, values = loop.tags, loop.values
            else:
                pair = list(cast("tuple[str, str] | None", item.pair) or ())
                tags, values = pair[:1], pair[1:]
            for k, tag in enumerate(tags):
                column = list(values[k :: len(tags)])
                self._columns.setdefault(_core_tag(tag), []).append(column)

    def has(self, prefix: str) -> bool:
        """Whether a tag that starts so has a value that is not unknown."""
        return any(self.raw(tag) for tag in self._columns if tag.startswith(prefix))

    def raw(self, tag: str) -> list[str]:
        """The column as written, or nothing if all its values are unknown."""
        columns = [column for column in self._columns.get(tag, []) if set(column) - _UNKNOWN]
        if any(column != columns[0] for column in columns):
            if max(map(len, columns)) > 1:
                raise InputError(f"{tag} is given twice, with different values; keep one list")
            self.doubts.append(f"{tag} is given twice, and the first value is used")
        return columns[0] if columns else []

    def texts(self, *tags: str) -> list[str | None]:
        """The column of the first of these tags that has a value."""
        for tag in tags:
            column = [
                None if gemmi.cif.is_null(value) else gemmi.cif.as_string(value).strip()
                for value in self.raw(tag)
            ]
            if any(column):
                return column
        return []

    def text(self, *tags: str) -> str | None:
        return next(iter(self.texts(*tags)), None)

    def stated(self, *tags: str) -> float | None:
        """A number that serves only as a check, and so may be anything."""
        match = _NUMBER.fullmatch(self.text(*tags) or "")
        return float(match[1]) if match else None

    def numbers(self, tag: str, count: int, dot: float = math.nan) -> np.ndarray:
        """NaN stands for a value that is left out, and `dot` for a lone full stop."""
        texts = [value.strip("'\"; \n") for value in self.raw(tag)]
        if len(texts) != count and set(texts) - {"."}:
            raise InputError(f"{tag} has {len(texts)} values, where {count} are expected")
        values = np.full(count, math.nan)
        for k, text in enumerate(texts[:count]):
            if (match := _NUMBER.fullmatch(text)) and math.isfinite(float(match[1])):
                values[k] = float(match[1])
            elif text == ".":
                values[k] = dot
            elif text not in ("?", ""):
                raise InputError(f"{tag} is {text!r}; write a number such as 0.25 or 0.2500(3)")
        return values


def _core_tag(tag: str) -> str:
    """mmCIF's _atom_site_anisotrop.U[1][2] is _atom_site_aniso_u_12."""
    plain = tag.lower().replace(".", "_").replace("_anisotrop_", "_aniso_")
    return re.sub(r"\[(\d)\]\[(\d)\]", r"_\1\2", plain)


def read_blocks(path: Path) -> list[Block]:
    # Level 0 lets repeated tags and block names pass, as files from journals have them.
    return [Block(block) for block in gemmi.cif.read_string(_text(path), check_level=0)]


def _text(path: Path) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
        data = stream.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise InputError(f"the file is larger than the limit of {_LARGEST_FILE} bytes")
    text = as_text(data).read().translate(_PLAIN)
    start = re.search(r"(?im)^[ \t]*data_", text)
    if start is None:
        raise InputError("this is not a CIF file, since no line starts with data_")
    # Blank lines stand for what comes before, so that messages count the file's own lines.
    text = "\n" * text.count("\n", 0, start.start()) + text[start.start() :]
    # A list of CIF 2.0, such as a magnetic file's propagation vector, becomes one value.
    text = re.sub(r"(?m)^([ \t]*[\w.-]+[ \t]+)(\[[-+\d./ \t]*\])[ \t]*$", r"\1'\2'", text)
    # Other characters occur only in names and remarks, where gemmi refuses some.
    return re.sub(r"[^\t\n -~]", "?", text) + "\n"
