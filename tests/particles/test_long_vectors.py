"""Sums in many dimensions, against NumPy and SciPy."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax
from support import CPU, assert_close, gaps, particles, without_comment

import kernelgen as kg


@pytest.mark.slow
def test_a_gaussian_and_its_gradient_far_from_the_origin(place, dtype, random):
    x, y, q = particles(random, 70, 300, 50, dtype)
    x, y = x + 1000, y + 1000
    d, r = gaps(x, y)
    weights = np.exp(-(r**2) / 8) * q
    G = kg.gaussian(50)
    u, gradient = kg.P2P([G, G.gradient()], **place)(x, y, q, sigma=2)
    assert_close(u, weights.sum(1))
    assert_close(gradient, -np.einsum("ij,ijk->ik", weights, d) / 4)


@pytest.mark.slow
def test_shared_vectors_data_components_and_nested_sums(device, random):
    x, y, q = particles(random, dim=20)
    scale, fi, fj = 1 + random.random(20), random.random((len(x), 33)), random.random((len(y), 33))
    declared = {"shared_data": {"s": 20}, "target_data": {"fi": 33}, "source_data": {"fj": 33}}
    (d, r), inner = gaps(x, y), x @ y.T
    expected = {
        "exp(-sqnorm(d / s)) * dot(fi, fj)": np.exp(-((d / scale) ** 2).sum(2)) * (fi @ fj.T),
        "dot(x, y) / norm(x) + d19 * s3 * fj32": inner / np.linalg.norm(x, axis=1)[:, None]
        + d[..., 19] * scale[3] * fj[:, 32],
        "sum(Abs(d/r - x * dot(x, y)))": abs(d / r[..., None] - x[:, None] * inner[..., None]).sum(
            2
        ),
    }
    operator = kg.P2P([kg.Kernel(text, 20, **declared) for text in expected], device=device)
    for result, matrix in zip(
        operator(x, y, q, s=scale, fi=fi, fj=fj), expected.values(), strict=True
    ):
        assert_close(result, matrix @ q)


def test_points_that_coincide_count_with_their_limit_or_are_dropped(device, random):
    x, _, _ = particles(random, 9, dim=17)
    d, r = gaps(x, x)
    apart, safe = r > 0, np.where(r > 0, r, 1)
    scaled = np.linalg.norm(d / np.arange(1, 18), axis=2)
    expected = {
        "1/r": apart / safe,
        "sin(norm(d/s)) / norm(d/s)": np.sinc(scaled / np.pi),
        "2 + dot(d, s) / r": apart * (2 + d @ np.arange(1, 18) / safe),
        "vector(d/r + y)": apart[..., None] * (d / safe[..., None] + x),
    }
    kernels = [kg.Kernel(text, 17, shared_data={"s": 17}) for text in expected]
    results = kg.P2P(kernels, device=device)(x, x, s=np.arange(1, 18))
    for result, values in zip(results, expected.values(), strict=True):
        assert_close(result, values.sum(1))


@pytest.mark.parametrize("sides", [3, 40])
@pytest.mark.slow
def test_attention(place, sides, random):
    x, y, _ = particles(random, 45, 600, 64, np.float32)
    values = random.random((600, sides)).astype(np.float32)
    # Far beyond what exp can take, and left out, with a value that must not show.
    y[0], values[0] = 1000, np.nan
    operator = kg.P2P(
        kg.Kernel("dot(x, y) / 8", 64), reduction="softmax", exclude_self=True, **place
    )
    result = operator(x, y, values, target_to_source=np.zeros(45, int))
    assert_close(result, softmax(x.astype(float) @ y[1:].T / 8, axis=1) @ values[1:])


@pytest.mark.slow
def test_complex_values_and_several_right_hand_sides(device, random):
    x, y, _ = particles(random, 11, 40, 18)
    (d, r), q = gaps(x, y), random.random((40, 19)) + 1j * random.random((40, 19))
    G = kg.Kernel("exp(I*r)", 18)
    u, gradient = kg.P2P([G, G.gradient()], device=device)(x, y, strengths_each=[q, q[:, :2]])
    assert_close(u, np.exp(1j * r) @ q)
    assert_close(gradient, np.einsum("ij,ijk,jc->ikc", 1j * np.exp(1j * r) / r, d, q[:, :2]))


@pytest.mark.slow
def test_a_matrix_and_a_linear_operator(device, random):
    x, y, q = particles(random, dim=30)
    operator, r = kg.P2P(kg.Kernel("r", 30), device=device), gaps(x, y)[1]
    assert_close(operator.matrix(x, y), r)
    product = operator.as_linear_operator(x, y)
    assert_close(product.T @ (product @ q), r.T @ r @ q)


def test_empty_sides():
    operator = kg.P2P([kg.gaussian(50), kg.gaussian(50).gradient()], device=CPU)
    u, gradient = operator(np.ones((3, 50)), np.ones((0, 50)), np.ones(0), sigma=2)
    assert np.array_equal(u, np.zeros(3)) and np.array_equal(gradient, np.zeros((3, 50)))
    assert operator(np.ones((0, 50)), np.ones((3, 50)), np.ones(3), sigma=2)[1].shape == (0, 50)


def test_the_code_does_not_grow_with_the_dimension():
    def lines(dim):
        G = kg.Kernel("exp(-sqnorm(d / s))", dim, shared_data={"s": dim}).gradient()
        return len(without_comment(kg.P2P(G).source("cuda", device="gpu")).splitlines())

    assert lines(4096) <= lines(128) + 10


def test_memory_is_linear_in_the_points(random):
    x, _, _ = particles(random, 12_000, 1, 50, np.float32)
    operator = kg.P2P(kg.Kernel("r", 50), reduction="argmin", device="native")
    operator(x[:9], x[:9])
    tracemalloc.start()
    nearest = operator(x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(nearest, np.arange(len(x)))
    cores = next(device.cores for device in kg.devices() if device.id.startswith("native"))
    assert peak < 30e6 + 10e6 * cores


@pytest.mark.slow
def test_inspection(random):
    G = kg.gaussian(20)
    operator = kg.P2P([G, G.gradient()], device=CPU)
    operator.verify()
    x, y, q = particles(random, 100, 512, 20)
    assert operator.cost(x, y, q, sigma=1).operations == pytest.approx(100 * 512 * 6 * 20, rel=0.2)


def test_what_takes_no_long_vectors_says_so():
    with pytest.raises(kg.InputError, match="up to 16 components; use P2P"):
        kg.NearField(kg.gaussian(17), cutoff=1)
    with pytest.raises(kg.InputError, match="dim must be from 1 to 4096"):
        kg.gaussian(4097)


def test_a_sharp_softmax_of_many_values_picks_the_nearest_that_counts(device, random):
    x, values = random.random((9, 17), np.float32), random.random((9, 17), np.float32)
    G = kg.Kernel("where(y0 > 0, -r**2 / eps + 1e-9 / r, -oo)", 17)
    x[0, 0], values[0] = -1, np.nan
    r = gaps(x, x)[1] + np.diag([np.inf] * 9)
    result = kg.P2P(G, reduction="softmax", device=device)(x, x, values, eps=1e-10)
    assert_close(result, values[1 + r[:, 1:].argmin(1)])


@pytest.mark.parametrize("dim", [3, 17])
@pytest.mark.slow
def test_limits_inside_sums_over_components(dim):
    expected = {
        "sum(Abs(d)) / r": 0,
        "sum(d**4) / r**4": 0,
        "sum(exp(x * sin(r) / r))": dim * np.exp(0.5),
        "sum(sin(d) / d)": dim,
        "vector(sin(r * x) / r)": [0.5] * dim,
    }
    point = np.full((1, dim), 0.5)
    results = kg.P2P([kg.Kernel(text, dim) for text in expected], device=CPU)(point, point)
    for result, value in zip(results, expected.values(), strict=True):
        assert_close(result[0], value)
