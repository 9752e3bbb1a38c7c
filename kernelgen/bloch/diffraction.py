"""Diffraction patterns, and their gradients by the atoms' parameters."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from numpy.typing import DTypeLike

from kernelgen.bloch.beams import Beams, orientations
from kernelgen.bloch.checks import finite, number
from kernelgen.bloch.crystal import Crystal
from kernelgen.bloch.propagation import Propagation
from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import precision_of
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.interop.eager import eager, eager_methods
from kernelgen.ir.dtypes import DOUBLE
from kernelgen.runtime.selection import Request


class Gradient(NamedTuple):
    """What `Pattern.gradient` returns: the derivatives by each atom's parameters.

    >>> import numpy as np, kernelgen as kg
    >>> copper = kg.bloch.Crystal(3.6 * np.eye(3), ["Cu"], [[0, 0, 0]])
    >>> pattern = kg.bloch.diffract(copper, 200e3, thickness=50, zone_axis=(0, 0, 1), g_max=0.5)
    >>> pattern.gradient(1.0).displacements.shape
    (1, 3, 3)
    """

    #: By fractional coordinates, (atoms, 3).
    positions: np.ndarray
    #: By Cartesian U, (atoms, 3, 3). The trace is the derivative by an isotropic U.
    displacements: np.ndarray


@eager_methods
class Pattern:
    """What `diffract` returns. A batch of orientations adds its axes in front.

    >>> import numpy as np, kernelgen as kg
    >>> copper = kg.bloch.Crystal(3.6 * np.eye(3), ["Cu"], [[0, 0, 0]])
    >>> pattern = kg.bloch.diffract(copper, 200e3, thickness=50, zone_axis=(0, 0, 1), g_max=0.5)
    >>> pattern.intensities.shape, pattern.hkl[0].tolist()
    ((1, 9), [0, 0, 0])
    """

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

    def intensity(self, hkl: npt.ArrayLike) -> np.ndarray:
        """Return the intensities of the beam (h, k, l), one for each thickness.

        Raises:
            InputError: The beam is not in `hkl`.
        """
        wanted = finite(hkl, "hkl")
        if wanted.shape != (3,):
            raise InputError(f"hkl must be one beam's (h, k, l), not {hkl!r}")
        found = np.flatnonzero((self.hkl == wanted).all(axis=1))
        if not len(found):
            raise InputError(f"{hkl!r} is not among the beams; see pattern.hkl, g_max and sg_max")
        return self.intensities[..., found[0]]

    def gradient(self, weights: npt.ArrayLike) -> Gradient:
        """The gradient of sum(weights * intensities), for each atom of the cell on its own.

        Args:
            weights: Real numbers that broadcast to the shape of `intensities`.

        Raises:
            InputError: They have another shape, or are not finite.
        """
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
    thickness: npt.ArrayLike,
    zone_axis: npt.ArrayLike | None = None,
    orientation: npt.ArrayLike | None = None,
    g_max: float = 2.0,
    sg_max: float = 0.1,
    absorption: float = 0.0,
    device: Request = None,
    dtype: DTypeLike | None = None,
    schedule: Choice = None,
    progress: ProgressOption = None,
) -> Pattern:
    """Send a plane wave of electrons, with `energy` in electronvolts, through a slab of crystal.

    Args:
        crystal: The `Crystal`.
        energy: The electrons' energy.
        thickness: One length in angstroms, or a list of them.
        zone_axis: The direction (u, v, w) along which the beam runs, or a batch (..., 3).
        orientation: In its place, the lab's axes as the rows of a (3, 3) matrix, or a batch
            (..., 3, 3). The beam runs along the third row.
        g_max: The longest reciprocal vector of a beam, in inverse angstroms.
        sg_max: The largest excitation error of a beam, in inverse angstroms.
        absorption: The imaginary part of the potential, as a fraction of its real part.
        device: Where to run, such as "cpu" or "gpu". By default the best device.
        dtype: "float32", or "float64", which is the default.
        schedule: A `transforms.Schedule` for the matrix products, or "cpu" or "gpu".
        progress: False to show no bar in a long call.

    Raises:
        InputError: An argument is out of range, or there are too many beams.
        DeviceError: The device cannot hold the work on one matrix.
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
        (device, schedule, progress),
    )
    return Pattern(propagation, matrices)
