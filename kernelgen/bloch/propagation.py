"""Carry the waves through the crystal, and their cotangents back."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelgen.bloch import scattering
from kernelgen.bloch.beams import Beams, lorentz_factor, wavelength
from kernelgen.bloch.crystal import Crystal
from kernelgen.bloch.gather import Gather
from kernelgen.execution import launch
from kernelgen.execution.call_arrays import CallArrays, number_type
from kernelgen.execution.workspace import Workspace
from kernelgen.linalg.squaring import Exponential, batch_at_once, check_room_for
from kernelgen.runtime.backend import Array


class Propagation:
    """One matrix for each pair of an orientation and a thickness, the thickness running fastest."""

    def __init__(
        self,
        crystal: Crystal,
        beams: Beams,
        energy: float,
        thicknesses: np.ndarray,
        absorption: float,
        real_dtype: np.dtype,
        options: tuple[Any, Any],
    ) -> None:
        self.crystal, self.beams, self.real_dtype = crystal, beams, real_dtype
        launch.check_options(*options)
        self.device, self.schedule = options
        self.number = number_type(real_dtype, True)
        self.shape = len(beams.m), len(thicknesses)
        self.depths = math.pi * wavelength(energy) * thicknesses
        self.strength = lorentz_factor(energy) / math.pi * (1 + 1j * absorption)

        # The table is a box that holds every difference of two beams.
        self.box = 2 * np.ptp(beams.hkl, axis=0) + 1
        self.centre = int(self.box.prod()) // 2
        self.keys = (beams.hkl @ [self.box[1] * self.box[2], self.box[2], 1])[beams.places]
        work = self._workspace()
        check_room_for(work, beams.size, self.number, order=1)
        work.check_fits((2 * self.centre + 1,), self.number, "the table of structure factors")
        used = np.zeros(2 * self.centre + 1, bool)
        for keys in self.keys:
            used[self._differences(keys)] = True
        self.used = np.flatnonzero(used)
        self.hkl = np.stack(np.unravel_index(self.used, self.box), axis=1) - self.box // 2

        self.precise_device = self.device if work.queue.device.has_float64 else None
        factors = scattering.structure_factors(crystal, self.hkl, self.precise_device)
        self.table = np.zeros(len(used), self.number)
        self.table[self.used] = self.strength * factors
        # The mean potential only turns all phases alike, but its absorption stays.
        self.table[self.centre] = 1j * self.table[self.centre].imag

    def _workspace(self) -> Workspace:
        return Workspace(CallArrays(), self.device, self.real_dtype)

    def _differences(self, keys: np.ndarray) -> np.ndarray:
        return np.asarray(self.centre + keys - keys[:, None])

    def _exponents(
        self, work: Workspace, order: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Array]]:
        """Batches of matrices i pi lambda t A, with each one's orientation and thickness."""
        n, total, device = self.beams.size, math.prod(self.shape), work.queue.device
        step = batch_at_once(work, n, self.number, order)
        table = work.resident(self.table)
        for start in range(0, total, step):
            views, layers = np.divmod(np.arange(start, min(start + step, total)), self.shape[1])
            result = work.scratch((len(views), n, n), self.number)
            values = {
                "batch": len(views),
                "n": n,
                "n_entries": result.size,
                "centre": self.centre,
                "table": table,
                "keys": self.keys[views].astype(np.int32),
                "m": self.beams.m[views].astype(self.real_dtype),
                "diagonal": self.beams.diagonal[views].astype(self.real_dtype),
                "depths": self.depths[layers].astype(self.real_dtype),
                "result": result,
            }
            code = launch.code_for(Gather(self.real_dtype), device, self.schedule, result.size)
            work.queue.run(code, values)
            yield views, layers, result

    def waves(self) -> np.ndarray:
        """psi in each slot, (orientations, thicknesses, slots). M is 1 for the direct beam."""
        work = self._workspace()
        waves = np.empty((*self.shape, self.beams.size), self.number)
        for views, layers, exponent in self._exponents(work, order=1):
            result = work.scratch(exponent.shape, self.number)
            Exponential(work, self.schedule).run([exponent], result, len(views))
            waves[views, layers] = self.beams.m[views] * work.fetch(result[:, :, 0])
        return waves

    def gradient(self, cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of Re <cotangent, waves>, by positions and by displacements."""
        work, m = self._workspace(), self.beams.m
        by_table = np.zeros(len(self.table), complex)
        for views, layers, exponent in self._exponents(work, order=2):
            seed = np.zeros(exponent.shape, self.number)
            seed[:, :, 0] = m[views] * cotangent[views, layers]
            result = work.scratch(exponent.shape, self.number)
            Exponential(work, self.schedule, adjoint=True).run([exponent, seed], result, len(views))
            by_matrix = -1j * self.depths[layers, None, None] * work.fetch(result)
            for view in np.unique(views):
                terms = np.outer(m[view], m[view]) * by_matrix[views == view].sum(axis=0)
                np.add.at(by_table, self._differences(self.keys[view]), terms)
        by_factors = np.conj(self.strength) * by_table[self.used]
        return scattering.gradient(self.crystal, self.hkl, by_factors, self.precise_device)
