"""Diffraction patterns, and their gradients by the atoms' parameters."""

from typing import Any, NamedTuple

import numpy as np

from kernelgen.bloch.beams import Beams, orientations
from kernelgen.bloch.checks import finite, number
from kernelgen.bloch.crystal import Crystal
from kernelgen.bloch.propagation import Propagation
from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import DOUBLE, precision_of
from kernelgen.interop.eager import eager, eager_methods


class Gradient(NamedTuple):
    #: By fractional coordinates, (atoms, 3).
    positions: np.ndarray
    #: By Cartesian U, (atoms, 3, 3). The trace is the derivative by an isotropic U.
    displacements: np.ndarray


@eager_methods
class Pattern:
    """What `diffract` returns. A batch of orientations adds its axes in front."""

    def __init__(self, propagation: Propagation, orientation: np.ndarray) -> None:
        self._propagation, self._waves = propagation, propagation.waves()
        beams = propagation.beams
        amplitudes = np.zeros((*propagation.shape, len(beams.hkl)), self._waves.dtype)
        for view, excited in enumerate(beams.m > 0):
            amplitudes[view][:, beams.places[view, excited]] = self._waves[view][:, excited]
        #: The beams that some orientation excites, (beams, 3), by increasing |g|.
        self.hkl: np.ndarray = beams.hkl.copy()
        #: The lab's axes as rows, (3, 3).
        self.orientation: np.ndarray = orientation
        #: The beams' reciprocal vectors in the lab's frame, (beams, 3).
        self.g: np.ndarray = beams.g @ orientation.mT
        #: psi and |psi|^2, (thicknesses, beams).
        self.amplitudes = amplitudes.reshape(*orientation.shape[:-2], *amplitudes.shape[1:])
        self.intensities: np.ndarray = np.abs(self.amplitudes) ** 2

    def intensity(self, hkl: Any) -> np.ndarray:
        """The intensities of one beam."""
        wanted = finite(hkl, "hkl")
        if wanted.shape != (3,):
            raise InputError(f"hkl must be one beam's (h, k, l), not {hkl!r}")
        found = np.flatnonzero((self.hkl == wanted).all(axis=1))
        if not len(found):
            raise InputError(f"{hkl!r} is not among the beams; see pattern.hkl, g_max and sg_max")
        return self.intensities[..., found[0]]

    def gradient(self, weights: Any) -> Gradient:
        """The gradient of sum(weights * intensities), for each atom of the cell on its own."""
        values, shape = finite(weights, "weights"), self.intensities.shape
        try:
            values = np.broadcast_to(values, shape)
        except ValueError:
            raise InputError(
                f"weights has shape {values.shape}, and the intensities have shape {shape}"
            ) from None
        propagation = self._propagation
        places = propagation.beams.places[:, None]
        by_slot = np.take_along_axis(values.reshape(*propagation.shape, -1), places, axis=2)
        return Gradient(*propagation.gradient(2 * by_slot * self._waves))

    def __repr__(self) -> str:
        return f"<Pattern with intensities of shape {self.intensities.shape}>"


@eager
def diffract(
    crystal: Crystal,
    energy: float,
    *,
    thickness: Any,
    zone_axis: Any = None,
    orientation: Any = None,
    g_max: float = 2.0,
    sg_max: float = 0.1,
    absorption: float = 0.0,
    device: Any = None,
    dtype: Any = None,
    schedule: Any = None,
) -> Pattern:
    """Send a plane wave of electrons, with `energy` in electronvolts, through a slab of crystal.

    The beam runs along `zone_axis`, or along the third row of `orientation`. Either may be a
    batch. `absorption` is the imaginary part of the potential, as a fraction of its real part.
    """
    if not isinstance(crystal, Crystal):
        raise InputError(
            f"crystal must be a Crystal, not {type(crystal).__name__}; see Crystal.from_cif"
        )
    energy = number(energy, "energy")
    thicknesses = np.atleast_1d(finite(thickness, "thickness"))
    if thicknesses.ndim != 1 or (thicknesses < 0).any() or not thicknesses.size:
        raise InputError("thickness must be one length or a list of them, and not negative")
    matrices = orientations(crystal.cell, zone_axis, orientation)
    limits = number(g_max, "g_max"), number(sg_max, "sg_max")
    propagation = Propagation(
        crystal,
        Beams(crystal.cell, matrices.reshape(-1, 3, 3), energy, *limits),
        energy,
        thicknesses,
        number(absorption, "absorption", may_be_zero=True),
        DOUBLE if dtype is None else precision_of(dtype),
        (device, schedule),
    )
    return Pattern(propagation, matrices)
