"""`bind` keeps a call's geometry on the device."""

import array
import pickle

import numpy as np
import pyopencl.array as cl_array
import pytest
from support import assert_close, coulomb, gaps, particles

import kernelgen as kg
from kernelgen.runtime.opencl import OpenCLBackend

CIRCLE = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=16)


def test_a_bound_sum_has_its_own_points(device, dtype, random):
    x, y, q = particles(random, dtype=dtype)
    matrix = coulomb(x, y, np.eye(len(y)))
    bound = kg.P2P(kg.laplace(3), device=device).bind(x, y)
    x[...], y[...] = 0, 0
    for strengths in q, q, 2 * q, np.repeat(q, 2)[::2], q.astype(float):
        assert bound(strengths).dtype == dtype
        assert_close(bound(strengths), matrix @ strengths)
    out = np.empty(len(x), dtype)
    assert bound(q, out=out) is out
    assert_close(out, matrix @ q)
    assert_close(pickle.loads(pickle.dumps(bound))(q), matrix @ q)
    with pytest.raises(kg.InputError, match="one row for each of the 150 sources"):
        bound(q[1:])


def test_parameters_data_exclusions_and_lists_are_bound(random):
    (x, y, q), listed = particles(random), np.arange(37) + 2
    G = kg.Kernel("a*m*r", 3, source_data={"m": 1})
    op = kg.P2P([G, kg.Kernel("r", 3)], exclude_self=True)
    bound = op.bind(tuple(x.T), y, target_to_source=listed, parameters={"a": 2j}, m=y[:, 0])
    r = gaps(x, y)[1]
    r[range(37), listed] = 0
    first, second = bound(strengths_each=[q, None])
    assert_close(first, 2j * r @ (y[:, 0] * q))
    assert_close(second, r.sum(axis=1))
    with pytest.raises(kg.InputError, match="index 150"):
        op.bind(x, y, target_to_source=listed + 112, a=1, m=q)


def test_a_bound_near_field_neither_sorts_nor_copies(queue, random, launches, monkeypatch):
    x, y, q = particles(random, 300, 400)
    points = [cl_array.to_device(queue, each) for each in (x, y)]
    bound = kg.NearField(kg.Kernel("r", 3), 0.3).bind(*points)
    strengths = cl_array.to_device(queue, q)
    launches.clear()
    for method in "sort", "scan", "upload", "download", "extremes":
        monkeypatch.setattr(OpenCLBackend, method, None)
    r = gaps(x, y)[1]
    assert_close(bound(strengths).get(), np.where(r <= 0.3, r, 0) @ q)
    assert_close(bound().get(), np.where(r <= 0.3, r, 0).sum(axis=1))
    assert [each.kernel for each in launches] == ["NearSumSpec"] * 2


def test_the_result_is_of_the_strengths_kind(queue, random):
    x, y, q = particles(random)
    bound = kg.P2P(kg.laplace(3)).bind(cl_array.to_device(queue, x), y)
    for _ in range(2):
        assert_close(bound(q), coulomb(x, y, q))
        assert_close(bound(cl_array.to_device(queue, q)).get(), coulomb(x, y, q))


def test_strengths_on_another_context_are_refused(queue, random):
    x, y, q = particles(random)
    bound = kg.P2P(kg.laplace(3)).bind(cl_array.to_device(queue, x), y)
    context = type(queue.context)([queue.device])
    with pytest.raises(kg.InputError, match="another device or context"):
        bound(cl_array.to_device(type(queue)(context), q))


def test_an_expansion_is_checked_once(device, random, launches):
    _, y, q = particles(random, dim=2)
    series, x = kg.QBX(kg.laplace(2), 4, device=device), np.array([[3.0, 3.0]])
    with pytest.raises(kg.InputError, match="diverges for target 0"):
        series.bind(x, y, centers=y[:1])
    bound = series.bind(x, y, centers=x)
    launches.clear()
    assert_close(bound(q), -np.log(gaps(x, y)[1]) @ q / (2 * np.pi))
    assert len(launches) == 1


@pytest.mark.parametrize(("side", "share"), [("interior", -1), ("average", -0.5)])
def test_a_bound_layer_potential_stays_on_the_device(side, share, queue, monkeypatch):
    layer = kg.LayerPotential(kg.laplace(2).double_layer(), CIRCLE, 4, device=queue)
    bound, density = layer.bind(side), cl_array.to_device(queue, np.ones(128))
    for method in "upload", "download":
        monkeypatch.setattr(OpenCLBackend, method, None)
    for factor in 1, 2, 3:
        assert_close(bound(factor * density).get(), np.full(128, factor * share), 1e-10)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors_are_bound(place, random):
    torch = pytest.importorskip("torch")
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")
    arrays = particles(random, 300, 400)
    x, y, q = (torch.tensor(each, device=place) for each in arrays)
    bound = kg.NearField(kg.laplace(3), 2, device=place).bind(x, y)
    x *= 0
    for _ in range(2):
        assert_close(bound(q).cpu().numpy(), coulomb(*arrays))
        assert_close(bound(arrays[2]), coulomb(*arrays))


def test_any_array_like_is_copied():
    points = array.array("d", [0, 1])
    matrix = kg.P2P(kg.Kernel("r", 1)).as_linear_operator(points, [3.0])
    points[0] = 100
    assert (matrix @ np.ones(1)).tolist() == [3, 2]
