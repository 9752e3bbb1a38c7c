"""Evaluate a formula with mpmath, and bound what floating point may make of it.

This is what kernels are checked against, so it uses nothing of what generates them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import mpmath
import sympy as sp

from kernelgen.symbolic.special import functions as special
from kernelgen.symbolic.special.orders import has_real_order

#: A real or a complex number of mpmath's. One stays complex when its imaginary part is zero.
Number: TypeAlias = "mpmath.mpf | mpmath.mpc"

_BESSEL = (sp.besselj, sp.bessely, sp.besseli, sp.besselk, sp.hankel1, sp.hankel2)
_SPHERICAL = (sp.jn, sp.yn)
_STEPS = (sp.floor, sp.ceiling, special.rint)
_ROUNDED_ONCE = (sp.re, sp.im, sp.conjugate, sp.Min, sp.Max, sp.Heaviside, special.Mod, *_STEPS)
_OF_REAL_ORDER = (special.matern, special.besselk_by_order)
_SPECIAL = (sp.gamma, sp.loggamma, sp.polygamma, sp.expint, sp.Ei, sp.elliptic_k, sp.elliptic_e)
#: mpmath would take hours over exp(exp(1e30)).
_LARGEST_ARGUMENT = 1e308
#: Its series hold an argument in fixed point, and exp(-1e30) would fill the memory.
_LEAST_EXPONENT = -100_000


@dataclass(frozen=True)
class Estimate:
    value: Number
    #: How far rounding may take a result from the value. If infinite, any result is possible.
    error: Number = 0

    def admits(self, result: complex, margin: float = 1) -> bool:
        if self.error == math.inf:
            return True
        if self.value != self.value:
            return result != result
        return bool(abs(complex(result) - self.value) <= margin * self.error)


UNKNOWN = Estimate(math.nan, math.inf)


@dataclass(frozen=True)
class Arithmetic:
    """Floating point with this precision and range. The default makes no errors."""

    eps: float = 0
    tiny: float = 0
    largest: float = math.inf


class Evaluation:
    """`mp` is an mpmath context, whose precision is the one used."""

    def __init__(
        self, mp: mpmath.MPContext, arithmetic: Arithmetic, values: Mapping[sp.Symbol, Estimate]
    ) -> None:
        self.mp, self._arithmetic = mp, arithmetic
        self._known: dict[sp.Basic, Estimate] = dict(values)
        self._functions: dict[str, Callable[..., Number]] = {
            "Abs": abs,
            "Min": min,
            "Max": max,
            "ceiling": mp.ceil,
            "conjugate": mp.conj,
            "Heaviside": lambda x, middle: mp.mpf(x > 0) if x else middle,
            "Ei": mp.ei,
            "elliptic_k": mp.ellipk,
            "elliptic_e": mp.ellipe,
            "loggamma": lambda x: mp.loggamma(x) if mp.im(x) or mp.re(x) > 0 else mp.nan,
            "polygamma": self._polygamma,
            "jn": lambda n, z: self._spherical(mp.besselj, n, z, n),
            "yn": lambda n, z: self._spherical(mp.bessely, n, z, n + 1),
        }

    def _polygamma(self, n: Number, x: Number) -> Number:
        if n and self.mp.re(x) < -1000:
            # mpmath would step from there to the right, one by one.
            raise OverflowError
        return self.mp.polygamma(int(n), x)

    def _spherical(
        self, cylindrical: Callable[..., Number], n: Number, z: Number, parity: Number
    ) -> Number:
        mp = self.mp
        if mp.re(z) < 0:
            return (-1) ** int(parity) * self._spherical(cylindrical, n, -z, parity)
        if not z and n == parity:
            return mp.mpf(n == 0)
        return mp.sqrt(mp.pi / 2 / z) * cylindrical(n + 0.5, z)

    def __call__(self, node: sp.Basic) -> Estimate:
        if node not in self._known:
            try:
                self._known[node] = self._evaluate(node)
            except (ArithmeticError, ValueError, mpmath.libmp.NoConvergence):
                self._known[node] = UNKNOWN
        return self._known[node]

    def _evaluate(self, node: sp.Basic) -> Estimate:
        mp = self.mp
        if node.has(sp.oo, -sp.oo, sp.zoo, sp.nan) and node.is_number:
            return UNKNOWN
        if node.is_number:
            real, imaginary = (mp.mpf(str(part)) for part in node.evalf(mp.dps).as_real_imag())
            value = mp.mpc(real, imaginary) if imaginary else real
            return self._rounded(value, 0, 0 if node.is_Integer and abs(node) < 2**24 else 1)
        if isinstance(node, sp.Piecewise):
            return self._case(node)
        operands = list(map(self, node.args))
        if any(operand.error == math.inf for operand in operands):
            return UNKNOWN
        if any(mp.isnan(operand.value) for operand in operands):
            return UNKNOWN if node.is_Pow else Estimate(mp.nan)
        if node.is_Add:
            return self.sum(operands)
        if node.is_Mul:
            return self.product(operands)
        return self._function(node, operands)

    def _rounded(self, value: Number, error: Number, roundings: Number) -> Estimate:
        eps, size = self._arithmetic.eps, abs(value)
        if not size + error < self._arithmetic.largest:
            return UNKNOWN
        return Estimate(value, error + roundings * (eps * size + self._arithmetic.tiny))

    def sum(self, terms: Sequence[Estimate]) -> Estimate:
        total, size = self.mp.fsum(t.value for t in terms), sum(abs(t.value) for t in terms)
        error = self._rounded(size, sum(t.error for t in terms), math.log2(len(terms))).error
        return Estimate(total, error)

    def product(self, factors: Sequence[Estimate]) -> Estimate:
        """In any order, so the large factors together must be in range."""
        mp, value, error = self.mp, self.mp.one, self.mp.zero
        for factor in factors:
            error = error * (abs(factor.value) + factor.error) + abs(value) * factor.error
            value *= factor.value
        growth = mp.fprod(max(abs(factor.value), 1) for factor in factors)
        if not growth < self._arithmetic.largest:
            return UNKNOWN
        return self._rounded(value, error + growth * self._arithmetic.tiny, len(factors) - 1)

    def _function(self, node: sp.Basic, operands: list[Estimate]) -> Estimate:
        """Its error is found by moving each argument as far as that may be off."""
        mp, name, values = self.mp, type(node).__name__, [operand.value for operand in operands]
        is_real = not any(isinstance(value, mp.mpc) for value in values)
        if isinstance(node, special.Special):
            function: Callable[..., Number] = partial(node.exact, mp)
        else:
            function = mp.power if node.is_Pow else self._functions.get(name) or getattr(mp, name)

        is_series = isinstance(node, (*_SPECIAL, *_SPHERICAL, *_OF_REAL_ORDER, sp.besselk))

        def at(arguments: list[Number]) -> Number:
            if abs(arguments[-1]) > _LARGEST_ARGUMENT:
                raise OverflowError
            if is_series and arguments[-1] and mp.mag(arguments[-1]) < _LEAST_EXPONENT:
                raise OverflowError
            # mpmath's inverse functions lose the digits of a complex argument far from 1.
            is_far = not is_real and name.startswith("a") and arguments[-1]
            with mp.extraprec(2 * min(abs(mp.mag(arguments[-1])), 2000) if is_far else 0):
                value = function(*arguments)
            if not is_real:
                return value if name in ("Abs", "re", "im", "arg") else mp.mpc(value)
            leaves_domain = arguments[-1] < 0 if "hankel" in name else isinstance(value, mp.mpc)
            return mp.nan if leaves_domain else value

        value, error = at(values), mp.zero
        for k, operand in enumerate(operands if self._arithmetic.eps else ()):
            is_exact = node.args[k].is_Integer or (
                node.args[k].is_Symbol and isinstance(node, _STEPS)
            )
            step = 0 if is_exact else operand.error + self._arithmetic.eps * abs(operand.value)
            turns = (1, -1, 1j, -1j) if isinstance(operand.value, mp.mpc) else (1, -1)
            moved = [
                at([*values[:k], values[k] + t * step, *values[k + 1 :]]) for t in turns if step
            ]
            # A pole at zero may lie between the two ends.
            if 0 < abs(operand.value) < step:
                moved.append(at([*values[:k], 0 * values[k], *values[k + 1 :]]))
            if any(mp.isnan(other) != mp.isnan(value) for other in moved):
                return UNKNOWN
            # Two ends say nothing of what a wave does between them.
            if step > 0.1 and step > 0.01 * abs(operand.value) * (name not in _WAVES):
                return UNKNOWN
            error += max((abs(other - value) for other in moved), default=0)
        if mp.isnan(value):
            return UNKNOWN if isinstance(value, mp.mpc) else Estimate(value)
        error += self._arithmetic.eps * self._cancelled(node, values)
        return self._rounded(value, error, _roundings(node, is_real))

    def _cancelled(self, node: sp.Basic, values: list[Number]) -> Number:
        """The error, in units of eps, of a function that is a difference near its zeros."""
        mp, x = self.mp, values[-1]
        if isinstance(node, sp.gamma | sp.loggamma) and isinstance(x, mp.mpc):
            size = 40 + 4 * abs(mp.loggamma(x))
            return size * abs(mp.gamma(x)) if isinstance(node, sp.gamma) else size
        if isinstance(node, sp.polygamma) and (not values[0] or mp.re(x) < 0):
            return 8 * mp.factorial(values[0]) * mp.pi ** values[0]
        if isinstance(node, special.gammaln) and x < 0:
            return 8 * (1 + abs(mp.loggamma(1 - x)))
        if isinstance(node, special.besselk_by_order):
            return 20 * abs(mp.besselk(*values[1:]))
        if isinstance(node, special.matern_moment) and values[0]:
            return 20 * abs(node.exact(mp, 0, *values[1:]))
        return 0

    def _case(self, node: sp.Piecewise) -> Estimate:
        pieces = [self(piece) for piece, _ in node.args]
        is_complex = any(isinstance(piece.value, self.mp.mpc) for piece in pieces)
        for piece, (_, condition) in zip(pieces, node.args, strict=True):
            holds = self._holds(condition)
            if holds is None:
                return UNKNOWN
            if holds:
                return Estimate(self.mp.mpc(piece.value), piece.error) if is_complex else piece
        return Estimate(self.mp.nan)

    def _holds(self, condition: sp.Basic) -> bool | None:
        """None where rounding decides."""
        if condition in (sp.true, sp.false):
            return bool(condition)
        if not condition.is_Relational:
            truths = [self._holds(each) for each in condition.args]
            return None if None in truths else bool(condition.func(*truths))
        a, b = map(self, condition.args)
        gap, error = a.value - b.value, a.error + b.error
        if self.mp.isnan(gap) or (error and abs(gap) <= 4 * error):
            return None
        sign = 0 if not gap else -1 if gap.real < 0 else 1
        return bool(condition.func(sign, 0))


_WAVES = {
    *(f.__name__ for f in (sp.exp, sp.sin, sp.cos, sp.tan, sp.cot, sp.sec, sp.csc, sp.sinc)),
    *(f.__name__ for f in (*_BESSEL, *_SPHERICAL, special.Mod, special.gammaln)),
    *("expm1", "gamma", "polygamma", "erfcx"),
}


def _roundings(node: sp.Basic, is_real: bool) -> float:
    """A function's own error, in units of the last place. doc/formulas.md states them."""
    if has_real_order(node) or isinstance(node, _OF_REAL_ORDER):
        return 40
    if isinstance(node, special.elliptic_k_derivative):
        return 10 * 3 ** int(node.args[0])
    if isinstance(node, (*_SPECIAL, special.gammaln, special.erfcx_derivative)):
        return 20
    if isinstance(node, (*_BESSEL, *_SPHERICAL)):
        is_direct = is_real and not isinstance(node, sp.besseli)
        return 20 * (1 + abs(int(node.order))) if is_direct else 450 * (1 + int(node.order) ** 2)
    if isinstance(node, sp.erf | sp.erfc | special.erfcx) and not is_real:
        return 50
    return 1 if isinstance(node, _ROUNDED_ONCE) else 4 if is_real else 8
