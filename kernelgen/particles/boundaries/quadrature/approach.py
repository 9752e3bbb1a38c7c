"""How the targets that touch the boundary are approached, which depends on the singularity.

A weakly singular kernel is integrated at the target itself. One with a jump is integrated a tiny
step to one side. A hypersingular one would lose all its digits there, so it is extrapolated from
several longer steps.
"""

from __future__ import annotations

import math

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import EPSILON
from kernelgen.particles.boundaries.quadrature.contacts import Contacts
from kernelgen.particles.boundaries.quadrature.problem import LayerProblem

#: An extrapolation takes so many steps, and so many would reach the panel's rim.
_STEPS, _TO_RIM = 7, 200
#: A step of this share of a coordinate gets clear of its rounding.
_ROUNDINGS = 16 * EPSILON


class Approach:
    """That of a weak singularity. Its arrays have a row for each target."""

    def __init__(self, problem: LayerProblem) -> None:
        self.problem, self.targets = problem, problem.inputs.targets
        count = len(self.targets)
        #: For each side that is needed.
        self._steps = [np.zeros_like(self.targets)]
        #: From a panel within this distance, `kept_gap` of the gap and the later offsets count.
        self.reaches = _ROUNDINGS * np.maximum(abs(self.targets).max(axis=1), problem.extent)
        #: Multiples of the step, each with its weight. The first row is for the other panels.
        self.offsets = np.array([[0, 1.0]] * 2)
        #: `shift` times the step moves a target for all its panels.
        self.scalars = {"shift": 0.0, "kept_gap": 0.0}
        #: The relative error that rounding may cause, and the change that a longer step may.
        self.noise, self.drift = np.zeros(count), np.zeros(count)
        self.is_stepped, self.is_on_seam = np.zeros(count, bool), np.zeros(count, bool)

    def steps(self, stride: float) -> list[np.ndarray]:
        """For each side, as the kernels take them, if they were so many times as long."""
        return [stride * each for each in self._steps]


class _Stepped(Approach):
    def __init__(self, problem: LayerProblem, found: Contacts) -> None:
        super().__init__(problem)
        self._found, self._radii = found, problem.radii[found.panels]
        self._distances = np.linalg.norm(found.gaps, axis=1)
        self.reaches, self.targets = np.zeros(len(self.targets)), self.targets.copy()
        self.targets[found.targets] -= found.is_on[:, None] * found.gaps
        #: The lengths that rounding is relative to.
        self._sizes = np.maximum(abs(self.targets[found.targets]).max(axis=1), 2 * self._radii)
        self._floors = _ROUNDINGS * self._sizes

    def _step(self, heights: np.ndarray, is_on_seam: np.ndarray, inward: np.ndarray) -> None:
        """Each close target by its height, if it has one, and this share of the way inward."""
        found, problem, rows = self._found, self.problem, self._found.targets
        own_side = np.sign(np.sum(found.gaps * found.normals, axis=1))
        signs = problem.inputs.signs if found.is_on.any() else problem.inputs.signs[:1]
        self._steps = [np.zeros_like(self.targets) for _ in signs]
        for steps, sign in zip(self._steps, signs, strict=True):
            steps[rows] = (heights * np.where(found.is_on, sign, own_side))[:, None] * found.normals
            steps[rows] += inward[:, None] * found.inward
        self.is_stepped[rows], self.is_on_seam[rows] = heights > 0, is_on_seam & (heights > 0)

        # Terms cancel, and the panels of a surface meet only to rounding.
        distances, excess = np.maximum(heights, self._distances), max(problem.excess, 0)
        to_seam = np.hypot(distances, found.clearances + inward * found.widths)
        cancelled = np.where(heights > 0, 40, 1) * (problem.extent / distances) ** excess
        cracked = self._sizes / (2 * to_seam) * (problem.extent / to_seam) ** excess
        self.noise[rows] = EPSILON * (cancelled + (problem.element.rank - 1) * cracked)


class Jump(_Stepped):
    """A target on a seam first slides into its panel, where the normal tells the sides apart."""

    def __init__(self, problem: LayerProblem, found: Contacts) -> None:
        super().__init__(problem, found)
        balanced = (problem.element.rank - 1) * np.sqrt(EPSILON * self._sizes / found.widths)
        inward = np.clip(1e3 * self._floors / found.widths, balanced, 0.1)
        is_on_seam = found.is_on & (found.clearances < inward * found.widths)
        inward *= is_on_seam
        clearances = found.clearances + inward * found.widths
        heights = found.is_on * np.maximum(0.01 * problem.tolerance * clearances, self._floors)
        self._step(heights, is_on_seam, inward)
        self.drift[found.targets] = 30 * heights / np.where(found.is_on, clearances, 1)
        self.scalars = {"shift": 1.0, "kept_gap": 1.0}
        # The smooth sum must see the point that the near panels do, or the middle of the two.
        self._middle = sum(self._steps) / len(self._steps)
        self.targets += self._middle

    def steps(self, stride: float) -> list[np.ndarray]:
        return [each - self._middle for each in super().steps(stride)]


class Extrapolation(_Stepped):
    """On a seam, the panels that meet are extrapolated together."""

    def __init__(self, problem: LayerProblem, found: Contacts) -> None:
        super().__init__(problem, found)
        growth = f"the kernel grows as r^-{problem.power:g}"
        if problem.excess > 1 and found.is_on.any():
            raise InputError(
                f"{growth}, which is too singular on the boundary: the limit there is "
                f"r^-{problem.element.rank + 1}. Pass targets= that lie off it"
            )
        is_on_seam = found.clearances < 1e-4 * found.widths
        to_rim = np.where(is_on_seam, found.widths / 25, found.clearances)
        lengths = np.maximum(to_rim / _TO_RIM, self._floors)
        if (is_bent := found.is_on & is_on_seam & (found.to_bend < lengths)).any():
            raise InputError(
                f"{growth}, and gives no finite value at target {found.targets[is_bent.argmax()]}, "
                "which lies on a corner or an edge"
            )
        is_within = (self._distances < lengths) & ~is_on_seam & (problem.excess <= 1)
        heights = lengths * (found.is_on | is_within)
        self._step(heights, is_on_seam, np.zeros(len(heights)))
        self.reaches[found.targets] = heights * np.where(is_on_seam, _TO_RIM, 2)
        weights = [(k, (-1) ** (k + 1) * math.comb(_STEPS, k)) for k in range(1, _STEPS + 1)]
        self.offsets = np.array([(0, 1), *weights], float)
        self.scalars = {"shift": 0.0, "kept_gap": 1.0}
        self.drift += 1e-9
