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
#: The drift on a seam, where coarse panels may meet at a slight angle.
_KINKED = 1e-3


class Approach:
    """That of a weak singularity. Its arrays have a row for each target."""

    #: The factors for the steps, which are tried in turn. A kernel may have a short length too.
    strides: tuple[float, ...] = (1,)

    def __init__(self, problem: LayerProblem) -> None:
        self.problem, self.targets = problem, problem.inputs.targets
        count = len(self.targets)
        #: From a panel within this distance, `kept_gap` of the gap and the later offsets count.
        self.reaches = _ROUNDINGS * np.maximum(abs(self.targets).max(axis=1), problem.extent)
        #: Multiples of the step, each with its weight. The first row is for the other panels.
        self.offsets = np.array([[0, 1.0]] * 2)
        #: `shift` times the step moves a target for all its panels.
        self.scalars = {"shift": 0.0, "kept_gap": 0.0}
        self.is_stepped, self.is_on_seam = np.zeros(count, bool), np.zeros(count, bool)

    def steps(self, stride: float, stretch: float = 1) -> list[np.ndarray]:
        """For each side that is needed, as the kernels take them."""
        return [np.zeros_like(self.targets)]

    def noise(self, stride: float) -> np.ndarray:
        """The relative error that rounding may cause."""
        return np.zeros(len(self.targets))

    def drift(self, stride: float) -> np.ndarray:
        """The relative change that a step of twice the length may cause, though a limit exists."""
        return np.zeros(len(self.targets))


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
        self._heights, self._inward, rows = heights, inward, self._found.targets
        self.is_stepped[rows], self.is_on_seam[rows] = heights > 0, is_on_seam & (heights > 0)
        self._clearances = self._found.clearances + inward * self._found.widths

    def _heights_at(self, stride: float) -> np.ndarray:
        return np.asarray((self._heights > 0) * np.maximum(stride * self._heights, self._floors))

    def _for_all(self, values: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(self.targets), *values.shape[1:]))
        spread[self._found.targets] = values
        return spread

    def steps(self, stride: float, stretch: float = 1) -> list[np.ndarray]:
        found, signs = self._found, self.problem.inputs.signs
        own_side = np.sign(np.sum(found.gaps * found.normals, axis=1))
        rises = [
            self._heights_at(stride) * np.where(found.is_on, sign, own_side)
            for sign in (signs if found.is_on.any() else signs[:1])
        ]
        slide = self._inward[:, None] * found.inward
        return [self._for_all(stretch * (rise[:, None] * found.normals + slide)) for rise in rises]

    def noise(self, stride: float) -> np.ndarray:
        """Terms cancel, and the panels of a surface meet only to rounding."""
        problem, heights = self.problem, self._heights_at(stride)
        distances, excess = np.maximum(heights, self._distances), max(problem.excess, 0)
        nearest = np.minimum(distances / np.where(heights > 0, 40, 1), self._found.rooms)
        to_seam = np.hypot(distances, self._clearances)
        cancelled = (problem.extent / np.maximum(nearest, self._floors)) ** excess
        cracked = self._sizes / (2 * to_seam) * (problem.extent / to_seam) ** excess
        return self._for_all(EPSILON * (cancelled + (problem.element.rank - 1) * cracked))


class Jump(_Stepped):
    """A target on a seam first slides into its panel, where the normal tells the sides apart."""

    strides = 1, 1e-3, 1e-9

    def __init__(self, problem: LayerProblem, found: Contacts) -> None:
        super().__init__(problem, found)
        balanced = (problem.element.rank - 1) * np.sqrt(EPSILON * self._sizes / found.widths)
        inward = np.clip(1e3 * self._floors / found.widths, balanced, 0.1)
        is_on_seam = found.is_on & (found.clearances < inward * found.widths)
        inward *= is_on_seam
        #: The potential changes little within this distance.
        self._rooms = np.minimum(found.clearances + inward * found.widths, found.rooms)
        heights = np.maximum(0.005 * problem.tolerance * self._rooms, self._floors)
        self._step(found.is_on * heights, is_on_seam, inward)
        self.scalars = {"shift": 1.0, "kept_gap": 1.0}
        # The smooth sum must see the point that the near panels do, or the middle of the two.
        self._middle = np.mean(super().steps(1), axis=0)
        self.targets += self._middle

    def steps(self, stride: float, stretch: float = 1) -> list[np.ndarray]:
        return [each - self._middle for each in super().steps(stride, stretch)]

    def drift(self, stride: float) -> np.ndarray:
        shares = self._heights_at(stride) / np.maximum(self._rooms, self._floors)
        return np.where(self.is_on_seam, _KINKED, self._for_all(30 * shares))


class Extrapolation(_Stepped):
    """On a seam, the panels that meet are extrapolated together."""

    strides = 1, 1 / 16

    def __init__(self, problem: LayerProblem, found: Contacts) -> None:
        super().__init__(problem, found)
        growth = f"the kernel grows as r^-{problem.power:g}"
        if problem.excess > 1 and found.is_on.any():
            raise InputError(
                f"{growth}, which is too singular on the boundary: the limit there is "
                f"r^-{problem.element.rank + 1}. Pass targets= that lie off it"
            )
        is_on_seam = found.clearances < 1e-4 * found.widths
        to_rim = np.where(
            is_on_seam, np.minimum(found.widths / 25, found.to_bend), found.clearances
        )
        if (is_bent := found.is_on & is_on_seam & (to_rim < 2e-4 * found.widths)).any():
            raise InputError(
                f"{growth}, and gives no finite value at target {found.targets[is_bent.argmax()]}, "
                "which lies on a corner or an edge"
            )
        lengths = np.maximum(to_rim / _TO_RIM, self._floors)
        # Away from a seam only the target's own panel is extrapolated, so another may lie between.
        reaches = np.where(is_on_seam, 0.99 * to_rim, np.minimum(lengths, found.rooms / 2))
        is_within = (self._distances < reaches / 2) & ~is_on_seam & (problem.excess <= 1)
        heights = lengths * (found.is_on | is_within)
        self._step(heights, is_on_seam, np.zeros(len(heights)))
        self.reaches = self._for_all(reaches * (heights > 0))
        weights = [(k, (-1) ** (k + 1) * math.comb(_STEPS, k)) for k in range(1, _STEPS + 1)]
        self.offsets = np.array([(0, 1), *weights], float)
        self.scalars = {"shift": 0.0, "kept_gap": 1.0}

    def drift(self, stride: float) -> np.ndarray:
        """The extrapolation's own error, at twice the step."""
        return np.where(self.is_on_seam, _KINKED, 1e-9)
