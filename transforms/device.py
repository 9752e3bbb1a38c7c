"""What a schedule needs to know of a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from kernelgen.errors import InputError

#: CUDA's limit on every axis of a grid but the first.
LONGEST_AXIS = 65535

#: PoCL's version ends with the processor that it compiles for. These have no AVX-512.
_NARROW_TARGETS = ("-znver1", "-znver2", "-znver3", "-haswell", "-broadwell", "-skylake")


def usable_bytes(claimed: int, version: str) -> int:
    """The size of the registers that an OpenCL driver compiles for.

    PoCL reports the processor's own, even where its compiler takes that for an older one.
    """
    return min(claimed, 32) if version.strip().endswith(_NARROW_TARGETS) else claimed


@dataclass(frozen=True)
class Device:
    """A description of hardware. It opens nothing."""

    #: "cpu" or "gpu".
    kind: str
    #: The bytes in a SIMD register, or 0 where threads take the place of lanes.
    vector_bytes: int
    #: Cores, or a GPU's multiprocessors.
    cores: int
    #: The bytes of local memory that one group may use.
    local_memory: int
    #: The most threads in one group.
    max_threads: int

    @staticmethod
    def of(device: Any) -> Device:
        """From "cpu" or "gpu", a pyopencl device or queue, or a description."""
        if isinstance(device, Device):
            return device
        if isinstance(device, cl.CommandQueue):
            return Device.of(device.device)
        if not isinstance(device, cl.Device):
            return Device.typical(device)
        is_cpu = device.type & cl.device_type.CPU
        return Device(
            "cpu" if is_cpu else "gpu",
            usable_bytes(4 * device.native_vector_width_float, device.version) if is_cpu else 0,
            device.max_compute_units,
            device.local_mem_size,
            device.max_work_group_size,
        )

    @staticmethod
    def typical(kind: str) -> Device:
        if kind == "cpu":
            return Device("cpu", vector_bytes=32, cores=8, local_memory=32768, max_threads=1024)
        if kind == "gpu":
            return Device("gpu", vector_bytes=0, cores=128, local_memory=49152, max_threads=1024)
        raise InputError(f"a kind of device is 'cpu' or 'gpu', not {kind!r}")
