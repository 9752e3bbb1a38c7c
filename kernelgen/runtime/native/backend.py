"""The backend itself. Its arrays are NumPy's, and a launch has ended when it returns."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib import resources
from operator import itemgetter
from typing import Any

import numpy as np

from kernelgen.errors import DeviceError
from kernelgen.runtime import forks
from kernelgen.runtime.backend import Array, Backend, Device, Program
from kernelgen.runtime.code import Code, Stage, evaluate, evaluator
from kernelgen.runtime.native import machine, objects, source, toolchain

#: Of scratch arrays, which kernels may read as the widest vectors.
_ALIGNMENT = 128
_word_at = ctypes.c_ulong.from_address


def _address(array: np.ndarray) -> int:
    """As NumPy's PyArray_DATA reads it. `array.ctypes.data` takes longer than a small kernel."""
    return _word_at(id(array) + object.__basicsize__).value


def threads_source() -> str:
    return (resources.files(__package__) / "threads.c").read_text(encoding="utf-8")


def _this_machine() -> machine.Machine:
    found = machine.this_machine()
    assert found, "only a listed device is opened"
    return found


@cache
def _threads() -> ctypes.CDLL:
    """`threads.c`. ctypes releases the GIL for each call."""
    library = objects.load(objects.shared_object(threads_source(), "c", _this_machine()).content)
    library.kg_new_pool.argtypes, library.kg_new_pool.restype = [ctypes.c_long], ctypes.c_void_p
    library.kg_launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_long]
    library.kg_launch.restype = ctypes.c_long
    return library


@cache
def _device() -> Device | None:
    here, zig = machine.this_machine(), toolchain.find_zig()
    if not (here and zig):
        return None
    memory = machine.memory_bytes()
    return Device(
        id="native",
        name=here.processor,
        kind="cpu",
        driver=f"ziglang {zig.version}",
        memory=memory,
        largest_array=memory,
        cores=machine.usable_cores(),
        machine_cores=os.cpu_count() or 1,
        vector_bytes=here.vector_bytes,
        # Neither has a limit of its own. These are what other CPU drivers allow.
        local_memory=2**20,
        max_threads=4096,
        has_float64=True,
    )


@cache
def _pool() -> int:
    device = _device()
    address: int | None = _threads().kg_new_pool(device.cores if device else 1)
    if not address:
        raise DeviceError("there is no memory left for a pool of threads")
    return address


# A child has none of its parent's threads, and may be given other cores.
forks.in_child(_device.cache_clear)
forks.in_child(_pool.cache_clear)


class _Function:
    """One stage of a loaded object."""

    def __init__(self, library: ctypes.CDLL, index: int, stage: Stage, frame_bytes: int) -> None:
        entry = ctypes.cast(library[f"kg_entry_{index}"], ctypes.c_void_p).value
        has_barriers, shared_bytes = (ctypes.c_long * 2).in_dll(library, f"kg_needs_{index}")
        #: `struct stage` of threads.c.
        self.record = (ctypes.c_long * 8)(
            entry or 0, has_barriers, *source.threads_of(stage), shared_bytes, frame_bytes, 0
        )
        formats = [source.word_format(argument) for argument in stage.arguments]
        self._pack = struct.Struct("".join(["4q", *formats])).pack
        self._names = [(argument.name, argument.is_array) for argument in stage.arguments]
        sizes = [k for k, letter in enumerate(formats) if letter == "q"]
        self._sizes: Callable[[list[Any]], object] = itemgetter(*sizes) if sizes else len
        self._groups = evaluator([*stage.groups, 1, 1][:3])

    def call(self, values: Mapping[str, Any]) -> bytes | None:
        """`struct call` of threads.c, or None if there are no groups."""
        groups = self._groups(values)
        if min(groups) <= 0:
            return None
        words = [_address(values[n]) if is_array else values[n] for n, is_array in self._names]
        return self._pack(hash(self._sizes(words)), *groups, *words)


@lru_cache(maxsize=256)
def _build(code: Code) -> Program:
    built = objects.shared_object(source.translate(code), "cl", _this_machine())
    library = objects.load(built.content)
    functions = [_Function(library, *entry, built.frame_bytes) for entry in enumerate(code.stages)]
    program = Program(code, functions)
    objects.unload_when_unused(library, program)
    return program


class NativeBackend(Backend):
    name, kinds = "native", ("cpu",)
    advice = "For the CPU, on Linux or macOS, pip install ziglang."

    def __init__(self, device: Device) -> None:
        self.device, self._launch = device, _threads().kg_launch

    @classmethod
    def list_devices(cls) -> list[Device]:
        device = _device()
        return [device] if device else []

    @classmethod
    def open(cls, device: Device) -> NativeBackend:
        return _open(device)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        try:
            return np.empty(shape, dtype)
        except MemoryError as error:
            raise DeviceError(f"{self.device} is out of memory: {error}") from None

    def upload(self, array: np.ndarray) -> Array:
        return array

    def download(self, array: Array, into: np.ndarray | None = None) -> np.ndarray:
        if into is None:
            return array.copy()
        into[...] = array
        return into

    def build(self, code: Code) -> Program:
        try:
            return _build(code)
        except DeviceError as error:
            raise DeviceError(f"{self.device} could not build a kernel: {error}") from error

    def launch(self, program: Program, values: Mapping[str, Any]) -> None:
        if sizes := program.code.scratch:
            values = {**values, **{n: self._scratch(evaluate(sizes[n], values)) for n in sizes}}
        for function in program.functions:
            call, first = function.call(values), 0
            # A long launch returns now and then, so that Python sees Ctrl-C.
            while call and (first := self._launch(_pool(), function.record, call, first)):
                if first < 0:
                    raise DeviceError(f"{self.device} has no memory left for a kernel's stacks")

    def _scratch(self, size: int) -> np.ndarray:
        memory: np.ndarray = self.empty((max(size, 0) + _ALIGNMENT,), np.dtype(np.uint8))
        return memory[-_address(memory) % _ALIGNMENT :]

    def finish(self) -> None:
        """Every launch has ended already."""


_open = cache(NativeBackend)
