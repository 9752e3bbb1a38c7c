"""FMM among the rest of the library."""

import pickle

import numpy as np
import pyopencl.array as cl_array
import pytest
from support import CPU, assert_close, coulomb, gaps

import kernelgen as kg
from kernelgen.particles.fmm import costs
from kernelgen.particles.fmm.compression.expansions import Expansion

pytestmark = pytest.mark.filterwarnings("error:FMM")

N = 600
G = kg.Kernel("exp(-k*r)", 2)


def exact(x, y, q, k=2.0):
    return np.exp(-k * gaps(x, y)[1]) @ q


@pytest.fixture
def x_y_q(random):
    return *random.random((2, N, 2)), random.standard_normal(N)


def test_a_small_sum_is_direct_without_a_word(x_y_q):
    x, y, q = x_y_q
    bound = kg.FMM(kg.Kernel("exp(-r*x0)", 2), 1e-2).bind(x, y)
    assert (bound.method, bound.error) == ("direct", 0)
    assert_close(bound(q), np.exp(-x[:, :1] * gaps(x, y)[1]) @ q)


@pytest.mark.slow
def test_the_work_is_linear_in_the_points(device, random):
    op, operations = kg.FMM(G, 1e-6, device=device), []
    for n in 100_000, 800_000:
        x, q = random.random((n, 2)), random.standard_normal(n)
        assert_close(op(x, x, q, k=2.0)[:50], exact(x[:50], x, q), 1e-6)
        operations.append(op.cost(x, x, q, k=2.0).operations)
    assert 5 < operations[1] / operations[0] < 12
    assert operations[1] < kg.P2P(G).cost(x, x, q, k=2.0).operations / 100


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kg.FMM(G, 1e-13), "tolerance must be from 1e-12 to 0.01"),
        (lambda: kg.FMM(G, 0.5), "tolerance must be from"),
        (lambda: kg.FMM(G, np.nan), "tolerance must be from"),
        (lambda: kg.FMM(G, "fine"), "tolerance"),
        (lambda: kg.FMM(kg.gaussian(4)), "1 to 3 dimensions"),
        (lambda: kg.FMM(G, 1e-6, dtype="float32"), "float32 cannot give"),
        (lambda: kg.FMM(G, 1e-6)(*np.ones((2, 3, 2), "f"), k=1), "float32 cannot give"),
        (lambda: kg.FMM(G, 1e-6).bind(*np.ones((2, 3, 2), "f"), k=1), "float32 cannot give"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(kg.InputError, match=message):
        make()


def test_few_points_get_no_tables_that_take_longer_than_their_sum(monkeypatch, random):
    monkeypatch.setattr(costs, "_ALWAYS_FITTED", 100)
    x, q = random.random((12000, 3)), random.standard_normal(12000)
    with pytest.warns(RuntimeWarning, match="longer expansions than are worth fitting"):
        u = kg.FMM(kg.laplace(3), 2e-12)(x, x, q)
    assert_close(u[:50], coulomb(x[:50], x, q))


@pytest.mark.usefixtures("deep_trees")
class TestWithATree:
    def test_bound_calls_are_linear_and_repeat_their_bits(self, device, x_y_q):
        x, y, q = x_y_q
        bound = kg.FMM(G, 1e-3, device=device).bind(x, y, k=2.0)
        first, out = bound(q), np.empty(N)
        assert_close(first, exact(x, y, q), 1e-3)
        assert_close(bound(q + 1) - bound(), first, 1e-11)
        assert bound(q, out=out) is out
        assert (bound(q) == first).all() and (out == first).all()
        assert (pickle.loads(pickle.dumps(bound))(q) == first).all()

    def test_moved_points_pay_only_for_a_new_tree(self, x_y_q, monkeypatch):
        x, _, q = x_y_q
        op = kg.FMM(G, 1e-6)
        op(x, x, q, k=2.0)
        monkeypatch.delattr(Expansion, "of")
        x = 1.01 * x + 7
        assert_close(op(x, x, q, k=2.0), exact(x, x, q), 1e-6)
        monkeypatch.undo()

    def test_a_new_parameter_gets_new_tables(self, x_y_q):
        op = kg.FMM(G, 1e-6)
        for k in 2.0, 3.0:
            assert_close(op(*x_y_q, k=k), exact(*x_y_q, k), 1e-6)

    def test_pyopencl_arrays(self, queue, x_y_q):
        arrays = [cl_array.to_device(queue, array) for array in x_y_q]
        u = kg.FMM(G, 1e-6)(*arrays, k=2.0)
        assert isinstance(u, cl_array.Array)
        assert_close(u.get(), exact(*x_y_q), 1e-6)

    @pytest.mark.gpu
    def test_cupy_arrays(self, cupy, x_y_q):
        u = kg.FMM(G, 1e-6)(*map(cupy.asarray, x_y_q), k=2.0)
        assert_close(u.get(), exact(*x_y_q), 1e-6)

    def test_columns_strides_and_chunks(self, device, x_y_q, monkeypatch):
        x, y, q = x_y_q
        monkeypatch.setattr("kernelgen.execution.scope.Scope.work_at_once", lambda self: 1e6)
        shares, out = [], np.zeros((N, 2))
        op = kg.FMM(G, 1e-6, device=device)
        op(tuple(x.T), y[::-1], q[::-1], k=2.0, out=out[:, 1], progress=shares.append)
        assert_close(out[:, 1], exact(x, y, q), 1e-6)
        assert len(shares) > 3 and shares == sorted(shares) and shares[-1] == 1

    @pytest.mark.parametrize("is_listed", [False, pytest.param(True, marks=pytest.mark.slow)])
    def test_as_linear_operator_and_its_adjoint(self, is_listed, x_y_q, random, launches):
        x, y, q = x_y_q
        y, listed = y[:500], np.where(np.arange(N) < 500, random.permutation(N) % 500, -1)
        listed[np.setdiff1d(np.arange(N), np.unique(listed, return_index=True)[1])] = -1
        d, r = gaps(x, y)
        matrix = np.exp(2j * r) * d[..., 0] * y[:, 1]
        matrix *= (listed if is_listed else np.arange(N))[:, None] != np.arange(500)
        op = kg.FMM(kg.Kernel("exp(2*I*r)*d0*y1", 2), 1e-6, exclude_self=True)
        A = op.as_linear_operator(x, y, target_to_source=listed if is_listed else None)
        launches.clear()
        assert_close(A @ q[:500], matrix @ q[:500], 1e-6)
        assert_close(A.H @ q, matrix.conj().T @ q, 1e-6)
        assert {"SumSpec", "MatrixSpec"}.isdisjoint(seen.kernel for seen in launches)

    @pytest.mark.slow
    def test_torch_gradients(self, x_y_q, random, launches):
        torch = pytest.importorskip("torch")
        tensors = [torch.tensor(a, requires_grad=True) for a in (*x_y_q, 2.0 * np.ones(()))]
        x, y, q, k = tensors
        weights = torch.tensor(random.standard_normal(N))
        loss = weights @ kg.FMM(G, 1e-6)(x, y, q, k=k)
        launches.clear()
        ours = torch.autograd.grad(loss, tensors)
        loss = weights @ torch.exp(-k * (x[:, None] - y).norm(dim=2)) @ q
        for got, wanted in zip(ours, torch.autograd.grad(loss, tensors), strict=True):
            assert_close(got.numpy(), wanted.numpy(), 1e-6 if got.ndim else 1e-5)
        assert sum(seen.kernel == "CollectSpec" for seen in launches) == 2

    def test_a_cluster_gets_compact_blocks(self, x_y_q, monkeypatch):
        distributed = pytest.importorskip("distributed")
        x, _, q = x_y_q
        blocks, each_result = [], kg.interop.dask.each_result

        def spy(client, task, pieces, shared):
            blocks.extend(piece.inputs["targets"][0] for piece in pieces)
            return each_result(client, task, pieces, shared)

        monkeypatch.setattr(kg.interop.dask, "each_result", spy)
        options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
        with distributed.Client(processes=False, **options) as client:
            u = kg.FMM(G, 1e-6, exclude_self=True)(x, x, q, k=2.0, client=client)
            assert_close(u, exact(x, x, q) - q, 1e-6)
            assert [len(block) for block in blocks] == [N // 4] * 4
            assert sum(np.ptp(block, axis=0).prod() for block in blocks) < 1.01
            with pytest.warns(RuntimeWarning, match="no sum of products"):
                kg.FMM(kg.Kernel("exp(-r*x0)", 2))(x, x, q, client=client)


def test_repr_and_pickle():
    op = kg.FMM(G, 1e-4, exclude_self=True, device="cpu")
    text = "FMM(Kernel('exp(-k*r)', dim=2), tolerance=0.0001, exclude_self=True, device='cpu')"
    assert repr(pickle.loads(pickle.dumps(op))) == text


@pytest.mark.slow
def test_verify_checks_every_kernel_of_the_tree(device, launches):
    kg.FMM(kg.laplace(2).double_layer(), 1e-4, exclude_self=True, device=device).verify()
    kernels = {"KeysSpec", "FarListSpec", "ExclusionsSpec", "BoxSpec", "ProductsSpec"}
    assert kernels <= {seen.kernel for seen in launches}


def test_the_source_opens_with_the_near_field_and_has_the_other_kernels():
    code = kg.FMM(G).export("cuda", device="gpu")
    assert "exp(-k*r)" in code.source.partition("*/")[0]
    assert {"morton_keys", "near_field", "translate", "collect"} <= {s.name for s in code.steps}
    assert "p2p" in kg.FMM(kg.Kernel("exp(-r*x0)", 2)).source(device=CPU)
