"""Structure factors and their gradients, as particle sums between reflections and atoms.

They run in float64, because the terms of the fit cancel: helium has a = -62 and a = 64.
"""

from __future__ import annotations

import json
import numbers
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import resources
from typing import TYPE_CHECKING, Any

import gemmi
import numpy as np
import sympy as sp

from kernelgen.bloch.cell import reciprocal
from kernelgen.errors import InputError
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.p2p import P2P
from kernelgen.runtime.selection import Request, check_request

if TYPE_CHECKING:
    from kernelgen.bloch.crystal import Crystal

_PAIRS = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)]
_ATOM_DATA = {"a": 5, "b": 5, "u": len(_PAIRS)}


@cache
def lobato() -> np.ndarray:
    """The fit's a and b, (103, 2, 5), for Z from 1. See lobato.NOTICE for the table's origin."""
    table = json.loads((resources.files(__package__) / "lobato.json").read_text())
    return np.array([table[str(z)] for z in range(1, len(table) + 1)])


def atomic_number(element: object) -> int:
    number = element
    if isinstance(element, str):
        number = gemmi.Element(element).atomic_number if element.isalpha() else 0
        number *= len(element) <= 2
    if not (isinstance(number, numbers.Integral) and 1 <= int(number) <= len(lobato())):
        raise InputError(f"there is no scattering factor for {element!r}; they go from H to Lr")
    return int(number)


def _term(g: Sequence[sp.Symbol], position: Sequence[sp.Symbol]) -> sp.Expr:
    """One atom's share of F(g)."""
    a, b, u = (sp.symbols(f"{name}:{count}") for name, count in _ATOM_DATA.items())
    square = sum(part**2 for part in g)
    form = sum(ak * (2 + bk * square) / (1 + bk * square) ** 2 for ak, bk in zip(a, b, strict=True))
    damping = -2 * sp.pi**2 * sum(g[i] * g[j] * u[k] for k, (i, j) in enumerate(_PAIRS))
    phase = 2 * sp.pi * sum(part * x for part, x in zip(g, position, strict=True))
    return form * sp.exp(damping) * sp.exp(sp.I * phase)


@lru_cache(maxsize=16)
def _over_atoms(device: Request) -> P2P:
    term = _term(sp.symbols("x:3"), sp.symbols("y:3"))
    return P2P(Kernel(term, 3, source_data=_ATOM_DATA), device=device)


@lru_cache(maxsize=16)
def _over_reflections(device: Request) -> P2P:
    """Its strengths carry the derivatives of the term's logarithm, which no atom has a part in."""
    term = _term(sp.symbols("y:3"), sp.symbols("x:3"))
    return P2P(Kernel(term, 3, target_data=_ATOM_DATA), device=device)


def _atoms(crystal: Crystal) -> tuple[np.ndarray, dict[str, Any]]:
    a, b = lobato()[crystal.elements - 1].transpose(1, 0, 2)
    tensors = crystal.displacements
    u = [tensors[:, i, j] + (i != j) * tensors[:, j, i] for i, j in _PAIRS]
    weights = crystal.occupancies[:, None] / crystal.volume
    return crystal.positions @ crystal.cell, {"a": weights * a, "b": b, "u": np.stack(u, axis=1)}


def structure_factors(crystal: Crystal, hkl: np.ndarray, device: Request) -> np.ndarray:
    check_request(device)
    positions, data = _atoms(crystal)
    return np.asarray(_over_atoms(device)(hkl @ reciprocal(crystal.cell), positions, **data))


def gradient(
    crystal: Crystal, hkl: np.ndarray, cotangent: np.ndarray, device: Request
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of Re <cotangent, F>, by fractional positions and by Cartesian U."""
    positions, data = _atoms(crystal)
    g = hkl @ reciprocal(crystal.cell)
    slopes = [*(2j * np.pi * hkl.T), *(-2 * np.pi**2 * g[:, i] * g[:, j] for i, j in _PAIRS)]
    strengths = np.stack(slopes, axis=1) * cotangent.conj()[:, None]
    sums = _over_reflections(device)(positions, g, strengths, **data).real
    by_u = np.empty((len(positions), 3, 3))
    for k, (i, j) in enumerate(_PAIRS):
        by_u[:, i, j] = by_u[:, j, i] = sums[:, 3 + k]
    return sums[:, :3], by_u
