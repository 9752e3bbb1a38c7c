"""The plans that integrate over near panels, and the checks on a sample that set their accuracy."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import DOUBLE, EPSILON
from kernelgen.ir.parameters import code_name
from kernelgen.ir.plan import Add, ChunkAxis, Host, HostStep, Launch, Plan, Scratch, Step, fetched
from kernelgen.particles.boundaries.quadrature.approach import Approach
from kernelgen.particles.boundaries.quadrature.contacts import CLOSE, ClosePairs
from kernelgen.particles.boundaries.quadrature.kernels.corrections import (
    CorrectionsSpec,
    correction_arrays,
)
from kernelgen.particles.boundaries.quadrature.kernels.feet import Feet, FeetSpec
from kernelgen.particles.boundaries.quadrature.kernels.graded import gauss_table
from kernelgen.particles.boundaries.quadrature.kernels.integrals import IntegralsSpec, block_widths
from kernelgen.particles.boundaries.quadrature.kernels.shapes import outline_of
from kernelgen.particles.boundaries.quadrature.problem import LayerProblem
from kernelgen.particles.fmm.separation import in_gaps
from kernelgen.particles.kernels.symbols import SOURCE_NORMALS
from kernelgen.symbolic.lowering.tape import INDEX

_PAIRS = "pair_targets", "pair_panels"
#: The share of the tolerance that the sample may show.
_ACCEPTED = 0.2
_SAMPLED, _MOST_ATTEMPTS = 12, 5
_NUMBERS_AT_ONCE = 2**24


@dataclass(frozen=True)
class Effort:
    """The natural logarithm of the accuracy aimed at, and a factor for the panels' degrees."""

    digits: float
    degree_factor: float = 1
    #: A factor for the steps off the boundary.
    stride: float = 1

    def greater(self) -> Effort:
        return Effort(1.3 * self.digits + 3, 1.3 * self.degree_factor)


def panel_arrays(problem: LayerProblem) -> Plan:
    panels, element = problem.panels, problem.element
    arrays = {
        "shapes": panels.shapes,
        "corners": panels.corners,
        "signs": panels.signs,
        "outline": outline_of(element),
        "to_coefficients": element.to_coefficients,
        "gauss": gauss_table(),
    }
    for k, (name, _) in enumerate(problem.interaction.source_data):
        if not (name == SOURCE_NORMALS and problem.inputs.has_own_normals):
            series = element.to_coefficients @ problem.inputs.by_panel(name)
            arrays[code_name("series", k, name)] = series.view(float)
    return Plan(inputs={name: (array, DOUBLE) for name, array in arrays.items()})


def kernels_of(problem: LayerProblem) -> list[Launch]:
    """Those that find the feet, integrate, and subtract the smooth rule."""
    element, terms, interaction = problem.element, problem.panels.terms, problem.interaction
    specs = (
        FeetSpec(DOUBLE, element, terms),
        IntegralsSpec(DOUBLE, in_gaps(interaction), element, terms, problem.inputs.has_own_normals),
        CorrectionsSpec(DOUBLE, interaction, element.size),
    )
    return [Launch(spec, ("n_pairs",), is_auxiliary=True) for spec in specs]


def _feet(problem: LayerProblem) -> Scratch:
    return Scratch({"feet": (("n_pairs", Feet.width(problem.element.rank)), DOUBLE)})


def close_pairs(problem: LayerProblem) -> Generator[Step, None, ClosePairs]:
    """Among the near pairs."""
    rank, parts = problem.element.rank, []

    def keep(host: Host) -> None:
        targets, panels, feet = map(host.fetch, (*_PAIRS, "feet"))
        is_close = np.linalg.norm(Feet.of(feet, rank).gaps, axis=1) < CLOSE * problem.radii[panels]
        parts.append((targets[is_close], panels[is_close], feet[is_close]))

    no_steps = {"steps": (np.zeros_like(problem.inputs.targets), DOUBLE)}
    keeping = HostStep("keeps the close pairs", keep)
    axis = ChunkAxis("n_pairs", dict.fromkeys(_PAIRS, 0), most=2**19)
    yield Plan(
        [_feet(problem), kernels_of(problem)[0], keeping], {"shift": 0.0}, no_steps, axes=[axis]
    )
    targets, panels, feet = map(np.concatenate, zip(*parts, strict=True))
    return ClosePairs(targets, panels, Feet.of(feet, rank))


class NearRules:
    """Its plans read the approach's "targets", and the `panel_arrays`."""

    def __init__(self, problem: LayerProblem, approach: Approach, degrees: np.ndarray) -> None:
        self._problem, self._approach, self._degrees = problem, approach, degrees
        self._width = sum(block_widths(problem.interaction))

    def corrections(self, effort: Effort) -> Plan:
        """It fills the arrays "corrections"."""
        problem = self._problem
        plan, subtract = self._integrating(effort), kernels_of(problem)[2]
        written = correction_arrays(problem.interaction, problem.element.size)
        axis = ChunkAxis("n_pairs", dict.fromkeys((*_PAIRS, *written), 0))
        axis.most = _NUMBERS_AT_ONCE // (self._width * problem.element.size + 12)
        subtract.scalars = {"share": 0.5 if "other_steps" in plan.inputs else 1.0}
        return replace(plan, steps=[*plan.steps, subtract], axes=[axis])

    def _integrating(self, effort: Effort) -> Plan:
        """To the array "integrals", summed over the sides."""
        problem, approach, element = self._problem, self._approach, self._problem.element
        gain = min(-problem.excess, 1) if problem.is_weak else 0
        scalars = approach.scalars | {
            "n_offsets": len(approach.offsets),
            "digits": effort.digits,
            "degree_factor": effort.degree_factor,
            "digits_gained": gain,
            "digits_lost": max(problem.excess, 0),
            "extent": problem.extent,
            "least_scale": math.exp(-min(effort.digits, 27.5) / gain) if gain else EPSILON**2,
        }
        find, integrate, _ = kernels_of(problem)
        # Scalar code, at so many points of a typical pair.
        points = 4 * (effort.digits + 2 * element.order) ** element.rank
        integrate.weight = points * 8 * (problem.interaction.weight + 16 * problem.panels.terms)
        layout = ("n_pairs", self._width, element.size), DOUBLE
        steps: list[Step] = [_feet(problem), Scratch({"integrals": layout}), find, integrate]
        arrays = {
            "offsets": approach.offsets,
            "reaches": approach.reaches,
            "degrees": self._degrees,
        }
        arrays |= zip(("steps", "other_steps"), approach.steps(effort.stride), strict=False)
        if "other_steps" in arrays:
            other = {"steps": "other_steps", "integrals": "other_integrals"}
            steps += [Scratch({"other_integrals": layout})]
            steps += [replace(launch, arrays=other) for launch in (find, integrate)]
            steps += [Add("other_integrals", "integrals")]
        return Plan(steps, scalars, {name: (array, DOUBLE) for name, array in arrays.items()})

    def calibrated(
        self, host: Host, starts: np.ndarray, panels: np.ndarray
    ) -> Generator[Step, None, Effort]:
        """The first effort that a greater one agrees with. Target i has `panels[starts[i]:]`."""
        problem, effort = self._problem, Effort(self._problem.digits)
        targets = self._sample(starts, panels)
        if not len(targets) or host.is_sample:
            return effort
        counts = starts[targets + 1] - starts[targets]
        chosen = np.concatenate([panels[starts[i] : starts[i + 1]] for i in targets])
        pairs, firsts = (np.repeat(targets, counts), chosen), np.cumsum(counts) - counts
        noise = 10 * self._approach.noise[targets] + 100 * EPSILON * problem.element.size
        allowed = _ACCEPTED * problem.tolerance + noise

        found = yield from self._integrals(effort, pairs)
        for _ in range(_MOST_ATTEMPTS):
            better = yield from self._integrals(effort.greater(), pairs)
            excess = self._relative(abs(found - better).sum(axis=2), better, firsts) / allowed
            if excess.max() <= 1:
                break
            effort, found = effort.greater(), better
        else:
            raise InputError(
                f"the integrals near target {targets[excess.argmax()]} do not converge. The kernel "
                "must be smooth wherever r > 0, and the panels short enough to follow it"
            )
        if self._approach.is_stepped[targets].any():
            moved = yield from self._integrals(replace(effort, stride=2), pairs)
            self._check_limit(targets, self._changes(found, moved, firsts), allowed)
        return effort

    def _changes(self, found: np.ndarray, moved: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        """For a constant density. Another would jump between the panels."""
        totals = np.zeros(found.shape[:2])
        totals[firsts] = abs(np.add.reduceat((found - moved).sum(axis=2), firsts))
        return self._relative(totals, found, firsts)

    def _check_limit(self, targets: np.ndarray, changes: np.ndarray, allowed: np.ndarray) -> None:
        """Refuse kernels whose integrals depend on the step, since they have no limit."""
        problem, approach = self._problem, self._approach
        allowed = 5 * allowed + np.where(approach.is_on_seam, 1e-3, approach.drift)[targets]
        if (changes > allowed).any():
            worst = targets[(changes / allowed).argmax()]
            where = "on a corner or an edge" if approach.is_on_seam[worst] else "on the boundary"
            raise InputError(
                f"the kernel grows as r^-{problem.power:g}, and is too singular: its integral has "
                f"no limit at target {worst}, which lies {where}."
            )

    def _relative(
        self, errors: np.ndarray, integrals: np.ndarray, firsts: np.ndarray
    ) -> np.ndarray:
        """For each target, the worst kernel's share of its size, from (pairs, numbers) errors."""
        widths = np.array(block_widths(self._problem.interaction))
        errors, sizes = (
            np.add.reduceat(np.add.reduceat(each, firsts), np.cumsum(widths) - widths, axis=1)
            for each in (errors, abs(integrals).sum(axis=2))
        )
        # A target's own terms may vanish, as a double layer's do in its plane.
        sizes = np.maximum(sizes, 1e-2 * sizes.max(axis=0))
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nan_to_num(errors / sizes).max(axis=1))

    def _sample(self, starts: np.ndarray, panels: np.ndarray) -> np.ndarray:
        """Targets at random, those that are stepped, and those beside the hardest panels."""
        random, approach = np.random.default_rng(0), self._approach
        hardest = [self._degrees.argmax(), self._problem.radii.argmax()]
        groups = [
            np.searchsorted(starts, np.flatnonzero(panels == k), "right") - 1 for k in hardest
        ]
        groups += map(np.flatnonzero, (np.diff(starts), approach.is_stepped, approach.is_on_seam))
        drawn = (random.choice(each, min(len(each), _SAMPLED), replace=False) for each in groups)
        return np.unique(np.concatenate([*drawn]))

    def _integrals(
        self, effort: Effort, pairs: tuple[np.ndarray, np.ndarray]
    ) -> Generator[Step, None, np.ndarray]:
        plan = self._integrating(effort)
        plan.scalars["n_pairs"] = len(pairs[0])
        plan.inputs |= {name: (each, INDEX) for name, each in zip(_PAIRS, pairs, strict=True)}
        return (yield from fetched(plan, "integrals"))[0]
