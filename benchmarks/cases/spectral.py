"""What a call of `FFTPlan` costs on top of its library's own."""

import os
from functools import partial

import numpy as np
import scipy.fft

import kernelgen as kg
from benchmarks.harness import Case, Race, check_close, device_of


def _check(ours, peer):
    check_close(ours, peer, 2e-6, "kernelgen")


def _rows(name, count, n):
    rows = np.random.default_rng(0).standard_normal((count, 2 * n), np.float32)
    if name == "irfft":
        return scipy.fft.rfft(rows[:, :n])
    return rows[:, :n].copy() if name == "rfft" else rows.view(np.complex64)


def race(device, name, count, n):
    rows, plan = (
        _rows(name, count, n),
        kg.FFTPlan(n, "float32", "r" in name, device=device_of(device)),
    )
    ours = plan.inverse if name.startswith("i") else plan.forward
    if device == "cpu":
        peer = partial(getattr(scipy.fft, name), workers=os.cpu_count())
    else:
        import cupy

        rows, peer = cupy.asarray(rows), getattr(cupy.fft, name)
    return Race(partial(ours, rows), partial(peer, rows), _check)


def vkfft_race(count, n):
    import pyopencl as cl
    import pyopencl.array as cl_array
    from pyvkfft.opencl import VkFFTApp

    gpus = [d for p in cl.get_platforms() for d in p.get_devices() if d.type & cl.device_type.GPU]
    if not gpus:
        raise ImportError("there is no OpenCL GPU")
    queue = cl.CommandQueue(cl.Context(gpus[:1]))
    rows = cl_array.to_device(queue, _rows("fft", count, n))
    plan, outs = kg.FFTPlan(n, "complex64"), [cl_array.empty_like(rows) for _ in range(2)]
    application = VkFFTApp(rows.shape, rows.dtype, queue, ndim=1, inplace=False)

    def finished(result):
        queue.finish()
        return result

    return Race(
        lambda: finished(plan.forward(rows, out=outs[0])),
        lambda: finished(application.fft(rows, outs[1])),
        _check,
    )


GOAL = 1 / 1.1
CASES = [
    Case(
        f"{name}, float32, {count} x {n}", device, peer, GOAL, partial(race, device, name, count, n)
    )
    for device, peer, sizes in [
        ("cpu", "scipy.fft", [(100, 4096), (50, 131_072)]),
        ("gpu", "cupy.fft", [(100, 4096), (500, 131_072)]),
    ]
    for count, n in sizes
    for name in ("fft", "rfft", "irfft")
]
CASES += [
    Case(
        "OpenCL fft, float32, 500 x 131072",
        "gpu",
        "pyvkfft",
        GOAL,
        partial(vkfft_race, 500, 131_072),
    )
]
