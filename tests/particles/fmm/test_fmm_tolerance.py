"""Sums whose error a few random targets, or one draw of strengths, would not show."""

import warnings

import numpy as np
import pytest
from support import assert_close, gaps

import kernelgen as kg
from kernelgen.particles.fmm import sampling

pytestmark = [pytest.mark.usefixtures("deep_trees"), pytest.mark.filterwarnings("error:FMM")]

N = 500


def safe(r):
    return np.where(r > 0, r, np.inf)


@pytest.fixture
def may_be_direct():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "FMM: .* summed directly")
        yield


@pytest.mark.parametrize("distance", [0.6, 1.5])
def test_a_sum_of_tails_alone_keeps_its_digits(distance, random):
    (x, y), q = random.random((2, N, 2)), random.standard_normal(N)
    x[:, 0] += 1 + distance
    exact, op = np.exp(-(gaps(x, y)[1] ** 2) / 0.005) @ q, kg.FMM(kg.gaussian(2), 1e-6)
    with pytest.warns(RuntimeWarning, match="the expansions err by"):
        results = op(x, y, q, sigma=0.05), op.bind(x, y, sigma=0.05)(q)
    for u in results:
        assert_close(u, exact, 1e-6)


def test_a_close_pair_hides_no_error_of_the_far_field(random):
    x, q = random.random((N, 2)), random.standard_normal(N)
    x[1::2] = x[::2] + 1e-7
    u = kg.FMM(kg.Kernel("1/r**2", 2), 1e-6, exclude_self=True)(np.vstack([x, 1.1 * x]), x, q)
    assert_close(u[N:], gaps(1.1 * x, x)[1] ** -2 @ q, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "steep"),
    [
        ("(1e3*r)**-41", lambda r: (1e3 * r) ** -41),
        ("(1e-3/r)**p", lambda r: (1e3 * r) ** -41),
        ("exp(0.02/r) - 1", lambda r: np.expm1(0.02 / r)),
    ],
)
def test_one_close_pair_of_a_steep_kernel_keeps_the_tolerance(formula, steep, random):
    x, q = 1e3 * random.random((N, 2)), random.standard_normal(N)
    G = kg.Kernel(f"1/r + {formula}", 2)
    op = kg.FMM(G, 3e-6, exclude_self=True)
    for gap in 1.1e-4, 1.7e-4, 2.9e-4:
        x[1] = x[0] + [gap, 0]
        r, bound = safe(gaps(x, x)[1]), op.bind(x, x, **dict.fromkeys(G.parameters, 41))
        assert_close(bound(q), (1 / r + steep(r)) @ q, 3e-6)


@pytest.mark.parametrize(
    ("dim", "cutoffs"),
    [(1, [0.125, 0.1253, 0.127, 0.13, 0.466, 0.499, 0.5, 0.93]), (2, [0.127, 1.103, 1.4])],
)
def test_a_cutoff_at_the_edge_of_a_levels_distances(
    dim, cutoffs, random, monkeypatch, may_be_direct
):
    # Among many points, the few targets that it touches are not in the sample.
    monkeypatch.setattr(sampling, "_DRAWN", 1)
    monkeypatch.setattr(sampling, "_LARGEST", 0)
    x, q = random.random((2000, dim)), random.standard_normal(2000)
    op, r = kg.FMM(kg.Kernel("Piecewise((1, r < h), (0, True))", dim), 1e-6), gaps(x, x)[1]
    for h in cutoffs:
        assert_close(op.bind(x, x, h=h)(q), (r < h) @ q, 1e-6)


def test_a_fast_wave_in_one_dimension_is_not_taken_for_a_kink(random):
    x, q = random.random((N, 1)), random.standard_normal(N)
    bound = kg.FMM(kg.Kernel("cos(3000*r)", 1), 1e-6).bind(x, x)
    assert bound.method == "fmm"
    assert_close(bound(q), np.cos(3000 * gaps(x, x)[1]) @ q, 1e-6)


def test_a_few_targets_that_have_all_of_the_norm(device, random, may_be_direct):
    y, q = random.random((N, 2)), random.standard_normal(N)
    x = random.random((20000, 2)) + np.array([3, 0])
    x[:5] = y[:5] * [0.05, 1] + [1.2, 0]
    op, exact = kg.FMM(kg.gaussian(2), 1e-4, device=device), np.zeros(len(x))
    exact[:5] = np.exp(-(gaps(x[:5], y)[1] ** 2) / (2 * 0.03**2)) @ q
    assert_close(op(x, y, q, sigma=0.03), exact, 1e-4)
    assert_close(op.bind(x, y, sigma=0.03)(q), exact, 1e-4)


@pytest.mark.parametrize(("formula", "shift"), [("1/r", 3), ("1/r", 100), ("exp(-r**2/50)", 0)])
def test_a_smooth_field_keeps_the_tolerance_in_draws_that_nearly_cancel(formula, shift, random):
    (x, y), draws = random.random((2, N, 2)), random.standard_normal((100, N))
    x[:, 0] += shift
    bound, r = kg.FMM(kg.Kernel(formula, 2), 1e-4).bind(x, y), gaps(x, y)[1]
    matrix = 1 / r if shift else np.exp(-(r**2) / 50)
    assert bound.method == "fmm"
    for q in draws:
        assert_close(bound(q), matrix @ q, 1e-4)


@pytest.mark.parametrize(("wider", "sums"), [(0.4, 1), (0.9, 2)])
def test_more_targets_settle_a_doubt_before_a_second_sum(wider, sums, random, monkeypatch):
    measure, shares, counts = sampling.Sample.error, [0.8, wider], []

    def doubtful(sample):
        error = yield from measure(sample)
        counts.append(len(sample.drawn))
        return 1e-6 * shares.pop(0) if shares else error

    monkeypatch.setattr(sampling.Sample, "error", doubtful)
    x, q = random.random((N, 2)), random.standard_normal(N)
    assert_close(kg.FMM(kg.Kernel("exp(-r)", 2))(x, x, q), np.exp(-gaps(x, x)[1]) @ q, 1e-6)
    assert counts == [128, N] + [128, 128] * (sums - 1)


def test_a_sum_that_cancels_says_so(random):
    angles = 2 * np.pi * np.arange(N) / N
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    with pytest.warns(RuntimeWarning, match="terms of this sum cancel"):
        u = kg.FMM(kg.laplace(2), 1e-4)(random.random((N, 2)) / 2, circle)
    assert abs(u).max() < 1e-4


def test_a_strength_that_is_not_finite_reaches_the_result(random):
    x, q = random.random((N, 2)), random.standard_normal(N)
    q[7] = np.nan
    assert np.isnan(kg.FMM(kg.Kernel("exp(-r)", 2))(x, x, q)).all()


def test_a_nan_that_every_target_leaves_out(random):
    x, q = random.random((N, 2)), random.standard_normal(N)
    q[0] = np.nan
    op = kg.FMM(kg.Kernel("exp(-r)", 2), exclude_self=True)
    with pytest.warns(RuntimeWarning, match="too large for the expansions, or is NaN"):
        u = op(x, x, q, target_to_source=np.zeros(N, int))
    assert_close(u, np.exp(-gaps(x, x[1:])[1]) @ q[1:])


def test_strengths_that_overflow_only_in_the_expansions(random):
    x, q = 1e4 * random.random((N, 2), np.float32), np.full(N, 1e37, np.float32)
    with pytest.warns(RuntimeWarning, match="too large for the expansions"):
        u = kg.FMM(kg.Kernel("1/r", 2), 1e-4)(x, x, q)
    assert_close(u / np.float64(1e37), (1 / safe(gaps(x, x)[1])).sum(axis=1), 1e-5)
