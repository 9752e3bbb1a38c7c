import gc
import os
import shutil
import tempfile
from collections import namedtuple

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import HealthCheck, settings
from support import CPU

import kernelgen as kg
from kernelgen.execution import chunking
from kernelgen.execution.executor import Executor
from kernelgen.execution.replay import Replay
from kernelgen.ir.plan import value_of
from kernelgen.particles.fmm.costs import Costs

Seen = namedtuple("Seen", "kernel iterations scalars")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Every run leaves the user's cache alone, and starts from an empty one unless runs share."""
    if not hasattr(config, "workerinput"):
        folder = os.environ["KERNELGEN_CACHE_DIR"] = tempfile.mkdtemp(prefix="kernelgen-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        for kept in ("code", "objects") if "KERNELGEN_TEST_CACHE" in os.environ else ():
            os.makedirs(
                shared := os.path.join(os.environ["KERNELGEN_TEST_CACHE"], kept), exist_ok=True
            )
            os.symlink(os.path.abspath(shared), os.path.join(folder, kept))
        # For the workers, which fill the cores already. BLAS threads that spin would starve them.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["KERNELGEN_DEVICE"] = CPU


def pytest_collection_finish():
    # Or each full collection during a build walks through all of sympy and torch.
    gc.freeze()


def gpu(language):
    for device in kg.devices():
        if device.kind == "gpu" and device.id.startswith(language):
            return device
    pytest.skip(f"no {language} GPU")


GPUS = [pytest.param(language, marks=pytest.mark.gpu) for language in ("cuda", "opencl")]


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    """Each real device."""
    return CPU if request.param == "cpu" else gpu(request.param)


@pytest.fixture(params=["cpu", "gpu-schedule", *GPUS])
def place(request):
    """Constructor options for each real device, and for the GPU's schedule run on the CPU."""
    if request.param == "gpu-schedule":
        return {"device": CPU, "schedule": "gpu"}
    return {"device": CPU if request.param == "cpu" else gpu(request.param)}


@pytest.fixture(params=GPUS)
def gpu_device(request):
    return gpu(request.param)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session", params=["cpu", GPUS[1]])
def queue(request):
    """A pyopencl queue of the caller's own."""
    if request.param == "opencl":
        found = gpu("opencl")
    else:
        cpus = [d for d in kg.devices() if d.kind == "cpu" and d.id.startswith("opencl")]
        if not cpus:
            pytest.skip("no OpenCL driver works on this CPU")
        found = next((device for device in cpus if device.id == CPU), cpus[0])
    _, platform, index = found.id.split(":")
    # Some drivers end a context that only its queue refers to.
    context = cl.Context([cl.get_platforms()[int(platform)].get_devices()[int(index)]])
    yield cl.CommandQueue(context)


@pytest.fixture
def cupy():
    gpu("cuda")
    return pytest.importorskip("cupy")


@pytest.fixture
def launches(monkeypatch):
    """The kernel's class, iterations and scalars for each later launch. No call is replayed."""
    seen, launch = [], Executor.launch

    def recorded(self, step, scope):
        scalars = step.scalars_in(scope.scalars)
        seen.append(Seen(type(step.spec).__name__, value_of(step.iterations, scalars), scalars))
        launch(self, step, scope)

    monkeypatch.setattr(Executor, "launch", recorded)
    monkeypatch.setattr(Replay, "run", lambda self, given: None)
    return seen


@pytest.fixture
def chunks_of(monkeypatch, launches):
    """A function after which plans are cut to so many iterations, on all but a reduction's axis."""

    def shorten(most):
        def length(axis, length, load, device):
            return length if axis.merged else max(most * length // max(load.iterations, 1), 1)

        monkeypatch.setattr(chunking, "chunk_length", length)
        launches.clear()

    return shorten


@pytest.fixture
def deep_trees(monkeypatch):
    """FMM then takes a few hundred points through a tree of several levels."""
    usual = Costs.of
    monkeypatch.setattr(Costs, "of", lambda *arguments: usual(*arguments).for_few_points())
