"""Matrices, entries, linear operators, and reductions other than the sum."""

import re

import numpy as np
import pyopencl.array as cl_array
import pytest
import scipy.special
from support import assert_close, compile_cuda, gaps, particles

import kernelgen as kg
from kernelgen.transforms import Schedule


def stokeslet_matrix(x, y):
    d, r = gaps(x, y)
    r[r == 0] = np.inf
    blocks = (
        np.eye(3) / r[..., None, None] + d[..., None] * d[..., None, :] / r[..., None, None] ** 3
    )
    return blocks.transpose(0, 2, 1, 3).reshape(3 * len(x), 3 * len(y)) / (16 * np.pi)


def test_a_matrix_kernel_goes_point_by_point(place, random, chunks_of, launches):
    x, y, _ = particles(random, 19, 41)
    x[3] = y[5]
    operator, exact = kg.P2P(kg.stokeslet(3), **place), stokeslet_matrix(x, y)
    assert_close(operator.matrix(x, y, mu=2), exact)
    rows, columns = random.integers(57, size=200), random.integers(123, size=200)
    assert_close(operator.entries(x, y, rows, columns, mu=2), exact[rows, columns])
    assert operator.entries(x, y, [], [], mu=2).shape == (0,)
    assert operator.matrix(x, y[:0], mu=2).shape == (57, 0)
    chunks_of(4 * 41)
    assert_close(operator.matrix(x, y, mu=2, out=np.empty((123, 57)).T), exact)
    assert len(launches) == 5


def test_a_complex_matrix_without_its_diagonal(device, dtype, random):
    y = particles(random, 0, 50, dtype=dtype)[1]
    operator = kg.P2P(kg.Kernel("exp(I*r)", 3), exclude_self=True, device=device)
    exact = np.exp(1j * gaps(y, y)[1]) - np.eye(50)
    assert_close(operator.matrix(y, y), exact)
    assert_close(operator.entries(y, y, [3, 3, 49], [3, 4, 0]), exact[[3, 3, 49], [3, 4, 0]])


def test_a_linear_operator_and_its_adjoint(device, random):
    x, y, q = particles(random, dim=2)
    m = random.random(150)
    d, r = gaps(x, y)
    G = kg.Kernel(["m*exp(I*k*r)*x0", "d1"], 2, source_data={"m": 1})
    exact = np.stack([m * np.exp(2j * r) * x[:, :1], d[..., 1]], axis=1).reshape(74, 150)
    A = kg.P2P(G, device=device).as_linear_operator(x, y, k=2, m=m)
    x[:] = m[:] = 0
    assert (A.shape, A.dtype) == ((74, 150), np.complex128)
    assert_close(A @ q, exact @ q)
    assert_close(A @ y, exact @ y)
    assert_close(A.H @ (1j + q[:74]), exact.conj().T @ (1j + q[:74]))


def test_an_index_out_of_range_is_refused(queue, random):
    x, y, _ = particles(random)
    operator = kg.P2P(kg.laplace(3))
    for rows, columns in [([37], [0]), ([0], [-1]), ([2**32], [0]), ([0, 1], [0]), ([0.0], [0])]:
        with pytest.raises(kg.InputError, match=r"rows|columns"):
            operator.entries(x, y, rows, columns)
    with pytest.raises(kg.InputError, match="index 150"):
        operator.entries(x, y, [0, 0], cl_array.to_device(queue, np.array([0, 150])))


EXACT = {
    "min": np.min,
    "max": np.max,
    "argmin": np.argmin,
    "argmax": np.argmax,
    "logsumexp": scipy.special.logsumexp,
}


@pytest.mark.parametrize("reduction", EXACT)
def test_reductions_with_ties_dropped_pairs_and_nan(reduction, place):
    # On a lattice many distances tie exactly.
    y = np.random.default_rng(0).integers(12, size=(1100, 2)).astype(float)
    x = np.r_[y[:40], [[np.nan, 0]]]
    r = gaps(x, y)[1]
    worst = np.inf if reduction.endswith("min") else -np.inf
    with np.errstate(divide="ignore"):
        values = np.stack([-(r**2).round(), np.where(r == 0, worst, 1 / (r**2).round())], axis=1)
    values[np.arange(40), :, np.arange(40)] = worst
    operator = kg.P2P(
        kg.Kernel(["-r**2", "1/r**2"], 2), reduction=reduction, exclude_self=True, **place
    )
    result = operator(x, y)
    assert result.dtype == (np.int64 if reduction.startswith("arg") else np.float64)
    np.testing.assert_allclose(result, EXACT[reduction](values, axis=2), rtol=1e-14)
    nothing = -1 if reduction.startswith("arg") else worst
    assert operator(x[:1], y[:1]).tolist() == operator(x[:1], y[:0]).tolist() == [[nothing] * 2]


def test_logsumexp_takes_weights_and_does_not_overflow(device, dtype, random):
    x, y, _ = particles(random, dtype=dtype)
    weights = random.random((150, 2)).astype(dtype) * (np.arange(150) % 3 > 0)[:, None]
    result = kg.P2P(kg.Kernel("900*r", 3), reduction="logsumexp", device=device)(x, y, weights)
    assert_close(result, scipy.special.logsumexp(900 * gaps(x, y)[1][..., None], b=weights, axis=1))


def test_argmin_in_float32_lanes_and_parts(random, tmp_path):
    x, y, _ = particles(random, 20, 3000, dtype=np.float32)
    schedule = Schedule(lanes=8, repeat=2, parts=4, speculate=True)
    operator = kg.P2P(kg.Kernel("r", 3), reduction="argmin", schedule=schedule)
    assert (operator(x, y) == gaps(x, y)[1].argmin(axis=1)).all()
    operator.verify()
    assert ".entry" in compile_cuda(operator.source("cuda"), tmp_path)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda x: kg.P2P(kg.laplace(3), reduction="mean"), "one of sum"),
        (lambda x: kg.P2P(kg.stokeslet(3), reduction="min"), "no matrix"),
        (lambda x: kg.P2P(kg.helmholtz(3), reduction="max")(x, x, k=1), "real values"),
        (lambda x: kg.P2P(kg.laplace(3), reduction="min")(x, x, x[:, 0]), "no strengths"),
        (lambda x: kg.P2P(kg.laplace(3), reduction="min").matrix(x, x), "not linear"),
    ],
)
def test_a_reduction_that_means_nothing_is_refused(attempt, message):
    with pytest.raises(kg.InputError, match=message):
        attempt(np.zeros((2, 3)))


def test_threads_with_lanes_keep_their_own_entries(dtype, random):
    y = particles(random, 0, 150, dtype=dtype)[1]
    schedule = kg.transforms.Schedule(lanes=8, threads=8, repeat=2)
    operator = kg.P2P(kg.Kernel("exp(I*r)", 3), schedule=schedule)
    exact, (rows, columns) = np.exp(1j * gaps(y, y)[1]), random.integers(0, 150, (2, 200))
    assert_close(operator.matrix(y, y), exact)
    assert_close(operator.entries(y, y, rows, columns), exact[rows, columns])
    # Only PoCL 7 gets a rolled loop wrong, so look at the code too.
    lines = operator.source().splitlines()
    before = [
        lines[k - 1] for k, line in enumerate(lines) if re.search(r"for \(int \w+_each", line)
    ]
    assert {line.strip() for line in before} == {"#pragma unroll"}
