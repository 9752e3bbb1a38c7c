"""Derivatives of batches, reductions, matrices and long vectors, against torch's own."""

import pytest
from support import assert_close

import kernelgen as kg

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def draw(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float64):
        return (0.5 + torch.rand(shape, dtype=dtype, generator=generator)).to(request.param)

    return make


def gaps(x, y):
    return x[..., :, None, :] - y[..., None, :, :]


def distances(x, y):
    return gaps(x, y).norm(dim=-1)


def check(ours, theirs, *inputs, forward=False, second=False):
    """The value and the gradients of one loss, and if asked the tangent and second derivatives."""

    def derivatives(function):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        result = function(*leaves)
        weights = torch.arange(1, 1 + result.numel()).reshape(result.shape).to(result).cos()
        found = torch.autograd.grad((result * weights).real.sum(), leaves, create_graph=second)
        if second:
            found += torch.autograd.grad(sum(g.abs().square().sum() for g in found), leaves)
        if forward:
            found += (torch.func.jvp(function, inputs, tuple(t.sin() for t in inputs))[1],)
        return [tensor.detach().resolve_conj().cpu().numpy() for tensor in (result, *found)]

    for result, expected in zip(derivatives(ours), derivatives(theirs), strict=True):
        assert_close(result, expected, 1e-12)


@pytest.mark.parametrize("dim", [2, 20])
@pytest.mark.slow
def test_a_vector_parameter(draw, dim):
    operator = kg.P2P(kg.Kernel("exp(-k * sqnorm(d / s))", dim, shared_data={"s": dim}))
    check(
        lambda x, y, q, s, k: operator(x, y, q, s=s, k=k),
        lambda x, y, q, s, k: (-k * (gaps(x, y) / s).square().sum(-1)).exp() @ q,
        *(draw(5, dim), draw(7, dim), draw(7), draw(dim), draw(1)),
        forward=True,
    )


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.slow
def test_a_table(draw, size):
    types = {"target_data": {"ti": int}, "source_data": {"tj": int}}
    operator = kg.P2P(kg.Kernel("(r * a[ti, tj])**2", 2, shared_data={"a": (size, size)}, **types))
    ti, tj = ((draw(n) * 1000).long() % size for n in (9, 11))
    check(
        lambda x, y, a: operator(x, y, a=a, ti=ti, tj=tj),
        lambda x, y, a: (distances(x, y) * a[ti[:, None], tj]).square().sum(1),
        *(draw(9, 2), draw(11, 2), draw(size, size)),
        forward=True,
    )


@pytest.mark.parametrize(("dim", "sides"), [(2, 3), (64, 32)])
@pytest.mark.slow
def test_attention_over_a_batch(draw, dim, sides):
    operator = kg.P2P(kg.Kernel("dot(x, y) / 8", dim), reduction="softmax")
    inputs = draw(2, 12, dim), draw(9, dim), draw(2, 9, sides)
    check(operator, lambda x, y, v: (x @ y.mT / 8).softmax(-1) @ v, *inputs, forward=dim == 2)


@pytest.mark.parametrize("dim", [2, 20])
@pytest.mark.slow
def test_the_nearest_few(draw, dim):
    operator = kg.P2P(kg.Kernel("k * r", dim), reduction=("min", "argmin"), count=3)
    check(
        lambda x, y, k: operator(x, y, k=k)[0],
        lambda x, y, k: (k * distances(x, y)).topk(3, largest=False)[0],
        *(draw(2, 5, dim), draw(7, dim), draw()),
    )


@pytest.mark.slow
def test_the_greatest_of_a_column_and_a_target_with_no_pair(draw):
    operator = kg.P2P(kg.Kernel(["r", "-r"], 2), reduction="max", exclude_self=True)
    x = draw(4, 2).requires_grad_()
    r = distances(x, x) + torch.diag(x.new_full([4], torch.nan))
    assert torch.allclose(operator(x, x), torch.stack([r, -r], 2).nan_to_num(-9).amax(1))
    alone = operator(x[:1], x[:1])
    assert (alone == -torch.inf).all() and not torch.autograd.grad(alone.sum(), x)[0].any()


@pytest.mark.parametrize("dim", [2, 20])
@pytest.mark.slow
def test_a_matrix(draw, dim):
    operator = kg.P2P(
        kg.Kernel([["exp(I*k*r)", "m * x0"]], dim, source_data={"m": 1}), exclude_self=True
    )

    def theirs(x, y, m, k):
        blocks = torch.broadcast_tensors((1j * k * distances(x, y)).exp(), x[..., :1] * m)
        return (torch.stack(blocks, -1) * (1 - torch.eye(4, 5).to(x))[..., None]).flatten(-2)

    check(
        lambda x, y, m, k: operator.matrix(x, y, m=m, k=k),
        theirs,
        *(draw(2, 4, dim), draw(5, dim), draw(5), draw()),
        forward=True,
    )


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.slow
def test_a_norm_of_data_that_meet_themselves(draw, width):
    G = kg.Kernel("exp(-norm(a - b))", 1, target_data={"a": width}, source_data={"b": width})
    x = draw(5)
    check(
        lambda v: kg.P2P(G)(x, x, a=v, b=v),
        lambda v: (-distances(v, v)).exp().sum(1),
        draw(5, width),
    )


def test_a_ragged_batch(draw):
    i, j = torch.tensor([0, 0, 0, 2, 2]), torch.tensor([0, 0, 1, 2, 2, 2])
    operator, same = kg.P2P(kg.Kernel("r", 2)), (i[:, None] == j).to(draw(1))
    check(
        lambda x, y, q: operator(x, y, q, target_batch=i, source_batch=j),
        lambda x, y, q: same * distances(x, y) @ q,
        *(draw(5, 2), draw(6, 2), draw(6)),
    )


def test_vmap_is_one_launch(draw, launches):
    x, y, q = draw(12, 6, 2), draw(9, 2), draw(6, 9)
    operator, r = kg.P2P(kg.Kernel("r", 2)), distances(x.transpose(0, 1), y)
    assert torch.allclose(torch.vmap(operator, (1, None, 0))(x, y, q), (r * q[:, None]).sum(-1))
    assert torch.allclose(torch.vmap(operator, (None, None, 0))(x[:, 0], y, q), q @ r[0].T)
    nearest = kg.P2P(kg.Kernel("r", 2), reduction="argmin")
    assert torch.equal(torch.vmap(nearest, (1, None))(x, y), r.argmin(-1))
    assert len(launches) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("dot(x, y) / norm(x) * y3", lambda x, y: x @ y.T / x.norm(dim=1)[:, None] * y[:, 3]),
        ("vector(d * exp(-r))", lambda x, y: (gaps(x, y) * (-distances(x, y)).exp()[..., None]).mT),
        (
            "sum(Abs(d - x * dot(x, y) / 20)**3)",
            lambda x, y: (gaps(x, y) - x[:, None] * (x @ y.T / 20)[..., None]).abs().pow(3).sum(-1),
        ),
    ],
)
def test_long_vectors_to_second_order(draw, text, formula):
    inputs = draw(5, 18), draw(7, 18), draw(7, 2)
    operator = kg.P2P(kg.Kernel(text, 18))
    check(operator, lambda x, y, q: formula(x, y) @ q, *inputs, forward=True, second=True)


@pytest.mark.slow
def test_softmax_min_and_matrix_to_second_order(draw):
    G, inputs = kg.Kernel("-r", 2), (draw(5, 2), draw(7, 2))
    options = {"forward": True, "second": True}
    softmax = kg.P2P(G, reduction="softmax")
    check(softmax, lambda x, y, v: (-distances(x, y)).softmax(1) @ v, *inputs, draw(7), **options)
    check(kg.P2P(G, reduction="min"), lambda x, y: -distances(x, y).amax(1), *inputs, **options)
    check(kg.P2P(G).matrix, lambda x, y: -distances(x, y), *inputs, **options)


@pytest.mark.slow
def test_complex_long_vectors(draw):
    operator = kg.P2P(kg.Kernel("dot(d, v) * norm(v * x)", 17, source_data={"v": 17}))
    check(
        lambda x, y, v: operator(x, y, v=v),
        lambda x, y, v: ((gaps(x, y) * v).sum(-1) * (v * x[:, None]).norm(dim=-1)).sum(1),
        *(draw(4, 17), draw(6, 17), draw(6, 17, dtype=torch.complex128)),
        forward=True,
    )


@pytest.mark.slow
def test_a_column_of_many_rows(draw):
    operator = kg.P2P(kg.Kernel([f"{k} * d0" for k in range(70)], 1))
    factors = torch.arange(70).to(draw(1))
    check(
        operator,
        lambda x, y, q: ((x[:, None] - y) @ q)[:, None] * factors,
        draw(4),
        draw(6),
        draw(6),
    )


@pytest.mark.slow
def test_a_long_dot_product_that_is_spelled_out(draw):
    text = " + ".join(f"a{k} * b{k}" for k in range(64))
    declared = {"target_data": {"a": 64}, "source_data": {"b": 64}}
    operator = kg.P2P(kg.Kernel(f"exp(({text}) / 64) * a3 * r", 1, **declared))
    check(
        lambda x, y, a, b: operator(x, y, a=a, b=b),
        lambda x, y, a, b: ((a @ b.T / 64).exp() * distances(x, y)).sum(1) * a[:, 3],
        *(draw(4, 1), draw(6, 1), draw(4, 64), draw(6, 64)),
    )
