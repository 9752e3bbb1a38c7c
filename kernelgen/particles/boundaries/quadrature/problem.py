"""What a layer potential to a tolerance is asked for, and the sizes that follow from that."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from kernelgen.ir.dtypes import DOUBLE, EPSILON, number_type
from kernelgen.ir.parameters import code_name
from kernelgen.ir.plan import Plan, Source
from kernelgen.particles.boundaries.inputs import LayerInputs
from kernelgen.particles.boundaries.quadrature.singularity import power_at_zero
from kernelgen.particles.boundaries.upsampling import Upsampling
from kernelgen.particles.operators.arguments.inputs import PairInputs

_PLACES = 4
#: In e-folds, for densities that oscillate and so cancel. On a curve it costs little.
_MARGINS = {1: 3, 2: 0}


class LayerProblem:
    def __init__(self, inputs: LayerInputs, pairs: PairInputs, tolerance: float) -> None:
        self.inputs, self.tolerance, self.panels = inputs, tolerance, inputs.boundary._panels
        self.interaction, self.element = pairs.interaction, self.panels.element
        self.parameters = tuple(pairs.parameters.items())
        self.centers, self.radii = self.panels.balls

    @cached_property
    def extent(self) -> float:
        """Half the boundary's width, roughly."""
        return float(np.ptp(self.panels.corners, axis=(0, 1)).max() / 2 + self.radii.min())

    @cached_property
    def power(self) -> float:
        """The kernels grow at most as r^-power."""
        # A little off the boundary, on a whole side of which a coefficient may vanish.
        shifts = np.random.default_rng(0).uniform(-0.1, 0.1, (_PLACES, self.panels.dim))
        chosen = np.linspace(0, len(self.panels) - 1, _PLACES).astype(int)
        places = (self.centers[chosen] + self.radii[chosen, None] * shifts).tolist()
        return power_at_zero(self.interaction, self.parameters, (*map(tuple, places),), self.extent)

    @property
    def excess(self) -> float:
        """Negative for a single layer, 0 for a double layer, and 1 for the gradient of that."""
        return self.power - self.element.rank

    @property
    def is_weak(self) -> bool:
        """Whether a rule can be graded far enough toward the singularity itself."""
        return self.excess < -0.095

    @property
    def nearness(self) -> float:
        """A target is near to a panel within this many of the panel's radii from its centre.

        A correction has an entry for each node. With few of those it costs less than the further
        sources that would make it needless, and the more so at a tight tolerance.
        """
        if self.element.rank == 1:
            return 3
        return max(1.7, min(2 - 0.2 * math.log(self.tolerance), 5.5) / self.element.size**0.3)

    def tolerance_at(self, lengths: np.ndarray) -> np.ndarray:
        """For terms from such distances, which exceed their sum if the kernel is hypersingular."""
        shares = np.minimum(lengths / self.extent, 1) ** max(self.excess, 0)
        return np.asarray(np.maximum(self.tolerance * shares, 50 * EPSILON))

    @property
    def digits(self) -> float:
        """To aim at on near panels, in e-folds. Gauss rules err more beside a higher pole."""
        return -math.log(self.tolerance) + max(1 + 3 * self.excess, 0) + _MARGINS[self.element.rank]

    def sources(self, upsampling: Upsampling, panels: np.ndarray | slice = slice(None)) -> Plan:
        """The sources with their data and tables, for an upsampling of these panels."""
        plan = upsampling.tables(DOUBLE)
        plan.inputs |= self._named("source", self.inputs.at_sources(upsampling, panels))
        plan.inputs["sources"] = upsampling.nodes, DOUBLE
        return plan

    def target_data(self, rows: np.ndarray) -> dict[str, tuple[Source, np.dtype]]:
        data = self.interaction.target_data
        return self._named("target", {name: self.inputs.values[name][rows] for name, _ in data})

    def _named(self, side: str, data: dict[str, np.ndarray]) -> dict[str, tuple[Source, np.dtype]]:
        return {
            code_name(side, k, name): (array, number_type(DOUBLE, array.dtype.kind == "c"))
            for k, (name, array) in enumerate(data.items())
        }
