"""The processor and the system that objects are built for."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_SYSTEMS = {"linux": "linux", "darwin": "macos"}

#: clang's name for each of NumPy's. NumPy asks the processor from within this process, so it is
#: right under an emulator too, and for processors that are newer than the compiler.
_X86_FEATURES = {
    "SSE42": "sse4.2",
    "POPCNT": "popcnt",
    "AVX": "avx",
    "AVX2": "avx2",
    "FMA3": "fma",
    "BMI": "bmi",
    "BMI2": "bmi2",
    "AVX512_SKX": "avx512f avx512cd avx512vl avx512bw avx512dq",
}


@dataclass(frozen=True)
class Machine:
    #: "x86_64" or "aarch64".
    architecture: str
    #: "linux" or "macos".
    system: str
    #: The instructions beyond the architecture's oldest, by clang's names.
    features: tuple[str, ...] = ()
    #: The processor's name, if it is this one. Objects are then tuned for it.
    processor: str = ""

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16


@cache
def this_machine() -> Machine | None:
    """None where the backend is not written for it."""
    architecture = _ARCHITECTURES.get(platform.machine().lower())
    if not architecture or sys.platform not in _SYSTEMS or sys.maxsize < 2**32:
        return None
    has = __cpu_features__
    features = " ".join(names for key, names in _X86_FEATURES.items() if has.get(key)).split()
    return Machine(architecture, _SYSTEMS[sys.platform], tuple(features), _processor_name())


def _processor_name() -> str:
    fields: dict[str, str] = {}
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in takewhile(str.strip, lines):
            key, _, value = line.partition(":")
            fields[key.strip()] = value.strip()
    # A virtual machine gives several generations one name.
    numbers = [fields[key] for key in ("cpu family", "model", "CPU part") if key in fields]
    name = fields.get("model name") or platform.machine()
    return f"{name}, model {'/'.join(numbers)}" if numbers else name


def usable_cores() -> int:
    """Those that this process may run on, and at most OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # OpenMP allows a list, of which the first is for the outermost level.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores or 1, int(asked) if asked.isdecimal() and int(asked) else sys.maxsize)


def memory_bytes() -> int:
    """The machine's, or its container's limit."""
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        size = min(size, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return size
