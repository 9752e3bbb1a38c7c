"""A film's frames against pictures of the same views, and what an interruption leaves."""

import json
import sys

import numpy as np
import pytest
from PIL import Image
from support import local_cluster

import kernelgen as kg
from kernelgen.cli.main import main
from kernelgen.fractals.films import frames, writers
from kernelgen.fractals.films.store import KeyStore

CENTER = "-0.1", "0.9"
#: Three octaves, in nine frames.
FILM = ["zoom", "z**2 + c", "--center=-0.1,0.9", "--width=0.5", "--first-width=4", "--size=64x48"]
FILM += ["--seconds=1", "--fps=9", "--max-iter=60", "-q"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def frames_in(folder):
    return np.array([np.asarray(Image.open(path), int) for path in sorted(folder.iterdir())])


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def interrupt(monkeypatch, owner, name, after):
    """Returns the list of the calls that got through."""
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        if len(calls) == after:
            raise KeyboardInterrupt
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_frames_are_pictures_of_their_views(folder):
    assert main([*FILM, "--period=30", "--rotate=20", "--supersample=4", "-o", "film"]) == 0
    assert names_in(folder) == ["film"]
    assert names_in(folder / "film") == [f"00000{k}.png" for k in range(9)]
    # Six equal steps, and then the speed falls evenly to zero over two frames.
    octaves = 3 - 3 / 7 * np.array([0, 1, 2, 3, 4, 5, 6, 6.75, 7])
    f = kg.EscapeTime("z**2 + c")
    for frame, octave in zip(frames_in(folder / "film"), octaves, strict=True):
        views = (kg.View(CENTER, 0.5 * 2**octave * k, (48, 64), 20) for k in (1, 0.99, 1.01))
        right, *wrong = (
            abs(frame - f.image(v, 60, period=30, supersample=4)).mean() for v in views
        )
        assert right < min(2.5, *wrong)


def test_the_default_colors_hold_still_and_key_frames_do_not_pop(folder):
    assert main([*FILM, "--fps=120", "--keys=keys", "-o", "film"]) == 0
    changes = abs(np.diff(frames_in(folder / "film"), axis=0)).mean(axis=(1, 2, 3))[:88]
    assert (changes[1:-1] < 1.15 * (changes[:-2] + changes[2:]) / 2).all()

    assert main([*FILM, "--slope=0", "--keys=flat", "-o", "other"]) == 0
    inner, outer = (np.asarray(Image.open(folder / f"flat/key00000{k}.png")) for k in (0, 1))
    shrunk = inner.reshape(48, 2, 64, 2, 3).mean(axis=(1, 3))
    assert np.median(abs(shrunk - outer[24:72, 32:96])) < 1


def test_two_key_frames_are_lit_alike_where_they_meet(folder):
    plain = "--center=0.45,0", "--width=0.1", "--first-width=0.2", "--cmap=0.8,0.8", "--slope=1"
    assert main([*FILM, *plain, "--keys=keys", "-o", "film"]) == 0
    inner, outer = (np.asarray(Image.open(folder / f"keys/key00000{k}.png")) for k in (0, 1))
    errors = inner.reshape(48, 2, 64, 2, 3).mean(axis=(1, 3)) - outer[24:72, 32:96]
    assert np.median(abs(errors[[0, -1]])) < 1 < np.median(abs(errors[22:26, 30:34]))


def test_a_fast_zoom_renders_no_more_key_frames_than_frames(folder):
    assert main([*FILM, "--first-width=1e9", "--fps=4", "--keys=keys", "-o", "film"]) == 0
    assert len(list(folder.glob("keys/*.png"))) == len(names_in(folder / "film")) == 4


def test_an_interrupted_film_goes_on(folder, monkeypatch, capsys):
    assert main([*FILM, "-o", "whole"]) == 0
    with monkeypatch.context() as patch:
        interrupt(patch, KeyStore, "save", after=3)
        assert main([*FILM, "-o", "film"]) == 130
    assert names_in(folder) == ["film.keys", "whole"]
    damaged = folder / "film.keys" / "key000001.png"
    damaged.write_bytes(damaged.read_bytes()[:-99])
    (folder / "film.keys" / "notes.txt").write_text("mine")

    assert main([*FILM, "--slope=0.1", "-o", "film"]) == 2
    assert "another slope" in capsys.readouterr().err
    saved = interrupt(monkeypatch, KeyStore, "save", after=99)
    assert main([*FILM[:-1], "-o", "film"]) == 0
    assert [octave for _, octave, _ in saved] == [1, 3]
    assert (frames_in(folder / "film") == frames_in(folder / "whole")).all()
    assert names_in(folder / "film.keys") == ["notes.txt"]
    shown = capsys.readouterr().err
    assert "key frames 100%" in shown and "survey" not in shown


@pytest.mark.parametrize(
    ("text", "message"), [(json.dumps({"version": 99}), "another version"), ("{", "damaged")]
)
def test_unknown_key_frames_are_left_alone(text, message, folder, capsys):
    (folder / "keys").mkdir()
    (folder / "keys" / "film.json").write_text(text)
    assert main([*FILM, "--keys=keys", "-o", "film"]) == 2
    assert message in capsys.readouterr().err
    assert (folder / "keys" / "film.json").read_text() == text


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_a_video_holds_the_frames(suffix, folder):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    for name in ("film", f"a: film{suffix}"):
        assert main([*FILM, "--keys=keys", "-o", name]) == 0
    details, *decoded = ffmpeg.read_frames(str(folder / f"a: film{suffix}"))
    assert details["size"] == (64, 48) and details["fps"] == 9
    video = np.frombuffer(b"".join(decoded), np.uint8).reshape(9, 48, 64, 3)
    errors = video - frames_in(folder / "film")
    assert np.median(abs(errors)) <= 4 and abs(errors.mean(axis=(0, 1, 2))).max() < 2


def test_a_video_that_fails_leaves_the_old_one_and_the_key_frames(folder, monkeypatch, capsys):
    pytest.importorskip("imageio_ffmpeg")
    (folder / "film.mp4").write_text("old")
    with monkeypatch.context() as patch:
        interrupt(patch, frames, "_scaled", after=5)
        assert main([*FILM, "-o", "film.mp4"]) == 130
    monkeypatch.setitem(writers._CODECS, ".mp4", "-c:v missing")
    assert main([*FILM, "-o", "film.mp4"]) == 2
    assert "ffmpeg could not write film.mp4" in capsys.readouterr().err
    assert names_in(folder) == ["film.mp4", "film.mp4.keys"]
    assert (folder / "film.mp4").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "film.gif"], ".mp4"),
        (["-o", "film.mp4", "--size=63x48"], "even"),
        (["-o", "film.mp4"], "pip install imageio-ffmpeg"),
        (["-o", "mine"], "new or empty"),
        (["-o", "missing/film"], "does not exist"),
        (["--keys=mine"], "not key frames"),
        (["--keys=film/keys"], "outside"),
        (["--width=5"], "narrower"),
        (["--seconds=1e9"], "frames"),
        (["--seconds=nan"], "frames"),
        (["--fps=0"], "a second"),
        (["--size=99999x99999"], "limit"),
        (["-p", "k=1"], "unknown parameter"),
        (["--start=k"], "-p k=VALUE"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(arguments, message, folder, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    (folder / "mine").mkdir()
    (folder / "mine" / "000000.png").write_text("mine")
    assert main([*FILM[:-1], "-o", "film", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert names_in(folder) == ["mine"] and names_in(folder / "mine") == ["000000.png"]


@pytest.mark.slow
def test_a_cluster_makes_the_same_film(folder):
    with local_cluster(1) as cluster:
        assert main([*FILM, "--scheduler", cluster.scheduler_address, "-o", "far"]) == 0
        assert cluster.scheduler.n_tasks > 4
    assert main([*FILM, "-o", "here"]) == 0
    assert (frames_in(folder / "far") == frames_in(folder / "here")).all()
