"""First calls, cached first calls and warm small calls. Imports are not counted.

python -m benchmarks.latency [the first calls' device]
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

import kernelgen as kg

CALL = """
import time, numpy as np, kernelgen as kg
x = np.random.default_rng(0).random((100, {dim}))
start = time.perf_counter()
G = {kernel}
values = dict.fromkeys(G.parameters, 2.0)
values |= {{"source_normals": x}} if "normals" in repr(G) else {{}}
{call}
print(time.perf_counter() - start)
"""
P2P = "kg.P2P(G, device={device!r})(x, x, x[:, 0], **values)"
QBX = "kg.QBX(G, 32, device={device!r})(x + 2, x, x[:, 0], centers=x + 2.1, **values)"
NEAREST = "kg.P2P(G, reduction=('min', 'argmin'), count=10, device={device!r})(x, x)"
CASES = [
    ("P2P, a new formula", "kg.Kernel('exp(-a*r)*cos(b*r)/r', 3)", 3, P2P, 3),
    ("P2P, 10 nearest in 784 dimensions", "kg.Kernel('r', 784)", 784, NEAREST, 3),
    ("P2P, a Gaussian in 784 dimensions", "kg.gaussian(784)", 784, P2P, 3),
    *(
        (
            f"QBX of order 32, {dim}D {name} double layer",
            f"kg.{name}({dim}).double_layer()",
            dim,
            QBX,
            5,
        )
        for name in ("laplace", "helmholtz")
        for dim in (2, 3)
    ),
]


def first_calls(code):
    """With no cache of kernelgen's or the driver's, and then with both."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("KERNELGEN_CACHE_DIR", "POCL_CACHE_DIR", "XDG_CACHE_HOME"), folder)
        command = [sys.executable, "-c", code]
        return [float(subprocess.check_output(command, env=os.environ | caches)) for _ in range(2)]


def main(cpu="cpu"):
    print("| Case | First call, s | Goal | From the cache, s | Goal |\n|---|--:|--:|--:|--:|")
    for title, kernel, dim, call, goal in CASES:
        cold, cached = first_calls(
            CALL.format(kernel=kernel, dim=dim, call=call.format(device=cpu))
        )
        print(f"| {title} | {cold:.2f} | {goal} | {cached:.2f} | 0.5 |", flush=True)

    small_calls()


def ten_points():
    """For each device and kind of array, the points and strengths, and a wait for the device."""
    arrays = np.ones((10, 3)), np.zeros((10, 3)), np.ones(10)
    for device in kg.devices():
        if device.kind == "cpu":
            yield f"{device.driver}, NumPy", device, arrays, lambda: None
        elif device.id.startswith("cuda"):
            import cupy
            import torch

            tensors = [torch.as_tensor(array, device=device.id) for array in arrays]
            yield "CUDA, torch", device, tensors, torch.cuda.synchronize
            yield "CUDA, CuPy", device, [*map(cupy.asarray, arrays)], torch.cuda.synchronize


def seconds_of(call, wait, number=200):
    start = time.perf_counter()
    for _ in range(number):
        call()
    wait()
    return (time.perf_counter() - start) / number


def small_calls():
    print("\n| A warm call on 10 points | Bound, µs | Unbound, µs | With out=, µs |")
    print("|---|--:|--:|--:|")
    for title, device, (x, y, q), wait in ten_points():
        op = kg.P2P(kg.laplace(3), device=device.id)
        calls = partial(op.bind(x, y), q), partial(op, x, y, q), partial(op, x, y, q, out=0 * q)
        # They take turns, so that all meet the same noise.
        best = np.min([[seconds_of(call, wait) for call in calls] for _ in range(30)], axis=0)
        print(f"| {title} | {' | '.join(f'{1e6 * seconds:.0f}' for seconds in best)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
