"""Find out whether orbits draw a view's pixels together until rounding merges them.

That happens near a critical point: z**2 + k squares the pixels' distance in one step, and adds a k
beside which it is lost. A few pixels are followed on the host, each with its distance from its
neighbour and with the largest rounding error that it has made, as both grow or shrink.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy as sp

from kernelgen.fractals.growth import C, Z
from kernelgen.fractals.view import View
from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.derivative import derivative
from kernelgen.symbolic.numeric import lambdified

#: In units of the view's width and height, and away from its lines of symmetry.
_PROBES = np.array([0.31 + 0.17j, -0.13 + 0.37j, -0.41 - 0.23j, 0.19 - 0.29j, 0.07 + 0.11j])
_MOST_STEPS = 256
#: An orbit that contracts over two such stretches in a row has found a cycle that attracts it.
_STRETCH = 12
_OF_Z, _OF_C = sp.symbols("#dz #dc")

_INVERTIBLE = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ("exp", "log", *_INVERTIBLE)},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERTIBLE},
    "Abs": np.abs,
    "re": np.real,
    "im": np.imag,
    "sign": np.sign,
    "conjugate": np.conj,
}


@dataclass(frozen=True)
class Contraction:
    """Each is the pixels' spacing as the orbits see it, in units of the size of z."""

    #: Over the orbits that escape or magnify their rounding. In the others, it does no harm.
    spacing: float = np.inf
    #: Over those that magnify it until it decides when they escape.
    decisive_spacing: float = np.inf


def contraction_of(
    view: View,
    formula: sp.Expr,
    start: sp.Expr,
    parameter: Callable[[str], np.ndarray],
    real_dtype: np.dtype,
    radius: float,
    max_iter: int,
) -> Contraction:
    """`parameter` gives a name's number, or a column with one for each image."""
    if _is_driven(formula):
        return Contraction()
    rows, columns = view.shape
    offsets = (_PROBES.real * columns + 1j * _PROBES.imag * rows) * view._spacing * view._turn
    known = functools.cache(parameter)
    c, dc = complex(*map(float, view.center)) + offsets, np.complex128(view._spacing)
    first, first_rate, step_of, rate = (
        _function(each, known) for each in (start, _rate(start), formula, _rate(formula))
    )
    visible = 0.01 / float(np.finfo(real_dtype).eps)
    spacing = decisive = np.array(np.inf)
    with np.errstate(all="ignore"):
        z, gap = (each(0j * c, c, 0j * c, dc) + 0j * c for each in (first, first_rate))
        # In units of the machine epsilon.
        error, is_running = abs(z) + 0j, np.array(True)
        growth, has_contracted = np.array(1.0), np.array(False)
        for step in range(1, min(max_iter, _MOST_STEPS) + 1):
            seen, is_inside = abs(gap) / abs(error), abs(z) <= radius
            matters = is_running & (~is_inside | (abs(error) > 16 * np.maximum(abs(z), 1)))
            spacing = np.fmin(spacing, np.where(matters, seen, np.inf))
            decides = is_running & is_inside & (abs(error) > visible)
            decisive = np.fmin(decisive, np.where(decides, seen, np.inf))
            # Once the view covers the plane, only single pixels come near a critical point.
            is_spread = (abs(gap) * max(view.shape) >= 1) & (seen * visible > 1)
            is_running = is_running & is_inside & ~is_spread & ~decides
            if not is_running.any():
                break
            gap, carried = rate(z, c, gap, dc), rate(z, c, error, 0 * dc)
            z = step_of(z, c, gap, dc) + 0j * c
            growth = growth * abs(carried / error)
            error = np.where(abs(carried) > abs(z), carried, z)
            if step % _STRETCH == 0:
                contracts = ~(growth >= 0.5)
                is_running = is_running & ~(contracts & has_contracted)
                growth, has_contracted = np.array(1.0), contracts
    return Contraction(_typical(spacing), _typical(decisive))


def _typical(spacings: np.ndarray) -> float:
    """The second least of an image's probes, since one may be by a critical point by chance."""
    each = spacings + np.zeros(len(_PROBES))
    return float(np.sort(each, axis=-1)[..., 1].min(initial=np.inf))


@functools.lru_cache(maxsize=64)
def _is_driven(formula: sp.Expr) -> bool:
    """Whether each step adds c, and with it the pixels' whole distance again."""
    return C in sp.Add.make_args(formula)


@functools.lru_cache(maxsize=64)
def _rate(formula: sp.Expr) -> sp.Expr:
    return derivative(formula, {Z: _OF_Z, C: _OF_C})


def _function(
    formula: sp.Expr, parameter: Callable[[str], np.ndarray]
) -> Callable[..., np.ndarray]:
    """A function of z, c and their rates."""

    def value_of(atom: sp.Expr) -> np.ndarray:
        return np.asarray(parameter(atom.name) if atom.is_Symbol else complex(atom), complex)

    return lambdified(_elementary(formula), (Z, C, _OF_Z, _OF_C), value_of, _FUNCTIONS)


@functools.lru_cache(maxsize=256)
def _elementary(formula: sp.Expr) -> sp.Expr:
    """NaN for a formula with cases or special functions, of which nothing is then known."""
    for function, rule in vocabulary.REWRITTEN.items():
        formula = formula.replace(function, rule)
    is_known = all(type(node).__name__ in _FUNCTIONS for node in formula.atoms(sp.Function))
    return formula if is_known else sp.nan
