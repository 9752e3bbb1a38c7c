"""Mesh files read as the body that they describe, or are refused with the cause."""

import struct

import meshio
import numpy as np
import pytest

import kernelgen as kg

# A prism over an L, whose ends are not convex. Its volume is 3, and its area 14.
OUTLINE = [(2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)]
VERTICES = np.array([(x, y, z) for z in (0, 1) for x, y in OUTLINE], float)
WALLS = [(k, (k + 1) % 6, (k + 1) % 6 + 6, k + 6) for k in range(6)]
POLYGONS = [range(5, -1, -1), *WALLS, range(6, 12)]
END = np.array([(2, 3, 4), (2, 4, 5), (2, 5, 0), (2, 0, 1)])
TRIANGLES = np.vstack([END, END + 6, np.array(WALLS)[:, :3], np.array(WALLS)[:, [0, 2, 3]]])


def rows(table, start=""):
    return "".join(f"{start}{' '.join(map(str, row))}\n" for row in table)


def stl(corners=VERTICES[TRIANGLES]):
    facets = (
        f"facet normal 0 0 0\nouter loop\n{rows(each, 'vertex ')}endloop\nendfacet\n"
        for each in corners
    )
    return f"solid part\n{''.join(facets)}endsolid part\n"


def binary_stl():
    facets = (struct.pack("<12fH", 0, 0, 0, *each.flat, 0) for each in VERTICES[TRIANGLES])
    return b"solid part".ljust(80) + struct.pack("<I", len(TRIANGLES)) + b"".join(facets)


def obj(index="{}".format):
    return rows(VERTICES, "v ") + rows(([index(k + 1) for k in face] for face in POLYGONS), "f ")


def ply_header(kind, more=""):
    return (
        f"ply\nformat {kind} 1.0\ncomment é\nelement vertex 12\n{rows('xyz', 'property float ')}"
        f"element face 8\nproperty list uchar int vertex_index\n{more}end_header\n"
    )


def ply(more="", *extra):
    faces = rows((len(face), *face, *extra) for face in POLYGONS)
    return ply_header("ascii", more) + rows(VERTICES) + faces


def binary_ply(more=""):
    faces = b"".join(struct.pack(f">B{len(face)}i", len(face), *face) for face in POLYGONS)
    return ply_header("binary_big_endian", more).encode() + VERTICES.astype(">f4").tobytes() + faces


def gmsh(*blocks):
    """Each block is a type of element and its rows of vertices."""
    elements = [(kind, 2, 1, 1, *np.add(row, 1)) for kind, block in blocks for row in block]
    nodes, elements = (
        f"{len(table)}\n{rows((k, *row) for k, row in enumerate(table, 1))}"
        for table in (VERTICES, elements)
    )
    return (
        f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{nodes}$EndNodes\n"
        f"$Elements\n{elements}$EndElements\n"
    )


@pytest.fixture
def read(tmp_path):
    def read(suffix, content, **options):
        path = tmp_path / f"part{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return kg.Surface.from_file(path, **options)

    return read


def assert_is_the_prism(surface, scale=1.0, rel=1e-12):
    volume = surface.weights @ (surface.nodes * surface.normals).sum(axis=1) / 3
    assert surface.panels == 20
    assert (volume / scale**3, surface.weights.sum() / scale**2) == pytest.approx((3, 14), rel=rel)


GOOD = {
    "text.stl": stl(),
    "binary.STL": binary_stl(),
    "capitals.stl": stl().upper().replace("\n", "\r\n\r\n").replace("L 0 0 0", "L -1.#IND 0 0"),
    "utf16.stl": stl().encode("utf-16"),
    "two_solids.stl": stl(VERTICES[TRIANGLES[:5]]) + stl(VERTICES[TRIANGLES[5:]]),
    "plain.obj": obj(),
    "marked.obj": "\ufeff" + obj().replace(" ", "\t"),
    "textured.obj": "mtllib none.mtl\nvn 0 0 1\nvt 0 0\n" + obj("{}/1/1".format) + "l 1 2 # end",
    "relative.obj": "v 9 9 9 1 0 0\n" + obj(lambda k: k - 13) + "v 8 8 8\n",
    "text.ply": ply(),
    "coloured.ply": ply("property uchar red\n", 255),
    "binary.ply": binary_ply(),
    "edges.ply": binary_ply("element edge 1\nproperty int vertex1\n") + bytes(4),
    "mixed.msh": gmsh(
        (15, [[0]]), (1, [[0, 1]]), (2, TRIANGLES[:8]), (3, WALLS), (4, [[0, 1, 2, 6]])
    ),
    "two_groups.msh": gmsh((2, TRIANGLES), (2, TRIANGLES[:3])),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_file_gives_its_body(read, name):
    assert_is_the_prism(read(name, GOOD[name]))


@pytest.mark.parametrize("binary", [False, True])
def test_gmsh_4_is_read(tmp_path, binary):
    mesh = meshio.Mesh(VERTICES, [("triangle", TRIANGLES)])
    meshio.gmsh.write(tmp_path / "part.msh", mesh, "4.1", binary)
    assert_is_the_prism(kg.Surface.from_file(tmp_path / "part.msh"))


def test_the_precision_is_the_files(read):
    assert read(".stl", binary_stl())._epsilon == np.finfo(np.float32).eps
    corners = (VERTICES[TRIANGLES] * np.pi).round(5)
    corners[::2] = (corners[::2] + 1e-5).round(5)
    assert_is_the_prism(read(".stl", stl(corners)), np.pi, rel=1e-4)
    with pytest.raises(kg.InputError, match="hole"):
        read(".stl", stl(corners + 1e-9 * np.pi))


BAD = {
    "short.stl": (binary_stl()[:-50], "cut short: a binary STL of 20 triangles"),
    "short_text.stl": (stl().rpartition("facet normal")[0], "cut short"),
    "commas.stl": (stl().replace(".", ","), "not STL .*'1,0'"),
    "page.stl": ("<html>Not found</html>", "must start with 'solid'"),
    "empty.obj": ("", "empty"),
    "points.obj": (rows(VERTICES, "v "), "no OBJ faces"),
    "flat.obj": ("v 0 1\n" + obj(), "three coordinates"),
    "from_zero.obj": (obj(lambda k: k - 1), "face 1, .* not among the file's 12"),
    "nan.obj": (obj().replace("2.0", "nan", 1), "not finite"),
    "short.obj": (obj() + "f 1 2", "2 corners"),
    "bow_tie.obj": ("v 0 0 0\nv 1 1 0\nv 1 0 0\nv 0 1 0\nf 1 2 3 4", "crosses itself"),
    "repeated.obj": (obj() * 2, r"repeated\.obj: triangle 20, .*repeats triangle 0"),
    "header.ply": (ply().partition("end_header")[0], "end_header"),
    "short.ply": (ply().rpartition("6 6 7")[0], "announces 20 lines, and 19 follow"),
    "short_binary.ply": (binary_ply()[:-25], "cut short"),
    "coloured.ply": (binary_ply("property uchar red\n"), "no colours"),
    "short.msh": (gmsh((2, TRIANGLES))[:-20], "cut short"),
    "volume.msh": (gmsh((4, [[0, 1, 2, 6]])), "no surface elements"),
    "curved.msh": (gmsh((9, [range(6)])), "ElementOrder = 1"),
    "part.step": ("ISO-10303-21;", r"\.stl, \.obj, \.ply, \.msh"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_even_where_holes_are_allowed(read, name, capsys):
    content, message = BAD[name]
    with pytest.raises(kg.InputError, match=message):
        read(name, content, closed=False)
    assert capsys.readouterr() == ("", "")


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(kg.InputError, match=r"cannot read .*none\.stl"):
        kg.Surface.from_file(tmp_path / "none.stl")


def test_saved_values_are_those_at_the_vertices(tmp_path):
    surface, path = kg.Surface.from_triangles(VERTICES, TRIANGLES, 3), tmp_path / "part.vtu"
    x, y, _ = surface.nodes.T
    surface.save(path, u=x**2 + 1j * y, path=surface.nodes, **{'é<"': surface.parts})
    mesh = meshio.vtu.read(path)
    x, y, _ = mesh.points.T
    expected = {"u_real": x**2, "u_imag": y, "path": mesh.points, 'é<"': 0 * x}
    assert mesh.point_data.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(mesh.point_data[name], values, atol=1e-13)
    assert np.linalg.det(mesh.points[mesh.cells[0].data]).sum() / 6 == pytest.approx(3)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    surface, path = kg.Surface.from_triangles(VERTICES, TRIANGLES), tmp_path / "part.vtu"
    path.write_text("old")
    for where, values, message in (
        (path, {"u": np.ones(5)}, "u must have a row"),
        (path, {"u": 1j * surface.weights, "u_real": surface.weights}, "rename one"),
        (path.with_suffix(".stl"), {}, r"\.vtu"),
        (tmp_path / "none" / "part.vtu", {}, "cannot write"),
    ):
        with pytest.raises(kg.InputError, match=message):
            surface.save(where, **values)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
