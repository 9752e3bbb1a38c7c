"""Random formulas from the whole vocabulary, and their derivatives, against mpmath.

A result must be as near the exact value as the formula's own conditioning allows. Set
KERNELGEN_SEEDS, as in 1000:1200, for a run over other seeds.
"""

import math
import os
import re
from random import Random

import mpmath
import numpy as np
import pytest
import sympy as sp

import kernelgen as kg
from kernelgen.particles.checks.exact_pairs import ExactPair, arithmetic_of
from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.exact import UNKNOWN, Arithmetic, Estimate
from kernelgen.symbolic.formula import is_complex

SEEDS = range(*map(int, os.environ.get("KERNELGEN_SEEDS", "0:64").split(":")))
QUICK = 4
MARGIN = 8

BESSEL = [function.__name__ for function in vocabulary.BESSEL]
REAL_ONLY = ["atan2({}, {})", "Min({}, {})", "Max({}, {})", "Heaviside({})"]
REAL_ONLY += ["Piecewise((r, {} < {}), (x0, True))"]
# These are drawn by seeds of their own, so that the other seeds keep the rare cases that they meet.
SPECIAL = ["expm1{}", "log1p{}", "sigmoid{}", "erfcx{}", "rint{}", "gamma{}", "loggamma{}"]
SPECIAL += ["polygamma(0, {})", "polygamma(1, {})", "jn(0, {})", "jn(2, {})", "yn(1, {})"]
SPECIAL += ["besselk(3/2, {})", "(exp{} - 1)", "(1 - exp(-{}))", "log(1 + {})"]
SPECIAL_OF_REALS = ["cbrt({})", "hypot(d0, {})", "Mod({}, a)", "gammaln({})", "Ei({})"]
SPECIAL_OF_REALS += ["expint(1, {})", "expint(3, {})", "elliptic_k({})", "elliptic_e({})"]
SPECIAL_OF_REALS += ["besselk(a, {})", "besselk(1.25, {})", "matern(a, {})", "matern(2.25, {})"]
UNARY = sorted(
    {function.__name__ for function in vocabulary.FUNCTIONS}
    - {*BESSEL, "atan2", "Min", "Max", "Heaviside", "Piecewise"}
    - {re.match(r"\w*", text)[0] for text in SPECIAL[:-1] + SPECIAL_OF_REALS}
    | {"sqrt", "log2", "log10"}
)
LEAVES = ["r"] * 6 + ["a*r", "r**2", "d0", "d1", "x0", "y1", "a", "m", "2", "0.3"]
POWERS = ["2", "3", "-1", "-2", "-5", "1/2", "-3/2", "1.5", "1/3", "-0.7", "a"]
DERIVATIVES = [(), (), ("x0",), ("x0",), ("y1",), ("a",), ("x0", "x0"), ("x0", "y1")]
VALUES = {"a": 0.75, "m": 1.25, "k": 0.5 + 0.25j}


def draw_text(draw, depth, with_complex, special=False):
    if not depth:
        return draw.choice(LEAVES + ["k*r", "I*r", "k"] * with_complex)

    def inner():
        return f"({draw_text(draw, draw.randrange(depth), with_complex, special)})"

    def real():
        return "re" * with_complex + inner()

    def call():
        if not special or draw.random() < 0.2:
            return draw.choice(UNARY) + inner()
        text = draw.choice(SPECIAL + SPECIAL_OF_REALS)
        return text.format(inner() if text in SPECIAL else real())

    match draw.choices(range(6), [8, 1, 2, 8, 1, 0.5])[0]:
        case 0:
            return call()
        case 1:
            return f"{draw.choice(BESSEL)}({draw.randint(0, 3)}, {inner()})"
        case 2:
            return f"{inner()}**({draw.choice(POWERS)})"
        case 3:
            return f"{call()} {draw.choice('+-**//')} {inner()}"
        case 4:
            return draw.choice(REAL_ONLY).format(real(), real())
    return f"Piecewise(({inner()}, r < 0.6), ({inner()}, True))"


def draw_kernels(draw, names, count, special=False):
    """Formulas with their derivatives, each with a value at an ordinary pair."""
    with_complex, pair = draw.random() < 0.25, exact_pair([0.4, 0.3], [0.1, 0.2], Arithmetic())
    while count:
        text = draw_text(draw, draw.randint(1, 3), with_complex, special)
        try:
            plain = kg.Kernel(text, 2, source_data={"m": 1})
            derived = plain.diff(*names) if names else plain
        except kg.FormulaError:
            continue
        is_varying = derived.expression.has(*sp.symbols("r d0 d1"))
        is_small = derived.expression.count_ops() < 120
        if is_varying and is_small and mpmath.isfinite(pair.evaluation(derived.expression).value):
            count -= 1
            yield text, plain.expression, derived.expression


def exact_pair(target, source, arithmetic, digits=40, **changes):
    values = {sp.Symbol(name): value for name, value in (VALUES | changes).items()}
    return ExactPair(target, source, values, arithmetic, digits)


def draw_targets(draw, source, dtype):
    """Ordinary ones, one that coincides, and some from all over the range of r."""
    decades = math.log10(np.finfo(dtype).max) / 2 - 1
    exponents = [draw.uniform(-1, 0.5) for _ in range(4)] + [-math.inf]
    exponents += [
        sign * draw.uniform(*span) for sign in (-1, 1) for span in ((1, 3), (3, 8), (8, decades))
    ]
    angles = np.array([draw.uniform(0, 7) for _ in exponents])
    angles[0] = 0
    steps = 10.0 ** np.array(exponents) * [np.cos(angles), np.sin(angles)]
    return (source + steps.T).astype(dtype)


def by_differences(formula, names, target, source, step):
    """The derivative, from values of the formula itself in many digits."""
    distance = math.dist(target, source)
    digits = 80 + int(3 * abs(math.log10(distance)))
    with mpmath.workdps(digits):
        step, total = mpmath.mpf(step) * min(distance, 1 / distance), 0
        for signs in np.ndindex(*[2] * len(names)):
            at = dict(
                zip(["x0", "x1", "y0", "y1", "a"], [*target, *source, VALUES["a"]], strict=True)
            )
            for name, sign in zip(names, signs, strict=True):
                at[name] += step * (1 - 2 * sign)
            *points, a = at.values()
            pair = exact_pair(points[:2], points[2:], Arithmetic(), digits, a=a)
            total += (-1) ** sum(signs) * mpmath.mpmathify(pair.evaluation(formula).value)
        return total / (2 * step) ** len(names)


def expected(plain, derived, names, target, source, dtype):
    arithmetic = arithmetic_of(dtype)
    pair = exact_pair(target, source, arithmetic)
    estimate = pair.value(derived) or Estimate(0)
    if pair.coincides or not names:
        return estimate
    # What we derive must stay in range wherever the formula itself does.
    unbounded = exact_pair(target, source, Arithmetic(arithmetic.eps))
    is_in_range = pair.evaluation(plain).error <= 2 * unbounded.evaluation(plain).error < math.inf
    # But for the functions that only a derivative brings, whose own values must be in range.
    if is_in_range and not derived.has(*vocabulary.DERIVED):
        value, error = (wide := unbounded.evaluation(derived)).value, wide.error
        if abs(value) + error < arithmetic.largest / 100:
            estimate = Estimate(value, error + arithmetic.tiny**0.75)
    if mpmath.isfinite(estimate.value) and 1e-3 < math.dist(target, source) < 10:
        exact, again = (by_differences(plain, names, target, source, h) for h in (1e-20, 2e-20))
        # Across a jump, differences depend on the step. The manual says that a jump adds nothing.
        if abs(exact - again) > abs(exact) / 4:
            return estimate
        return Estimate(exact, estimate.error + 1e-30) if mpmath.isfinite(exact) else UNKNOWN
    return estimate


def neighbourhoods(targets):
    """Lists of the targets' numbers with their coordinates, where -1 is a special value."""
    for k in range(len(targets)):
        yield [k], targets[k : k + 1]
    numbers = np.resize(np.arange(len(targets)), 45)
    yield numbers, targets[numbers]
    info, points = np.finfo(targets.dtype), targets[numbers]
    points[1::4, 0] = np.resize([np.nan, np.inf, -np.inf, info.max, info.tiny / 4], 11)
    numbers[1::4] = -1
    yield numbers, points


def check_seed(seed, special=False, **options):
    draw = Random(seed)
    dtype, names = np.dtype(["float32", "float64"][seed % 2]), draw.choice(DERIVATIVES)
    formulas = list(draw_kernels(draw, names, 3, special))
    source = np.array(draw.choice([[0, 0], [0.375, -0.625]]), dtype)
    targets = draw_targets(draw, source, dtype)

    kernel = kg.Kernel([derived for _, _, derived in formulas], 2, source_data={"m": 1})
    op, values = kg.P2P(kernel, **options), {name: VALUES[name] for name in kernel.parameters}
    exact = [
        [expected(*pair, names, target, source.tolist(), dtype) for _, *pair in formulas]
        for target in targets.tolist()
    ]
    assert any(each.error < math.inf for row in exact for each in row)
    wrong = {}
    for numbers, points in neighbourhoods(targets):
        results = op(points, source[None], m=np.array([VALUES["m"]], dtype), **values)
        for k, row in ((k, row) for k, row in zip(numbers, results, strict=True) if k >= 0):
            for (text, _, derived), got, estimate in zip(formulas, row, exact[k], strict=True):
                got = got if is_complex(derived, {"k"}) else got.real
                # The manual allows NaN for a limit that sympy cannot find.
                is_open = got != got and (targets[k] == source).all()
                if not (estimate.admits(got, MARGIN) or is_open):
                    wrong[text, k] = (
                        f"{text} by {names} at {targets[k] - source} among {len(points)}: {got}, "
                        f"not {mpmath.nstr(estimate.value, 17)} +- {mpmath.nstr(estimate.error, 2)}"
                    )
    assert not wrong, "\n".join([dtype.name, *wrong.values()])


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK)) for seed in SEEDS]
)
def test_on_the_cpu(seed):
    check_seed(seed, device="cpu", schedule=[None, "gpu"][seed // 2 % 2])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [171, 183, 221, 239, 303, 306, 331, 360, 401, 415, 438])
def test_seeds_that_meet_rare_cases(seed):
    check_seed(seed, device="cpu")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[: max(len(SEEDS) // 4, 1)])
def test_special_functions(seed):
    check_seed(seed, special=True, device="cpu", schedule=[None, "gpu"][seed // 2 % 2])


@pytest.mark.parametrize("seed", SEEDS[:8])
def test_special_functions_on_a_gpu(seed, gpu_device):
    check_seed(seed, special=True, device=gpu_device)


@pytest.mark.parametrize("seed", SEEDS[:16])
def test_on_a_gpu(seed, gpu_device):
    check_seed(seed, device=gpu_device)
