"""The least or greatest few terms, and softmax, against NumPy and SciPy."""

import pickle

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from support import CPU, SCHEDULES, assert_close, gaps, particles

import kernelgen as kg


@pytest.mark.parametrize(("dim", "count"), [(3, 10), (3, 128), (40, 10)])
def test_nearest_neighbours(place, dim, count, random):
    x, y, _ = particles(random, 70, 900, dim)
    r = gaps(x, y)[1]
    operator = kg.P2P(kg.Kernel("r", dim), reduction=("min", "argmin"), count=count, **place)
    values, indices = operator(x, y)
    assert np.array_equal(indices, np.argsort(r, axis=1)[:, :count])
    assert_close(values, np.sort(r, axis=1)[:, :count])


@pytest.mark.parametrize(
    "name",
    ["plain", "narrow lanes", "lanes in parts", "long tiles", "short, transposed tiles in parts"],
)
def test_ties_go_to_the_lowest_index_and_a_nan_comes_first(name, random):
    y = random.integers(4, size=(200, 1)).astype(np.float32)
    y[[150, 7]], y[[2, 20]] = np.nan, np.inf
    operator = kg.P2P(
        kg.Kernel(["y0", "-y0"], 1),
        reduction=("argmax", "max"),
        count=5,
        device=CPU,
        schedule=SCHEDULES[name],
    )
    indices, values = operator(y[:3], y)
    for row, sign in enumerate((1, -1)):
        keys = np.where(np.isnan(y[:, 0]), -np.inf, np.clip(-sign * y[:, 0], -9, 9))
        order = np.argsort(keys, kind="stable")[:5]
        assert np.array_equal(indices[:, row], [order] * 3)
        assert np.array_equal(values[0, row], sign * y[order, 0], equal_nan=True)


def test_infinite_terms_are_ranked_like_any_other():
    operator = kg.P2P(kg.Kernel("y0", 1), reduction=("min", "argmin"), count=6, device=CPU)
    values, indices = operator([0.0], [np.inf, 1, -np.inf, np.nan, np.inf])
    assert np.array_equal(indices, [[3, 2, 1, 0, 4, -1]])
    assert np.array_equal(values, [[np.nan, -np.inf, 1, *[np.inf] * 3]], equal_nan=True)


def test_too_few_pairs_leave_infinities(device):
    x = np.array([0.0, 1, 3])
    kernels = [kg.Kernel("r", 1), kg.Kernel("1/r", 1)]
    operator = kg.P2P(
        kernels, reduction=("max", "argmax"), count=3, exclude_self=True, device=device
    )
    (r, far), (inverse, near) = operator(x, x, target_to_source=[2, -1, -1])
    assert np.array_equal(far, [[1, 0, -1], [2, 0, 1], [0, 1, 2]])
    assert np.array_equal(r, [[1, 0, -np.inf], [2, 1, 0], [3, 2, 0]])
    assert np.array_equal(near, [[1, -1, -1], [0, 2, -1], [1, 0, -1]])
    assert np.allclose(inverse, [[1, -np.inf, -np.inf], [1, 0.5, -np.inf], [0.5, 1 / 3, -np.inf]])


def test_a_value_and_its_index_with_no_count(random):
    x, y, _ = particles(random)
    r = gaps(x, y)[1]
    operator = kg.P2P(kg.Kernel("r", 3), reduction=("max", "argmax"), device=CPU)
    out = [np.empty(len(x)), np.empty(len(x), np.int64)]
    pickle.loads(pickle.dumps(operator))(x, y, out=out)
    assert_close(out[0], r.max(1))
    assert np.array_equal(out[1], r.argmax(1))
    assert np.array_equal(operator.bind(x, y)()[1], r.argmax(1))


@pytest.mark.slow
def test_softmax_of_terms_beyond_the_range_of_exp(place, dtype, random):
    x, y, _ = particles(random, 37, 700, dtype=dtype)
    values, r = random.random((700, 3)).astype(dtype), gaps(x, y)[1]
    operator = kg.P2P(kg.Kernel(["-r", "k - r"], 3), reduction="softmax", **place)
    result = operator(x, y, values, k=800)
    assert_close(result[:, 0], softmax(-r, axis=1) @ values)
    assert_close(result[:, 1], softmax(-r, axis=1) @ values, 800 * np.finfo(dtype).eps)


def test_softmax_leaves_pairs_out():
    operator = kg.P2P(
        kg.Kernel("Piecewise((-r, r < 2), (-oo, True))", 1),
        reduction="softmax",
        exclude_self=True,
        device=CPU,
    )
    x = np.array([0.0, 1, 9])
    assert np.array_equal(operator(x, x, [5, 7, np.nan]), [7, 5, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduction": "min", "count": 129}, "from 1 to 128"),
        ({"count": 3}, "count goes with"),
        ({"reduction": ("min", "argmax")}, "reduction must be"),
        ({"reduction": "softmax"}, "needs strengths"),
    ],
)
def test_a_bad_reduction_gets_a_clear_error(options, message):
    with pytest.raises(kg.InputError, match=message):
        kg.P2P(kg.Kernel("r", 1), **options)([0.0], [1.0])


def test_a_block_that_runs_again_keeps_its_sum_of_exponentials(place):
    x = np.linspace(0, 1, 300)
    G, r = kg.Kernel("a / r**6", 1), abs(x[:, None] - x) + np.diag([np.nan] * 300)
    terms = np.nan_to_num(1e-16 / r**6, nan=-np.inf)
    assert_close(kg.P2P(G, reduction="logsumexp", **place)(x, x, a=1e-16), logsumexp(terms, axis=1))
    assert_close(kg.P2P(G, reduction="softmax", **place)(x, x, x, a=1e-16), softmax(terms, 1) @ x)
