"""Vectors of 64 bytes. A compiler without AVX-512 must not pass them to the driver's functions."""

import platform
import re

import loopy as lp
import numpy as np
import pyopencl as cl
import pytest
import scipy.special
from support import code, typed

import kernelgen as kg
from kernelgen import transforms
from kernelgen.transforms.device import usable_bytes

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has the fault"),
    pytest.mark.parametrize("queue", ["cpu"], indirect=True),
]

NOT_FUNCTIONS = re.compile(r"_.*|kg_.*|as_.*|get_.*|[lg]id|if|for|return|defined|\w*_size|contract")


def passes_wide_vectors(source, queue):
    """Build it as if without AVX-512, with a size check in the place of each function."""
    names = {*re.findall(r"\b([a-z_]\w*)\(", source)}
    names -= {*re.findall(r"(?:#define|void|\)\)\)|inline \w+) (\w+)\(", source)}
    checks = "".join(
        f"#undef {name}\n#define {name}(x, ...) "
        '({ _Static_assert(sizeof(x) <= 32, "too wide"); x; })\n'
        for name in names
        if not NOT_FUNCTIONS.fullmatch(name)
    )
    try:
        cl.Program(queue.context, f"#undef __AVX512F__\n{checks}{source}").build(["-w"])
    except cl.RuntimeError as error:
        assert "too wide" in str(error), error
        return True
    return False


def test_the_check_sees_a_planted_call(queue):
    source = "__kernel void f(__global float{} *a) {{ a[0] = cosh(a[0]); }}"
    assert passes_wide_vectors(source.format(16), queue)
    assert not passes_wide_vectors(source.format(8), queue)


def test_a_formulas_functions(queue, dtype):
    formulas = {
        "sin(2**44*x0)": lambda x: np.sin(2.0**44 * x.astype(float)),
        "cosh(x0)": np.cosh,
        "erf(x0)": scipy.special.erf,
        "floor(4*x0)": lambda x: np.floor(4 * x),
        "(x0 + 2)**x0": lambda x: (x + 2) ** x,
        "besselj(0, x0)": scipy.special.j0,
        "atan2(x0, 2)": lambda x: np.arctan2(x, 2),
    }
    op = kg.P2P(kg.Kernel([*formulas], 1), schedule=transforms.Schedule(lanes=16), device=queue)
    assert not passes_wide_vectors(op.source("opencl", device="cpu", dtype=dtype), queue)
    x = np.linspace(0.1, 0.9, 37, dtype=dtype)
    for result, exact in zip(op(x, x[:1] - 3).T, formulas.values(), strict=True):
        np.testing.assert_allclose(result, exact(x), rtol=10 * np.finfo(dtype).eps)


def test_a_users_functions(queue, dtype):
    program = typed("{[i]: 0 <= i < n}", "out[i] = exp(a[i]) + abs(a[i])", dtype)
    tuned = transforms.Schedule(lanes=16).apply(program)
    source = code(tuned)
    assert re.search(r"kg_exp_\w+16\(a_value", source)
    assert not passes_wide_vectors(source, queue)
    a = np.linspace(-2, 2, 37, dtype=dtype)
    _, (result,) = tuned.executor(queue.context)(queue, a=a)
    np.testing.assert_allclose(result, np.exp(a) + abs(a), rtol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("call", ["exp(a[i, k])", "a[i, k]**a[i, k]"])
def test_a_users_own_wide_axis(queue, call):
    program = typed(
        "{[i, k]: 0 <= i < n and 0 <= k < 16}", f"out[i, k] = a[i, k] + {call}", np.float32
    )
    tuned = transforms.optimize(lp.tag_array_axes(program, "a, out", "C, vec"), "cpu")
    assert not passes_wide_vectors(code(tuned), queue)


def test_schedules_go_by_the_compilers_registers(queue):
    source = """__kernel void f() {}
        #ifdef __AVX512F__
        #error wide
        #endif"""
    try:
        cl.Program(queue.context, source).build()
    except cl.RuntimeError:
        assert transforms.Device.of(queue).vector_bytes == 64
    else:
        assert transforms.Device.of(queue).vector_bytes <= 32
    version = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-"
    assert usable_bytes(64, version + "znver3") == 32
    assert usable_bytes(64, version + "skylake-avx512") == 64


def test_only_code_with_lanes_has_hints_for_clang(queue):
    op = kg.Contraction("ij,ej->ei", schedule=transforms.Schedule(lanes=8, rows=2, unroll=4))
    operands = np.ones((9, 9)), np.ones((20, 9))
    hints = "min_vector_width(512)", "unroll_count(4) vectorize(disable)"
    assert all(hint in op.source("opencl", *operands, device="cpu") for hint in hints)
    for language in ("opencl", "cuda"):
        source = kg.Contraction("ij,ej->ei").source(language, *operands, device="gpu")
        assert not any(hint in source for hint in hints)
