"""Integers that the call's precision cannot hold."""

import numpy as np
import pyopencl.array as cl_array
import pytest
from support import CPU, assert_close

import kernelgen as kg

OTHERS = "Piecewise((0, mi == mj), (1/r, True))"


def kernel(formula):
    return kg.Kernel(formula, 1, target_data={"mi": 1}, source_data={"mj": 1})


@pytest.mark.parametrize(
    "ids",
    [
        np.int32([2**24, 2**24 + 1]),
        np.int64([-(2**62), 1 - 2**62]),
        np.uint64([2**64 - 2, 2**64 - 1]),
        [2**53, 2**53 + 1],
    ],
)
def test_large_labels_stay_apart(ids, dtype):
    x = np.array([0, 1], dtype)
    result = kg.P2P(kernel(OTHERS))(x, x, mi=ids, mj=ids)
    assert result.dtype == dtype
    assert_close(result, [1, 1])


def test_labels_in_the_other_forms_of_a_sum(queue):
    x, ids = np.float32([0, 1]), np.array([2**60, 2**60 + 1])
    operator, data = kg.P2P(kernel(OTHERS)), {"mi": ids, "mj": ids}
    assert_close(operator.matrix(x, x, **data), 1 - np.eye(2))
    assert_close(operator.as_linear_operator(x, x, **data).H @ x, [1, 0])
    assert_close(kg.NearField(kernel(OTHERS), 2)(x, x, **data), [1, 1])
    x, ids = (cl_array.to_device(queue, array) for array in (x, ids))
    assert_close(operator(x, x, mi=ids, mj=ids).get(), [1, 1])


def test_labels_keep_their_order_and_meet_constants_and_parameters():
    formula = "Piecewise((7, mj == -1), (5, mj == chosen), (1, mi < mj), (0, True))"
    x, ids = np.float32([0, 1, 2, 3]), np.array([2**60 + 1, -1, 2**60, 2**60 + 2])
    result = kg.P2P(kernel(formula)).matrix(x, x, mi=ids, mj=ids, chosen=2**60 + 2)
    assert result.tolist() == [[0, 7, 0, 5], [1, 7, 1, 5], [1, 7, 0, 5], [0, 7, 0, 5]]


def test_differences_of_times_in_nanoseconds():
    steps = np.array([0, 1, 3])
    x, times = np.float32(steps), 1_700_000_000 * 10**9 + steps
    result = kg.P2P(kernel("(mi - mj)**2"))(x, x, mi=times, mj=times)
    assert result.tolist() == [10, 5, 13]


def test_other_arithmetic_runs_in_float64_and_keeps_the_type_of_the_result(queue):
    operator = kg.P2P(kernel("mi - 2*floor(mj/2)"))
    x, ids = np.float32([0, 1]), np.array([2**40, 2**40 + 1])
    out = np.empty(2, np.float32)
    assert operator(x, x, mi=ids, mj=ids, out=out).tolist() == [0, 2]
    linear = operator.as_linear_operator(x, x, mi=ids, mj=ids)
    assert linear.dtype == (linear @ x).dtype == np.float32
    result = operator(cl_array.to_device(queue, x), x, mi=ids, mj=ids).get()
    assert (result.dtype, result.tolist()) == (np.float32, [0, 2])
    with pytest.raises(kg.InputError, match=f"integer {2**60 + 1}, which float64 cannot hold"):
        operator(x, x, mi=ids - 2**40 + 2**60, mj=ids)


def test_a_mere_factor_is_rounded():
    x, masses = np.float32([0, 1]), np.array([2**60 + 1, 2**61 + 1])
    operator = kg.P2P(kernel("mi * mj / 1e30"))
    assert "double" not in operator.source("opencl", x, x, mi=masses, mj=masses)
    assert_close(operator(x, x, mi=masses, mj=masses), masses * 3.0 * 2**60 / 1e30)


def test_integer_points():
    x, operator = np.array([2**24, 2**24 + 1]), kg.P2P(kg.Kernel("1/r", 1))
    result = operator(x, x, np.float32([1, 2]))
    assert result.dtype == np.float32
    assert_close(result, [2, 1])
    with pytest.raises(kg.InputError, match="targets has the integer"):
        operator(x + 2**60, x)


def test_labels_in_a_backward_pass():
    torch = pytest.importorskip("torch")
    x, ids = torch.tensor([0.0, 1.0], requires_grad=True), torch.tensor([2**60, 2**60 + 1])
    result = kg.P2P(kernel(OTHERS))(x, x, mi=ids, mj=ids.numpy())
    result.sum().backward()
    assert result.dtype == torch.float32
    assert_close(x.grad.numpy(), [2, -2])


@pytest.mark.slow
def test_large_integers_in_long_vectors_and_in_tables():
    declared = {"target_data": {"a": 20}, "source_data": {"b": 20}, "shared_data": {"c": (1, 2)}}
    G = kg.Kernel(["sum(where(a != b, 1, 0))", "c[0, 1] - c[0, 0]"], 1, **declared)
    x, a, operator = np.float32([0]), np.full((1, 20), 2**30), kg.P2P(G, device=CPU)
    assert np.array_equal(operator(x, x, a=a, b=a + 1, c=[[0, 1]]), [[20, 1]])
    assert np.array_equal(operator(x, x, a=0 * a, b=0 * a, c=[[2**30, 2**30 + 1]]), [[0, 1]])
