"""Special functions in formulas: their spellings, derivatives, limits and series."""

import pickle

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sc
import sympy as sp
from support import assert_close, gaps, particles
from sympy.codegen import cfunctions

import kernelgen as kg
from kernelgen.particles.kernels.coincidence import value_at_zero

r, nu = sp.symbols("r nu")


@pytest.mark.parametrize(
    ("text", "expression"),
    [
        ("expm1(r) * log1p(r)", cfunctions.expm1(r) * cfunctions.log1p(r)),
        ("cbrt(r) + hypot(r, nu)", cfunctions.Cbrt(r) + cfunctions.hypot(r, nu)),
        ("r % nu", sp.Mod(r, nu)),
        ("gamma * gamma(r)", sp.Symbol("gamma") * sp.gamma(r)),
        ("E1(r) + expi(r) + psi(r)", sp.E1(r) + sp.Ei(r) + sp.digamma(r)),
        ("ellipk(r) + ellipe(r)", sp.elliptic_k(r) + sp.elliptic_e(r)),
        ("spherical_jn(1, r) + kv(nu, r)", sp.jn(1, r) + sp.besselk(nu, r)),
        ("-yn(0, r) - 2*jn(1, r)", sp.jn(-1, r) + 2 * sp.yn(-2, r)),
        ("besselk(1.0, r)", sp.besselk(1, r)),
        ("erfcx(r) * relu(1 - r)", sp.Function("erfcx")(r) * sp.Function("relu")(1 - r)),
        ("where(r < 1, r, 0)", sp.Piecewise((r, r < 1), (0, True))),
    ],
)
def test_text_and_sympy_give_one_formula(text, expression):
    assert kg.Kernel(text, 1).expression == kg.Kernel(expression, 1).expression


def test_derivatives_survive_printing_and_pickling():
    formulas = ["erfcx(r)", "ellipe(r)", "matern(nu, r)", "kv(nu, r)", "(2*(r % 3)) % 5", "cbrt(r)"]
    for formula in formulas:
        G = kg.Kernel(formula, 1)
        for each in (G, G.diff("x0", *G.parameters)):
            assert pickle.loads(pickle.dumps(each)).expression == each.expression
            at = {r: 0.75, nu: 1.25, sp.Symbol("d0"): 0.75}
            again = kg.Kernel(str(each.expression), 1).expression
            assert float(again.subs(at)) == pytest.approx(float(each.expression.subs(at)))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("jn(0, -1)", np.sin(1)),
        ("yn(0, -1)", np.cos(1)),
        ("Ei(-1)", sc.expi(-1)),
        ("cbrt(-8) + round(5/2) + (-7) % 3", 2),
        ("1 % 0.1", 1 % 0.1),
        ("gammaln(-1/2)", sc.gammaln(-0.5)),
        ("loggamma(1000000) + digamma(1000000)", sc.gammaln(1e6) + sc.psi(1e6)),
        ("erfcx(1e8)", sc.erfcx(1e8)),
        ("expint(3, 0)", 0.5),
    ],
)
def test_a_constant_has_the_value_that_a_variable_would_give(text, value):
    assert complex(kg.Kernel(text, 1).expression) == pytest.approx(value, 1e-14)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("jn(nu, r)", "integer order"),
        ("expint(9, r)", "from 0 to 8"),
        ("besselj(0.5, r)", "integer order"),
        ("where(r, 1, 2)", "condition"),
        ("clip(r, 1)", "2 arguments"),
        ("r % 0", "divides by zero"),
        ("gamma(1000000)", "too large"),
        ("matern(-1, r)", "undefined"),
        (sp.elliptic_e(r, nu), "complete"),
        (sp.polygamma(nu, r), "integer"),
        (sp.Function("where")(r, 1, 2), "condition"),
        (sp.Function("erfcx")(r, r), "no value"),
    ],
)
def test_a_bad_call_gets_a_clear_error(formula, message):
    with pytest.raises(kg.FormulaError, match=message):
        kg.Kernel(formula, 1)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def matern(nu, x):
    return 2 * (x / 2) ** nu * mp.besselk(nu, x) / mp.gamma(nu)


def values_of(expressions, x, **parameters):
    return kg.P2P(kg.Kernel(expressions, 1))(x, [0.0], **parameters).T


DIFFERENTIATED = {
    "expm1(-r) * log1p(r)": lambda x: mp.expm1(-x) * mp.log1p(x),
    "cbrt(-r) + hypot(r, 2)": lambda x: mp.hypot(x, 2) - mp.cbrt(x),
    "(100 % (r + 70))**2 + round(r)": lambda x: (100 % (x + 70)) ** 2 + mp.nint(x),
    "sigmoid(r + 1)": lambda x: mp.sigmoid(x + 1),
    "erfcx(r)": erfcx,
    "gamma(r)": mp.gamma,
    "gammaln(-r)": lambda x: mp.loggamma(-x).real,
    "expint(3, r) + Ei(r)": lambda x: mp.expint(3, x) + mp.ei(x),
    "elliptic_k(r/50)": lambda x: mp.ellipk(x / 50),
    "elliptic_e(-r)": lambda x: mp.ellipe(-x),
    "jn(1, r)": lambda x: (mp.sinc(x) - mp.cos(x)) / x,
    "yn(0, r)": lambda x: -mp.cos(x) / x,
    "r**1.25 * besselk(1.25, r)": lambda x: x**1.25 * mp.besselk(1.25, x),
    "expm1(r)/r": lambda x: mp.expm1(x) / x,
    "log1p(r)/r": lambda x: mp.log1p(x) / x,
    "jn(2, r)/r**2": lambda x: mp.hyp0f1(3.5, -x * x / 4) / 15,
    "(erfcx(r) - 1)/r": lambda x: (erfcx(x) - 1) / x,
    "gamma(r) - 1/r": lambda x: mp.gamma(x) - 1 / x,
    "expint(1, r) + log(r)": lambda x: mp.e1(x) + mp.log(x),
    "(elliptic_k(-r) - elliptic_e(-r))/r": lambda x: (mp.ellipk(-x) - mp.ellipe(-x)) / x,
    "r**2.73123 * besselk(2.73123, r)": lambda x: (
        x ** mp.mpf("2.73123") * mp.besselk(mp.mpf("2.73123"), x)
    ),
    "r**(3/2) * besselk(3/2, r)": lambda x: x**1.5 * mp.besselk(1.5, x),
}


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("first", [0, 13])
def test_derivatives_keep_their_digits(first, order):
    x, texts = np.array([1e-9, 1e-3, 0.3, 1.7, 41.3]), list(DIFFERENTIATED)[first : first + 13]
    results = values_of(kg.Kernel(texts, 1).diff(*["x0"] * order).expression, x)
    for result, text in zip(results, texts, strict=True):
        with mp.workdps(80):
            expected = [float(mp.diff(DIFFERENTIATED[text], each, order, h=1e-22)) for each in x]
        np.testing.assert_allclose(result, expected, 2e-13, err_msg=text)


@pytest.mark.slow
def test_derivatives_by_the_order():
    x, cases = np.array([1e-3, 0.3, 2.0, 30.0]), [(1, 0), (2, 0), (1, 1), (0, 2)]
    G = kg.Kernel(["besselk(nu, r)", "matern(nu, r)"], 1)
    rows = [e for m, n in cases for e in G.diff(*["nu"] * m, *["x0"] * n).expression]
    op = kg.P2P(kg.Kernel(rows, 1))
    for order in (0.3, 2.0, 14.5):
        with mp.workdps(20):
            expected = [
                [
                    float(mp.diff(f, (order + mp.mpf(1e-17), each), case))
                    for case in cases
                    for f in (mp.besselk, matern)
                ]
                for each in x
            ]
        np.testing.assert_allclose(op(x, [0.0], nu=order), expected, 1e-12, 2e-15)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("expm1(2*r)/r", 2),
        ("log1p(r**2)/r**2", 1),
        ("r*gamma(r)", 1),
        ("jn(5, r)/r**5", 1 / 10395),
        ("r**2*yn(1, r)", -1),
        ("(erfcx(r) - 1)/r", -2 / np.sqrt(np.pi)),
        ("(sigmoid(r) - 1/2)/r", 0.25),
        ("expint(1, r) - expint(1, 2*r)", np.log(2)),
        ("(elliptic_k(r) - elliptic_e(r))/r", np.pi / 4),
        ("hypot(d0, d1)/r", 1),
        ("(r % 1)/r", 1),
        ("r**0.3 * besselk(0.3, r)", 2**-0.7 * sc.gamma(0.3)),
        ("r**0.73123 * besselk(0.73123, r)", 2 ** (0.73123 - 1) * sc.gamma(0.73123)),
        ("r**40 * besselk(40, r)", 2**39 * sc.gamma(40)),
        ("r**2 * besselk(2.0000001, r)", None),
        ("digamma(r) + 1/r", -np.euler_gamma),
        ("r**(5/2) * besselk(5/2, r)", 2**1.5 * sc.gamma(2.5)),
        ("(r/2)**nu * besselk(nu, r) * Max(1 - r, 0)", sc.gamma(1.75) / 2),
        ("(1 - matern(nu, r))/r**2", 1 / 3),
        ("(1 - matern(3, r))/r**2", 1 / 8),
        ("(1 - matern(nu, r))/r**4", None),
        ("(1 - matern(0.75, r))/r**2", None),
        ("besselk(nu, r)", None),
        ("r * besselk(nu, r)", None),
        ("r**2 * besselk(nu, r) + 1", 1),
        ("d0/r * r**nu * besselk(nu, r)", None),
        ("Ei(r)", None),
        ("elliptic_k(1 - r)", None),
        ("cbrt(d0/r)", None),
    ],
)
def test_limits_where_the_points_meet(text, limit):
    found = value_at_zero(kg.Kernel(text, 2).expression, 2)
    found = np.inf if found is None else float(found.subs(nu, 1.75))
    assert found == pytest.approx(np.inf if limit is None else limit, 1e-13)


EXACT_FORMS = {
    "exp(r) - 1": mp.expm1,
    "1.0 - exp(-r)": lambda x: -mp.expm1(-x),
    "0.3*exp(-r) - 0.3 - r": lambda x: 0.3 * mp.expm1(-x) - x,
    "c*exp(c*r) - c": lambda x: mp.expm1(x / 2) / 2,
    "exp(exp(-r)) - 1": lambda x: mp.expm1(mp.exp(-x)),
    "log(1 + r**2 + c*r)": lambda x: mp.log1p(x * x + x / 2),
    "log(1 + exp(-r))": lambda x: mp.log1p(mp.exp(-x)),
    "log(1 - exp(-r))": lambda x: mp.log(-mp.expm1(-x)),
    "log(1 - 1/cosh(r))": lambda x: mp.log(1 - 1 / mp.cosh(x)),
    "log(1 + r - sin(r))": lambda x: mp.log1p(x - mp.sin(x)),
    "exp(2*r)/(exp(r) - 1)**2": lambda x: mp.expm1(-x) ** -2,
}


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "float64"])
def test_sums_near_one_keep_their_digits(dtype):
    x = np.array([1e-9, 1e-3, 0.5, 0.75, 3, 30, 60], dtype)
    op = kg.P2P(kg.Kernel(list(EXACT_FORMS), 1))
    for result, (text, f) in zip(op(x, x[:1] * 0, c=0.5).T, EXACT_FORMS.items(), strict=True):
        with mp.workdps(80):
            expected = [float(f(mp.mpf(float(each)))) for each in x]
        np.testing.assert_allclose(result, expected, 60 * np.finfo(dtype).eps, err_msg=text)


def test_exact_forms_change_the_code_and_not_the_formula():
    G = kg.Kernel("log(1 + r**2) + 1 - exp(-r)", 3)
    assert G.expression == sp.log(1 + r**2) + 1 - sp.exp(-r)
    source = kg.P2P(kg.Kernel(["log(1 + r**2)", "1 - exp(-r)"], 3)).source("cuda", device="gpu")
    assert "log1p" in source and "expm1" in source and "kg_log_" not in source


EXPANDED = [
    "expm1(-r) + log1p(r) + cbrt(r) + hypot(r, 1) + sigmoid(r) + r % 7 + round(r/9)",
    "erfcx(r) + gamma(r) + loggamma(r) + expint(2, r) + Ei(r)",
    "elliptic_k(-r) + elliptic_e(r/9)",
    "jn(2, r) + yn(0, r) + besselk(nu, r) + besselk(1.5, r) + matern(nu, r)",
]


@pytest.mark.slow
def test_qbx_expands_each_function():
    op = kg.QBX(kg.Kernel(EXPANDED, 2), order=5)
    result = op([[1.5, 0.5]], [[0.0, 0.0]], centers=[[1.25, 0.0]], nu=0.8)
    functions = [
        lambda x: mp.expm1(-x) + mp.log1p(x) + mp.cbrt(x) + mp.hypot(x, 1) + mp.sigmoid(x) + x,
        lambda x: erfcx(x) + mp.gamma(x) + mp.loggamma(x) + mp.expint(2, x) + mp.ei(x),
        lambda x: mp.ellipk(-x) + mp.ellipe(x / 9),
        lambda x: (
            mp.sqrt(mp.pi / 2 / x) * (mp.besselj(2.5, x) + mp.bessely(0.5, x))
            + (mp.besselk(0.8, x) + mp.besselk(1.5, x) + matern(mp.mpf(0.8), x))
        ),
    ]
    expected = [
        float(sum(mp.taylor(lambda t, f=f: f(mp.hypot(1.25 + t / 4, t / 2)), 0, 5)))
        for f in functions
    ]
    np.testing.assert_allclose(result[0], expected, 1e-13)


@pytest.mark.parametrize(
    ("text", "message"), [("erfcx(r)", "lower the order"), ("besselk(r, 2)", "does not move")]
)
def test_qbx_says_what_it_cannot_expand(text, message):
    with pytest.raises(kg.FormulaError, match=message):
        kg.QBX(kg.Kernel(text, 2), order=12)([[1.5, 0.5]], [[0.0, 0.0]], centers=[[1.25, 0.0]])


@pytest.mark.slow
def test_a_fast_sum_takes_them(random, deep_trees):
    x, y, q = particles(random, 400, 400, 2)
    distance = gaps(x, y)[1]
    fast = kg.FMM(kg.Kernel("besselk(0.3, r) + erfcx(r) + expint(1, r)", 2), tolerance=1e-6)
    expected = sc.kv(0.3, distance) + sc.erfcx(distance) + sc.exp1(distance)
    assert_close(fast(x, y, q), expected @ q, 1e-6)


@pytest.mark.slow
def test_a_fractal_takes_them():
    view = kg.View(center=0.3, width=3, shape=(12, 16))
    counts = kg.EscapeTime("gamma(z + 2)/4 + exp(z) - 1 + c", radius=4)(view, max_iter=5)
    c = 0.3 + 3 / 16 * (np.arange(16) - 7.5 + 1j * (np.arange(12)[:, None] - 5.5))
    z, expected, inside = 0 * c, np.zeros(c.shape, int), np.ones(c.shape, bool)
    for _ in range(5):
        inside &= abs(z) <= 4
        expected += inside
        z = np.where(inside, sc.gamma(z + 2) / 4 + np.expm1(z) + c, z)
    assert len(np.unique(expected)) > 2
    np.testing.assert_array_equal(counts, expected)


@pytest.mark.slow
def test_a_convolution_takes_them(random):
    row, x = random.random(16), np.fft.rfftfreq(16)
    result = kg.Convolution("erfcx(9*x) + jn(1, 9*x) + log(1 + x)")(row[None])
    transfer = sc.erfcx(9 * x) + sc.spherical_jn(1, 9 * x) + np.log1p(x)
    assert_close(result, np.fft.irfft(np.fft.rfft(row) * transfer))


@pytest.mark.slow
def test_verify_knows_each_function():
    texts = [*list(DIFFERENTIATED)[:13], "matern(nu, r)"]
    assert kg.P2P(kg.Kernel(texts, 2)).verify() is None
