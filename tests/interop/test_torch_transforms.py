"""Forward mode, `torch.func`, `torch.compile` and unusual tensors: each works, or is refused."""

import numpy as np
import pytest
from support import assert_close, run_python

import kernelgen as kg

torch = pytest.importorskip("torch")
forward_ad, func = torch.autograd.forward_ad, torch.func

GAUSSIAN = kg.Kernel("exp(-a*r**2)", 2)


def gaussian(x, y, q, a):
    return torch.exp(-a * (x[:, None] - y).square().sum(2)) @ q


def assert_same(result, expected, tolerance=1e-12):
    assert (result.dtype, result.device) == (expected.dtype, expected.device)
    assert_close(result.detach().cpu().numpy(), expected.detach().cpu().numpy(), tolerance)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def rand(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=torch.float64: torch.rand(
        shape, dtype=dtype, generator=generator
    ).to(request.param)


@pytest.fixture
def ours():
    operator = kg.P2P(GAUSSIAN)
    return lambda x, y, q, a: operator(x, y, q, a=a)


@pytest.fixture
def inputs(rand):
    return rand(3, 2), rand(4, 2), rand(4), rand()


def test_forward_mode_gives_a_sums_tangent(ours, inputs, rand):
    tangents = tuple(rand(*tensor.shape) for tensor in inputs)
    expected = func.jvp(gaussian, inputs, tangents)[1]
    assert_same(func.jvp(ours, inputs, tangents)[1], expected)
    with forward_ad.dual_level(), torch.no_grad():
        dual = ours(*map(forward_ad.make_dual, inputs, tangents))
        assert_same(forward_ad.unpack_dual(dual).tangent, expected)


def test_a_list_of_dual_numbers_keeps_its_tangents(ours, inputs):
    x, y, q, a = inputs
    with forward_ad.dual_level():
        strengths = list(forward_ad.make_dual(q, 2 * q))
        assert_same(forward_ad.unpack_dual(ours(x, y, strengths, a)).tangent, 2 * gaussian(*inputs))
        with pytest.raises(kg.InputError, match="tangent"):
            kg.P2P(GAUSSIAN).bind(x, y, a=1)(strengths)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["logsumexp", "complex", "matrix"])
def test_tangents_agree_with_finite_differences(kind, rand):
    if kind == "logsumexp":
        operator = kg.P2P(kg.Kernel("-r**2", 1), reduction="logsumexp")
        inputs = rand(3), rand(4), rand(4)
    elif kind == "complex":
        inputs = rand(3, 3), rand(3, dtype=torch.complex128), rand(dtype=torch.complex128)

        def operator(x, q, k):
            return kg.P2P(kg.helmholtz(3))(x, x, q, k=k)
    else:
        summation = kg.P2P(kg.Kernel([["r**2", "d0"], ["d0**3", "1"]], 1), exclude_self=True)
        inputs = rand(2), rand(3, 2, 2)

        def operator(x, q):
            return summation(x, np.arange(3.0), q, target_to_source=[2, 0])

    inputs = [tensor.requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(
        operator, inputs, check_forward_ad=True, check_backward_ad=False, fast_mode=True
    )


@pytest.mark.slow
def test_grad_vmap_and_jacobians_of_a_sum(ours, inputs, rand):
    x, y, q, a = inputs
    batch = rand(3, 5, 2), y, rand(5, 4), a
    for transformed in (
        lambda f: func.grad(lambda x: f(x, y, q, a).square().sum())(x),
        lambda f: func.jacrev(f)(*inputs),
        lambda f: func.jacfwd(f)(*inputs),
        lambda f: func.vmap(f, (1, None, 0, None))(*batch),
        lambda f: func.vmap(func.grad(lambda *t: f(*t).sum()), (1, None, 0, None))(*batch),
    ):
        assert_same(transformed(ours), transformed(gaussian))


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
@pytest.mark.slow
def test_second_derivatives_in_any_mode(ours, inputs, outer, inner, rand):
    x, y, q, a = inputs

    def second(f, at):
        return outer(inner(f))(at)

    assert_same(*(second(lambda a, f=f: f(x, y, q, a), a) for f in (ours, gaussian)))

    # A power series, since not all of torch's own modes nest.
    def series(m):
        term = total = torch.eye(2, dtype=m.dtype, device=m.device)
        for k in range(1, 25):
            term = term @ m / k
            total = total + term
        return total

    m = rand(2, 2)
    assert_same(*(second(lambda a, f=f: f(a * m + m.T), a) for f in (kg.linalg.expm, series)))


@pytest.mark.slow
def test_the_exponential_in_forward_mode_and_in_batches(rand):
    a, e = rand(3, 2, 2), rand(3, 2, 2)
    with forward_ad.dual_level():
        ours, theirs = (
            forward_ad.unpack_dual(f(forward_ad.make_dual(a, e))).tangent
            for f in (kg.linalg.expm, torch.linalg.matrix_exp)
        )
        assert_same(ours, theirs)
    assert_same(func.vmap(kg.linalg.expm, 2)(a.movedim(0, 2)), torch.linalg.matrix_exp(a))
    with pytest.raises(kg.InputError, match="square matrix"):
        func.vmap(kg.linalg.expm)(a[0])


CURVE = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=4, order=4)
#: Each takes a 16 x 2 tensor.
WITHOUT_DERIVATIVES = {
    "entries": lambda x: kg.P2P(GAUSSIAN).entries(x, x, [0, 1], [2, 3], a=1),
    "QBX": lambda x: kg.QBX(kg.laplace(2), 2)(x + 3, x, centers=x + 3.1),
    "layer": lambda x: kg.LayerPotential(kg.laplace(2), CURVE, 2)(x[:, 0]),
    "contraction": lambda x: kg.Contraction("ij,kj->ik")(x, x),
    "gemm": lambda x: kg.linalg.gemm(x, x, trans_a="T"),
    "frechet": lambda x: kg.linalg.expm_frechet(x[:2], x[2:4]),
    "FFT": lambda x: kg.FFTPlan(2).forward(x),
    "convolution": lambda x: kg.Convolution("exp(-x**2)")(x),
    "fractal": lambda x: kg.EscapeTime("z**2 + c")(x, 20, output="smooth"),
    "colours": kg.colorize,
}


@pytest.mark.parametrize("name", WITHOUT_DERIVATIVES)
def test_other_operators_refuse_derivatives(name, rand):
    call, x = WITHOUT_DERIVATIVES[name], rand(16, 2)
    with forward_ad.dual_level(), pytest.raises(kg.InputError, match="tangent"):
        call(forward_ad.make_dual(x, x))
    with pytest.raises(kg.InputError, match="requires a gradient"):
        func.grad(lambda x: call(x).sum())(x)
    if name in ("entries", "FFT", "colours"):
        # A tangent of an outer transform is no less one.
        with pytest.raises(kg.InputError, match="tangent"):
            func.jvp(lambda x: func.jvp(lambda t: t * call(x), (x[0, 0],), (x[0, 0],)), (x,), (x,))


@pytest.mark.parametrize("name", ["entries", "gemm", "FFT"])
def test_other_operators_work_in_batches_and_on_constants(name, rand):
    call, x = WITHOUT_DERIVATIVES[name], rand(2, 16, 2)
    assert_same(func.vmap(call)(x), torch.stack([call(x[0]), call(x[1])]))
    gradient = func.grad(lambda x: x[0, 0] * call(x.detach()).abs().sum())(x[0])
    assert_same(gradient[0, 0], call(x[0]).abs().sum())


@pytest.mark.slow
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_compile_before_any_kernel_is_built(place, request, tmp_path):
    if place == "cuda":
        request.getfixturevalue("cupy")
    code = f"""
import torch, kernelgen as kg
def loss(x, total, expm, fft):
    return total(2 * x).sin().sum() + expm(x[:2]).sum() + fft(x.detach()).abs().sum()
def ours(x):
    total = lambda x: kg.P2P(2 * kg.gaussian(2))(x, x, sigma=0.5**0.5)
    return loss(x, total, kg.linalg.expm, kg.FFTPlan(2).forward)
def theirs(x):
    total = lambda x: 2 * torch.exp(-(x[:, None] - x).square().sum(2)).sum(1)
    return loss(x, total, torch.linalg.matrix_exp, torch.fft.rfft)
def step(f, x):
    value = f(x)
    value.backward()
    return value
compiled = torch.compile(step, backend="aot_eager")
for n in (5, 7):
    x = torch.rand(n, 2, dtype=torch.float64, device={place!r})
    a, b = x.clone().requires_grad_(), x.clone().requires_grad_()
    print(torch.allclose(compiled(ours, a), step(theirs, b)), torch.allclose(a.grad, b.grad))
"""
    assert run_python(code, KERNELGEN_CACHE_DIR=tmp_path).split() == ["True"] * 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_tensors_with_no_plain_memory_are_refused(needs_gradient):
    from torch._subclasses import FakeTensorMode

    x, operator = torch.ones(3, 2), kg.P2P(GAUSSIAN)
    for tensor, cure in (
        (x.to("meta"), "move it"),
        (x.to_sparse(), "to_dense"),
        (x.to_sparse_csr(), "to_dense"),
        (torch.nested.nested_tensor([x, x]), "unbind"),
        (torch.nested.nested_tensor([x, x], layout=torch.jagged), "unbind"),
        (FakeTensorMode().from_tensor(x), "ordinary tensor"),
    ):
        with pytest.raises(kg.InputError, match=cure):
            operator(tensor.requires_grad_(needs_gradient), x, a=1)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_does_not_take_a_result_for_a_constant():
    x, transform = torch.ones(3, 2), kg.FFTPlan(2).forward
    with pytest.raises(kg.InputError, match="constant"):
        torch.jit.trace(lambda x: transform(x), x)
    with pytest.raises(kg.InputError, match="constant"):
        func.linearize(lambda x: kg.P2P(GAUSSIAN)(x, x, a=1), x.double())
    with pytest.raises(kg.InputError, match="jacrev"):
        torch.autograd.functional.jacobian(kg.linalg.expm, x[:2].double(), vectorize=True)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_gives_float32(half, ours, rand):
    x, weight = rand(4, 2, dtype=torch.float32), rand(2, 2, dtype=torch.float32).requires_grad_()
    with torch.autocast(x.device.type, half):
        points = x @ weight
        result, plain = ours(points, x, x[:, 0], 1), ours(points.detach(), x, x[:, 0], 1)
    assert points.dtype == half
    expected = gaussian(points.float(), x, x[:, 0], 1)
    assert_same(result, expected, 1e-6)
    assert_same(plain, expected, 1e-6)
    gradients = (
        torch.autograd.grad(u.sum(), weight, retain_graph=True)[0] for u in (result, expected)
    )
    assert_same(*gradients, 2e-2)


def test_numpy_float16_still_gives_float64():
    x = np.ones((3, 2), np.float16)
    assert kg.P2P(GAUSSIAN)(x, x, a=1).dtype == np.float64


def test_out_tells_autograd_that_it_was_written(rand):
    x, weight, buffer = rand(3, 2), rand(3).requires_grad_(), rand(3)
    loss = (weight * kg.P2P(GAUSSIAN)(x, x, a=1, out=buffer)).sum()
    kg.P2P(GAUSSIAN)(x, x, a=2, out=buffer)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        result = kg.P2P(GAUSSIAN)(x, x, a=2, out=torch.empty_like(buffer))
    assert_same(result, buffer)


@pytest.mark.parametrize("name", ["gemm", "expm", "FFT"])
def test_every_out_is_counted_or_refused(name, rand):
    x = rand(2, 2, dtype=torch.complex64)
    call = {
        "gemm": lambda out: kg.linalg.gemm(x, x, out=out),
        "expm": lambda out: kg.linalg.expm(x, out=out),
        "FFT": lambda out: kg.FFTPlan(2, "complex64").forward(x, out=out),
    }[name]
    out = torch.empty_like(x).T
    assert call(out)._version == 1
    assert_same(out, call(None))
    for lazy in (out.conj(), out.conj().imag):
        with pytest.raises(kg.InputError, match="lazily"):
            call(lazy)
    for half in (torch.float16, torch.bfloat16):
        with pytest.raises(kg.InputError, match="float32"):
            call(out.real.to(half))


def test_lazy_views_are_read_with_their_signs(rand):
    x = rand(2, 2, dtype=torch.complex128)
    assert_same(kg.linalg.gemm(x.conj(), x.conj().imag), x.conj() @ -x.imag.to(x.dtype))


def test_empty_broadcast_and_strided_tensors(ours, inputs):
    x, y, q, a = inputs
    assert ours(x[:0], y, q, a).shape == (0,)
    assert not ours(x, y[:0], q[:0], a).any()
    views = x.T.contiguous().T[1:], y[::2], q[:1].expand(2), a
    assert_same(ours(*views), gaussian(*views))
    assert_same(kg.Contraction("i,i->")(q, q), q @ q)


@pytest.mark.parametrize("name", ["entries", "FFT"])
def test_results_and_inputs_can_grow(name, rand):
    x = rand(16, 2)
    result = WITHOUT_DERIVATIVES[name](x)
    for tensor in (x, result):
        before = tensor.flatten().clone()
        assert torch.equal(tensor.resize_(1000)[: len(before)], before)


def test_a_warning_names_the_callers_line_once_the_compiler_wraps_every_call():
    pytest.importorskip("torch._dynamo")
    x = np.random.default_rng(0).random((40000, 1))
    with pytest.warns(RuntimeWarning, match="no sum of products") as caught:
        kg.FMM(kg.Kernel("1/(1 + r*m)", 1, source_data={"m": 1}), 1e-3).bind(x, x, m=x[:, 0])
    assert [each.filename for each in caught] == [__file__]
