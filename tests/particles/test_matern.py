"""The Matern covariance of any smoothness."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sc
import sympy as sp
from support import assert_close, gaps

import kernelgen as kg

BY_HAND = "2**(1 - nu)/gamma(nu) * (sqrt(2*nu)*r/length)**nu * besselk(nu, sqrt(2*nu)*r/length)"


def covariance(points, nu, length):
    """The matrix, and that of its gradient at the target."""
    d, r = gaps(points, points)
    s = np.sqrt(2 * nu) * np.where(r == 0, 1, r) / length
    front = 2 * (s / 2) ** nu / sc.gamma(nu)
    slope = -front * sc.kv(nu - 1, s) * 2 * nu / length**2 / s
    return np.where(r == 0, 1, front * sc.kv(nu, s)), slope[..., None] * d


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "float64"])
def test_any_smoothness_with_its_gradient(device, dtype, random):
    x, q = random.random((40, 2)).astype(dtype), random.random(40).astype(dtype)
    orders = (0.3, 1, 3.5, 6.2)
    kernels = [each for nu in orders for G in [kg.matern(2, nu)] for each in (G, G.gradient())]
    results = kg.P2P(kernels, device=device)(x, x, q, length=0.7)
    for nu, value, gradient in zip(orders, results[::2], results[1::2], strict=True):
        matrix, slopes = covariance(x, nu, 0.7)
        assert_close(value, matrix @ q)
        assert_close(gradient, np.einsum("ijk,j->ik", slopes, q))


@pytest.mark.slow
@pytest.mark.parametrize("by_hand", [False, True])
def test_the_smoothness_may_be_a_parameter(by_hand):
    G = kg.Kernel(BY_HAND, 2) if by_hand else kg.matern(2, "nu")
    names = [("x0",), ("nu",), ("length",), ("x0", "x0"), ("x0", "x1")]
    op = kg.P2P(kg.Kernel([G.expression, *(G.diff(*each).expression for each in names)], 2))

    def exact(x0, x1, nu, length):
        s = mp.sqrt(2 * nu) * mp.hypot(x0, x1) / length
        return 2 * (s / 2) ** nu * mp.besselk(nu, s) / mp.gamma(nu)

    orders = [(0, 0, 0, 0), (1, 0, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1), (2, 0, 0, 0), (1, 1, 0, 0)]
    for nu in (0.3, 0.5, 1.25, 4.6):
        at_zero, near, far = op([[0, 0], [3e-7, 4e-7], [0.3, 0.4]], [[0, 0]], nu=nu, length=0.5)
        # A curvature that is infinite drops the pair.
        curvature = -4 * nu / (nu - 1) if nu > 1 else 0
        np.testing.assert_allclose(at_zero, [1, 0, 0, 0, curvature, 0], 1e-14, 1e-14)
        for result, point in ((near, (3e-7, 4e-7)), (far, (0.3, 0.4))):
            with mp.workdps(30):
                expected = [float(mp.diff(exact, (*point, nu, 0.5), n)) for n in orders]
            np.testing.assert_allclose(result[[0, 1, 3, 4, 5]], np.delete(expected, 2), 1e-12)
            np.testing.assert_allclose(result[2], expected[2], 1e-12, 1e-13)


def test_a_very_smooth_one_is_the_gaussian():
    x = np.linspace(0, 4, 9)
    results = kg.P2P([kg.matern(1, 1e15), kg.matern(1, np.inf)])(x, [0.0], length=1)
    np.testing.assert_allclose(results, [np.exp(-(x**2) / 2)] * 2, 1e-13)


def test_the_three_short_ones_keep_their_formulas():
    s = sp.sqrt(3) * sp.Symbol("r") / sp.Symbol("length")
    assert kg.matern(3, 1.5).expression == (1 + s) * sp.exp(-s)


@pytest.mark.parametrize("smoothness", [0, -1, np.nan, None, "r", "length", "2 nu", 1j])
def test_a_bad_smoothness_is_refused(smoothness):
    with pytest.raises(kg.InputError, match="positive number"):
        kg.matern(2, smoothness)


@pytest.mark.slow
def test_torch_learns_the_smoothness(random):
    torch = pytest.importorskip("torch")
    op = kg.P2P(kg.matern(2, "nu"))
    arguments = [random.random((4, 2)), random.random(4), 2.3, 0.7]
    arguments = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arguments]

    def total(x, q, nu, length):
        return op(x, x, q, nu=nu, length=length)

    assert torch.autograd.gradcheck(total, arguments)
    assert torch.autograd.gradgradcheck(total, arguments)
