"""Any formula of x - y with factors of its points, against NumPy or a direct sum."""

import numpy as np
import pytest
from support import CPU, assert_close, gaps

import kernelgen as kg
from kernelgen.particles.fmm.separation import separated

pytestmark = [pytest.mark.usefixtures("deep_trees"), pytest.mark.filterwarnings("error:FMM")]

N = 500
VALUES = {"k": 6.0, "lam": 2.0, "mu": 0.7, "nu": 0.3, "sigma": 0.2, "length": 0.3, "eps": 0.05}


def check_against_p2p(G, tolerance, random, device=CPU):
    points, normals = random.random((N, G.dim)), random.standard_normal((N, G.dim))
    values = {name: VALUES[name] for name in G.parameters}
    values |= {name: normals for name, _ in G._declared.source_data + G._declared.target_data}
    strengths = random.standard_normal((N, *G.shape[1:]))
    bound = kg.FMM(G, tolerance, device=device).bind(points, points, **values)
    assert bound.method == "fmm"
    u, exact = bound(strengths), kg.P2P(G, device=device)(points, points, strengths, **values)
    assert_close(u, exact, tolerance)
    errors, sizes = (np.linalg.norm(a.reshape(N, -1), axis=1) for a in (u - exact, exact))
    assert np.median(errors / sizes) < tolerance


CATALOGUE = {
    **{name: getattr(kg, name) for name in kg.particles.kernels.catalogue.__all__},
    "matern": lambda dim: kg.matern(dim, 1.5),
    "gradient": lambda dim: kg.yukawa(dim).gradient(),
    "double layer": lambda dim: kg.helmholtz(dim).double_layer(),
    "hypersingular": lambda dim: kg.laplace(dim).double_layer().normal_derivative(),
}


@pytest.mark.slow
@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue(name, dim, random):
    check_against_p2p(CATALOGUE[name](dim), 1e-8 if dim == 2 else 1e-4, random)


@pytest.mark.parametrize("G", [kg.stresslet(2), kg.helmholtz(3)], ids=["matrix", "complex"])
def test_on_each_device(G, device, random):
    check_against_p2p(G, 1e-4, random, device)


@pytest.mark.slow
def test_a_list_with_several_right_hand_sides(place, random):
    G, (x, y), q = kg.Kernel("1/r", 2), random.random((2, N, 2)), random.standard_normal((N, 2))
    u, gradient = kg.FMM([G, G.gradient()], 1e-8, **place)(x, y, q)
    d, r = gaps(x, y)
    assert_close(u, 1 / r @ q, 1e-8)
    assert_close(gradient, -np.einsum("ija,ij,jk->iak", d, r**-3, q), 1e-8)


@pytest.mark.slow
def test_each_kernel_of_a_list_keeps_the_tolerance_for_its_own_strengths(random):
    kernels = [kg.Kernel(f, 1) for f in ("1e-20*log(r)", "exp(3*I*r)/r", [["d0", "1/d0"]])]
    x, y = random.random((2, N, 1))
    each = [random.standard_normal((N, 17)), None, random.standard_normal((N, 2)) * 1j]
    results = kg.FMM(kernels, 1e-8)(x, y, strengths_each=each)
    d = x - y.T
    assert [u.dtype.kind for u in results] == ["f", "c", "c"]
    assert_close(results[0], 1e-20 * np.log(abs(d)) @ each[0], 1e-8)
    assert_close(results[1], (np.exp(3j * abs(d)) / abs(d)).sum(axis=1), 1e-8)
    assert_close(results[2][:, 0], d @ each[2][:, 0] + 1 / d @ each[2][:, 1], 1e-8)


@pytest.mark.slow
def test_factors_of_the_target_and_of_the_source(random):
    formula = "sin(x0)*m**2/sqrt((x0 - y0)**2 + d1**2 + a) + exp(y1 - 2*w - r)*(w - m)**2"
    G = kg.Kernel(formula, 2, source_data={"m": 1}, target_data={"w": 1})
    (x, y), (m, w, q) = random.random((2, N, 2)), random.standard_normal((3, N))
    m, r = m * (1 + 2j), gaps(x, y)[1]
    matrix = np.sin(x[:, :1]) * m**2 / np.sqrt(r**2 + 0.1)
    matrix += np.exp(y[:, 1] - 2 * w[:, None] - r) * (w[:, None] - m) ** 2
    bound = kg.FMM(G, 1e-6).bind(x, y, m=m, w=w, a=0.1)
    assert bound.method == "fmm"
    assert_close(bound(q), matrix @ q, 1e-6)


@pytest.mark.slow
def test_a_kernel_with_no_symmetry(random):
    (x, y), q = random.random((2, N, 2)), random.standard_normal(N)
    d = x[:, None] - y
    bound = kg.FMM(kg.Kernel("exp(d0)/(d0 + (2 + I)*d1)", 2), 1e-8).bind(x, y)
    assert bound.method == "fmm"
    assert_close(bound(q), np.exp(d[..., 0]) / (d @ [1, 2 + 1j]) @ q, 1e-8)


@pytest.mark.parametrize(
    ("G", "shape"),
    [
        (kg.stresslet(3), (3, 6)),
        (kg.laplace(3).double_layer(), (1, 3)),
        (kg.Kernel("x0**2 - 2*x0*y0 + y0**2 + 1/r", 1), (1, 1)),
        (kg.Kernel(["x0/r", "2/r"], 3), (1, 1)),
    ],
)
def test_equal_rows_and_columns_of_the_core_are_one(G, shape):
    assert separated(kg.P2P(G)._interaction).shape == shape


@pytest.mark.parametrize("sigma", [1e-4, 0.01, 0.1, 10])
def test_a_gaussian_of_any_width(sigma, random):
    x, q = random.random((N, 2)), random.standard_normal(N)
    bound = kg.FMM(kg.gaussian(2), 1e-8).bind(x, x, sigma=sigma)
    assert bound.method == "fmm"
    assert_close(bound(q), np.exp(-(gaps(x, x)[1] ** 2) / (2 * sigma**2)) @ q, 1e-8)


@pytest.mark.parametrize("kind", ["same points", "other points", "listed"])
def test_exclude_self(kind, device, random):
    (x, y), q = random.random((2, N, 2)), random.standard_normal(N)
    x, y = (y, y) if kind == "same points" else (x, y[:400])
    listed = random.integers(-1, len(y), N) if kind == "listed" else None
    left_out = np.arange(N) if listed is None else listed
    matrix = np.exp(-gaps(x, y)[1]) * (left_out[:, None] != np.arange(len(y)))
    op = kg.FMM(kg.Kernel("exp(-r)", 2), 1e-8, exclude_self=True, device=device)
    bound = op.bind(x, y, target_to_source=listed)
    assert bound.method == "fmm"
    assert_close(bound(q[: len(y)]), matrix @ q[: len(y)], 1e-8)


@pytest.mark.parametrize(
    ("formula", "exact", "reason"),
    [
        ("Abs(r - 0.45)", lambda r, m: abs(r - 0.45), "has a kink at distances from"),
        ("cos(3000*r)", lambda r, m: np.cos(3000 * r), "varies too fast or"),
        ("exp(-r*m)", lambda r, m: np.exp(-r * m), r"exp\(-m\*r\) is no sum of products"),
    ],
)
def test_what_does_not_compress_is_direct_with_a_warning(formula, exact, reason, random):
    x, m, q = random.random((N, 2)), random.random(N), random.standard_normal(N)
    op = kg.FMM(kg.Kernel(formula, 2, source_data={"m": 1}), 1e-6)
    with pytest.warns(RuntimeWarning, match=f"summed directly, because .*{reason}") as caught:
        bound, u = op.bind(x, x, m=m), op(x, x, q, m=m)
    assert [each.filename for each in caught] == [__file__] * 2
    assert (bound.method, bound.error) == ("direct", 0)
    for result in u, bound(q):
        assert_close(result, exact(gaps(x, x)[1], m) @ q, 1e-11)


def test_only_the_levels_with_a_kink_are_direct(random):
    x, q = random.random((2000, 2)), random.standard_normal(2000)
    op = kg.FMM(kg.Kernel("Max(1 - 12*r, 0)", 2), 1e-6)
    with pytest.warns(RuntimeWarning, match="% of the pairs are summed directly"):
        bound = op.bind(x, x)
    assert bound.method == "fmm"
    assert_close(bound(q), np.maximum(1 - 12 * gaps(x, x)[1], 0) @ q, 1e-6)


def test_an_outlier_many_wavelengths_away_costs_only_its_own_pairs(random):
    x, q = np.vstack([random.random((N, 2)), [[3000, 0]]]), random.standard_normal(N + 1)
    bound = kg.FMM(kg.Kernel("cos(5*r)", 2), 1e-6).bind(x, x)
    assert bound.method == "fmm"
    assert_close(bound(q), np.cos(5 * gaps(x, x)[1]) @ q, 1e-6)
