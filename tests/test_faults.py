"""Many processes and threads, long runs, huge results and interrupts."""

import gc
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from loopy.schedule.tools import V2SchedulerNotImplementedError
from support import CPU, assert_close, coulomb, environment, particles, run_python

import kernelgen as kg
from kernelgen.codegen import compiler
from kernelgen.runtime import opencl, selection
from kernelgen.runtime.native import backend as native

SUM = "import kernelgen as kg; print(kg.P2P(kg.Kernel('r + 5', 1))([0.0], [2.0])[0])"


@pytest.mark.slow
def test_eight_processes_share_an_empty_cache(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        printed = pool.map(lambda _: run_python(SUM, KERNELGEN_CACHE_DIR=tmp_path), range(8))
    assert set(printed) == {"7.0\n"}
    (entry,) = (tmp_path / "code").iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-50])
    assert run_python(SUM, KERNELGEN_CACHE_DIR=tmp_path) == "7.0\n"
    assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    # Below a file, since permissions would not stop root.
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNELGEN_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert kg.P2P(kg.Kernel("r + 6", 1))([0.0], [2.0]) == 8


def test_four_threads_share_an_operator(device, random):
    operator = kg.P2P(kg.Kernel("a/r", 3), device=device)
    problems = [(*particles(random, 100 + k, 200 + k), k + 1) for k in range(4)]

    def work(problem):
        x, y, q, a = problem
        return [operator(x, y, q, a=a / (4 * np.pi)) / a for _ in range(100)]

    with ThreadPoolExecutor(4) as pool:
        for problem, results in zip(problems, pool.map(work, problems), strict=True):
            assert_close(results[0], coulomb(*problem[:3]))
            assert (np.array(results) == results[0]).all()


def test_a_first_call_is_silent_and_keeps_the_warning_filters(tmp_path):
    """The driver starts on another thread while loopy works."""
    code = """
import warnings, kernelgen as kg
shown, before = [], [*warnings.filters]
warnings.showwarning = lambda *details: shown.append(details)
kg.P2P(kg.Kernel("r", 1)).matrix([0.0], [2.0])
print(shown, warnings.filters == before)"""
    assert run_python(code, KERNELGEN_CACHE_DIR=tmp_path, POCL_CACHE_DIR=tmp_path) == "[] True\n"


def resident_bytes():
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_ten_thousand_calls_keep_memory_flat(random):
    operator, (x, y, q) = kg.P2P(kg.helmholtz(3)), particles(random, 100, 100)

    def call(times):
        for n, m in random.integers(100, size=(times, 2)):
            operator(x[:n], y[:m], q[:m], k=random.random())
        gc.collect()
        return (
            resident_bytes(),
            compiler.tuned_code.cache_info().misses,
            opencl._build.cache_info().misses + native._build.cache_info().misses,
        )

    before, after = call(500), call(10_000)
    assert after[0] - before[0] < 2**21
    assert after[1:] == before[1:]


def test_memory_is_linear_in_the_points(random):
    operator, data = kg.P2P(kg.laplace(3)), particles(random, 5000, 5000)
    operator(*data)
    tracemalloc.start()
    operator(*data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 5000


@pytest.mark.slow
def test_more_than_two_to_the_31_entries_are_right():
    """The rows of `out` overlap in memory but for their ends, so this needs no 8 GB."""
    n, m = 2**15 + 1, 2**16
    memory = np.zeros(m + n - 1, np.float32)
    out = np.lib.stride_tricks.as_strided(memory, (n, m), (4, 4))
    x, y = np.arange(n, dtype=np.float32), np.arange(m, dtype=np.float32)
    kg.P2P(kg.Kernel("x0 + y0", 1)).matrix(x, y, out=out)
    assert (memory == np.arange(m + n - 1)).all()


def test_what_the_device_cannot_hold_goes_in_pieces_or_is_refused(random, monkeypatch):
    queue = selection.select(CPU)
    monkeypatch.setattr(queue, "device", replace(queue.device, largest_array=8000))
    x, y, q = particles(random, 5000, 100)
    assert_close(kg.P2P(kg.laplace(3))(x, y, q), coulomb(x, y, q))
    with pytest.raises(kg.DeviceError, match=r"120000 bytes.*8000 bytes"):
        kg.P2P(kg.laplace(3))(y, x)
    with pytest.raises(kg.InputError, match=r"\(3000000000,\).*limit"):
        kg.P2P(kg.Kernel("r", 1))([0.0], np.broadcast_to(0.0, 3 * 10**9))


def test_ctrl_c_while_loopy_schedules_asks_for_no_key(monkeypatch, capsys):
    def interrupted(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr("loopy.schedule._generate_loop_schedules_internal", interrupted)
    monkeypatch.setattr("loopy.schedule._generate_loop_schedules_v2", unsupported)
    with pytest.raises(KeyboardInterrupt):
        kg.P2P(kg.Kernel("r + 7919", 1))([0.0], [2.0])
    assert not capsys.readouterr().out


def unsupported(kernel):
    raise V2SchedulerNotImplementedError


@pytest.mark.parametrize("operator", ["P2P(G)", "NearField(G, 0.5)"])
@pytest.mark.slow
def test_ctrl_c_stops_a_long_sum(operator):
    code = f"""
import numpy as np, signal, kernelgen as kg
signal.signal(signal.SIGINT, signal.default_int_handler)
G = kg.helmholtz(3)
operator, x = kg.{operator}, np.random.default_rng(0).random((1_000_000, 3))
operator(x[:5000], x[:5000], k=1)
try:
    print("started", flush=True)
    operator(x, x, k=1)
except KeyboardInterrupt:
    print("stopped", flush=True)"""
    with subprocess.Popen(
        [sys.executable, "-c", code], env=environment(), stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            # The whole sum would take many minutes.
            assert child.communicate(timeout=20)[0] == "stopped\n"
        finally:
            child.kill()
