"""Contractions and matrix products, against NumPy."""

import pickle

import numpy as np
import pyopencl.array as cl_array
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, compile_cuda

import kernelgen as kg
from kernelgen.linalg.subscripts import Subscripts, lay_out
from kernelgen.transforms import Schedule


def numbers(random, *shape, dtype=np.float64):
    values = random.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.standard_normal(shape)
    return np.asarray(values).astype(dtype)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,ej->ei", [(35, 35), (1003, 35)]),
        ("ij,dej->dei", [(35, 35), (3, 301, 35)]),
        ("mij,ej->mei", [(3, 35, 35), (1003, 35)]),
        ("xre,rij,ej->xei", [(3, 2, 70), (2, 10, 10), (70, 10)]),
    ],
)
def test_element_contractions(subscripts, shapes, place, random):
    operands = [numbers(random, *shape) for shape in shapes]
    assert_close(kg.Contraction(subscripts, **place)(*operands), np.einsum(subscripts, *operands))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("i,i", [(100_003,), (100_003,)]),
        ("...ii->...i", [(2, 5, 5)]),
        ("ba, ", [(3, 4), ()]),
        ("e,i,ij,ej->ie", [(50,), (9,), (9, 7), (50, 7)]),
    ],
)
def test_other_einsum_forms(subscripts, shapes, device, random):
    operands = [numbers(random, *shape) for shape in shapes]
    operands[0] = operands[0] * (1 + 2j)
    result = kg.Contraction(subscripts, device=device)(*operands)
    assert_close(result, np.einsum(subscripts, *operands), 1e-12)


def test_a_sum_along_a_diagonal_that_all_threads_share(place, random):
    a, cube = numbers(random, 13, 3), numbers(random, 3, 3, 3)
    assert_close(kg.Contraction("ij,jjj->i", **place)(a, cube), np.einsum("ij,jjj->i", a, cube))


@given(st.data())
def test_merged_indices_describe_the_same_sum(data):
    terms = data.draw(st.lists(st.text("ijkl", max_size=4), min_size=1, max_size=3))
    used = data.draw(st.permutations(sorted({*"".join(terms)})))
    text = f"{','.join(terms)}->{''.join(used[: data.draw(st.integers(0, 4))])}"
    lengths = {k: data.draw(st.integers(0, 3)) for k in used}
    operands = [np.random.default_rng(0).random([lengths[k] for k in term]) for term in terms]
    layout = lay_out(Subscripts.parse(text), tuple(x.shape for x in operands), tuple(terms))
    merged = [
        x.reshape([layout.lengths[k] for k in term])
        for x, term in zip(operands, layout.operands, strict=True)
    ]
    result = np.einsum(f"{','.join(layout.operands)}->{layout.output}", *merged)
    np.testing.assert_allclose(result.reshape(layout.shape), np.einsum(text, *operands))


SCHEDULES = {
    "plain": Schedule(),
    "threads alone": Schedule(threads=32, repeat=3, block=7),
    "everything": Schedule(
        lanes=2, threads=3, repeat=2, rows=3, row_threads=2, passes=2, block=5, prefetch=True
    ),
    "staged": Schedule(threads=3, row_threads=2, rows=2, block=5, prefetch=True, staged=True),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_any_schedule_gives_the_product(name, device, random):
    for m, n, k in [(67, 131, 70), (200, 66, 65)]:
        a, b = numbers(random, m, k, dtype="F"), numbers(random, k, n, dtype="F")
        result = kg.linalg.gemm(a, b, device=device, schedule=SCHEDULES[name])
        assert_close(result, a.astype(complex) @ b)


OPS = {"N": lambda x: x, "T": lambda x: x.mT, "C": lambda x: x.conj().mT}


@pytest.mark.parametrize("trans", ["NC", "TN"])
def test_gemm(trans, place, random):
    a, b, c = (numbers(random, 3, *shape, dtype="F") for shape in [(70, 301), (301, 67), (70, 67)])
    stored = [OPS[op](x).copy() for op, x in zip(trans, (a, b), strict=True)]
    result = kg.linalg.gemm(*stored, c, 2 - 1j, 0.5j, *trans, **place)
    assert result.dtype == np.complex64
    assert_close(result, (2 - 1j) * a.astype(complex) @ b + 0.5j * c)


def test_c_is_not_read_when_beta_is_zero(device, random):
    a, b = numbers(random, 3, 2), numbers(random, 2, 4)
    result = kg.linalg.gemm(a, b, np.full((5, 3, 4), np.nan), alpha=2, device=device)
    assert_close(result, np.broadcast_to(2 * a @ b, (5, 3, 4)))


def test_more_matrices_than_a_grid_axis_holds(device, random):
    a = numbers(random, 70_000, 6, 6, dtype="f")
    assert_close(kg.linalg.gemm(a, a, device=device), a.astype(float) @ a)


def test_empty_sums_are_zero(device):
    assert np.array_equal(
        kg.linalg.gemm(np.ones((9, 0)), np.ones((0, 9)), device=device), np.zeros((9, 9))
    )
    assert kg.linalg.gemm(np.ones((0, 2)), np.ones((2, 3)), device=device).shape == (0, 3)


def test_device_arrays_strides_and_out(queue, random):
    matrix, fields = numbers(random, 35, 35), numbers(random, 1003, 35)
    operator = pickle.loads(pickle.dumps(kg.Contraction("ij,ej->ei")))
    out = cl_array.empty(queue, (1003, 35), float)
    transposed = cl_array.to_device(queue, matrix.T.copy()).T
    assert operator(transposed, cl_array.to_device(queue, fields), out=out) is out
    assert_close(out.get(), fields @ matrix.T)


def test_a_contraction_in_chunks_is_the_same(random, chunks_of, launches):
    for subscripts, shapes in [
        ("ij,dej->dei", [(35, 35), (3, 301, 35)]),
        ("mij,ej->mei", [(3, 35, 35), (1003, 35)]),
    ]:
        operands = [numbers(random, *shape) for shape in shapes]
        expected = np.einsum(subscripts, *operands)
        chunks_of(2 * expected[0].size)
        assert_close(kg.Contraction(subscripts)(*operands), expected)
        assert len(launches) == 2


def test_the_tuned_kernel_agrees_with_its_reference(place):
    kg.Contraction("ij,ej->ei", **place).verify()


def test_the_code_is_blocked(tmp_path):
    operator = kg.Contraction("bik,bkj->bij")
    source = operator.source("opencl", device="cpu", dtype="float32")
    assert "float8 total_partial[" in source
    assert "double" not in source
    assert ".shared" in compile_cuda(operator.source("cuda", device="gpu"), tmp_path)


@pytest.mark.parametrize("text", ["ij,jk->ii", "ij->k", "i1", "i..j", "a->b->c", "i;j", 3])
def test_bad_subscripts(text):
    with pytest.raises(kg.FormulaError):
        kg.Contraction(text)


ONES = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kg.Contraction("ij,jk")(ONES), "takes 2 operands, not 1"),
        (lambda: kg.Contraction("ij,jk")(ONES, ONES), "index j has length 3 .* and 2"),
        (lambda: kg.Contraction("ijk")(ONES), "need 3 axes"),
        (lambda: kg.Contraction("ii")(ONES), "equally long"),
        (lambda: kg.Contraction("...i->i")(ONES), "needs a '...'"),
        (lambda: kg.linalg.gemm(ONES, ONES), "3 columns and op.b. has 2 rows"),
        (lambda: kg.linalg.gemm(ONES, ONES, trans_b="H"), "'N', 'T' or 'C'"),
        (lambda: kg.linalg.gemm(ONES, ONES.T, beta=1), "needs a matrix c"),
        (lambda: kg.linalg.gemm(ONES, ONES.T, ONES), "c has shape"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(kg.InputError, match=message):
        call()


def test_only_long_products_get_the_large_tile():
    def tile(n):
        a = np.broadcast_to(np.float32(0), (n, n))
        (step,) = kg.linalg.Gemm().export("cuda", a, a, device="gpu").steps
        groups, _ = step.launch(n_a=4096, n_b=4096, n_c=4096, n_entries=1)
        return 4096 // max(groups)

    assert (tile(1000), tile(2048)) == (64, 128)


@pytest.mark.slow
@pytest.mark.parametrize("terms", [65, 80])
def test_a_long_product_with_ragged_edges(terms, place, dtype, random):
    a, b = numbers(random, 2049, terms, dtype=dtype), numbers(random, terms, 2051, dtype=dtype)
    assert_close(kg.linalg.gemm(a, b, **place), a.astype(float) @ b)


def test_a_staged_sum_of_no_terms_reads_nothing(device):
    a = np.ones((67, 0), "F")
    result = kg.linalg.gemm(a, a.T, device=device, schedule=SCHEDULES["staged"])
    assert np.array_equal(result, np.zeros((67, 67)))
