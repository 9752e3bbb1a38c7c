"""Locations that kernelgen itself writes, in pictures and in files."""

import math
import pickle
from dataclasses import FrozenInstanceError, replace
from decimal import Decimal

import pytest
from PIL import Image, PngImagePlugin

import kernelgen as kg
from kernelgen.io.locations.png import png_settings

SHIP = "(Abs(re(z)) + I*Abs(im(z)))**2 + c"
#: The keys of the first release, with the options as a user may have typed them.
FIRST_PNG = {
    "Software": "kernelgen",
    "formula": "z^p + k*t",
    "start": "c",
    "radius": "4.0",
    "center": " \u22120.750_1, +.1",
    "width": "1e-3 ",
    "size": "7X3",
    "max_iter": "250",
    "cmap": "magma",
    "supersample": "2",
    "values": "smooth",
    "dtype": "float64",
    "parameters": "k = -0.8+0.156j; p=3; t=pi/4",
}


@pytest.fixture
def picture(tmp_path):
    def write(keys):
        text = PngImagePlugin.PngInfo()
        for key, value in keys.items():
            text.add_text(key, value)
        Image.new("RGB", (7, 3)).save(tmp_path / "picture.png", pnginfo=text)
        return tmp_path / "picture.png"

    return write


def saved(place, path):
    place.save(path)
    return kg.Location.from_file(path)


def test_a_png_of_the_first_release_opens_whole(picture):
    place = kg.Location.from_file(picture(FIRST_PNG))
    assert place.view((3, 7)) == kg.View(("-0.7501", "0.1"), "1e-3", (3, 7))
    assert (place.formula, place.start, place.radius, place.until) == ("z^p + k*t", "c", 4, None)
    assert (place.max_iter, place.shape) == (250, (3, 7))
    assert place.parameters == {"k": -0.8 + 0.156j, "p": 3, "t": math.pi / 4}
    assert png_settings(picture(FIRST_PNG)) == FIRST_PNG


def test_a_png_may_have_its_text_behind_its_pixels(picture):
    path = picture(FIRST_PNG)
    expected, data = kg.Location.from_file(path), path.read_bytes()
    header, pixels, end = 33, data.index(b"IDAT") - 4, len(data) - 12
    path.write_bytes(data[:header] + data[pixels:end] + data[header:pixels] + data[end:])
    assert kg.Location.from_file(path) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "holds no location"),
        (FIRST_PNG | {"version": "3"}, "version is '3'.* upgrade"),
        (FIRST_PNG | {"center": "1"}, "center is '1'"),
        (FIRST_PNG | {"size": "0x3"}, "size is '0x3'"),
        (FIRST_PNG | {"parameters": "k=1; k=2"}, "parameters is"),
        (FIRST_PNG | {"parameters": "k=open('x')"}, "open"),
    ],
)
def test_a_png_without_a_sound_location_is_refused(picture, keys, message):
    with pytest.raises(kg.InputError, match=message):
        kg.Location.from_file(picture(keys))


def test_a_changed_digit_in_a_png_is_noticed(picture):
    path = picture(FIRST_PNG)
    path.write_bytes(path.read_bytes().replace(b"250", b"251"))
    with pytest.raises(kg.InputError, match="damaged"):
        kg.Location.from_file(path)


NOVA = kg.Location.of(
    kg.View(("0." + "3" * 99_990, "-1e-9000"), "1e-9000", (3, 7), rotation=-12.5, flip=True),
    max_iter=77,
    formula="z - \u03b1*(z**p - 1)/(p*z**(p - 1)) + k",
    start="c",
    radius=1e9,
    until="Abs(z - previous) < 1e-9",
    parameters={"\u03b1": 1 / 3, "p": 3, "k": complex(-0.1, 1e-300)},
)


def test_any_location_comes_back_whole(tmp_path, picture):
    assert kg.Location.from_file(picture(NOVA._png_keys((3, 7)))) == NOVA
    place = replace(NOVA, endpoints=True)
    assert saved(place, tmp_path / "nova.kg.toml") == place
    assert pickle.loads(pickle.dumps(place)) == place
    assert eval(repr(place), {"Location": kg.Location}) == place
    assert len({place, replace(place)}) == 1
    with pytest.raises(FrozenInstanceError):
        place.flip = False


@pytest.mark.parametrize("width", ["4", "1e-500", 0.1, 1e-290, "9." + "9" * 33, "1." + "7" * 34])
@pytest.mark.parametrize("shape", [(1080, 1920), (7, 3), (1, 1), (1023, 16_777_213)])
def test_a_view_comes_back_to_the_last_digit(picture, width, shape):
    view = kg.View(0.1j, width, shape, rotation=0.1)
    place = kg.Location.of(view)
    assert place.view(shape) == view
    assert kg.Location.from_file(picture(place._png_keys(shape))).view(shape) == view


@pytest.mark.parametrize("name", ["out.kfr", "out.toml", "out.f3.toml"])
@pytest.mark.parametrize("flip", [False, True])
def test_other_programs_formats_keep_what_they_can_express(tmp_path, name, flip):
    place = kg.Location(
        center=NOVA.center, height="3e-9000", rotation=30, flip=flip, formula=SHIP, radius=9
    )
    assert saved(place, tmp_path / name) == place


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("c + z*z", "z**2 + c"), ("z^p + c", "z**3 + c"), ("c+(I*abs(im(z))+abs(re(z)))^2", SHIP)],
)
def test_a_formula_is_known_in_another_spelling(tmp_path, formula, expected):
    place = kg.Location(center=0, height=4, formula=formula, parameters={"p": 3.0})
    assert saved(place, tmp_path / "out.kfr").formula == expected


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("out.kfr", {"start": "c"}, "start='c' for Kalles Fraktaler; .*kg.toml"),
        ("out.toml", {"until": "Abs(z) < 1"}, "until=.* for Fraktaler 3"),
        ("out.toml", {"formula": "z**2 + c + 1e-40"}, "formula="),
        ("out.toml", {"formula": "z**2 + k", "parameters": {"k": 2}}, "formula="),
        ("out.toml", {"formula": "z**p + c", "parameters": {"p": 2.5}}, "formula="),
        ("out.toml", {"formula": "Max(re(z), 2)**2 + c"}, "formula="),
        ("out.kfr", {"formula": "z**71 + c"}, "formula="),
        ("out.kfr", {"max_iter": 0}, "max_iter=0"),
        ("out.png", {}, "must end in"),
    ],
)
def test_a_refused_save_leaves_the_old_file(tmp_path, name, changes, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(kg.InputError, match=f"cannot write .*{name}: .*{message}"):
        kg.Location(center=0, height=4, **changes).save(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.kfr").write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(kg.InputError, match="No space left"):
        kg.Location(center=0, height=4).save(tmp_path / "out.kfr")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"height": Decimal(0)},
        {"radius": math.inf},
        {"max_iter": 1.5},
        {"formula": None},
        {"parameters": [1]},
        {"shape": (0, 4)},
        {"endpoints": "no"},
    ],
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(kg.InputError, match=next(iter(wrong))):
        kg.Location(**{"center": 0, "height": 4} | wrong)
