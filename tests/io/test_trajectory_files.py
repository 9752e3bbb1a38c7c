"""XYZ files and LAMMPS dumps, and their frames."""

import numpy as np
import pytest

import kernelgen as kg

SALT = "2\n{}\nNa 0 0.5 0\nCl 2.4 0 -1D-1\n"
CELL = [[4, 0, 0], [1, 5, 0], [-2, 3, 6]]


@pytest.mark.parametrize("comment", ["", "0.0", 'a 5" crystal', "atom x y z", 'a="Lattice=1"'])
def test_a_plain_xyz_file(read, comment):
    salt = read("salt", SALT.format(comment))
    assert salt.positions.tolist() == [[0, 0.5, 0], [2.4, 0, -0.1]]
    assert ([*salt.data], salt.data["element"].tolist()) == (["element"], ["Na", "Cl"])
    assert (salt.cell, salt.periodic) == (None, None)


def test_unnamed_columns_are_no_charges_and_numbers_are_types(read):
    atoms = read("a.xyz", "2\nAtoms. Timestep: 0\n1 0 0 0.5 -1\n2 1 1 1 1\n")
    assert atoms.positions.tolist() == [[0, 0, 0.5], [1, 1, 1]]
    assert {k: v.tolist() for k, v in atoms.data.items()} == {"type": [1, 2], "column5": [-1, 1]}


@pytest.mark.parametrize(
    ("comment", "cell", "periodic"),
    [
        ('Lattice="4 0 0 1 5 0 -2 3 6"', CELL, (True, True, True)),
        (
            'note="pbc=\\"F\\"" lattice = "4 0 0 1 5 0 -2 3 6" pbc="T F T"',
            CELL,
            (True, False, True),
        ),
        ("Lattice=[[4, 0, 0], [1, 5, 0], [-2, 3, 6]] pbc=[F, F, True]", CELL, (False, False, True)),
        ('Lattice="4 0 0 1 5 0 0 0 0" pbc="T T F"', [*CELL[:2], [0, 0, 1]], (True, True, False)),
    ],
)
def test_the_lattice_of_an_extended_xyz_file(read, comment, cell, periodic):
    salt = read("a.xyz", SALT.format(comment))
    np.testing.assert_allclose(salt.cell, cell, atol=1e-15)
    assert salt.periodic == periodic


@pytest.mark.parametrize("name", ["charge", "charges", "initial_charges", "Q"])
def test_the_properties_of_an_extended_xyz_file(read, name):
    header = f"2\nProperties=id:I:1:{name}:R:1:pos:R:3:species:S:1:forces:R:2:fixed:L:1 e=-1\n"
    atoms = read("a.xyz", header + "7 0.5 1 2 3 Na 4 5 T\n3 -0.5 6 7 8 Cl 9 10 false\n")
    assert atoms.positions.tolist() == [[1, 2, 3], [6, 7, 8]]
    assert {key: (values.tolist(), values.dtype.kind) for key, values in atoms.data.items()} == {
        "charge": ([0.5, -0.5], "f"),
        "id": ([7, 3], "i"),
        "element": (["Na", "Cl"], "U"),
        "forces": ([[4, 5], [9, 10]], "f"),
        "fixed": ([True, False], "b"),
    }


FRAMES = "".join(f"{n}\n\n" + f"H {n} 0 0\n" * n for n in (1, 3, 0, 2))


@pytest.mark.parametrize(("frame", "n"), [(0, 1), (1, 3), (2, 0), (3, 2), (-1, 2), (-4, 1)])
def test_frames_may_differ_in_size(read, frame, n):
    positions = read("a.xyz", FRAMES, frame).positions
    assert (positions.shape, positions[:, 0].tolist()) == ((n, 3), [n] * n)


@pytest.mark.parametrize(
    ("content", "frame", "message"),
    [
        *((FRAMES, k, "has 4 frames; .* frame=0 to frame=3") for k in (None, 4, -5, 10**30)),
        (FRAMES, 1.0, "an integer"),
        (SALT, 1, "has 1 frame"),
    ],
    ids=lambda value: repr(value)[:8],
)
def test_a_frame_must_be_chosen_and_be_there(read, content, frame, message):
    with pytest.raises(kg.InputError, match=message):
        read("a.xyz", content, frame)


def dump(box="pp pp pp\n-1 3\n0 5\n2 8", columns="id x y z", rows="1 0 0 0\n2 1 1 1", count=2):
    return (
        f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n{count}\nITEM: BOX BOUNDS {box}\n"
        f"ITEM: ATOMS {columns}\n{rows}\n"
    )


#: Each has its corner at (-1, 0, 2). The tilted bounds enclose the eight corners of the cell.
BOXES = {
    "pp ff sm\n-1 3\n0 5\n2 8": (np.diag([4, 5, 6]), (True, False, False)),
    "xy xz yz pp pp fs\n-3 4 1\n0 8 -2\n2 8 3": (CELL, (True, True, False)),
    "xy xz yz pp pp pp\n-4 3 -1\n-3 5 -2\n2 8 -3": (
        [[4, 0, 0], [-1, 5, 0], [-2, -3, 6]],
        (True, True, True),
    ),
    "abc origin ss pp pp\n4 1 2 -1\n0 5 1 0\n3 0 6 2": (
        [[4, 1, 2], [0, 5, 1], [3, 0, 6]],
        (False, True, True),
    ),
}


@pytest.mark.parametrize("box", BOXES, ids=lambda box: box[:17])
@pytest.mark.parametrize("ending", ["", "u", "s", "su"])
def test_a_dump_in_every_box_and_kind_of_coordinate(read, box, ending):
    cell, periodic = BOXES[box]
    columns = f"element q x{ending} y{ending} z{ending} id c_pe[1]"
    text = dump(box, columns, "Cl -1 0.5 0.25 1.5 12 7\nNa 1 0 1 0 3 8")
    atoms = read("dump.0", "ITEM: UNITS\nreal\nITEM: TIME\n0.5\n" + dump() + text, frame=1)
    written = np.array([[0, 1, 0], [0.5, 0.25, 1.5]])
    expected = written @ cell + [-1, 0, 2] if "s" in ending else written
    assert atoms.positions.tolist() == expected.tolist()
    assert (atoms.cell.tolist(), atoms.periodic) == (np.array(cell).tolist(), periodic)
    assert {key: values.tolist() for key, values in atoms.data.items()} == {
        "charge": [1, -1],
        "element": ["Na", "Cl"],
        "id": [3, 12],
        "c_pe[1]": [8, 7],
    }


def test_a_simulation_in_2d_does_not_repeat_along_z(read):
    box = "pp pp pp\n0 4\n0 5\n-0.1 0.1"
    flat = read("a.dump", dump(box, "xs ys", "0 0\n0.5 1"))
    assert (flat.positions.tolist(), flat.cell.tolist()) == ([[0, 0], [2, 5]], [[4, 0], [0, 5]])
    with pytest.warns(UserWarning, match="2D simulation"):
        assert read("a.dump", dump(box, "xs ys zs", "0 0 .5\n1 1 .5")).periodic == (1, 1, 0)


def test_an_old_dump_without_flags_is_periodic_with_a_warning(read):
    with pytest.warns(UserWarning, match="no boundary flags"):
        assert read("a.dump", dump("\n0 1\n0 1\n0 1")).periodic == (True, True, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("3" + SALT[1:], "line 1 announces 3 atoms, but the file ends after 2"),
        ("3" + SALT[1:].format("atom x y z"), "line 1 announces 3 atoms"),
        ("1" + SALT[1:], "line 4: expected the next frame's count, after the 1 atoms"),
        ("9" * 5000 + SALT[1:], "past the limit"),
        (SALT[:-6], "line 4 should be one of 2 rows with 4 columns, but has 3"),
        (SALT.replace("2.4", "nan"), "line 4 has a NaN"),
        (SALT.replace("2.4", "2,4"), "line 4, column x: expected a number, found '2,4'"),
        (SALT.replace("2.4", "2_4"), "line 4, column x"),
        ("2\n\nC 6 0.1 0.2 0.3\nO 8 1.1 0.2 0.3\n", "may be a type and not x"),
        (SALT.format('Lattice="1 2 3 4"'), "line 2: Lattice must be nine numbers"),
        (SALT.format('Lattice="1 0 0 2 0 0 0 0 1"'), "no volume"),
        (SALT.format('a="b Lattice="1 0 0 0 1 0 0 0 1"'), "unmatched quotation"),
        (SALT.format('pbc="T T T"'), "no Lattice"),
        (SALT.format("Properties=species:S:1:pos:R:3:q:R:1"), "line 3 .* 5 columns, but has 4"),
        (SALT.format("Properties=species:S:1:pos:R:3:v:R:999999"), "limit"),
        (SALT.format("Properties=species:S:1:x:R:3"), "pos:R:3"),
        (dump(count=3), "line 4 announces 3 atoms, but the file ends after 2"),
        (dump(count=1), "line 11: expected an ITEM .* after the 1 atoms"),
        (dump(count=10**15), "past the limit"),
        (dump() + "ITEM: TIMESTEP\n5\n", "cut short"),
        (dump(rows="1 0 0 0\n1 1 1 1"), "more than one atom has the id 1"),
        (dump(rows="1 0 0 0\n2 1 -nan 1"), "line 11 has a NaN"),
        (dump(columns="id vx vy vz"), "must name the columns"),
        (dump(columns="id x y q"), "no column z"),
        (dump("pp pp pp\n0 1 0\n0 1 0\n0 1 0"), "line 6 .* 2 columns, but has 3"),
        (dump().replace("OF ATOMS", "OF ENTRIES"), "style local"),
    ],
    ids=lambda value: value[:12],
)
def test_a_damaged_file_is_refused(read, content, message):
    with pytest.raises(kg.InputError, match=f"a.xyz: .*{message}"):
        read("a.xyz", content)


def test_an_empty_value_hides_no_key_and_a_quaternion_is_no_charge(read):
    keys = 'kind= Lattice="4 0 0 0 4 0 0 0 4" note= pbc = "F T F" Properties=pos:R:3:q:R:4'
    atoms = read("a.xyz", f"1\n{keys}\n0 0 0 1 0 0 0\n")
    assert (atoms.cell[0, 0], atoms.periodic) == (4, (False, True, False))
    assert {name: array.shape for name, array in atoms.data.items()} == {"q": (1, 4)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n\nC 0 0 0\nTv 2.5 0 0\n", "lattice vectors"),
        ("1\n\nC 0 0 0\nVEC1 2.5 0 0\n", "lattice vectors"),
        ("2\n# frame 0\n8.0 0.5 0 0\n1.0 1 1.5 1\n", "lone number"),
    ],
)
def test_dialects_of_xyz_whose_rows_mean_other_things_are_refused(read, text, message):
    with pytest.raises(kg.InputError, match=message):
        read("a.xyz", text)
