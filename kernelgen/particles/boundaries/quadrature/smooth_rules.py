"""Choose each panel's smooth rule: the first that is accurate at *probes* around the panel."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import DOUBLE, EPSILON
from kernelgen.ir.plan import Launch, Scratch, Step, fetched
from kernelgen.particles.boundaries.elements import Rule, Square
from kernelgen.particles.boundaries.quadrature.kernels.corrections import (
    CorrectionsSpec,
    correction_arrays,
)
from kernelgen.particles.boundaries.quadrature.kernels.integrals import block_widths
from kernelgen.particles.boundaries.quadrature.problem import LayerProblem
from kernelgen.particles.boundaries.quadrature.singularity import is_radial
from kernelgen.particles.boundaries.upsampling import Upsampling
from kernelgen.symbolic.lowering.tape import INDEX

#: The share of the tolerance that a probe may show. Most targets are further off than it is.
#: On a curve, a margin for densities that oscillate costs little.
_ACCEPTED = {1: 0.02, 2: 0.5}
#: A field that has faded to this share of that beside the panel is measured against the latter.
_FADED = 1e-2
_NUMBERS_AT_ONCE, _TRIALS = 2**21, 2**18


class SmoothRules(NamedTuple):
    upsampling: Upsampling
    #: For each panel, the degree of a polynomial that is as hard to integrate as the density is,
    #: together with the panel's bends and the kernels' waves.
    degrees: np.ndarray


def choose_rules(problem: LayerProblem) -> Generator[Step, None, SmoothRules]:
    element, count = problem.element, len(problem.panels)
    if not len(problem.inputs.targets):
        return SmoothRules(Upsampling(problem.panels, [element.nodes]), np.zeros(count))
    tolerances = _ACCEPTED[element.rank] * problem.tolerance_at(problem.radii)
    # The degree that the singularity alone asks for, by the Bernstein ellipse through a probe.
    distance = problem.nearness * (math.sqrt(2) if isinstance(element, Square) else 1)
    singular = -np.log(tolerances) / math.acosh(distance)
    # A small panel far from the origin is rounded so much that no rule does better.
    tolerances += (
        8 * EPSILON * (1 + problem.power) * abs(problem.centers).max(axis=1) / problem.radii
    )

    choices = np.full(count, -1)
    rules: list[Rule] = []
    for rule in _ladder(problem, int(element.order - 3 + singular.min())):
        (waiting,) = np.nonzero((choices < 0) & (rule.degree >= element.order - 4 + singular))
        for chosen in _batches(problem, waiting):
            errors = yield from _errors(problem, chosen, rule)
            choices[chosen[errors <= tolerances[chosen]]] = len(rules)
        rules += [rule] * (len(rules) in choices)
        if choices.min() >= 0:
            reached = np.array([rule.degree for rule in rules])[choices]
            degrees = np.maximum(reached - singular, element.order - 1)
            return SmoothRules(Upsampling(problem.panels, rules, choices), degrees)
    raise InputError(
        f"no rule reaches the tolerance on {problem.panels.place_of(choices.argmin())}: the "
        "kernel or the shape varies too much along it. Use more panels"
    )


def _ladder(problem: LayerProblem, lowest: int) -> Generator[Rule, None, None]:
    """Ever finer rules. The nodes' own needs no more sources, so it comes first if it may do."""
    element = problem.element
    degree = min(max(lowest, 1), element.highest_degree - 2)
    if element.nodes.degree >= degree:
        yield element.nodes
        degree = element.nodes.degree + 1
    while degree <= element.highest_degree - 2 or degree <= element.nodes.degree + 1:
        yield (rule := element.rule(degree))
        degree = rule.degree + 1 + rule.degree // 16


def _n_trials(problem: LayerProblem) -> int:
    """The real targets among a panel's probes, which may meet a singularity away from r = 0."""
    if is_radial(problem.interaction):
        return 0
    return min(len(problem.inputs.targets), max(_TRIALS // len(problem.panels), 4))


def _batches(problem: LayerProblem, panels: np.ndarray) -> list[np.ndarray]:
    each = (10 + _n_trials(problem)) * (
        sum(block_widths(problem.interaction)) * problem.element.size + 8
    )
    return np.array_split(panels, 1 + len(panels) * each // _NUMBERS_AT_ONCE) if len(panels) else []


def _errors(
    problem: LayerProblem, chosen: np.ndarray, rule: Rule
) -> Generator[Step, None, np.ndarray]:
    """For each of these panels, the relative error of its worst kernel at the probes."""
    probes, element = _probes(problem, chosen), problem.element
    finer = element.rule(min(rule.degree + 2, max(element.highest_degree, rule.degree + 1)))
    found = yield from _blocks(problem, chosen, probes, rule)
    reference = yield from _blocks(problem, chosen, probes, finer)
    errors = np.zeros(len(chosen))
    for block, exact in zip(found, reference, strict=True):
        with np.errstate(invalid="ignore", over="ignore"):
            # A probe may lie where the formula is not defined.
            sizes, misses = (
                np.nan_to_num(np.linalg.norm(each, axis=2), posinf=0)
                for each in (exact, block - exact)
            )
        size = np.maximum(sizes[:, 1:].max(axis=1), _FADED * sizes[:, 0])
        errors = np.maximum(errors, misses[:, 1:].max(axis=1) / np.where(size > 0, size, np.inf))
    return errors


def _probes(problem: LayerProblem, chosen: np.ndarray) -> np.ndarray:
    """(panels, probes, dim). The first is just above the panel, and gives the field's size."""
    element, corners = problem.element, np.array(problem.element.corners)
    midpoints = [(corners + np.roll(corners, 1, axis=0)) / 2] * (element.rank - 1)
    found = problem.panels[chosen].at(np.vstack([element.center, corners, *midpoints]))
    centers, normals = found.positions[:, :1], found.normals[:, :1]
    # Out of the panel's plane, in which a double layer vanishes.
    directions = _unit(_unit(found.positions[:, 1:] - centers) + 0.25 * normals)
    offsets = np.hstack([0.4 * normals, problem.nearness * np.hstack([directions, -normals])])
    radii, targets, count = (
        problem.radii[chosen, None, None],
        problem.inputs.targets,
        _n_trials(problem),
    )
    probes = centers + radii * offsets
    trials = targets[
        (chosen[:, None] + np.arange(count) * len(targets) // max(count, 1)) % len(targets)
    ]
    is_near = np.linalg.norm(trials - centers, axis=2, keepdims=True) < problem.nearness * radii
    return np.hstack([probes, np.where(is_near, probes[:, -1:], trials)])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _blocks(
    problem: LayerProblem, chosen: np.ndarray, probes: np.ndarray, rule: Rule
) -> Generator[Step, None, list[np.ndarray]]:
    """Minus the rule's weights of the nodes, for each kernel as (panels, probes, entries)."""
    size, (n_panels, n_probes, dim) = problem.element.size, probes.shape
    count, width = n_panels * n_probes, sum(block_widths(problem.interaction))
    plan = problem.sources(Upsampling(problem.panels[chosen], [rule]), chosen)
    plan.scalars |= {"n_targets": count, "n_pairs": count, "share": 0.0}
    plan.inputs |= problem.target_data(np.arange(count) % len(problem.inputs.targets)) | {
        "targets": (probes.reshape(count, dim), DOUBLE),
        "target_to_source": (np.full(count, -1, INDEX), INDEX),
        "pair_targets": (np.arange(count, dtype=INDEX), INDEX),
        "pair_panels": (np.arange(count, dtype=INDEX) // n_probes, INDEX),
        "integrals": (np.zeros((count, width, size)), DOUBLE),
    }
    arrays = correction_arrays(problem.interaction, size)
    launch = Launch(CorrectionsSpec(DOUBLE, problem.interaction, size), (count,), is_auxiliary=True)
    plan.steps = [Scratch(arrays), launch]
    blocks = yield from fetched(plan, *arrays)
    return [block.reshape(n_panels, n_probes, -1) for block in blocks]
