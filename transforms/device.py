"""What a schedule needs to know of a device."""

from __future__ import annotations

from dataclasses import dataclass

import pyopencl as cl

from kernelgen.errors import InputError

#: CUDA's limit on every axis of a grid but the first.
LONGEST_AXIS = 65535
#: A GPU reads this many bytes of local memory in one instruction.
WIDEST_READ = 16
CACHE_LINE_BYTES = 64

#: PoCL's version ends with the processor that it compiles for. These have no AVX-512.
_NARROW_TARGETS = ("-znver1", "-znver2", "-znver3", "-haswell", "-broadwell", "-skylake")


def usable_bytes(claimed: int, version: str) -> int:
    """The size of the registers that an OpenCL driver compiles for.

    PoCL reports the processor's own, even where its compiler takes that for an older one.
    """
    return min(claimed, 32) if version.strip().endswith(_NARROW_TARGETS) else claimed


@dataclass(frozen=True)
class Device:
    """What a schedule needs to know of a CPU or a GPU. Making one opens no device.

    Args:
        kind: "cpu" or "gpu".
        vector_bytes: The bytes in a SIMD register, or 0 where threads take the place of lanes.
        cores: Cores, or a GPU's multiprocessors.
        local_memory: The bytes of local memory that one group may use.
        max_threads: The most threads in one group.

    >>> from kernelgen.transforms import Device
    >>> Device.of("cpu")
    Device(kind='cpu', vector_bytes=32, cores=8, local_memory=32768, max_threads=1024)
    """

    kind: str
    vector_bytes: int
    cores: int
    local_memory: int
    max_threads: int

    @staticmethod
    def of(device: str | Device | cl.Device | cl.CommandQueue) -> Device:
        """Describe "cpu" or "gpu", or a pyopencl device or queue. A `Device` is returned as it is.

        Raises:
            InputError: `device` is none of these.
        """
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
        """Describe a common "cpu", with AVX2, or a large "gpu".

        Raises:
            InputError: `kind` is neither.
        """
        if kind == "cpu":
            return Device("cpu", vector_bytes=32, cores=8, local_memory=32768, max_threads=1024)
        if kind == "gpu":
            return Device("gpu", vector_bytes=0, cores=128, local_memory=49152, max_threads=1024)
        raise InputError(f"a kind of device is 'cpu' or 'gpu', not {kind!r}")
