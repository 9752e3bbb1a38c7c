"""PLY files, lists of points and tables, and how a file's format is told."""

import contextlib
import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelgen as kg
from kernelgen.io.particles import files

POINTS = [[0.5, -1.25, 3], [665187.522077, 2, 4], [0, 7, 1]]


def ply(form, faces=(3, 3), has_list=False, count=3):
    """With an element before the vertices, and one after them."""
    tags = "property list uchar short tags\n" * has_list
    header = (
        f"ply\nformat {form} 1.0\ncomment by a test\nelement camera 1\nproperty float zoom\n"
        f"element vertex {count}\nproperty uchar red\n{tags}property double x\nproperty float32 y\n"
        "property int z\nproperty float Q\n"
        f"element face {len(faces)}\nproperty list ushort int vertex_indices\nend_header\n"
    )
    rows = [("f", [2.0])]
    for k, point in enumerate(POINTS):
        kinds, listed = ("B" + "h" * k, [k, *range(k)]) if has_list else ("", [])
        rows.append((f"B{kinds}dfif", [200 + k, *listed, *point, k - 0.5]))
    rows += [("H" + "i" * n, [n, *[1] * n]) for n in faces]
    if form == "ascii":
        return (header + "".join(" ".join(map(str, row)) + "\n" for _, row in rows)).encode()
    order = ">" if "big" in form else "<"
    return header.encode() + b"".join(struct.pack(order + kinds, *row) for kinds, row in rows)


FORMS = ["ascii", "binary_little_endian", "binary_big_endian"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("faces", "has_list"), [((), False), ((3, 3), False), ((3, 4, 3), True)])
def test_a_ply_file(read, form, faces, has_list):
    cloud = read("cloud", ply(form, faces, has_list))
    assert (cloud.positions.tolist(), cloud.positions.dtype) == (POINTS, np.float64)
    assert {key: values.tolist() for key, values in cloud.data.items()} == {
        "charge": [-0.5, 0.5, 1.5],
        "red": [200, 201, 202],
    }


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [2, 4, 10**9, 10**20])
def test_a_wrong_count_in_a_ply_file_is_refused(read, form, count):
    with pytest.raises(kg.InputError, match=r"a\.ply: .*(announces|limit)"):
        read("a.ply", ply(form, count=count))


def rows(ending="", between=" "):
    return "".join(f"{x} {y} {z}{ending}\n" for x, y, z in POINTS).replace(" ", between)


@pytest.mark.parametrize(
    ("name", "content", "data"),
    [
        ("a.xyz", rows(), {}),
        ("a.txt", "3\n" + rows(between=","), {}),
        ("a.xyz", rows(" 7"), {"charge": 7}),
        ("a.asc", rows(" 7 8", ";").replace(".", ","), {"column4": 7, "column5": 8}),
        ("a.pts", "3\n" + rows(" -7 1 2 3"), {"intensity": -7, "red": 1, "green": 2, "blue": 3}),
        ("a.pts", "1\n" + rows(" 7").replace("\n", "\n2\n", 1), {"intensity": 7}),
        ("a.asc", "//X Y Z R Intensity\n" + rows(" 1 7"), {"r": 1, "intensity": 7}),
        ("a.txt", "//X,Y,Z,Intensity\n3\n" + rows(" 7", ","), {"intensity": 7}),
        (
            "a.csv",
            "x,y,z,Q (e),Kind,m\n" + rows(" 7 Na 2", ","),
            {"charge": 7, "kind": "Na", "m": 2},
        ),
        ("a.pdb", rows(" 7"), {"charge": 7}),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_list_of_points_or_a_table(read, name, content, data):
    cloud = read(name, content)
    assert cloud.positions.tolist() == POINTS
    assert {key: values.tolist() for key, values in cloud.data.items()} == {
        key: [value] * 3 for key, value in data.items()
    }


def test_three_unnamed_columns_of_a_table_are_in_2d(read):
    np.save(saved := io.BytesIO(), np.array([[1, 2, 3]], np.float32))
    for table in read("a.csv", "1,2,3\n"), read("a.npy", saved.getvalue()):
        assert (table.positions.tolist(), table.data["charge"].tolist()) == ([[1, 2]], [3])
        assert table.positions.dtype == table.data["charge"].dtype == np.float64


def test_an_empty_cell_of_a_further_column_is_nan(read):
    np.testing.assert_equal(read("a.csv", "x;y;m\n1;2;\n3;4;0,5\n").data["m"], [np.nan, 0.5])


def test_a_file_may_be_compressed_up_to_a_limit(read, monkeypatch):
    packed = gzip.compress(rows().encode())
    assert read("a.xyz.gz", packed).positions.tolist() == POINTS
    with pytest.raises(kg.InputError, match="cut short"):
        read("a.xyz.gz", packed[:-10])
    monkeypatch.setattr(files, "MAX_UNPACKED", 20)
    with pytest.raises(kg.InputError, match="more than 20 bytes"):
        read("a.xyz.gz", packed)


GRO = "water\n 1\n    1SOL     OW    1   0.126   1.624   1.679\n 1.8 1.8 1.8\n"
CIF = "data_1ABC\n#\nloop_\n_atom_site.id\nATOM   1 N N . ILE A 1 1 ? -7.158 5.359 0.606 1.00\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pts", "4\n" + rows(), "line 1 announces 4 points, but 3 follow"),
        ("a.xyz", rows() + "1 2\n", "line 4 has 2 columns"),
        ("a.xyz", rows() + "1 nan 2\n", "line 4, column 2"),
        ("a.txt", "1 0 0 0 5\n2 1 0 0 5\n3 0 1 0 5\n", "counts the rows"),
        ("a.csv", rows(" 7 8"), "5 columns with no header"),
        ("a.ply", ply(FORMS[1])[:-3], "cut short"),
        ("a.ply", ply("ascii").replace(b"0.5 -1.25", b"inf -1.25"), "line 16 has a NaN or an inf"),
        ("a.ply", ply("ascii").replace(b"double", b"quad"), "line 8 does not belong"),
        ("a.txt", "@<TRIPOS>MOLECULE\nwater\n3 2 1\nSMALL\n", "mol2"),
        ("a.txt", GRO, "GROMACS"),
        ("a.pdb", CIF, "mmCIF"),
        ("a.txt", "w\n\n\n  1  0  0  0  0  0  0  0  0  0999 V2000\n 0.0 0.0 0.0 O 0\n", "SDF"),
        ("CONTCAR", "Si\n1.0\n4 0 0\n0 4 0\n0 0 4\nSi\n1\nDirect\n0 0 0\n", "POSCAR"),
        ("a.data", "salt\n\n1 atoms\n1 atom types\n\nAtoms\n\n1 1 0 0 0\n", "LAMMPS data"),
        ("a.xyz", "1\n 1 O 0.000 0.000 0.000 1\n", "Tinker"),
        (
            "a.pdbqt",
            "ATOM      1  N   ILE A   1      -7.158   5.359   0.606  1.00 20.00\n",
            "PDBQT",
        ),
        ("a", b"LASF" + bytes(range(256)), "LAS"),
        ("a", b"T\0\0\0CORD" + bytes(range(256)), "DCD"),
        ("a.xtc", bytes(range(256)), "XTC"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_damaged_or_foreign_file_is_refused(read, name, content, message):
    with pytest.raises(kg.InputError, match=f"{name}: .*{message}"):
        read(name, content)


WHOLE = [
    *(ply(form, (3, 4), True) for form in FORMS[:2]),
    b'1\nLattice="4 0 0 0 4 0 0 0 4" pbc="T T F" Properties=species:S:1:pos:R:3:a:L:1\nH 0 0 0 T\n',
    b"ITEM: NUMBER OF ATOMS\n1\nITEM: BOX BOUNDS xy xz yz pp pp pp\n0 4 1\n0 4 0\n0 4 0\n"
    b"ITEM: ATOMS id q xs ys zs\n1 1 0 0 0\n",
    b"CRYST1 9 9 9 90 90 90 P 1\nATOM      1  N   ILE A   1      -7.158   5.359   0.606  1.00\n",
    b"ATOM 1 N ILE A 1 -7.158 5.359 0.606 0.1 1.8\n",
    b"//X Y Z I\n2\n0 0 0 1\n1 1 1 1\n",
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=200)
@given(st.sampled_from(WHOLE), st.data())
def test_any_edit_gives_particles_or_an_input_error(read, content, data):
    start = data.draw(st.integers(0, len(content)))
    end = start + data.draw(st.sampled_from([0, 1, 2, 5, 1000]))
    new = data.draw(
        st.sampled_from([b"", b" ", b"\n", b"0", b"-", b"nan", b'"', b"\xff", b"1e999"])
    )
    with contextlib.suppress(kg.InputError):
        particles = read("a.txt", content[:start] + new + content[end:])
        assert np.isfinite(particles.positions).all()
        assert all(len(values) == len(particles) for values in particles.data.values())
