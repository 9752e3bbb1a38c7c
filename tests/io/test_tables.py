"""Tables of particles, as people save them."""

import contextlib
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelgen as kg
from kernelgen.io import particle_files


def read_sources(path):
    particles, strengths = particle_files.read_sources(path)
    return particles.positions, strengths


CLEAN = "x,y,z,q\n0.5,-1.25,0.001,2\n1,2,3,-4.5\n"
SAVED = {
    "no header": CLEAN[8:],
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons, no header": CLEAN[8:].replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "aligned": "  X    Y      Z       Q\n  0.5 -1.25  1.0D-3  2\n  1    2    3.d0   -4.5  \n",
    "reordered": 'id,Q,"Z (m)",y,x,note\n1,2,0.001,-1.25,0.5,"a, b"\n2,-4.5,3,2,1,\n',
    "titles": "Run 7, charges\n\nexported 2024\n" + CLEAN + ",,,\n\n",
    "comments": "# made by hand\n" + CLEAN.replace("2\n1,", "2 # first\n\n# more\n1,"),
    "other comments": CLEAN.replace("2\n1,", "2 ! first\n1,"),
    "fenced": "```csv\n" + CLEAN + "```\n",
    "labelled header": "# columns: q x y z\n2 0.5 -1.25 0.001\n-4.5 1 2 3\n",
    "described": "# positions x, y and z, then the charge\n" + CLEAN[8:],
    "spaces and units": "x (m) y (m) z (m) q [C]\n" + CLEAN[8:].replace(",", " "),
    "numpy header": "# x y z q\n" + CLEAN[8:],
    "units": CLEAN.replace("q\n", "q\nm,m,m,C\n"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "titles and no header": "Two charges\n2024\n12.03.2024\n*** run_7 ***\n" + CLEAN[8:],
    "a count": "2\n" + CLEAN[8:],
    "a format's name as a title": "OFF\n5\n" + CLEAN,
    "a name a line": "# column 1: x\n# column 2: y\n# column 3: z\n" + CLEAN[8:],
    "kinds": "kind,x,y,z,q\nmin,0.5,-1.25,0.001,2\nmax,1,2,3,-4.5\n",
    "one kind": "kind,x,y,z,q\ntotal,0.5,-1.25,0.001,2\ntotal,1,2,3,-4.5\n",
    "names": "name,x,y,z,q\nSummer,0.5,-1.25,0.001,2\nTotally,1,2,3,-4.5\n# Total,1.5,,,\n",
    "typeset": CLEAN.replace("-", "\u2212"),
    "dos": CLEAN.replace("\n", "\r\n") + "\x1a",
    "joined": "\ufeff" + CLEAN.replace("2\n1,", "2\n\ufeffx,y,z,q\n1,"),
    "open ends": CLEAN.replace("\n", ",\n"),
    "a note of two lines": 'x,y,z,q,note\n0.5,-1.25,0.001,2,"a\n7,7,7,7,b"\n1,2,3,-4.5,5" pipe\n',
    "latin-1": ("L\xe4nge\n" + CLEAN).encode("latin-1"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it(name, tmp_path):
    content = SAVED[name]
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    points, strengths = read_sources(tmp_path / "t.csv")
    assert (points.tolist(), strengths.tolist()) == ([[0.5, -1.25, 0.001], [1, 2, 3]], [2, -4.5])


@pytest.mark.parametrize(
    "row",
    [
        '"1,234.5","12,000",0.25-100',
        "1.234,5;12.000;2,5E-101",
        "1\xa0234,5;12 000;0,25-100",
        "1'234.5\t12'000\t25D-102",
    ],
)
def test_thousands_separators_and_bare_exponents(row, tmp_path):
    delimiter = next(each for each in "\t;," if each in row)
    (tmp_path / "t.csv").write_bytes(f"{delimiter.join('xyq')}\n{row}\n".encode())
    points, strengths = read_sources(tmp_path / "t.csv")
    assert (points.tolist(), strengths.tolist()) == ([[1234.5, 12000]], [2.5e-101])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("only words\n", "no table"),
        (CLEAN + "1,2,3\n", "line 4, column 'q'.*empty cell"),
        (CLEAN + "1,2,3,4,5\n", "line 4 has 5 columns"),
        (CLEAN + "1,two,3,4\n", "line 4, column 'y'.*'two'"),
        (CLEAN + "1,nan,3,4\n", "line 4"),
        (CLEAN + "#N/A,2,3,4\n", "line 4"),
        (CLEAN + '1,2,3,"4\n1,2,3,4\n', "line 4.*quotation"),
        ('x,y,q\n1,2,"3\n1,2,3\n', "line 2.*quotation"),
        ("1,2\n1,2,3\n", "line 2 has 3 columns"),
        ("1,2,oops,4\n1,2,3,4\n", "line 1"),
        ("x\ty\tq\n1,234\t2\t3\n", "line 2.*thousands"),
        ("x;y;q\n1,5;2.5;3\n", "one decimal mark"),
        ("x,y,z\n1,2,3\n", "no column is named q"),
        ("x,y,pos_z,q\n1,2,3,4\n", "name it z"),
        ("a,b,c\n1,2,3\n", "name them"),
        ("x;y;q\n1.234;2;3\n", "line 2.*thousands"),
        ("x;y;q\n0,5;2.500;3\n", "line 2.*thousands"),
        ("x,y,q\nn/a,n/a,n/a\n1,2,3\n", "line 2.*n/a"),
        ("x (mm),y (m),q\n1,2,3\n", "different units"),
        ("- - 3\n1 2 3\n", "line 1 is neither"),
        ("q px py\n1 2 3\n", "line 1 seems to name other columns"),
        ("# x y q\n1 2 3 4\n", "line 1 seems to name other columns"),
        ("1,2,3,\n4,5,6,\n", "line 1 ends in an empty cell"),
        ("0,1,2\n0.5,1.5,2.5\n", "line 1 may be a point or the numbers"),
        ("1,2,3,4,5\n", "5 columns with no header"),
    ],
)
def test_an_unclear_table_is_refused_with_its_line(content, message, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_sources(tmp_path / "t.csv")


LONG = "x;y;q\n" + "0,5;1;2\n" * 1500


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("1.500;1;2", "line 1502: '1.500' may have"),
        ("1.5;1;2", "line 1502 has '1.5'; use one"),
        ("1;1;2;3", "line 1502 has 4 columns"),
        ("1;inf;2", "line 1502, column 'y'"),
        ("1;1_0;2", "line 1502, column 'y'"),
        ("1;1\x000;2", "line 1502, column 'y'"),
        ("\u03a3;1;2\n1;1;1", "line 1502 is labelled"),
    ],
)
def test_a_fault_far_down_is_found(ending, message, tmp_path):
    (tmp_path / "t.csv").write_bytes((LONG + ending).encode())
    with pytest.raises(kg.InputError, match=message):
        read_sources(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-be"])
def test_a_rare_spelling_far_down_is_read(encoding, tmp_path):
    (tmp_path / "t.csv").write_bytes((LONG + "1\xa0234,5;1D1;2\n").encode(encoding))
    assert read_sources(tmp_path / "t.csv")[0].tolist() == [[0.5, 1]] * 1500 + [[1234.5, 10]]


def test_a_workbook_is_no_text(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.csv", "w") as workbook:
        workbook.writestr("sheet.csv", CLEAN)
    with pytest.raises(kg.InputError, match="not a text file"):
        read_sources(tmp_path / "t.csv")


POINTS = "0.5 0 0.25\n1.5 2 3\n0 1.5 2\n"
NUMBERED = "".join(f"{k} {row}\n" for k, row in enumerate(POINTS.splitlines(), 1))
AXES = "".join(f"property float {axis}\n" for axis in "xyz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nPOINTS 3\nDATA ascii\n{POINTS}", "a PCD file"),
        (f"OFF\n3 0 0\n{POINTS}", "an OFF file"),
        (f"# vtk DataFile Version 3.0\nt\nASCII\nPOINTS 3 float\n{POINTS}", "a VTK file"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 0.5\n", "Matrix Market"),
        (f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n3\n{NUMBERED}$EndNodes\n", "a Gmsh"),
        ("v 0 0 1\nv 0 1 0\nv 1 0 0\nf 1 2 3\n", "an OBJ file"),
        (f"3\n\n{NUMBERED}", "line 1 is the lone number 3"),
        (f"3\n{POINTS}", "line 1 is the lone number 3"),
        (f"3\n3\n0.0\n0.2\n0.3\n0.5\n{POINTS}{POINTS}", "line 1 .* N-body snapshot"),
        ("300\n3\n0.0\n" + "0.2\n" * 300 + POINTS * 200, "line 1 .* N-body snapshot"),
        (f"*Node\n{NUMBERED.replace(' ', ', ')}", "line 1, '.Node', is a keyword"),
        ("NAME : three\nNODE_COORD_SECTION\n1 0.5 2\n2 3 4\n", "line 2.*keyword"),
        (f"3 3 0 0\n{NUMBERED}", "line 1 counts the numbered rows"),
        (AXES + POINTS, "line 1 seems to name other columns"),
        (f"# 1 q\n# 2 x\n# 3 y\n{POINTS}", "line 1 seems to name other columns"),
    ],
    ids=lambda value: value[:12],
)
def test_another_format_is_not_read_as_a_table(content, message, tmp_path):
    (tmp_path / "t.dat").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_sources(tmp_path / "t.dat")


LABELS = ["Total", "TOTAL:", "Grand total", "Sum of q", "Mean (n=2)", "Summe", "\u03a3", "Max"]


@pytest.mark.parametrize(
    "content",
    [
        *(f"name,x,y,z,q\na,0,0,0,1\nb,3,0,0,1\n{label},1,0,0,2\n" for label in LABELS),
        "name,x,y,z,q\na,0,0,0,1\nb,1,0,0,1\nSubtotal,1,0,0,2\nc,2,0,0,1\n",
        "x,y,z,q,note\n0,0,0,1,\n1,0,0,1,\n1,0,0,2,total\n",
        "x,y,z,q\n0,0,0,1\n1,0,0,1\nTotal,,,2\n",
        "id,x,y,z,q\n1,0,0,0,1\n2,1,0,0,1\nYhteens\xe4,1,0,0,2\n",
        "name,x,y,z,q\na,0,0,0,1\nb,1,0,0,1\n,0.5,0,0,1\n",
        "0.11,0.23,1.7\n0.31,0.47,1.9\n0.53,0.61,2.3\n0.95,1.31,5.9\n",
    ],
)
def test_a_summary_row_is_no_particle(content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content.encode())
    with pytest.raises(ValueError, match=r"line 4 .* a summary"):
        read_sources(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 0, 1], [0, 1, 1], [1, 1, 2]],
        [[0.1, 0.3, 1], [0.7, 0.2, 1], [0.4, 1.3, 1], [0.8, 0.6, 1], [0.5, 0.6, 1]],
        [[0.1, 0.3, 0.7], [-0.1, -0.3, 0.7], [0, 0, 1.4]],
    ],
)
def test_a_particle_may_lie_at_the_sum_or_the_centre(rows, tmp_path):
    np.savetxt(tmp_path / "t.csv", rows)
    assert np.column_stack(read_sources(tmp_path / "t.csv")).tolist() == rows


PIECES = [*'xyzq,;"#1|() \t\n\r', "-2.5", "1,5", "1D3", "nan", "x,y,q\n"]


@settings(max_examples=600)
@given(
    st.one_of(
        st.binary(), st.lists(st.sampled_from(PIECES), max_size=30).map("".join).map(str.encode)
    )
)
def test_any_bytes_are_a_table_or_an_input_error(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data)
    with contextlib.suppress(kg.InputError):
        points, strengths = read_sources(tmp_path / "t.csv")
        assert np.isfinite(points).all()
        assert len(points) == len(strengths)


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 4), min_size=1, max_size=4
    ),
    st.sampled_from([",", ", ", ";", "\t", "  "]),
    st.sampled_from(["\n", "\r\n"]),
    st.none() | st.permutations(range(4)),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_every_digit_of_a_table_comes_back(tmp_path, rows, delimiter, newline, order, encoding):
    cells = [[repr(row[k]) for k in order or range(4)] for row in rows]
    header = [["XYZQ"[k] for k in order]] if order else []
    text = newline.join(map(delimiter.join, header + cells))
    (tmp_path / "t.csv").write_bytes(
        (text.replace(".", ",") if delimiter == ";" else text).encode(encoding)
    )
    assert np.column_stack(read_sources(tmp_path / "t.csv")).tolist() == list(map(list, rows))
