"""Batches of clouds, broadcast and ragged, against NumPy."""

from functools import partial

import numpy as np
import pytest
from scipy.linalg import block_diag
from support import CPU, assert_close

import kernelgen as kg

slow = partial(pytest.param, marks=pytest.mark.slow)
WEIGHTED = {"target_data": {"h": 1}, "source_data": {"m": 1}}


def distances(x, y):
    return np.linalg.norm(x[..., :, None, :] - y[..., None, :, :], axis=-1)


@pytest.mark.parametrize(("dim", "m"), [(3, 70), (3, 2), slow(20, 70), slow(20, 2)])
def test_batch_axes_broadcast(place, dim, m, random):
    x, y = random.random((2, 1, m, dim)), random.random((3, 300, dim))
    h, mass, q = random.random((2, 3, m)), random.random(300), random.random((1, 3, 300))
    G = kg.Kernel("h * m * r", dim, **WEIGHTED)
    weights = h[..., None] * mass * q[..., None, :]
    u, gradient = kg.P2P([G, G.gradient()], **place)(x, y, q, h=h, m=mass)
    r = distances(x, y)
    assert_close(u, (weights * r).sum(-1))
    assert_close(gradient, ((weights / r)[..., None] * (x[..., None, :] - y[:, None])).sum(-2))


def test_one_batch_axis(place, random):
    x, y, q = random.random((3, 200, 2)), random.random((3, 600, 2)), random.random((3, 600))
    assert_close(
        kg.P2P(kg.Kernel("r", 2), **place)(x, y, q), (distances(x, y) * q[:, None]).sum(-1)
    )


def test_a_batch_is_one_launch_and_is_cut_like_any_call(random, launches, chunks_of):
    x, q = random.random((5, 40, 2)), random.random((5, 40, 20))
    operator = kg.P2P(kg.Kernel("1 + r", 2), exclude_self=True, device=CPU)
    matrices = (1 + distances(x, x)) * (1 - np.eye(40))
    assert_close(operator(x, x, q[..., 0]), (matrices @ q)[..., 0])
    assert len(launches) == 1
    chunks_of(30)
    assert_close(operator(x, x, q), matrices @ q)
    assert_close(operator.matrix(x, x), matrices)
    assert len(launches) > 20


def test_more_clouds_than_a_grid_has_rows(device, random):
    x, y = random.random((70_000, 9, 1)), random.random((70_000, 2, 1))
    result = kg.P2P(kg.Kernel("r", 1), reduction="argmin", device=device)(x, y)
    assert np.array_equal(result, distances(x, y).argmin(-1))


@pytest.mark.parametrize("dim", [3, slow(20)])
def test_a_ragged_batch(place, dim, random):
    # One cloud has no targets, one has no sources, and one is larger than a row of the table.
    labels, m, n = [0, 2, 3, 7, 9], [5, 0, 300, 4, 1], [40, 6, 270, 0, 3]
    x, y, q = random.random((sum(m), dim)), random.random((sum(n), dim)), random.random(sum(n))
    batches = {"target_batch": np.repeat(labels, m), "source_batch": np.repeat(labels, n)}
    same, r = block_diag(*map(np.ones, zip(m, n, strict=True))), distances(x, y)
    G = kg.Kernel("r", dim)
    u, gradient = kg.P2P([G, G.gradient()], **place).bind(x, y, **batches)(q)
    assert_close(u, same * r @ q)
    assert_close(gradient, np.einsum("ij,ijk->ik", same * q / r, x[:, None] - y))
    assert_close(kg.P2P(G, **place).matrix(x, y, **batches), same * r)
    nearest = kg.P2P(G, reduction="argmin", count=4, **place)(x, y, **batches)
    order = np.argsort(np.where(same, r, np.inf), axis=1)[:, :4]
    assert np.array_equal(nearest, np.where(np.take_along_axis(same, order, 1), order, -1))


def test_a_ragged_linear_operator_and_its_cost(random):
    x, y, v = random.random((5, 2)), random.random((4, 2)), random.random(5)
    batches = {"target_batch": [0, 0, 0, 1, 1], "source_batch": [0, 0, 1, 1]}
    matrix = block_diag(np.ones((3, 2)), np.ones((2, 2))) * distances(x, y)
    operator = kg.P2P(kg.Kernel("r", 2), device=CPU)
    assert_close(operator.as_linear_operator(x, y, **batches).T @ v, matrix.T @ v)
    assert operator.cost(x, y, **batches).functions == {"sqrt": 8}
    operator.verify(x, y, **batches)


def test_a_parameter_may_have_the_name_of_a_batch_keyword():
    operator = kg.P2P(kg.Kernel("target_batch * r", 1), device=CPU)
    assert operator([0.0], [2.0], target_batch=3) == pytest.approx([6])


@pytest.mark.parametrize(
    ("shapes", "keywords", "message"),
    [
        ([(2, 5, 3), (3, 5, 3)], {}, "do not broadcast"),
        ([(2, 5, 3), (2, 5, 3), (5, 4)], {}, r"must have shape \(2, 5\)"),
        ([(2, 5, 4), (2, 5, 3)], {}, "after any batch axes"),
        ([(2, 3), (2, 3)], {"target_batch": [0, 1]}, "needs both"),
        ([(2, 3), (2, 3)], {"target_batch": [1, 0], "source_batch": [0, 1]}, "ascending"),
        ([(2, 3), (2, 3)], {"target_batch": [0], "source_batch": [0, 1]}, "one row for each"),
    ],
)
def test_a_bad_batch_gets_a_clear_error(shapes, keywords, message):
    with pytest.raises(kg.InputError, match=message):
        kg.P2P(kg.laplace(3), device=CPU)(*map(np.ones, shapes), **keywords)


def test_other_operators_refuse_batches():
    x = np.ones((2, 5, 3))
    with pytest.raises(kg.InputError, match="Only the points of P2P"):
        kg.FMM(kg.laplace(3))(x, x)
    with pytest.raises(kg.InputError, match="FMM takes no batches"):
        kg.FMM(kg.laplace(3))(x[0], x[0], target_batch=[0] * 5, source_batch=[0] * 5)
