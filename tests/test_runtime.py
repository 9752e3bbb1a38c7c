"""The choice of a device, and the disk cache."""

from dataclasses import replace

import pytest
from support import run_python

import kernelgen as kg
from kernelgen.runtime import cache, opencl, selection
from kernelgen.runtime.code import Code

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
            working.run(Code("this does not compile", code.stages, {}), values)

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
    cache.store("other", Code("other source", [], {}))
    (foreign,) = (path.read_bytes() for path in tmp_path.rglob("*.json"))
    cache.store("key", Code("source", [], {}))
    assert cache.load("key").source == "source"
    path = cache._path("key")
    good = path.read_bytes()
    for content in (
        b"",
        good[:-9],
        b"\xff\xfe\n",
        good.replace(b'"source",', b'"sauce",'),
        foreign,
    ):
        path.write_bytes(content)
        assert cache.load("key") is None
    path.write_bytes(good)
    monkeypatch.setattr(cache, "_generator", lambda: "another version")
    assert cache.load("key") is None
