"""The command, and the tables that it reads."""

import numpy as np
import pytest
from support import assert_close, coulomb, gaps, particles

from kernelgen.cli.main import main
from kernelgen.cli.particle_files import read_sources


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return main(list(arguments)), *capsys.readouterr()

    return run


def test_devices_and_show(command):
    assert " cpu " in command("devices")[1]
    status, code, _ = command(
        "show",
        "exp(-r)/r",
        "--dim",
        "3",
        "--language",
        "cuda",
        "--device",
        "gpu",
        "--dtype",
        "float32",
    )
    assert (status, "__shared__ float" in code, "double" in code) == (0, True, False)


def test_sum_reads_and_writes_both_formats(command, random):
    x, y, q = particles(random)
    np.savetxt("charges.csv", np.column_stack([y, q]), delimiter=",", header="x,y,z,q")
    np.save("grid.npy", x)
    status, printed, _ = command("sum", "charges.csv", "--kernel", "laplace")
    assert (status, printed.split()[0]) == (0, "u")
    assert_close(np.array(printed.split()[1:], float), coulomb(y, y, q))

    wave = ["sum", "charges.csv", "--kernel", "helmholtz", "--targets", "grid.npy", "-p", "k=2.5"]
    assert command(*wave, "-o", "out.npy") == command(*wave, "-o", "out.csv") == (0, "", "")
    r = gaps(x, y)[1]
    assert_close(np.load("out.npy"), np.exp(2.5j * r) / (4 * np.pi * r) @ q)
    assert (np.loadtxt("out.csv", delimiter=",", skiprows=1) @ [1, 1j] == np.load("out.npy")).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["sum", "missing.csv"], "cannot read missing.csv"),
        (["sum", "a.csv", "--kernel", "laplase"], "unknown kernel"),
        (["sum", "a.csv", "--kernel", "gaussian"], "no value for sigma"),
        (["sum", "a.csv", "-p", "k"], "k=2.5"),
        (["sum", "a.csv", "-o", "a.csv"], "also an input"),
        (["sum", "a.csv", "-o", "nowhere/u.csv"], "folder that exists"),
        (["sum", "pickled.npy"], "pickle"),
        (["show", "exp(r"], "cannot read the formula"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, arguments, message, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,q\n0,0,1\n")
    np.save("pickled.npy", np.array([{}], object))
    status, printed, error = command(*arguments)
    assert (status, printed, error.count("\n")) == (2, "", 1)
    assert message in error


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
        ("", "no table"),
        (CLEAN + "1,2,3\n", "line 4, column 'q'.*empty cell"),
        (CLEAN + "1,2,3,4,5\n", "line 4 has 5 columns"),
        (CLEAN + "1,two,3,4\n", "line 4, column 'y'.*'two'"),
        (CLEAN + "1,nan,3,4\n", "line 4"),
        (CLEAN + "#N/A,2,3,4\n", "line 4"),
        (CLEAN + '1,2,3,"4\n1,2,3,4\n', "line 4.*quotation"),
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
