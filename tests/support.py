"""Helpers for the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import loopy as lp
import numpy as np
import pytest

from kernelgen.runtime.native.backend import NativeBackend
from kernelgen.transforms import Schedule

ROOT = Path(__file__).parent.parent
#: The device of the tests that run on a CPU, such as "native" or "opencl:1:0".
CPU = os.environ.get("KERNELGEN_TEST_CPU") or "cpu"
TOLERANCE = {"float32": 2e-6, "float64": 1e-13}

SCHEDULES = {
    "plain": Schedule(),
    "cpu": "cpu",
    "narrow lanes": Schedule(lanes=2, repeat=3, block=7, unroll=2, speculate=True),
    "lanes in parts": Schedule(lanes=16, block=16, parts=64),
    "gpu": "gpu",
    "long tiles": Schedule(
        threads=32, repeat=4, block=100, prefetch=True, unroll=4, speculate=True
    ),
    "short, transposed tiles in parts": Schedule(
        threads=64, repeat=2, block=16, prefetch=True, transposed=True, parts=3
    ),
    "threads and lanes": Schedule(lanes=4, threads=8, block=8, prefetch=True, speculate=True),
}

needs_native = pytest.mark.skipif(not NativeBackend.list_devices(), reason="no ziglang")


def assert_close(result, expected, tolerance=None):
    """Compare in the relative 2-norm, by default at the tolerance of the result's precision."""
    expected = np.asarray(expected)
    assert result.shape == expected.shape
    tolerance = tolerance or TOLERANCE[result.real.dtype.name]
    assert np.linalg.norm((result - expected).ravel()) <= tolerance * np.linalg.norm(
        expected.ravel()
    )


def particles(random, n_targets=37, n_sources=150, dim=3, dtype=np.float64):
    shapes = (n_targets, dim), (n_sources, dim), n_sources
    return [random.random(shape).astype(dtype) for shape in shapes]


def gaps(targets, sources):
    """d and r for every pair, in float64."""
    d = np.asarray(targets, float)[:, None] - np.asarray(sources, float)
    return d, np.linalg.norm(d, axis=2)


def coulomb(targets, sources, strengths):
    r = gaps(targets, sources)[1]
    return 1 / (4 * np.pi * np.where(r == 0, np.inf, r)) @ strengths


def environment(**changes):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {
        **os.environ,
        "PYTHONPATH": path,
        **{name: str(value) for name, value in changes.items()},
    }


def run_python(code, *, prefix=(), **changes):
    """Run code in a new process and return what it prints."""
    done = subprocess.run(
        [*prefix, sys.executable, "-c", code],
        env=environment(**changes),
        text=True,
        capture_output=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_cuda(source, folder):
    """Return the PTX, or skip where there is no nvcc."""
    if not shutil.which("nvcc"):
        pytest.skip("no nvcc")
    (folder / "kernel.cu").write_text(source)
    done = subprocess.run(
        ["nvcc", "--ptx", "kernel.cu"], cwd=folder, text=True, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return (folder / "kernel.ptx").read_text()


def make(domains, instructions, *arguments, **options):
    return lp.make_kernel(domains, instructions, *arguments, lang_version=(2018, 2), **options)


def typed(domains, instructions, dtype=np.float64):
    program = make(domains, instructions)
    inputs = [a.name for a in program.default_entrypoint.args if isinstance(a, lp.ArrayArg)]
    return lp.add_dtypes(program, dict.fromkeys(inputs, dtype))


def code(program):
    return lp.generate_code_v2(program).device_code()


def without_comment(source):
    """The code after the comment that opens it."""
    return source.partition("*/\n")[2]


def local_cluster(n_workers):
    """Dask workers in processes of their own, which listen only on this machine."""
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        worker_dashboard_address=None,
    )
