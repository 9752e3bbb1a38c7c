"""SciPy's LinearOperators: adjoints, and the batches that SciPy 1.18 passes."""

import numpy as np
import pytest
from support import assert_close, gaps

import kernelgen as kg
from kernelgen.particles.builders import plans


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(3,), (5,), (1,), (2, 5), (0,)])
def test_a_batch_lies_along_the_leading_axes(batch, random):
    x, y = random.random((2, 5, 2))
    operator = kg.P2P(kg.Kernel("r + I*d0", 2)).as_linear_operator(x, y)
    d, r = gaps(x, y)
    matrix, vectors = r + 1j * d[..., 0], random.random((*batch, 5))
    # The hooks, since an older SciPy refuses a batch before it calls them.
    assert_close(operator._matvec(vectors), vectors @ matrix.T)
    assert_close(operator._rmatvec(vectors), vectors @ matrix.conj())
    assert_close(operator._matmat(vectors[..., None]), matrix @ vectors[..., None])
    assert_close(operator @ np.ones((5, 1)), matrix @ np.ones((5, 1)))


def test_the_adjoint_with_listed_exclusions(random, monkeypatch):
    monkeypatch.setattr(plans, "ENTRIES_AT_ONCE", 40)
    x, y, listed = random.random((7, 2)), random.random((9, 2)), np.arange(7)[::-1]
    p2p = kg.P2P(kg.Kernel(["r", "d0"], 2), exclude_self=True)
    d, r = gaps(x, y)
    matrix = np.stack([r, d[..., 0]], axis=1)
    matrix[range(7), :, listed] = 0
    v = random.random(14) + 1j * random.random(14)
    operator = p2p.as_linear_operator(x, y, target_to_source=listed)
    assert_close(operator.H @ v, matrix.reshape(14, 9).T @ v)


@pytest.mark.slow
def test_the_adjoint_of_a_layer_potential(random):
    curve = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=8, order=4)
    layer = kg.LayerPotential(kg.Kernel("(1 + I*d0) * log(r)", 2), curve, 4)
    operator = layer.as_linear_operator("average")
    matrix, v = operator @ np.eye(32), random.random((32, 2)) + 1j
    assert_close(operator.H @ v, matrix.conj().T @ v)
    assert_close(operator.T @ v[:, 0], matrix.T @ v[:, 0])
