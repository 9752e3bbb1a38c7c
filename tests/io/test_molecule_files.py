"""PQR and PDB files."""

import numpy as np
import pytest

import kernelgen as kg

FIXED = (
    "REMARK   1 two atoms\n"
    "ATOM      1  N   ILE A   1      -7.158-105.359   0.606 -0.0311 1.8240\n"
    "HETATM10002 HD11 LEU B1002A   1005.8431005.515  -0.080  0.2500 0.6000\n"
    "TER\nEND\n"
)
PQR = {
    "fixed": FIXED,
    "spaces": (
        "ATOM 1 N ILE A 1 -7.158 -105.359 .606 -3.11e-2 1.824\n"
        "HETATM\t10002\tHD11\tLEU\tB\t1002\t1005.843\t1005.515\t-0.08\t0.25\t0.6"
    ),
    "run together": (
        "ATOM       1  N    ILE A   1      -7.158-105.359    0.606-0.0311 1.8240\n"
        "HETATM10002 HD11  LEU B1002     1005.843 1005.515   -0.080  0.2500 0.6000\n"
    ),
    "elements": FIXED.replace("1.8240", "1.8240      N").replace("0.6000", "0.6000      H"),
    "no chains": FIXED.replace(" A ", "   ").replace("B1002", " 1002"),
    "windows": FIXED.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("flavour", PQR)
@pytest.mark.parametrize("name", ["a.PQR", "a.txt"])
def test_a_pqr_file(read, flavour, name):
    atoms = read(name, PQR[flavour])
    assert atoms.positions.tolist() == [[-7.158, -105.359, 0.606], [1005.843, 1005.515, -0.08]]
    assert {key: values.tolist() for key, values in atoms.data.items()} == {
        "charge": [-0.0311, 0.25],
        "radius": [1.824, 0.6],
        "id": [1, 10002],
        "name": ["N", "HD11"],
        "residue": ["ILE", "LEU"],
        "chain": ["", ""] if flavour == "no chains" else ["A", "B"],
        "residue_id": [1, 1002],
    } | ({"element": ["N", "H"]} if flavour == "elements" else {})
    assert (atoms.cell, atoms.periodic) == (None, None)


def atom(x, residue=1, location=" ", occupancy=1.0, ending=" C  "):
    return (
        f"ATOM      7  CA {location}SER A{residue:4}    {x:8.3f}   2.000-300.000{occupancy:6.2f}"
        f" 20.00          {ending}\n"
    )


def crystal(group="P 1", constants=(10, 20, 30, 90, 90, 90)):
    return (
        "CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} ".format(*constants) + f"{group:11}   1\n"
    )


@pytest.mark.parametrize("name", ["a.pdb", "a.pdb1"])
def test_a_pdb_file_keeps_its_order_and_has_no_charges(read, name):
    atoms = read(name, atom(1) + atom(2, 2, ending="FE2+") + atom(3, ending=" O1-") + "END\n")
    assert atoms.positions.tolist() == [[x, 2, -300] for x in (1, 2, 3)]
    assert "charge" not in atoms.data
    assert atoms.data["id"].tolist() == [7, 7, 7]
    assert atoms.data["formal_charge"].tolist() == [0, 2, -1]
    assert atoms.data["element"].tolist() == ["C", "Fe", "O"]
    assert atoms.data["b_factor"].tolist() == [20, 20, 20]


def test_a_residue_keeps_its_most_occupied_location(read):
    places = [
        (1, " ", 1),
        (1, "A", 0.3),
        (1, "B", 0.7),
        (2, "A", 0.5),
        (2, "B", 0.5),
        (3, "C", 0.4),
    ]
    with pytest.warns(UserWarning, match="2 of the atoms are in alternative locations"):
        atoms = read("a.pdb", "".join(atom(x, *place) for x, place in enumerate(places)))
    assert atoms.positions[:, 0].tolist() == [0, 2, 3, 5]


@pytest.mark.parametrize("frame", ["MODEL        1\n{}ENDMDL\n", "{}END\n"])
def test_each_model_is_a_frame_with_its_own_cell(read, frame):
    text = "".join(crystal(constants=(x, 9, 9, 90, 90, 90)) + frame.format(atom(x)) for x in (4, 5))
    for index, x in enumerate((4, 5)):
        atoms = read("a.pdb", text, index)
        assert (atoms.positions[:, 0].tolist(), atoms.cell[0, 0]) == ([x], x)
    with pytest.raises(kg.InputError, match="has 2 frames"):
        read("a.pdb", text)


def test_a_tilted_cell_has_the_lengths_and_angles_of_cryst1(read):
    atoms = read("a.pdb", crystal(constants=(10, 20, 30, 70, 80, 100)) + atom(1))
    lengths = np.linalg.norm(atoms.cell, axis=1)
    a, b, c = atoms.cell / lengths[:, None]
    np.testing.assert_allclose(lengths, [10, 20, 30])
    np.testing.assert_allclose(np.degrees(np.arccos([b @ c, a @ c, a @ b])), [70, 80, 100])
    assert (np.triu(atoms.cell, 1).any(), atoms.periodic) == (False, (True, True, True))


@pytest.mark.parametrize(
    ("scale", "cell"),
    [
        ([[0, 0.1, 0], [0, 0, 0.05], [1 / 30, 0, 0]], [[0, 10, 0], [0, 0, 20], [30, 0, 0]]),
        (np.diag([0.1, 0.05, 1 / 30]), np.diag([10, 20, 30])),
        (np.eye(3), np.diag([10, 20, 30])),
    ],
)
def test_scale_records_may_turn_the_cell(read, scale, cell):
    rows = ["SCALE{}    {:10.6f}{:10.6f}{:10.6f}\n".format(k + 1, *scale[k]) for k in range(3)]
    found = read("a.pdb", crystal() + "".join(rows) + atom(1)).cell
    np.testing.assert_allclose(found, cell, atol=1e-12)


@pytest.mark.parametrize("length", [0, 1])
def test_a_placeholder_is_no_cell(read, length):
    assert read("a.pdb", crystal(constants=[length] * 3 + [90] * 3) + atom(1)).cell is None


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (crystal("P 21 21 21"), "asymmetric unit of the space group P 21 21 21,"),
        (crystal("P 1 21 1"), "P 1 21 1,"),
        (crystal("P 1 2 1"), "P 1 2 1,"),
        (crystal("P -1"), "P -1,"),
        (crystal() + "MTRIX1   2 -1.000000  0.000000  0.000000        0.00000\n", "MTRIX"),
    ],
)
def test_a_part_of_a_cell_does_not_repeat(read, records, cause):
    with pytest.warns(UserWarning, match=cause):
        atoms = read("a.pdb", records + atom(1))
    assert (len(atoms), atoms.cell, atoms.periodic) == (1, None, None)


LINE = "ATOM 1 N ILE 1 1 0.5 1.5 2.5 -0.3 1.8\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pqr", FIXED[:-17], "line 3: expected an atom's"),
        ("a.pqr", LINE + LINE[:-5], "line 2: expected an atom's"),
        ("a.pqr", LINE.replace("1.8", "1.8 7.0"), "line 1: expected an atom's"),
        ("a.pqr", LINE.replace("-0.3", "nan"), "line 1 has a NaN .* charge"),
        ("a.pqr", LINE.replace("ILE", "AILE") + LINE.replace("ILE", "BILE"), "line 2 .* twice"),
        ("a.pqr", atom(1) * 3, "seems to be a PDB file"),
        ("a.pdb", FIXED, "line 2, .* name it .pqr"),
        ("a.pdb", atom(1) + atom(1)[:50], "line 2 must have x, y and z"),
        ("a.pdb", atom(1).replace("   1.000", "********"), "line 1 must have x, y and z"),
        ("a.pdb", atom(-1000.5), "line 1 must have x, y and z"),
        ("a.pdb", atom(1)[:-1] + atom(2), "two atoms"),
        ("a.pdb", "MODEL        1\n" + atom(1), "no ENDMDL"),
        ("a.pdb", crystal(constants=(9, 9, 9, 20, 20, 90)) + atom(1), "line 1: no cell has"),
        ("a.pdb", "HEADER    nothing\n", "no particles"),
    ],
    ids=lambda value: value[:12],
)
def test_a_damaged_file_is_refused(read, name, content, message):
    with pytest.raises(kg.InputError, match=f"{name}: .*{message}"):
        read(name, content)


def test_an_atom_without_the_chosen_location_is_kept(read):
    places = [("CB", "A", 0.5), ("CB", "B", 0.5), ("OG", "A", 0.3), ("OG", "C", 0.7)]
    text = "".join(
        f"ATOM  {x:5}  {name} {letter}SER A   1    {x:8.3f}   0.000   0.000{share:6.2f}  0.00\n"
        for x, (name, letter, share) in enumerate(places)
    )
    with pytest.warns(UserWarning, match="2 of the atoms"):
        assert read("a.pdb", text).positions[:, 0].tolist() == [0, 3]


def test_a_chain_with_a_long_name(read):
    atoms = read("a.pqr", "ATOM 1 N ILE SYSTEM 7 1 2 3 -0.5 1.8\n")
    assert (atoms.data["chain"].tolist(), atoms.positions.tolist()) == (["SYSTEM"], [[1, 2, 3]])
