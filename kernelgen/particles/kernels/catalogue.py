"""Ready-made kernels. Signs follow -Laplacian G = delta and its analogues."""

import math
import numbers
from collections.abc import Callable

import sympy as sp

from kernelgen.errors import InputError
from kernelgen.interop.eager import eager
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.kernels.symbols import SOURCE_NORMALS, R, axes, is_geometric
from kernelgen.symbolic.special import functions as special

__all__ = [
    "biharmonic",
    "gaussian",
    "helmholtz",
    "kelvin",
    "laplace",
    "matern",
    "plummer",
    "stokeslet",
    "stokeslet_pressure",
    "stresslet",
    "stresslet_pressure",
    "yukawa",
]

_K, _LAM, _MU, _NU, _SIGMA, _LENGTH, _EPS = sp.symbols("k lam mu nu sigma length eps")


def _by_dim(dim: int, plane: sp.Expr, space: sp.Expr) -> sp.Expr:
    if not isinstance(dim, numbers.Integral) or int(dim) not in (2, 3):
        raise InputError(f"this kernel exists for dim 2 and 3, not {dim!r}")
    return plane if dim == 2 else space


def _sphere(dim: int) -> sp.Expr:
    """The area of the unit sphere."""
    return _by_dim(dim, 2 * sp.pi, 4 * sp.pi)


def _tensor(dim: int, entry: Callable[[sp.Expr, int], sp.Expr]) -> list[list[sp.Expr]]:
    """The matrix of entry(d_i d_j, delta_ij)."""
    _sphere(dim)
    return [[entry(a * b, int(a == b)) for b in axes("d", dim)] for a in axes("d", dim)]


def _along_normal(dim: int) -> sp.Expr:
    return sp.Matrix(axes("d", dim)).dot(axes(SOURCE_NORMALS, dim))


@eager
def laplace(dim: int) -> Kernel:
    """The Green's function of Laplace's equation: -log(r) / (2 pi) in 2D, 1 / (4 pi r) in 3D.

    It has shape () and no parameters.

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    return Kernel(_by_dim(dim, -sp.log(R), 1 / R) / _sphere(dim), dim)


@eager
def helmholtz(dim: int) -> Kernel:
    """The outgoing wave: (i/4) H0(k r) in 2D, and exp(i k r) / (4 pi r) in 3D.

    It has shape (). Its parameter is the wave number `k`, which may be complex.

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    plane, space = sp.I / 4 * sp.hankel1(0, _K * R), sp.exp(sp.I * _K * R) / (4 * sp.pi * R)
    return Kernel(_by_dim(dim, plane, space), dim)


@eager
def yukawa(dim: int) -> Kernel:
    """The screened potential: K0(lam r) / (2 pi) in 2D, and exp(-lam r) / (4 pi r) in 3D.

    It has shape (). Its parameter `lam` is one over the screening length.

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    return Kernel(_by_dim(dim, sp.besselk(0, _LAM * R), sp.exp(-_LAM * R) / R) / _sphere(dim), dim)


@eager
def biharmonic(dim: int) -> Kernel:
    """r^2 log(r) / (8 pi) in 2D and -r / (8 pi) in 3D, whose bi-Laplacian is delta.

    It has shape () and no parameters.

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    return Kernel(_by_dim(dim, R**2 * sp.log(R), -R) / (8 * sp.pi), dim)


@eager
def stokeslet(dim: int) -> Kernel:
    """The velocity from a point force in Stokes flow.

    It has shape (dim, dim). Its parameter is the viscosity `mu`.

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    G = laplace(dim).expression
    entries = _tensor(dim, lambda dd, one: (one * G + dd / (_sphere(dim) * R**dim)) / (2 * _MU))
    return Kernel(entries, dim)


@eager
def stokeslet_pressure(dim: int) -> Kernel:
    """The pressure from a point force in Stokes flow.

    It has shape (1, dim) and no parameters.

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    return Kernel([[d / (_sphere(dim) * R**dim) for d in axes("d", _by_dim(dim, 2, 3))]], dim)


@eager
def stresslet(dim: int) -> Kernel:
    """Stokes flow's double layer, which turns a constant density into its negative inside.

    It has shape (dim, dim) and no parameters. A call passes `source_normals=`, of shape (n, dim).

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    entries = _tensor(
        dim, lambda dd, _: dim * dd * _along_normal(dim) / _sphere(dim) / R ** (dim + 2)
    )
    return Kernel(entries, dim, source_data={SOURCE_NORMALS: dim})


@eager
def stresslet_pressure(dim: int) -> Kernel:
    """The pressure that goes with the stresslet.

    It has shape (1, dim). Its parameter is the viscosity `mu`, and a call passes `source_normals=`,
    of shape (n, dim).

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    scale = 2 * _MU / (_sphere(dim) * R**dim)
    pairs = zip(axes("d", dim), axes(SOURCE_NORMALS, dim), strict=True)
    row = [scale * (dim * d * _along_normal(dim) / R**2 - n) for d, n in pairs]
    return Kernel([row], dim, source_data={SOURCE_NORMALS: dim})


@eager
def kelvin(dim: int) -> Kernel:
    """The displacement from a point force in an elastic solid. In 2D, the strain is plane.

    It has shape (dim, dim). Its parameters are the shear modulus `mu` and Poisson's ratio `nu`.

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    G, scale = laplace(dim).expression, 1 / (4 * _MU * (1 - _NU))
    entries = _tensor(
        dim, lambda dd, one: scale * (one * (3 - 4 * _NU) * G + dd / (_sphere(dim) * R**dim))
    )
    return Kernel(entries, dim)


@eager
def gaussian(dim: int) -> Kernel:
    """The Gaussian exp(-r^2 / (2 sigma^2)).

    It has shape (). Its parameter is the width `sigma`.

    Args:
        dim: The number of coordinates of a point.

    Raises:
        InputError: `dim` is not a whole number within its limits.
    """
    return Kernel(sp.exp(-(R**2) / (2 * _SIGMA**2)), dim)


@eager
def matern(dim: int, smoothness: float | str) -> Kernel:
    """The Matern covariance, which is 1 at r = 0.

    It is 2 (s / 2)^nu K_nu(s) / gamma(nu), with s = sqrt(2 nu) r / length, for the smoothness nu.
    It has shape (). Its parameter is the correlation length `length`.

    Args:
        dim: The number of coordinates of a point.
        smoothness: A positive number, of which 0.5, 1.5 and 2.5 are the quickest, and infinity
            gives the Gaussian. Or the name of a second parameter, which a call then gives.

    Raises:
        InputError: The smoothness is neither positive nor a free name, or `dim` is not a whole
            number within its limits.
    """
    try:
        value = float(smoothness)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if value == math.inf:
        return Kernel(sp.exp(-(R**2) / (2 * _LENGTH**2)), dim)
    if value in (0.5, 1.5, 2.5):
        degree = int(value)
        s = sp.sqrt(2 * degree + 1) * R / _LENGTH
        return Kernel(sp.Add(*[1, s, s**2 / 3][: degree + 1]) * sp.exp(-s), dim)
    name = str(smoothness) if isinstance(smoothness, str | sp.Symbol) else ""
    if value > 0:
        nu, scale = sp.Float(value), sp.Float(math.sqrt(2) * math.sqrt(value))
    elif name.isidentifier() and not is_geometric(name) and name not in ("length", "I", "pi"):
        nu = sp.Symbol(name)
        scale = sp.sqrt(2 * nu)
    else:
        raise InputError(f"smoothness must be a positive number or a name, not {smoothness!r}")
    return Kernel(special.matern(nu, scale * R / _LENGTH), dim)


@eager
def plummer(dim: int) -> Kernel:
    """Laplace's kernel with r^2 + eps^2 in the place of r^2.

    It has shape (). Its parameter is the softening length `eps`.

    Args:
        dim: 2 or 3.

    Raises:
        InputError: `dim` is neither 2 nor 3.
    """
    return laplace(dim).subs(r=sp.sqrt(R**2 + _EPS**2))
