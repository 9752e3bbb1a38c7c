"""Derivatives keep their digits near removable singularities, and at the ends of the range."""

from itertools import pairwise
from random import Random

import mpmath
import numpy as np
import pytest
import sympy as sp

import kernelgen as kg

R = sp.Symbol("r")


def radial(formulas, order, distances, dtype, options=(), **parameters):
    """Each formula's derivative along an axis, with mpmath's by differences in many digits."""
    distances = np.asarray(distances, dtype)
    # In the plane, a second derivative along the axis is small beside the one across it.
    kernel = kg.Kernel(formulas, 1 if order == 2 else 2)
    given = {name: float(dtype.type(value)) for name, value in parameters.items()}
    points = np.stack([distances, 0 * distances][: kernel.dim], 1)
    derived = kernel.diff(*["x0"] * order) if order else kernel
    results = kg.P2P(derived, **dict(options))(points, 0 * points[:1], **given).T
    for text, entry, result in zip(formulas, kernel.expression, results, strict=True):
        function = sp.lambdify([R, *given], entry.subs("d0", R), "mpmath")
        for r, value in zip(distances, result, strict=True):
            with mpmath.workdps(60 + int((order + 3) * abs(np.log10(r)) + min(5 * r, 300))):
                yield text, r, value, *_differences(function, order, mpmath.mpf(float(r)), given)


def _differences(function, order, r, parameters):
    """The derivative, and how much it changes with r."""
    values, h = list(map(mpmath.mpf, parameters.values())), min(r, 1) * mpmath.mpf("1e-12")
    samples = [function(r + (k - order / 2) * h, *values) for k in range(order + 2)]
    for _ in range(order):
        samples = [(b - a) / h for a, b in pairwise(samples)]
    return samples[0], r * (samples[1] - samples[0]) / h


def assert_right(cases, dtype, ulps):
    info = np.finfo(dtype)
    wrong = [
        f"{text} at {r:.3g}: {value} for {complex(exact)}"
        for text, r, value, exact, change in cases
        if abs(exact) < info.max / 16
        and not abs(complex(value) - exact)
        <= ulps * float(info.eps) * (abs(exact) + abs(change)) + 64 * float(info.tiny)
    ]
    assert not wrong, "\n".join(wrong)


NEAR = [1e-17, 1.1e-16, 1e-9, 1e-6, 1e-4, 0.01, 0.09, 0.21, 0.34, 0.37, 0.52, 0.77, 0.99, 1.02, 2.1]

REMOVABLE = [
    ["erf(r)/r", "sin(r)/r", "(1 - exp(-r))/r", "(1 - cos(r))/r**2", "r/sinh(r)", "tanh(r)/r"],
    ["log(1 + r)/r", "atan(r)/r", "r/(exp(r) - 1)", "coth(r) - 1/r", "(sqrt(1 + r**2) - 1)/r**2"],
    ["r**2*besselk(2, r)/2", "besselj(1, r)/r", "bessely(1, r) + 2/(pi*r)", "sin(d0)/d0"],
    ["(exp(I*r) - 1)/r", "im(exp(I*r)/r)", "(1 - exp(-r**1.5))/r**1.5", "(1 - erfc(30*r))/r"],
]


@pytest.mark.slow
@pytest.mark.parametrize("formulas", REMOVABLE, ids=lambda formulas: formulas[0])
@pytest.mark.parametrize("order", [1, 2])
def test_near_a_removable_singularity(formulas, order, dtype):
    assert_right(radial(formulas, order, NEAR, dtype), dtype, 40 * order**3)


@pytest.mark.parametrize(("a", "b"), [(1e-4, 3), (2e3, 0.5), (-1.5, 40)])
@pytest.mark.slow
def test_the_series_follows_the_parameters(a, b, dtype):
    formulas = ["erf(a*r)/r", "(1 - exp(-r**2/b**2))/r**2", "(exp(-a*r) - exp(-b*r))/r"]
    formulas += ["sin(a*r)/r*exp(-b*r)", "erf(r/b)/r + sin(a*r)/r"]
    assert_right(radial(formulas, 1, NEAR, dtype, a=a, b=b), dtype, 40)


def test_the_poles_of_a_laplacian_cancel(dtype):
    G, r = kg.Kernel("exp(-r)/r", 3), np.array(NEAR)
    laplacian = G.diff("x0", "x0") + G.diff("x1", "x1") + G.diff("x2", "x2")
    points = (r[:, None] * [0.48, 0.6, 0.64]).astype(dtype)
    result = kg.P2P(laplacian)(points, 0 * points[:1])
    np.testing.assert_allclose(result, np.exp(-r) / r, 30 * np.finfo(dtype).eps)


VANISHING = [f"{name}(z)" for name in ("sin", "tan", "sinh", "tanh", "atan", "asinh", "erf")]
VANISHING += ["(exp(z) - 1)", "log(1 + z)", "besselj(1, z)", "(sqrt(1 + z) - 1)", "z", "z", "z"]


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed != 1)) for seed in range(12)]
)
def test_random_quotients_of_zero_by_zero(seed):
    draw, dtype = Random(seed), np.dtype(["float32", "float64"][seed % 2])

    def quotient():
        power = draw.choice(["r", "r", "r**2"])
        above, below = (
            text.replace("z", f"({draw.choice(['', 'a*', '0.3*'])}{power})")
            for text in draw.sample(sorted(set(VANISHING) - {"z"}), 1) + draw.sample(VANISHING, 1)
        )
        return f"{above} / {below} * {draw.choice(['1', 'exp(-a*r**2)', 'cos(r)'])} * a"

    formulas, distances = [quotient(), quotient()], [r for r in NEAR if r < 0.6]
    assert_right(radial(formulas, 1, distances, dtype, a=draw.uniform(0.5, 1.5)), dtype, 100)


def test_singularities_away_from_zero(dtype):
    distances = [1 - 1e-3, 1 + 1e-6, 1.3, 40, 1e4, 1e9]
    formulas = ["sin(2*r - 2)/(r - 1)", "r/sqrt(1 + r**2)", "r/(1 + r)", "sqrt(1 + r**2) - r"]
    assert_right(radial(formulas, 1, distances, dtype), dtype, 40)


SATURATING = ["1/(1 + exp(20*(r - 1)))", "tanh(5*r)", "r/sinh(r)", "sech(r)", "exp(-exp(r))"]


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_exponentials_that_overflow(place, order, dtype):
    distances = [0.5, 1.5, 3.5, 4.5, 6, 18.5, 40, 95]
    assert_right(radial(SATURATING, order, distances, dtype, place), dtype, 40)
    far = kg.P2P(kg.Kernel(SATURATING, 1).diff(*["x0"] * order), **place)
    assert not far(np.array([800, 1e4, 1e18], dtype), np.zeros(1, dtype)).any()


def whole_range(dtype):
    largest = np.log10(np.finfo(dtype).max) / 2 - 0.5
    return np.logspace(-largest, largest, 37)


@pytest.mark.parametrize("order", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_powers_over_the_whole_range(place, order, dtype):
    formulas = ["1/r", "log(r)", "1/sqrt(r**2 + 1/4)", "exp(-r)/r", "exp(-1/r)", "r**-0.25"]
    formulas += ["r**4*exp(-r**2)", "1/(1 + r**2)", "asinh(r**2)"]
    assert_right(radial(formulas, order, whole_range(dtype), dtype, place), dtype, 40 * order)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel", [kg.laplace(3).gradient(), kg.stresslet(3)], ids=["grad", "stress"]
)
def test_a_homogeneous_kernel_scales_exactly(place, kernel, dtype, random):
    """One distance at a time, so that no neighbour sends it down the careful path."""
    # Every target is beyond every source on each axis, so that no terms cancel.
    x, y = (random.uniform(low, low + 0.5, (5, 3)).astype(dtype) for low in (0.5, 0))
    q = random.random((5, *kernel.shape[1:])).astype(dtype)
    data = {"source_normals": y} if kernel.shape[1:] else {}
    op = kg.P2P(kernel, **place)
    usual = op(x, y, q, **data)
    scales = 2.0 ** np.round(np.log2(whole_range(dtype)[1:-1]))
    flushes = dtype == np.float32 and str(place["device"]).startswith("cuda")
    for scale in scales[scales > 1e-15 * flushes]:
        result = op(x * dtype.type(scale), y * dtype.type(scale), q, **data)
        # CUDA flushes each term that is subnormal.
        lost = flushes * len(y) * float(np.finfo(dtype).tiny) * scale**2
        np.testing.assert_allclose(result * scale**2, usual, 20 * np.finfo(dtype).eps, lost)


def test_si_units_in_single_precision(place):
    single = np.dtype("float32")
    pull = kg.P2P(kg.Kernel("1/r", 3).gradient(), **place)
    x, mass = np.array([[1e15, 0, 0]], single), np.array([2e30], single)
    np.testing.assert_allclose(pull(x, 0 * x, mass), [[-2, 0, 0]], 1e-6)
    for sigma in (3.4e-10, 1e-7, 1, 1e7):
        formulas, distances = ["(sigma/r)**12 - (sigma/r)**6"], sigma * np.array([0.9, 2, 30])
        for order in (0, 1):
            assert_right(radial(formulas, order, distances, single, place, sigma=sigma), single, 8)


def test_a_formula_in_an_angle_drops_coincident_pairs():
    G = kg.Kernel(["cos(atan2(d1, d0))", "1 + arg(d0 + I*d1)", "1 + r*cos(atan2(d1, d0))"], 2)
    assert kg.P2P(G)([[1.0, 2.0]], [[1.0, 2.0]]).tolist() == [[0, 0, 1]]


def test_a_limit_that_depends_on_the_direction_drops_the_pair():
    G = kg.Kernel(["1 + d0*d1/r**2", "atan(1/d0)", "tanh(1/d1)", "atan(1/r)", "sin(d0)/d0"], 2)
    np.testing.assert_allclose(kg.P2P(G)([[1.0, 2.0]], [[1.0, 2.0]]), [[0, 0, 0, np.pi / 2, 1]])


def test_the_slopes_of_acot_and_acoth_at_zero():
    G = kg.Kernel(["acot(d0)", "acoth(I*d0)"], 2).diff("x0")
    np.testing.assert_allclose(kg.P2P(G)([[0.0, 1.0]], [[0.0, 0.0]]), [[-1, 1j]])


def test_the_imaginary_part_of_nan_is_nan():
    result = kg.P2P(kg.Kernel("im(sqrt(r - 2))", 1))([1.0, 3.0], [0.0])
    np.testing.assert_array_equal(result, [np.nan, 0])


def test_a_coincident_pair_outside_the_domain_is_nan():
    G = kg.Kernel(["log(r - 1/2)", "Abs(sqrt(r - 1))/(1 + r)", "sin(r)/r + sqrt(r - 2)"], 1)
    assert np.isnan(kg.P2P(G)([1.0], [1.0])).all()
    cases = kg.Kernel("Piecewise((sin(r)/r, r < 1), (sqrt(r - 1), True))", 1)
    assert kg.P2P(cases)([1.0], [1.0]) == 1


@pytest.mark.parametrize(("weight", "slope"), [(0, 2000), (1e-300, 0)])
def test_a_weight_of_zero_silences_an_overflow_in_logsumexp(weight, slope):
    torch = pytest.importorskip("torch")
    x = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    op = kg.P2P(kg.Kernel("-r**2/1e-3", 1), reduction="logsumexp")
    op(x, [0.0, 1.0], [weight, 1.0]).backward()
    np.testing.assert_allclose(x.grad, [slope], 1e-12, 1e-100)


def test_a_cotangent_of_zero_silences_an_overflow():
    torch = pytest.importorskip("torch")
    y = torch.zeros(1, requires_grad=True)
    kg.P2P(kg.Kernel("exp(d0)", 1))(torch.tensor([1.0, 200.0]), y)[0].backward()
    np.testing.assert_allclose(y.grad, [-np.e], 1e-6)
