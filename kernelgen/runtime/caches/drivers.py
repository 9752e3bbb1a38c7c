"""The caches of PoCL and CuPy, which fail, or even end the process, if anything is wrong there."""

import atexit
import contextlib
import os
import shutil
import struct
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from kernelgen.errors import DeviceError
from kernelgen.runtime.caches import disk

#: The free bytes that the files of a few kernels need.
_ROOM = 2**23
#: The kind of that block in LLVM's bitcode.
_STRING_TABLE = 23


def _has_room(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            # Only a write shows a quota that is used up.
            return file.write(bytes(2**16)) == 2**16 and shutil.disk_usage(folder).free >= _ROOM
    except OSError:
        return False


def choose_for_cupy() -> None:
    if not _has_room(Path(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache").expanduser()):
        os.environ.setdefault("CUPY_CACHE_IN_MEMORY", "1")


def _pocl_folder() -> Path:
    if chosen := os.environ.get("POCL_CACHE_DIR"):
        return Path(chosen)
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "pocl", "kcache")


def _suits_pocl(folder: Path) -> bool:
    """It loads its kernels from there."""
    if not _has_room(folder):
        return False
    return not (hasattr(os, "ST_NOEXEC") and os.statvfs(folder).f_flag & os.ST_NOEXEC)


def choose_for_pocl() -> None:
    """Give it a temporary folder if its own will not do. Call before it starts."""
    if _suits_pocl(_pocl_folder()):
        return
    for place in filter(_suits_pocl, disk.temporary_places()):
        folder = os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(prefix="pocl-", dir=place)
        atexit.register(_remove, folder, os.getpid())
        return


def _remove(folder: str, owner: int) -> None:
    # A forked child leaves it to its parent.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@cache
def repair_pocl() -> None:
    """Delete the files that are cut short, which PoCL then builds again."""
    folder = _pocl_folder()
    if not _suits_pocl(folder):
        raise DeviceError(f"PoCL's cache {folder} is read-only, full or noexec; set POCL_CACHE_DIR")
    # Its time is that of the last check. Files that have not changed since are not read again.
    stamp = disk.directory() / "checked" / disk.digest(str(folder.absolute()))
    since, start = 0.0, time.time()
    with contextlib.suppress(OSError, ValueError):
        since = float(stamp.read_text())
    # A file server's clock may be behind this one.
    for path in _changed_files(str(folder), since - 60):
        try:
            if _is_cut_short(path):
                os.unlink(path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise DeviceError(f"PoCL's cache is damaged ({error}); delete {folder}") from None
    with contextlib.suppress(OSError):
        disk.write_whole(stamp, repr(start))


def _changed_files(folder: str, since: float, depth: int = 0) -> Iterator[str]:
    """Files nearer the top are drafts, which another process may be writing."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                # Each program is in XX/YYYY, after its hash. Nothing else there is PoCL's.
                if depth > 1 or (entry.name.isupper() and (depth or len(entry.name) == 2)):
                    yield from _changed_files(entry.path, since, depth + 1)
            elif depth > 1 and _is_product(entry) and entry.stat().st_ctime > since:
                yield entry.path


def _is_product(entry: os.DirEntry[str]) -> bool:
    kernel = os.path.basename(os.path.dirname(os.path.dirname(entry.path)))
    return entry.name in ("program.bc", f"{kernel}.so")


def _is_cut_short(path: str) -> bool:
    content = Path(path).read_bytes()
    if len(content) < 64:
        return True
    if content.startswith(b"\x7fELF\x02\x01"):
        # The table of sections comes last.
        table, entry_bytes, entries = struct.unpack_from("<Q10xHH", content, 0x28)
        return bool(table + entry_bytes * entries > len(content))
    if not content.startswith(b"BC\xc0\xde"):
        return False
    # LLVM's bitcode is a row of blocks, each with its kind and length. The names come last.
    end, kinds = 4, set()
    while end + 8 <= len(content):
        header, words = struct.unpack_from("<II", content, end)
        end += 8 + 4 * words
        kinds.add(header >> 2 & 0xFF)
    return end > len(content) or _STRING_TABLE not in kinds
