"""`EscapeTime.image` against Matplotlib, SciPy and plain iteration, and the command against it."""

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image, PngImagePlugin
from scipy.stats import rankdata

import kernelgen as kg
from kernelgen.cli.main import main
from kernelgen.fractals.images import samples

MANDELBROT = kg.EscapeTime("z**2 + c")
WHOLE = kg.View(-0.7, 3.4, (40, 60))
DEEP = kg.View(("0.273120010170015614862010", "0.005844066304812799391253"), "3e-19", (60, 80))
NEWTON = "z - (z**3 - 1)/(3*z**2)"
UNTIL = "Abs(z - previous) < 1e-9"


def smooth_counts(view, max_iter):
    values = MANDELBROT(view, max_iter, output="smooth")
    return values, values != max_iter


def points_of(view):
    rows, columns = view.shape
    row, column = np.mgrid[:rows, :columns]
    offsets = column - (columns - 1) / 2 - 1j * (row - (rows - 1) / 2)
    return complex(*map(float, view.center)) + offsets * float(view.width) / columns


def drawn(path, *arguments):
    assert main(["fractal", *map(str, arguments), "-q", "-o", str(path)]) == 0
    with Image.open(path) as picture:
        return np.asarray(picture), picture.text


def test_a_list_of_colors_is_blended_evenly():
    colors = kg.colorize([0, 1, 2, 3, 4], ["red", (0, 1, 0), "#0000ff"])
    expected = [[255, 0, 0], [127, 127, 0], [0, 255, 0], [0, 127, 127], [0, 0, 255]]
    assert abs(colors - np.array(expected)).max() <= 2


def test_cyclic_colors_repeat_with_no_seam():
    values, outside = smooth_counts(WHOLE, 100)
    turns = values / 7 % 1
    image = MANDELBROT.image(WHOLE, 100, cmap="twilight", period=7, interior="red")
    assert (image == colormaps["twilight"](turns, bytes=True)[..., :3])[outside].all()
    assert (image[~outside] == [255, 0, 0]).all() and not outside.all()
    for cmap in ("gray", ["black", "white"]):
        grey = MANDELBROT.image(WHOLE, 100, cmap=cmap, period=7)[..., 0]
        assert abs(grey - 255 * (1 - abs(2 * turns - 1)))[outside].max() < 2


def test_equalized_colors_follow_the_rank():
    values, outside = smooth_counts(WHOLE, 100)
    grey = MANDELBROT.image(WHOLE, 100, cmap="gray", scale="equalized")[..., 0]
    assert abs(grey[outside] - 255 * rankdata(values[outside]) / outside.sum()).max() < 3


def test_a_deep_picture_is_not_flat():
    lightness = MANDELBROT.image(DEEP, slope=0).mean(axis=2)
    shares = np.histogram(lightness, 4, (0, 255))[0] / lightness.size
    assert shares.min() > 0.05 and shares.max() < 0.55


def test_slopes_are_lit_from_the_top_left():
    def lightness(center, **turn):
        view = kg.View(center, 2, (99, 99), **turn)
        return int(MANDELBROT.image(view, 99, cmap=["0.5", "0.5"], slope=1)[49, 49, 0])

    # The ground rises towards the set, so to the set's top left it faces the light.
    assert lightness(-1 + 0.6j) > 128 > lightness(0.6 - 0.6j)
    assert lightness(-1 + 0.6j, rotation=180) < 128


def test_a_pixel_is_the_mean_of_its_samples():
    fine = MANDELBROT.image(kg.View(-0.7, 3.4, (120, 180)), 100, period=9)
    means = fine.reshape(40, 3, 60, 3, 3).mean(axis=(1, 3))
    assert abs(MANDELBROT.image(WHOLE, 100, period=9, supersample=3) - means).max() <= 0.5


def test_bands_leave_no_trace(monkeypatch):
    whole = MANDELBROT.image(WHOLE, 100, supersample=2)
    monkeypatch.setattr(samples, "_SAMPLES_IN_A_BAND", 1)
    assert (MANDELBROT.image(WHOLE, 100, supersample=2) == whole).all()


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (1, 5), (5, 1)])
def test_tiny_pictures(shape):
    image = MANDELBROT.image(kg.View(2 + 2j, 0.1, shape))
    assert image.shape == (*shape, 3) and image.any(axis=2).all()


def test_automatic_steps_reach_slow_orbits():
    # Past the cusp by e, an orbit takes pi / sqrt(e) steps, which is 31,000 here.
    view = kg.View(0.25 + 1e-8, 1e-13, (4, 6))
    assert not MANDELBROT.image(view, 30_000).any()
    assert MANDELBROT.image(view).any(axis=2).all()
    with pytest.warns(UserWarning, match="inside the set"):
        assert not MANDELBROT.image(kg.View(0, 0.1, (2, 2))).any()


def test_newtons_basins_have_their_roots_colors(tmp_path):
    view = kg.View(0.1j, 4, (30, 40))
    z = points_of(view)
    for _ in range(200):
        z -= (z**3 - 1) / (3 * z**2)
    root = np.rint(np.angle(z) / (2 * np.pi / 3)) % 3
    newton = kg.EscapeTime(NEWTON, start="c", radius=1e9, until=UNTIL)
    image = newton.image(view, cmap=["red", "lime", "blue"])
    assert (image.argmax(axis=2) == root).all()
    arguments = ["--start=c", "--center=0,0.1", "--size=40x30", "--cmap=red,lime,blue"]
    assert (drawn(tmp_path / "a.png", NEWTON, "--until", UNTIL, *arguments)[0] == image).all()
    assert (drawn(tmp_path / "b.png", "--from", tmp_path / "a.png")[0] == image).all()


def test_a_parameter_wins_over_an_option():
    f = kg.EscapeTime("z**2 + c + period + progress")
    plain = MANDELBROT.image(kg.View(0.5, 4, (8, 8)), 50, period=5)
    both = f.image(kg.View(0, 4, (8, 8)), 50, progress=0.25, period=5, parameters={"period": 0.25})
    assert (both == plain).all()
    moved = f.image(kg.View(0, 4, (8, 8)), 50, progress=0, period=0.5)
    assert (moved == MANDELBROT.image(kg.View(0.5, 4, (8, 8)), 50)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_iter": "many"}, "'auto'"),
        ({"supersample": 17}, "supersample"),
        ({"cmap": ["red"]}, "from 2"),
        ({"cmap": ["red", "rde"]}, "'rde', which is not a colour"),
        ({"cmap": [(255, 0, 0), (0, 0, 0)]}, "from 0 to 1"),
        ({"interior": 3}, "not a colour"),
        ({"scale": "linear"}, "equalized"),
        ({"scale": "cyclic"}, "needs a period"),
        ({"scale": "log", "period": 3}, "cyclic"),
        ({"period": 0}, "period"),
        ({"slope": np.nan}, "slope"),
        ({"output": "z"}, "output"),
        ({"progress": "yes"}, "progress"),
        ({"k": 1}, "unknown parameter"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(kg.InputError, match=message):
        MANDELBROT.image(WHOLE, **options)


def test_a_picture_needs_a_view_that_fits():
    with pytest.raises(kg.InputError, match="needs a View"):
        MANDELBROT.image(np.zeros((2, 2)))
    with pytest.raises(kg.InputError, match="limit"):
        MANDELBROT.image(kg.View(0, 4, (20_000, 20_000)), supersample=2)


def test_the_command_draws_what_the_library_does(tmp_path):
    arguments = "z**2 + c", "--center=-0.7,0", "--width=3.4", "--size=60x40"
    assert (drawn(tmp_path / "a.png", *arguments)[0] == MANDELBROT.image(WHOLE, 1000)).all()

    options = {"cmap": ["navy", "#ffaa00"], "period": 9, "interior": "white", "slope": 0.3}
    flags = [
        "--cmap",
        "navy,#ffaa00",
        "--period",
        "9",
        "--interior",
        "white",
        "--slope",
        "0.3",
        "--supersample",
        "2",
    ]
    turned = MANDELBROT.image(kg.View(-0.7, 3.4, (40, 60), 30, True), supersample=2, **options)
    flags += ["--rotate", "30", "--flip", "--max-iter", "auto"]
    picture, text = drawn(tmp_path / "b.png", *arguments, *flags)
    assert (picture == turned).all() and int(text["max_iter"]) >= 1000
    again, same = drawn(tmp_path / "c.png", "--from", tmp_path / "b.png")
    assert (again == turned).all() and same == text


def test_given_options_win_over_a_file_even_at_their_defaults(tmp_path):
    place = tmp_path / "place.kg.toml"
    kg.Location(center=1j, height=1, rotation=9, flip=True, max_iter=7, shape=(2, 2)).save(place)
    flags = [
        "--center",
        "0,0",
        "--width",
        "4",
        "--rotate",
        "0",
        "--no-flip",
        "--max-iter",
        "1000",
        "--size",
        "12x8",
    ]
    picture, _ = drawn(tmp_path / "a.png", "--from", place, *flags)
    assert (picture == MANDELBROT.image(kg.View(0, 4, (8, 12)), 1000)).all()
    _, text = drawn(tmp_path / "b.png", "--from", place, "--size=12x8")
    kept = [text[name] for name in ("center", "width", "rotation", "flip", "max_iter")]
    assert kept == ["0,1", "1.5", "9.0", "true", "7"]


def test_the_first_releases_pictures_keep_their_colors(tmp_path, capsys):
    values, outside = smooth_counts(WHOLE, 100)
    levels = np.log1p(np.maximum(values, 0))
    levels = (levels - levels[outside].min()) / np.ptp(levels[outside])
    expected = colormaps["magma"](levels, bytes=True)[..., :3].astype(int) * outside[..., None]
    flags = ["--center=-0.7,0", "--width=3.4", "--size=60x40", "--max-iter=100", "--cmap=magma"]
    assert (drawn(tmp_path / "a.png", "z**2 + c", *flags)[0] == expected).mean() > 0.999

    keys = "Software=kernelgen formula=z**2+c start=0 radius=2.0 center=-0.7,0 width=3.4 size=60x40"
    keys += " max_iter=100 cmap=magma supersample=1 values=smooth dtype=float64 parameters="
    text, old = PngImagePlugin.PngInfo(), tmp_path / "old.png"
    for key in keys.split():
        text.add_text(*key.split("="))
    Image.new("RGB", (60, 40)).save(old, pnginfo=text)
    assert (drawn(tmp_path / "b.png", "--from", old)[0] == expected).mean() > 0.999
    renewed, _ = drawn(tmp_path / "c.png", "--from", old, "--scale=auto", "--cmap=default")
    assert (renewed == MANDELBROT.image(WHOLE, 100)).all()
    assert main(["fractal", "--from", str(old), "-o", str(old)]) == 2
    assert "also an input" in capsys.readouterr().err
