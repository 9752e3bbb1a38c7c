"""The folder that keeps a film's key frames, so that a later run can go on from them."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from kernelgen.errors import InputError
from kernelgen.fractals.images.tones import Tones
from kernelgen.io.drafts import replacing

#: Raised whenever the same settings come to give other key frames.
VERSION = 1
_DRAFTS = ".kernelgen-*"


@dataclass(frozen=True)
class KeyStore:
    """`film.json` has the settings and the survey. Each key frame is a PNG named by its octave."""

    folder: Path
    #: All that decides the key frames.
    settings: Mapping[str, str]

    @property
    def _manifest(self) -> Path:
        return self.folder / "film.json"

    def _path(self, octave: int) -> Path:
        return self.folder / f"key{octave:06}.png"

    def load_survey(self) -> tuple[list[int], Tones] | None:
        """That of an earlier run, or None if the folder is free. Any other folder is refused."""
        cure = "delete it, or name another folder with --keys"
        if not self._manifest.exists():
            if not self.folder.parent.is_dir() or self.folder.is_file():
                raise InputError(f"cannot make the folder {self.folder} for the key frames")
            if set(self.folder.glob("*")) - set(self.folder.glob(_DRAFTS)):
                raise InputError(f"{self.folder} holds files that are not key frames; {cure}")
            return None
        try:
            saved = json.loads(self._manifest.read_text("utf-8"))
            is_readable = saved["version"] == VERSION
            if is_readable:
                changed = [k for k, text in self.settings.items() if saved["settings"][k] != text]
                values, places, roots = (
                    np.array(saved[name], float) for name in ("values", "places", "roots")
                )
                survey = list(map(int, saved["limits"])), Tones(values, places, roots.view(complex))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"film.json in {self.folder} is damaged; {cure}") from None
        if not is_readable:
            raise InputError(f"{self.folder} is from another version of kernelgen; {cure}")
        if changed:
            raise InputError(
                f"{self.folder} holds the key frames of a film with another "
                f"{' and '.join(changed)}; repeat that film's command, or {cure}"
            )
        return survey

    def save_survey(self, limits: list[int], tones: Tones) -> None:
        saved = {"version": VERSION, "settings": dict(self.settings), "limits": limits}
        saved |= {"values": tones.values.tolist(), "places": tones.places.tolist()}
        saved["roots"] = tones.roots.view(float).tolist()
        self.folder.mkdir(exist_ok=True)
        with replacing(self._manifest) as stream:
            stream.write(json.dumps(saved).encode())

    def has(self, octave: int) -> bool:
        """Whether the key frame is there and whole."""
        try:
            with PngImagePlugin.PngImageFile(self._path(octave)) as picture:
                picture.verify()
        except (OSError, SyntaxError):
            return False
        return True

    def save(self, octave: int, picture: np.ndarray) -> None:
        with replacing(self._path(octave)) as stream:
            Image.fromarray(picture).save(stream, "PNG", compress_level=1)

    def load(self, octave: int) -> Image.Image:
        # Image.open would refuse a large one.
        with PngImagePlugin.PngImageFile(self._path(octave)) as picture:
            return picture.convert("RGB")

    def remove(self, octaves: list[int]) -> None:
        """Whatever else has been put in the folder stays."""
        for path in (*map(self._path, octaves), self._manifest):
            path.unlink(missing_ok=True)
        for draft in self.folder.glob(_DRAFTS):
            shutil.rmtree(draft)
        with suppress(OSError):
            self.folder.rmdir()
