"""Gradients through P2P, against torch's finite differences."""

import numpy as np
import pytest
from support import assert_close

import kernelgen as kg

torch = pytest.importorskip("torch")
gradcheck, gradgradcheck = torch.autograd.gradcheck, torch.autograd.gradgradcheck


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def leaf(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float64):
        return (
            (0.5 + torch.rand(shape, dtype=dtype, generator=generator))
            .to(request.param)
            .requires_grad_()
        )

    return make


@pytest.mark.slow
def test_a_sum_to_second_order_in_everything(leaf):
    operator = kg.P2P(kg.Kernel("m*exp(-a*r)/h", 2, source_data={"m": 1}, target_data={"h": 1}))
    inputs = leaf(3, 2), leaf(4, 2), leaf(4), leaf(4), leaf(3), leaf()

    def f(x, y, q, m, h, a):
        return operator(x, y, q, m=m, h=h, a=a)

    assert f(*inputs).device == inputs[0].device
    assert gradcheck(f, inputs)
    assert gradgradcheck(f, inputs)


@pytest.mark.slow
def test_logsumexp_to_second_order(leaf):
    operator = kg.P2P(kg.Kernel("-a*r**2", 1), reduction="logsumexp")
    inputs = leaf(3), leaf(4), leaf(4), leaf()
    assert gradcheck(lambda x, y, w, a: operator(x, y, w, a=a), inputs)
    assert gradgradcheck(lambda x, y, w, a: operator(x, y, w, a=a), inputs)


@pytest.mark.slow
def test_complex_values_and_pairs_that_coincide(leaf):
    operator = kg.P2P(kg.helmholtz(3))
    inputs = leaf(3, 3), leaf(3, dtype=torch.complex128), leaf(dtype=torch.complex128)
    assert gradcheck(lambda x, q, k: operator(x, x, q, k=k), inputs)


def test_matrices_right_hand_sides_and_listed_exclusions(leaf):
    G = kg.Kernel([["r**2", "d0"], ["exp(-r)", "1"]], 2)
    operator, y = kg.P2P(G, exclude_self=True), np.arange(6.0).reshape(3, 2)
    assert gradcheck(
        lambda a, b, q: operator((a, b), y, q, target_to_source=[2, 2]),
        (leaf(2), leaf(2), leaf(3, 2, 2)),
    )


@pytest.mark.slow
def test_the_matrix_exponential_to_second_order(leaf):
    a = leaf(2, 2, 2, dtype=torch.complex128)
    assert gradcheck(kg.linalg.expm, a)
    assert gradgradcheck(kg.linalg.expm, a)


def test_a_kink_at_coincident_points_has_a_finite_gradient(leaf):
    x, q = leaf(5, 2), leaf(5)
    kg.P2P(kg.Kernel("exp(-r)", 2))(x, x, q).sum().backward()
    twin = x.detach().clone().requires_grad_()
    (torch.exp(-torch.cdist(twin, twin)) @ q.detach()).sum().backward()
    assert_close(x.grad.cpu().numpy(), twin.grad.cpu().numpy())


@pytest.mark.parametrize(
    "call",
    [
        lambda x: kg.P2P(kg.laplace(2)).entries(x, x, [0], [1]),
        lambda x: kg.P2P(kg.laplace(2))(x, x, out=torch.empty(3)),
        lambda x: kg.NearField(kg.laplace(2), 1).matrix(x, x),
        lambda x: kg.QBX(kg.helmholtz(2), 2)(x.detach(), x.detach(), centers=x.detach(), k=x[0, 0]),
        lambda x: kg.EscapeTime("z**2 + c")(x),
    ],
)
def test_an_operator_with_no_gradient_says_so(call):
    with pytest.raises(kg.InputError, match="requires a gradient"):
        call(torch.ones(3, 2, requires_grad=True))
