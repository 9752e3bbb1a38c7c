"""CIF items that must be neither ignored nor guessed. Settings are from International Tables."""

import warnings

import gemmi
import numpy as np
import pytest
from support import assert_close

import kernelgen as kg
from kernelgen.bloch import Crystal
from kernelgen.cli.main import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RIGHT, BETA, GAMMA = (5, 6, 7, 90, 90, 90), (5, 6, 7, 90, 104, 90), (5, 6, 7, 90, 90, 104)
CUBIC = (9, 9, 9, 90, 90, 90)
POINT = [0.04, 0.15, 0.42]
SYMBOL, NUMBER = "_space_group_name_H-M_alt ", "_space_group_IT_number "
CODE = "\n_space_group_IT_coordinate_system_code "


def loop(prefix, tags, *rows):
    return "\n".join(["\nloop_", *(prefix + tag for tag in tags.split()), *rows, ""])


def sites(*rows, more=""):
    return loop("_atom_site_", f"label fract_x fract_y fract_z {more}", *rows)


def tensors(*rows):
    return loop("_atom_site_aniso_", "label U_11 U_22 U_33 U_12 U_13 U_23", *rows)


ATOM = sites("C1 0.04 0.15 0.42")


@pytest.fixture
def read(tmp_path):
    def read(atoms=ATOM, group=SYMBOL + "P1", cell=RIGHT):
        tags = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]
        lines = [f"_cell_{tag} {value}" for tag, value in zip(tags, cell, strict=True)]
        (tmp_path / "t.cif").write_bytes("\n".join(["data_t", *lines, group, atoms]).encode())
        return Crystal.from_cif(tmp_path / "t.cif")

    return read


def assert_group(crystal, hall):
    images = [operation.apply_to_xyz(POINT) for operation in gemmi.symops_from_hall(hall)]
    found, expected = (
        sorted((np.round(x, 6) % 1).round(6).tolist()) for x in (crystal.positions, images)
    )
    assert found == expected


@pytest.mark.parametrize(
    ("group", "cell", "hall"),
    [
        (f"{NUMBER}62{CODE}cab", RIGHT, "-P 2c 2ab"),
        (f"{NUMBER}14{CODE}b2", BETA, "-P 2yn"),
        (f"{NUMBER}14{CODE}-b1", BETA, "-P 2yab"),
        (f"{NUMBER}4{CODE}c1", GAMMA, "P 2c"),
        (f"{NUMBER}59{CODE}2-cba", RIGHT, "-P 2c 2bc"),
        (f"{NUMBER}227{CODE}2", CUBIC, "-F 4vw 2vw 3"),
        ("_space_group_name_H-M_ref 'P n m a'", RIGHT, "-P 2ac 2n"),
        (f"_space_group.name_H-M_ref 'P n m a'{CODE}cab", RIGHT, "-P 2c 2ab"),
        (f"{SYMBOL}'P b n m'{CODE}cab", RIGHT, "-P 2c 2ab"),
        *(
            (f"{SYMBOL}'{symbol}'", BETA, "-P 2ybc")
            for symbol in ["P2_1/c", "P2(1)/c", "P2~1~/c", "P2\u2081/c", "P 21/c (No. 14)"]
        ),
        (SYMBOL + "'P 21/b'", GAMMA, "-P 2bc"),
        (SYMBOL + "'P 21/n'", (5, 6, 7, 90, 90, 91), "-P 2n"),
        (SYMBOL + "P2(1)2(1)2(1)", RIGHT, "P 2ac 2ab"),
        (SYMBOL + "'P 21/b 21/n 21/m'", RIGHT, "-P 2c 2ab"),
        (SYMBOL + "'P 42/m 21/n 2/m'", CUBIC, "-P 4n 2n"),
        (SYMBOL + "'F 41/d -3 2/m (origin choice 2)'", CUBIC, "-F 4vw 2vw 3"),
    ],
)
def test_a_group_by_any_name(group, cell, hall, read):
    assert_group(read(group=group, cell=cell), hall)


def test_a_magnetic_file_gives_every_atom(read):
    group = loop("_parent_propagation_vector.", "id kxkykz", "k1 [0 0 1/2]")
    group += loop("_space_group_symop_magn_operation.", "id xyz", "1 x,y,z,+1", "2 -x,-y,-z,-1")
    group += loop("_space_group_symop_magn_centering.", "xyz", "x,y,z,+1", "x+1/2,y+1/2,z,-1")
    assert_group(read(group=group), "-C 1")


@pytest.mark.parametrize(
    "symbol", ["0.8Nb + 0.2Zr", "0.8Nb5+ + 0.2Zr4+", "Nb0.8Zr0.2", ".8NB+.2ZR"]
)
def test_a_mixed_site(symbol, read):
    crystal = read(sites(f"M1 0 0 0 '{symbol}' 0.5", more="type_symbol occupancy"))
    assert (crystal.elements.tolist(), crystal.occupancies.tolist()) == ([41, 40], [0.4, 0.1])


def test_labels_and_types(read):
    labels = ["Ca1", "Ho2", "C12A", "Ow1", "NH1", "SG", "FeM1"]
    crystal = read(sites(*(f"{label} 0.{k} 0 0" for k, label in enumerate(labels))))
    assert crystal.elements.tolist() == [20, 67, 6, 8, 7, 16, 26]
    types = ["CA", "O2-", "Fe+3", "Fe2.5+", "H2O", "D"]
    crystal = read(sites(*(f"X 0.{k} 0 0 {t}" for k, t in enumerate(types)), more="type_symbol"))
    assert crystal.elements.tolist() == [20, 8, 26, 26, 8, 1]


def test_the_formula_decides_an_ambiguous_label(read):
    atoms = sites("CA 0 0 0", "HO1 0.5 0 0")
    assert read(atoms + "_chemical_formula_sum 'C H'").elements.tolist() == [6, 1]
    assert read(atoms + loop("_atom_type_", "symbol", "Ca2+", "H")).elements.tolist() == [20, 1]
    with pytest.warns(UserWarning, match="CA as Ca, HO1 as Ho") as caught:
        assert read(atoms).elements.tolist() == [20, 67]
    assert caught[0].filename == __file__


FIRST, SECOND = "0.01 0.02 0.03 0.004 . .", "0.04 0.05 0.06 0 0 0"
EXPECTED = [[[0.01, 0.004, 0], [0.004, 0.02, 0], [0, 0, 0.03]], np.diag([0.04, 0.05, 0.06])]
MM_U = "U[1][1] U[2][2] U[3][3] U[1][2] U[1][3] U[2][3]"
MM_SITES = "id type_symbol label_atom_id fract_x fract_y fract_z"


@pytest.mark.parametrize(
    "atoms",
    [
        sites("C1 . . .", "C1 .5 . .", "O1 0 .5 0") + tensors(f"C1 {FIRST}", f"C1 {SECOND}"),
        sites("C1a 0 0 0", "C1A .5 0 0") + tensors(f"C1A {SECOND}", f"C1a {FIRST}"),
        sites("O-H1 0 0 0", "O(2) .5 0 0") + tensors(f"O2 {SECOND}", f"Oh1 {FIRST}"),
        loop("_atom_site.", MM_SITES, "1 C CA 0 0 0", "2 C CA .5 0 0")
        + loop("_atom_site_anisotrop.", f"id {MM_U}", f"2 {SECOND}", f"1 {FIRST}"),
        loop(
            "_atom_site.",
            f"{MM_SITES} {MM_U.replace('U', 'aniso_U')}",
            f"1 C CA . . . {FIRST}",
            f"2 C CA .5 . . {SECOND}",
        ),
    ],
    ids=["one label twice", "case", "punctuation", "mmCIF", "mmCIF in one loop"],
)
def test_each_atom_gets_its_tensor(atoms, read):
    crystal = read(atoms)
    assert_close(crystal.displacements[:2], EXPECTED)
    assert crystal.positions[:2].tolist() == [[0, 0, 0], [0.5, 0, 0]]


def test_atoms_of_one_label_share_its_one_tensor(read):
    with pytest.warns(UserWarning, match="2 atoms are labelled C1"):
        crystal = read(sites("C1 0 0 0", "C1 .5 0 0") + tensors(f"C1 {FIRST}"))
    assert_close(crystal.displacements, [EXPECTED[0]] * 2)


SALT = sites("Na1 0 0 0", "Cl1 .5 .5 .5") + "_chemical_formula_sum "
LISTED = "loop_\n_symmetry_equiv_pos_as_xyz\nx,y,z\n"


@pytest.mark.parametrize("formula", ["'Cl Na'", "NaCl", "'CL4 NA4'", "'Cl H2 Na0.98'", "'a salt'"])
def test_a_formula_that_fits_is_quiet(formula, read):
    with warnings.catch_warnings(action="error"):
        assert len(read(SALT + formula, SYMBOL + "Fm-3m", CUBIC).elements) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"atoms": SALT + "'Cl2 Na'"}, "holds Na1 Cl1, but the file's formula is 'Cl2 Na'"),
        ({"atoms": SALT + "'Cl Na'\n_cell_formula_units_Z 4"}, "with Z = 4"),
        ({"atoms": sites("Fe/Mg1 0 0 0")}, "Fe/Mg1 as Fe"),
        ({"atoms": sites("C1 0 0 0 50", more="occupancy")}, "occupancy is 50"),
        ({"atoms": ATOM + "_cell_length_a 8"}, "_cell_length_a is given twice"),
        ({"atoms": ATOM + "_cell_volume 190"}, "volume of 210"),
        ({"group": f"{SYMBOL}P1\n{NUMBER}62"}, "number is 62"),
        ({"group": f"{SYMBOL}Pnma{CODE}cab"}, "P b n m is used"),
        ({"group": f"{SYMBOL}Pbnm{CODE}abc"}, "P b n m is used"),
        ({"group": f"{SYMBOL}Pnma\n{LISTED}"}, "8 symmetry operations, and only the 1"),
        ({"group": LISTED + "-x,-y,z\n-x,-y,-z"}, "no group"),
        ({"group": NUMBER + "14", "cell": (5, 6, 7, 90, 90, 91)}, "only roughly"),
    ],
)
def test_a_doubt_is_a_warning(arguments, message, read):
    with pytest.warns(UserWarning, match=message):
        read(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"group": f"{NUMBER}62{CODE}b2"}, "no setting 'b2'"),
        ({"group": f"{NUMBER}59{CODE}cab"}, "two origins"),
        ({"group": f"{NUMBER}62\n_space_group.transform_Pp_abc c,a,b"}, "transformed by"),
        ({"group": SYMBOL + "'P 21/b'"}, "full symbol"),
        ({"group": "_space_group_magn.name_BNS Pnma"}, "magnetic structure"),
        ({"group": "_space_group_ssg_name 'Pnma(00g)000'"}, "modulated structure"),
        ({"atoms": ATOM + sites("O1 0 0 0", "O2 .5 0 0")}, "given twice"),
        ({"atoms": sites("M1 0 0 0 Fe/Mg", more="type_symbol")}, "several elements"),
        ({"atoms": sites("M1 0 0 0 0.8Fe+0.8Mg", more="type_symbol")}, "more than 1"),
        ({"atoms": loop("_atom_site.", "id Cartn_x", "1 2.5")}, "Cartesian"),
    ],
)
def test_a_refusal_names_its_cause(arguments, message, read):
    with pytest.raises(kg.InputError, match=message):
        read(**arguments)


def test_the_command_warns_in_one_line(read, tmp_path, capsys):
    with pytest.warns(UserWarning, match="CA as Ca"):
        read(sites("CA 0 0 0"))
    assert main(["bloch", str(tmp_path / "t.cif"), "--energy", "1"]) == 2
    warning, _ = capsys.readouterr().err.splitlines()
    assert warning.startswith("kernelgen: warning:")
    assert warning.endswith("CA as Ca")
