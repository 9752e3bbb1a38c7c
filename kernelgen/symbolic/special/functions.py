"""The functions of a formula for which sympy has no class, or none that means the same.

Each class prints as text that reads back, and has its value in mpmath and its derivatives.
"""

import math
from fractions import Fraction
from typing import Any, TypeAlias

import mpmath
import sympy as sp
from sympy.core.function import ArgumentIndexError

Context: TypeAlias = mpmath.MPContext


class Special(sp.Function):
    nargs: int | tuple[int, ...] = 1

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        """The value in mpmath's numbers."""
        raise NotImplementedError

    def _eval_evalf(self, precision: int) -> sp.Expr | None:
        if not self.is_number:
            return None
        mp = mpmath.mp
        try:
            arguments = [each._to_mpmath(precision + 10) for each in self.args]
            with mp.workprec(precision + 10):
                return sp.Expr._from_mpmath(mp.convert(self.exact(mp, *arguments)), precision)
        except (TypeError, ValueError, ZeroDivisionError):
            return sp.nan


class Mod(Special):
    """x - y floor(x / y). sympy's own simplifies some nested remainders wrongly."""

    nargs = 2

    @classmethod
    def eval(cls, x: sp.Expr, y: sp.Expr) -> sp.Expr | None:
        if y.is_zero:
            return sp.nan
        if x.is_Rational and y.is_Rational:
            return x % y
        if all(each.is_Number and each.is_finite for each in (x, y)):
            return sp.Float(float(x) % float(y))
        return sp.S.Zero if x.is_zero else None

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        x, y = arguments
        return x % y

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        x, y = self.args
        # floor(x / y) is one too many where the quotient rounds up to a whole number.
        return sp.S.One if argindex == 1 else rint((self - x) / y)


class rint(Special):
    """The nearest whole number, and the even one of two."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        if x.is_Number and x.is_finite:
            return sp.Integer(round(Fraction(*sp.Rational(x).as_numer_denom())))
        return None

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        return mp.nint(*arguments)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero


class cbrt(Special):
    """The real cube root. sympy's is the principal one."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        if x.is_number and x.is_extended_real:
            return sp.sign(x) * abs(x) ** sp.Rational(1, 3)
        return None

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        (x,) = arguments
        return mp.sign(x) * mp.cbrt(abs(x))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return 1 / (3 * self**2)


class sigmoid(Special):
    """1 / (1 + exp(-x))."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return sp.S.Half if x.is_zero else None

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        return mp.sigmoid(*arguments)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        # 1 - sigmoid(x) would cancel for a large x.
        return self * sigmoid(-self.args[0])


class gammaln(Special):
    """log |gamma(x)|, which unlike loggamma is real for a negative x."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        if x.is_Integer and x <= 2:
            return sp.S.Zero if x > 0 else sp.oo
        return None

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        return mp.re(mp.loggamma(*arguments))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.polygamma(0, *self.args)


class erfcx(Special):
    """exp(x^2) erfc(x)."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return sp.S.One if x.is_zero else None

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        return erfcx_derivative.exact(mp, 0, *arguments)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return erfcx_derivative(1, *self.args)


class HigherDerivative(Special):
    """f(n, x) is the nth derivative of a function, whose formula in that function would cancel."""

    nargs = 2

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        if argindex == 1:
            raise ArgumentIndexError(self, argindex)
        return self.func(self.args[0] + 1, self.args[1])


class erfcx_derivative(HigherDerivative):
    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        n, x = int(arguments[0]), arguments[1]
        if mp.re(x) > 10:
            factor = (-1) ** n * mp.factorial(n) / mp.sqrt(mp.pi)
            return factor * mp.hyperu(mp.mpf(n + 1) / 2, 0.5, x * x)
        with mp.extraprec(10 + 8 * n + 2 * (n + 1) * min(max(mp.mag(x), 0), 1100)):
            previous, present = -1 / mp.sqrt(mp.pi), mp.exp(x * x) * mp.erfc(x)
            for k in range(n):
                previous, present = present, 2 * x * present + 2 * max(k, 1) * previous
        return +present


class elliptic_k_derivative(HigherDerivative):
    @classmethod
    def eval(cls, n: sp.Expr, m: sp.Expr) -> sp.Expr | None:
        return sp.oo if (m - 1).is_zero else None

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        n, m = arguments
        factor = mp.pi / 2 * mp.rf(0.5, n) ** 2 / mp.factorial(n)
        return factor * mp.hyp2f1(n + 0.5, n + 0.5, n + 1, m)


class besselk_by_order(Special):
    """besselk_by_order(n, nu, x) is the nth derivative of besselk(nu, x) by nu."""

    nargs = 3

    @classmethod
    def eval(cls, n: sp.Expr, nu: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        return sp.besselk(nu, x) if n == 0 else sp.zoo if x.is_zero else None

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        n, nu, x = arguments
        return mp.diff(lambda order: mp.besselk(order, x), nu, int(n)) if x else mp.inf

    def fdiff(self, argindex: int = 3) -> sp.Expr:
        n, nu, x = self.args
        if argindex == 1:
            raise ArgumentIndexError(self, argindex)
        if argindex == 2:
            return self.func(n + 1, nu, x)
        return -self.func(n, nu - 1, x) - (nu * self + n * self.func(n - 1, nu, x)) / x


class matern(Special):
    """matern(nu, x) is 2 (x / 2)^nu besselk(nu, x) / gamma(nu), whose factors leave the range."""

    nargs = 2

    @classmethod
    def eval(cls, nu: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        return sp.nan if nu.is_nonpositive else sp.S.One if x.is_zero else None

    @property
    def indices(self) -> tuple[int, int]:
        """The n and k of the same function as a `matern_moment`."""
        return 0, 0

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        return matern_moment.exact(mp, 0, 0, *arguments)

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        (n, k), (nu, x) = self.indices, self.args[-2:]
        if argindex == len(self.args):
            return -x / 2 * matern_moment(n, k + 1, nu, x)
        if argindex < len(self.args) - 1:
            raise ArgumentIndexError(self, argindex)
        lower = n / nu * matern_moment(n - 1, k, nu, x) if n else 0
        return matern_moment(n + 1, k, nu, x) + (sp.log(nu) - sp.polygamma(0, nu)) * self - lower


class matern_moment(matern):
    """matern_moment(n, k, nu, x) is the mean of log(w / nu)^n w^-k exp(-x^2 / 4w).

    There w has the gamma distribution of shape nu. These make all the derivatives of `matern`.
    """

    nargs = 4

    @classmethod
    def eval(cls, *arguments: sp.Expr) -> sp.Expr | None:
        n, k, nu, x = arguments
        if n == k == 0:
            return matern(nu, x)
        return sp.oo if x.is_zero and (nu - k).is_nonpositive else None

    @property
    def indices(self) -> tuple[int, int]:
        return int(self.args[0]), int(self.args[1])

    @staticmethod
    def exact(mp: Context, *arguments: Any) -> Any:
        n, k, nu, x = arguments
        if not (nu > 0 and x >= 0):
            return mp.nan
        if not x and nu <= k:
            return mp.inf

        def integral(change: Any) -> Any:
            order = nu - k + change
            whole = 2 * (x / 2) ** order * mp.besselk(order, x) if x else mp.gamma(order)
            return whole / nu**change

        with mp.extraprec(10 + int(math.log2(1 + float(nu)))):
            return mp.diff(integral, 0, int(n)) * mp.rgamma(nu)
