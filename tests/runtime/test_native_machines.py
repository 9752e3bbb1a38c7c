"""The native backend's objects for other machines: all are linked, and Linux's are emulated."""

import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from support import assert_close, coulomb, gaps, needs_native, particles

import kernelgen as kg
from kernelgen.codegen import compiler
from kernelgen.runtime import selection
from kernelgen.runtime.backend import Program
from kernelgen.runtime.code import evaluate
from kernelgen.runtime.native import backend, objects, source, toolchain
from kernelgen.runtime.native.machine import Machine

pytestmark = needs_native

#: How each kind of file starts, up to its processor's number.
HEADERS = {
    Machine("x86_64", "linux"): b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x03\x00\x3e\x00",
    Machine("aarch64", "linux"): b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x03\x00\xb7\x00",
    Machine("x86_64", "macos", ("avx2", "fma")): b"\xcf\xfa\xed\xfe\x07\x00\x00\x01",
    Machine("aarch64", "macos"): b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01",
}


@pytest.mark.parametrize("machine", HEADERS, ids=lambda m: f"{m.system}-{m.architecture}")
def test_objects_link(machine, monkeypatch):
    codes, tuned_code = [], compiler.tuned_code
    monkeypatch.setattr(
        compiler, "tuned_code", lambda *a: codes.append(tuned_code(*a)) or codes[-1]
    )
    G = kg.Kernel("erf(r)*exp(I*r)/r", 3)
    for schedule in ("cpu", "gpu"):
        kg.P2P(G, schedule=schedule).source("opencl", device="cpu")
    texts = [(source.translate(code), "cl", b"kg_entry_0") for code in codes]
    for text, language, name in [*texts, (backend.threads_source(), "c", b"kg_launch")]:
        built = toolchain.build(text, language, machine)
        assert built.content.startswith(HEADERS[machine])
        assert name in built.content
        assert built.frame_bytes > 0


ARM = Machine("aarch64", "linux")
#: From Debian's libc6-arm64-cross.
ARM_ROOT = Path("/usr/aarch64-linux-gnu")


class Emulated(backend.NativeBackend):
    """Has a small launcher load the backend's own shared objects, under QEMU."""

    def __init__(self, folder):
        here = selection.select("native").device
        self.device = replace(here, name="Arm", vector_bytes=ARM.vector_bytes)
        self.folder, self.launches = folder, 0
        threads = toolchain.build(backend.threads_source(), "c", ARM)
        (folder / "threads.so").write_bytes(threads.content)
        launcher = Path(__file__).with_name("native_launcher.c").read_text()
        toolchain.compile_in(folder, launcher, "c", ARM)
        libraries = [str(ARM_ROOT / "lib" / name) for name in ("libc.so.6", "libm.so.6")]
        loader = "--dynamic-linker=/lib/ld-linux-aarch64.so.1"
        toolchain.zig(folder, "ld.lld", "code.o", *libraries, loader, "-o", "launcher")

    def build(self, code):
        return Program(code, [objects.shared_object(source.translate(code), "cl", ARM)])

    def launch(self, program, values):
        code, (built,) = program.code, program.functions
        (self.folder / "kernel.so").write_bytes(built.content)
        self.launches += 1
        values = values | {n: np.zeros(evaluate(s, values), "u1") for n, s in code.scratch.items()}
        for index, stage in enumerate(code.stages):
            memory, words, mask = b"", [], 0
            for k, argument in enumerate(stage.arguments):
                words.append(len(memory) if argument.is_array else values[argument.name])
                if argument.is_array:
                    memory += values[argument.name].tobytes()
                    memory += bytes(-len(memory) % 128)
                    mask |= 1 << (4 + k)
            record = 0, 0, *source.threads_of(stage), 0, built.frame_bytes, 0
            groups = [*(evaluate(count, values) for count in stage.groups), 1, 1][:3]
            layout = "15q" + "".join(map(source.word_format, stage.arguments))
            head = struct.pack(layout, index, *record, 4 + len(words), mask, 1, *groups, *words)
            memory = subprocess.check_output(
                ["qemu-aarch64", "-cpu", "cortex-a53", "-L", ARM_ROOT, "launcher"],
                cwd=self.folder,
                input=head.ljust(2048, b"\0") + memory,
                timeout=100,
            )
            for argument, offset in zip(stage.arguments, words, strict=True):
                if argument.is_written:
                    array = values[argument.name]
                    array.flat = np.frombuffer(memory, array.dtype, array.size, offset)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    if not (shutil.which("qemu-aarch64") and (ARM_ROOT / "lib").is_dir()):
        pytest.skip("needs qemu-user and libc6-arm64-cross")
    return Emulated(tmp_path_factory.mktemp("arm"))


@pytest.fixture
def on_arm(arm, monkeypatch):
    monkeypatch.setattr(selection, "select", lambda *arguments, **options: arm)
    before = arm.launches
    yield
    assert arm.launches > before


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [None, "gpu"])
def test_sums_on_arm(on_arm, schedule, dtype, random):
    x, y, q = particles(random, 137, 700, dtype=dtype)
    x[3] = y[5]
    r = gaps(x, y)[1]
    kernels = [kg.laplace(3), kg.Kernel("exp(3*I*r - r**2) * log(2 + r) + erf(r)", 3)]
    potential, other = kg.P2P(kernels, schedule=schedule)(x, y, q)
    assert_close(potential, coulomb(x, y, q))
    assert_close(other, (np.exp(3j * r - r**2) * np.log(2 + r) + scipy.special.erf(r)) @ q)


@pytest.mark.slow
def test_near_fields_fractals_and_products_on_arm(on_arm, random):
    x, y, q = particles(random, 300, 400)
    r = gaps(x, y)[1]
    assert_close(kg.NearField(kg.Kernel("1/r", 3), 0.3)(x, y, q), ((r <= 0.3) / r) @ q)

    c = np.array([0, -1, 1, 0.5, 0.26, 0.3 + 0.6j, -2.5])
    z, counts = np.zeros_like(c), np.zeros(len(c), int)
    for _ in range(100):
        inside = abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts += inside
    assert (kg.EscapeTime("z**2 + c")(c, 100) == counts).all()

    a = random.standard_normal((3, 21, 21)) / 4
    assert_close(kg.linalg.expm(a), scipy.linalg.expm(a))
