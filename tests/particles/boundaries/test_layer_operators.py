"""A layer potential as an operator: its matrix and adjoint, its fast sum, and its arrays."""

import pickle
from functools import partial

import numpy as np
import pytest

import kernelgen as kg

CURVE = kg.Curve.from_function(lambda t: 2 * np.cos(2 * np.pi * t) + 1j * np.sin(2 * np.pi * t), 24)
N = len(CURVE.nodes)
DOUBLE_LAYER = kg.laplace(2).double_layer()
#: Complex, and neither square nor symmetric.
MATRIX = kg.Kernel([["log(r)", "I*d0/r**2"], ["x0", "d1/r**2"], ["1", "y1*log(r)"]], 2)
#: Several crowd around each of some nodes.
NEAR = np.vstack([CURVE.nodes[::7] + h * CURVE.normals[::7] for h in (0, 1e-10, -1e-6, 0.3)])


def error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("method", [{"tolerance": 1e-10}, {"order": 8}], ids=str)
@pytest.mark.parametrize("kernel", [DOUBLE_LAYER, pytest.param(MATRIX, marks=pytest.mark.slow)])
def test_the_matrix_the_product_and_the_adjoint_agree(kernel, method, device, random):
    layer = kg.LayerPotential(kernel, CURVE, **method, device=device)
    for place in {"side": "average"}, {"side": "exterior", "targets": NEAR}:
        matrix, operator = layer.matrix(**place), layer.as_linear_operator(**place)
        assert matrix.shape == operator.shape and matrix.dtype == operator.dtype
        u, v = (random.standard_normal(n) for n in matrix.shape)
        assert error(operator @ v, matrix @ v) < 1e-12
        assert error(operator.H @ u, matrix.conj().T @ u) < 1e-12


def test_the_matrix_has_gausss_law_in_any_chunks(chunks_of):
    chunks_of(50)
    matrix = kg.LayerPotential(DOUBLE_LAYER, CURVE, tolerance=1e-10).matrix(targets=NEAR)
    assert abs(matrix.sum(axis=1) + np.repeat([1, 0, 1, 0], len(NEAR) // 4)).max() < 1e-10


@pytest.mark.slow
def test_the_fast_sum_is_linear_and_repeats(deep_trees, launches, device, random):
    layer = kg.LayerPotential(DOUBLE_LAYER, CURVE, tolerance=1e-8, device=device)
    matrix, operator = layer.matrix(targets=NEAR), layer.as_linear_operator(targets=NEAR)
    u, (v, w) = random.standard_normal(len(NEAR)), random.standard_normal((2, N))
    assert error(operator @ v, matrix @ v) < 1e-8 and error(operator.T @ u, matrix.T @ u) < 1e-8
    assert "ProductsSpec" in {launch.kernel for launch in launches}
    assert np.array_equal(operator @ v, operator @ v)
    assert error(operator @ (v + 3 * w), operator @ v + 3 * (operator @ w)) < 1e-13


def test_a_bound_call_runs_no_quadrature(launches):
    bound = kg.LayerPotential(DOUBLE_LAYER, CURVE).bind()
    launches.clear()
    assert error(bound(np.ones(N)), -np.ones(N)) < 1e-6
    assert [launch.kernel for launch in launches] == ["_Upsample", "SumSpec", "CorrectSpec"]


def test_single_precision_several_densities_and_out():
    layer, out = kg.LayerPotential(DOUBLE_LAYER, CURVE), np.empty(N, "f4")
    assert layer(np.ones(N, "f4"), out=out) is out and abs(out + 1).max() < 1e-6
    found = layer(np.ones((N, 2), "f4") * np.array([1, 2j], "c8"))
    assert found.dtype == np.complex64 and abs(found + np.array([1, 2j])).max() < 2e-6


def test_no_targets_far_targets_and_bad_ones():
    layer, ones = kg.LayerPotential(DOUBLE_LAYER, CURVE), np.ones(N)
    assert layer(ones, targets=[]).shape == (0,) and layer.matrix(targets=[]).shape == (0, N)
    assert abs(layer(ones, targets=[(50, 0)])) < 1e-12
    with pytest.raises(kg.InputError, match="target 1 has a coordinate that is not finite"):
        layer(ones, targets=[(0, 0), (np.nan, 0)])
    with pytest.raises(kg.InputError, match="one row for each of the curve's nodes"):
        layer(ones[1:])


def test_pickles_and_progress(chunks_of):
    layer, shares = kg.LayerPotential(DOUBLE_LAYER, CURVE, tolerance=1e-7), []
    assert repr(layer).endswith("tolerance=1e-07)")
    assert error(pickle.loads(pickle.dumps(layer.bind()))(np.ones(N)), -np.ones(N)) < 1e-7
    operator = pickle.loads(pickle.dumps(layer.as_linear_operator()))
    assert error(operator.T @ CURVE.weights, layer.matrix().T @ CURVE.weights) < 1e-7
    chunks_of(100)
    for run in partial(layer, np.ones(N)), layer.bind:
        shares.clear()
        run(progress=shares.append)
        assert shares == sorted(shares) and shares[-1] == 1 and len({*shares}) > 5


@pytest.mark.slow
def test_inspection(device):
    layer = kg.LayerPotential(DOUBLE_LAYER, CURVE, device=device)
    layer.verify()
    assert "near_integrals" in layer.source("cuda")
    assert layer.cost().operations > N * N


@pytest.mark.gpu
def test_a_density_on_the_gpu_stays_there(cupy):
    bound = kg.LayerPotential(DOUBLE_LAYER, CURVE, tolerance=1e-9, device="cuda").bind()
    found = bound(cupy.ones(N))
    assert isinstance(found, cupy.ndarray) and abs(found + 1).max() < 1e-9
