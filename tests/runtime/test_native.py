"""The native backend: its threads, fibers and objects, and its place among the devices."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import scipy.special
from support import assert_close, coulomb, needs_native, particles, run_python, without_comment

import kernelgen as kg
from kernelgen.runtime import selection
from kernelgen.runtime.code import Argument, Code, Definition, Stage
from kernelgen.runtime.native import backend, machine, objects, toolchain

pytestmark = needs_native

LAPLACE = kg.P2P(kg.laplace(3), device="native")


def run(body, out, groups=(1,), threads=(1,), local=(), **scalars):
    """Run a kernel's body, which has `out` and the integer scalars."""
    kind = {"float32": "float", "float64": "double", "int32": "int"}[out.dtype.name]
    arguments = [Argument("out", out.dtype.name, True, True)]
    arguments += [Argument(name, "int32", False, False) for name in scalars]
    parameters = [f"__global {kind} *out", *(f"int {name}" for name in scalars)]
    definition = Definition(parameters, f"{{{body}}}", dict(local), "barrier(" in body)
    code = Code("", [Stage("test", arguments, list(groups), list(threads), definition)], {})
    selection.select("native").run(code, {"out": out, **scalars})
    return out


def test_every_item_of_a_grid_runs_once():
    body = """
    out[((((get_group_id(2) * 50 + get_group_id(1)) * 37 + get_group_id(0)) * 2 + get_local_id(2))
         * 3 + get_local_id(1)) * 5 + get_local_id(0)] += 1;"""
    for ending in ("", "barrier(CLK_LOCAL_MEM_FENCE);"):
        out = np.zeros(3 * 50 * 37 * 30, np.int32)
        assert (run(body + ending, out, (37, 50, 3), (5, 3, 2)) == 1).all()


def test_barriers_order_local_memory():
    body = """
    int me = get_local_id(0), own = out[1024 * get_group_id(0) + me];
    for (int step = 1; step < 1024; step *= 2)
    {
      sums[me] = own;
      barrier(CLK_LOCAL_MEM_FENCE);
      own += me >= step ? sums[me - step] : 0;
      barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[1024 * get_group_id(0) + me] = own;"""
    numbers = np.random.default_rng(0).integers(100, size=(9, 1024), dtype=np.int32)
    found = run(body, numbers.copy(), (9,), (1024,), {"sums": "__local int sums[1024];"})
    assert (found == numbers.cumsum(axis=1)).all()


@pytest.mark.parametrize("barrier", ["", "barrier(CLK_LOCAL_MEM_FENCE);"])
def test_private_arrays_may_be_larger_than_any_stack(barrier):
    body = f"""
    int big[5000000], me = 2 * get_group_id(0) + get_local_id(0);
    for (int k = 0; k < n; ++k) big[k] = k + me;
    {barrier}
    out[me] = big[out[me]];"""
    places = np.arange(8, dtype=np.int32) * 700_000
    found = run(body, places.copy(), (4,), (2,), n=5_000_000)
    assert (found == places + np.arange(8)).all()


def test_a_long_launch_is_resumed_where_it_paused():
    body = """
    double x = 0;
    for (int k = 0; k < n; ++k) x = sqrt(x + 2);
    out[get_group_id(0)] += x;"""
    groups = 30_000 * selection.select("native").device.cores
    assert_close(run(body, np.zeros(groups), (groups,), n=2000), np.full(groups, 2.0))


def test_opencls_functions(dtype):
    names = "exp exp2 log log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh sqrt floor"
    expected = {name: getattr(np, name)(0.3) for name in names.split()}
    expected = {f"{name}(x)": value for name, value in expected.items()} | {
        "acosh(1 + x)": np.arccosh(1.3),
        "erf(x) + 2 * erfc(x)": 2 - scipy.special.erf(0.3),
        "atan2(x, -x)": 0.75 * np.pi,
        "hypot(x, x) * rsqrt(x)": 0.6**0.5,
        "pow(x, x)": 0.3**0.3,
        "fma(x, x, fabs(-x))": 0.39,
        "fmin(x, x * NAN) + fmax(x * NAN, x) + fmax(x, 2 * x) + fmin(x, 2 * x)": 1.5,
        "copysign(x, -x)": -0.3,
        "min(n, 3) * max(n, 3)": 21,
    }
    body = f"{'float' if dtype == np.float32 else 'double'} x = out[0];"
    body += "".join(f"out[{k}] = {text};" for k, text in enumerate(expected))
    found = run(body, np.full(len(expected), 0.3, dtype), n=7)
    np.testing.assert_allclose(found, list(expected.values()), rtol=4 * np.finfo(dtype).eps)


def test_a_caller_that_flushes_subnormals_gets_the_same():
    torch = pytest.importorskip("torch")
    out = np.full(4000, 1e-310)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor does not flush")
    try:
        run("out[get_group_id(0)] *= 2;", out, (4000,))
        assert out[0] * 1.0 == 0, "the caller's mode is restored"
    finally:
        torch.set_flush_denormal(False)
    assert (out == 2 * 1e-310).all()


def test_several_threads_share_the_pool(random):
    problems = [particles(random, 700 + k, 300) for k in range(6)]
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda problem: [LAPLACE(*problem) for _ in range(200)], problems)
    for problem, results in zip(problems, found, strict=True):
        assert_close(results[0], coulomb(*problem))
        assert (np.array(results) == results[0]).all()


def test_a_launch_releases_the_gil():
    out = np.zeros(2, np.int32)
    body = """
    volatile __global int *flags = out;
    flags[0] = 1;
    for (long k = 0; k < 10000000000 && !flags[1]; ++k);
    flags[0] = 1 + flags[1];"""
    waiter = threading.Thread(target=run, args=(body, out))
    waiter.start()
    while waiter.is_alive():
        out[1] = out[0] > 0
    assert out[0] == 2


THREADS = """
import hashlib, os, numpy as np, pyopencl
pyopencl.get_platforms = None
{setup}
import kernelgen as kg
x = np.random.default_rng(0).random((70000, 3), np.float32)
operator = kg.P2P(kg.laplace(3), device="native")
operator(x[:1], x[:1])
before = len(os.listdir("/proc/self/task"))
results = [operator(x[:n], x).tobytes() for n in (40, 1000)]
print(len(os.listdir("/proc/self/task")) - before, hashlib.md5(b"".join(results)).hexdigest())"""


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="reads /proc")
@pytest.mark.slow
def test_the_number_of_threads_is_obeyed_and_changes_no_bit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = sorted(os.sched_getaffinity(0))
    pinned = "os.sched_setaffinity(0, {})"
    printed = [
        run_python(THREADS.format(setup=pinned.format(cores[:2]))),
        run_python(THREADS.format(setup=pinned.format(cores[:1]))),
        run_python(THREADS.format(setup=""), OMP_NUM_THREADS=1),
    ]
    workers, bits = zip(*map(str.split, printed), strict=True)
    assert workers == (str(len(cores[:2]) - 1), "0", "0")
    assert len(set(bits)) == 1


@pytest.mark.parametrize("text", ["", "0", "-1", "many", "1.5", "100000"])
def test_a_senseless_number_of_threads_is_ignored(text, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = machine.usable_cores()
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert machine.usable_cores() == cores
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert machine.usable_cores() == 1


def test_it_runs_the_text_that_source_gives(random, monkeypatch):
    texts, launch = [], backend.NativeBackend.launch
    monkeypatch.setattr(
        backend.NativeBackend, "launch", lambda *a: (texts.append(a[1].code.source), launch(*a))
    )
    problem = particles(random)
    assert_close(LAPLACE(*problem), coulomb(*problem))
    assert texts[-1] == without_comment(LAPLACE.source("opencl", *problem))


def test_its_place_among_the_devices():
    def rank(device):
        if device.kind == "gpu":
            return 0 if device.id.startswith("cuda") else 1
        return 3 if device.id == "native" else 4 if device.driver.endswith("3.0-rc2") else 2

    ranks = [*map(rank, kg.devices())]
    assert 3 in ranks
    assert ranks == sorted(ranks)


@pytest.mark.slow
def test_no_opencl_platform_is_needed(monkeypatch):
    monkeypatch.delenv("KERNELGEN_DEVICE")
    code = """
import numpy as np, pyopencl
def no_platforms():
    raise pyopencl.LogicError("PLATFORM_NOT_FOUND_KHR")
pyopencl.get_platforms = no_platforms
import kernelgen as kg
print([device.id for device in kg.devices() if device.kind == "cpu"])
operator = kg.P2P(kg.Kernel("r", 1), device="cpu")
operator.verify()
operator.tune(budget=0, progress=False)
print(kg.NearField(kg.Kernel("r", 1), 1.5, device="cpu")([0.0], [1.0, 2.0]))
print(kg.Convolution("exp(-2*pi*I*x)", device="cpu")([1.0, 2.0, 3.0]).round(9))"""
    assert run_python(code) == "['native']\n[1.]\n[3. 1. 2.]\n"


def seven(text="long seven(void) { return 7; }", on=None):
    return objects.shared_object(text, "c", on or machine.this_machine())


def test_objects_are_cached_and_damaged_ones_are_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGEN_CACHE_DIR", str(tmp_path))
    built = seven()
    (path,) = (tmp_path / "objects").iterdir()
    whole = path.read_bytes()
    seven("long seven(void) { return 8; }")
    (other,) = set((tmp_path / "objects").iterdir()) - {path}
    for damaged in (b"", whole[:-100], whole[:999] + b"\xa5" + whole[1000:], other.read_bytes()):
        path.write_bytes(damaged)
        assert objects.load(seven().content).seven() == 7
        assert path.read_bytes() == whole
    monkeypatch.setattr(toolchain, "build", None)
    assert seven() == built


def test_other_processors_and_compilers_get_other_objects(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGEN_CACHE_DIR", str(tmp_path))
    here = machine.Machine("x86_64", "linux", ("avx",), "one")
    for each in (here, here, replace(here, features=()), replace(here, processor="another")):
        seven(on=each)
    newer = replace(toolchain.find_zig(), version="99")
    monkeypatch.setattr(toolchain, "find_zig", lambda: newer)
    seven(on=here)
    assert len(list((tmp_path / "objects").iterdir())) == 4


def test_it_needs_no_home_path_or_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name in ("HOME", "PATH", "XDG_CACHE_HOME", "KERNELGEN_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "file" / "nothing"))
    assert run("*out = 41 + n;", np.zeros(1, np.int32), n=1) == 42
    # As on macOS.
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert run("*out = 42 + n;", np.zeros(1, np.int32), n=1) == 43


def test_each_loaded_object_is_its_own():
    both = [seven(f"long seven(void) {{ return {n}; }}").content for n in range(2)]
    assert [objects.load(both[k % 2]).seven() for k in range(20)] == [0, 1] * 10


def test_a_kernel_that_does_not_compile_is_an_error():
    with pytest.raises(kg.DeviceError, match=r"(?s)could not build.*undeclared"):
        run("*out = nonsense;", np.zeros(1, np.int32))


def test_an_arrays_address():
    for array in (np.zeros(5)[1:], np.ma.zeros(3), np.frombuffer(ctypes.c_long(3))):
        assert backend._address(array) == array.ctypes.data
