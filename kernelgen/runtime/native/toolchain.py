"""Compile and link with the programs in the `ziglang` wheel, and with nothing of the system's."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from kernelgen.errors import DeviceError
from kernelgen.runtime import forks
from kernelgen.runtime.caches import disk
from kernelgen.runtime.native.machine import Machine

_LANGUAGES = {
    "c": ["-std=gnu11", "-O2", "-ffreestanding"],
    "cl": [
        *("-cl-std=CL1.2", "-cl-no-stdinc", "-O3", "-fno-math-errno"),
        # The rows of a tile are short, and a call costs more than the loop that it replaces.
        *("-fno-builtin-memcpy", "-fno-builtin-memmove"),
        # For Arm, clang assumes none of these.
        *("-fsigned-char", "-Xclang", "-cl-ext=+cl_khr_fp64,+__cl_clang_function_pointers"),
    ],
}
_TRIPLES = {"linux": "unknown-linux-gnu", "macos": "apple-macos11"}

# A child forked meanwhile would hold the compiler's pipes open, and delete its folder.
_compiling = forks.lock()


@dataclass(frozen=True)
class Zig:
    path: Path
    version: str


@dataclass(frozen=True)
class SharedObject:
    content: bytes
    #: The stack that its functions need together, which is enough for any chain of calls.
    frame_bytes: int


@cache
def find_zig() -> Zig | None:
    """Found by the wheel's record, so that no user's folder named `ziglang` can stand in."""
    try:
        wheel = metadata.distribution("ziglang")
    except metadata.PackageNotFoundError:
        return None
    path = Path(str(wheel.locate_file("ziglang/zig"))).absolute()
    return Zig(path, wheel.version) if path.is_file() else None


def flags(language: str, machine: Machine) -> list[str]:
    """clang's options for "c" or for OpenCL C, "cl"."""
    chosen = ["-x", language, *_LANGUAGES[language], "-nostdinc", "-fPIC", "-w"]
    chosen += ["-fno-stack-protector", "-fno-stack-check", "-fno-asynchronous-unwind-tables"]
    # Without a frame pointer the stack is not aligned for spilled vectors, which costs a fifth.
    chosen += [
        "-fno-omit-frame-pointer",
        "-target",
        f"{machine.architecture}-{_TRIPLES[machine.system]}",
    ]
    if machine.architecture == "aarch64":
        # These would call a support library, which is not linked.
        return [*chosen, "-mno-outline-atomics"]
    chosen += ["-march=x86-64", *(f"-m{feature}" for feature in machine.features)]
    return [*chosen, "-mprefer-vector-width=512", *["-mtune=native"] * bool(machine.processor)]


def build(source: str, language: str, machine: Machine) -> SharedObject:
    failures = []
    for place in disk.temporary_places():
        try:
            with _compiling, folder_in(place) as folder:
                frame_bytes = compile_in(folder, source, language, machine)
                return SharedObject(_link_in(folder, machine), frame_bytes)
        except OSError as error:
            failures.append(f"{place}: {error}")
    raise DeviceError(
        f"found no folder to compile in ({'; '.join(failures)}); set TMPDIR to one with room"
    )


@contextmanager
def folder_in(place: Path) -> Iterator[Path]:
    place.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="kernelgen-", dir=place) as folder:
        yield Path(folder).absolute()


def compile_in(folder: Path, source: str, language: str, machine: Machine) -> int:
    """Write `code.o`, and return the bytes of all its functions' stack frames."""
    (folder / "source").write_text(source, encoding="utf-8")
    zig(folder, "clang", *flags(language, machine), "-fstack-usage", "-c", "source", "-o", "code.o")
    frames = (folder / "code.su").read_text(encoding="utf-8").splitlines()
    return sum(int(line.split("\t")[1]) for line in frames)


def _link_in(folder: Path, machine: Machine) -> bytes:
    # The C library's functions stay undefined, and come from the process that loads the object.
    if machine.system == "linux":
        zig(folder, "ld.lld", "-shared", "-z", "now", "-Bsymbolic", "code.o", "-o", "code.so")
    else:
        # The wheel has no ld64.lld, but zig's own linker writes and signs Mach-O.
        options = ["-target", f"{machine.architecture}-macos.11.0", "-lc", "-fno-compiler-rt"]
        options += ["-fno-ubsan-rt", "-fstrip", "-femit-bin=code.so"]
        zig(folder, "build-lib", "-dynamic", "code.o", *options)
    return (folder / "code.so").read_bytes()


def zig(folder: Path, *arguments: str) -> None:
    """Run one of the wheel's programs, which writes nowhere but in the folder."""
    found = find_zig()
    if found is None:
        raise DeviceError("the native backend needs a compiler: pip install ziglang")
    # No other variable is passed on, since some add to clang's options.
    places = dict.fromkeys(("TMPDIR", "ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder))
    try:
        done = subprocess.run(
            [found.path, *arguments],
            cwd=folder,
            env=places,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
            # Or Ctrl-C would end it, and pass for a failure of the device.
            start_new_session=True,
        )
    except OSError as error:
        raise DeviceError(f"cannot run the compiler {found.path}: {error}") from None
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()[:4000]
        if any(words in message for words in ("No space left", "uota exceeded", "NoSpaceLeft")):
            raise OSError(message)
        raise DeviceError(f"{arguments[0]} ended with status {done.returncode}:\n{message}")
