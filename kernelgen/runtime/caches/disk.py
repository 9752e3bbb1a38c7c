"""The disk cache of code and objects. Any entry may be missing, damaged or foreign."""

import contextlib
import hashlib
import json
import os
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

import platformdirs

from kernelgen.runtime.code import Code


def directory() -> Path:
    chosen = os.environ.get("KERNELGEN_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("kernelgen")


def temporary_places() -> list[Path]:
    """Folders for short-lived files, any of which may be missing, read-only or full."""
    try:
        usual = [Path(tempfile.gettempdir())]
    except OSError:
        usual = []
    return [*usual, directory(), *filter(Path.is_dir, [Path("/dev/shm")])]


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@cache
def _generator() -> str:
    """Names the code that generates code. A version number would miss an edited checkout."""
    package = Path(__file__).parents[2]
    # In a checkout the transforms sit behind a link, which a recursive search does not follow.
    files = {
        path.resolve()
        for root in (package, package / "transforms")
        for pattern in ("*.py", "*.json")
        for path in root.rglob(pattern)
    }
    return digest(
        *sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files),
        *map(metadata.version, ("loopy", "pymbolic", "sympy")),
    )


def _path(key: str) -> Path:
    return directory() / "code" / f"{digest(_generator(), key)}.json"


def load(key: str) -> Code | None:
    path = _path(key)
    try:
        checksum, text = path.read_text(encoding="utf-8").split("\n", 1)
    except (OSError, ValueError):
        return None
    return Code.from_dict(json.loads(text)) if checksum == digest(path.name, text) else None


def store(key: str, code: Code) -> None:
    path, text = _path(key), json.dumps(code.to_dict())
    with contextlib.suppress(OSError):
        write_whole(path, f"{digest(path.name, text)}\n{text}")


def load_object(key: str) -> bytes | None:
    try:
        stored = (directory() / "objects" / key).read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _checksum(key, stored[32:]) else None


def store_object(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        write_whole(directory() / "objects" / key, _checksum(key, content) + content)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def write_whole(path: Path, content: str | bytes) -> None:
    """Write so that a reader sees the old file or the new one, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
