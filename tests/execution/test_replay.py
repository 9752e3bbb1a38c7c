"""A small call that recalls the checks of an earlier one gives its own result."""

import pickle

import numpy as np
import pytest
from support import assert_close, coulomb, gaps, particles

import kernelgen as kg
from kernelgen.execution.executor import Executor
from kernelgen.particles.operators.arguments.inputs import PairInputs


def test_a_repeated_call_is_not_checked_again(device, random, monkeypatch):
    op = kg.P2P(kg.laplace(3), device=device)
    earlier = particles(random)
    op(*earlier)
    result = op(*earlier)
    x, y, q = particles(random)
    monkeypatch.setattr(PairInputs, "__init__", None)
    assert_close(op(x, y, q), coulomb(x, y, q))
    assert_close(result, coulomb(*earlier))


def test_calls_that_differ_in_anything_are_told_apart(random):
    op = kg.P2P(kg.Kernel("a*m/r", 3, source_data={"m": 1}))
    x, y, q = particles(random, 20, 20)
    m = y[:, :1].copy()
    calls = [
        (x, x, q, m, 2.0),
        (x, y, q, m, 2.0),
        (x, y, q, m, 3),
        (x, y, q, m, 2 + 0j),
        (x[:7], y, q, m, 2.0),
        (np.asfortranarray(x), y, q, m, 2.0),
        (x, y.astype(">f8"), q, m, 2.0),
        (x, y.astype("f4"), q, m, 2.0),
        (x, y, np.tile(m, 17), m, 2.0),
    ]
    for targets, sources, strengths, masses, a in calls * 2:
        result = op(targets, sources, strengths, m=masses, a=a)
        r = gaps(targets, sources)[1]
        assert_close(result, a * masses.T / np.where(r, r, np.inf) @ strengths)
        assert np.iscomplexobj(result) == isinstance(a, complex)


def test_a_parameter_keeps_the_sign_of_its_zero():
    op, x = kg.P2P(kg.Kernel("atan2(a, d0)", 2)), np.ones((1, 2))
    angles = [op(-x, x, a=a)[0] for a in (0.0, 0.0, -0.0)]
    np.testing.assert_allclose(angles, [np.pi, np.pi, -np.pi])


def test_indices_are_checked_in_every_call(random):
    op, x = kg.P2P(kg.laplace(3), exclude_self=True), random.random((3, 3))
    for _ in range(2):
        op(x, x, target_to_source=np.arange(3))
    with pytest.raises(kg.InputError, match="index 3"):
        op(x, x, target_to_source=np.arange(3) + 1)


def test_a_used_operator_pickles_and_follows_the_environment(random, monkeypatch):
    op, points = kg.P2P(kg.laplace(3)), particles(random)
    for _ in range(2):
        op(*points)
    assert_close(pickle.loads(pickle.dumps(op))(*points), coulomb(*points))
    monkeypatch.setenv("KERNELGEN_DEVICE", "opencl:99:0")
    with pytest.raises(kg.DeviceError, match="no working device"):
        op(*points)


def test_one_array_passed_twice_is_not_taken_for_two(random):
    op, (x, y, q) = kg.P2P(kg.laplace(3)), particles(random, 20, 20)
    for targets, sources in [(x, x), (x, x), (x, y), (y, x), (y, y)]:
        assert_close(op(targets, sources, q), coulomb(targets, sources, q))


def test_other_operators_are_replayed_too(device, random, monkeypatch):
    product, f = kg.Contraction("ij,j", device=device), kg.EscapeTime("z**2 + c", device=device)
    for _ in range(2):
        a, b = random.random((5, 7)), random.random(7)
        assert_close(product(a, b), a @ b)
        assert f(np.array([0j, 1, 3]), 9).tolist() == [9, 3, 1]
        monkeypatch.setattr(Executor, "run", None)


@pytest.mark.gpu
def test_tensors_are_replayed_on_their_own_stream(cupy, random, monkeypatch):
    torch = pytest.importorskip("torch")
    op, arrays = kg.P2P(kg.laplace(3), device="cuda"), particles(random, 10, 5000)
    x, y, q = (torch.as_tensor(array, device="cuda") for array in arrays)
    bound, exact = op.bind(x, y), coulomb(*arrays)
    op(x, y, q), bound(q)
    with pytest.raises(kg.InputError, match="gradient"):
        bound(q.clone().requires_grad_())
    assert op(x, y, q.clone().requires_grad_()).requires_grad
    assert_close(op(x, y, q._neg_view()).cpu().numpy(), -exact)

    monkeypatch.setattr(Executor, "run", None)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        later = torch.zeros_like(q)
        torch.cuda._sleep(100_000_000)
        later += 2 * q
        for result in op(x, y, later), bound(later):
            assert_close(result.cpu().numpy(), 2 * exact)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = bound(q)
    q *= 3
    graph.replay()
    assert_close(result.cpu().numpy(), 3 * exact)
