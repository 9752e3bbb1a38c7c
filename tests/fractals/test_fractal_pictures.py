"""Colours against Matplotlib's, and the files that the command writes."""

import numpy as np
import pyopencl.array as cl_array
import pytest
from matplotlib import colormaps
from matplotlib.colors import Normalize
from PIL import Image

import kernelgen as kg
from kernelgen.cli.main import main
from kernelgen.fractals.images import samples


def matplotlib_colors(values, cmap="viridis", **limits):
    scaled = Normalize(**limits)(np.ma.masked_invalid(values).ravel()).reshape(np.shape(values))
    return colormaps[cmap](scaled, bytes=True)[..., :3]


def test_colors_are_matplotlibs(device, random):
    values = random.normal(size=(3, 101, 77))
    values[0, 0, :3] = np.nan, np.inf, -np.inf
    for options in ({}, {"cmap": "tab10", "vmin": -1}, {"cmap": "magma", "vmin": 0, "vmax": 0.5}):
        colors = kg.colorize(values, device=device, **options)
        assert colors.dtype == np.uint8
        assert (colors == matplotlib_colors(values, **options)).all()
    assert kg.colorize([np.nan], colormaps["gray"].with_extremes(bad="red")).tolist() == [
        [255, 0, 0]
    ]
    assert kg.colorize([7.0, 7.0], device=device).tolist() == [[68, 1, 84]] * 2
    huge = np.array([-1.5, 0.1, 1.2])
    assert (kg.colorize(huge * 1e308, device=device) == matplotlib_colors(huge)).all()
    assert kg.colorize(np.zeros((0, 2))).shape == (0, 2, 3)


def test_device_arrays_stay_on_the_device(queue, random):
    values = random.random((20, 30))
    colors = kg.colorize(cl_array.to_device(queue, values).T)
    assert (colors.get() == matplotlib_colors(values.T)).all()


@pytest.mark.gpu
def test_cupy_arrays_stay_on_the_device(cupy):
    counts = cupy.arange(600, dtype=np.int32).reshape(20, 30)
    assert (kg.colorize(counts).get() == matplotlib_colors(counts.get())).all()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1j], {}, "real"),
        ([1], {"cmap": "viridi"}, "did you mean viridis"),
        ([1], {"cmap": 3}, "colour map"),
        ([1], {"vmin": 2, "vmax": 1}, "above"),
        ([1], {"vmin": np.nan}, "finite"),
    ],
)
def test_bad_colors_are_refused(values, options, message):
    with pytest.raises(kg.InputError, match=message):
        kg.colorize(values, **options)


def test_the_command_writes_counts_row_by_row(tmp_path, capsys, chunks_of):
    chunks_of(5)
    path = tmp_path / "counts.npy"
    assert main(["fractal", "z**2 + c", "--width=5", "--size=5x3", "-o", str(path)]) == 0
    counts = np.load(path)
    assert counts.dtype == np.int32
    assert counts.tolist() == [[1, 3, 1000, 2, 1], [1000, 1000, 1000, 3, 2], [1, 3, 1000, 2, 1]]
    captured = capsys.readouterr()
    assert not captured.out
    assert "100%" in captured.err


@pytest.mark.parametrize("values", ["count", "smooth", "distance"])
def test_the_command_warns_if_no_pixel_escaped(values, tmp_path, capsys):
    common = ["fractal", "z**2 + c", "--size=4x3", "--values", values, "-q"]
    assert main([*common, "--width=0.1", "-o", str(tmp_path / "inside.png")]) == 0
    assert "no pixel escaped in 1000 steps" in capsys.readouterr().err
    with Image.open(tmp_path / "inside.png") as picture:
        assert not np.asarray(picture).any()
    assert main([*common, "-o", str(tmp_path / "whole.png")]) == 0
    assert not capsys.readouterr().err


def test_the_command_averages_samples_and_records_the_view(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(samples, "_SAMPLES_IN_A_BAND", 1)
    fine, coarse = tmp_path / "fine.png", tmp_path / "coarse.png"
    common = ["fractal", "z**2 + c", "--center=-0.75,0.1", "--width", "3", "--values=count", "-q"]
    assert main([*common, "--size", "60x30", "-o", str(fine)]) == 0
    assert main([*common, "--size", "20x10", "--supersample", "3", "-o", str(coarse)]) == 0
    assert not capsys.readouterr().err

    counts = kg.EscapeTime("z**2 + c")(kg.View(("-0.75", "0.1"), 3, (30, 60)))
    expected = matplotlib_colors(np.where(counts == 1000, np.nan, np.log1p(counts)))
    with Image.open(fine) as sampled, Image.open(coarse) as picture:
        assert abs(np.asarray(sampled, int) - expected).max() <= 3
        means = np.asarray(sampled).reshape(10, 3, 20, 3, 3).mean(axis=(1, 3))
        assert abs(np.asarray(picture) - means).max() <= 0.5
        recorded = [picture.text[name] for name in ("formula", "center", "width", "size")]
    assert recorded == ["z**2 + c", "-0.75,0.1", "3", "20x10"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["z**2 + k"], "no value for k"),
        (["z**2 + c", "--size", "100"], "1920x1080"),
        (["z**2 + c", "--size", "99999x99999"], "limit"),
        (["z**2 + c", "--center", "1"], "two numbers"),
        (["z**2 + c", "--cmap", "nope"], "colour map"),
        (["z**2 + c", "--supersample", "0"], "supersample"),
        (["z**2 + c", "-o", "picture.jpg"], ".png or .npy"),
        (["sin(z) + c", "--width", "1e-30"], "not a polynomial"),
    ],
)
def test_a_mistake_is_one_line_and_keeps_the_old_file(arguments, message, tmp_path, capsys):
    path = tmp_path / "picture.png"
    path.write_text("old")
    assert main(["fractal", "-o", str(path), *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
