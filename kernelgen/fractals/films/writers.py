"""Write frames as a video or as numbered pictures, whole or not at all."""

import subprocess
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from PIL import Image

from kernelgen.errors import InputError, KernelgenError
from kernelgen.fractals.films.course import Course
from kernelgen.io.drafts import replacing
from kernelgen.runtime import optional

Writer: TypeAlias = Callable[[Iterable[Image.Image]], None]

_H264 = "-c:v libx264 -crf 18"
_CODECS = {
    ".mp4": f"{_H264} -movflags +faststart",
    ".mov": _H264,
    ".mkv": _H264,
    ".webm": "-c:v libvpx-vp9 -crf 24 -b:v 0 -row-mt 1",
}
#: Players guess the colour space of a video that does not state it, and guess differently.
_COLORS = (
    "-vf scale=out_color_matrix=bt709:flags=accurate_rnd,format=yuv420p,"
    "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709"
)
_LONGEST_SIDE = 8192


def writer_for(path: Path, course: Course) -> Writer:
    """Refuse now what would fail after the render. A name with no suffix is a folder."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not path.suffix:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"the frames need a new or empty folder, which {path} is not")
        return partial(_write_pictures, path)
    if path.suffix.lower() not in _CODECS or path.is_dir():
        raise InputError(
            f"the output must be a {', '.join(_CODECS)} file, or a name with no suffix for a "
            f"folder of frames, not {path}"
        )
    rows, columns = course.last.shape
    if rows % 2 or columns % 2 or max(rows, columns) > _LONGEST_SIDE:
        raise InputError(
            f"a video's sides must be even and at most {_LONGEST_SIDE}, not {columns}x{rows}"
        )
    try:
        ffmpeg = optional.load("imageio_ffmpeg", "get_ffmpeg_exe").get_ffmpeg_exe()
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"a video needs ffmpeg ({error}): pip install imageio-ffmpeg, or give -o a name "
            "with no suffix to get a folder of frames"
        ) from None
    source = f"-f rawvideo -pix_fmt rgb24 -s {columns}x{rows} -r {course.fps!r} -i -"
    flags = f"-v error -y {source} {_COLORS} {_CODECS[path.suffix.lower()]}"
    return partial(_write_video, path, [ffmpeg, *flags.split()])


def _write_pictures(path: Path, frames: Iterable[Image.Image]) -> None:
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".kernelgen-") as folder:
        draft = Path(folder) / "frames"
        draft.mkdir()
        for number, frame in enumerate(frames):
            frame.save(draft / f"{number:06}.png", compress_level=3)
        # This fails if the folder has been filled meanwhile.
        with suppress(FileNotFoundError):
            path.rmdir()
        draft.rename(path)


def _write_video(path: Path, command: list[str], frames: Iterable[Image.Image]) -> None:
    # imageio-ffmpeg's own writer ignores the exit status, so a full disk would pass for success.
    with replacing(path) as draft, tempfile.TemporaryFile() as log:
        encoder = subprocess.Popen(
            [*command, f"file:{draft.name}"], stdin=subprocess.PIPE, stdout=log, stderr=log
        )
        assert encoder.stdin
        is_whole = False
        try:
            with suppress(BrokenPipeError):
                for frame in frames:
                    encoder.stdin.write(frame.tobytes())
                encoder.stdin.close()
                is_whole = True
            encoder.wait()
        finally:
            encoder.kill()
            with suppress(BrokenPipeError):
                encoder.stdin.close()
            encoder.wait()
        if encoder.returncode or not is_whole:
            log.seek(0)
            cause = log.read()[-500:].decode(errors="replace")
            raise KernelgenError(f"ffmpeg could not write {path}: {cause}")
