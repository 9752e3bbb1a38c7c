"""What every back end offers: a device, and a queue that runs code on it."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelgen.errors import DeviceError
from kernelgen.runtime.code import Code

#: A NumPy array, or an array of the queue's own back end.
Array = Any

#: Held around all use of loopy. Neither isl nor Python's warning filters can serve two threads.
building = threading.RLock()


@dataclass(frozen=True)
class Device:
    """An entry of `kernelgen.devices()`."""

    #: What `device=` calls it: "opencl:P:D" or "cuda:D".
    id: str
    name: str
    #: "cpu" or "gpu".
    kind: str
    driver: str
    #: Bytes of memory.
    memory: int
    largest_array: int = field(repr=False)
    cores: int = field(repr=False)
    vector_bytes: int = field(repr=False)
    local_memory: int = field(repr=False)
    max_threads: int = field(repr=False)
    has_float64: bool = field(repr=False)
    #: An OpenCL device's own version text.
    version: str = field(default="", repr=False)

    @property
    def language(self) -> str:
        return self.id.partition(":")[0]

    def __str__(self) -> str:
        return f"{self.id} ({self.name})"


class Queue(ABC):
    device: Device

    def current(self) -> AbstractContextManager[Any]:
        """Within this, the back end's own array library works on this queue."""
        return nullcontext()

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """A new array on the device."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Array:
        """A device array with the values of a contiguous host array, which must not change."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """A host array with the values of a contiguous device array."""

    @abstractmethod
    def run(self, code: Code, values: Mapping[str, Any]) -> None:
        """Launch each stage on contiguous arrays. Waits only if it writes a host array."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for all that was launched."""


_opened = False
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = _opened


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def claim_drivers() -> None:
    """Call before any use of a driver. In a child forked after one started, it would hang."""
    global _opened
    if _forked:
        raise DeviceError(
            "this process was forked after its parent had opened a device, which drivers do not "
            "survive. Start workers with the 'spawn' method: multiprocessing.get_context('spawn'), "
            "or multiprocessing_context='spawn' for a DataLoader"
        )
    _opened = True
