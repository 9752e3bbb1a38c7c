"""The choice of a device, the order and limits of launches, and the disk cache."""

import threading
import warnings
import weakref
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from support import assert_close, coulomb, particles, run_python

import kernelgen as kg
from kernelgen.runtime import cuda, opencl, selection
from kernelgen.runtime.caches import disk
from kernelgen.runtime.code import Code
from kernelgen.runtime.libraries.sorting import stable_order

SUM = "print(kg.P2P(kg.Kernel('sin(r)/r + 3', 1))([0.0], [0.0])[0])"


def test_devices_can_be_named_in_every_way():
    cpu = next(device for device in kg.devices() if device.kind == "cpu")
    for name in (cpu, cpu.id, "cpu"):
        assert kg.P2P(kg.laplace(3), device=name)([[0, 0, 0]], [[0, 0, 0]], [1.0]) == 0
    with pytest.raises(kg.InputError, match="unknown device 'tpu'"):
        kg.P2P(kg.laplace(3), device="tpu")


def test_the_environment_names_the_default(monkeypatch):
    monkeypatch.setenv("KERNELGEN_DEVICE", "cuda:99")
    with pytest.raises(kg.DeviceError, match="cupy"):
        kg.P2P(kg.laplace(3))([[0, 0, 0]], [[1, 0, 0]])


@pytest.fixture
def forgetful():
    caches = selection._problem, selection._first_working
    for remembered in caches:
        remembered.cache_clear()
    yield
    for remembered in caches:
        remembered.cache_clear()


def test_a_device_that_cannot_build_is_passed_over(forgetful, monkeypatch):
    working = selection.select("cpu")
    broken = replace(working.device, id="opencl:7:7", cores=10**6)

    class CannotBuild:
        def run(self, code, values):
            nonsense = "this does not compile"
            working.run(Code(nonsense, code.stages, {}, preamble=nonsense), values)

    backend, listed = opencl.OpenCLBackend, opencl.OpenCLBackend.list_devices()
    really_open = backend.open
    monkeypatch.setattr(backend, "open", lambda d: CannotBuild() if d == broken else really_open(d))
    monkeypatch.setattr(backend, "list_devices", lambda: [broken, *listed])
    assert selection._first_working("cpu", True).device != broken
    assert broken not in kg.devices()
    with pytest.raises(kg.DeviceError, match=r"passed over.*pocl-opencl-icd"):
        selection.select("opencl:7")


def test_a_second_process_skips_lowering_and_loopy(tmp_path):
    assert run_python(f"import kernelgen as kg; {SUM}", KERNELGEN_CACHE_DIR=tmp_path) == "4.0\n"
    disabled = "import kernelgen as kg, loopy, sympy; loopy.LoopKernel = sympy.limit = None"
    assert run_python(f"{disabled}; {SUM}", KERNELGEN_CACHE_DIR=tmp_path) == "4.0\n"


def test_a_damaged_foreign_or_outdated_entry_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGEN_CACHE_DIR", str(tmp_path))
    disk.store("other", Code("other source", [], {}))
    (foreign,) = (path.read_bytes() for path in tmp_path.rglob("*.json"))
    disk.store("key", Code("source", [], {}))
    assert disk.load("key").source == "source"
    path = disk._path("key")
    good = path.read_bytes()
    for content in (
        b"",
        good[:-9],
        b"\xff\xfe\n",
        good.replace(b'"source",', b'"sauce",'),
        foreign,
    ):
        path.write_bytes(content)
        assert disk.load("key") is None
    path.write_bytes(good)
    monkeypatch.setattr(disk, "_generator", lambda: "another version")
    assert disk.load("key") is None


@pytest.mark.parametrize("schedule", ["gpu", kg.transforms.Schedule(threads=64, row_threads=4)])
def test_a_kernel_may_allow_fewer_threads_than_its_device(schedule, queue, random, monkeypatch):
    sizes, launch = [], opencl.OpenCLBackend.launch

    def counted(backend, program, values):
        sizes.extend(np.prod(stage.threads) for stage in program.code.stages)
        launch(backend, program, values)

    monkeypatch.setattr(opencl, "_thread_limit", lambda kernel, device: 24)
    monkeypatch.setattr(opencl, "_build", opencl._build.__wrapped__)
    monkeypatch.setattr(opencl.OpenCLBackend, "launch", counted)
    x, y, q = particles(random, 100, 700)
    assert_close(kg.P2P(kg.laplace(3), device=queue, schedule=schedule)(x, y, q), coulomb(x, y, q))
    a, b = random.random((2, 2, 70, 70))
    assert_close(kg.Contraction("bij,bjk->bik", device=queue, schedule=schedule)(a, b), a @ b)
    assert 1 < max(sizes) <= 24


@pytest.mark.parametrize("writer", ["a call", "a call on another queue", "pyopencl"])
def test_a_write_waits_for_an_earlier_calls_read(writer, queue, random):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    if not queue.device.queue_properties & unordered:
        pytest.skip("this device's queues are all in order")
    first = cl.CommandQueue(queue.context, properties=unordered)
    second = queue if "another" in writer else first
    x, y, q = particles(random, 50, 50)
    targets, sources, strengths = (cl_array.to_device(first, a) for a in (x, y, q))
    unrelated = cl_array.to_device(second, x)
    reads, writes = (kg.P2P(kg.laplace(3), device=each) for each in (first, second))
    writes(unrelated, unrelated).get()

    # The first call cannot start until the write has had every chance to overtake it.
    gate = cl.UserEvent(queue.context)
    targets.add_event(gate)
    threading.Timer(0.3, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    result = reads(targets, sources, strengths)
    if writer == "pyopencl":
        cl.enqueue_copy(first, strengths.data, unrelated.data, byte_count=q.nbytes)
    else:
        writes(unrelated, unrelated, out=strengths)
        second.flush()
    assert_close(result.get(), coulomb(x, y, q))


def test_a_context_is_held_until_its_queue_has_been_read(queue, monkeypatch):
    """Intel's driver ends a context that only its queue refers to."""
    alive = weakref.WeakSet()

    class Context(cl.Context):
        def __init__(self, devices):
            super().__init__(devices)
            alive.add(self)

    device = opencl.wrap(queue).device
    monkeypatch.setattr(cl, "Context", Context)
    monkeypatch.setattr(opencl, "wrap", lambda queue: len(alive))
    assert opencl._open.__wrapped__(device) == 1


def test_leaving_a_gpu_unused_warns(forgetful, monkeypatch):
    monkeypatch.delenv("KERNELGEN_DEVICE")
    gpu = replace(selection.select("cpu").device, id="cuda:0", kind="gpu")

    def lacks_a_library(device):
        raise OSError("libnvrtc.so.13: cannot open shared object file")

    monkeypatch.setattr(cuda.CudaBackend, "open", lacks_a_library)
    monkeypatch.setattr(cuda, "_survey", lambda: ([gpu], None))
    with pytest.warns(UserWarning, match="cuda:0 .* passed over: libnvrtc"):
        selection.select(None)

    selection._first_working.cache_clear()
    monkeypatch.setattr(cuda, "_survey", lambda: ([], "CUDA needs CuPy"))
    monkeypatch.setattr(cuda.glob, "glob", lambda pattern: ["/dev/nvidia0"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    listed = [device for device in opencl.OpenCLBackend.list_devices() if device.kind == "cpu"]
    monkeypatch.setattr(opencl.OpenCLBackend, "list_devices", lambda: listed)
    with pytest.warns(UserWarning, match="a GPU was passed over: CUDA needs CuPy"):
        selection.select(None)
    with warnings.catch_warnings(action="error"):
        selection.select("cpu")


def test_folders_named_as_optional_packages(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNELGEN_DEVICE")
    for name in ("cupy", "torch", "distributed", "pyvkfft", "ziglang"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    code = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import cupy, torch, kernelgen as kg
from kernelgen.runtime.libraries import vkfft
{SUM}
print([device.id for device in kg.devices() if device.kind == "cpu"])
operator = kg.P2P(kg.Kernel("r", 1))
for call in (
    lambda: kg.P2P(kg.Kernel("r", 1), device="cuda")([0.0], [1.0]),
    lambda: kg.FractalDataset(8, 8, framework="torch"),
    lambda: operator([0.0], [1.0], client=1),
    vkfft._application,
):
    try:
        call()
    except kg.KernelgenError as error:
        print("pip install" in str(error))"""
    cpus = [device.id for device in kg.devices() if device.kind == "cpu"]
    assert run_python(code) == f"4.0\n{cpus}\n" + "True\n" * 4


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_sort_of_cells_is_stable(is_shuffled, random):
    keys = random.integers(-1, 50, 5000) << 40
    keys = keys if is_shuffled else np.roll(np.sort(keys), 77)
    assert stable_order(keys).tolist() == sorted(range(5000), key=keys.__getitem__)
