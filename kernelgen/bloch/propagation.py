"""Carry the waves through the crystal, and their cotangents back."""

import math
from collections.abc import Sequence

import numpy as np

from kernelgen.bloch import scattering
from kernelgen.bloch.beams import Beams, lorentz_factor, wavelength
from kernelgen.bloch.crystal import Crystal
from kernelgen.bloch.gather import Gather
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.executor import Executor
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice, check_options
from kernelgen.execution.workspace import Workspace, backend_for
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import (
    Host,
    HostStep,
    Launch,
    Plan,
    Scratch,
    Slice,
    Step,
)
from kernelgen.linalg.squaring import batch_axis, check_room_for, exponential_steps
from kernelgen.runtime.selection import Request
from kernelgen.symbolic.lowering.tape import INDEX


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
        options: tuple[Request, Choice, ProgressOption],
    ) -> None:
        self.crystal, self.beams, self.real_dtype = crystal, beams, real_dtype
        check_options(*options[:2])
        self.device, self.schedule, self.progress = options
        self.number = number_type(real_dtype, True)
        self.shape = len(beams.m), len(thicknesses)
        self.depths = math.pi * wavelength(energy) * thicknesses
        self.strength = lorentz_factor(energy) / math.pi * (1 + 1j * absorption)

        # The table is a box that holds every difference of two beams.
        self.box = 2 * np.ptp(beams.hkl, axis=0) + 1
        self.centre = int(self.box.prod()) // 2
        self.keys = (beams.hkl @ [self.box[1] * self.box[2], self.box[2], 1])[beams.places]
        work = self._workspace()
        check_room_for(beams.size, self.number, 1, work)
        work.check_fits((2 * self.centre + 1,), self.number, "the table of structure factors")
        used = np.zeros(2 * self.centre + 1, bool)
        for keys in self.keys:
            used[self._differences(keys)] = True
        self.used = np.flatnonzero(used)
        self.hkl = np.stack(np.unravel_index(self.used, self.box), axis=1) - self.box // 2

        self.precise_device = self.device if work.device.has_float64 else None
        factors = scattering.structure_factors(crystal, self.hkl, self.precise_device)
        self.table = np.zeros(len(used), self.number)
        self.table[self.used] = self.strength * factors
        # The mean potential only turns all phases alike, but its absorption stays.
        self.table[self.centre] = 1j * self.table[self.centre].imag

    def _workspace(self) -> Workspace:
        call = CallArrays(self.real_dtype)
        return Workspace(call, backend_for(call, self.device))

    def _differences(self, keys: np.ndarray) -> np.ndarray:
        return np.asarray(self.centre + keys - keys[:, None])

    def _run(self, steps: Sequence[Step], **more: np.ndarray) -> None:
        """Run steps after "matrices0" is i pi lambda t A. `more` has a row for each matrix."""
        n, real_dtype = self.beams.size, self.real_dtype
        views, layers = np.divmod(np.arange(math.prod(self.shape)), self.shape[1])
        rows = {
            "depths": (self.depths[layers], real_dtype),
            "keys": (self.keys[views], INDEX),
            "m": (self.beams.m[views], real_dtype),
            "diagonal": (self.beams.diagonal[views], real_dtype),
        }
        rows |= {name: (array, array.dtype) for name, array in (more | {"views": views}).items()}
        entries = ("batch", n, n)
        gather = Launch(
            Gather(real_dtype),
            entries,
            arrays={"result": "matrices0", "table": "factors_by_key"},
            sizes={"n_entries": entries},
            is_auxiliary=True,
        )
        plan = Plan(
            [
                Scratch(dict.fromkeys(["matrices0", "result"], (entries, self.number))),
                gather,
                *steps,
            ],
            {"batch": len(views), "n": n, "centre": self.centre},
            rows | {"factors_by_key": (self.table, self.number)},
            axes=[batch_axis(dict.fromkeys(rows, 0), n, self.number)],
        )
        Executor(self._workspace(), self.schedule, self.progress).run(plan)

    def waves(self) -> np.ndarray:
        """psi in each slot, (orientations, thicknesses, slots). M is 1 for the direct beam."""
        columns: list[np.ndarray] = []
        keep = HostStep(
            "keeps the first columns", lambda host: columns.append(np.array(host.fetch("column")))
        )
        exponential = exponential_steps(self.beams.size, self.number, (True,), False)
        self._run([*exponential, Plan([keep], views={"column": Slice("result", 2, 0, 1)})])
        waves = self.beams.m[:, None] * np.concatenate(columns).reshape(*self.shape, -1)
        return np.asarray(waves, self.number)

    def gradient(self, cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of Re <cotangent, waves>, by positions and by displacements."""
        m, n = self.beams.m, self.beams.size
        by_table = np.zeros(len(self.table), complex)

        def seed(host: Host) -> None:
            check_room_for(n, self.number, 2, host)
            matrices = np.zeros((host.scalars["batch"], n, n), self.number)
            matrices[:, :, 0] = host.fetch("columns")
            host.define("matrices1", matrices, self.number)

        def gather_gradient(host: Host) -> None:
            views = host.fetch("views")
            by_matrix = -1j * host.fetch("exact_depths")[:, None, None] * host.fetch("result")
            for view in np.unique(views):
                terms = np.outer(m[view], m[view]) * by_matrix[views == view].sum(axis=0)
                np.add.at(by_table, self._differences(self.keys[view]), terms)

        steps = [
            HostStep("puts each cotangent in a first column", seed),
            *exponential_steps(n, self.number, (True, True), True),
            HostStep("adds up the gradient by the structure factors", gather_gradient),
        ]
        columns = (m[:, None] * cotangent).reshape(-1, n)
        self._run(steps, columns=columns, exact_depths=np.tile(self.depths, len(m)))
        by_factors = np.conj(self.strength) * by_table[self.used]
        return scattering.gradient(self.crystal, self.hkl, by_factors, self.precise_device)
