"""Which beams each orientation excites, and their geometry."""

import math

import numpy as np
import scipy
from numpy.typing import ArrayLike

from kernelgen.bloch.cell import reciprocal
from kernelgen.bloch.checks import finite
from kernelgen.errors import InputError

MOST_BEAMS = 8192
_MOST_CANDIDATES = 2**24


def _rest_energy() -> float:
    # Not a constant of this module, since scipy.constants is slow to import.
    return float(scipy.constants.m_e * scipy.constants.c**2 / scipy.constants.e)


def wavelength(energy: float) -> float:
    """In angstroms, for a kinetic energy in electronvolts."""
    constants = scipy.constants
    momentum = math.sqrt(energy * (energy + 2 * _rest_energy())) * constants.e / constants.c
    return float(1e10 * constants.h / momentum)


def lorentz_factor(energy: float) -> float:
    return float(1 + energy / _rest_energy())


def orientations(
    cell: np.ndarray, zone_axis: ArrayLike | None, orientation: ArrayLike | None
) -> np.ndarray:
    """Matrices in the last two axes, whose rows are the lab's axes in the crystal's frame."""
    if (zone_axis is None) == (orientation is None):
        raise InputError("give either zone_axis=(u, v, w) or orientation=R")
    if orientation is not None:
        matrices = finite(orientation, "orientation")
        if matrices.shape[-2:] != (3, 3) or not matrices.size:
            raise InputError(f"orientation must hold 3 x 3 matrices, not shape {matrices.shape}")
        if np.abs(matrices @ matrices.mT - np.eye(3)).max() > 1e-3:
            raise InputError("the rows of orientation must be orthonormal")
        return matrices
    axes = finite(zone_axis, "zone_axis")
    if axes.shape[-1:] != (3,) or not axes.size or not axes.any(axis=-1).all():
        raise InputError(f"zone_axis must be (u, v, w), not all zero, and is {zone_axis!r}")
    z = _unit(axes / np.abs(axes).max(axis=-1, keepdims=True) @ cell)
    across_a, across_b = (np.cross(z, _unit(vector)) for vector in cell[:2])
    along_a = np.linalg.norm(across_a, axis=-1, keepdims=True) < 1e-6
    y = _unit(np.where(along_a, across_b, across_a))
    return np.stack([np.cross(y, z), y, z], axis=-2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


class Beams:
    """The beams of all orientations together, and each one's own as a padded list.

    The direct beam is first in each. A padding slot has M = 0, and so couples to nothing.
    """

    def __init__(
        self, cell: np.ndarray, matrices: np.ndarray, energy: float, g_max: float, sg_max: float
    ) -> None:
        k = 1 / wavelength(energy)
        if g_max >= k:
            raise InputError(
                f"g_max is {g_max:g}, and must be below 1/wavelength = {k:.4g}; "
                f"the energy, {energy:g}, is in electronvolts"
            )
        hkl, g = _reflections(cell, g_max)
        curvature = (g**2).sum(axis=1) / (2 * k)
        lists = [np.flatnonzero(np.abs(g @ z + curvature) <= sg_max) for z in matrices[:, 2]]
        self.size = max(map(len, lists))
        if self.size > MOST_BEAMS:
            raise InputError(
                f"{self.size} beams are excited, and the limit is {MOST_BEAMS}; "
                "lower g_max or sg_max"
            )
        union = np.unique(np.concatenate(lists))
        self.hkl: np.ndarray = hkl[union]
        self.g: np.ndarray = g[union]

        #: For each orientation and slot: the beam's place in `hkl`, M, and 2 K S_g M^2.
        self.places = np.zeros((len(lists), self.size), int)
        self.m, self.diagonal = np.zeros((2, len(lists), self.size))
        for n, (own, z) in enumerate(zip(lists, matrices[:, 2], strict=True)):
            height, slots = g[own] @ z, (n, slice(len(own)))
            self.places[slots] = np.searchsorted(union, own)
            self.m[slots] = (1 + height / k) ** -0.5
            self.diagonal[slots] = -2 * k * (height + curvature[own]) * self.m[slots] ** 2


def _reflections(cell: np.ndarray, g_max: float) -> tuple[np.ndarray, np.ndarray]:
    """All with |g| <= g_max, by length. Rounding does not part those that are equivalent."""
    reach = np.floor(g_max * (1 + 1e-12) * np.linalg.norm(cell, axis=1))
    if np.prod(2 * reach + 1) > _MOST_CANDIDATES:
        raise InputError(
            f"g_max = {g_max:g} spans {np.prod(2 * reach + 1):.3g} reflections of this cell, "
            f"and the limit is {_MOST_CANDIDATES}; lower it"
        )
    hkl = np.indices((2 * reach + 1).astype(int)).reshape(3, -1).T - reach.astype(int)
    g = hkl @ reciprocal(cell)
    lengths = np.linalg.norm(g, axis=1)
    inside = np.flatnonzero(lengths <= g_max * (1 + 1e-12))
    order = inside[np.argsort(lengths[inside].round(9), kind="stable")]
    return hkl[order], g[order]
