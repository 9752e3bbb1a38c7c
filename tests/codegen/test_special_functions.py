"""The special functions' values, against mpmath and SciPy."""

import json
import re
from functools import cache

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sc
from support import compile_cuda

import kernelgen as kg
from kernelgen.codegen import mathlib
from tools import fit_special


def at_points(formulas, columns, **options):
    """Formula k at each number in column k, which it calls x."""
    columns = np.array(columns)
    texts = [re.sub(r"\bx\b", f"v{k}", formula) for k, formula in enumerate(formulas)]
    kernel = kg.Kernel(texts, 1, target_data={f"v{k}": 1 for k in range(len(texts))})
    # With the source in it, a function is in the inner loop, where it may be quick.
    kernel = kernel.subs({f"v{k}": f"v{k} + y0" for k in range(len(texts))})
    origin = np.zeros(columns.shape[1], columns.real.dtype)
    data = {f"v{k}": column for k, column in enumerate(columns)}
    return kg.P2P(kernel, **options)(origin + 1, origin[:1], **data).T


def spherical(cylindrical, n):
    return lambda x: mp.sqrt(mp.pi / 2 / x) * cylindrical(n + 0.5, x)


def envelope(n):
    j, y = spherical(mp.besselj, n), spherical(mp.bessely, n)
    return lambda x: mp.hypot(j(x), y(x)) if x > n else 0


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 100 else mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)


def derivative(function, n):
    return lambda x: mp.diff(function, x, n, h=max(abs(x), 1) * mp.mpf(1e-25))


def matern(nu):
    return lambda x: 2 * (x / 2) ** nu * mp.besselk(nu, x) / mp.gamma(nu)


# The formula, mpmath's function, where it is sampled, and the units in the last place that it may
# err by. These are units of the value, plus of the last entry if there is one.
COMMON = [
    ("expm1(x)", mp.expm1, [(-80, -1e-30), (1e-30, 80), (0.1, 2), (-2, -0.1)], 4),
    ("log1p(x)", mp.log1p, [(-0.999, -1e-30), (1e-30, 1e30)], 4),
    ("cbrt(x)", lambda x: mp.sign(x) * mp.cbrt(abs(x)), [(-1e37, -1e-37), (1e-37, 1e37)], 4),
    ("hypot(x, 3)", lambda x: mp.hypot(x, 3), [(-1e37, -1e-37), (1, 9)], 4),
    ("sigmoid(x)", mp.sigmoid, [(-80, -1e-5), (1e-5, 1e5)], 4),
    ("erfcx(x)", erfcx, [(-9, -1e-3), (1e-3, 20), (20, 1e30)], 6),
    ("gamma(x)", mp.gamma, [(-30.3, -0.11), (1e-30, 1), (1, 34)], 10),
    ("loggamma(x)", mp.loggamma, [(1e-30, 0.5), (0.5, 3), (3, 20), (20, 1e30)], 10),
    ("digamma(x)", mp.digamma, [(-30.3, -0.11), (1e-30, 1), (1, 1e30)], 10, lambda x: 1),
    ("expint(1, x)", mp.e1, [(1e-30, 0.5), (0.5, 80)], 10),
    ("Ei(x)", mp.ei, [(-80, -0.01), (1e-30, 0.3), (0.37, 0.38), (0.3, 90)], 10),
    ("elliptic_k(x)", mp.ellipk, [(-1e30, -0.01), (0.01, 1 - 1e-7)], 6),
    ("elliptic_e(x)", mp.ellipe, [(-1e30, -0.01), (0.01, 1 - 1e-7)], 6),
    ("jn(2, x)", spherical(mp.besselj, 2), [(1e-9, 1), (1, 1e4)], 10, envelope(2)),
    ("yn(1, x)", spherical(mp.bessely, 1), [(1e-9, 1), (1, 1e4)], 10, envelope(1)),
    ("besselk(0.75, x)", lambda x: mp.besselk(0.75, x), [(1e-3, 80)], 20),
    # An order that is not known until the kernel runs.
    ("besselk(y0 + 0.75, x)", lambda x: mp.besselk(0.75, x), [(1e-3, 80)], 20),
    ("besselk(5/2, x)", lambda x: mp.besselk(2.5, x), [(1e-9, 80)], 10),
]
RARE = [
    ("gammaln(x)", lambda x: mp.loggamma(x).real, [(-999.5, -1e-30)], 20, lambda x: 1),
    *(
        (f"polygamma({n}, x)", lambda x, n=n: mp.polygamma(n, x), [(0.1, 30), (30, 200)], 10 + n)
        for n in (1, 2, 5, 16)
    ),
    *(
        (f"polygamma({n}, x)", lambda x, n=n: mp.polygamma(n, x), [(-9.3, -0.1)], 20, lambda x: 9)
        for n in (1, 2, 3)
    ),
    *(
        (f"expint({n}, x)", lambda x, n=n: mp.expint(n, x), [(1e-9, 0.5), (0.5, 80)], 10)
        for n in range(2, 9)
    ),
    *(
        (f"erfcx_derivative({n}, x)", derivative(erfcx, n), [(-6, -0.01), (0.01, 1e3)], 10 + 2 * n)
        for n in (1, 2, 3, 8)
    ),
    *(
        (
            f"elliptic_k_derivative({n}, x)",
            derivative(mp.ellipk, n),
            [(-1e6, -0.1), (1e-9, 0.1), (0.1, 0.999)],
            10 * 3**n,
        )
        for n in (1, 2, 3)
    ),
    *(
        (f"{name}({n}, x)", spherical(f, n), [(0.01 + n / 6, 50), (50, 1e5)], 20 + n, envelope(n))
        for name, f in (("jn", mp.besselj), ("yn", mp.bessely))
        for n in (0, 1, 7, 32)
    ),
    *(
        (f"besselk({nu}, x)", lambda x, nu=nu: mp.besselk(nu, x), [span], ulps)
        for nu, span, ulps in [
            (2.0**-10, (1e-35, 80), 20),
            (-0.25, (1e-35, 80), 20),
            (1 + 2.0**-20, (1e-3, 80), 20),
            (1 - 2.0**-20, (1e-30, 80), 20),
            (7.25, (1e-3, 80), 20),
            (15.75, (0.1, 80), 20),
            (50, (10, 90), 150),
        ]
    ),
    *(
        (
            f"matern({nu}, x)",
            matern(nu),
            [(1e-18, 0.1), (0.1, 50)],
            10,
            lambda x, nu=nu: x * matern(nu)(x),
        )
        for nu in (0.125, 0.75, 1, 2, 3.5, 4.25, 15.75, 30.25, 1000.25)
    ),
    *(
        (f"besselk(y0 + {nu}, x)", lambda x, nu=nu: mp.besselk(nu, x), [span], 40)
        for nu, span in [(0, (1e-35, 80)), (-0.25, (1e-35, 80)), (2, (1e-3, 80)), (7.25, (0.1, 80))]
    ),
    *(
        (f"matern(y0 + {nu}, x)", matern(nu), [(1e-18, 0.1), (0.1, 3)], 10)
        for nu in (2.0**-7, 0.75, 4.25, 12)
    ),
]


@cache
def sampled(case, dtype, count):
    _, function, spans, _, *floor = (*COMMON, *RARE)[case]
    x = np.concatenate([np.geomspace(*span, count // len(spans)) for span in spans]).astype(dtype)
    with mp.workdps(50):
        values = [function(mp.mpf(float(each))) for each in x]
        sizes = [
            abs(v) + sum(f(mp.mpf(float(a))) for f in floor) for a, v in zip(x, values, strict=True)
        ]
    return x, values, sizes


def errors_in_ulps(cases, dtype, count, **options):
    samples = [sampled(case, dtype, count) for case in cases]
    rows = [(*COMMON, *RARE)[case] for case in cases]
    results = at_points([row[0] for row in rows], [x for x, _, _ in samples], **options)
    for row, result, (_, values, sizes) in zip(rows, results, samples, strict=True):
        errors = [abs(float(a) - v) / s for a, v, s in zip(result, values, sizes, strict=True)]
        yield row[0], np.max(np.array(errors, float)) / np.finfo(dtype).eps, row[3]


def check_accuracy(cases, dtype, count, **options):
    found = errors_in_ulps(cases, dtype, count, **options)
    assert not {formula: error for formula, error, most in found if not error <= most}


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "float64"])
def test_each_function_is_within_its_ulps(device, dtype):
    check_accuracy(range(len(COMMON)), dtype, 48, device=device)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, len(COMMON) + len(RARE), 20))
def test_each_order_is_within_its_ulps_at_many_points(place, dtype, first):
    check_accuracy(range(len(COMMON) + len(RARE))[first : first + 20], dtype, 240, **place)


def positive(function):
    return lambda x: np.where(x < 0, np.nan, function(x))


AT_EDGES = {
    "expm1(x)": np.expm1,
    "log1p(x)": np.log1p,
    "cbrt(x)": np.cbrt,
    "hypot(x, oo)": lambda x: np.where(x == x, np.inf, x),
    "round(x)": np.round,
    "x % 3": lambda x: x % 3,
    "Mod(7, x)": lambda x: 7 % x,
    "where(x < 1, x, 2)": lambda x: np.where(x >= 1, 2, x),
    "clip(x, -1, 2)": lambda x: np.clip(x, -1, 2),
    "relu(x)": lambda x: np.maximum(x, 0),
    "expit(x)": sc.expit,
    "erfcx(x)": sc.erfcx,
    "gamma(x)": sc.gamma,
    "gammaln(x)": sc.gammaln,
    "loggamma(x)": positive(sc.gammaln),
    "psi(x)": sc.psi,
    "exp1(x)": sc.exp1,
    "expn(3, x)": lambda x: sc.expn(3, x),
    "expi(x)": sc.expi,
    "ellipk(x)": sc.ellipk,
    "ellipe(x)": sc.ellipe,
    "spherical_jn(2, x)": lambda x: sc.spherical_jn(2, x),
    "spherical_yn(3, x)": lambda x: sc.spherical_yn(3, x),
    "kv(0.25, x)": lambda x: np.where(x > 1e3, 0, sc.kv(0.25, x)),
    "kv(y0 - 0.25, x)": lambda x: np.where(x > 1e3, 0, sc.kv(0.25, x)),
    "kv(1.5, x)": lambda x: np.where(x > 1e3, 0, sc.kv(1.5, x)),
}


@pytest.mark.slow
def test_poles_limits_and_nan_are_as_in_scipy(device, dtype):
    edges = [0, 1, -1, 2, -2, 0.5, -0.5, 1.5, -2.5, 1e-30, 150.5, -150.5, 1e3, -1e3, 1e30, -1e30]
    x = np.array([*edges, np.inf, -np.inf, np.nan], dtype)
    results = at_points(list(AT_EDGES), [x] * len(AT_EDGES), device=device)
    info = np.finfo(dtype)
    for result, (formula, function) in zip(results, AT_EDGES.items(), strict=True):
        with np.errstate(all="ignore"):
            expected = function(x.astype(float)).astype(dtype)
        np.testing.assert_allclose(result, expected, 1e3 * info.eps, info.tiny, err_msg=formula)


def test_remainders_and_rounding_are_exact(device, dtype, random):
    decades = np.log10(np.finfo(dtype).max) - 1
    wide = random.choice([-1, 1], (2, 500)) * 10 ** random.uniform(-decades / 2, decades, (2, 500))
    multiples = random.integers(-99, 99, 500) * np.array([[0.1], [0]]) + [[0], [0.1]]
    halves = [np.arange(-250, 250) / 2 + np.repeat([0, 2**22], 250), random.normal(size=500)]
    x, y = np.hstack([wide, multiples, halves]).astype(dtype)
    op = kg.P2P(kg.Kernel(["d0 % d1", "round(d0)"], 2), device=device)
    remainder, whole = op(np.stack([x, y], 1), np.zeros((1, 2), dtype)).T
    np.testing.assert_array_equal(remainder, x % y)
    np.testing.assert_array_equal(whole, np.round(x))


COMPLEX = {
    "expm1(x)": mp.expm1,
    "log1p(x)": mp.log1p,
    "sigmoid(x)": mp.sigmoid,
    "erfcx(x)": lambda z: mp.exp(z * z) * mp.erfc(z),
    "round(x)": mp.nint,
    "gamma(x)": mp.gamma,
    "loggamma(x)": mp.loggamma,
    "digamma(x)": mp.digamma,
    "polygamma(2, x)": lambda z: mp.polygamma(2, z),
    "jn(3, x)": lambda z: z**3 / 105 * mp.hyp0f1(4.5, -z * z / 4),
    "yn(9, x)": lambda z: -mp.fac2(17) / z**10 * mp.hyp0f1(-8.5, -z * z / 4),
    "besselk(3/2, x)": lambda z: mp.besselk(1.5, z),
}


@pytest.mark.slow
def test_complex_arguments(device, random):
    z = np.geomspace(1e-9, 6, 60) * np.exp(2j * np.pi * random.random(60))
    results = at_points(list(COMPLEX), [z] * len(COMPLEX), device=device)
    for result, (formula, function) in zip(results, COMPLEX.items(), strict=True):
        with mp.workdps(40):
            expected = [complex(function(mp.mpc(each))) for each in z]
        np.testing.assert_allclose(result, expected, 1e-13, err_msg=formula)


@pytest.mark.parametrize(
    "formula",
    [
        "cbrt(k*r)",
        "hypot(k, r)",
        "r % k",
        "Ei(k*r)",
        "ellipk(k*r)",
        "besselk(0.3, k*r)",
        "kv(k, r)",
    ],
)
def test_a_function_of_reals_refuses_a_complex_value(formula):
    with pytest.raises(kg.FormulaError, match="needs real values"):
        kg.P2P(kg.Kernel(formula, 1))([1.0], [0.0], k=1j)


@pytest.mark.parametrize(
    "name", ["expm1", "cbrt", "round", "mod", "gamma", "erfcx2", "ei", "elliptic"]
)
def test_a_vector_is_not_taken_apart(name, dtype):
    library = mathlib.Library("opencl")
    symbol = library.use(name, mathlib.Dialect("opencl", dtype, 8))
    # Only the single instructions have a portable form by lanes, under #else.
    assert not re.search(r"(?<!#else)\n.*\.s0", library.text([symbol]))


@pytest.mark.slow
def test_the_cuda_text_compiles(dtype, tmp_path):
    formulas = {re.sub(r"\bx\b", "d0", row[0]) for row in (*COMMON, *RARE[:3])}
    kernel = kg.Kernel([*sorted(formulas), "d0 % 3", "round(d0)", "matern(nu, r)"], 1).diff(
        "x0", "nu"
    )
    kernel = kg.Kernel([*sorted(formulas), "d0 % 3", "round(d0)", *kernel.expression], 1)
    x = np.ones((1, 1), dtype)
    assert ".entry" in compile_cuda(kg.P2P(kernel).source("cuda", x, x, nu=1.0), tmp_path)


@pytest.mark.slow
def test_the_tables_are_what_their_script_derives():
    assert json.loads(fit_special.TABLES.read_text()) == fit_special.tables()
