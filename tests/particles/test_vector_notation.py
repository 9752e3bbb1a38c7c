"""Vectors, tables and indexing in a kernel's formula, against NumPy."""

import pickle

import numpy as np
import pytest
import sympy as sp
from support import CPU, assert_close, gaps, particles

import kernelgen as kg

TYPES = {"target_data": {"ti": int}, "source_data": {"tj": int}}


def test_every_function_of_vectors(device, random):
    x, y, q = particles(random)
    vi, vj, scale = random.random(x.shape), random.random(y.shape), np.array([1, 2, 0.5])
    metric = random.random((3, 3))
    declared = {
        "target_data": {"vi": 3},
        "source_data": {"vj": 3},
        "shared_data": {"scale": 3, "A": (3, 3)},
    }
    d, r = gaps(x, y)
    v = vi[:, None] - vj
    expected = {
        "exp(-sqnorm(d / scale))": np.exp(-((d / scale) ** 2).sum(2)),
        "norm(vi - vj) + sum(Abs(x - y)) * d": np.linalg.norm(v, axis=2) + abs(d).sum(2) * 3,
        "dot(d, dot(A, d)) * scale[2] + vj[1]": np.einsum("ija,ab,ijb->ij", d, metric, d) / 2
        + vj[:, 1],
        "vector(d * dot(d, vi - vj) / r**5)": d * ((d * v).sum(2) / r**5)[..., None],
        "cross(vj, d) / r**3 + vector(1, 2, x0)": np.cross(vj, d) / r[..., None] ** 3
        + np.column_stack(np.broadcast_arrays(1, 2, x[:, 0]))[:, None],
    }
    operator = kg.P2P([kg.Kernel(text, 3, **declared) for text in expected], device=device)
    results = operator(x, y, q, vi=vi, vj=vj, scale=scale, A=metric, d=3)
    for result, values in zip(results, expected.values(), strict=True):
        assert_close(result, np.einsum("ij...,j->i...", values, q))


def test_shapes_indices_and_transposes():
    G = kg.Kernel("outer(d, v) / r", 2, source_data={"v": 3})
    assert (G.shape, G.T.shape, G[1].shape, G[:, 2].shape, G[:1].shape) == (
        (2, 3),
        (3, 2),
        (3,),
        (2,),
        (1, 3),
    )
    assert str(G[1, 2].expression) == str(G.T[2, 1].expression) == "d1*v2/r"
    assert str(kg.Kernel("cross(x, y)", 2).expression) == "x0*y1 - x1*y0"
    long = kg.Kernel("vector(d / r)", 1000)
    assert (long.shape, str(long[-1].expression), long[2:5].shape) == ((1000,), "d999/r", (3,))
    assert len(list(G)) == 2


@pytest.mark.parametrize("dim", [3, 100])
def test_sympy_vectors_become_the_same_kernel_as_text(dim):
    def same(formula, text):
        assert kg.Kernel(formula, dim).expression == kg.Kernel(text, dim).expression

    x, y, d, r = kg.symbols(dim)
    same((1 / r).diff(x[0]), "-d0 / r**3")
    same(sp.exp(-(r**2)).diff(y[1]) * x.dot(y), "2*d1 * exp(-r**2) * dot(x, y)")
    same(d.norm(), "norm(x - y)")
    X, Y = (sp.MatrixSymbol(name, dim, 1) for name in "xy")
    same((X - Y).T * (X - Y), "r**2")
    same(2 * X - Y, "vector(2*x - y)")
    X, Y, k = sp.IndexedBase("x"), sp.IndexedBase("y"), sp.Idx("k")
    same(sp.Sum(abs(X[k] - Y[k]), (k, 0, dim - 1)) + X[2], "sum(Abs(d)) + x2")
    same(sp.Derivative(1 / sp.Symbol("r"), X[0]) * X[1], "-d0 * x1 / r**3")
    same(sp.Derivative(1 / r, sp.Symbol("x0")), "-d0 / r**3")
    same(sp.Sum(k * X[k], (k, 0, 2)), "x1 + 2*x2")


@pytest.mark.parametrize("dim", [3, 100])
def test_repr_and_pickle_give_the_kernel_back(dim):
    G = kg.Kernel(
        "depth[ti, tj] * dot(x, y / s)", dim, shared_data={"depth": (2, 3), "s": dim}, **TYPES
    )
    for kernel in (G, G.gradient()):
        for copy in (pickle.loads(pickle.dumps(kernel)), eval(repr(kernel), vars(kg))):
            assert (copy.expression, repr(copy)) == (kernel.expression, repr(kernel))


def test_tables_in_sums_and_near_fields(place, random):
    x, y, q = particles(random, dtype=np.float32)
    ti, tj = random.integers(2, size=len(x)), random.integers(3, size=len(y), dtype=np.uint8)
    depth, mass = random.random((2, 3)), [1, 2.5, 4, 8]
    G = kg.Kernel(
        "depth[ti, tj] * mass[ti + tj] / r", 3, shared_data={"depth": (2, 3), "mass": 4}, **TYPES
    )
    r = gaps(x, y)[1]
    matrix = depth[ti[:, None], tj] * np.take(mass, ti[:, None] + tj) / r
    values = {"ti": ti, "tj": tj, "depth": depth, "mass": mass}
    result = kg.P2P(G, **place)(x, y, q, **values)
    assert result.dtype == np.float32
    assert_close(result, matrix @ q)
    near = kg.NearField(G, cutoff=0.4, **place)(x, y, q, **values)
    assert_close(near, np.where(r <= 0.4, matrix, 0) @ q)


def test_an_index_out_of_range_is_refused_or_gives_nan():
    G = kg.Kernel("a[ti] + a[ti + tj]", 1, shared_data={"a": 2}, **TYPES)
    operator = kg.P2P(G, device=CPU)
    assert np.array_equal(
        operator([0, 0], [0], ti=[0, 1], tj=[1], a=[3, 4]), [7, np.nan], equal_nan=True
    )
    with pytest.raises(kg.InputError, match="ti has the index 2, and its range is 0 to 1"):
        operator([0], [0], ti=[2], tj=[0], a=[3, 4])
    with pytest.raises(kg.InputError, match="ti is declared as int"):
        operator([0], [0], ti=[1.0], tj=[0], a=[3, 4])
    with pytest.raises(kg.InputError, match=r"a has shape \(3,\), and is declared with \(2,\)"):
        operator([0], [0], ti=[1], tj=[0], a=[3, 4, 5])
    operator.verify()


def test_a_repeated_call_sees_new_values_in_its_parameter_arrays(random):
    x, y, _ = particles(random, dim=2)
    d = gaps(x, y)[0]
    by_vector = kg.P2P(kg.Kernel("dot(d, s)", 2, shared_data={"s": 2}), device=CPU)
    by_number = kg.P2P(kg.Kernel("k * d0", 2), device=CPU)
    for s in random.random((2, 2)):
        assert_close(by_vector(x, y, s=s), (d @ s).sum(1))
        assert_close(by_number(x, y, k=s[:1].copy()), s[0] * d[..., 0].sum(1))


def test_slices_and_rows_of_tables():
    def text(formula):
        return str(kg.Kernel(formula, 40, shared_data={"A": (3, 2)}, **TYPES).expression)

    assert text("dot(x[:2], y[-2:])") == "x0*y38 + x1*y39"
    assert text("dot(A[ti % 3], d[1:3])") == "d1*A[Mod(ti, 3), 0] + d2*A[Mod(ti, 3), 1]"
    assert kg.Kernel(sp.MatrixSymbol("x", 40, 1)[0:20, 0], 40).shape == (20,)
    with pytest.raises(kg.FormulaError, match="no index 7"):
        kg.Kernel("A[ti, 0]", 1, shared_data={"A": (3, 2)}, **TYPES).subs(ti=7)


def test_arithmetic_on_long_columns():
    G = kg.Kernel("vector(d)", 20)
    assert str(((2 * G - G / "sum(x)") + G)[3].expression) == "3*d3 - d3/sum(x[:])"
    assert (G - G).shape == (0 * G).shape == kg.Kernel("vector(d) / r", 20).shape == (20,)
    with pytest.raises(kg.FormulaError, match="two meanings"):
        kg.Kernel("d * r", 20, source_data={"d": 1})


def test_the_norm_of_a_complex_vector_is_real(random):
    x, y, _ = particles(random, dim=2)
    v, k = random.random(y.shape) + 1j * random.random(y.shape), -2 + 1j
    G = kg.Kernel("norm(v) + norm(k * r**(k + 2) * d)", 2, source_data={"v": 2})
    expected = np.linalg.norm(v, axis=1) + abs(k) * gaps(x, y)[1]
    assert_close(kg.P2P(G, device=CPU)(x, y, v=v, k=k), expected.sum(1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dot(x, v)", "cannot multiply shapes"),
        ("sum(x + v)", "cannot be combined"),
        ("v / r", "whole vector inside dot"),
        ("A * r", "A is a table"),
        ("A[ti, 0, 0]", "is given 3 indices"),
        ("sum(x / x)", "expected a vector"),
        ("norm(v[3:1])", "not a part"),
        ("A[0, 2]", "no index 2"),
        ("A[ti, r]", "declared as int"),
        ("v[ti]", "only shared_data"),
        ("w[0]", "no vector or table"),
        ("cross(v, x)", "cross needs"),
        (["vector(d)", "r"], "must be one formula"),
    ],
)
def test_bad_notation_gets_a_clear_error(text, message):
    with pytest.raises(kg.FormulaError, match=message):
        kg.Kernel(text, 3, source_data={"v": 4}, target_data={"ti": int}, shared_data={"A": (2, 2)})
