"""Location files. Expected pixels and formulas are written out as each program defines them."""

import cmath
import math
import re
import tomllib

import numpy as np
import pytest
import sympy as sp

import kernelgen as kg
from kernelgen.symbolic.formula import as_formula

KFR = "Re: -0.5\r\nIm: 0.25\r\nZoom: 2.00e000\r\nIterations: 60\r\n"
F3 = 'location.real = "-0.5"\nlocation.imag = "0.25"\nlocation.zoom = "2"\n'
RUST = 'real = "-0.5"\nimag = "2.5e-1"\nzoom = "2E0"\niterations = 60\n'
OWN = 'program = "kernelgen"\nversion = 1\nreal = "-0.5"\nimag = "0.25"\nheight = "2"\n'
SHIP = "(Abs(re(z)) + I*Abs(im(z)))**2 + c"


@pytest.fixture
def read(tmp_path):
    def read(suffix, text, encoding="utf-8"):
        path = tmp_path / f"place{suffix}"
        path.write_bytes(text.encode(encoding))
        return kg.Location.from_file(path)

    return read


def saved(place, path):
    place.save(path)
    return kg.Location.from_file(path)


def test_a_kfr_keeps_every_digit_at_a_zoom_past_float64(read):
    real = "-1." + "7" * 99_990
    text = f"Re: {real}\r\nIm: 1.5E-94\r\nZoom: 8.00000000000E5294\r\nIterations: 10000000000\r\n"
    rest = "Colors: 0,0,0,\r\nMultiColors: \r\nimag: 1\r\nreal: 1\r\nRotate: 0.000000\r\n"
    rest += "Ratio: 360.000000\r\nTextureFile: C:\\a.png\r\nSlopeRatio: 50\r\nFactorAR: 1"
    rest += "\r\nUseHybridFormula: 0\r\nHybridFormula: 0/1|0\r\nSmoothingMethod: 1"
    expected = kg.Location(center=(real, "1.5e-94"), height="5e-5295", flip=True, max_iter=10**10)
    assert read(".KFR", text + rest) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("suffix", "text"), [(".kfr", KFR), (".toml", F3), (".toml", RUST)])
def test_a_file_from_an_editor_reads_like_a_clean_one(read, suffix, text, encoding):
    edited = "# caf\u00e9\r\n\r\n" + re.sub(r"\r?\n", " \r\n", text)
    assert read(suffix, edited, encoding) == read(suffix, text)


def test_fraktaler_3_leaves_out_defaults_and_wraps_long_numbers(read):
    text = 'program = "fraktaler-3"\nversion = "3"\nlocation.real = """\n-1.7499\\\n81\\\n"""\n'
    text += 'reference.real = "1"\nimage.width = 640\n[colour]\nshader = "x"\nbackground.r = 0.5\n'
    expected = kg.Location(center=("-1.749981", 0), height=4, max_iter=1024, shape=(576, 640))
    assert read(".f3.toml", text) == expected


TURN = cmath.exp(1j * math.radians(30))
TURNED = F3 + "transform.rotate = 30.0\n"
REFLECTED = TURNED + "transform.reflect = true\n"


@pytest.mark.parametrize(
    ("suffix", "text", "offset"),
    [
        (".kfr", KFR, lambda right, down: right + 1j * down),
        (".kfr", KFR + "RotateAngle: 30", lambda right, down: TURN * (right + 1j * down)),
        (".kfr", KFR + "Rotate: 0.5235987756", lambda right, down: (right + 1j * down) / TURN),
        (
            ".kfr",
            KFR + "RotateAngle: 30\nImagPointsUp: 1\nStretchAngle: 45\nStretchAmount: 2e-8",
            lambda right, down: np.conj(TURN * (right + 1j * down)),
        ),
        (".toml", TURNED, lambda right, down: TURN * (right - 1j * down)),
        (".toml", REFLECTED, lambda right, down: (right + 1j * down) / TURN),
        (
            ".toml",
            REFLECTED + "transform.vertical_flip = true",
            lambda right, down: (right - 1j * down) / TURN,
        ),
        (".toml", RUST + "rotate = 30", lambda right, down: TURN * (right + 1j * down) * 9 / 8),
    ],
)
def test_a_view_has_the_pixels_of_its_own_program(read, suffix, text, offset):
    place = read(suffix, text)
    down, right = np.mgrid[-4:5, -6:7] * 2 / 9
    c = -0.5 + 0.25j + offset(right, down)
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(20):
        is_inside = abs(z) <= 2
        z, counts = np.where(is_inside, z * z + c, z), counts + is_inside
    assert (kg.EscapeTime(place.formula)(place.view((9, 13)), 20) == counts).all()


def assert_step(formula, expected):
    step, (z, c) = as_formula(formula), sp.symbols("z c")
    for point in 1.1 * np.exp(0.9j * np.arange(1, 8)):
        found = complex(step.evalf(subs={z: point, c: 0.25j}))
        assert found == pytest.approx(complex(*expected(point.real, point.imag)) + 0.25j)


def cubic(x, y):
    return x * (x * x - 3 * y * y)


def quartic(x, y):
    return x**4 - 6 * x * x * y * y + y**4


def quintic(x, y):
    return x * (x**4 - 10 * x * x * y * y + 5 * y**4)


KFR_STEPS = {
    (0, 5): lambda x, y: (quintic(x, y), quintic(y, x)),
    (1, 2): lambda x, y: (x * x - y * y, abs(2 * x * y)),
    (1, 3): lambda x, y: (cubic(abs(x), y), -cubic(abs(y), x)),
    (2, 2): lambda x, y: (abs(x * x - y * y), abs(2 * x * y)),
    (2, 3): lambda x, y: (abs(cubic(x, y)), abs(cubic(y, x))),
    (3, 2): lambda x, y: (abs(x * x - y * y), 2 * x * y),
    (4, 2): lambda x, y: (x * x - y * y, -2 * x * y),
    (4, 3): lambda x, y: (-cubic(x, y), -cubic(y, x)),
    (4, 5): lambda x, y: (quintic(x, y), -quintic(y, x)),
    (5, 2): lambda x, y: (abs(x * x - y * y), -2 * x * y),
    (6, 2): lambda x, y: (x * x - y * y, -2 * abs(x) * y),
    (7, 2): lambda x, y: (x * x - y * y, -2 * x * abs(y)),
    (8, 2): lambda x, y: (abs(x * x - y * y), -2 * abs(x) * y),
    (9, 2): lambda x, y: (abs(x * x - y * y), -2 * x * abs(y)),
    (10, 3): lambda x, y: (cubic(abs(x), y), -abs(cubic(y, x))),
    (11, 3): lambda x, y: (cubic(abs(x), y), -cubic(y, x)),
    (12, 3): lambda x, y: (cubic(x, y), -cubic(abs(y), x)),
    (13, 3): lambda x, y: (cubic(x, y), abs(cubic(y, x))),
    (15, 4): lambda x, y: (quartic(x, y), 4 * x * abs(y) * (x * x - y * y)),
    (16, 4): lambda x, y: (quartic(x, y), 4 * abs(x) * y * (x * x - y * y)),
    (17, 4): lambda x, y: (quartic(x, y), -4 * abs(x) * y * (x * x - y * y)),
    (18, 4): lambda x, y: (abs(quartic(x, y)), 4 * x * abs(y) * (x * x - y * y)),
    (19, 4): lambda x, y: (abs(quartic(x, y)), 4 * abs(x) * y * (x * x - y * y)),
    (20, 4): lambda x, y: (abs(quartic(x, y)), -4 * abs(x) * y * (x * x - y * y)),
    (21, 4): lambda x, y: (quartic(x, y), abs(4 * x * y * (x * x - y * y))),
    (22, 4): lambda x, y: (abs(quartic(x, y)), -4 * x * y * (x * x - y * y)),
    (27, 5): lambda x, y: (quintic(abs(x), y), quintic(y, x)),
    (28, 5): lambda x, y: (quintic(abs(x), y), -quintic(y, x)),
    (29, 5): lambda x, y: (abs(quintic(x, y)), -quintic(y, x)),
    (30, 5): lambda x, y: (quintic(abs(x), y), -abs(quintic(y, x))),
}


@pytest.mark.parametrize(("kind", "power"), KFR_STEPS)
def test_each_fractal_type_is_read_and_written(read, tmp_path, kind, power):
    keys = f"FractalType: {kind}\r\nPower: {power}\r\n"
    place = read(".kfr", KFR + keys)
    assert_step(place.formula, KFR_STEPS[kind, power])
    assert saved(place, tmp_path / "out.kfr") == place
    assert keys.encode() in (tmp_path / "out.kfr").read_bytes()
    assert_step(saved(place, tmp_path / "out.toml").formula, KFR_STEPS[kind, power])


def test_an_older_kfr_has_the_older_buffalo_and_a_stale_power(read):
    older = KFR + "Rotate: 0.000000\nRatio: 360.000000\nPower: 2\nFractalType: "
    assert_step(
        read(".kfr", older + "2").formula, lambda x, y: (abs(x * x - y * y), -abs(2 * x * y))
    )
    assert_step(read(".kfr", older + "11").formula, KFR_STEPS[11, 3])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("abs_x = true\nabs_y = true", KFR_STEPS[1, 2]),
        ("neg_y = true\n[[formula]]\nneg_y = true\nneg_x = false", KFR_STEPS[4, 2]),
        ("abs_x = true\nneg_x = true\npower = 3", lambda x, y: (-cubic(abs(x), y), -cubic(y, x))),
        ("neg_x = true\nneg_y = true\npower = 3", lambda x, y: (-cubic(x, y), cubic(y, x))),
        ('power = 7\nopcodes = "negy sqr negx absx add"', KFR_STEPS[5, 2]),
        ('opcodes = "sqr sqr mul add"', KFR_STEPS[0, 5]),
        ('opcodes = "absx store negy mul add"', lambda x, y: (x * x + y * y, 0)),
        ('opcodes = "absy mul add"', lambda x, y: (x * x - y * abs(y), x * (y + abs(y)))),
    ],
)
def test_the_formulas_of_fraktaler_3(read, table, expected):
    assert_step(read(".toml", f"{F3}[[formula]]\n{table}").formula, expected)


def test_the_formulas_of_rust_fractal(read):
    assert read(".toml", RUST + "fractal_power = 3").formula == "z**3 + c"
    assert read(".toml", RUST + 'fractal_type = "BurningShip"').formula == SHIP


@pytest.mark.parametrize(
    ("suffix", "text", "radius"),
    [
        (".kfr", KFR + "BailoutRadiusPreset: 0\nBailoutRadiusCustom: 7\nBailoutNormCustom: 3", 2),
        (".kfr", KFR + "BailoutRadiusPreset: 3\nBailoutRadiusCustom: 7", 7),
        (".kfr", KFR + "SmoothMethod: 2\nPower: 3", math.sqrt(2)),
        (".toml", F3 + "bailout.escape_radius = 25.0", 25),
    ],
)
def test_a_radius_is_the_one_that_the_file_chose(read, suffix, text, radius):
    assert read(suffix, text).radius == pytest.approx(radius)


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".kfr", KFR + "FractalType: 41", "line 5: FractalType is '41'.* HPDZ Buffalo"),
        (".kfr", KFR + "FractalType: 1\nPower: 6", "line 6: Power .* from 2 to 5"),
        (".kfr", KFR + "UseHybridFormula: 1", "line 5: UseHybridFormula.* hybrid"),
        (".kfr", KFR + "SeedI: 0.1", "line 5: SeedI.* seed"),
        (".kfr", KFR + "FactorAR: 2", "line 5: FactorAR.* factor"),
        (".kfr", KFR + "imag: 0", "line 5: imag.* bailout"),
        (".kfr", KFR + "BailoutNormPreset: 2", "line 5: BailoutNormPreset.* norm"),
        (".kfr", KFR + "BailoutNormPreset: 3\nBailoutNormCustom: 1", "line 6: .* norm"),
        (".kfr", KFR + "StretchAmount: -0.01", "line 5: StretchAmount.* stretched"),
        (".kfr", KFR + "Ratio: 180.0", "line 5: Ratio.* stretched"),
        (".kfr", KFR + "FractalTyp: 1", "line 5: .* is it FractalType"),
        (".kfr", KFR + "Re: 1", "line 5: Re already has another value in line 1"),
        (".kfr", KFR.replace("0.25", "0.2\r\n5"), "line 3: expected 'Key: value'"),
        (".kfr", KFR.replace("0.25", "0,25"), "line 2: Im .* decimal point"),
        (".kfr", KFR.replace("0.25", "0.2O5"), "line 2: Im .* character 4 is 'O'"),
        (".kfr", KFR.replace("0.25", "1/4"), "line 2: Im .* not a number"),
        (".kfr", KFR.replace("0.25", "nan"), "line 2: Im .* not a number"),
        (".kfr", KFR.replace("0.25", "1" * 100_001), "line 2: Im .* limit is 100000"),
        (".kfr", KFR.replace("2.00e000", "0"), "line 3: Zoom .* positive"),
        (".kfr", KFR.replace("e000", "e999999999"), "line 3: Zoom .* in size"),
        (".kfr", KFR.replace("60", "6.5"), "line 4: Iterations .* whole"),
        (".kfr", KFR[:28], "Iterations is missing"),
        (".kfr", "", "empty"),
        (".kfr", "\n" * 2_000_001, "at most 2,000,000 bytes"),
        (".kfr", "".join(f"K{n}: 0\n" for n in range(2001)), "2001 keys"),
        (".toml", F3 + "transform.stretch_amount = 3.0", "line 4: .*stretch_amount.* stretched"),
        (".toml", F3 + "[transform]\nexponential_map = true", "line 5: .* exponential map"),
        (".toml", F3 + "[[formula]]\n[[formula]]\nabs_x = true", "line 5: .* hybrid of 2"),
        (".toml", F3 + '[[formula]]\nopcodes = "sqr rot{9} add"', "line 5: .* opcode rot"),
        (".toml", F3 + '[[formula]]\nopcodes = "sqr"', "line 5: .* and then add"),
        (".toml", F3 + f'[[formula]]\nopcodes = "{"sqr " * 11}add"', "line 5: .* degree"),
        (".toml", F3 + f'[[formula]]\nopcodes = "{"mul absx " * 30}add"', "line 5: .* characters"),
        (".toml", F3 + "[[formula]]\npower = 2.5", "line 5: .*power is 2.5"),
        (".toml", F3 + "[[formula]]\ntransform.rotate = 1", "line 5: .* does not know"),
        (".toml", F3 + "[formula]\npower = 3", r"line 5: .* under \[\[formula"),
        (".toml", F3 + 'formula = "z**3 + c"', r"line 4: .* under \[\[formula"),
        (".toml", F3 + 'transform.reflect = "no"', "line 4: .* true or false"),
        (".toml", F3 + "iterations = 5", "line 4: .* bailout.iterations"),
        (".toml", F3 + "transfrom.rotate = 5", "line 4: .* is it transform.rotate"),
        (".toml", F3[:-3], "line 3: the file ends too soon"),
        (".toml", RUST.replace('"2E0"', "2E0E0"), "line 3, column 11: .* not valid TOML"),
        (".toml", RUST.replace("2E0", "__import__('os')"), "line 3: zoom .* not a number"),
        (".toml", RUST + 'fractal_type = "nova"', "line 5: fractal_type is 'nova'"),
        (".toml", RUST + "power = 3", "line 5: power"),
        (".toml", RUST + "a = " + "[" * 5000, "nested too deeply"),
        (".toml", RUST + "a." * 5000 + "a = 1", "line 5: a key has more than"),
        (".toml", RUST + "a = " + "1" * 5000, "too long"),
        (".toml", RUST + "rotate = 0x" + "f" * 5000, "too long"),
        (".toml", RUST.replace("zoom = ", "zoom =\xa0"), r"line 3, column 7: .* at '\\xa0"),
        (".toml", '[project]\nname = "x"', "real is missing"),
        (".toml", 'program = "other"', "line 1: program is 'other'"),
        (".toml", OWN.replace("= 1", "= 2"), "line 2: version is 2.* upgrade"),
        (".toml", OWN + "flipp = true", "line 6: .* did you mean flip"),
        (".toml", OWN + "formula = \"__import__('os').getcwd()\"", "formula"),
        (".toml", OWN + 'parameters.k = "j"', "k is 'j', which is not a number"),
        (".png", KFR, "not a PNG file"),
        (".txt", KFR, "must end in .kfr, .toml or .png"),
    ],
    ids=lambda value: value[-30:].strip(),
)
def test_a_refusal_names_the_file_the_line_and_the_cause(read, suffix, text, message):
    with pytest.raises(kg.InputError, match=rf"cannot read .*place\{suffix}: .*{message}"):
        read(suffix, text)


def test_our_own_toml_is_known_by_its_height(read):
    expected = kg.Location(center=(-0.5, 0.25), height=2)
    assert read(".toml", OWN.removeprefix('program = "kernelgen"')) == expected


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(kg.InputError, match=r"absent\.kfr: No such file"):
        kg.Location.from_file(tmp_path / "absent.kfr")


def test_a_toml_stays_with_its_own_program(read, tmp_path):
    place = read(".toml", RUST + "rotate = 30\nimage_height = 90")
    assert saved(place, tmp_path / "out.toml") == place
    assert tomllib.loads((tmp_path / "out.toml").read_text())["zoom"] == "2E0"
    place.save(tmp_path / "out.f3.toml")
    written = tomllib.loads((tmp_path / "out.f3.toml").read_text())
    assert written["transform"] == {"reflect": True, "rotate": -30}
    assert written["bailout"]["maximum_perturb_iterations"] == 60
