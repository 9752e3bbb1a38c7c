"""The math library's quick forms on their own, where no careful pass can hide their errors."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from kernelgen.codegen import mathlib

#: Each call, with its exact value and the error that it may have, in units of epsilon.
FORMS = {
    **{
        (f"quick_{name}", None): (getattr(np, name), 3)
        for name in ("exp", "expm1", "log", "log1p", "sin", "tanh")
    },
    **{("quick_pow", y): (np.power, 3 + abs(y) / 2) for y in (0.3, -1.3, 3.0, -7.7)},
    **{("pow", y): (np.power, 3 + abs(y) / 2) for y in (-3.0, 40.5)},
    ("approximate_quick_sqrt", None): (np.sqrt, 3),
}


def arguments(dtype):
    """All sizes and both signs, and most densely where a function is zero or changes its form."""
    info, random = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.exp2(random.uniform(info.minexp, info.maxexp - 0.01, 4000))
    small = np.geomspace(info.eps / 4, 1, 1000)
    largest = np.log(float(info.max))
    parts = [sizes, small, 1 - small, 1 + small, np.pi * np.arange(1, 3000)]
    parts += [random.uniform(0, 4, 8000), random.uniform(0, 1.1 * largest, 2000)]
    x = np.concatenate([*parts, [0, 1, info.tiny, info.max, np.inf, np.nan]])
    return np.resize(np.concatenate([x, -x]), 48 * 1024).astype(dtype)


def source(dialect, forms, head, index):
    library = mathlib.Library(dialect.language)
    symbols = [library.use(name, dialect) for name, _ in forms]
    lines = [
        f"out[i * {len(forms)} + {k}] = {symbol}(x[i]{f', {dialect.splat(y)}' if y else ''});"
        for k, (symbol, (_, y)) in enumerate(zip(symbols, forms, strict=True))
    ]
    return "\n".join([library.text(symbols), head, f"{{ int i = {index};", *lines, "}"])


def check(forms, x, results, flushes=False):
    """A quick form is right or NaN, and is not NaN for an ordinary argument."""
    info = np.finfo(x.dtype)
    if np.finfo(np.longdouble).eps >= info.eps:
        pytest.skip("NumPy has no wider type here")
    for ((name, y), (function, units)), result in zip(forms.items(), results, strict=True):
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.longdouble), *[x.dtype.type(y)] * (y is not None))
            slack = info.tiny if flushes else units * info.smallest_subnormal
            is_right = abs(result - exact) <= units * info.eps * abs(exact) + slack
            is_right |= result == exact.astype(x.dtype)
        is_ordinary = (x > 1e-30) & (x < 1e5) & (abs(exact) < info.max)
        is_ordinary |= (name == "pow") & np.isfinite(exact)
        # On NVIDIA a large exponent is a rare case.
        is_ordinary &= (name, y) != ("quick_pow", -7.7)
        is_wrong = ~is_right & (is_ordinary | ~np.isnan(result))
        assert not is_wrong.any(), (name, y, x[is_wrong][:5], result[is_wrong][:5])


def test_quick_forms_in_opencl(queue, dtype):
    is_cpu = queue.device.type & cl.device_type.CPU
    c = mathlib.Dialect("opencl", dtype, 64 // dtype.itemsize if is_cpu else 1)
    # A GPU has the compiler's own expm1 in float64.
    forms = {key: f for key, f in FORMS.items() if is_cpu or not c.double or "expm1" not in key[0]}
    head = f"__kernel void each(__global const {c.type} *x, __global {c.type} *out)"
    program = cl.Program(queue.context, source(c, forms, head, "get_global_id(0)")).build(["-w"])
    x = arguments(dtype)
    out = cl_array.empty(queue, (len(x) // c.width, len(forms), c.width), dtype)
    program.each(queue, out.shape[:1], (1,), cl_array.to_device(queue, x).data, out.data)
    check(forms, x, out.get().swapaxes(0, 1).reshape(len(forms), -1))


@pytest.mark.gpu
def test_quick_forms_in_cuda(cupy):
    c = mathlib.Dialect("cuda", np.dtype(np.float32))
    forms = FORMS | {("approximate_reciprocal", None): (np.reciprocal, 1)}
    head = 'extern "C" __global__ void each(const float *x, float *out)'
    x = arguments(np.float32)
    out = cupy.empty((len(x), len(forms)), np.float32)
    kernel = cupy.RawKernel(source(c, forms, head, "blockIdx.x"), "each")
    kernel((len(x),), (1,), (cupy.asarray(x), out))
    check(forms, x, out.get().T, flushes=True)
