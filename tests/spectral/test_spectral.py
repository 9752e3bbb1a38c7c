"""Fourier transforms and convolutions, against NumPy."""

import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pyopencl.array as cl_array
import pytest
from support import assert_close

import kernelgen as kg
from kernelgen.runtime import opencl
from kernelgen.runtime.libraries import cufft, vkfft
from kernelgen.runtime.libraries.transform import Transform
from kernelgen.spectral.plan import by_device_library


def numbers(random, *shape, real=False):
    values = random.standard_normal(shape)
    return values if real else values + 1j * random.standard_normal(shape)


def functions(real):
    return (np.fft.rfft, np.fft.irfft) if real else (np.fft.fft, np.fft.ifft)


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize(
    ("n", "norm"),
    [(1, "backward"), (34, "ortho"), (101, "forward"), (202, None), (131_072, "backward")],
)
def test_transforms_agree_with_numpy(n, norm, real, dtype, device, random):
    plan = pickle.loads(pickle.dumps(kg.FFTPlan(n, dtype, real=real, norm=norm, device=device)))
    forward, inverse = functions(real)
    for shape in [(), (7,), (2, 3), (0,)]:
        rows = numbers(random, *shape, n, real=real)
        spectra = plan.forward(rows)
        assert spectra.real.dtype == dtype
        assert_close(spectra, forward(rows, norm=norm))
        # These are not the spectra of real rows, whose first entry is real.
        spectra = numbers(random, *spectra.shape)
        assert_close(plan.inverse(spectra), inverse(spectra, n, norm=norm))


def check_device_arrays(upload, random):
    """Out of place, in place, and in place on padded real rows."""
    rows = numbers(random, 5, 34)
    plan, array = kg.FFTPlan(34, complex), upload(rows)
    assert_close(plan.forward(array[1:]).get(), np.fft.fft(rows[1:]))
    assert np.array_equal(array.get(), rows)
    assert plan.forward(array, out=array) is array
    assert_close(array.get(), np.fft.fft(rows))
    assert_close(plan.inverse(array, out=array).get(), rows)

    plan, padded = kg.FFTPlan(66, float), upload(rows.view(float))
    spectra = plan.forward(padded[:, :66], out=padded.view(complex))
    assert_close(spectra.get(), np.fft.rfft(rows.view(float)[:, :66]))
    assert_close(plan.inverse(spectra).get(), rows.view(float)[:, :66])
    assert_close(spectra.get(), np.fft.rfft(rows.view(float)[:, :66]))


def test_pyopencl_arrays(queue, random):
    if opencl.wrap(queue).device.kind == "gpu":
        pytest.importorskip("pyvkfft.opencl")
    check_device_arrays(lambda rows: cl_array.to_device(queue, rows), random)


@pytest.mark.gpu
def test_cupy_arrays_need_no_new_plan_for_new_rows(cupy, random, monkeypatch):
    check_device_arrays(cupy.asarray, random)
    plan, rows = kg.FFTPlan(101, "float32"), numbers(random, 1000, 101, real=True)
    array = cupy.asarray(rows, "float32")
    plan.forward(array[:1])
    monkeypatch.setattr(cufft, "Plan", None)
    assert_close(plan.forward(array).get(), np.fft.rfft(rows))
    for count in (2, 77, 999):
        assert_close(plan.forward(array[1 : count + 1]).get(), np.fft.rfft(rows[1 : count + 1]))


def test_host_arrays_in_place(random):
    rows = numbers(random, 3, 101)
    array = rows.copy()
    assert kg.FFTPlan(101, complex).forward(array, out=array) is array
    assert_close(array, np.fft.fft(rows))


@pytest.fixture
def small_vkfft(monkeypatch):
    try:
        vkfft._application()
    except kg.DeviceError as error:
        pytest.skip(str(error))
    monkeypatch.setattr(vkfft, "BATCHES", (2048, 512))
    yield
    vkfft.plan.cache_clear()


@pytest.mark.parametrize(("n", "real", "inverse"), [(34, True, True), (64, False, False)])
@pytest.mark.slow
def test_vkfft_on_any_number_of_rows(n, real, inverse, queue, small_vkfft, random):
    transform = Transform(n, np.dtype(float), real, inverse, "ortho")
    try:
        vkfft.plan(opencl.wrap(queue), transform)
    except kg.DeviceError as error:
        pytest.skip(f"refused, as it should be where it is wrong: {error}")
    for count in (3, 8, 61, 77):
        rows = numbers(random, count, transform.sides[0][0])
        result = cl_array.empty(queue, (count, n), transform.sides[1][1])
        by_device_library(opencl.wrap(queue), transform, cl_array.to_device(queue, rows), result)
        assert_close(result.get(), functions(real)[inverse](rows, n, norm="ortho"))


def test_a_wrong_vkfft_plan_is_refused(queue, monkeypatch):
    class HalfOfTheRows:
        def __init__(self, *arguments, **options):
            pass

        def fft(self, source, result, queue):
            spectra = np.fft.fft(source.get())
            spectra[len(spectra) // 2 :] = 0
            result.set(spectra)

    monkeypatch.setattr(vkfft, "BATCHES", (2048, 512))
    monkeypatch.setattr(vkfft, "_application", lambda: HalfOfTheRows)
    with pytest.raises(kg.DeviceError, match=r"length 34 .* errs"):
        vkfft.Plan(opencl.wrap(queue), Transform(34, np.dtype(float), False, False, "backward"))


TRANSFER = "exp(-(w*x)**2 - 2*pi*I*x*shift) * gain"


@pytest.mark.parametrize(("n", "real"), [(202, True), (101, False), (34, False)])
def test_convolution(n, real, place, random):
    rows, w, shift = numbers(random, 3, 50, n, real=real), random.random((3, 1)), random.random(50)
    result = kg.Convolution(TRANSFER, **place)(rows, 0.5, w=w, shift=shift, gain=2)
    x = (np.fft.rfftfreq if real else np.fft.fftfreq)(n, 0.5)
    transfer = 2 * np.exp(-((w[..., None] * x) ** 2) - 2j * np.pi * x * shift[:, None])
    forward, inverse = functions(real)
    assert_close(result, inverse((forward(rows) * transfer).sum(axis=(0, 1)), n))


def test_a_convolution_of_device_arrays_shifts_them(queue, random):
    if opencl.wrap(queue).device.kind == "gpu":
        pytest.importorskip("pyvkfft.opencl")
    rows = numbers(random, 2, 2, 101, real=True)
    arrays = [cl_array.to_device(queue, a) for a in (rows, np.array([3.0, -5.0]))]
    result = kg.Convolution(TRANSFER)(arrays[0], w=[0, 0], shift=arrays[1], gain=1)
    assert_close(result.get(), np.roll(rows[:, 0].sum(0), 3) + np.roll(rows[:, 1].sum(0), -5))


def test_the_convolution_agrees_with_its_reference():
    kg.Convolution("1 / (1 + (w*x)**2)").verify()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kg.FFTPlan(0), "n must be from 1"),
        (lambda: kg.FFTPlan(4, norm="unit"), "norm must be"),
        (lambda: kg.FFTPlan(4).forward(np.ones(5)), "length 4"),
        (lambda: kg.FFTPlan(4).forward(np.ones(4, complex)), "must be real"),
        (lambda: kg.FFTPlan(4).forward(np.ones(4), out=np.ones(4)), "out is float64"),
        (lambda: kg.Convolution("w*x")(np.ones((2, 4))), "no value for w"),
        (lambda: kg.Convolution("w*x")(np.ones((2, 4)), w=[1, 2, 3]), "one for each row"),
        (lambda: kg.Convolution("x")(np.ones(4), spacing=0), "positive"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(kg.InputError, match=message):
        call()


def test_too_large_a_job_is_refused_with_its_size():
    rows = np.broadcast_to(0.0, (10**7, 2**17))
    for call in (kg.FFTPlan(2**17).forward, kg.Convolution("x")):
        with pytest.raises(kg.DeviceError, match=r"needs \d{14} bytes"):
            call(rows)


@pytest.mark.parametrize(("n", "real"), [(101, True), (2**20, True), (2**19, False)])
def test_cufft_batches_cover_the_rows_and_stay_aligned(n, real, monkeypatch):
    """With stand-ins for the arrays and the plans, so that this needs no GPU."""

    class ChunkAxis(SimpleNamespace):
        def __len__(self):
            return self.count

        def __getitem__(self, part):
            return ChunkAxis(start=part.start)

    def plan(size):
        def fft(source, result, direction):
            assert source.start == result.start
            assert source.start + size <= len(done)
            assert not (real and source.start * n % 2)
            done[source.start : source.start + size] += 1

        return SimpleNamespace(fft=fft)

    class Plans(list):
        suffice_for = np.inf

    monkeypatch.setattr(cufft, "_constants", lambda transform: (0, 0))
    monkeypatch.setattr(cufft, "_plans", lambda *key: Plans(plan(2**k) for k in range(7)))
    for count, address in itertools.product(range(1, 200), range(2)):
        done = np.zeros(count, int)
        arrays = [
            ChunkAxis(
                count=count, start=0, ndim=2, dtype=np.dtype("F"), data=SimpleNamespace(ptr=ptr)
            )
            for ptr in (0, address)
        ]
        cufft.run(Transform(n, np.dtype("f"), real, False, "backward"), *arrays, 0, None)
        assert done.min() == 1
        assert address or done.max() == 1


def test_a_repeated_transform_is_of_its_own_rows(random):
    plan = kg.FFTPlan(8, "complex128")
    for rows in numbers(random, 3, 2, 8):
        kept = rows.copy()
        assert_close(plan.forward(rows), np.fft.fft(kept))
        assert_close(plan.inverse(rows), np.fft.ifft(kept))
        assert np.array_equal(rows, kept)
