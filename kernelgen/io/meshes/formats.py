"""Hand each format to meshio in the form that it reads rightly, and check what it overlooks."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.text import as_text

#: The vertices, and blocks of (count, corners) faces in the file's order.
Faces = tuple[np.ndarray, list[np.ndarray]]

_PLY_TYPES = {"char": "int8", "short": "uint16", "ushort": "uint16", "int16": "uint16"}


def read_stl(data: bytes) -> Faces:
    announced = int.from_bytes(data[80:84], "little")
    if len(data) == 84 + 50 * announced:
        return _through_meshio("stl", data)
    # Text, even in UTF-16, has no two zero bytes in a row.
    if b"\0\0" in data[:4096]:
        raise InputError(
            f"the file is damaged or cut short: a binary STL of {announced:,} triangles has "
            f"{84 + 50 * announced:,} bytes, and this has {len(data):,}"
        )
    lines = _lines(data)
    if not lines or not lines[0].startswith("solid"):
        raise InputError("an STL file in text must start with 'solid'")
    if not lines[-1].startswith(("endsolid", "end solid")):
        raise InputError("the file is cut short, or has more after its last 'endsolid'")
    # The normals are not needed, and some programs write no numbers for them.
    lines = ["facet normal 0 0 0" if line.startswith("facet") else line for line in lines[:-1]]
    for line in lines:
        if line.startswith("vertex") and line.count(" ") != 3:
            raise InputError(f"a vertex must have three coordinates, unlike {line[:80]!r}")
    return _through_meshio("stl", "\n".join(lines).encode())


def read_obj(data: bytes) -> Faces:
    # meshio refuses normals and textures unless each vertex has one, so it gets neither.
    lines = "\n".join(_lines(data)).replace("\\\n", "").split("\n")
    if any(line.startswith("surf ") for line in lines):
        raise InputError("the file has free-form surfaces; export them as polygons")
    lines = [line for line in lines if line.startswith(("v ", "f "))]
    is_vertex = np.array([line[0] == "v" for line in lines], bool)
    for k in np.flatnonzero(is_vertex):
        words = lines[k].split(" ")
        if len(words) < 4:
            raise InputError(f"a vertex must have three coordinates, unlike {lines[k][:80]!r}")
        lines[k] = " ".join(words[:4])
    vertices, blocks = _through_meshio("obj", "\n".join(lines).encode())
    # A negative index counts back from the latest vertex. meshio subtracts 1 from it too.
    seen = np.split(is_vertex.cumsum()[~is_vertex], np.cumsum([len(block) for block in blocks]))
    pairs = zip(blocks, seen, strict=False)
    return vertices, [np.where(block < -1, block + 1 + n[:, None], block) for block, n in pairs]


def read_ply(data: bytes) -> Faces:
    is_binary = re.search(rb"(?m)^format\s+binary", data[: 2**16])
    if not is_binary:
        data = "\n".join([*_lines(data), ""]).encode()
    # meshio never returns from a header with no end.
    end = re.search(rb"(?m)^end_header[ \t]*\r?\n", data)
    if not data.startswith(b"ply") or not end:
        raise InputError("a PLY file must have a header from 'ply' to 'end_header'")
    header = "\n".join(_lines(data[: end.start()]))
    header = re.sub(r"\n(comment|obj_info)\b.*", "", header)
    start, *elements = (each.split("\n") for each in header.split("\nelement "))
    names, counts = [e[0].split()[0] for e in elements], [int(e[0].split()[-1]) for e in elements]
    if "face" not in names or not counts[names.index("face")]:
        return np.empty((0, 3)), []
    if names[:2] != ["vertex", "face"]:
        raise InputError(f"the first elements must be vertex and face, not {' and '.join(names)}")
    body, (vertex, face) = data[end.end() :], elements[:2]
    if not is_binary and (rows := body.count(b"\n")) != sum(counts):
        raise InputError(
            f"the file is damaged or cut short: its header announces {sum(counts):,} lines, and "
            f"{rows:,} follow"
        )
    if sum(counts) > len(body):
        raise InputError("the file is cut short: it is smaller than its header announces")
    indices = re.fullmatch(r"(property list \w+ \w+) vertex_ind(ex|ices)", face[1])
    # meshio would take a binary face's further properties for the start of the next face.
    if not indices or (is_binary and face[2:]):
        raise InputError(
            f"its faces have the properties {', '.join(line.split()[-1] for line in face[1:])}; "
            "save it with vertex_indices alone, with no colours or textures on the faces, or as STL"
        )
    properties = [_known_type(line) if is_binary else line for line in vertex[1:]]
    kept = [*start, f"element {vertex[0]}", *properties, f"element {face[0]}"]
    header = "\n".join([*kept, f"{indices[1]} vertex_indices", "end_header\n"])
    vertices, blocks = _through_meshio("ply", header.encode() + body)
    if [len(vertices), sum(len(block) for block in blocks if block.size)] != counts[:2]:
        raise InputError("the file is cut short: it has fewer faces than its header announces")
    return vertices, blocks


def read_gmsh(data: bytes) -> Faces:
    if not re.search(rb"\$MeshFormat\s+\S+\s+1\s", data):
        data = "\n".join([*_lines(data, str), ""]).encode()
    # meshio fails on the other sections if only some elements are in a physical group.
    sections = []
    for name in (b"MeshFormat", b"Nodes", b"Elements"):
        start, end = data.find(b"$" + name), data.find(b"$End" + name)
        if not 0 <= start < end:
            raise InputError(
                f"the file has no whole ${name.decode()} section, so it is cut short or is not in "
                "Gmsh's format 2 or 4"
            )
        sections.append(data[start:end] + b"$End" + name + b"\n")
    # Gmsh writes 4 for its format 4.0, which meshio would take for 4.1.
    sections[0] = re.sub(rb"\n4 ", b"\n4.0 ", sections[0], count=1)
    vertices, blocks = _through_meshio("gmsh", b"".join(sections))
    return vertices, _without_repeats(blocks)


def _without_repeats(blocks: list[np.ndarray]) -> list[np.ndarray]:
    """Gmsh's format 2 has an element once for each physical group that it is in."""
    if not blocks:
        return blocks
    width = max(block.shape[1] for block in blocks)
    rows = np.vstack([np.pad(b, [(0, 0), (0, width - b.shape[1])], "edge") for b in blocks])
    is_first = np.zeros(len(rows), bool)
    is_first[np.unique(rows, axis=0, return_index=True)[1]] = True
    kept = np.split(is_first, np.cumsum([len(block) for block in blocks]))
    return [block[mask] for block, mask in zip(blocks, kept, strict=False) if mask.any()]


def _known_type(line: str) -> str:
    """meshio lacks some binary types. Those of two bytes hold no coordinates, so any one does."""
    keyword, kind, *rest = line.split()
    if kind in _PLY_TYPES and rest[0] not in ("x", "y", "z"):
        kind = _PLY_TYPES[kind]
    return " ".join([keyword, kind.replace("float64", "double"), *rest])


def _lines(data: bytes, case: Callable[[str], str] = str.lower) -> list[str]:
    """Without comments, empty lines or extra blanks."""
    lines = (" ".join(case(line).partition("#")[0].split()) for line in as_text(data))
    return [line for line in lines if line]


def _through_meshio(name: str, data: bytes) -> Faces:
    import meshio

    # A format's own reader raises, where meshio.read would print and exit. Some need a real file.
    with tempfile.TemporaryDirectory() as folder, np.errstate(over="ignore"):
        path = Path(folder, "mesh")
        path.write_bytes(data)
        mesh = getattr(meshio, name).read(path)
    blocks = [block for block in mesh.cells if block.dim == 2 or name != "gmsh"]
    for block in blocks:
        if name == "gmsh" and block.type not in ("triangle", "quad"):
            raise InputError(
                f"it has curved elements ({block.type}), and only flat ones are read; mesh it with "
                "Mesh.ElementOrder = 1"
            )
    if not blocks and any(block.dim == 3 for block in mesh.cells):
        raise InputError(
            "it has volume elements and no surface elements; save it with Mesh.SaveAll = 1, or put "
            "its surfaces in a physical group"
        )
    return mesh.points, [np.asarray(block.data, np.intp) for block in blocks]
