"""Bessel functions against mpmath, SciPy and published values."""

import mpmath
import numpy as np
import pytest
import scipy.special
from support import assert_close, compile_cuda

import kernelgen as kg

SCIPY = {
    "besselj": scipy.special.jv,
    "bessely": scipy.special.yv,
    "besselk": scipy.special.kv,
    "besseli": scipy.special.iv,
    "hankel1": scipy.special.hankel1,
    "hankel2": scipy.special.hankel2,
}


def evaluate(functions, z, **options):
    kernel = kg.Kernel([f"{name}({n}, z)" for name, n in functions], 1, target_data={"z": 1})
    return kg.P2P(kernel, **options)(np.zeros_like(z.real), np.ones(1, z.real.dtype), z=z).T


def test_real_arguments(device, dtype):
    x = np.r_[np.geomspace(1e-3, 60, 70), 1.5, 5, 2.404825557695773, 3.831705970207512].astype(
        dtype
    )
    functions = [(name, n) for name in ("besselj", "bessely", "besselk") for n in (0, 1, -3, 7)]
    for (name, n), result in zip(functions, evaluate(functions, x, device=device), strict=True):
        exact = np.array([float(getattr(mpmath, name)(n, float(each))) for each in x])
        # Where a function oscillates, its error is relative to its envelope.
        size = np.maximum(abs(exact), (name != "besselk") * (x > abs(n)) / np.sqrt(1 + x))
        assert (abs(result - exact) / size).max() < 20 * np.finfo(dtype).eps, (name, n)


def test_a_high_order_at_the_zeros_of_lower_ones(device):
    zeros = np.float32([scipy.special.jn_zeros(n, 1)[0] for n in range(5)])
    x = np.concatenate([zeros + k * np.spacing(zeros) for k in range(-4, 5)])
    (result,) = evaluate([("besselj", 8)], x, device=device)
    np.testing.assert_allclose(result, scipy.special.jv(8, x.astype(float)), rtol=3e-6)


def test_real_arguments_at_the_edges():
    x = np.array([0, -2.5, -7, 1e-200, 1e15, np.nan])
    functions = [(name, n) for name in ("besselj", "bessely", "besselk") for n in (0, 1)]
    for (name, n), result in zip(functions, evaluate(functions, x), strict=True):
        exact = SCIPY[name](n, x)
        exact[4] = getattr(mpmath, name)(n, 1e15)
        np.testing.assert_allclose(result, exact, rtol=1e-13, err_msg=f"{name} {n}")


def test_complex_arguments_in_every_quadrant(device, random):
    z = np.geomspace(1e-4, 40, 300) * np.exp(2j * np.pi * random.random(300))
    z = np.r_[z, np.outer([0.5, 3], [1, -1, 1j, -1j]).ravel() + 0.0]
    functions = [
        ("hankel1", 0),
        ("hankel1", 1),
        ("hankel2", 2),
        ("besselk", 0),
        ("besselk", 3),
        ("besselj", 0),
        ("besselj", 2),
        ("bessely", 1),
    ]
    for (name, n), result in zip(functions, evaluate(functions, z, device=device), strict=True):
        np.testing.assert_allclose(
            result, SCIPY[name](n, z), rtol=1e-13 * (1 + n * n), err_msg=f"{name} {n}"
        )


def test_besseli_is_real_and_complex_float32_holds(device):
    x = np.float32(np.linspace(-9, 9, 37))
    for n, result in enumerate(evaluate([("besseli", 0), ("besseli", 1)], x, device=device)):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, scipy.special.iv(n, x.astype(float)), rtol=3e-6)


def test_known_values_of_the_kernels():
    r = np.array([[1e-8, 0], [1, 0], [1e4, 0]])
    wave, decay = kg.P2P([kg.helmholtz(2), kg.yukawa(2)])(r, [[0, 0]], k=1, lam=1)
    exact = [
        2.9501934692948827 + 0.25j,
        -0.022064241053919239 + 0.19129942163949164j,
        -9.1195138974665e-4 - 1.7740400883472e-3j,
    ]
    np.testing.assert_allclose(wave, exact, rtol=3e-14)
    assert decay.dtype == np.float64
    assert decay[1] == pytest.approx(0.067008120508497137, rel=1e-14)
    far = kg.P2P([kg.helmholtz(2), kg.yukawa(2)])(r[1:2], [[0, 0]], k=1, lam=50)[1]
    assert_close(far, [5.4274505415156e-24])


def test_limits_at_zero():
    G = kg.Kernel(["r*besselk(1, 2*r)", "besselj(1, r)/r", "hankel1(0, r)", "r*hankel1(1, r)"], 2)
    assert_close(kg.P2P(G)([[0, 0]], [[0, 0]]), [[0.5, 0.5, 0, -2j / np.pi]])


@pytest.mark.slow
def test_cuda_text_compiles(dtype, tmp_path):
    operator = kg.P2P([kg.helmholtz(2), kg.yukawa(2).gradient(), kg.helmholtz(2).subs(k="lam")])
    assert ".entry" in compile_cuda(operator.source("cuda", dtype=dtype, k=1j), tmp_path)


@pytest.mark.parametrize(
    "formula", ["besselj(1/2, r)", "besselj(n, r)", "hankel1(33, r)", "bessely(r)"]
)
def test_an_order_out_of_reach_is_refused(formula):
    with pytest.raises(kg.FormulaError, match="order"):
        kg.Kernel(formula, 2)
