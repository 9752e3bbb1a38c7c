"""Every function beside special values in neighbouring lanes, and at its own poles."""

import itertools
import re

import mpmath
import numpy as np
import pytest
import scipy.special
from support import assert_close, gaps, typed, without_comment

import kernelgen as kg
from kernelgen import transforms

UNARY = {
    **{
        f"{name}(z)": getattr(mpmath, name)
        for name in [
            "sqrt",
            "exp",
            "log",
            "sin",
            "cos",
            "tan",
            "asin",
            "acos",
            "atan",
            "sinh",
            "cosh",
            "tanh",
            "asinh",
            "acosh",
            "atanh",
            "erf",
            "erfc",
            "floor",
        ]
    },
    "z**(1/4)": lambda z: mpmath.root(z, 4),
    "z**-1.75": lambda z: z**-1.75,
    "z**101": lambda z: z**101,
}
IN_NUMPY = {
    "erf(z)": scipy.special.erf,
    "erfc(z)": scipy.special.erfc,
    "z**(1/4)": lambda z: z**0.25,
    "z**-1.75": lambda z: z**-1.75,
    "z**101": lambda z: z**101,
}


def specials(dtype):
    info = np.finfo(dtype)
    return np.array([0, np.inf, -np.inf, np.nan, info.tiny / 8, info.max, 1e22, -1, 1], dtype)


def mixed(ordinary, dtype):
    """Each special value in turn, in the fifth of every seven places."""
    values = np.tile(np.asarray(ordinary, dtype), 9)
    values[4::7] = np.resize(np.repeat(specials(dtype), 5), len(values[4::7]))
    return values


def at_each(formulas, lanes, **data):
    """Formulas in per-target values, through the kernel that does not speculate."""
    (n,) = {len(values) for values in data.values()}
    kernel = kg.Kernel(formulas, 1, target_data=dict.fromkeys(data, 1))
    zeros = np.zeros(n, next(iter(data.values())).real.dtype)
    op = kg.P2P(kernel, schedule=transforms.Schedule(lanes=lanes))
    assert lanes == 1 or f"{lanes} " in op.source("opencl", zeros, zeros[:1] + 1, **data)
    return op(zeros, zeros[:1] + 1, **data).T


def in_numpy(text, z):
    function = IN_NUMPY.get(text) or getattr(np, re.sub("^a", "arc", text[:-3]))
    with np.errstate(all="ignore"):
        return function(z.astype(float)).astype(z.dtype)


@pytest.mark.parametrize("lanes", [1, 16])
def test_a_special_value_stays_in_its_lane(dtype, lanes):
    z, info = mixed(np.linspace(-2.5, 2.5, 41), dtype), np.finfo(dtype)
    for text, result in zip(UNARY, at_each([*UNARY], lanes, z=z), strict=True):
        rtol = (64 if "101" in text else 6) * info.eps
        np.testing.assert_allclose(result, in_numpy(text, z), rtol, info.tiny, err_msg=text)


def test_vector_functions_are_within_a_few_ulp(dtype):
    info, random = np.finfo(dtype), np.random.default_rng(0)
    spans = (1e-30, 1e30), (0.05, 30), (0.5, 2), (60, 720)
    z = np.exp(np.concatenate([random.uniform(*np.log(span), 80) for span in spans]))
    z = np.concatenate([z, 1 + np.geomspace(1e-7, 0.1, 9), 1 - np.geomspace(1e-7, 0.1, 9)])
    z = (z * random.choice([1, 1, -1], len(z))).astype(dtype)
    for (text, exact), result in zip(UNARY.items(), at_each([*UNARY], 16, z=z), strict=True):
        is_normal = (abs(size := in_numpy(text, z)) > info.tiny) & np.isfinite(size)
        with mpmath.workdps(60):
            error = max(
                abs(float(a) / exact(mpmath.mpf(float(b))) - 1)
                for a, b in zip(result[is_normal], z[is_normal], strict=True)
            )
        assert error < (50 if "101" in text else 4) * info.eps, text


def test_powers_follow_c_at_every_pair_of_special_values(dtype):
    values = [*specials(dtype), -0.0, 2, -2, 3, -3, 0.5, -0.5, 1.5]
    base, power = np.array(list(itertools.product(values, values)), dtype).T.copy()
    (result,) = at_each(["base**power"], 16, base=base, power=power)
    with np.errstate(all="ignore"):
        expected = np.array(
            [np.float64(a) ** np.float64(b) for a, b in zip(base, power, strict=True)], dtype
        )
    np.testing.assert_allclose(result, expected, 4 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


def test_no_function_of_the_compiler_gets_a_vector(dtype):
    op = kg.P2P(kg.Kernel([text.replace("z", "r") for text in UNARY], 2), dtype=dtype)
    calls = re.findall(
        r"\b(?:a?(?:sin|cos|tan)h?|sqrt|exp|log|pow|erfc?)\((.*?)[,)]",
        without_comment(op.source(device="cpu")),
    )
    assert calls and all(re.fullmatch(r"x\.s\w", argument) for argument in calls)


def test_a_fractional_power_of_points_with_themselves(place, random, dtype):
    x = random.random((200, 2)).astype(dtype)
    result = kg.P2P(kg.Kernel(["exp(-r**1.5)", "sqrt(r)"], 2), **place)(x, x)
    r = gaps(x, x)[1]
    assert_close(result, np.stack([np.exp(-(r**1.5)).sum(1), np.sqrt(r).sum(1)], 1))


USERS_FUNCTIONS = ["abs", "acos", "asin", "atan", "ceil", "cosh", "exp", "fabs", "floor", "log"]
USERS_FUNCTIONS += ["log10", "sinh", "sqrt", "tanh", "sin", "cos"]


@pytest.mark.slow
@pytest.mark.parametrize("name", USERS_FUNCTIONS)
def test_a_special_value_stays_in_its_lane_of_a_users_kernel(queue, dtype, name):
    program = typed("{[i]: 0 <= i < n}", f"out[i] = {name}(a[i])", dtype)
    a, info = mixed(np.geomspace(1e-20, 2.5, 41), dtype), np.finfo(dtype)
    _, (result,) = transforms.optimize(program, queue).executor(queue.context)(queue, a=a)
    expected = in_numpy(f"{name}(z)".replace("abs", "fabs").replace("ff", "f"), a)
    np.testing.assert_allclose(result, expected, 8 * info.eps, info.tiny)


def test_complex_functions_are_not_finite_at_their_poles(dtype):
    bessel = [
        f"{name}({n}, z)"
        for name in ("hankel1", "hankel2", "bessely", "besselk")
        for n in (0, 1, 2)
    ]
    others = [
        "log(z)",
        "1/z",
        "z**-0.3",
        "z**(-1 + I)",
        "cot(z)",
        "csch(z)",
        "1/sqrt(z)",
        "asech(z)",
    ]
    others += ["atanh(z + 1)", "atanh(z - 1)", "atan(z + I)", "acoth(z + 1)"]
    z = np.zeros(3, np.result_type(dtype, 1j))
    for formulas in (bessel[:3], bessel[3:6], bessel[6:9], bessel[9:], others):
        for text, result in zip(formulas, at_each(formulas, 1, z=z), strict=True):
            assert not np.isfinite(result).any(), text


def test_a_coincident_pair_is_dropped_for_a_complex_wave_number(place):
    points, G = np.array([[0.0, 0.0], [0.3, 0.4]]), kg.helmholtz(2)
    other = 0.25j * scipy.special.hankel1(0, (2 + 1j) * 0.5)
    assert_close(kg.P2P(G, **place)(points, points, k=2 + 1j), [other, other])
    assert_close(kg.P2P(G, **place).matrix(points, points, k=2 + 1j), [[0, other], [other, 0]])
