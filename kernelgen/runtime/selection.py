"""Which device a request means. A device that cannot build a kernel is passed over."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias, cast

import numpy as np
import pyopencl as cl

from kernelgen.errors import DeviceError, InputError, warn_caller
from kernelgen.runtime import forks, opencl
from kernelgen.runtime.backend import Array, Backend, Device, Tensor
from kernelgen.runtime.code import Argument, Code, Definition, Stage
from kernelgen.runtime.cuda import CudaBackend
from kernelgen.runtime.native.backend import NativeBackend

Request: TypeAlias = str | Device | cl.CommandQueue | None

#: In the order of preference.
BACKENDS: tuple[type[Backend], ...] = (CudaBackend, opencl.OpenCLBackend, NativeBackend)

_NAME = re.compile(r"cpu|gpu|native|cuda(:\d+)?|opencl(:\d+){0,2}")

_choosing = forks.lock()
#: The backends in which this process or its parent has met a GPU.
_with_gpus: set[str] = set()


def check_request(request: object) -> None:
    named = isinstance(request, str) and _NAME.fullmatch(request)
    if not (named or request is None or isinstance(request, Device | cl.CommandQueue)):
        raise InputError(
            f"unknown device {request!r}; use 'cpu', 'gpu', 'cuda', 'cuda:D', 'opencl:P:D', "
            "'native', an entry of kernelgen.devices() or a pyopencl.CommandQueue"
        )


def portable(request: Request) -> Request:
    """The request in a form that pickles."""
    device = opencl.wrap(request).device if isinstance(request, cl.CommandQueue) else request
    return device.id if isinstance(device, Device) else device


def matches(request: Request, device: Device) -> bool:
    if isinstance(request, cl.CommandQueue):
        return opencl.wrap(request).device == device
    name = request.id if isinstance(request, Device) else request
    return name in (None, device.kind) or f"{device.id}:".startswith(f"{name}:")


def select(request: Request, needs_float64: bool = False) -> Backend:
    """The backend for a request, else for KERNELGEN_DEVICE, else on the best device that works."""
    if isinstance(request, cl.CommandQueue):
        return opencl.wrap(request)
    with _choosing:
        return _first_working(_name(request), needs_float64)


def holding(arrays: Sequence[Array], request: Request, tensor: Tensor) -> Backend:
    """The backend on the queue of one or more device arrays, or on the queue that is asked for."""
    owner = next(backend for backend in BACKENDS if backend.home_of(arrays[0]) is not None)
    homes = set(map(owner.home_of, arrays))
    asked = opencl.wrap(request) if isinstance(request, cl.CommandQueue) else None
    if len(homes | {asked.loopy_context} if asked else homes) > 1:
        raise InputError(
            "the arrays and device= are on different devices or contexts; move them to one"
        )
    backend = asked or owner.holding(arrays, tensor)
    if backend.device.kind == "gpu":
        _with_gpus.add(backend.name)
    if not matches(request, backend.device):
        raise InputError(
            f"the arrays are on {backend.device}, but device= asks for {request}; "
            "move the arrays, or leave device= out"
        )
    return backend


def opencl_queue() -> cl.CommandQueue:
    """A `pyopencl.CommandQueue` on a device that works, a CPU if there is one."""
    with _choosing:
        cpus = (d.id for b, d in _candidates("opencl") if d.kind == "cpu" and not _problem(b, d))
        return cast(opencl.OpenCLBackend, _first_working(next(cpus, "opencl"), False)).handle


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
    name = _name(request)
    check_request(name)
    with _choosing, ThreadPoolExecutor(1) as pool:
        backend, device = next(_candidates(name), (None, None))
        if backend and device:
            pool.submit(_problem, backend, device)
        yield device


def _name(request: str | Device | None) -> str | None:
    name = request.id if isinstance(request, Device) else request
    return name or os.environ.get("KERNELGEN_DEVICE") or None


def devices() -> list[Device]:
    """The devices that can build and run a kernel, the best first."""
    return [device for device, problem in survey() if problem is None]


def survey(name: str | None = None) -> list[tuple[Device, str | None]]:
    """Every device, the best first, each with the reason why it does not work, if any."""
    with _choosing:
        return [(device, _problem(backend, device)) for backend, device in _candidates(name)]


def unlisted_gpus() -> list[str]:
    """For each backend that cannot see a GPU that is there, the reason."""
    reasons = (backend.unlisted_gpu() for backend in BACKENDS if not forks.is_lost(backend.name))
    return [f"a GPU was passed over: {reason}." for reason in reasons if reason]


def _backends(name: str | None) -> list[type[Backend]]:
    """Those that could serve a request. No other need be started."""
    return [b for b in BACKENDS if name is None or name.partition(":")[0] in (b.name, *b.kinds)]


def _candidates(name: str | None) -> Iterator[tuple[type[Backend], Device]]:
    backends = [backend for backend in _backends(name) if not forks.is_lost(backend.name)]
    for backend in backends:
        yield from ((backend, d) for d in backend.list_devices() if matches(name, d))
    for backend in backends:
        yield from ((backend, d) for d in backend.list_last_resorts() if matches(name, d))


@cache
def _first_working(name: str | None, needs_float64: bool) -> Backend:
    check_request(name)
    problems: dict[Device, str] = {}
    for backend, device in _candidates(name):
        problem = _problem(backend, device)
        if problem is None and needs_float64 and not device.has_float64:
            problem = "it has no float64, so pass float32 arrays or dtype='float32'"
        if problem is None:
            lost = [text for other, text in problems.items() if other.kind == "gpu"]
            if name is None and device.kind == "cpu":
                lost += unlisted_gpus() + _lost_gpus()
            if lost:
                warn_caller(" ".join([f"kernelgen runs on {device}:", *lost]))
            return backend.open(device)
        problems[device] = f"{device} was passed over: {problem}."
    if any(forks.is_lost(backend.name) for backend in _backends(name)):
        raise DeviceError(forks.LOST_DRIVER)
    wanted = f" for {name!r}" if name else ""
    advice = [backend.advice for backend in reversed(_backends(name))]
    raise DeviceError(" ".join([f"found no working device{wanted}.", *problems.values(), *advice]))


def _lost_gpus() -> list[str]:
    return [f"{forks.LOST_DRIVER}."] if any(map(forks.is_lost, _with_gpus)) else []


@cache
def _problem(backend: type[Backend], device: Device) -> str | None:
    argument = Argument("out", "int32", is_array=True, is_written=True)
    stage = Stage("probe", [argument], [1], [1], Definition(["__global int *out"], "{ *out = 1; }"))
    out = np.zeros(1, np.int32)
    if device.kind == "gpu":
        _with_gpus.add(backend.name)
    try:
        backend.open(device).run(Code(backend.probe, [stage], {}), {"out": out})
    except (DeviceError, OSError, ImportError) as error:
        lines = str(error.__cause__ or error).strip().splitlines() or ["it failed"]
        return next((line for line in lines if "error:" in line), lines[0]).strip()
    return None if out[0] == 1 else "a test kernel gave a wrong result"


forks.in_child(_first_working.cache_clear)
