"""`verify` passes what is right, and finds faults that the reference kernel shares."""

import dataclasses

import loopy as lp
import pyopencl as cl
import pytest
from support import without_comment

import kernelgen as kg
from kernelgen.codegen import compiler
from kernelgen.codegen.mathlib import dialect
from kernelgen.execution.inspection import verify
from kernelgen.particles.kernels import coincidence
from kernelgen.transforms.tuning import verification


@pytest.fixture
def faulty(monkeypatch, tmp_path):
    """Keeps what is built with a planted fault out of every cache."""
    monkeypatch.setenv("KERNELGEN_CACHE_DIR", str(tmp_path))
    yield monkeypatch
    compiler.tuned_code.cache_clear()
    compiler.plain_program.cache_clear()


def plant(monkeypatch, name, writer):
    monkeypatch.setitem(dialect._OWN, name, dataclasses.replace(dialect._OWN[name], write=writer))


def test_a_lane_that_spoils_its_neighbours(faulty):
    def spoiled(c, library):
        if c.width > 1:
            is_bad = c.any(c.to_bits(f"x == x ? {c.splat(0)} : {c.splat(1)}"))
            return f"return {is_bad} ? x : {library.use('atan2', c)}(x, {c.splat(1)});"

    plant(faulty, "atan", spoiled)
    with pytest.raises(kg.VerificationError, match="mpmath"):
        kg.P2P(kg.Kernel("atan(3*r**2)", 2), device="cpu").verify()


@pytest.mark.parametrize("make", [kg.P2P, lambda G: kg.NearField(G, 0.5), lambda G: kg.QBX(G, 2)])
def test_a_function_that_is_wrong_in_both_kernels(faulty, make):
    plant(faulty, "tanh", lambda c, library: "return x / (1 + x);")
    with pytest.raises(kg.VerificationError, match="mpmath"):
        make(kg.Kernel("x0 * tanh(y0)", 1)).verify()


def test_a_wrong_value_where_the_points_coincide(faulty):
    faulty.setattr(coincidence, "value_at_zero", lambda entry, dim: entry.subs("r", 1))
    with pytest.raises(kg.VerificationError, match="mpmath"):
        kg.P2P(kg.Kernel("7/r", 2)).verify()


@pytest.mark.parametrize(
    "operator",
    [
        kg.P2P(kg.Kernel("sin(k*r)/r", 2).gradient(), dtype="float32", exclude_self=True),
        kg.P2P(kg.stresslet(2)),
        kg.P2P(kg.Kernel("log(r - 0.5)", 1), reduction="logsumexp"),
        kg.P2P(kg.Kernel("m/r", 1, source_data={"m": 1}), reduction="argmin"),
    ],
    ids=["series", "matrix", "nan", "argmin"],
)
def test_right_kernels_pass(operator):
    assert operator.verify() is None


def test_a_single_point_passes():
    assert kg.EscapeTime("z**2 + c").verify(0.3) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "operator",
    [
        kg.LayerPotential(kg.laplace(2), kg.Curve.from_function(lambda t: 1j ** (4 * t), 10), 4),
        kg.linalg.Expm(dtype="float32"),
        kg.Convolution("exp(-w*x**2)"),
        kg.FractalDataset(9, 11),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_every_kernel_of_a_plan_passes(operator):
    assert operator.verify() is None


def test_a_fault_in_a_later_kernel_of_a_plan_is_found(monkeypatch):
    outputs_of = verify.outputs_of

    def spoiled(code, *arguments):
        is_spoiled = code.with_threads and code.stages[0].function == "column_sums"
        return [result * (1 + bool(is_spoiled)) for result in outputs_of(code, *arguments)]

    monkeypatch.setattr(verify, "outputs_of", spoiled)
    with pytest.raises(kg.VerificationError):
        kg.linalg.Expm().verify()


@pytest.mark.slow
def test_a_complex_wave_number_in_the_plane_passes():
    assert kg.P2P(kg.helmholtz(2)).verify(k=2 + 1j) is None


def test_the_gpus_schedule_passes_on_a_cpu():
    assert kg.P2P(kg.gaussian(3), dtype="float32", schedule="gpu").verify() is None


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_tuned_kernel_has_the_text_that_runs(kind):
    op = kg.P2P(kg.gaussian(3), dtype="float32")
    text = lp.generate_code_v2(op.tuned_kernel(device=kind)).device_code()
    assert text.strip() == without_comment(op.source("opencl", device=kind)).strip()


def test_a_drivers_error_is_not_swallowed(queue, monkeypatch):
    def fails(*arguments):
        raise cl.RuntimeError("out of resources")

    monkeypatch.setattr(verification, "auto_test", fails)
    monkeypatch.setattr(verify, "_loopy_has_a_device", lambda: True)
    with pytest.raises(kg.DeviceError, match="out of resources"):
        kg.P2P(kg.Kernel("r", 1), device=queue).verify()


@pytest.mark.slow
@pytest.mark.parametrize("output", ["count", "smooth", "distance", "z"])
def test_only_chaotic_pixels_may_differ(output, dtype, monkeypatch):
    f, view = kg.EscapeTime("z**2 + c", dtype=dtype), kg.View(-0.7436 + 0.1318j, 0.01, (60, 80))
    assert f.verify(view, 1000, output=output) is None

    outputs_of = verify.outputs_of

    def one_pixel_off(code, *arguments):
        (result,) = outputs_of(code, *arguments)
        # Only tuned code can be made again with fewer threads.
        result[0, 0] += code.with_threads is not None
        return [result]

    monkeypatch.setattr(verify, "outputs_of", one_pixel_off)
    with pytest.raises(kg.VerificationError, match=r"in 1 entries.*\(0, 0\)"):
        f.verify(kg.View(0, 4, (60, 80)), 1000, output=output)
