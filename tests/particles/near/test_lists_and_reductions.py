"""Neighbour lists, sparse matrices, linear operators and reductions within a cutoff."""

import numpy as np
import pytest
from near_pairs import TILTED, all_pairs, as_table
from scipy.special import logsumexp, softmax
from support import assert_close, particles

import kernelgen as kg


@pytest.mark.parametrize("cutoff", [0.25, 1.3])
def test_pairs(cutoff, device, random):
    x = 6 * random.random((150, 3)) - 3
    near = kg.NearField(kg.yukawa(3), cutoff, cell=TILTED, exclude_self=True, device=device)
    rows, columns, shifts = near.pairs(x, x)
    left_out = [(i, i) for i in range(150)]
    expected = as_table(*all_pairs(x, x, cutoff, TILTED, left_out=left_out))
    np.testing.assert_array_equal(as_table(rows, columns, shifts), expected)
    assert (np.diff(rows) >= 0).all()
    assert [each.shape for each in near.pairs(x[:1], x[:0], lam=1)] == [(0,), (0,), (0, 3)]


@pytest.mark.slow
def test_the_list_is_symmetric_where_rounding_decides(dtype):
    cell = 4 * TILTED.astype(dtype)
    x = (np.indices((7,) * 3).reshape(3, -1).T / 7 @ cell).astype(dtype)
    cutoff = np.linalg.norm(cell[1]) / 7
    rows, columns, shifts = kg.NearField(kg.laplace(3), cutoff, cell=cell).pairs(x, x)
    np.testing.assert_array_equal(as_table(rows, columns, shifts), as_table(columns, rows, -shifts))


@pytest.mark.slow
def test_the_matrices_of_a_list_of_kernels(device, random):
    x, y, _ = particles(random, 30, 40)
    kernels = [
        kg.helmholtz(3),
        kg.Kernel([["d0", "m", "1"], ["r", "x1", "y2"]], 3, source_data={"m": 1}),
    ]
    m, pairs = random.random(40), all_pairs(x, y, 0.9, TILTED)
    waves, blocks = kg.NearField(kernels, 0.9, cell=TILTED, device=device).matrix(x, y, k=2, m=m)
    expected = np.zeros((30, 40), complex)
    np.add.at(expected, pairs[:2], np.exp(2j * pairs.r) / (4 * np.pi * pairs.r))
    assert waves.format == "csr" and waves.has_canonical_format
    assert_close(waves.toarray(), expected)
    i, j, expected = *pairs[:2], np.zeros((30, 40, 6))
    entries = pairs.d[:, 0], m[j], 1 + 0 * i, pairs.r, x[i, 1], y[j, 2]
    np.add.at(expected, (i, j), np.column_stack(entries))
    assert_close(blocks.toarray(), expected.reshape(30, 40, 2, 3).swapaxes(1, 2).reshape(60, 120))


@pytest.mark.slow
def test_a_linear_operator_and_its_adjoint(random):
    x, y, q = particles(random, 30, 40)
    h, listed, v = 1.5 * random.random(30), random.integers(-1, 9, 30), random.random(30)
    near = kg.NearField(kg.Kernel("exp(I*k*d0) + y1", 3), cell=TILTED, exclude_self=True)
    operator = near.as_linear_operator(x, y, k=2, target_cutoff=h, target_to_source=listed)
    left_out = [(i, j) for i, j in enumerate(listed) if j >= 0]
    pairs, matrix = all_pairs(x, y, 0, TILTED, h, left_out=left_out), np.zeros((30, 40), complex)
    np.add.at(matrix, pairs[:2], np.exp(2j * pairs.d[:, 0]) + y[pairs.columns, 1])
    assert_close(operator @ q, matrix @ q)
    assert_close(operator.H @ v, matrix.conj().T @ v)


def test_what_has_no_sparse_matrix_says_so():
    x, G = np.zeros((2, 4, 3)), kg.laplace(3)
    for method in (kg.NearField(G, 1).matrix, kg.NearField(G, 1).pairs):
        with pytest.raises(kg.InputError, match="ragged"):
            method(x, x)
    with pytest.raises(kg.InputError, match="not linear"):
        kg.NearField(G, 1, reduction="max").matrix(x[0], x[0])


def by_target(pairs, terms, count):
    return [(terms[pairs.rows == i], pairs.columns[pairs.rows == i]) for i in range(count)]


@pytest.mark.parametrize("reduction", ["min", "argmax", "logsumexp", "softmax"])
def test_reductions(reduction, device, random):
    x, y, q = particles(random, 90, 70)
    x[0, 2] += 9
    y[5, 2], q[5] = -9, np.nan
    cell = TILTED * [[1], [1], [0]]
    near = kg.NearField(kg.Kernel("d0 - r", 3), 0.6, cell=cell, reduction=reduction, device=device)
    result = near(x, y, q if reduction in ("logsumexp", "softmax") else None)
    rule, of_none = {
        "min": (lambda t, j: t.min(), np.inf),
        "argmax": (lambda t, j: j[t.argmax()], -1),
        "logsumexp": (lambda t, j: logsumexp(t, b=q[j]), -np.inf),
        "softmax": (lambda t, j: softmax(t) @ q[j], 0),
    }[reduction]
    pairs = all_pairs(x, y, 0.6, cell)
    expected = [rule(*each) for each in by_target(pairs, pairs.d[:, 0] - pairs.r, 90)[1:]]
    np.testing.assert_allclose(result, [of_none, *expected], rtol=1e-12)


@pytest.mark.parametrize("count", [None, 9])
@pytest.mark.slow
def test_the_lower_index_wins_a_tie(count, place, random):
    x = random.permutation(np.indices((6, 6)).reshape(2, -1).T.astype(float))
    reduction = ("min", "argmin") if count else "argmin"
    options = {"exclude_self": True, "reduction": reduction, "count": count, **place}
    found = kg.NearField(kg.Kernel("r", 2), 1.5, 6, **options)(x, x)
    pairs = all_pairs(x, x, 1.5, 6 * np.eye(2), left_out=[(i, i) for i in range(36)])
    expected = np.array([[*j[np.lexsort((j, r))], -1] for r, j in by_target(pairs, pairs.r, 36)])
    np.testing.assert_array_equal(
        found[1] if count else found, expected if count else expected[:, 0]
    )
    if count:
        np.testing.assert_allclose(found[0], [[1] * 4 + [2**0.5] * 4 + [np.inf]] * 36)


@pytest.mark.slow
def test_many_right_hand_sides(random):
    x, y, _ = particles(random, 50, 60)
    q, near = random.random((2, 60, 19)), kg.NearField(kg.Kernel("r", 3), 0.4)
    r = np.linalg.norm(x[:, None] - y, axis=2)
    assert_close(near(x, y, q[0]), (r * (r <= 0.4)) @ q[0])
    assert_close(near(np.array([x, x]), y, q), (r * (r <= 0.4)) @ q)
