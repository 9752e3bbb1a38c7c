"""The matrix exponential and its derivatives, against SciPy and closed forms."""

import mpmath
import numpy as np
import pyopencl.array as cl_array
import pytest
import scipy.linalg
import scipy.special
from support import assert_close, compile_cuda

import kernelgen as kg
from kernelgen.linalg import expm, expm_adjoint, expm_frechet, squaring
from kernelgen.runtime.opencl import OpenCLBackend

#: Norms that take from no squaring to five, odd and even.
SIZES = np.array([0.01, 1, 0.2, 4, 0.5, 2])[:, None, None]


def batch(random, n=67, dtype=np.complex64):
    a = random.standard_normal((6, n, n)) + 1j * random.standard_normal((6, n, n))
    return (a * SIZES / np.sqrt(n)).astype(dtype)


def test_known_values(device):
    expected = [
        [0.4264592967 + 1.89217551j, -2.137214843 - 0.9781125181j],
        [1.068607421 + 0.489056259j, -1.710755546 + 0.9140629916j],
    ]
    a = np.array([1j * np.array([[1, 2], [-1, 3]]), [[-250, 0], [6000, -6000]], np.zeros((2, 2))])
    turn, decay, zero = expm(a, device=device)
    assert_close(turn, expected, 1e-9)
    np.testing.assert_allclose(decay[:, 0], [2.66919021554e-109, 2.78524196404e-109], rtol=1e-10)
    assert np.isfinite(decay).all()
    assert np.array_equal(zero, np.eye(2))


def test_each_matrix_is_right_and_on_its_own(place, random):
    a = batch(random)
    result = expm(a, **place)
    assert result.dtype == np.complex64
    for ours, matrix in zip(result, a, strict=True):
        assert_close(ours, scipy.linalg.expm(matrix.astype(complex)), 5e-6)
        assert np.array_equal(ours, expm(matrix, **place))
    a[1, 2, 3], a[4, 0, 0] = np.nan, np.inf
    spoilt = expm(a, **place)
    assert np.isnan(spoilt[1]).any()
    assert np.array_equal(spoilt[[0, 2, 3, 5]], result[[0, 2, 3, 5]])


@pytest.mark.slow
def test_a_batch_in_pieces_gives_the_same_bits(queue, random, monkeypatch):
    a = batch(random)
    whole = expm(a, device=queue)
    pair = 2 * a[0].nbytes // queue.device.max_compute_units + 1
    monkeypatch.setattr(squaring, "_BYTES_PER_CORE", pair)
    assert np.array_equal(expm(a[:5], device=queue), whole[:5])
    on_device = cl_array.to_device(queue, a.reshape(2, 3, 67, 67))
    assert np.array_equal(expm(on_device).get().reshape(a.shape), whole)


def test_the_polynomial_is_taylors():
    x, sums = np.polynomial.Polynomial([0, 1]), squaring._SUMS
    a, b, left, right, rest = (
        sum(weight * x**k for weight, k in zip(row, (0, 1, 2, 3, 6), strict=True)) for row in sums
    )
    found = ((a * b + left) * (a * b + right) + rest + 1).coef
    np.testing.assert_allclose(found * scipy.special.factorial(range(19)), 1, rtol=1e-14)


@pytest.mark.slow
def test_real_matrices_with_norms_near_the_largest_float(device):
    a = np.float32([[[-3e38, 0], [3e38, -3e38]], [[0, 1], [-1, 0]]])
    result = expm(a, device=device)
    assert result.dtype == np.float32
    assert np.array_equal(result[0], np.zeros((2, 2)))
    assert_close(result[1], [[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]])


def test_decay_is_accurate_in_single_precision(device):
    rates = np.linspace(1, 30, 2000, dtype=np.float32)
    result = expm(-rates[:, None, None] * np.eye(2, dtype=np.float32), device=device)
    errors = np.abs(result[:, 0, 0] * np.exp(rates.astype(float)) - 1)
    assert (errors < 60 * 2.0**-24 * rates).all()


@pytest.mark.slow
def test_the_derivative_and_its_adjoint(device, random):
    a, e = batch(random, dtype=complex), batch(random, dtype=complex)
    forward, backward = expm_frechet(a, e, device=device), expm_adjoint(a, e, device=device)
    for k in range(len(a)):
        assert_close(forward[k], scipy.linalg.expm_frechet(a[k], e[k])[1])
        assert_close(backward[k], scipy.linalg.expm_frechet(a[k].conj().T, e[k])[1])


@pytest.mark.slow
def test_a_large_cotangent_costs_no_accuracy_and_no_step(random, monkeypatch):
    a, cotangent = batch(random, dtype=complex), batch(random, dtype=complex)
    kg.devices()
    launches, run = [], OpenCLBackend.run
    monkeypatch.setattr(OpenCLBackend, "run", lambda *args: (launches.append(1), run(*args)))
    small, steps = expm_adjoint(a, cotangent), len(launches)
    assert_close(expm_adjoint(a, 1e6 * cotangent), 1e6 * small)
    assert len(launches) == 2 * steps


@pytest.mark.slow
def test_device_arrays_and_out(queue, random):
    a = batch(random)
    on_device = cl_array.to_device(queue, a)
    result = expm(on_device)
    assert_close(result.get(), scipy.linalg.expm(a.astype(complex)), 5e-6)
    assert np.array_equal(on_device.get(), a)
    out = np.empty_like(a).mT
    assert expm(a, out=out, device=queue) is out
    assert np.array_equal(out, result.get())


@pytest.mark.gpu
def test_cuda_tensors_stay_tensors(cupy, random):
    torch = pytest.importorskip("torch")
    a = torch.as_tensor(batch(random), device="cuda")
    assert_close(expm(a).cpu().numpy(), torch.linalg.matrix_exp(a).cpu().numpy(), 1e-5)


@pytest.mark.slow
def test_the_sums_of_powers_compile_as_cuda(tmp_path):
    code = kg.linalg.Expm().export("cuda", np.zeros((256, 64, 64), np.complex64), device="gpu")
    assert compile_cuda(code.source, tmp_path).count(".entry") == len(code.steps)


def test_empty_batches():
    assert expm(np.zeros((0, 3, 3))).shape == (0, 3, 3)
    assert expm(np.zeros((0, 0))).shape == (0, 0)


def test_refusals():
    with pytest.raises(kg.InputError, match="square"):
        expm(np.ones((2, 3)))
    with pytest.raises(kg.InputError, match="cotangent has shape"):
        expm_adjoint(np.eye(2), np.eye(3))
    with pytest.raises(kg.DeviceError, match=r"needs \d{13,} bytes"):
        expm(np.broadcast_to(0.0, (10**6, 1000, 1000)))


def exact_exponential(a):
    with mpmath.workdps(120):
        return np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), complex)


def far_from_normal(b):
    """Triangular, permuted, badly scaled, stiff, and a block of a derivative."""
    scales = np.array([1, b**0.5, b])
    dense = np.array([[0.3, 1, 0.5], [0.7, -1, 0.2], [0.4, 0.6, 0.8]])
    return np.array(
        [
            [[1, b, 0], [0, -1, 0], [0, 0, 2]],
            [[1, 0, b], [b, -2, 1], [0, 0, 0.5]],
            dense * scales / scales[:, None],
            [[-b, 0, 0], [b, -1, 0], [0, 1, -3]],
            [[0.3, 1, b], [0.7, -1, b], [0, 0, 1]],
            dense,
        ]
    )


@pytest.mark.parametrize("b", [1e2, 1e8, 1e17])
def test_large_entries_do_not_drown_the_small_ones(b, device, dtype):
    a = far_from_normal(b).astype(dtype)
    exact = np.array([exact_exponential(matrix).real for matrix in a]).astype(dtype)
    # exp(-100) is left out, since its own condition number is 100.
    np.testing.assert_allclose(
        expm(a, device=device), exact, rtol=20 * np.finfo(dtype).eps, atol=1e-40
    )


@pytest.mark.parametrize("b", [1e8, 1e17])
def test_a_triangular_matrix_has_its_closed_form(b):
    exact = [[np.e, b * np.sinh(1)], [0, 1 / np.e]]
    np.testing.assert_allclose(expm([[1, b], [0, -1]]), exact, rtol=1e-15)


@pytest.mark.slow
def test_the_derivatives_far_from_normal(random):
    a, e = far_from_normal(1e8)[:3] * (1 + 0.5j), random.random((3, 3, 3))
    for function, matrices in [(expm_frechet, a), (expm_adjoint, a.conj().mT)]:
        blocks = np.block([[matrices, e], [0 * e, matrices]])
        for ours, block in zip(function(a, e), blocks, strict=True):
            assert_close(ours, exact_exponential(block)[:3, 3:], 5e-15)


def dense(random, n, dtype):
    """Its 1-norm is 1.4 sqrt(n), and its spectral radius 1.4."""
    return (random.standard_normal((n, n, 2)) @ [1, 1j] / np.sqrt(n)).astype(dtype)


def test_a_dense_matrix_is_not_halved_for_its_norm_alone(device, random):
    a = dense(random, 256, np.complex64)
    # The four squarings that its norm asks for would leave 3e-6.
    assert_close(expm(a, device=device), scipy.linalg.expm(a.astype(complex)), 1e-6)


def test_a_huge_matrix_changes_no_bit_of_its_neighbours(device, random):
    a = batch(random)
    result = expm(a, device=device)
    a[2] = np.diag(np.linspace(-1e30, 0, 67))
    beside = expm(a, device=device)
    assert np.array_equal(np.delete(beside, 2, 0), np.delete(result, 2, 0))
    assert np.array_equal(beside[2], np.diag([0] * 66 + [1]))


def test_unscaled_powers_do_not_overflow(device):
    # Across the norms at which a sixth power, and then a cube, leaves the range of float32.
    rates = np.float32(2.0 ** np.arange(8, 50, 0.5))
    for a in np.float32([[-1, 0], [1, 0]]) * rates[:, None, None]:
        assert_close(expm(a, device=device), [[0, 0], [1, 1]])


@pytest.mark.slow
def test_the_derivative_of_a_dense_matrix(device, random):
    a, e = dense(random, 256, np.complex64), dense(random, 256, np.complex64)
    exact = scipy.linalg.expm_frechet(a.astype(complex), e.astype(complex))[1]
    assert_close(expm_frechet(a, e * 2.0**100, device=device) * 2.0**-100, exact, 1.5e-6)


@pytest.mark.slow
def test_a_real_matrix_in_a_complex_direction(random):
    a, e = 3 * dense(random, 9, complex).real, dense(random, 9, complex)
    assert_close(expm_frechet(a, e), scipy.linalg.expm_frechet(a, e)[1])
    assert_close(expm_adjoint(a, e), scipy.linalg.expm_frechet(a.T, e)[1])


@pytest.mark.slow
def test_a_replayed_call_counts_its_own_squarings(random, monkeypatch):
    a = batch(random)
    inputs = [a, a[::-1].copy(), a[[1] * 6], 1e-3 * a, a - np.float32(1e6) * np.tri(67, dtype="f")]
    expected = [kg.linalg.Expm(device="cpu")(x) for x in inputs]
    operator = kg.linalg.Expm(device="cpu")
    operator(a)
    monkeypatch.setattr(kg.linalg.Expm, "_plan", None)
    for x, result in zip(inputs, expected, strict=True):
        assert np.array_equal(operator(x), result)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_replayed_call_on_a_gpu(library, cupy, random, monkeypatch):
    xp, operator, a = pytest.importorskip(library), kg.linalg.Expm(), batch(random)
    options = {"device": "cuda"} if library == "torch" else {}
    inputs = [a, a[[1] * 6], a - np.float32(1e6) * np.tri(67, dtype="f")]
    inputs = [xp.asarray(x, **options) for x in inputs]
    expected = [kg.linalg.Expm()(x) for x in inputs]
    operator(inputs[0])
    monkeypatch.setattr(kg.linalg.Expm, "_plan", None)
    for x, result in zip(inputs, expected, strict=True):
        assert type(replayed := operator(x)) is type(x)
        assert (replayed == result).all()
