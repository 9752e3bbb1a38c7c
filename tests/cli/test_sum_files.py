"""`kernelgen sum` on the files that particles come in."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, coulomb

X = np.array([[0.5, 0.25, 1], [2, 1.5, 0.25], [1, 2.5, 2]])
Q, MASS = np.array([1, -2, 0.5]), np.array([23, 35.5, 39])
CELL = np.array([[3, 0, 0], [1, 3, 0], [-0.5, 1, 3]])


def rows(pattern, positions=X):
    each = zip(positions, Q, MASS, strict=True)
    return "".join(pattern.format(*x, q=q, m=m) + "\n" for x, q, m in each)


HEADER = (
    f'3\nLattice="{" ".join(map(str, CELL.flat))}" pbc="T T F" '
    "Properties=species:S:1:pos:R:3:charge:R:1:mass:R:1:v:R:2\n"
)
FILES = {
    "a.pqr": rows("ATOM 1 N ION 1 {} {} {} {q} {m}"),
    "a.csv": "x,y,z,q,Mass (u)\n" + rows("{},{},{},{q},{m}"),
    "four.xyz": rows("{} {} {} {q}"),
    "three.xyz": rows("{} {} {}"),
    "three.csv": rows("{},{},{}"),
    "a.pts": "3\n" + rows("{} {} {} {m} 0 0 0"),
    "named.xyz": "3\natom x y z q\n" + rows("H {} {} {} {q}"),
    "frames.xyz": "".join(HEADER + rows("H {} {} {} {q} {m} 0 0", x) for x in (X + 1, X)),
}


@pytest.fixture
def total(command):
    """The printed table, and what went to standard error."""
    for name, content in FILES.items():
        Path(name).write_text(content)

    def run(line):
        status, printed, remark = command("sum", *line.split())
        assert status == 0, remark
        return np.loadtxt(printed.splitlines()[1:], delimiter=","), remark

    return run


@pytest.mark.parametrize(
    ("line", "targets", "strengths"),
    [
        ("a.pqr", X, Q),
        ("four.xyz", X, Q),
        ("named.xyz", X, Q),
        ("a.pqr --strength 1", X, np.ones(3)),
        ("a.pqr --strength radius", X, MASS),
        ("a.pqr --strength q", X, Q),
        ("a.csv --strength Mass", X, MASS),
        ("a.pts --strength intensity", X, MASS),
        ("three.xyz --strength 1", X, np.ones(3)),
        ("a.csv --targets a.pts", X, Q),
        ("a.pqr --targets frames.xyz --frame -2", X + 1, Q),
    ],
)
def test_the_strengths_and_the_targets(total, line, targets, strengths):
    found, remark = total(line)
    assert_close(found, coulomb(targets, X, strengths))
    assert remark == ""


def test_three_unnamed_columns_stay_a_table_in_2d(total):
    r = np.linalg.norm(X[:, None, :2] - X[:, :2], axis=2)
    found, remark = total("three.xyz --kernel r")
    assert_close(found, r @ X[:, 2])
    assert "read as x, y and q in 2D" in remark


def test_a_cell_without_a_cutoff_gets_a_notice(total):
    found, remark = total("frames.xyz --frame 1")
    assert_close(found, coulomb(X, X, Q))
    assert (remark.count("\n"), "has a periodic cell" in remark) == (1, True)


@pytest.mark.parametrize(
    ("line", "reach"), [("frames.xyz --frame 1 --cutoff 4.1", 3), ("a.pqr --cutoff 2.2", 0)]
)
def test_a_cutoff_counts_the_images_within_it(total, line, reach):
    shifts = np.array([*itertools.product(range(-reach, reach + 1), repeat=2)]) @ CELL[:2]
    d = X[:, None, None] - X[:, None] - shifts
    r = np.linalg.norm(d, axis=3)
    terms = np.exp(-(r**2) / 9) * (r <= float(line.split()[-1])) * Q[:, None]
    found, remark = total(f"{line} --kernel exp(-r**2/9) --gradient")
    assert_close(found[:, 0], terms.sum(axis=(1, 2)))
    assert_close(found[:, 1:], np.einsum("ijs,ijsa->ia", terms, -2 * d / 9))
    assert remark == ""


@pytest.mark.usefixtures("total")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.pts", "no charges, as no column is named q or charge; give --strength 1, or one of"),
        ("a.pts --strength mass", "the columns intensity, red, green, blue"),
        ("a.pqr --strength name", "not one number for each particle"),
        ("frames.xyz --frame 0 --strength v", "not one number for each particle"),
        ("three.csv --strength 1", "may be x, y, q or x, y, z"),
        ("three.csv --targets a.pqr", "a.pqr: the sources are in 2D"),
        ("three.csv --targets three.xyz", "three.xyz: the sources are in 2D"),
        ("frames.xyz", "has 2 frames; choose one from --frame 0 to --frame 1"),
        ("a.pqr --frame 1", "has 1 frame"),
        ("a.pqr --cutoff 2 --tolerance 1e-3", "--cutoff does not go with --tolerance"),
        ("a.pqr --cutoff 2 --scheduler unused", "--cutoff does not go with --scheduler"),
    ],
)
def test_a_mistake_names_its_cure(command, line, message):
    status, printed, error = command("sum", *line.split())
    assert (status, printed, error.count("\n")) == (2, "", 1)
    assert message in error
