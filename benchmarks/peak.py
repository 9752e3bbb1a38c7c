"""What a device can do at best, measured with two small OpenCL kernels."""

import time
from functools import cache

import numpy as np
import pyopencl as cl

import kernelgen as kg

CHAINS, STEPS = 12, 4096
SOURCE = """
#ifdef __AVX512F__
__attribute__((min_vector_width(512)))
#endif
__kernel void multiply_add(__global VECTOR *out, REAL a)
{
    VECTOR x[CHAINS], total = 0;
    for (int k = 0; k < CHAINS; ++k) x[k] = (REAL) (k + get_global_id(0));
    #ifdef __x86_64__
    #pragma clang loop vectorize(disable)
    #endif
    #pragma unroll 16
    for (int step = 0; step < STEPS; ++step) {
        #pragma unroll
        for (int k = 0; k < CHAINS; ++k) x[k] = x[k] * a + a;
    }
    for (int k = 0; k < CHAINS; ++k) total += x[k];
    out[get_global_id(0)] = total;
}

__kernel void scale(__global float4 *data) { data[get_global_id(0)] *= 0.5f; }
"""


def _best(launch):
    times = []
    for _ in range(10):
        start = time.perf_counter()
        launch().wait()
        times.append(time.perf_counter() - start)
    return min(times)


@cache
def peak(kind, dtype):
    """Operations and bytes a second, or None if no OpenCL device is of this kind."""
    device = next((d for d in kg.devices() if d.kind == kind and d.id.startswith("opencl")), None)
    if device is None:
        return None
    platform, index = map(int, device.id.split(":")[1:])
    context = cl.Context([cl.get_platforms()[platform].get_devices()[index]])
    queue = cl.CommandQueue(context)
    real = {4: "float", 8: "double"}[dtype.itemsize]
    lanes = kg.transforms.Device.of(queue).vector_bytes // dtype.itemsize
    defines = {"REAL": real, "VECTOR": f"{real}{lanes or ''}", "CHAINS": CHAINS, "STEPS": STEPS}
    program = cl.Program(queue.context, SOURCE).build([f"-D{k}={v}" for k, v in defines.items()])
    multiply_add, scale = program.multiply_add, program.scale

    size = 2**28 if kind == "cpu" else 2**30
    memory = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(size, np.uint8))
    threads, group = (1024 * device.cores, 1) if kind == "cpu" else (16384 * device.cores, 128)
    moving = _best(lambda: scale(queue, (size // 16,), (256,), memory))
    computing = _best(lambda: multiply_add(queue, (threads,), (group,), memory, dtype.type(0.5)))
    return 2 * CHAINS * STEPS * threads * max(lanes, 1) / computing, 2 * size / moving


def share_of_peak(race, kind, seconds):
    """The least time that the arithmetic or the memory traffic needs, over the time taken."""
    cost = race.cost()
    if cost is None:
        return None
    is_single = str(race.ours.args[0].dtype).endswith(("float32", "complex64"))
    rates = peak(kind, np.dtype("float32" if is_single else "float64"))
    return rates and max(cost.operations / rates[0], cost.bytes / rates[1]) / seconds
