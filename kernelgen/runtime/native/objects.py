"""Shared objects: from the disk cache or the compiler, and into this process."""

import _ctypes
import contextlib
import ctypes
import itertools
import os
import sys
import weakref
from functools import cache

from kernelgen.errors import DeviceError
from kernelgen.runtime.caches import disk
from kernelgen.runtime.native import toolchain
from kernelgen.runtime.native.machine import Machine
from kernelgen.runtime.native.toolchain import SharedObject

_serial_numbers = itertools.count(1)


def shared_object(source: str, language: str, machine: Machine) -> SharedObject:
    zig = toolchain.find_zig()
    # Machines with different processors may share one cache.
    key = disk.digest(
        zig.version if zig else "", machine.processor, *toolchain.flags(language, machine), source
    )
    stored = disk.load_object(key)
    if stored is not None:
        return SharedObject(stored[8:], int.from_bytes(stored[:8], "little"))
    built = toolchain.build(source, language, machine)
    disk.store_object(key, built.frame_bytes.to_bytes(8, "little") + built.content)
    return built


def load(content: bytes) -> ctypes.CDLL:
    """Load a private copy, so that the cache may be read-only, noexec, or changed meanwhile."""
    _share_math_library()
    failures = []
    if hasattr(os, "memfd_create"):
        try:
            return _load_from_memory(content)
        except OSError as error:
            failures.append(f"memory: {error}")
    for place in disk.temporary_places():
        try:
            with toolchain.folder_in(place) as folder:
                path = folder / f"code{next(_serial_numbers)}.so"
                path.write_bytes(content)
                return ctypes.CDLL(str(path))
        except OSError as error:
            failures.append(f"{place}: {error}")
    raise DeviceError(
        f"cannot load compiled code ({'; '.join(failures)}); set TMPDIR to a folder that allows it"
    )


def _load_from_memory(content: bytes) -> ctypes.CDLL:
    with open(os.memfd_create("kernelgen"), "wb") as file:
        file.write(content)
        file.flush()
        # The loader returns an earlier object for a path that it has seen, and descriptors are
        # reused. So each path spells a serial number, in steps that lead nowhere.
        steps = f"{next(_serial_numbers):b}".replace("0", "/").replace("1", "./")
        return ctypes.CDLL(f"/proc/self/fd/{steps}{file.fileno()}")


def unload_when_unused(library: ctypes.CDLL, user: object) -> None:
    """A process may hold only so many mappings, and a long search builds many kernels."""
    weakref.finalize(user, _ctypes.dlclose, library._handle).atexit = False


@cache
def _share_math_library() -> None:
    """Python need not have been linked with it. On macOS it is part of the C library."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
