"""Every function of a formula, against mpmath and NumPy."""

import json

import mpmath
import numpy as np
import pytest
import scipy.special
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, assert_close

import kernelgen as kg
from tools import fit_coefficients


def evaluate(formulas, points, source=-7.25, **options):
    """Formulas in x0, x1, ... at each point: a sum over one source."""
    points = np.asarray(points).reshape(len(points), -1)
    dim = points.shape[1]
    source = np.full((1, dim), source, points.dtype)
    return kg.P2P(kg.Kernel(formulas, dim), **options)(points, source).T


INLINE = {
    "exp(x0)": mpmath.exp,
    "log(x0)": mpmath.log,
    "sin(x0)": mpmath.sin,
    "cos(x0)": mpmath.cos,
    "1/sqrt(x0)": lambda x: 1 / mpmath.sqrt(x),
    "sqrt(2*x0)": lambda x: mpmath.sqrt(2 * x),
    "tan(x0)": mpmath.tan,
}


@pytest.mark.parametrize("span", [(1e-30, 1e-3), (0.01, 80)])
def test_inline_functions_are_within_a_few_ulp(device, dtype, span):
    x = np.geomspace(*span, 1500).astype(dtype)
    for result, exact in zip(
        evaluate(list(INLINE), x, device=device), INLINE.values(), strict=True
    ):
        with mpmath.workdps(40):
            error = max(
                abs(mpmath.mpf(float(a)) / exact(mpmath.mpf(float(b))) - 1)
                for a, b in zip(result, x, strict=True)
            )
        assert error < 3 * np.finfo(dtype).eps


def test_inline_functions_at_the_edges_of_their_range(device, dtype):
    info = np.finfo(dtype)
    edges = [
        0,
        -1,
        1,
        88.5,
        -87,
        -100,
        709.5,
        -720,
        -800,
        1e6,
        9.9e5,
        1e11,
        1e22,
        info.tiny,
        info.tiny / 8,
        info.max / 4,
        np.inf,
        -np.inf,
        np.nan,
    ]
    if str(device).startswith("cuda") and dtype == np.float32:
        # CuPy compiles with float32 subnormals flushed to zero.
        edges = [x for x in edges if x not in (-100, info.tiny / 8)]
    with np.errstate(all="ignore"):
        x = np.array(edges, dtype)
        exact = [
            f(x.astype(float)).astype(dtype)
            for f in (
                np.exp,
                np.log,
                np.sin,
                np.cos,
                lambda x: 1 / np.sqrt(x),
                lambda x: np.sqrt(2 * x),
                np.tan,
            )
        ]
    tolerance = {"rtol": 4 * info.eps, "atol": 2 * info.smallest_subnormal}
    np.testing.assert_allclose(evaluate(list(INLINE), x, device=device), exact, **tolerance)
    # One at a time too, so that no neighbour sends a value down the careful path.
    for formulas, rows in ((["exp(x0)", "sin(x0)"], [0, 2]), (["1/sqrt(x0)"], [4])):
        alone = np.hstack([evaluate(formulas, x[k : k + 1], device=device) for k in range(len(x))])
        np.testing.assert_allclose(alone, np.array(exact)[rows], **tolerance)


REAL = {
    "tan(x0)": np.tan,
    "asin(x0)": np.arcsin,
    "acos(x0)": np.arccos,
    "atan(x0)": np.arctan,
    "sinh(x0)": np.sinh,
    "cosh(x0)": np.cosh,
    "tanh(x0)": np.tanh,
    "asinh(x0)": np.arcsinh,
    "acosh(x0 + 2)": lambda x: np.arccosh(x + 2),
    "atanh(x0)": np.arctanh,
    "erf(x0)": scipy.special.erf,
    "erfc(x0)": scipy.special.erfc,
    "Abs(x0)": np.abs,
    "atan2(x0, -1/2)": lambda x: np.arctan2(x, -0.5),
    "sign(x0)": np.sign,
    "Min(x0, 1/4, x0**2)": lambda x: np.minimum(np.minimum(x, 0.25), x * x),
    "Max(x0, 0)": lambda x: np.maximum(x, 0),
    "floor(4*x0)": lambda x: np.floor(4 * x),
    "ceiling(4*x0)": lambda x: np.ceil(4 * x),
    "sech(x0)": lambda x: 1 / np.cosh(x),
    "(x0 + 1)**(1/3)": lambda x: np.cbrt(x + 1),
    "3**x0": lambda x: 3**x,
    "(x0 + 2)**-2.5": lambda x: (x + 2) ** -2.5,
    "sinc(x0)": lambda x: np.sinc(x / np.pi),
    "Piecewise((1, x0 < -1/2), (x0, (x0 > 0) & (log(x0) < -1)), (2, True))": lambda x: np.select(
        [x < -0.5, (x > 0) & (x < 1 / np.e), x == x], [1, x, 2], np.nan
    ),
}


def test_real_functions_match_numpy_and_pass_nan_on(device, dtype):
    x = np.append(np.arange(-60, 61) / 64, np.nan).astype(dtype)
    for result, (text, exact) in zip(
        evaluate(list(REAL), x, device=device), REAL.items(), strict=True
    ):
        np.testing.assert_allclose(
            result, exact(x.astype(float)), rtol=8 * np.finfo(dtype).eps, err_msg=text
        )


COMPLEX = {
    **{
        f"{name}(z)": getattr(np, name)
        for name in (
            "exp",
            "log",
            "sqrt",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
            "arcsin",
            "arccos",
            "arctan",
            "arcsinh",
            "arccosh",
            "arctanh",
            "abs",
            "sign",
            "conj",
            "real",
            "imag",
        )
    },
    "erf(z)": np.vectorize(lambda z: complex(mpmath.erf(z))),
    "erfc(z)": scipy.special.erfc,
    "arg(z)": np.angle,
    "z**-3": lambda z: z**-3,
    "z**1.3": lambda z: z**1.3,
    "z**z": lambda z: z**z,
    "z**(-3/2)": lambda z: z**-1.5,
    "2**z": lambda z: 2**z,
}


def test_complex_functions_match_numpy(device, random):
    z = (
        random.normal(size=200)
        * np.exp(2j * np.pi * random.random(200))
        * np.geomspace(1e-6, 2, 200)
    )
    kernel = kg.Kernel(list(COMPLEX), 1, target_data={"z": 1})
    results = kg.P2P(kernel, device=device)(np.zeros(200), [0.0], z=z)
    for result, (text, exact) in zip(results.T, COMPLEX.items(), strict=True):
        np.testing.assert_allclose(result, exact(z), rtol=2e-14, err_msg=text)


def test_a_jump_falls_where_it_should():
    points = np.array([[49.0, 49.0], [3.0, 4.0], [0.3, 0.1]])
    quotient, inside = evaluate(["floor(x0/x1)", "Piecewise((1, r <= 5), (0, True))"], points, 0)
    assert quotient.tolist() == np.floor(points[:, 0] / points[:, 1]).tolist()
    assert inside.tolist() == [0, 1, 1]


SYMBOLS = sp.symbols("x0 x1 y0 d1 r a")
FORMULAS = st.recursive(
    st.sampled_from([*SYMBOLS, sp.Rational(3, 7), sp.Integer(-2), sp.I]),
    lambda inner: st.one_of(
        st.builds(sp.Add, inner, inner),
        st.builds(sp.Mul, inner, inner),
        st.builds(lambda a, b: a - b, inner, inner),
        st.builds(
            lambda a, b, p: a * (1 + sp.Abs(b, evaluate=False) ** 2) ** p,
            inner,
            inner,
            st.sampled_from([-1, -2, -sp.S.Half, sp.Rational(3, 2), sp.Rational(-1, 3)]),
        ),
        st.builds(
            lambda f, a: f(a / 2), st.sampled_from([sp.exp, sp.sin, sp.cos, sp.conjugate]), inner
        ),
        st.builds(lambda a, b: sp.Piecewise((a, SYMBOLS[4] < 0.5), (b, True)), inner, inner),
    ),
    max_leaves=8,
).filter(lambda formula: formula.count_ops() > 2)


@settings(max_examples=5)
@given(st.lists(FORMULAS, min_size=8, max_size=8, unique=True))
@pytest.mark.slow
def test_random_formulas_agree_with_sympy(formulas):
    random = np.random.default_rng(1)
    x, y, q = random.random((9, 2)), random.random((5, 2)), random.random(5)
    d = x[:, None] - y
    values = (x[:, :1], x[:, 1:], y[:, 0], d[..., 1], np.linalg.norm(d, axis=2), 0.7)
    results = kg.P2P(kg.Kernel(formulas, 2) + kg.Kernel(["a"] * 8, 2))(x, y, q, a=0.7)
    for result, formula in zip(results.T, formulas, strict=True):
        exact = sp.lambdify(SYMBOLS, formula, "numpy")(*values) + np.full((9, 5), 0.7)
        np.testing.assert_allclose(result, exact @ q, rtol=1e-12, atol=1e-13, err_msg=str(formula))


@pytest.mark.slow
def test_derivatives_of_rough_functions_match_differences(random):
    formulas = [
        "Abs(d0)*r",
        "Max(r, x1)",
        "floor(3*r)*r",
        "sign(d1)*x0",
        "Abs(exp(I*r) + x0)",
        "arg(d0 + I*d1)",
        "atan2(d1, d0)",
        "re(sign(x0 + I*r))",
        "r**x0",
        "sec(r)",
    ]
    G, x, y = kg.Kernel(formulas, 2), random.random((20, 2)), random.random((1, 2))
    step = np.array([1e-6, 0])
    difference = (kg.P2P(G)(x + step, y) - kg.P2P(G)(x - step, y)) / 2e-6
    assert_close(kg.P2P(G.diff("x0"))(x, y), difference, 1e-8)


@pytest.mark.slow
def test_the_coefficients_are_what_their_script_derives():
    stored = json.loads(
        (ROOT / "kernelgen" / "codegen" / "mathlib" / "coefficients.json").read_text()
    )
    for name, table in fit_coefficients.tables().items():
        assert stored[name] == table


def test_derivatives_of_sinc_keep_their_digits_near_zero():
    x = np.array([0, 1e-9, 1e-3, 0.49, 0.51, -3])
    sinc = kg.Kernel("sinc(d0)", 1)
    column = kg.Kernel([sinc.diff(*["x0"] * n).expression for n in (1, 2)], 1)
    with mpmath.workdps(50):
        expected = [[float(mpmath.diff(mpmath.sinc, each, n)) for n in (1, 2)] for each in x]
    np.testing.assert_allclose(kg.P2P(column)(x[:, None], [[0.0]]), expected, 1e-13, 1e-30)


def test_cases_may_be_infinite(device):
    formulas = [
        "Piecewise((1, r < 1), (oo, True))",
        "Piecewise((-oo, r < 1))",
        "Piecewise((oo, r == 2), (-oo, True))",
        "Piecewise((sin(r)/r, x0 < 1), (1/r, True))",
    ]
    values = kg.P2P(kg.Kernel(formulas, 1), device=device)([[0.0], [2.0], [np.nan]], [[0.0]])
    expected = [[1, -np.inf, -np.inf, 1], [np.inf, np.nan, np.inf, 0.5], [np.nan] * 4]
    np.testing.assert_array_equal(values, expected)
