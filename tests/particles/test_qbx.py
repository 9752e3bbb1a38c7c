"""Expansions against mpmath's Taylor series, and layer potentials against closed forms."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special
import sympy as sp
from support import assert_close, compile_cuda, gaps, particles

import kernelgen as kg

X, C, Y = np.array([0.3, 0.4]), np.array([0.45, 0.6]), np.array([0.1, -0.3])


def taylor_sum(formula, order):
    names = sp.symbols("x0 x1 d0 d1 r")
    function = sp.lambdify(names, kg.Kernel(formula, 2).expression, "mpmath")

    def along(t):
        x = [c + t * (x - c) for x, c in zip(map(mpmath.mpf, X), map(mpmath.mpf, C), strict=True)]
        d = [a - b for a, b in zip(x, Y, strict=True)]
        return function(*x, *d, mpmath.sqrt(d[0] ** 2 + d[1] ** 2))

    return complex(sum(mpmath.taylor(along, 0, order)))


@pytest.mark.parametrize(
    ("order", "formulas"),
    [
        (
            5,
            [
                "1/r",
                "r**2*log(r)",
                "exp(2*I*r)*d0/r**3",
                "sin(r)/r + r*cos(r)",
                "exp(-r**2)*x0/r",
                "hankel1(1, 2*r)*d1/r",
                "besselk(0, r)/r**2",
                "r*bessely(2, r)",
                "d0**7",
            ],
        ),
        (
            9,
            [
                "atan2(d1, d0)",
                "erf(r)*tan(x0)",
                "r**x1",
                "besselj(1, x0*r)",
                "sin(d0 - 0.35)**6",
                "Abs(x0 + I*r)*Abs(d0 - 1)",
                "Piecewise((r, r < 0.9), (1/r, True)) + Max(d0, d1)",
                "re(1/(d0 + I*d1))*floor(5*x0)",
            ],
        ),
        (1, ["1/r", "exp(I*r)/r", "d0**3*log(r)", "asinh(r)"]),
        (0, ["exp(I*r)/r"]),
    ],
)
def test_any_formula_matches_its_taylor_series(order, formulas, device):
    result = kg.QBX(kg.Kernel(formulas, 2), order, device=device)([X], [Y], centers=[C])
    np.testing.assert_allclose(result[0], [taylor_sum(f, order) for f in formulas], rtol=2e-13)


def circle(n):
    t = 2 * np.pi * np.arange(n) / n
    return t, np.column_stack([np.cos(t), np.sin(t)]), 2 * np.pi / n


def test_the_single_layer_on_a_circle(place):
    operator = kg.QBX(kg.laplace(2), order=12, **place)
    for n, error in [(200, 1.93e-5), (300, 2.62e-7), (400, 9.82e-9)]:
        t, nodes, h = circle(n)
        result = operator(nodes, nodes, h * np.cos(25 * t), centers=(1 - 7 * h) * nodes)
        assert abs(result - np.cos(25 * t) / 50).max() == pytest.approx(error, rel=0.005)


def test_the_jump_and_a_helmholtz_eigenvalue(device):
    t, nodes, h = circle(400)
    operator = kg.QBX([kg.laplace(2).double_layer(), kg.helmholtz(2)], order=6, device=device)
    for side, jump in ((-1, -1), (1, 0)):
        double, single = operator(
            nodes,
            nodes,
            strengths_each=[np.full(400, h), h * np.cos(3 * t)],
            k=2,
            centers=(1 + side * 5 * h) * nodes,
            source_normals=nodes,
        )
        assert abs(double - jump).max() < 1e-7
        assert abs(single - (0.2284253666 + 0.0261166277j) * np.cos(3 * t)).max() < 1e-7


def test_high_orders_converge_at_any_scale(device, random):
    x, y, q = particles(random, 9, 30)
    x += [1.5, 0, 0]
    centers, exact = (
        x + np.array([0.25, 0.1, 0]),
        np.exp(2j * gaps(x, y)[1]) / (4 * np.pi * gaps(x, y)[1]) @ q,
    )
    for order, tolerance in [(13, 1e-7), (21, 1e-10), (32, 1e-13)]:
        operator = kg.QBX(kg.helmholtz(3), order, device=device)
        for scale in (1e-8, 1, 1e8):
            result = operator(scale * x, scale * y, q, centers=scale * centers, k=2 / scale)
            assert_close(scale * result, exact, tolerance)
    assert len(operator.source()) < 1.05 * len(kg.QBX(kg.helmholtz(3), 9, device=device).source())


def test_matrix_entries_and_operator_agree_with_the_legendre_series(device, random):
    x, y, q = particles(random, 9, 30, dtype=np.float32)
    x += 2
    centers = x + np.float32(0.3)
    (d, r), h = gaps(centers, y), x.astype(float) - centers
    size = np.linalg.norm(h, axis=1)[:, None]
    cosine = -np.einsum("ijk,ik->ij", d, h) / (r * size)
    exact = sum(scipy.special.eval_legendre(n, cosine) * size**n / r ** (n + 1) for n in range(4))
    operator = kg.QBX(kg.Kernel("1/r", 3), 3, device=device)
    assert_close(operator.matrix(x, y, centers=centers), exact)
    assert_close(operator.entries(x, y, [8, 0], [3, 29], centers=centers), exact[[8, 0], [3, 29]])
    assert_close(operator.as_linear_operator(x, y, centers=centers) @ q, exact @ q)

    y[3] = (x[8] + 2 * centers[8]) / 3
    for attempt in (
        operator,
        operator.matrix,
        lambda x, y, **c: operator.entries(x, y, [8], [3], **c),
    ):
        with pytest.raises(kg.InputError, match="diverges"):
            attempt(x, y, centers=centers)


def test_an_entire_kernel_may_have_sources_in_the_disc():
    result = kg.QBX(kg.gaussian(2), 20)([X], [C], centers=[C], sigma=1)
    assert_close(result, [np.exp(-0.0625 / 2)])


@pytest.mark.slow
def test_inspection(tmp_path):
    operator = kg.QBX(kg.helmholtz(3).double_layer(), 4)
    operator.verify()
    assert ".entry" in compile_cuda(operator.source("cuda"), tmp_path)
    with pytest.raises(kg.InputError, match="centers="):
        operator([X], [Y])
    with pytest.raises(kg.InputError, match="order"):
        kg.QBX(kg.laplace(2), 10**6)


@pytest.mark.parametrize(
    "f",
    [
        lambda t: 2 * np.exp(2j * np.pi * t) + 5,
        lambda t: (5 + 2 * np.cos(2 * np.pi * t), -2 * np.sin(2 * np.pi * t)),
        lambda t: [5 + 2 * math.cos(2 * math.pi * t), 2 * math.sin(2 * math.pi * t)],
    ],
)
def test_a_curve_however_it_is_written(f):
    curve = kg.Curve.from_function(f, panels=10, order=6)
    assert curve.weights.sum() == pytest.approx(4 * np.pi, rel=1e-12)
    assert_close(curve.normals, (curve.nodes - [5, 0]) / 2, 1e-12)
    assert (np.linalg.norm(curve.centers("interior") - [5, 0], axis=1) < 2).all()
    assert curve.upsampled(3).weights.sum() == pytest.approx(4 * np.pi, rel=1e-12)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda t: np.exp(1j * t), "does not close"),
        (lambda t: t, "x \\+ iy"),
        (lambda t: np.cos(2 * np.pi * t) + 0j, "area"),
    ],
)
def test_a_bad_curve_is_refused(f, message):
    with pytest.raises(kg.InputError, match=message):
        kg.Curve.from_function(f)


def starfish(t):
    return (1 + 0.3 * np.cos(10 * np.pi * t)) * np.exp(2j * np.pi * t)


def test_greens_identity_on_near_and_far_from_a_starfish(device):
    curve, G = kg.Curve.from_function(starfish, panels=100, order=10), kg.laplace(2)
    single, double = (
        kg.LayerPotential(K, curve, order=10, device=device) for K in (G, G.double_layer())
    )
    z = curve.nodes @ [1, 1j]
    u, slope = np.exp(z).real, (np.exp(z) * (curve.normals @ [1, 1j])).real
    for side, share in {"interior": 1, "average": 0.5, "exterior": 0}.items():
        assert abs(single(slope, side=side) - double(u, side=side) - share * u).max() < 1e-7
    assert_close(double.as_linear_operator(side="average") @ u, double(u, side="average"))

    stretch = np.array([0, 0.5, 0.99, 1 - 1e-4, 1 - 1e-9, 1, 1 + 1e-9, 1.001, 1.03, 3])
    points = np.outer(stretch, starfish(np.arange(50) / 50 + 0.0013)).ravel()
    targets = np.column_stack([points.real, points.imag])
    exact = np.exp(points).real * np.repeat(stretch <= 1, 50)
    assert abs(single(slope, targets=targets) - double(u, targets=targets) - exact).max() < 1e-7


def test_a_vector_density():
    curve = kg.Curve.from_function(starfish, panels=100, order=10)
    density = np.tile([1.0, 2.0], (1000, 1))
    layer = kg.LayerPotential(kg.stresslet(2), curve, order=6)
    assert_close(layer(density), -density, 1e-9)
    assert abs(layer.as_linear_operator("exterior") @ density.ravel()).max() < 1e-8
    with pytest.raises(kg.InputError, match="density has shape"):
        layer(density[:, 0])
