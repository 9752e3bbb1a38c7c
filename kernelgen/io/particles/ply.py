"""The vertices of a PLY file, which is ASCII or binary after a header of text."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.record import Particles, by_name, checked
from kernelgen.io.particles.rows import Lines, Rows, as_count, as_integers, filled, quoted

MAX_HEADER = 1_000_000

_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "float16": "f2", "float32": "f4", "float64": "f8"},
    **{f"{u}int{8 * size}": f"{u or 'i'}{size}" for u in ("", "u") for size in (1, 2, 4, 8)},
}
_BINARY = re.compile(rb"ply\s+(?:(?:comment|obj_info).*\n)*+format\s+binary_(little|big)_endian")


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    #: For a list, the type of the length that precedes its entries.
    length_dtype: np.dtype | None

    @property
    def head_size(self) -> int:
        """The bytes of a scalar, or of a list's length."""
        return (self.dtype if self.length_dtype is None else self.length_dtype).itemsize


@dataclass
class _Element:
    name: str
    count: int
    line: int
    properties: list[_Property] = field(default_factory=list)

    @property
    def scalars(self) -> list[_Property]:
        return [each for each in self.properties if each.length_dtype is None]


def is_binary(data: bytes) -> bool:
    return bool(_BINARY.match(data, endpos=MAX_HEADER))


def read(lines: Lines, choice: FrameChoice) -> Particles:
    """Read an ASCII file."""
    elements, vertex = _header(lines, "=")
    for element in elements:
        taken = Rows.take(lines, element.count, element.line, f"of the element {element.name}")
        if element is vertex:
            rows = taken
    for number, text in filled(lines):
        raise InputError(f"line {number} is one more than the header announces: {quoted(text)}")
    if vertex.scalars != vertex.properties:
        texts = [_without_lists(vertex, *row) for row in zip(rows.numbers, rows.texts, strict=True)]
        rows = Rows(rows.numbers, texts)
    columns = rows.columns([each.name for each in vertex.scalars], [True] * len(vertex.scalars))
    return _particles(vertex, columns, rows)


def read_binary(data: bytes) -> Particles:
    end = re.compile(rb"\nend_header[ \t]*\r?\n").search(data, endpos=MAX_HEADER)
    if not end:
        raise InputError(f"the header has no end_header in its first {MAX_HEADER:,} bytes")
    order = ">" if (found := _BINARY.match(data)) and found[1] == b"big" else "<"
    header = data[: end.end()].decode("latin-1").split("\n")
    elements, vertex = _header(enumerate(header, 1), order)
    offset = end.end()
    for element in elements:
        records, offset = _records(element, data, offset)
        if element is vertex:
            columns = [records[f"scalar{k}"] for k in range(len(vertex.scalars))]
    if data[offset:].strip(b"\r\n"):
        raise InputError(
            f"the file has {len(data) - offset:,} more bytes than its header announces"
        )
    return _particles(vertex, columns, None)


def _header(lines: Lines, order: str) -> tuple[list[_Element], _Element]:
    """All the elements, and the one that holds the points."""
    elements: list[_Element] = []
    for number, text in filled(lines):
        match text.split():
            case ["end_header"]:
                break
            case ["ply"] | ["comment" | "obj_info", *_]:
                pass
            case ["format", kind, _] if (kind == "ascii") == (order == "="):
                pass
            case ["element", name, count]:
                elements.append(_Element(name, as_count(number, count, "a count"), number))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(
                    _Property(name, np.dtype(order + _TYPES[kind]), None)
                )
            case ["property", "list", length, kind, name] if (
                elements and kind in _TYPES and _TYPES.get(length, "f")[0] != "f"
            ):
                dtypes = (np.dtype(order + _TYPES[each]) for each in (kind, length))
                elements[-1].properties.append(_Property(name, *dtypes))
            case _:
                raise InputError(f"line {number} does not belong in a PLY header: {quoted(text)}")
    else:
        raise InputError("the PLY header has no end_header; the file is cut short")
    vertices = [each for each in elements if each.name == "vertex"]
    if len(vertices) != 1 or not {"x", "y"} <= {each.name.lower() for each in vertices[0].scalars}:
        raise InputError("the header must have one element vertex, with the properties x, y and z")
    return [each for each in elements if each.properties], vertices[0]


def _without_lists(element: _Element, number: int, text: str) -> str:
    words, kept, at = text.split(), [], 0
    for each in element.properties:
        if each.length_dtype is None:
            kept += words[at : at + 1]
        else:
            at += as_count(number, "".join(words[at : at + 1]), f"the length of {each.name}")
        at += 1
    if at != len(words):
        raise InputError(f"line {number} has {len(words)} values, and should have {at}")
    return " ".join(kept)


def _records(element: _Element, data: bytes, offset: int) -> tuple[np.ndarray, int]:
    """The element's rows, with the fields scalar0, scalar1 and so on, and where they end."""
    scalars = np.dtype([(f"scalar{k}", each.dtype) for k, each in enumerate(element.scalars)])
    least = sum(each.head_size for each in element.properties)
    if offset + element.count * least > len(data):
        raise _cut_short(element)
    if not element.count or element.scalars == element.properties:
        return np.frombuffer(data, scalars, element.count, offset), offset + element.count * least

    # Usually all rows have lists as long as the first has, as in a mesh of triangles.
    starts, lengths, end = _row_layout(element, data, offset)
    size = end - offset
    if offset + element.count * size <= len(data):
        table = np.frombuffer(data, np.uint8, element.count * size, offset).reshape(-1, size)
        if (table[:, lengths] == table[0, lengths]).all():
            return _as_records(table[:, starts].tobytes(), scalars), offset + table.size
    packed = bytearray()
    for _ in range(element.count):
        starts, _, end = _row_layout(element, data, offset)
        packed.extend(data[offset + k] for k in starts)
        offset = end
    return _as_records(bytes(packed), scalars), offset


def _as_records(packed: bytes, scalars: np.dtype) -> np.ndarray:
    return np.frombuffer(packed, scalars) if scalars.itemsize else np.empty(0, scalars)


def _row_layout(element: _Element, data: bytes, start: int) -> tuple[list[int], list[int], int]:
    """Which bytes of a row belong to scalars, which to its lists' lengths, and where it ends."""
    scalar_bytes: list[int] = []
    length_bytes: list[int] = []
    size = 0
    for each in element.properties:
        width, length_dtype = each.head_size, each.length_dtype
        (scalar_bytes if length_dtype is None else length_bytes).extend(range(size, size + width))
        if length_dtype is not None:
            written = data[start + size : start + size + width]
            is_big = length_dtype.str[0] == ">"
            size += int.from_bytes(written, "big" if is_big else "little") * each.dtype.itemsize
        size += width
    if start + size > len(data):
        raise _cut_short(element)
    return scalar_bytes, length_bytes, start + size


def _cut_short(element: _Element) -> InputError:
    return InputError(
        f"line {element.line} announces {element.count:,} of the element {element.name}, but the "
        "file ends before them; it is cut short, or a count is wrong"
    )


def _particles(vertex: _Element, columns: list[np.ndarray], rows: Rows | None) -> Particles:
    named = []
    for (name, dtype, _), values in zip(vertex.scalars, columns, strict=True):
        is_axis = name.lower() in ("x", "y", "z")
        with np.errstate(invalid="ignore"):
            wide = values.astype(float)
        is_real = is_axis or dtype.kind == "f"
        named.append((name.lower() if is_axis else name, wide if is_real else as_integers(wide)))
    data = by_name(named)
    positions = np.column_stack([data.pop(axis) for axis in "xyz" if axis in data])
    return checked(positions, data, rows.numbers if rows else None)
