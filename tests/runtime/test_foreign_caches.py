"""The cache folders of loopy, pyopencl and PoCL may be unusable, which only costs time."""

import os
import tempfile

import pytest
from support import run_python

import kernelgen as kg
from kernelgen.runtime.caches import drivers
from kernelgen.runtime.caches.libraries import ForgivingDict

SUM = """
import kernelgen as kg
print(kg.P2P(kg.Kernel("r + 5", 1), device={device!r})([0.0], [2.0])[0])"""


@pytest.fixture
def pocl(monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    found = [device.id for device in kg.devices() if device.driver.startswith("Portable")]
    return found[0] if found else pytest.skip("PoCL does not work here")


@pytest.mark.slow
def test_a_cache_home_that_cannot_be_written(tmp_path, monkeypatch):
    # Below a file, since permissions would not stop root.
    (tmp_path / "file").touch()
    monkeypatch.delenv("KERNELGEN_CACHE_DIR")
    code = """
import kernelgen as kg
cpus = [device for device in kg.devices() if device.kind == "cpu"]
print({float(kg.P2P(kg.Kernel("r + 5", 1), device=d)([0.0], [2.0])[0]) for d in cpus}, len(cpus))"""
    count = sum(device.kind == "cpu" for device in kg.devices())
    assert run_python(code, XDG_CACHE_HOME=tmp_path / "file" / "cache") == f"{{7.0}} {count}\n"


@pytest.mark.slow
def test_every_file_in_the_cache_home_is_cut_short(pocl, tmp_path, monkeypatch):
    monkeypatch.delenv("KERNELGEN_CACHE_DIR")
    for share in (1, 0.5, 0.97, 0):
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert share == 1 or {".sqlite", ".bc", ".so"} <= {path.suffix for path in files}
        for path in files:
            os.truncate(path, int(share * path.stat().st_size))
        assert run_python(SUM.format(device=pocl), XDG_CACHE_HOME=tmp_path) == "7.0\n"


@pytest.mark.slow
def test_pocls_whole_files_are_told_from_cut_ones(pocl, tmp_path):
    run_python(SUM.format(device=pocl), POCL_CACHE_DIR=tmp_path)
    files = list(drivers._changed_files(str(tmp_path), 0))
    assert {os.path.splitext(path)[1] for path in files} == {".bc", ".so"}
    for path in files:
        assert not drivers._is_cut_short(path)
        for size in reversed(range(0, os.path.getsize(path) - 8, 97)):
            os.truncate(path, size)
            assert drivers._is_cut_short(path)


def test_a_database_that_fills_up_forgets(tmp_path):

    cache = ForgivingDict("full", container_dir=tmp_path, safe_sync=False)
    cache["small"] = 1
    cache.conn.execute("PRAGMA max_page_count = 4")
    cache.store_if_not_present("large", bytes(10**6))
    assert cache["small"] == 1
    with pytest.raises(KeyError):
        cache["large"]


@pytest.mark.skipif(not hasattr(os, "ST_NOEXEC"), reason="only Linux tells")
def test_pocl_is_kept_from_a_noexec_folder(tmp_path, monkeypatch):
    noexec, statvfs = [tmp_path / "cache"], os.statvfs

    def flagged(path):
        fields = list(statvfs(path))
        fields[8] = os.ST_NOEXEC * (not noexec or path in noexec)
        return os.statvfs_result(fields)

    monkeypatch.setattr(os, "statvfs", flagged)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("POCL_CACHE_DIR", str(noexec[0]))
    drivers.choose_for_pocl()
    assert os.environ["POCL_CACHE_DIR"].startswith(str(tmp_path / "pocl-"))
    noexec.clear()
    with pytest.raises(kg.DeviceError, match=f"{tmp_path}.* noexec"):
        drivers.repair_pocl.__wrapped__()
