"""The steps that `bind` runs for a layer potential to a tolerance, up to those of its fast sum."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from kernelgen.ir.dtypes import DOUBLE
from kernelgen.ir.plan import Host, HostStep, Launch, Plan, Scratch, Step, fetched, value_of
from kernelgen.particles.boundaries.quadrature import contacts, near_rules
from kernelgen.particles.boundaries.quadrature.approach import Approach, Extrapolation, Jump
from kernelgen.particles.boundaries.quadrature.calibration import calibrated
from kernelgen.particles.boundaries.quadrature.kernels.corrections import (
    TooCloseSpec,
    correction_arrays,
)
from kernelgen.particles.boundaries.quadrature.near_rules import Effort
from kernelgen.particles.boundaries.quadrature.problem import LayerProblem
from kernelgen.particles.boundaries.quadrature.smooth_rules import choose_rules
from kernelgen.particles.operators.near_field import listing_within
from kernelgen.symbolic.lowering.tape import INDEX

#: The plan's scalar that holds the `Upsampling`.
UPSAMPLING = "upsampling of the panels"


def setup_step(problem: LayerProblem) -> HostStep:
    """It redefines the sources, and defines the near pairs and their corrections."""
    purpose = "chooses the rules, lists the near panels and computes their corrections"
    outline = [_too_close(problem), *near_rules.kernels_of(problem)]
    return HostStep(purpose, lambda host: _steps(problem, host), outline)


def _too_close(problem: LayerProblem) -> Launch:
    return Launch(TooCloseSpec(DOUBLE, problem.panels.dim), ("n_targets",), is_auxiliary=True)


def _steps(problem: LayerProblem, host: Host) -> Iterator[Step]:
    upsampling, degrees = yield from choose_rules(problem)
    host.scalars[UPSAMPLING] = upsampling
    _define(host, problem.sources(upsampling))

    pairs = yield from _near_pairs(problem, host)
    _define(host, helping := near_rules.panel_arrays(problem))
    approach = yield from _approach(problem, pairs)
    host.define("targets", approach.targets, DOUBLE)
    yield Scratch({"target_to_source": (("n_targets",), INDEX)})
    yield _too_close(problem)

    rules = near_rules.NearRules(problem, approach, degrees)
    effort = Effort(problem.digits) if host.is_sample else (yield from calibrated(rules, pairs))
    _warn_of_rounding(host, approach.noise(effort.stride), problem.tolerance)
    corrections = correction_arrays(problem.interaction, problem.element.size)
    for size, dtype in corrections.values():
        shape = tuple(value_of((length,), host.scalars) for length in size)
        host.check_room(shape, dtype, 1, "the array of corrections")
    yield Scratch(corrections)
    yield rules.corrections(effort)
    host.forget(*helping.inputs, "pair_targets")


def _define(host: Host, plan: Plan) -> None:
    host.scalars |= plan.scalars
    for name, (array, dtype) in plan.inputs.items():
        host.define(name, array, dtype)


def _near_pairs(problem: LayerProblem, host: Host) -> Generator[Step, None, contacts.Pairs]:
    targets = problem.inputs.targets
    plan = listing_within(targets, problem.centers, problem.nearness * problem.radii)
    plan = replace(plan, steps=[Scratch(plan.outputs), *plan.steps], outputs={})
    rows, panels = (each.astype(INDEX) for each in (yield from fetched(plan, "rows", "columns")))
    starts = np.searchsorted(rows, np.arange(len(targets) + 1, dtype=INDEX))
    ranges = np.column_stack([starts[:-1], starts[1:]])
    host.define("pair_targets", rows, INDEX)
    host.define("pair_panels", panels, INDEX)
    host.define("pair_ranges", ranges, INDEX)
    host.scalars["n_pairs"] = len(rows)
    return contacts.Pairs(rows, panels, starts)


def _approach(problem: LayerProblem, pairs: contacts.Pairs) -> Generator[Step, None, Approach]:
    if problem.is_weak:
        return Approach(problem)
    distances = yield from near_rules.distances(problem)
    if problem.inputs.is_on_nodes:
        found = contacts.at_nodes(problem, pairs, distances)
    else:
        is_close = distances < contacts.CLOSE * problem.radii[pairs.panels]
        close = pairs.targets[is_close], pairs.panels[is_close]
        found = contacts.among(problem, (yield from near_rules.with_feet(problem, close)))
    return (Extrapolation if problem.excess > 0 else Jump)(problem, found)


def _warn_of_rounding(host: Host, noise: np.ndarray, tolerance: float) -> None:
    if (error := np.linalg.norm(noise) / np.sqrt(max(len(noise), 1))) > tolerance:
        host.warn(
            f"LayerPotential: rounding may cause errors of about {error:.0e}, which is above the "
            f"tolerance. Target {noise.argmax()} is the worst: the kernel is too singular for a "
            "point so close to the boundary, or to a seam between its panels"
        )
