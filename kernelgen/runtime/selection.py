"""Which device a request means. A device that cannot build a kernel is passed over."""

import os
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

import numpy as np
import pyopencl as cl

from kernelgen.errors import DeviceError, InputError
from kernelgen.runtime import cuda, opencl
from kernelgen.runtime.code import Argument, Code, Stage
from kernelgen.runtime.queue import Device, Queue, claim_drivers

Request: TypeAlias = str | Device | cl.CommandQueue | None

_NAME = re.compile(r"cpu|gpu|cuda(:\d+)?|opencl(:\d+){0,2}")
_BACK_ENDS = {"cuda": cuda, "opencl": opencl}
_PROBES = {
    "opencl": "__kernel void probe(__global int *out) { *out = 1; }",
    "cuda": 'extern "C" __global__ void probe(int *out) { *out = 1; }',
}
_CPU_ADVICE = (
    "For the CPU, pip install pocl-binary-distribution; where that driver cannot build kernels, "
    "apt install pocl-opencl-icd, or conda install -c conda-forge pocl."
)
_GPU_ADVICE = (
    "For a GPU, install its maker's OpenCL driver, or for CUDA pip install cupy-cuda12x or "
    "cupy-cuda13x."
)

_choosing = threading.Lock()


def check_request(request: object) -> None:
    named = isinstance(request, str) and _NAME.fullmatch(request)
    if not (named or request is None or isinstance(request, Device | cl.CommandQueue)):
        raise InputError(
            f"unknown device {request!r}; use 'cpu', 'gpu', 'cuda', 'cuda:D', 'opencl:P:D', "
            "an entry of kernelgen.devices() or a pyopencl.CommandQueue"
        )


def matches(request: Request, device: Device) -> bool:
    if isinstance(request, cl.CommandQueue):
        return opencl.wrap(request).device == device
    name = request.id if isinstance(request, Device) else request
    return name in (None, device.kind) or f"{device.id}:".startswith(f"{name}:")


def select(request: Request, needs_float64: bool = False) -> Queue:
    """The queue for a request, else for KERNELGEN_DEVICE, else of the best device that works."""
    claim_drivers()
    if isinstance(request, cl.CommandQueue):
        return opencl.wrap(request)
    with _choosing:
        return _first_working(_name(request), needs_float64)


def has_started() -> bool:
    """Whether this process has tried any device."""
    return _problem.cache_info().currsize > 0


@contextmanager
def starting(request: Request) -> Iterator[Device | None]:
    """Start the likely device's driver meanwhile, and yield that device.

    A driver's first build takes as long as generating a kernel, and needs no Python.
    """
    if isinstance(request, cl.CommandQueue):
        yield None
        return
    claim_drivers()
    name = _name(request)
    check_request(name)
    with _choosing, ThreadPoolExecutor(1) as pool:
        device = next(_candidates(name), None)
        if device:
            pool.submit(_problem, device)
        yield device


def _name(request: str | Device | None) -> str | None:
    name = request.id if isinstance(request, Device) else request
    return name or os.environ.get("KERNELGEN_DEVICE") or None


def devices() -> list[Device]:
    """The devices that can build and run a kernel, the best first."""
    return [device for device, problem in survey() if problem is None]


def survey() -> list[tuple[Device, str | None]]:
    """Every device, the best first, each with the reason why it does not work, if any."""
    claim_drivers()
    with _choosing:
        return [(device, _problem(device)) for device in _candidates(None)]


def _candidates(name: str | None) -> Iterator[Device]:
    if name is None or name.startswith(("gpu", "cuda")):
        yield from (device for device in cuda.list_devices() if matches(name, device))
    if name is None or not name.startswith("cuda"):
        found = [device for device in opencl.list_devices() if matches(name, device)]
        yield from sorted(found, key=lambda device: (device.kind != "gpu", -device.cores))


@cache
def _first_working(name: str | None, needs_float64: bool) -> Queue:
    check_request(name)
    problems = []
    for device in _candidates(name):
        problem = _problem(device)
        if problem is None and needs_float64 and not device.has_float64:
            problem = "it has no float64, so pass float32 arrays or dtype='float32'"
        if problem is None:
            return _open(device)
        problems.append(f"{device} was passed over: {problem}.")
    advice = [_CPU_ADVICE] * (name in (None, "cpu") or str(name).startswith("opencl"))
    advice += [_GPU_ADVICE] * (name != "cpu")
    wanted = f" for {name!r}" if name else ""
    raise DeviceError(" ".join([f"found no working device{wanted}.", *problems, *advice]))


def _open(device: Device) -> Queue:
    queue: Queue = _BACK_ENDS[device.language].open_queue(device)
    return queue


@cache
def _problem(device: Device) -> str | None:
    stage = Stage("probe", [Argument("out", "int32", is_array=True, is_written=True)], [1], [1])
    out = np.zeros(1, np.int32)
    try:
        _open(device).run(Code(_PROBES[device.language], [stage], {}), {"out": out})
    except DeviceError as error:
        lines = str(error.__cause__ or error).strip().splitlines() or ["it failed"]
        return next((line for line in lines if "error:" in line), lines[0]).strip()
    return None if out[0] == 1 else "a test kernel gave a wrong result"
