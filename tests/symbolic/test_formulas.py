"""Reading formulas, and the algebra of kernels. Nothing here launches."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp

import kernelgen as kg
from kernelgen.particles.kernels.coincidence import value_at_zero

r, k, x0, d0, d1 = sp.symbols("r k x0 d0 d1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("r^2 + 1", r**2 + 1),
        ("-2^2*r", -4 * r),
        ("1/2*r", r / 2),
        ("exp(1j*k*r)/pi", sp.exp(sp.I * k * r) / sp.pi),
        (
            "gamma*beta + E*N - S",
            sp.Symbol("gamma") * sp.Symbol("beta")
            + sp.Symbol("E") * sp.Symbol("N")
            - sp.Symbol("S"),
        ),
        ("exp(-lambda*r)", sp.exp(-sp.Symbol("lambda") * r)),
        ("  r\n + \u22121\r\n", r - 1),
        ("Piecewise((1, 0 < r <= k), (0, True))", sp.Piecewise((1, (r > 0) & (r <= k)), (0, True))),
        ("+".join(["r"] * 500), 500 * r),
    ],
)
def test_text_means_what_it_says(text, expected):
    result = kg.Kernel(text, 2).expression
    assert result.replace(sp.Lt, lambda a, b: sp.Gt(b, a)) == expected


def test_symbols_are_matched_by_name():
    mixed = sp.Symbol("r", positive=True) + sp.Symbol("r") * sp.Symbol("k", real=True)
    assert kg.Kernel(mixed, 3).expression == r + r * k


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "cannot read"),
        ("2 r", "cannot read"),
        ("exp(r", "cannot read"),
        ("r # 2", "'#'"),
        ("foo(r)", "unknown function foo"),
        ("expp(r)", "did you mean exp"),
        ("Sin(r)", "did you mean sin"),
        ("factorial(r)", r"write gamma\(x \+ 1\)"),
        ("K0(r)", r"write besselk\(0, x\)"),
        ("zeta(nu)", "does not have it"),
        ("dawsn(r)", "does not have it"),
        ("sigma(1 + r)", "for a product"),
        ("np.exp(r)", "no module"),
        ("__import__('os')", "unknown function"),
        ("r.real", "Attribute"),
        ("r[0]", "vector"),
        ("'r'", "not part of a formula"),
        ("exp(r, 2)", "no value"),
        ("sqrt(r, 2)", "2 arguments"),
        ("r < 1", "use Piecewise"),
        ("Piecewise((1, r))", "condition"),
        ("Piecewise(1)", "pairs"),
        ("1/0", "divides by zero"),
        ("x3", "does not exist in 3 dimensions"),
        ("1e999", "too large"),
        (sp.Function("f")(r), "unknown function f"),
        (sp.zeta(r), "unknown function zeta"),
        (None, "not NoneType"),
        ([], "at least one"),
        ([["r", "r"], ["r"]], "one length"),
    ],
)
def test_a_bad_formula_gets_a_clear_error(formula, message):
    with pytest.raises(kg.FormulaError, match=message):
        kg.Kernel(formula, 3)


@pytest.mark.parametrize(
    "text",
    [
        "9**9**9**9",
        "(" * 10_000 + "r" + ")" * 10_000,
        "(" * 5000 + "r" + ")" * 5000,
        "-" * 9000 + "r",
        "sin(" * 150 + "r" + ")" * 150,
        "exp(exp(exp(exp(9))))",
        "exp(10**300*log(2))",
        "r+" * 20_000 + "r",
        "((((2*r)**1000)**1000)**1000)**1000",
        "9" * 5000,
        "besselj(1000000, 1000000)",
        "1e300*r*1e300",
        ["r*x0+" * 3000 + "r"] * 256,
        [sp.Add(*(r**n for n in range(1000)))] * 256,
    ],
    ids=lambda text: text[:20] if isinstance(text, str) else "entries",
)
def test_a_huge_formula_is_refused_at_once(text):
    start = time.process_time()
    with pytest.raises(kg.FormulaError):
        kg.Kernel(text, 3)
    assert time.process_time() - start < 1


@pytest.mark.parametrize("dim", [0, 4097, 10**9, 2.0, "3", True])
def test_the_dimension_is_checked(dim):
    with pytest.raises(kg.InputError, match="dim must be"):
        kg.Kernel("r", dim)


def test_kernels_add_multiply_and_substitute():
    G, H = kg.Kernel("1/r", 2), kg.Kernel("exp(k*r)", 2)
    assert (G - "I*k" * H).expression == 1 / r - sp.I * k * sp.exp(k * r)
    assert (np.float64(2) * G / "k").expression == 2 / (k * r)
    assert sum([G, G]).expression == 2 / r
    assert H.subs(k="k1").parameters == ("k1",)
    assert H.subs({"k": 2}).expression == sp.exp(2 * r)
    assert (k * G.gradient()).expression == sp.Matrix([-k * d0 / r**3, -k * d1 / r**3])
    assert G.diff("y0").expression == d0 / r**3
    assert H.diff("k", "k").expression == r**2 * sp.exp(k * r)
    assert repr(pickle.loads(pickle.dumps(G))) == "Kernel('1/r', dim=2)"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kg.laplace(2) + kg.laplace(3), "dimensions"),
        (lambda: kg.laplace(3) + kg.laplace(3).gradient(), "shapes"),
        (lambda: kg.laplace(3).diff("x7"), "has no x7"),
        (lambda: kg.gaussian(3).subs(sigm=1), "has no sigm"),
        (lambda: kg.gaussian(3).subs(sigma=0), "zero"),
        (lambda: kg.Kernel("v", 3, source_data={"v": 3}), "v0 to v2"),
        (lambda: kg.Kernel("r", 3, source_data={"x": 3}), "two meanings"),
        (lambda: kg.Kernel("m", 3, source_data={"m": 1}) + kg.Kernel("m", 3), "different things"),
        (lambda: kg.Kernel([["r", "r"]], 2).double_layer(), "stresslet"),
    ],
)
def test_kernels_that_do_not_fit_are_refused(attempt, message):
    with pytest.raises(kg.FormulaError, match=message):
        attempt()


def squared(kernel, times):
    return squared(kernel * kernel, times - 1) if times else kernel


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: kg.Kernel(10**400, 3),
        lambda: kg.Kernel(sp.exp(sp.exp(sp.exp(sp.exp(9)))) * r, 3),
        lambda: kg.Kernel(sp.Pow(9, sp.Pow(9, 9**9, evaluate=False), evaluate=False), 3),
        lambda: kg.Kernel("k**k**k**k", 3).subs(k=9),
        lambda: kg.Kernel("exp(k*log(3))", 3).subs(k=10**12),
        lambda: kg.Kernel("exp(sin(r))/r", 3).diff(*["x0"] * 50),
        lambda: squared(kg.Kernel(9, 3), 40),
    ],
)
def test_sympy_and_algebra_cannot_build_a_huge_formula(attempt):
    start = time.process_time()
    with pytest.raises(kg.FormulaError):
        attempt()
    assert time.process_time() - start < 1


def nested(form, depth, inner="r"):
    return nested(form, depth - 1, form.format(inner)) if depth else inner


CASES = "+".join(f"Piecewise((1, a{n} < 1), (b{n}, True))" for n in range(12))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: kg.Kernel(nested("tanh(k + {})", 15), 3),
        lambda: kg.Kernel(nested("sech(k + {})", 15), 3),
        lambda: kg.Kernel("exp(1 + cosh((a + b + c + r)**30))", 3),
        lambda: kg.Kernel("0 * cosh((a + b + c + r)**30)", 3),
        lambda: kg.Kernel("r / (1 + cosh((a + b + c + r)**30))", 3),
        lambda: kg.Kernel("exp(1 + cos(I*(a + b + c + r)**30))", 3),
        lambda: kg.Kernel(nested("asin(1 + {})", 22, "2"), 3),
        lambda: kg.Kernel(f"Piecewise((1, {CASES} < r), (0, True))", 3),
        lambda: kg.Kernel("exp(1 + tanh(k))", 3).subs(k="(a + b + c + r)**30"),
        lambda: kg.Kernel(sp.Derivative(sp.exp(sp.sin(r) / (k + r)), (r, 40)), 3),
    ],
)
def test_a_short_formula_that_would_take_sympy_hours_is_refused(attempt):
    with ThreadPoolExecutor(1) as thread, pytest.raises(kg.FormulaError, match="too intricate"):
        thread.submit(attempt).result()


@pytest.mark.parametrize(
    "text",
    [
        nested("tanh(k + {})", 7),
        "tanh((1 - (r/a)**6) / (1 - (r/a)**12)) * r - 1",
        "sech((a + b + c + r)**30)**2 / r",
        "exp(-tanh((r/a)**12 - (r/a)**6))",
        "1 + tanh(sqrt(2/pi)*(k*r + 0.044715*(k*r)**3))",
        "tanh(v*tanh(a*r + b) + w*tanh(c*r + d))",
        "sech(((x0 - y0)**2 + (x1 - y1)**2) / (2*s**2))",
        nested("sin(k + {})", 20),
    ],
)
def test_ordinary_nesting_is_not_refused(text):
    assert kg.Kernel(text, 3).expression == sp.sympify(text)


def test_a_sympy_derivative_by_a_coordinate_follows_the_chain_rule():
    x0, y1, d0, d1 = sp.symbols("x0 y1 d0 d1")
    assert kg.Kernel(sp.Derivative(1 / r, x0), 3).expression == -d0 / r**3
    column = kg.Kernel([2 * sp.Derivative(k**2 * r**2, y1, k), sp.Derivative(d0, x0)], 2)
    assert list(column.expression) == [-8 * k * d1, 1]


def test_a_sympy_derivative_is_taken():
    assert kg.Kernel(sp.Derivative(sp.sin(k * r), r, 2), 3).expression == -(k**2) * sp.sin(k * r)


@pytest.mark.parametrize(
    ("text", "by", "expected"),
    [
        ("1000 + d0/r", (), None),
        ("1e6 + log(r)", (), None),
        ("exp(-r) + 1e-30/r", (), None),
        ("1e15*r / sin(1e15*r)", (), 1),
        ("sin(r)/r * floor(y0)", (), -3),
        ("Piecewise((sin(r)/r, x0 < 0), (1/r, True))", (), 1),
        # Too many functions for sympy's limit.
        ("sin(tan(sinh(atan(asinh(k*r))))) / r", (), 2),
        ("(sin(tan(r)) - tan(sin(r))) * cos(r) / r**7", (), -1 / 30),
        ("exp(k + sin(r)/r) * cos(r) * erfc(r) * Abs(k + r) + r*log(r)", (), 2 * np.exp(3)),
        ("(exp(k + r) - exp(k))/r * cos(r) * cosh(r) * erfc(r) * exp(r)", (), np.exp(2)),
        ("Abs(sin(k*r))/r * cos(r) * exp(r) * cosh(r)", (), 2),
        ("sin(r)/r * exp(-r**2) * cos(k*x0 + d0)", ("x0", "x0"), -(1 / 3 + 2 + 9) * np.cos(5)),
        # From the Taylor series: 1 - (kr)^2 / 6, 0.3 - (0.3 r)^3 / 6r and 1 - 10 (r/k)^2.
        ("sinc(k*r)", ("x0", "x0"), -4 / 3),
        ("sin(0.3*r)/r", ("x0", "x0"), -0.009),
        ("Max(1 - r/k, 0)**4 * (4*r/k + 1)", ("x0", "x0"), -5),
    ],
)
def test_limits_where_the_points_meet(text, by, expected):
    kernel = kg.Kernel(text, 3)
    limit = value_at_zero((0.1 * (kernel.diff(*by) if by else kernel)).expression, 3)
    if expected is None:
        assert limit is None
    else:
        assert float(limit.subs({k: 2, x0: -2.5})) == pytest.approx(0.1 * expected, rel=1e-15)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda t: np.exp(4j * np.pi * t), "turns 2 times"),
        (lambda t: np.exp(np.cos(2 * np.pi * t)) + 1j * np.sin(4 * np.pi * t), "turns 0 times"),
        (lambda t: np.exp(2j * np.pi * t) * (1 + (abs(t - 0.5) < 0.25)), "jumps near t = 0.25"),
    ],
)
def test_a_curve_must_be_one_loop(f, message):
    with pytest.raises(kg.InputError, match=message):
        kg.Curve.from_function(f)


@pytest.mark.parametrize(
    ("text", "hint"),
    [("exp(-(x-y)**2)", "x, y; pass .* are x0, x1"), ("exp(i*k*r)", "write I"), ("e**-r", "exp")],
)
def test_a_missing_parameter_may_be_a_misspelling(text, hint):
    with pytest.raises(kg.InputError, match=hint):
        kg.P2P(kg.Kernel(text, 1))([0.0], [1.0])
