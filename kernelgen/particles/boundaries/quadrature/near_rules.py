"""The plans that integrate over near panels."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from kernelgen.ir.dtypes import DOUBLE, EPSILON
from kernelgen.ir.parameters import code_name
from kernelgen.ir.plan import Add, ChunkAxis, Launch, Plan, Scratch, Step, fetched
from kernelgen.particles.boundaries.quadrature.approach import Approach
from kernelgen.particles.boundaries.quadrature.contacts import ClosePairs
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
_NUMBERS_AT_ONCE = 2**24


@dataclass(frozen=True)
class Effort:
    """The natural logarithm of the accuracy aimed at, and a factor for the panels' degrees."""

    digits: float
    degree_factor: float = 1
    #: Factors for the steps off the boundary. Only the first stops at the rounding.
    stride: float = 1
    stretch: float = 1

    def greater(self) -> Effort:
        return replace(self, digits=1.3 * self.digits + 3, degree_factor=1.3 * self.degree_factor)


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


def _listing(pairs: tuple[np.ndarray, np.ndarray]) -> Plan:
    inputs = {name: (each, INDEX) for name, each in zip(_PAIRS, pairs, strict=True)}
    return Plan(scalars={"n_pairs": len(pairs[0])}, inputs=inputs)


def _finding(problem: LayerProblem, *names: str) -> Scratch:
    """Some of the arrays that the search for the feet writes."""
    shapes = {"feet": ("n_pairs", Feet.width(problem.element.rank)), "distances": ("n_pairs",)}
    return Scratch({name: (shapes[name], DOUBLE) for name in names})


def _in_place(problem: LayerProblem, *steps: Step) -> Plan:
    """Steps for targets that do not move."""
    return Plan(steps, {"shift": 0.0}, {"steps": (np.zeros_like(problem.inputs.targets), DOUBLE)})


def distances(problem: LayerProblem) -> Generator[Step, None, np.ndarray]:
    """From the target of each near pair to its panel."""
    axis = ChunkAxis("n_pairs", dict.fromkeys((*_PAIRS, "distances"), 0), most=2**20)
    search = Plan([_finding(problem, "feet"), kernels_of(problem)[0]], axes=[axis])
    plan = _in_place(problem, _finding(problem, "distances"), search)
    return (yield from fetched(plan, "distances"))[0]


def with_feet(
    problem: LayerProblem, pairs: tuple[np.ndarray, np.ndarray]
) -> Generator[Step, None, ClosePairs]:
    plan = _in_place(problem, _finding(problem, "feet", "distances"), kernels_of(problem)[0])
    (feet,) = yield from fetched(plan.after(_listing(pairs)), "feet")
    return ClosePairs(*pairs, Feet.of(feet, problem.element.rank))


class NearRules:
    """Its plans read the approach's "targets", and the `panel_arrays`."""

    def __init__(self, problem: LayerProblem, approach: Approach, degrees: np.ndarray) -> None:
        self.problem, self.approach, self.degrees = problem, approach, degrees
        self._width = sum(block_widths(problem.interaction))

    def corrections(self, effort: Effort) -> Plan:
        """It fills the arrays "corrections"."""
        problem = self.problem
        plan, subtract = self._integrating(effort), kernels_of(problem)[2]
        written = correction_arrays(problem.interaction, problem.element.size)
        axis = ChunkAxis("n_pairs", dict.fromkeys((*_PAIRS, *written), 0))
        axis.most = _NUMBERS_AT_ONCE // (self._width * problem.element.size + 12)
        subtract.scalars = {"share": 0.5 if "other_steps" in plan.inputs else 1.0}
        return replace(plan, steps=[*plan.steps, subtract], axes=[axis])

    def _integrating(self, effort: Effort) -> Plan:
        """To the array "integrals", summed over the sides."""
        problem, approach, element = self.problem, self.approach, self.problem.element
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
        steps: list[Step] = [
            _finding(problem, "feet", "distances"),
            Scratch({"integrals": layout}),
            find,
            integrate,
        ]
        arrays = {
            "offsets": approach.offsets,
            "reaches": approach.reaches,
            "degrees": self.degrees,
        }
        sides = approach.steps(effort.stride, effort.stretch)
        arrays |= zip(("steps", "other_steps"), sides, strict=False)
        if "other_steps" in arrays:
            other = {"steps": "other_steps", "integrals": "other_integrals"}
            steps += [Scratch({"other_integrals": layout})]
            steps += [replace(launch, arrays=other) for launch in (find, integrate)]
            steps += [Add("other_integrals", "integrals")]
        return Plan(steps, scalars, {name: (array, DOUBLE) for name, array in arrays.items()})

    def integrals(
        self, effort: Effort, pairs: tuple[np.ndarray, np.ndarray]
    ) -> Generator[Step, None, np.ndarray]:
        """Those of these targets and panels, on the host."""
        plan = self._integrating(effort).after(_listing(pairs))
        return (yield from fetched(plan, "integrals"))[0]
