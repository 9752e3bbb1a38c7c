"""What a formula is worth for a pair at distance zero, where floating point gives no answer."""

import math
import random
from collections.abc import Set
from functools import lru_cache, partial

import sympy as sp
from sympy.codegen.cfunctions import expm1, hypot, log1p

from kernelgen.particles.kernels.symbols import R, axes, geometry
from kernelgen.symbolic.formula import is_complex, substitute, with_fractions
from kernelgen.symbolic.limit import limit_at_zero
from kernelgen.symbolic.special import closed_forms, small_argument
from kernelgen.symbolic.special import functions as special
from kernelgen.symbolic.special.orders import has_real_order

_ALWAYS_FINITE = (
    sp.exp,
    sp.sin,
    sp.cos,
    sp.atan,
    sp.sinh,
    sp.cosh,
    sp.tanh,
    sp.erf,
    sp.erfc,
    sp.Abs,
    sp.Min,
    sp.Max,
    sp.sign,
    sp.floor,
    sp.re,
    sp.im,
    sp.conjugate,
    sp.Piecewise,
    expm1,
    hypot,
    special.cbrt,
    special.rint,
    special.sigmoid,
)
_SINGULAR_AT_ZERO = (
    *(sp.log, sp.atan2, sp.bessely, sp.besselk, sp.hankel1, sp.hankel2, sp.yn, sp.expint, sp.Ei),
    *(sp.gamma, sp.loggamma, special.gammaln, sp.polygamma),
    *(special.cbrt, special.matern, special.besselk_by_order),
)
_SINGULAR_AT_ONE = (sp.elliptic_k, sp.elliptic_e, special.elliptic_k_derivative)
#: Finite for an infinite argument, and different for its two signs.
_STEPS_AT_INFINITY = (
    *(sp.atan, sp.tanh, sp.coth, sp.erf, sp.erfc, sp.exp, sp.sign, sp.Heaviside),
    *(expm1, special.sigmoid, special.erfcx, sp.Ei),
)
_UNDEFINED = (sp.nan, sp.zoo, sp.oo, -sp.oo, sp.AccumBounds)
_FAILURES = (
    ArithmeticError,
    TypeError,
    ValueError,
    NotImplementedError,
    RecursionError,
    sp.PoleError,
)

_T = sp.Dummy("t", positive=True)
_DIGITS = 200
#: The distances at which a formula is probed, as negative powers of ten.
_DECADES = (12, 18, 24)
_NOISE = 1e-40
_LARGEST = sp.Float("1e1000")
_MAX_CASES = 4
#: The terms of a series that stand in for a function whose series sympy does not have.
_SERIES_TERMS = 12


def may_be_singular(expression: sp.Expr, dim: int) -> bool:
    return any(
        not node.free_symbols.isdisjoint(geometry(dim))
        and (not node.exp.is_positive if node.is_Pow else not isinstance(node, _ALWAYS_FINITE))
        for node in expression.atoms(sp.Pow, sp.Function)
    )


def is_open_at_zero(expression: sp.Expr, dim: int) -> bool:
    """Whether the formula as it is written has no value where the points meet."""
    return bool(_at_zero(expression, dim).has(*_UNDEFINED))


def is_rough(expression: sp.Expr, dim: int) -> bool:
    """Whether a root, pole or logarithm has its singular point where the points meet."""
    expression = substitute(_defined(expression, log1p, hypot), {R: sp.sqrt(_T)})
    for node in expression.atoms(sp.Pow, *_SINGULAR_AT_ZERO, *_SINGULAR_AT_ONE):
        is_smooth = node.is_Pow and node.exp.is_Integer and node.exp > 0
        inner = node.base if node.is_Pow else node.args[-1]
        inner = 1 - inner if isinstance(node, _SINGULAR_AT_ONE) else inner
        at_zero = substitute(_approach(inner, [sp.S.Zero] * dim, sp.S.Zero), {_T: sp.S.Zero})
        if not is_smooth and at_zero == 0:
            return True
    return False


def _defined(expression: sp.Expr, *functions: type) -> sp.Expr:
    """With these functions in terms of simpler ones."""
    return expression.replace(
        lambda node: type(node) in functions,
        lambda node: closed_forms.DEFINITIONS[type(node)](*node.args),
    )


def _in_classical_terms(path: sp.Expr) -> sp.Expr:
    """With functions whose limits sympy knows."""

    def classical(node: sp.Expr) -> sp.Expr:
        if has_real_order(node) and closed_forms.is_half_odd(node.order):
            return closed_forms.half_order_besselk(*node.args)
        z, coefficient = node.args[-1], closed_forms.maclaurin(node)
        if coefficient and substitute(z, {_T: sp.S.Zero}) == 0:
            first = int(node.order) if isinstance(node, sp.jn) else 0
            return sp.Add(*(coefficient(n) * z**n for n in range(first, first + _SERIES_TERMS)))
        return closed_forms.DEFINITIONS.get(type(node), lambda *_: node)(*node.args)

    return path.replace(lambda node: isinstance(node, sp.Function) and node.has(_T), classical)


def leaves_domain(node: sp.Basic, dim: int, complex_names: Set[str]) -> bool:
    """Whether a real function is NaN where the points meet, as log(r - 1) is."""
    there = partial(_at_zero, dim=dim)
    if isinstance(node, sp.Piecewise):
        piece, holds = next((each for each in node.args if there(each.cond) != sp.false), (0, 0))
        return bool(
            holds != 0 and there(holds) == sp.true and leaves_domain(piece, dim, complex_names)
        )
    if (node.is_Pow or node.is_Function) and not is_complex(node, complex_names):
        value = there(node)
        if value.is_number and not value.has(*_UNDEFINED) and complex(value).imag:
            return True
    return any(leaves_domain(each, dim, complex_names) for each in node.args)


def without_false_limit(expression: sp.Expr, dim: int) -> sp.Expr:
    """NaN at r = 0 where there is no limit, but atan2(0, 0) or tanh(1 / 0) would be a number."""
    may_hide = expression.has(sp.atan2, sp.arg) or any(
        may_be_singular(step.args[0], dim) for step in expression.atoms(*_STEPS_AT_INFINITY)
    )
    if not may_hide or value_at_zero(expression, dim) is not None:
        return expression
    return sp.Piecewise((expression, R**2 > 0))


@lru_cache(maxsize=1024)
def value_at_zero(expression: sp.Expr, dim: int) -> sp.Expr | None:
    """The limit as the source meets the target, for typical values of the parameters.

    It is None if that limit is infinite or depends on the direction, and NaN if it seems to exist
    but sympy cannot find it. Numbers decide first, since sympy is slow and most kernels have none.
    """
    # sympy knows where J and Y are infinite, but not where the Hankel functions are.
    for hankel, sign in ((sp.hankel1, 1), (sp.hankel2, -1)):
        expression = expression.replace(
            hankel, lambda n, z, sign=sign: sp.besselj(n, z) + sign * sp.I * sp.bessely(n, z)
        )
    direct = _at_zero(expression, dim)
    if not direct.has(*_UNDEFINED):
        return direct
    try:
        expression = with_fractions(_defined(expression, special.Mod)).replace(
            lambda node: isinstance(node, sp.Min | sp.Max), _as_cases
        )
        return _limit_by_cases(expression, dim, _MAX_CASES)
    except _FAILURES:
        return None


def is_always_dropped(expression: sp.Expr, dim: int) -> bool:
    """Whether a pair of points that meet adds nothing, whatever the parameters are."""
    has_cases = expression.has(sp.Piecewise, sp.Min, sp.Max)
    if has_cases or not all(power.exp.is_number for power in expression.atoms(sp.Pow)):
        return False
    return may_be_singular(expression, dim) and value_at_zero(expression, dim) is None


def _as_cases(node: sp.Expr) -> sp.Expr:
    first, *others = node.args
    rest = _as_cases(node.func(*others, evaluate=False)) if others[1:] else others[0]
    wins = first <= rest if isinstance(node, sp.Min) else first >= rest
    return sp.Piecewise((first, wins), (rest, True))


def _at_zero(node: sp.Basic, dim: int) -> sp.Basic:
    """The node where the points meet, or NaN if sympy cannot evaluate it there."""
    try:
        return _approach(node, [sp.S.Zero] * dim, sp.S.Zero)
    except _FAILURES:
        return sp.nan


def _open_at_zero(node: sp.Basic, dim: int) -> sp.Basic | None:
    """The node where the points meet, if it is defined and still depends on a name there."""
    value = _at_zero(node, dim)
    return value if value.free_symbols and not value.has(*_UNDEFINED) else None


def _limit_by_cases(expression: sp.Expr, dim: int, cases: int) -> sp.Expr | None:
    """Keep conditions and steps in positions or parameters, for which no value is typical."""
    for condition in sp.ordered(expression.atoms(sp.Rel)):
        if (there := _open_at_zero(condition, dim)) is not None:
            if not cases:
                return sp.nan
            then, otherwise = (
                _limit_by_cases(substitute(expression, {condition: truth}), dim, cases - 1)
                for truth in (sp.true, sp.false)
            )
            if then == otherwise:
                return then
            # A limit that is not finite drops the pair.
            then, otherwise = (sp.oo if each is None else each for each in (then, otherwise))
            return sp.Piecewise((then, there), (otherwise, True))

    steps = {
        step: (sp.Dummy(), there)
        for step in sp.ordered(expression.atoms(sp.floor, sp.ceiling, special.rint, sp.Heaviside))
        if (there := _open_at_zero(step, dim)) is not None
    }
    limit = _limit(substitute(expression, {step: name for step, (name, _) in steps.items()}), dim)
    return None if limit is None else substitute(limit, dict(steps.values()))


def _limit(expression: sp.Expr, dim: int) -> sp.Expr | None:
    draw = random.Random(0)
    slanted = _unit_vector([sp.Rational(k + 3, 4 * k + 7) for k in range(dim - 1)])
    # The last is no mirror image of the first, which a formula such as |d0| + |d1| cannot tell.
    askew = _unit_vector([sp.Rational(5 * k + 2, k + 11) for k in range(dim - 1)])
    directions = slanted, [-u for u in slanted], slanted[::-1], [-slanted[0], *slanted[1:]], askew
    path, *others = (_in_classical_terms(_approach(expression, each, _T)) for each in directions)
    shift = _decades_of_scale(expression)
    digits = _DIGITS + 8 * shift
    typical = {
        symbol: sp.Float(draw.uniform(0.5, 1.5), digits)
        for symbol in sp.ordered(path.free_symbols.union(*(o.free_symbols for o in others)) - {_T})
    }
    points = [{**typical, _T: sp.Float(f"1e-{n + shift}", digits)} for n in _DECADES]
    if small_argument.branch_points(path, _T):
        paths = [_near_zero(each, points[-1]) for each in (path, *others)]
        return small_argument.limit_by_powers(paths, _T, typical)
    try:
        far, near, estimate = (_evaluate(path, point, digits) for point in points)
        noise = _NOISE * abs(estimate)
        # Steps that shrink, and not values that agree, tell 1 + r from 1e6 + log(r).
        if abs(estimate - near) > 0.9 * abs(near - far) + noise:
            is_fading = max(abs(near), abs(estimate)) < abs(far) / 10
            return sp.S.Zero if is_fading else None
        for other in others:
            before, after = (_evaluate(other, point, digits) for point in points[::2])
            if abs(after - estimate) > 0.9 * abs(before - far) + noise:
                return None
    except _FAILURES:
        return None
    # A steady fall, as of a power of r, has no constant beneath it.
    if abs(near) <= abs(far) / 30 and abs(estimate) * abs(far) <= 2 * abs(near) ** 2:
        return sp.S.Zero

    positive = {symbol: sp.Dummy(positive=True) for symbol in typical}
    # Positive parameters help sympy most, but Abs and sign would then be lost for negative ones.
    if path.has(sp.Abs, sp.sign, sp.re, sp.im, sp.conjugate) or any(
        not node.exp.is_Integer and node.base.has(*typical) for node in path.atoms(sp.Pow)
    ):
        positive = {}
    try:
        limit = limit_at_zero(_near_zero(path, points[-1]).xreplace(positive), _T)
        limit = limit.xreplace({new: old for old, new in positive.items()})
        if limit.has(sp.zoo, sp.oo, -sp.oo, sp.AccumBounds) and not limit.has(sp.Limit):
            # sympy may see a slow divergence that the numbers hide, but it also errs.
            return sp.nan if abs(estimate - near) <= abs(near - far) / 100 + noise else None
        found = not limit.has(sp.Limit, sp.nan) and (
            abs(_evaluate(limit, typical, digits) - estimate)
            <= 10 * abs(estimate - near) + 1e-12 * abs(estimate)
        )
    except _FAILURES:
        found = False
    return limit if found else sp.nan


def _decades_of_scale(expression: sp.Expr) -> int:
    """How much nearer zero a constant brings the detail, as in exp(-r / 1e-15)."""
    inner = (node for node in expression.atoms(sp.Function, sp.Pow) if node.free_symbols)
    sizes = [
        abs(math.log10(abs(number.p)) - math.log10(number.q))
        for node in inner
        for number in node.atoms(sp.Rational)
        if number
    ]
    return min(int(max(sizes, default=0)), 40)


def _unit_vector(plane: list[sp.Rational]) -> list[sp.Rational]:
    """A rational point on the sphere, by stereographic projection."""
    size = sp.Add(*(u * u for u in plane))
    return [*(2 * u / (1 + size) for u in plane), (1 - size) / (1 + size)]


def _approach(expression: sp.Expr, direction: list[sp.Rational], distance: sp.Expr) -> sp.Expr:
    path = {R: distance}
    for x, y, d, u in zip(*(axes(k, len(direction)) for k in "xyd"), direction, strict=True):
        path |= {d: distance * u, y: x - distance * u}
    return substitute(expression, path)


def _near_zero(path: sp.Expr, point: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
    """Keep of each Piecewise the branch that holds near zero, as sympy's limit does not."""

    def branch(*pieces: sp.Basic) -> sp.Expr:
        return next((value for value, holds in pieces if holds.xreplace(point) == sp.true), sp.nan)

    return path.replace(sp.Piecewise, branch)


def _evaluate(node: sp.Basic, values: dict[sp.Symbol, sp.Expr], digits: int) -> sp.Basic:
    """Like `evalf`, but it gives up on exp(exp(1/t)) and does not try for hours."""
    if isinstance(node, sp.Piecewise):
        return _evaluate(_near_zero(node, values), values, digits)
    if not node.args:
        return values.get(node, node)
    result = node.func(*(_evaluate(each, values, digits) for each in node.args)).evalf(digits)
    if result.has(*_UNDEFINED) or abs(result) > _LARGEST:
        raise OverflowError
    return result
