"""Bloch waves, against values from abTEM 1.0.12, gemmi, and NumPy."""

import gzip
import pickle

import gemmi
import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.transform import Rotation
from support import ROOT, assert_close

import kernelgen as kg
from kernelgen.bloch import Crystal, diffract
from kernelgen.bloch.scattering import lobato
from kernelgen.cli.main import main

GAAS = ROOT / "examples" / "gaas.cif"
SILICON = (
    GAAS.read_text()
    .replace("5.653", "5.431")
    .replace("F -4 3 m", "F d -3 m:1")
    .replace("Ga1 Ga", "Si1 Si")
    .replace("As1 As 0.25 0.25 0.25 1 0.006\n", "")
)
#: Like quartz: no right angle, a special position with rounded coordinates, and tensors.
TRIGONAL = """data_trigonal
_cell_length_a 4.91(1)
_cell_length_b 4.91(1)
_cell_length_c 5.40
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 120
_symmetry_space_group_name_H-M 'P 32 2 1'
loop_
_atom_site_label
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Si1 0.47 0 0.666667 1
O1 0.41 0.27 0.79 0.9
loop_
_atom_site_aniso_label
_atom_site_aniso_U_11
_atom_site_aniso_U_22
_atom_site_aniso_U_33
_atom_site_aniso_U_12
_atom_site_aniso_U_13
_atom_site_aniso_U_23
Si1 0.007 0.006 0.005 0.003 -0.0002 -0.0004
O1 0.016 0.012 0.011 0.009 -0.003 -0.005
"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="crystal.cif", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Crystal.from_cif(tmp_path / name, **options)

    return read


def test_the_table_gives_each_nuclear_charge():
    a, b = lobato().transpose(1, 0, 2)
    charges = 2 * np.pi**2 * 0.529177 * (a / b).sum(axis=1)
    np.testing.assert_allclose(charges, np.arange(1, 104), rtol=1e-4)


def test_values_from_abtem(read, device):
    options = {"zone_axis": (1, 1, 0), "thickness": 500, "g_max": 2, "sg_max": 0.1}
    silicon = read(SILICON)
    mean = silicon.structure_factors((0, 0, 0), device=device)
    assert mean * 5.431**3 / 8 == pytest.approx(5.836, abs=1e-3)
    for crystal, expected in [
        (silicon, [0.45348023, 0.12138540, 0.12138540]),
        (Crystal.from_cif(GAAS), [0.51428808, 0.01605895, 0.04825700]),
    ]:
        pattern = diffract(crystal, energy=200e3, device=device, **options)
        found = [pattern.intensity((0, 0, k))[0] for k in (0, 2, -2)]
        assert found == pytest.approx(expected, abs=1e-6)


def form_factor(element, g_squared):
    a, b = lobato()[element - 1]
    x = np.multiply.outer(g_squared, b)
    return (a * (2 + x) / (1 + x) ** 2).sum(axis=-1)


def test_symmetry_and_tensors_agree_with_gemmi(read, random):
    structure = gemmi.make_small_structure_from_block(gemmi.cif.read_string(TRIGONAL)[0])
    structure.change_occupancies_to_crystallographic()
    calculator = gemmi.StructureFactorCalculatorN(structure.cell)
    hkl, expected = random.integers(-5, 6, (20, 3)).tolist(), []
    for index in hkl:
        # Addends put our form factors in the place of gemmi's scattering lengths.
        for element in map(gemmi.Element, ("Si", "O")):
            form = form_factor(element.atomic_number, structure.cell.calculate_1_d2(index))
            calculator.addends.set(element, form - element.neutron92.get_coefs()[0])
        expected.append(calculator.calculate_sf_from_small_structure(structure, index))
    crystal = read(TRIGONAL)
    assert crystal.elements.tolist() == [14] * 3 + [8] * 6
    assert_close(crystal.structure_factors(hkl) * structure.cell.volume, expected, 1e-5)


TILTS = Rotation.from_rotvec([[0.3, 0.1, 0], [0.32, 0.1, 0.2], [0, 0, 0]]).as_matrix()
ROCKING = {"energy": 200e3, "thickness": [70, 200], "g_max": 1.1, "sg_max": 0.09}


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-7), ("float32", 3e-5)])
def test_a_rocking_curve_with_absorption(dtype, tolerance, read, device, monkeypatch):
    monkeypatch.setattr("kernelgen.linalg.squaring._BYTES_PER_CORE", 2**12)
    crystal = read(TRIGONAL)
    pattern = diffract(
        crystal, orientation=TILTS, absorption=0.1, dtype=dtype, device=device, **ROCKING
    )
    assert pattern.intensities.shape == (3, 2, len(pattern.hkl))
    k, gamma = 1 / 0.025079340436, 1.39139023671
    for view, matrix in enumerate(TILTS):
        g = pattern.hkl @ np.linalg.inv(crystal.cell).T @ matrix.T
        errors = -g[:, 2] - (g**2).sum(axis=1) / (2 * k)
        own = np.abs(errors) <= 0.09
        hkl, m = pattern.hkl[own], (1 + g[own, 2] / k) ** -0.5
        u = gamma / np.pi * np.outer(m, m) * crystal.structure_factors(hkl - hkl[:, None])
        a = u + 0.1j * u + np.diag(2 * k * errors[own] * m**2 - u.diagonal())
        waves = [m * scipy.linalg.expm(1j * np.pi * t / k * a)[:, 0] for t in (70, 200)]
        assert_close(pattern.amplitudes[view][:, own], waves, tolerance)
        assert not pattern.intensities[view][:, ~own].any()
    assert (np.diff(pattern.intensities.sum(axis=2)) < 0).all()


@pytest.mark.slow
def test_the_gradient_matches_differences(read, device, random):
    crystal = read(TRIGONAL)
    options = {"orientation": TILTS, "absorption": 0.05, "device": device, **ROCKING}
    pattern = pickle.loads(pickle.dumps(diffract(crystal, **options)))
    weights = random.standard_normal(pattern.intensities.shape)
    for name, slopes in pattern.gradient(weights)._asdict().items():
        step = 1e-7 * random.standard_normal(slopes.shape)
        above, below = (
            diffract(crystal.replace(**{name: getattr(crystal, name) + s}), **options).intensities
            for s in (step, -step)
        )
        assert np.sum(slopes * step) == pytest.approx(np.sum(weights * (above - below)) / 2, 1e-5)


def as_b(text):
    lines = text.replace("_U_", "_B_").splitlines()
    for k in (-1, -2):
        label, *values = lines[k].split()
        lines[k] = " ".join([label, *(str(8 * np.pi**2 * float(u)) for u in values)])
    return "\n".join(lines)


OPERATIONS = "loop_\n_symmetry_equiv_pos_as_xyz\n" + "\n".join(
    f"'{op.triplet().upper().replace(',', ', ')}'" for op in gemmi.SpaceGroup(154).operations()
)
GROUP = "_symmetry_space_group_name_H-M 'P 32 2 1'"
SAME = {
    "Windows": ("\ufeff" + TRIGONAL.replace("\n", "\r\n")).encode(),
    "UTF-16": TRIGONAL.encode("utf-16"),
    "Latin-1": (TRIGONAL + "_publ_author_name Ångström").encode("latin-1"),
    "a title": "Saved from a web page\n\n" + TRIGONAL,
    "typeset": TRIGONAL.replace(" -0", " \u22120").replace("'", "\u2019"),
    "a global block": "data_global\n_journal_year 1980\n" + TRIGONAL,
    "dotted tags": TRIGONAL.replace("_cell_", "_cell.").replace("_site_fract", "_site.fract"),
    "operations": TRIGONAL.replace(GROUP, OPERATIONS),
    "a number": TRIGONAL.replace(GROUP, "_space_group_IT_number 154"),
    "rounded": TRIGONAL.replace("0.666667", "0.667"),
    "an image as a site": TRIGONAL.replace("0.79 0.9", "0.79 0.9\nSi2 0 0.47 0.333333 1"),
    "B": as_b(TRIGONAL),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(name, read):
    hkl = [(1, 0, 1), (2, -3, 4), (0, 0, 3)]
    assert_close(read(SAME[name]).structure_factors(hkl), read(TRIGONAL).structure_factors(hkl))


def test_isotropic_b_and_compressed_files_and_blocks(read):
    text = SILICON.replace("_U_iso", "_B_iso").replace("0.006", "0.473741")
    crystal = read(gzip.compress((TRIGONAL + text).encode()), "two.cif.gz", block="gaas")
    assert_close(crystal.displacements, np.broadcast_to(0.006 * np.eye(3), (8, 3, 3)), 1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a CIF file"),
        (TRIGONAL[:-20], "line 17"),
        (TRIGONAL + SILICON, "trigonal, GaAs"),
        (TRIGONAL.replace("5.40", "5,40"), "_cell_length_c is '5,40'"),
        (TRIGONAL.replace("5.40", "?"), "no _cell_length_c"),
        (TRIGONAL.replace("120", "90"), "does not fit"),
        (TRIGONAL.replace("0.41", "?"), "O1 lacks a coordinate"),
        (TRIGONAL.replace("O1", "Q1"), "no scattering factor for 'Q1'"),
        (TRIGONAL.replace("O1 0.016", "O2 0.016"), "O2 belong to no atom"),
        (TRIGONAL.replace(GROUP, ""), "no space group"),
        (SILICON.replace(":1", ""), "two origins"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_bad_files(text, message, read):
    with pytest.raises(kg.InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"zone_axis": None}, "either zone_axis"),
        ({"zone_axis": (0, 0, 0)}, "not all zero"),
        ({"zone_axis": None, "orientation": np.ones((3, 3))}, "orthonormal"),
        ({"thickness": -1}, "not negative"),
        ({"energy": 200}, "in electronvolts"),
        ({"g_max": 30}, "reflections"),
        ({"g_max": 4, "sg_max": 4}, r"\d+ beams are excited"),
    ],
)
def test_bad_settings(change, message):
    with pytest.raises(kg.InputError, match=message):
        diffract(
            Crystal.from_cif(GAAS),
            **{"energy": 200e3, "zone_axis": (0, 0, 1), "thickness": 1, **change},
        )


def test_the_command_prints_and_draws(tmp_path, capsys):
    assert main(["bloch", str(GAAS), "--zone-axis", "[110]", "-o", str(tmp_path / "p.png")]) == 0
    header, direct = capsys.readouterr().out.splitlines()[:2]
    assert header == "h,k,l,intensity_500"
    assert [*map(float, direct.split(","))] == pytest.approx([0, 0, 0, 0.51428808], abs=1e-6)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert main(["bloch", str(tmp_path / "missing.cif")]) == 2
    assert capsys.readouterr().err.count("\n") == 1
