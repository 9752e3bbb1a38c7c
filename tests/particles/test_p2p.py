"""Particle sums against NumPy and closed forms."""

import pickle

import numpy as np
import pytest
from support import assert_close, coulomb, gaps, particles

import kernelgen as kg
from kernelgen.codegen import compiler
from kernelgen.particles.kernels.coincidence import value_at_zero


def test_any_size_works(place, dtype, random):
    operator = kg.P2P(kg.laplace(3), **place)
    for n, m in [
        (0, 5),
        (5, 0),
        (0, 0),
        (1, 1),
        (15, 127),
        (16, 128),
        (17, 129),
        (127, 257),
        (129, 3),
        (513, 1025),
    ]:
        x, y, q = particles(random, n, m, dtype=dtype)
        result = operator(x, y, q)
        assert result.dtype == dtype
        assert_close(result, coulomb(x, y, q))
        assert result.tobytes() == operator(x, y, q).tobytes()


def test_the_ready_made_kernels(device, dtype, random):
    x, y, q = particles(random, dtype=dtype)
    d, r = gaps(x, y)
    G = kg.laplace(3)
    gradient, wave, bump = kg.P2P([G.gradient(), kg.helmholtz(3), kg.gaussian(3)], device=device)(
        x, y, q, k=2.5, sigma=0.3
    )
    assert_close(gradient, -np.einsum("ijk,ij,j->ik", d, r**-3, q) / (4 * np.pi))
    assert_close(wave, np.exp(2.5j * r) / (4 * np.pi * r) @ q)
    assert_close(bump, np.exp(-(r**2) / 0.18) @ q)
    assert (gradient.dtype, wave.dtype) == (dtype, np.result_type(dtype, np.complex64))
    flat = kg.P2P(kg.laplace(2), device=device)(x[:, :2], y[:, :2], q)
    assert_close(flat, -np.log(gaps(x[:, :2], y[:, :2])[1]) / (2 * np.pi) @ q)


@pytest.mark.parametrize("dim", [1, 16])
def test_the_lowest_and_highest_dimension(place, dim, random):
    x, y, q = particles(random, dim=dim)
    assert_close(kg.P2P(kg.Kernel("exp(-r)", dim), **place)(x, y, q), np.exp(-gaps(x, y)[1]) @ q)


def test_complex_values_and_per_point_data(place, random):
    x, y, q = particles(random)
    q, m, v, h = (
        q + 1j * q[::-1],
        1j + random.random(150),
        random.random((150, 3)),
        random.random(37),
    )
    G = kg.Kernel(
        "m * exp(I*k*r/h) * (v0*d0 + v2*y1)", 3, source_data={"m": 1, "v": 3}, target_data={"h": 1}
    )
    d, r = gaps(x, y)
    exact = (
        m
        * np.exp(1j * (1 + 0.5j) * r / (1 + h[:, None]))
        * (v[:, 0] * d[..., 0] + v[:, 2] * y[:, 1])
    )
    assert_close(kg.P2P(G, **place)(x, y, q, k=1 + 0.5j, m=m, v=v, h=1 + h), exact @ q)


def test_columns_matrices_and_right_hand_sides(device, random):
    x, y, _ = particles(random, dim=2)
    d, r = gaps(x, y)
    scalar, column = kg.Kernel("r", 2), kg.Kernel(["d0", "r**2", "1"], 2)
    matrix = kg.Kernel([["1/r + d0**2/r**3", "d0*d1/r**3"], ["x0", "-2"], ["0", "r"]], 2)
    blocks = np.array(
        [
            [1 / r + d[..., 0] ** 2 / r**3, d[..., 0] * d[..., 1] / r**3],
            [x[:, :1] + 0 * r, -2 + 0 * r],
            [0 * r, r],
        ]
    )
    q, f, g = random.random((150, 3)), random.random((150, 2)), random.random((150, 2, 2))
    results = kg.P2P([scalar, column, matrix, matrix, scalar], device=device)(
        x, y, strengths_each=[q, q, f, g, None]
    )
    expected = [
        r @ q,
        np.einsum("aij,jk->iak", [d[..., 0], r**2, 1 + 0 * r], q),
        np.einsum("abij,jb->ia", blocks, f),
        np.einsum("abij,jbk->iak", blocks, g),
        r.sum(1),
    ]
    for result, exact in zip(results, expected, strict=True):
        assert_close(result, exact)


@pytest.mark.parametrize("count", [0, 1, 33])
def test_any_number_of_right_hand_sides(count, random):
    x, y, _ = particles(random)
    q = random.random((150, count))
    assert_close(kg.P2P(kg.laplace(3))(x, y, q), coulomb(x, y, q))


def test_normal_derivatives_compose(random):
    x, y, q = particles(random)
    n, m = random.normal(size=(37, 3)), random.normal(size=(150, 3))
    d, r = gaps(x, y)
    dn, dm = np.einsum("ijk,ik->ij", d, n), np.einsum("ijk,jk->ij", d, m)
    G = kg.Kernel("1/r", 3)
    double, one_way, other_way = kg.P2P(
        [
            G.double_layer(),
            G.double_layer().normal_derivative(),
            G.normal_derivative().double_layer(),
        ]
    )(x, y, q, source_normals=m, target_normals=n)
    assert_close(double, dm / r**3 @ q)
    assert_close(one_way, (n @ m.T / r**3 - 3 * dn * dm / r**5) @ q)
    assert_close(other_way, one_way)


AT_ZERO = {
    "1/r": 0,
    "log(r)": 0,
    "d0/r": 0,
    "d0*d1/r**2": 0,
    "exp(-r)": 1,
    "sin(r)/r": 1,
    "r**2*log(r)": 0,
    "sin(k*r)/r": -3,
    "(1 - exp(-r))/r": 1,
    "erf(r/Abs(k))/r": 2 / (3 * np.pi**0.5),
    "r**k": 0,
    "1/sqrt(r**2 + eps**2)": 0,
    "1/sqrt(r**2 + k**2)": 1 / 3,
    "Piecewise((1/r, r > 0), (5, True))": 5,
    "x0*sin(r)/sqrt((x0 - y0)**2 + (x1 - y1)**2)": 0.5,
    "1/r + exp(-r)": 0,
    "r*sin(1/r)": 0,
}


def test_coincident_points_add_the_limit_or_nothing(place):
    point = [[0.5, 0.25]]
    result = kg.P2P(kg.Kernel(list(AT_ZERO), 2), **place)(point, point, [2.0], k=-3, eps=0)
    np.testing.assert_allclose(result[0], 2 * np.array(list(AT_ZERO.values())), rtol=1e-14)


def test_a_wild_formula_has_no_limit():
    assert value_at_zero(kg.Kernel("sin(exp(exp(1/r)))", 3).expression, 3) is None


def test_sources_as_their_own_targets(place, dtype, random):
    _, y, q = particles(random, 0, 300, dtype=dtype)
    y[7] = y[200]
    assert_close(kg.P2P(kg.laplace(3), **place)(y, y, q), coulomb(y, y, q))


def test_exclude_self_goes_by_index(place, dtype, random):
    _, y, q = particles(random, 0, 150, dtype=dtype)
    y[7] = y[100]
    operator, matrix = (
        kg.P2P(kg.Kernel("exp(-r)", 3), exclude_self=True, **place),
        np.exp(-gaps(y, y)[1]),
    )
    assert_close(operator(y, y, q), (matrix - np.eye(150)) @ q)
    chosen = np.array([149, 7, 0])
    assert_close(
        operator(y[chosen], y, q, target_to_source=chosen), (matrix - np.eye(150))[chosen] @ q
    )


def test_extreme_distances_and_nan(place):
    operator, origin = kg.P2P(kg.laplace(3), **place), np.zeros((1, 3))
    for r in (1e-150, 1e-25, 1e-20, 1e19, 1e25, 1e150):
        np.testing.assert_allclose(
            operator([[r, 0, 0]] * 16, origin, [4 * np.pi]), np.full(16, 1 / r), rtol=1e-14
        )
    assert operator(origin, [[0, 2, 0]], [4 * np.pi]) == pytest.approx(0.5, rel=1e-15)
    assert np.isnan(operator([[np.nan, 0, 0], [1, 0, 0]], origin, [1.0])).tolist() == [True, False]
    assert np.isnan(operator(origin, [[1, 0, 0], [np.nan, 0, 0]], [1.0, 1.0])).all()
    assert operator(origin, np.ones((300, 3)), np.r_[np.inf, np.ones(299)]) == np.inf


def test_far_oscillation_and_underflow(device):
    result = kg.P2P(kg.Kernel(["sin(r)", "cos(k*r)/r", "exp(-800*r)"], 3), device=device)(
        [[1e6, 0, 0], [0, 1, 0]], [[0, 0, 0]], k=3
    )
    exact = [[np.sin(1e6), np.cos(3e6) / 1e6, 0], [np.sin(1), np.cos(3), 0]]
    np.testing.assert_allclose(result, exact, rtol=1e-15)


def test_long_float32_sums_keep_their_digits(device):
    operator, points = kg.P2P(kg.Kernel("1", 1), device=device), np.zeros(2**25, np.float32)
    assert operator(points[:1], points, points + 1) == 33_554_432
    tenths = points[: 2**22] + np.float32(0.1)
    assert_close(
        operator(points[:200], points[: 2**22], tenths), np.full(200, 2**22 * float(tenths[0]))
    )


def test_a_long_sum_goes_in_pieces_with_the_same_result(chunks_of, launches, random):
    _, y, q = particles(random, 0, 150)
    operator = kg.P2P(kg.Kernel("exp(-r)", 3), exclude_self=True)
    whole = operator(y, y, q)
    chunks_of(64)
    assert operator(tuple(y.T), y, q).tobytes() == whole.tobytes()
    assert [each.iterations for each in launches] == [64, 64, 22]


def test_new_values_and_sizes_do_not_rebuild(random):
    operator = kg.P2P(kg.helmholtz(3))
    x, y, q = particles(random)
    first = operator(x, y, q, k=5)
    builds = compiler.tuned_code.cache_info().misses
    for k in (5.0, np.float32(5), np.array(5)):
        assert (operator(x, y, q, k=k) == first).all()
    pickle.loads(pickle.dumps(operator))(x[:3], y[:99], q[:99], k=0.1)
    assert compiler.tuned_code.cache_info().misses == builds


def test_any_name_can_be_a_parameter():
    names = ["int", "lambda", "kernel", "i", "\u03c3", "out", "self", "targets", "double"]
    G = kg.Kernel("+".join(f"{10**k}*{name}" for k, name in enumerate(names)), 1)
    values = {name: k + 1 for k, name in enumerate(names)}
    keywords = {name: values.pop(name) for name in ("self", "kernel", "\u03c3")}
    assert kg.P2P(G)([0.0], [0.0], parameters=values, **keywords) == 987654321


def test_a_name_matches_in_any_of_its_unicode_forms():
    assert kg.P2P(kg.Kernel("\u00b5", 1))([0.0], [0.0], parameters={"\u00b5": 2}) == 2


X, Y, Q = np.zeros((5, 3)), np.ones((4, 3)), np.ones(4)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((X.T, Y, Q), {"k": 1}, r"shape \(3, 5\).*targets\.T"),
        ((X[0], Y, Q), {"k": 1}, "for one point"),
        ((X, Y[:, :2], Q), {"k": 1}, r"sources has shape \(4, 2\)"),
        ((X, (Q, Q), Q), {"k": 1}, "one for each axis"),
        ((X, Y, Q[:3]), {"k": 1}, "each of the 4 sources"),
        ((X, Y, 1.0), {"k": 1}, "each of the 4 sources"),
        ((X, Y, np.ones((4, 2, 2))), {"k": 1}, "right-hand sides"),
        ((X + 0j, Y, Q), {"k": 1}, "complex"),
        (([[0, 0, 0], [0]], Y, Q), {"k": 1}, "rectangular"),
        ((X, Y, ["a"] * 4), {"k": 1}, "must hold numbers"),
        ((X, Y, np.ma.masked_equal(Q, 1)), {"k": 1}, "masked"),
        ((X, Y, Q), {}, "no value for k"),
        ((X, Y, Q), {"k": 1, "kk": 2}, "unknown parameter kk"),
        ((X, Y, Q), {"k": 1, "parameters": {"k": 2}}, "twice"),
        ((X, Y, Q), {"k": Q}, "one number"),
        ((X, Y, Q), {"k": "2"}, "one number"),
        ((X, Y, Q), {"k": 1, "strengths_each": [Q]}, "not both"),
        ((X, Y, Q), {"k": 1, "target_to_source": [0] * 5}, "exclude_self"),
    ],
)
def test_a_bad_call_is_refused_before_any_launch(arguments, keywords, message):
    with pytest.raises(kg.InputError, match=message):
        kg.P2P(kg.helmholtz(3), device="opencl:99:0")(*arguments, **keywords)


def test_one_array_as_right_hand_sides_and_as_components(random):
    (x, y, _), q = particles(random, dim=1), random.random((150, 17))
    sides, total = kg.P2P([kg.Kernel("r", 1), kg.Kernel([["r"] * 17], 1)])(x, y, q)
    assert_close(sides, gaps(x, y)[1] @ q)
    assert_close(total[:, 0], gaps(x, y)[1] @ q.sum(axis=1))
